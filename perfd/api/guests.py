"""Workloads, guest mode, and looking at what the drivers have programmed."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from perfd.api.events import Called, Caller, XCalls
from perfd.api.explanation import Explain, Explained
from perfd.api.request import Request
from perfd.api.table import Done, method
from perfd.api.tasks import CpuArguments, TaskArguments
from perfd.errors import Refusal, quoted
from perfd.model.core import mediated
from perfd.model.core.activity import leave_guest, msrs_to_switch, run_in_host, run_work
from perfd.model.core.calls import smp_call
from perfd.model.core.catch_up import catch_up, tell_listeners
from perfd.model.core.context import CpuContext, Task
from perfd.model.core.counting import update_all
from perfd.model.core.driver import Tracepoint
from perfd.model.core.guest_time import OwnCounter, run_guests
from perfd.model.core.operation import Steps
from perfd.model.hardware.cpulist import CPUS_MAX
from perfd.model.machine.description import (
    INT64_MAX,
    Name,
    Natural,
    Strict,
    WorkloadDescription,
    doc,
)

#: A write to one more register is counted, and not kept.
_WRITTEN_MSRS_MAX = 65_536
_NOT_IN_GUEST = "the task is not in guest mode"


class WorkloadArguments(WorkloadDescription, kw_only=True):
    name: Annotated[Name, doc("The task.")]


class EnterArguments(TaskArguments):
    capacity: Annotated[Natural | None, doc("The length of the caller's switch array.")] = None
    counted: Annotated[
        bool, doc("The exit was an overflow's, so the ledger has it and this entry already.")
    ] = False


class ExitArguments(TaskArguments):
    msr_trap: Annotated[bool, doc("The guest's own access to an MSR made it exit.")] = False
    fast: Annotated[
        bool, doc("KVM's fast path enters again at once, and a mediated guest keeps the PMU.")
    ] = False


class GuestCounter(Strict):
    """One that a mediated guest has enabled for the mode of the work."""

    config: Annotated[Natural, doc("The raw code of its event.")]
    left: Annotated[
        Annotated[int, Meta(ge=1, le=INT64_MAX)] | None,
        doc("If it interrupts when it overflows, how far it is from that."),
    ] = None


class WorkArguments(TaskArguments):
    counts: Annotated[dict[Name, Natural], doc("Event name → occurrences, such as `instructions`.")]
    kernel: Annotated[bool, doc("In the guest's kernel, rather than its user mode.")] = False
    counters: Annotated[
        Annotated[list[GuestCounter], Meta(max_length=64)] | None,
        doc("After `vcpu.mediate`: the guest's own."),
    ] = None


class RunningCounter(GuestCounter):
    """One that a mediated guest has enabled."""

    user: Annotated[bool, doc("It counts in user mode.")] = True
    kernel: Annotated[bool, doc("It counts in the guest's kernel.")] = True


class Runner(TaskArguments):
    """A task in guest mode."""

    counters: Annotated[
        list[RunningCounter], Meta(max_length=64), doc("After `vcpu.mediate`: the guest's own.")
    ] = field(default_factory=list)


class RunArguments(Strict):
    vcpus: Annotated[list[Runner], Meta(min_length=1, max_length=CPUS_MAX), doc("Those that run.")]
    ns: Annotated[Natural, doc("For how long at most.")]


class WriteMsrArguments(TaskArguments):
    msr: Annotated[int, doc("0x560, 0x561, 0x570 or 0x571.")]
    value: Annotated[int, Meta(ge=0), doc("What to write.")]


class ReadMsrArguments(CpuArguments):
    msr: Annotated[int, Meta(ge=0, lt=2**32), doc("Its number.")]
    caller: Caller = None
    explain: Explain = False


class HostWriteMsrArguments(CpuArguments):
    msr: Annotated[int, Meta(ge=0, lt=2**32), doc("Its number.")]
    value: Annotated[int, Meta(ge=0), doc("What to write. Its low 64 bits are kept.")]
    caller: Caller = None


class TracepointArguments(Strict):
    name: Annotated[Literal["kvmppc_vcpu_stats"], doc("The tracepoint.")]


class SwitchedMsr(Struct):
    """A register whose value VM entry may swap."""

    msr: Annotated[int, doc("Its number.")]
    host: Annotated[int, doc("Its value in the host.")]
    guest: Annotated[int, doc("Its value in the guest.")]


class Entered(Struct):
    listed: Annotated[list[SwitchedMsr], doc("What perf offered: `perf_guest_get_msrs`.")]
    switched: Annotated[list[SwitchedMsr], doc("Those of them whose two values differ.")]


class Worked(Struct, omit_defaults=True):
    remaining: Annotated[
        dict[str, int], doc("What is left, to pass in again; empty if nothing is.")
    ]
    overflows: Annotated[list[str], doc("The events that overflowed, and so stopped the work.")]
    counted: Annotated[list[int], doc("What each of `counters` counted.")] = []


class RunnerOutcome(Struct, omit_defaults=True):
    """What one guest did."""

    overflows: Annotated[list[str], doc("Its task's events that overflowed at the end.")]
    counting: Annotated[list[str], doc("Its task's events that had a counter.")]
    counted: Annotated[list[int], doc("What each of `counters` counted.")] = []
    displaced: Annotated[bool, doc("It is not in guest mode, so no time has passed.")] = False


class Ran(Struct):
    ns: Annotated[int, doc("The time that passed.")]
    vcpus: Annotated[list[RunnerOutcome], doc("In the order given.")]


class Msr(Struct):
    """A register."""

    msr: Annotated[int, doc("Its number.")]
    value: Annotated[int, doc("Its value.")]


class Msrs(Struct):
    msrs: Annotated[list[Msr], doc("In rising order.")]


class MsrReading(Struct, omit_defaults=True):
    value: Annotated[int, doc("As `cpu.msrs` shows it; otherwise what was last written, or 0.")]
    xcalls: XCalls
    explanation: Explained = None


class Traced(Struct):
    exits: Annotated[int, doc("How many times it has fired.")]
    l1_to_l2_lat: Annotated[int, doc("Nanoseconds spent entering guests, over those times.")]
    l2_to_l1_lat: Annotated[int, doc("Nanoseconds spent leaving them.")]
    l2_runtime_agg: Annotated[int, doc("Nanoseconds spent in them.")]


@method("task.workload", ENOENT="no PMU of this machine counts one of the events")
def set_workload(request: Request, args: WorkloadArguments) -> Done:
    """Say how fast events occur while a task runs. This replaces its whole workload."""
    machine = request.machine
    machine.set_workload(machine.live_task(args.name), args)
    return Done()


@method(
    "vcpu.mediate",
    EINVAL="the task is in guest mode",
    EBUSY="an event of the core PMU, or the NMI watchdog, lacks `exclude_guest`",
    EOPNOTSUPP="the core PMU cannot be lent to a guest",
    ENODEV="the machine has no `virtualization`",
)
def mediate(request: Request, args: TaskArguments) -> Done:
    """Give a task's guest a mediated vPMU, until the task exits.

    Each entry then takes the host's events off the core PMU, and each exit puts them back.
    Meanwhile no event of that PMU can be opened without `exclude_guest`, on any CPU.
    """
    machine = request.machine
    task = machine.live_task(args.name)
    machine.check_virtualization()
    if task.running and task.cpu.in_guest:
        raise Refusal("EINVAL", f"name: task {quoted(args.name)} is in guest mode; vcpu.exit first")
    mediated.mediate(task, machine.events.items.values())
    return Done()


@method(
    "vcpu.enter",
    EINVAL="the task is asleep, or in guest mode already",
    EBUSY="without the change `pt_local`: the host traces, and a guest that uses PT does not",
    ENOMEM="`capacity` is less than the list's length",
    ENODEV="the machine has no `virtualization`",
)
def enter(request: Request, args: EnterArguments) -> Entered:
    """Take a running task into guest mode. A host PT event on its CPU is stopped, locally."""
    machine = request.machine
    task = machine.live_task(args.name)
    if not task.running or task.cpu.in_guest:
        state = "in guest mode already" if task.running else "asleep; task.run it first"
        raise Refusal("EINVAL", f"name: task {quoted(args.name)} is {state}")
    catch_up(task.cpu)
    msrs = msrs_to_switch(task)
    if args.capacity is not None and args.capacity < len(msrs):
        problem = f"the switch list has {len(msrs)} entries, not {args.capacity}"
        raise Refusal("ENOMEM", f"capacity: {problem}")
    machine.enter_guest(task)
    listed = [SwitchedMsr(*each) for each in msrs]
    switched = [each for each in listed if each.host != each.guest]
    if args.counted:
        task.cpu.msr_list = msrs
    else:
        machine.system.ledger.vm_entry(task.cpu, request.cause, msrs)
    return Entered(listed, switched)


def _in_guest(request: Request, args: TaskArguments) -> Task:
    task = request.machine.live_task(args.name)
    if task.cpu.preempted.get(task):
        raise Refusal("EINVAL", f"name: a visitor has task {quoted(args.name)} out of its guest")
    if not (task.running and task.cpu.in_guest):
        raise Refusal("EINVAL", f"name: task {quoted(args.name)} is not in guest mode")
    return task


@method("vcpu.exit", EINVAL=_NOT_IN_GUEST)
def exit_(request: Request, args: ExitArguments) -> Done:
    """Bring a task back to the host, and restart the PT event. Leaving its CPU does so too."""
    task = _in_guest(request, args)
    if args.fast:
        catch_up(task.cpu)
        request.dispatcher.ledger.vm_entry(task.cpu, request.cause, msrs_to_switch(task))
    else:
        leave_guest(task)
    if args.msr_trap:
        request.dispatcher.ledger.msr_trap(task.cpu, request.cause)
    return Done()


@method("vcpu.work", EINVAL=_NOT_IN_GUEST, ENOENT="no PMU of this machine counts one of the events")
def work(request: Request, args: WorkArguments) -> Worked:
    """Run an exact amount of work in the guest, in no time, stopping at the first overflow."""
    machine, task = request.machine, _in_guest(request, args)
    cpu = task.cpu
    names = machine.signals(args.counts, "counts")
    counts = {signal: args.counts[name] for signal, name in names.items()}
    own = [(_signal(task, each), each.left) for each in args.counters or ()]
    limits = [(signal, left) for signal, left in own if left]
    done, overflows = run_work(cpu, counts, limits, kernel=args.kernel)
    if any(done.get(signal, 0) >= left for signal, left in limits):
        _mediated_pmi(cpu)
    remaining = {
        names[each]: counts[each] - done[each] for each in counts if counts[each] > done[each]
    }
    counted = [done.get(signal, 0) for signal, _ in own]
    return Worked(remaining, [overflow.event.name for overflow in overflows], counted)


def _signal(task: Task, counter: GuestCounter) -> str:
    system = task.cpu.system
    if task not in system.mediated:
        raise Refusal("EINVAL", "counters: only a mediated guest has its own; vcpu.mediate first")
    return system.core_pmus[0].signal_named(f"r{counter.config:x}") or ""


def _mediated_pmi(cpu: CpuContext) -> None:
    """Count a mediated guest's PMI. It goes to the host, which passes it on."""
    run_in_host(cpu, catch_up)
    cpu.system.ledger.overflow_interrupts(cpu, "overflow", 1, 0)


@method("vcpu.run", EINVAL="the clock is `real`", EOVERFLOW="the clock would pass 2⁶³ ns")
def run(request: Request, args: RunArguments) -> Steps[Ran]:
    """Let time pass while guests run, stopping at the first overflow of one of their counters.

    A guest whose workload is empty runs a typical one meanwhile.
    """
    machine = request.machine
    if machine.description.clock == "real":
        raise Refusal("EINVAL", "this machine's clock is real, so a guest cannot run ahead of it")
    tasks = [machine.live_task(each.name) for each in args.vcpus]
    out = [not (t.running and t.cpu.in_guest) or bool(t.cpu.preempted.get(t)) for t in tasks]
    if any(out):
        return Ran(0, [RunnerOutcome([], [], displaced=each) for each in out])
    own = [
        [OwnCounter(_signal(task, c), c.config, c.user, c.kernel, c.left) for c in runner.counters]
        for task, runner in zip(tasks, args.vcpus, strict=True)
    ]
    ns, spans = run_guests(tasks, own, args.ns)
    for task, span in zip(tasks, spans, strict=True):
        if span.interrupts:
            _mediated_pmi(task.cpu)
    yield from tell_listeners(machine.system)
    return Ran(ns, [RunnerOutcome(each.overflows, each.counting, each.counted) for each in spans])


@method("vcpu.write_msr", EINVAL=f"{_NOT_IN_GUEST}, or the register is not one of PT's")
def write_msr(request: Request, args: WriteMsrArguments) -> Done:
    """Write one of the Intel PT registers, which a guest owns while it runs."""
    cpu, pmus = _in_guest(request, args).cpu, request.machine.system.pmus.values()
    owners = {msr: pmu for pmu in pmus for msr in pmu.guest_msrs}
    if args.msr not in owners:
        choices = ", ".join(map(hex, owners)) or "this machine has none"
        raise Refusal(
            "EINVAL", f"msr: a guest can write only the registers that it owns ({choices})"
        )
    catch_up(cpu)
    owners[args.msr].guest_writes(cpu, args.msr, args.value)
    return Done()


@method("cpu.msrs")
def msrs(request: Request, args: CpuArguments) -> Msrs:
    """Look at a CPU's x86 counter and PT registers, as they stand in its present mode."""
    return Msrs([Msr(*pair) for pair in sorted(_registers(request.machine.cpu(args.cpu)).items())])


def _registers(cpu: CpuContext) -> dict[int, int]:
    catch_up(cpu)
    update_all(cpu)
    system = cpu.system
    pmus = (pmu for pmu in (*system.core_pmus, *system.pmus_with_registers) if pmu.exists_on(cpu))
    return {msr: value for pmu in pmus for msr, value in pmu.msrs(cpu)}


@method("cpu.read_msr", EINVAL="the CPU is offline")
def read_msr(request: Request, args: ReadMsrArguments) -> Steps[MsrReading]:
    """Read a register through `/dev/cpu/N/msr`, which is a cross-call from any other CPU."""
    request.call_from(args.caller)

    def read_there(cpu: CpuContext) -> int:
        return _registers(cpu).get(args.msr, cpu.system.written_msrs.get((args.msr, cpu.number), 0))

    value = yield from smp_call(request, request.machine.online_cpu(args.cpu), read_there)
    return MsrReading(value or 0, request.xcalls)


@method("cpu.write_msr", EINVAL="the CPU is offline")
def write_host_msr(request: Request, args: HostWriteMsrArguments) -> Steps[Called]:
    """Write a register through `/dev/cpu/N/msr`. One that `cpu.msrs` shows keeps perf's value."""
    request.call_from(args.caller)
    cpu = request.machine.online_cpu(args.cpu)
    written = cpu.system.written_msrs
    if (args.msr, cpu.number) in written or len(written) < _WRITTEN_MSRS_MAX:
        written[args.msr, cpu.number] = args.value % 2**64
    yield from smp_call(request, cpu, lambda cpu: None)
    return Called(request.xcalls)


_NO_TRACEPOINT = "no driver of this machine has the tracepoint"


def _tracepoint(request: Request, args: TracepointArguments) -> Tracepoint:
    for pmu in request.machine.system.pmus_with_registers:
        if args.name in pmu.tracepoints:
            return pmu.tracepoints[args.name]
    raise Refusal("ENODEV", f"no driver of this machine has {args.name}; try powervm-lpar")


@method("tracepoint.enable", ENODEV=_NO_TRACEPOINT)
def enable_tracepoint(request: Request, args: TracepointArguments) -> Done:
    """Turn the tracepoint on. It takes a share of every CPU's VPA enable flag."""
    _tracepoint(request, args).switch(True)
    return Done()


@method("tracepoint.disable", ENODEV=_NO_TRACEPOINT)
def disable_tracepoint(request: Request, args: TracepointArguments) -> Done:
    """Turn the tracepoint off."""
    _tracepoint(request, args).switch(False)
    return Done()


@method("tracepoint.read", ENODEV=_NO_TRACEPOINT)
def read_tracepoint(request: Request, args: TracepointArguments) -> Traced:
    """Sum what the tracepoint has reported. It fires when a vCPU leaves its guest."""
    return Traced(**_tracepoint(request, args).totals)

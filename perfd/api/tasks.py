"""The methods that say what a machine is doing: tasks, cgroups, hotplug, BPF and the clock."""

from typing import Annotated

from msgspec import Struct

from perfd.api.events import Called, Caller, Keep
from perfd.api.explanation import Explain
from perfd.api.request import Request
from perfd.api.table import Done, method
from perfd.errors import Refusal, quoted
from perfd.model.core import hotplug, tasks, visiting
from perfd.model.core.calls import smp_call
from perfd.model.core.catch_up import move_clock, tell_listeners
from perfd.model.core.context import Cgroup, Task
from perfd.model.core.operation import Steps
from perfd.model.machine.description import Name, Natural, Strict, doc
from perfd.model.machine.machine import CGROUP_DEPTH_MAX

_EXITED = "the task has exited"


class TaskCreateArguments(Strict):
    name: Annotated[Name, doc("Your name for it, unique among the machine's live tasks.")]
    parent: Annotated[Name | None, doc("The running task that forks it.")] = None
    cgroup: Annotated[Name | None, doc("By default its parent's, or the root.")] = None
    keep: Keep = False


class TaskArguments(Strict):
    name: Annotated[Name, doc("The task.")]


class TaskRunArguments(TaskArguments):
    cpu: Annotated[int, doc("Where it is to run.")]


class VisitArguments(TaskRunArguments):
    by_timer: Annotated[bool, doc("Its own timer woke it: no IPI, unless `nohz_full`.")] = False


class TaskMoveArguments(TaskArguments):
    cgroup: Annotated[Name | None, doc("By default the root.")] = None
    caller: Caller = None
    explain: Explain = False


class CgroupArguments(Strict):
    name: Annotated[Name, doc("Your name for it, unique in the machine.")]
    parent: Annotated[Name | None, doc("By default the root.")] = None


class CpuArguments(Strict):
    cpu: Annotated[int, doc("The CPU.")]


class AdvanceArguments(Strict):
    ns: Annotated[Natural, doc("How far, in nanoseconds.")]


class Time(Struct):
    now: Annotated[int, doc("Nanoseconds since the machine was built.")]


@method(
    "task.create",
    EEXIST="the name is in use",
    EINVAL="the parent is asleep",
    ESRCH="the parent has exited",
)
def create(request: Request, args: TaskCreateArguments) -> Steps[Done]:
    """Make a task, asleep. It counts as being on its parent's CPU, or on CPU 0."""
    machine = request.machine
    parent = None if args.parent is None else machine.live_task(args.parent, "parent")
    if parent is not None:
        if not parent.running:
            raise Refusal("EINVAL", "parent: a sleeping task cannot fork; task.run it first")
        machine.check_room_for(machine.copies_in_a_fork(parent))
        request.cpu = parent.cpu
    cgroup = parent.cgroup if parent and args.cgroup is None else machine.cgroup(args.cgroup)
    namesake = machine.tasks.items.get(args.name)
    if namesake is not None and namesake.exited:
        machine.tasks.remove(args.name)
    with machine.tasks.reserving(args.name):
        task = Task(request.cpu, cgroup)
        if parent is not None:
            task.workload = parent.workload
            yield from tasks.fork(request, parent, task)
        machine.tasks.add(args.name, task, None if args.keep else request.owner)
    return Done()


@method("task.run", EINVAL="the CPU is offline", ESRCH=_EXITED)
def run(request: Request, args: TaskRunArguments) -> Done:
    """Run a task on a CPU. It leaves its old one, and whatever ran on the new one goes to sleep."""
    tasks.run(request.machine.live_task(args.name), request.machine.online_cpu(args.cpu))
    return Done()


@method("task.visit", EINVAL="the CPU is offline", ESRCH=_EXITED)
def visit(request: Request, args: VisitArguments) -> Done:
    """Run a task on a CPU for a moment, as a reader thread does.

    The ledger counts a migration if it was running elsewhere, or else a thread wakeup. Whatever it
    preempts goes on, in its guest if it was, as soon as the visitor leaves or sleeps.
    """
    task, cpu = request.machine.live_task(args.name), request.machine.online_cpu(args.cpu)
    tasks.visit(request, task, cpu, wakes_itself=args.by_timer)
    return Done()


@method("task.sleep", ESRCH=_EXITED)
def sleep(request: Request, args: TaskArguments) -> Done:
    """Put a task to sleep. Its CPU goes idle, unless the task was only visiting."""
    visiting.falls_asleep(task := request.machine.live_task(args.name))
    tasks.sleep(task)
    return Done()


@method("task.exec", EINVAL="the task is asleep", ESRCH=_EXITED)
def exec_(request: Request, args: TaskArguments) -> Done:
    """Have a running task start a new program, which enables its `enable_on_exec` events."""
    task = request.machine.live_task(args.name)
    if not task.running:
        raise Refusal("EINVAL", "name: a sleeping task cannot exec; task.run it first")
    tasks.exec_task(task)
    return Done()


@method("task.exit", ESRCH=_EXITED)
def exit_(request: Request, args: TaskArguments) -> Steps[Done]:
    """End a task. Its events stay open and readable, and its name can be used again."""
    task = request.machine.live_task(args.name)
    if task.cpu.online:
        request.cpu = task.cpu
    yield from tasks.exit_task(request, task)
    return Done()


@method("task.move", ESRCH=_EXITED)
def move(request: Request, args: TaskMoveArguments) -> Steps[Called]:
    """Move a task to a cgroup. That calls its last CPU, even if it sleeps."""
    request.call_from(args.caller)
    machine = request.machine
    yield from tasks.move(request, machine.live_task(args.name), machine.cgroup(args.cgroup))
    return Called(request.xcalls)


@method("cgroup.create", EEXIST="the name is in use")
def create_cgroup(request: Request, args: CgroupArguments) -> Done:
    """Make a cgroup, which lasts as long as the machine."""
    cgroups = request.machine.cgroups
    parent = request.machine.cgroup(args.parent, "parent")
    if len(parent.lineage) > CGROUP_DEPTH_MAX:
        raise Refusal(
            "ENOSPC", f"{quoted(args.name)}: cgroups nest to a limit of {CGROUP_DEPTH_MAX}"
        )
    with cgroups.reserving(args.name):
        cgroups.add(args.name, Cgroup(len(cgroups.items) + 1, parent), None)
    return Done()


@method("cpu.offline", EINVAL="it is the boot CPU", EBUSY="a task is running on it, or it is held")
def offline(request: Request, args: CpuArguments) -> Steps[Called]:
    """Unplug a CPU. Its events are detached, or migrate if it is the reader for their scope."""
    yield from hotplug.offline(request, request.machine.system, request.machine.cpu(args.cpu))
    return Called(request.xcalls)


@method("cpu.online")
def online(request: Request, args: CpuArguments) -> Steps[Done]:
    """Plug a CPU back in. No event comes back with it."""
    yield from hotplug.online(request, request.machine.system, request.machine.cpu(args.cpu))
    return Done()


@method("clock.advance", EOVERFLOW="the clock would pass 2⁶³ ns", EINVAL="the clock is `real`")
def advance_clock(request: Request, args: AdvanceArguments) -> Steps[Time]:
    """Let time pass. Over-committed PMUs rotate at each of the kernel's ticks."""
    if args.ns and request.machine.description.clock == "real":
        raise Refusal("EINVAL", "this machine's clock is real, and moves by itself")
    return (yield from pass_time(request, args))


def pass_time(request: Request, args: AdvanceArguments) -> Steps[Time]:
    system = request.machine.system
    move_clock(system, args.ns)
    yield from tell_listeners(system)
    return Time(system.clock.now)


class RunBpfArguments(CpuArguments):
    caller: Caller = None
    explain: Explain = False


@method("cpu.run_bpf", EINVAL="the CPU is offline")
def run_bpf(request: Request, args: RunBpfArguments) -> Steps[Called]:
    """Trigger a BPF program on a CPU, as `perf stat --bpf-counters` does: one cross-call.

    The program's own reads are `event.read_local`, with that CPU as their caller. Until the
    clock moves, they share the exit that it forced on a guest.
    """
    request.call_from(args.caller)
    cpu = request.machine.online_cpu(args.cpu)
    yield from smp_call(request, cpu, lambda cpu: None)
    request.machine.last_bpf_run[cpu.number] = cpu.system.clock.now
    return Called(request.xcalls)

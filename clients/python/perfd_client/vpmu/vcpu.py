"""The vCPU's loop: run the guest, handle its exit, and catch up before the next entry.

Between calls the guest is running.

This follows Linux 6.12's KVM, and equals recordings of it. An instruction that KVM runs or skips
for the guest, such as a trapped WRMSR, is one that no hardware counter sees. So KVM adds it to each
counter of instructions by reprogramming that counter.
"""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, TypeVar, get_args

from perfd_client.vpmu import msrs
from perfd_client.vpmu.counter import Counter
from perfd_client.vpmu.host import Thread, look_at_host
from perfd_client.vpmu.msrs import GeneralProtection, Shape
from perfd_client.vpmu.registers import AmdRegisters, IntelRegisters, Registers
from perfd_client.vpmu.stats import VpmuStats
from perfd_client.vpmu.steps import RUN_HANDLER, Steps, call
from perfd_client.wire import PerfdError, Reply

T = TypeVar("T")
Policy = Literal["reuse", "recreate", "mediated"]

PMIS_IN_A_ROW_MAX = 100
#: How many overflows show their pace.
_PACE_SAMPLE = 250


class PmiStorm(Exception):
    """PMIs keep coming, so the guest would never get to the end of its work."""


def check_pace(stops: int, done: int, asked: int, overflows_max: int | None) -> None:
    is_sample = overflows_max is not None and stops % _PACE_SAMPLE == 0
    if is_sample and stops * asked > (overflows_max or 0) * done:
        raise PmiStorm(
            f"at this pace it would overflow more than {overflows_max:,} times;"
            " ask for less, or lengthen the period"
        )


class Options(NamedTuple):
    policy: Policy
    name: str | None
    version: int | None
    general: int | None
    fixed: int | None
    full_width_writes: bool
    cr4_pce: bool


def _guest_shape(host: Shape, options: Options) -> Shape:
    def within(name: str, asked: int | None, least: int, most: int) -> int:
        if asked is not None and not least <= asked <= most:
            offer = f"{least}-{most}" if most > least else f"only {least}"
            vendor = "AMD" if host.vendor == "amd" else "Intel"
            raise ValueError(f"{name}: {asked} is outside what this {vendor} host offers, {offer}")
        return most if asked is None else asked

    version = within("version", options.version, 1, host.version)
    general_max = msrs.AMD_CORE_MAX if host.vendor == "amd" else msrs.GENERAL_MAX
    return Shape(
        host.vendor,
        version,
        within("general", options.general, 0, min(host.general, general_max)),
        within("fixed", options.fixed, 0, min(host.fixed, msrs.FIXED_MAX) if version > 1 else 0),
    )


def start_vcpu(cpu: int, options: Options) -> Steps["Vcpu"]:
    if options.policy not in get_args(Policy):
        raise ValueError(f"policy: {options.policy!r} is not one of {', '.join(get_args(Policy))}")
    host = yield from look_at_host(cpu)
    shape = _guest_shape(host.shape, options)
    thread = Thread(host, options.name or f"vpmu-{secrets.token_hex(6)}", cpu)
    yield from thread.start(mediated=options.policy == "mediated")
    yield from thread.enter()
    return Vcpu(thread, shape, options)


class Vcpu:
    """The steps of a vPMU's methods."""

    def __init__(self, thread: Thread, shape: Shape, options: Options) -> None:
        self.thread = thread
        self.shape = shape
        self.registers: Registers = (
            AmdRegisters(thread, shape)
            if shape.vendor == "amd"
            else IntelRegisters(thread, shape, full_width_writes=options.full_width_writes)
        )
        self._counters = self.registers.counters
        self._is_mediated = options.policy == "mediated"
        # Before `perf_event_pause`, KVM released the event at every change.
        self._reuses = options.policy == "reuse" and thread.host.can_pause
        self._cr4_pce = options.cr4_pce
        self._needs_cleanup = False
        self._has_workload = False
        self._pmi_pending = False
        self._in_handler = False
        self._closed = False

    def rdmsr(self, msr: int, *, caller: int | None = None) -> Steps[int]:
        """The guest's RDMSR, or with `caller`, KVM_GET_MSRS by a host thread on that CPU."""
        self._check_open()
        if caller is not None:
            yield from self._leave_kvm()
            return (yield from self.registers.read(msr, caller))
        yield from self._reach(msr)
        return (yield from self._then_resume(self.registers.read(msr, self.thread.cpu)))

    def wrmsr(self, msr: int, value: int, *, caller: int | None = None) -> Steps[None]:
        """The guest's WRMSR, or with `caller`, KVM_SET_MSRS by a host thread on that CPU.

        A negative value stands for its 64-bit two's complement.
        """
        self._check_open()
        if not -msrs.REGISTER_RANGE // 2 <= value < msrs.REGISTER_RANGE:
            raise ValueError(f"value: {value:#x} does not fit in 64 bits")
        value %= msrs.REGISTER_RANGE
        if caller is not None:
            yield from self._leave_kvm()
            yield from self.registers.write(msr, value, caller, by_guest=False)
            return
        yield from self._reach(msr)
        write = self.registers.write(msr, value, self.thread.cpu, by_guest=True)
        yield from self._then_resume(write)

    def rdpmc(self, index: int, *, kernel: bool = True) -> Steps[int]:
        """Read general counter n, or fixed counter n as 0x40000000 + n."""
        yield from self._resume()
        if not (kernel or self._cr4_pce):
            raise GeneralProtection("RDPMC in user mode needs CR4.PCE")
        if not (self._is_mediated and self.registers.has_every_counter):
            yield from self._trap(msr_trap=True)
        read = self.registers.rdpmc(index, self.thread.cpu)
        return (yield from self._then_resume(read, kernel=kernel))

    def work(
        self, counts: Mapping[str, int], *, kernel: bool = False, overflows_max: int | None = None
    ) -> Steps[None]:
        """Run until these events have occurred, such as `{"instructions": 35}`, taking PMIs.

        Raises `PmiStorm` as soon as their pace shows that there would be over `overflows_max`.
        """
        yield from self._resume()
        asked, stops = sum(counts.values()), 0
        while counts:
            counts = yield from self.work_until_overflow(counts, kernel=kernel)
            stops += 1
            check_pace(stops, asked - sum(counts.values()), asked, overflows_max)

    def work_until_overflow(
        self, counts: Mapping[str, int], *, kernel: bool
    ) -> Steps[Mapping[str, int]]:
        """Give what is left, which is all of it if another task has taken the CPU."""
        yield from self._resume()
        allowed = filter(self.registers.allows, self._counters) if self._is_mediated else ()
        loaded = [counter for counter in allowed if counter.counts_in(kernel=kernel)]
        described = [counter.describe() for counter in loaded]
        if worked := (yield from self.thread.work(counts, described, kernel=kernel)):
            counts = worked["remaining"]
            yield from self._take_counts(loaded, worked)
        yield from self._resume()
        return counts

    def run(
        self,
        ns: int,
        *,
        workload: Mapping[str, Mapping[str, float]] | None = None,
        overflows_max: int | None = None,
    ) -> Steps[None]:
        """Run the guest for this long, taking PMIs. The machine's clock moves with it.

        `workload` has occurrences per nanosecond for `user` and `kernel`; by default, typical ones.
        """
        if ns < 0:
            raise ValueError(f"ns: {ns} is negative")
        left, stops = ns, 0
        while left:
            runner = yield from self.begin_span(workload)
            try:
                ran = yield from call("vcpu.run", vcpus=[runner], ns=left)
            except PerfdError:
                yield from self._end_workload()
                raise
            yield from self.end_span(ran["ns"], ran["vcpus"][0])
            left, stops = left - ran["ns"], stops + 1
            check_pace(stops, ns - left, ns, overflows_max)

    def begin_span(self, workload: Mapping[str, object] | None) -> Steps[dict[str, object]]:
        """Have the guest running, and give its entry for `vcpu.run`."""
        yield from self._resume()
        if workload:
            rates = {f"guest_{mode}": each for mode, each in workload.items()}
            yield from call("task.workload", name=self.thread.name, **rates)
            self._has_workload = True
        counters = [
            {
                **each.describe(),
                "user": each.counts_in(kernel=False),
                "kernel": each.counts_in(kernel=True),
            }
            for each in self._counters
            if self._is_mediated and self.registers.allows(each)
        ]
        return {"name": self.thread.name, "counters": counters}

    def end_span(self, ns: int, ran: Reply) -> Steps[None]:
        """Take what `vcpu.run` says of this vCPU, and any PMI."""
        yield from self._end_workload()
        if ran.get("displaced"):
            self.thread.running = self.thread.in_guest = False
            return
        stats, allowed = self.thread.stats, list(filter(self.registers.allows, self._counters))
        stats.ran_ns += ns
        stats.counting_ns += ns * len(allowed)
        if not self._is_mediated:
            stats.lost_ns += ns * sum(each.event_name not in ran["counting"] for each in allowed)
        yield from self._take_counts(allowed if self._is_mediated else [], ran)
        yield from self._resume()

    def emulate(self, *, branch: bool = False, kernel: bool = False) -> Steps[None]:
        """Run one instruction in the hypervisor's emulator, where no hardware counter sees it."""
        yield from self._trap()
        self._retire(kernel=kernel, branch=branch)
        yield from self._resume()

    def exit(self, *, instruction: bool = True, fast: bool = False) -> Steps[None]:
        """Exit for something other than the PMU, and enter again.

        It is for an `instruction` of the guest's kernel, such as I/O, or else for an interrupt.
        A `fast` one, such as setting the timer, is of a kind that KVM's fast path can handle.
        """
        return self.exit_and_enter(instruction=instruction, fast=fast, msr_trap=False)

    def exit_and_enter(self, *, instruction: bool, fast: bool, msr_trap: bool) -> Steps[None]:
        yield from self._resume()
        # Counting the instruction is more than the fast path can do.
        is_fast = fast and not (instruction and self._counting(kernel=True, branch=False))
        if is_fast and (yield from self.thread.exit_and_enter_fast(msr_trap=msr_trap)) is not None:
            return
        yield from self._trap(msr_trap=msr_trap)
        if instruction:
            self._retire(kernel=True, is_overhead=True)
        yield from self._resume()

    def sleep(self, *, user_space: bool = False) -> Steps[None]:
        """Give up the CPU, inside KVM_RUN or in `user_space`, until the guest does something."""
        self._check_open()
        if user_space:
            yield from self._leave_kvm()
        elif not (self.thread.running or self.thread.in_kvm):
            # It has to run, to get from one sleep to the other.
            yield from self._schedule_in(self.thread.cpu)
        yield from self.thread.sleep()
        self.thread.in_kvm = not user_space

    def migrate(self, cpu: int) -> Steps[None]:
        """Schedule the vCPU in on `cpu`. Its events follow it."""
        self._check_open()
        if cpu != self.thread.cpu:
            self.thread.in_kvm |= self.thread.running
            yield from self._schedule_in(cpu)
        yield from self._resume()

    def stats(self) -> Steps[VpmuStats]:
        """The figures so far. Asking disturbs no CPU."""
        for counter in self._counters:
            if counter.event:
                yield from counter.event.check_lost()
        return replace(self.thread.stats)

    def close(self, caller: int | None) -> Steps[None]:
        if self._closed:
            return
        if not (yield from self.thread.exit()) and caller is None:
            yield from self.thread.run_on(self.thread.cpu)
        for counter in self._counters:
            yield from counter.stop(self.thread.cpu if caller is None else caller)
        yield from self.thread.end()
        self._closed = True

    def _end_workload(self) -> Steps[None]:
        """Only `run` counts, so the workload is not left on for `clock.advance`."""
        if self._has_workload:
            self._has_workload = False
            yield from call("task.workload", name=self.thread.name)

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("the vPMU is closed")

    def _leave_kvm(self) -> Steps[None]:
        """KVM_RUN holds the vCPU's mutex, so another thread has to call this one out of it."""
        thread = self.thread
        if thread.in_kvm and not (yield from thread.exit()):
            yield from self._schedule_in(thread.cpu)
            yield from thread.sleep()
        thread.in_kvm = False

    def _reach(self, msr: int) -> Steps[None]:
        """Get to where the guest's access is served: in the guest, or in KVM after a trap."""
        if self._is_mediated and self.registers.is_direct(msr):
            return self._resume()
        return self._trap(msr_trap=True)

    def _trap(self, *, msr_trap: bool = False) -> Steps[None]:
        """The guest has to be running before it can exit."""
        yield from self._resume()
        while not (yield from self.thread.exit(msr_trap=msr_trap)):
            yield from self._resume()

    def _then_resume(self, access: Steps[T], *, kernel: bool = True) -> Steps[T]:
        """The guest goes on after an access, also to take its fault."""
        try:
            result = yield from access
        except GeneralProtection:
            yield from self._resume()
            raise
        self._retire(kernel=kernel, is_overhead=True)
        yield from self._resume()
        return result

    def _counting(self, *, kernel: bool, branch: bool) -> list[Counter]:
        """The counters that would count such an instruction."""
        codes = (msrs.INSTRUCTIONS, self.registers.branches) if branch else (msrs.INSTRUCTIONS,)
        return [
            each
            for each in self._counters
            if each.selector & msrs.EVENT_BITS in codes
            and each.counts_in(kernel=kernel)
            and self.registers.allows(each)
        ]

    def _retire(self, *, kernel: bool, branch: bool = False, is_overhead: bool = False) -> None:
        for counter in self._counting(kernel=kernel, branch=branch):
            counter.overhead += is_overhead
            if not self._is_mediated:
                counter.emulated, counter.needs_reprogram = 1, True
            elif counter.add(1):
                self._overflow(counter)

    def _take_counts(self, loaded: list[Counter], worked: Reply) -> Steps[None]:
        """`loaded` are the counters that a mediated guest had on the CPU."""
        for counter, counted in zip(loaded, worked.get("counted", ()), strict=True):
            if counter.add(counted):
                self._overflow(counter)
        if overflowed := [c for c in self._counters if c.event_name in worked["overflows"]]:
            for counter in overflowed:
                self._overflow(counter)
                counter.needs_reprogram = True
            if (yield from self.thread.exit()):
                yield from self._enter(after_overflow=True)

    def _resume(self) -> Steps[None]:
        """Have the guest running: `kvm_pmu_handle_event` before an entry, and then the PMI."""
        self._check_open()
        if not self.thread.running:
            yield from self._schedule_in(self.thread.cpu)
        if not self.thread.in_guest:
            yield from self._enter()
        if self._pmi_pending and not self._in_handler:
            yield from self._run_handler()

    def _enter(self, *, after_overflow: bool = False) -> Steps[None]:
        if self._needs_cleanup or any(counter.needs_reprogram for counter in self._counters):
            for counter in self._counters:
                if counter.needs_reprogram or counter.was_refused:
                    yield from self._reprogram(counter)
        if self._needs_cleanup:
            yield from self._release_unused()
        yield from self.thread.enter(after_overflow=after_overflow)

    def _schedule_in(self, cpu: int) -> Steps[None]:
        """KVM sees a time slice begin only if the last one ended inside KVM_RUN."""
        has_events = any(counter.event for counter in self._counters)
        self._needs_cleanup |= has_events and self.thread.in_kvm
        yield from self.thread.run_on(cpu)

    def _reprogram(self, counter: Counter) -> Steps[None]:
        yield from counter.pause() if self._reuses else counter.stop(self.thread.cpu)
        if counter.emulated and counter.add(counter.emulated):
            self._overflow(counter)
        counter.emulated = 0
        needs_event = self.registers.allows(counter) and not self._is_mediated
        counter.needs_reprogram = False
        counter.was_refused = needs_event and not (yield from counter.start())

    def _release_unused(self) -> Steps[None]:
        """`kvm_pmu_cleanup`: a disabled counter's event goes after a whole time slice unused."""
        self._needs_cleanup = False
        for counter in self._counters:
            if not (counter.enabled or counter.in_use):
                yield from counter.stop(self.thread.cpu)
            counter.in_use = False

    def _overflow(self, counter: Counter) -> None:
        self.registers.set_status(counter)
        # KVM goes by the selector of its last event, even if the guest has just written another.
        selector = counter.selector if self._is_mediated else counter.last_started
        if selector & msrs.INT and self.registers.accept_pmi():
            self._pmi_pending = True

    def _run_handler(self) -> Steps[None]:
        """A PMI is an NMI: one that comes during the handler waits for it to return."""
        in_a_row = 0
        while self._pmi_pending:
            self._pmi_pending = False
            if (in_a_row := in_a_row + 1) > PMIS_IN_A_ROW_MAX:
                raise PmiStorm(f"the PMI handler caused {PMIS_IN_A_ROW_MAX} PMIs in a row")
            self.thread.stats.pmis += 1
            self._in_handler = True
            try:
                yield RUN_HANDLER
            finally:
                self._in_handler = False

"""The one record of who was disturbed, why, and at what cost. Every report is a view of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Literal, NamedTuple

from perfd.model.hardware.clock import TIME_MAX_NS
from perfd.model.hardware.cpu import Cpu


class IdleState(NamedTuple):
    residency_ns: int
    exit_ns: int


class Costs(NamedTuple):
    """Estimates, which the machine's clock ignores. A machine's `Profile` says what each is."""

    idle_states: tuple[IdleState, ...]
    call_ns: int
    round_trip_ns: int
    cross_package_ns: int
    interrupt_ns: int
    guest_exit_ns: int
    migration_ns: int
    thread_wakeup_ns: int
    run_queue_ns: int
    revisit_ns: int
    open_ns: int
    close_ns: int
    local_call_ns: int
    msr_list_ns: int
    msr_switch_ns: int
    msr_trap_ns: int
    event_switch_ns: int

    def idle_exit_ns(self, slept_ns: int) -> int:
        """A CPU is in the deepest state that it has slept long enough for. That comes first."""
        for state in self.idle_states:
            if slept_ns >= state.residency_ns:
                return state.exit_ns
        return 0


#: What a CPU does for itself. None of it is a disturbance.
OWN_WORK = ("local_calls", "opens", "vm_entries", "switched_msrs", "msr_lists", "msr_traps")
#: What a kernel change pays for its saving.
GIVEN_UP = ("stale_reads", "stale_ns", "late_calls")
#: Exact counts.
FIGURES = (
    "xcalls",
    "ipis",
    "wakeups",
    "avoided",
    "locks",
    "timers",
    "overflows",
    "exits",
    "migrations",
    "thread_wakeups",
    "disturbances",
    "ticks",
    "irq_works",
    *OWN_WORK,
    *GIVEN_UP,
)
#: Times, from the cost profile.
ESTIMATES = ("taken_ns", "calling_ns")
#: These come with the passing of time, and the rest with calls.
CAUSES_OF_TIME = (
    "rotation",
    "overflow",
    "ring_wakeup",
    "watchdog",
    "forced_tick",
    "uncore_polling",
)

Kind = Literal["call", "timer", "overflow", "migration", "thread_wakeup", "ipi", "tick", "irq_work"]
KINDS_OF_TIME = ("timer", "overflow", "tick", "irq_work")
Work = Literal["local_call", "system_call", "open", "close", "vm_entry", "msr_trap"]


class Tally:
    """What one cause did to one CPU."""

    __slots__ = (*FIGURES, *ESTIMATES)

    def __init__(self) -> None:
        self.xcalls = self.ipis = self.wakeups = self.avoided = self.locks = 0
        self.timers = self.overflows = self.exits = self.migrations = self.thread_wakeups = 0
        self.disturbances = self.ticks = self.irq_works = self.taken_ns = self.calling_ns = 0
        self.local_calls = self.opens = self.stale_reads = self.stale_ns = self.late_calls = 0
        self.vm_entries = self.switched_msrs = self.msr_lists = self.msr_traps = 0


class Disturbance(NamedTuple):
    """One entry in the stream of detail. Interrupts of one span come as one, with a count."""

    now: int
    kind: Kind
    cpu: int
    #: The CPU that the call or the thread came from.
    source: int | None
    cause: str
    times: int
    taken_ns: int
    #: How long the source waited.
    waited_ns: int
    #: For interrupts that come with time, about how far apart they were.
    every_ns: int = 0


class Effect(NamedTuple):
    """What one cross-call did to its target."""

    cpu: int
    ipi: bool
    wakeup: bool
    exit: bool


class Ledger:
    """It keeps only totals, so it does not grow with a run. Detail goes to its listeners.

    A CPU's rows, and the time of what is recorded for it, are as of when it last caught up.
    """

    def __init__(self, costs: Costs, *, idle_polls: bool) -> None:
        self.costs = costs
        self._idle_polls = idle_polls
        self.tallies: defaultdict[str, defaultdict[int, Tally]] = defaultdict(
            lambda: defaultdict(Tally)
        )
        self.listeners: list[Callable[[Disturbance], None]] = []
        #: How many of them can wait until a CPU catches up by itself.
        self.patient_listeners = 0
        #: Work outside system calls, with its cause and time, that the timeline has yet to take.
        self.untimed: list[tuple[Cpu, Work, str, int]] = []
        #: Whether VM entry's list of MSRs is worked out only when it has changed.
        self.lists_ahead = False
        #: Whether a caller's own exit counts, and the entry after any exit. Old journals lack both.
        self.counts_round_trips = True

    @property
    def is_watched(self) -> bool:
        """Whether somebody must hear of each disturbance as soon as the clock has passed it."""
        return len(self.listeners) > self.patient_listeners

    def _disturb(self, cpu: Cpu, tally: Tally, times: int, slept_ns: int) -> int:
        """Count interruptions, and return what each spends getting the CPU's attention."""
        tally.disturbances += times
        if cpu.in_guest:
            tally.exits += times
            self._resumes(cpu, tally, times)
            return self.costs.guest_exit_ns
        if cpu.busy:
            return 0
        return self.costs.idle_exit_ns(slept_ns)

    def _resumes(self, cpu: Cpu, tally: Tally, times: int) -> None:
        """Count the entries after exits that leave the list of MSRs as it was."""
        if self.counts_round_trips:
            tally.vm_entries += times
            tally.msr_lists += times if cpu.msr_list and not self.lists_ahead else 0
            tally.switched_msrs += times * sum(host != guest for _, host, guest in cpu.msr_list)

    def _wake(self, cpu: Cpu, tally: Tally) -> int:
        slept_ns, cpu.idle_since = cpu.now - cpu.idle_since, cpu.now
        return self._disturb(cpu, tally, 1, slept_ns)

    def _interrupt(self, cpu: Cpu, tally: Tally) -> int:
        """`_wake` by IPI, written out for speed. A CPU that polls while idle needs no interrupt."""
        slept_ns, cpu.idle_since = cpu.now - cpu.idle_since, cpu.now
        tally.disturbances += 1
        if not cpu.busy:
            tally.ipis += not self._idle_polls
            tally.wakeups += 1
            return self.costs.idle_exit_ns(slept_ns)
        tally.ipis += 1
        if not cpu.in_guest:
            return 0
        tally.exits += 1
        return self.costs.guest_exit_ns

    def _stream(
        self, kind: Kind, cpu: Cpu, source: Cpu | None, cause: str, times: int, *ns: int
    ) -> None:
        origin = None if source is None else source.number
        detail = Disturbance(cpu.now, kind, cpu.number, origin, cause, times, *ns)
        for listener in self.listeners:
            listener(detail)

    def cross_call(
        self, source: Cpu, target: Cpu, cause: str, signalled: bool, waits: bool = True
    ) -> tuple[int, int]:
        """Record a queued call. Estimate what it takes from the target, and the caller's wait if
        nothing is in its way.

        Only a call that found the queue empty has `signalled` the target.
        """
        costs, tally = self.costs, self.tallies[cause][target.number]
        tally.xcalls += 1
        attention_ns = self._interrupt(target, tally) if signalled else 0
        taken_ns = attention_ns + costs.interrupt_ns
        tally.taken_ns += taken_ns
        waited_ns = attention_ns + costs.round_trip_ns
        if not waits:
            waited_ns = 0
        elif source.package != target.package:
            waited_ns += costs.cross_package_ns
        if self.listeners:
            self._stream("call", target, source, cause, 1, taken_ns, waited_ns)
        return taken_ns, waited_ns

    def effect(self, target: Cpu, signalled: bool) -> Effect:
        """Say what a cross-call would do to its target, and record nothing."""
        tally = Tally()
        if signalled:
            self._interrupt(copy(target), tally)
        return Effect(target.number, tally.ipis > 0, tally.wakeups > 0, tally.exits > 0)

    def slept_on(self, cpu: Cpu, cause: str, taken_ns: int) -> int:
        """An idle CPU was held, and so slept on after a call that takes `taken_ns` came.

        Returns how much longer it now takes to wake.
        """
        slept_ns, cpu.idle_since = cpu.now - cpu.idle_since, cpu.now
        more_ns = max(0, self.costs.idle_exit_ns(slept_ns) + self.costs.interrupt_ns - taken_ns)
        self.tallies[cause][cpu.number].taken_ns += more_ns
        return more_ns

    def avoided(self, spared: Cpu, cause: str) -> None:
        self.tallies[cause][spared.number].avoided += 1

    def stale_read(self, cpu: Cpu, cause: str, age_ns: int) -> None:
        tally = self.tallies[cause][cpu.number]
        tally.stale_reads += 1
        tally.stale_ns = min(tally.stale_ns + age_ns, TIME_MAX_NS)

    def late_call(self, cpu: Cpu, cause: str) -> None:
        self.tallies[cause][cpu.number].late_calls += 1

    def local_call(self, cpu: Cpu, cause: str) -> None:
        """Record a `_local` call, which is no system call."""
        self.tallies[cause][cpu.number].local_calls += 1
        self.untimed.append((cpu, "local_call", cause, self.costs.local_call_ns))

    def opened(self, caller: Cpu, cause: str) -> int:
        self.tallies[cause][caller.number].opens += 1
        return self.costs.open_ns

    def _enters(self, cpu: Cpu, cause: str, msrs: Sequence[tuple[int, int, int]]) -> int:
        """Count an entry that is offered these MSRs, and estimate the time that they take."""
        costs, tally = self.costs, self.tallies[cause][cpu.number]
        worked_out = 0 if self.lists_ahead and cpu.msr_list == msrs else len(msrs)
        switched = sum(host != guest for _, host, guest in msrs)
        cpu.msr_list = msrs
        tally.vm_entries += 1
        tally.msr_lists += worked_out > 0
        tally.switched_msrs += switched
        return worked_out * costs.msr_list_ns + switched * costs.msr_switch_ns

    def vm_entry(self, cpu: Cpu, cause: str, msrs: Sequence[tuple[int, int, int]]) -> None:
        """Record an entry that the CPU makes for itself, with the time of the exit before it."""
        ns = self.costs.guest_exit_ns + self._enters(cpu, cause, msrs)
        self.untimed.append((cpu, "vm_entry", cause, ns))

    def entry_after_call(self, cpu: Cpu, cause: str, msrs: Sequence[tuple[int, int, int]]) -> None:
        """Record the entry after a cross-call, whose estimate has the time for it."""
        if self.counts_round_trips:
            self._enters(cpu, cause, msrs)

    def exit_to_call(self, cpu: Cpu, cause: str) -> None:
        """Record that a guest left so that its CPU could make a call."""
        self.tallies[cause][cpu.number].exits += 1

    def pmu_lent(self, cpu: Cpu, switched: int, events: int) -> None:
        """Record a mediated guest's taking of the PMU from `events` of the host's, and back."""
        self.tallies["mediated_pmu"][cpu.number].switched_msrs += switched
        ns = switched * self.costs.msr_switch_ns + events * self.costs.event_switch_ns
        self.untimed.append((cpu, "vm_entry", "mediated_pmu", ns))

    def msr_trap(self, cpu: Cpu, cause: str) -> None:
        self.tallies[cause][cpu.number].msr_traps += 1
        self.untimed.append((cpu, "msr_trap", cause, self.costs.msr_trap_ns))

    def ipis(self, source: Cpu, target: Cpu, cause: str, rounds: int) -> int:
        """Record interrupts, one after another, that are for no counter. Estimate their wait."""
        tally, more = self.tallies[cause][target.number], rounds - 1
        attention_ns = self._interrupt(target, tally)
        if target.in_guest:
            self._resumes(target, tally, 1)
        if more:
            tally.ipis += more * (target.busy or not self._idle_polls)
            tally.wakeups += more * (not target.busy)
            attention_ns += more * self._disturb(target, tally, more, 0)
        taken_ns = attention_ns + rounds * self.costs.interrupt_ns
        tally.taken_ns += taken_ns
        waited_ns = attention_ns + rounds * self.costs.round_trip_ns
        if self.listeners:
            self._stream("ipi", target, source, cause, rounds, taken_ns, waited_ns)
        return waited_ns

    def timer(
        self, cpu: Cpu, cause: str, count: int, interval_ns: int, last_ns: int, together: int = 1
    ) -> None:
        """Record interrupts that come `together` so many at a time."""
        self.tallies[cause][cpu.number].timers += count
        cpu.idle_since = max(cpu.idle_since, last_ns)
        self._interrupts("timer", cpu, cause, count, interval_ns, together)

    def ticks(self, cpu: Cpu, cause: str, count: int, interval_ns: int = 0) -> None:
        self.tallies[cause][cpu.number].ticks += count
        self._interrupts("tick", cpu, cause, count, interval_ns)

    def irq_works(self, cpu: Cpu, cause: str, count: int, interval_ns: int) -> None:
        """Record interrupts that a CPU sends itself, and so is awake for."""
        self.tallies[cause][cpu.number].irq_works += count
        self._interrupts("irq_work", cpu, cause, count, interval_ns)

    def overflow_interrupts(self, cpu: Cpu, cause: str, count: int, interval_ns: int) -> None:
        self.tallies[cause][cpu.number].overflows += count
        self._interrupts("overflow", cpu, cause, count, interval_ns)

    def _interrupts(
        self, kind: Kind, cpu: Cpu, cause: str, count: int, interval_ns: int, together: int = 1
    ) -> None:
        tally = self.tallies[cause][cpu.number]
        slept_ns = -1 if kind == "irq_work" else interval_ns
        taken_ns = count * (self._disturb(cpu, tally, count, slept_ns) + self.costs.interrupt_ns)
        tally.taken_ns += taken_ns
        if self.listeners:
            self._stream(kind, cpu, None, cause, count, taken_ns, 0, interval_ns // together)

    def thread_arrives(
        self, cpu: Cpu, source: Cpu | None, cause: str, *, by_ipi: bool, by_timer: bool
    ) -> int:
        """Record a thread that migrates from `source`, or wakes here, and estimate its delay."""
        tally = self.tallies[cause][cpu.number]
        tally.timers += by_timer
        delay_ns = self._interrupt(cpu, tally) if by_ipi else self._wake(cpu, tally)
        if by_ipi and cpu.in_guest:
            self._resumes(cpu, tally, 1)
        if source is None:
            tally.thread_wakeups += 1
            delay_ns += self.costs.thread_wakeup_ns
        else:
            tally.migrations += 1
            delay_ns += self.costs.migration_ns
        tally.taken_ns += delay_ns
        waited_ns = delay_ns
        if by_ipi and cpu.busy:
            waited_ns += self.costs.run_queue_ns
            waited_ns += self.costs.revisit_ns * (cpu.now < cpu.slice_ends_ns)
        self.tallies[cause][(source or cpu).number].calling_ns += waited_ns
        if self.listeners:
            kind: Kind = "thread_wakeup" if source is None else "migration"
            self._stream(kind, cpu, source, cause, 1, delay_ns, waited_ns)
        return waited_ns

    def stopper_runs(self, cpu: Cpu, *, with_irq_work: bool) -> None:
        """The thread that pushes a running task off its CPU. With the IRQ work that comes just
        before it, it is one disturbance."""
        tally, taken_ns = self.tallies["stopper"][cpu.number], self.costs.thread_wakeup_ns
        tally.thread_wakeups += 1
        tally.irq_works += with_irq_work
        taken_ns += self._wake(cpu, tally) + with_irq_work * self.costs.interrupt_ns
        tally.taken_ns += taken_ns
        if self.listeners:
            self._stream("thread_wakeup", cpu, None, "stopper", 1, taken_ns, 0)

    def entries(self) -> Iterator[tuple[int, str, Tally]]:
        """Each (CPU number, cause, tally), in no particular order."""
        for cause, by_cpu in self.tallies.items():
            for number, tally in by_cpu.items():
                yield number, cause, tally

    def reset(self) -> None:
        self.tallies.clear()


#: For a held CPU, for a mutex, and for the calls ahead.
Wait = Literal["held", "mutex", "queue"]


class Span(NamedTuple):
    """`cpu` spends `taken_ns` from `at_ns`, and `source` waits for it `waited_ns` from `since_ns`.

    It is a `Disturbance` with its place on the timeline, and of more kinds.
    """

    now: int
    kind: Kind | Work | Wait | Literal["hold", "release"]
    cpu: int
    source: int | None
    cause: str
    times: int
    taken_ns: int
    waited_ns: int
    at_ns: int
    since_ns: int


OnSpan = Callable[[Span], None]

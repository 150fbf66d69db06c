"""What the core asks of a PMU's driver (`struct pmu`).

A driver says where events fit and how fast they count. The core keeps their counts, finds their
overflows, and skips ahead. For that to be exact, `place` may depend only on its arguments'
`attr` and `placement`, and `rates` may change only when a CPU changes what it is doing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from perfd.errors import Refusal
from perfd.model.core.event import READ_ACTIVE_PKG, READ_ANY_CPU, READ_ON_CPUS, SOFTWARE
from perfd.model.hardware.clock import MILLISECOND
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.hardware.workload import NOTHING, OTHER_EVENTS, Rates, occurrences

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext, Task
    from perfd.model.core.event import Attr, Event
    from perfd.model.core.system import System
    from perfd.model.hardware.sysfs import PmuSpec

# Any that no driver objects to.
_FIRST_PERIOD = 2**32
_READ_CAPS = {"cpu": 0, "package": READ_ACTIVE_PKG, "any": READ_ANY_CPU}


class SwitchedMsr(NamedTuple):
    """`struct perf_guest_switch_msr`."""

    msr: int
    host: int
    guest: int


class Tracepoint(NamedTuple):
    """One that a driver serves: how to turn it on and off, and the sums of what it has reported."""

    switch: Callable[[bool], None]
    totals: dict[str, int]


class Pmu:
    """By itself, a PMU on which any event fits any counter, and counts a workload's signal."""

    #: The most that a counter can count before the driver must take an interrupt.
    period_max = 2**192
    #: Whether its rates depend on how many of the CPUs that share it are busy.
    follows_sharers = False
    #: Whether it keeps registers that move with time. If so it gets `sync`, `occur`, `started`,
    #: `stopped` and the guest hooks, and is asked for growth only when an event is read or stopped.
    #: Its events never overflow.
    has_registers = False
    #: Whether an event counts the same in each of its turns. If not, no rotation is skipped.
    is_steady = True
    #: Whether a core PMU's `place` looks at where events were before. If so it gets `pass_ended`.
    remembers_placement = False
    #: The registers that a guest owns while it runs.
    guest_msrs: Sequence[int] = ()
    #: How many registers are switched to lend it to a mediated guest; 0 if it cannot be lent.
    mediated_msrs = 0
    #: How many grace periods of RCU the last close of each config sleeps through.
    waits_at_last_close = 0
    #: If not, perf does not know of it, and only its registers and tracepoints are there.
    is_registered = True
    #: How many buffers of Intel's debug store each CPU has while this PMU has an event.
    debug_buffers = 0

    # The system sets these. Rank is the order in which PMUs are scheduled.
    system: System
    rank: int

    def __init__(self, spec: PmuSpec) -> None:
        self.spec = spec
        self.name, self.type, self.context = spec.name, spec.type, spec.context
        #: How many events fit on one CPU at once; None for no limit.
        self.counters = spec.counters
        self.scope = spec.scope
        self.cpus = None if spec.cpus is None else frozenset(parse_cpu_list(spec.cpus))
        self.readable_on = frozenset(parse_cpu_list(spec.readable_on_cpus or ""))
        #: Which of a CPU's `domains` shares it. That has one reader, whose events migrate when it
        #: goes offline. A `cpumask` makes domains of its own.
        self.shared_within: Hashable | None = spec.scope or (
            spec.moves_to_reader_of if spec.cpumask is None else (spec.cpumask, spec.cpus)
        )
        self.event_caps = _READ_CAPS[spec.read] | (SOFTWARE if spec.context == "software" else 0)
        self.event_caps |= READ_ON_CPUS if self.readable_on else 0
        self.follow_interval()
        #: Term → the config bits that it fills, lowest first; event name → config.
        self.formats, self.events = spec.decode()
        #: A config's signal is the first name that it has.
        self.signals = {config: name for name, config in reversed(self.events.items())}
        #: How many of its open events are for CPUs, and how many for tasks.
        self.users = [0, 0]
        #: How many of them lack `exclude_guest`.
        self.users_in_guests = 0
        self.tracepoints: dict[str, Tracepoint] = {}
        #: What `place` has answered, and the placements that it left. The core keeps this.
        self.deals: dict[Hashable, tuple[bool, list[Hashable]]] = {}

    def follow_interval(self) -> None:
        """Take the interval of rotation from `spec`, at first and when it is set."""
        self.interval_ns = self.spec.mux_interval_ms * MILLISECOND

    def exists_on(self, cpu: CpuContext) -> bool:
        return self.cpus is None or cpu.number in self.cpus

    # Placing events.

    def event_init(self, event: Event) -> None:
        """Raise `Refusal` for an event that this PMU could never count."""
        if not self.spec.programmable and event.attr.config not in self.signals:
            choices = ", ".join(f"{name} = {config:#x}" for name, config in self.events.items())
            problem = f"{self.name} has no event {event.attr.config:#x} (choices: {choices})"
            raise Refusal("EINVAL", problem)
        if self.spec.refuses_period and event.period:
            raise Refusal("EINVAL", f"PMU {self.name!r} cannot sample, and takes no period")
        self.validate_group(event)

    def caveat(self, attr: Attr) -> str:
        """What Linux is known to do with such an event that is not modelled."""
        return ""

    def scheduler_of(self, event: Event) -> Pmu:
        """The PMU that an event is scheduled on, unless its group decides that."""
        return self

    def validate_group(self, event: Event) -> None:
        """Raise `Refusal` if a new event's group would not fit on empty counters."""
        if self.counters is not None and len(self.group_with(event)) > max(self.counters, 1):
            raise Refusal(
                "EINVAL", f"the group would need more than {self.name}'s {self.counters} counters"
            )

    def group_with(self, event: Event) -> list[Event]:
        """A new event, and the members of its group that are on this PMU, enabled or not."""
        leader = event.leader
        members = () if leader is event else (leader, *leader.siblings)
        return [*(member for member in members if member.pmu is self), event]

    def place(self, arriving: Sequence[Event], present: Collection[Event]) -> bool:
        """Whether a group's members fit beside those on one CPU's counters. It may note where each
        of them is in its `placement`. A PMU with no limit of `counters` is not asked."""
        assert self.counters is not None
        return len(present) + len(arriving) <= self.counters

    def pass_ended(self, present: Collection[Event]) -> None:
        """The scheduler has placed all that it will for now. This may write only `placement`."""

    def deciding_placements(self, events: Sequence[Event]) -> list[Hashable]:
        """The part of each one's `placement` that can decide which of these rivals get on."""
        return [event.placement for event in events]

    def needs_its_leader(self, event: Event) -> bool:
        """`PERF_EV_CAP_SIBLING`: whether it goes into error for good when its leader is closed."""
        return False

    # Growth.

    def signal(self, event: Event) -> str | None:
        """What it counts, of the things that a workload does."""
        return self.signals.get(event.attr.config)

    def signal_named(self, name: str) -> str | None:
        """The signal that a workload means by this event name, if this PMU counts it."""
        return None

    def modes(self, event: Event, cpu: CpuContext) -> tuple[bool, bool]:
        """Whether it counts user and kernel work, in whichever of host and guest the CPU is."""
        return not event.attr.exclude_user, not event.attr.exclude_kernel

    def rates(self, event: Event, cpu: CpuContext) -> tuple[int, int]:
        """Occurrences per millisecond in user and kernel mode, before `modes` filters them."""
        return self.rates_of(self.signal(event), event.attr.config, cpu.rates)

    def rates_of(self, signal: str | None, code: int, workload: Rates) -> tuple[int, int]:
        rates = workload.get(signal or "", NOTHING)
        if rates is NOTHING and OTHER_EVENTS in workload and self.system.guesses_rates:
            return self.guess_rates(code, workload)
        return rates

    def guess_rates(self, code: int, assumed: Rates) -> tuple[int, int]:
        """The rates of an event that the assumed workload does not name."""
        return NOTHING

    def growth(self, event: Event, cpu: CpuContext, start_ns: int, end_ns: int) -> int:
        """What an event counted over a span on a counter."""
        if (rates := self.rates(event, cpu)) is NOTHING:
            return 0
        user, kernel = self.modes(event, cpu)
        count = occurrences(rates[0], start_ns, end_ns) if user and rates[0] else 0
        return count + occurrences(rates[1], start_ns, end_ns) if kernel and rates[1] else count

    def steady_growth(self, event: Event, cpu: CpuContext, ns: int) -> int:
        """What it would count in each rotation interval, if it `is_steady`."""
        return Pmu.growth(self, event, cpu, 0, ns)

    def static_key(self, event: Event) -> Hashable | None:
        """Which hook in the kernel's code must be patched in for it, if any."""
        return None

    def patches(self, event: Event) -> int:
        """How many times code is patched to put that hook in, and again to take it out."""
        return 1

    def by_frequency(self, attr: Attr) -> Attr:
        """An event that asks for a frequency, as the driver will take it."""
        return attr._replace(period=_FIRST_PERIOD)

    def overflow_interrupts(self, event: Event) -> bool:
        return True

    def samples_per_interrupt(self, event: Event) -> int:
        """How many the hardware can keep in a buffer of its own."""
        return 1

    def interrupts_for(self, event: Event, cpu: CpuContext, samples: int) -> int:
        """How many interrupts these further samples make."""
        return samples

    def keeps_samples(self, event: Event, cpu: CpuContext) -> bool:
        """Whether its interrupts there give samples. Only samples count towards a throttle."""
        return True

    def is_throttled(self, event: Event) -> bool:
        """Whether `max_sample_rate` applies to it."""
        return True

    # For a driver that `has_registers`.

    def sync(self, cpu: CpuContext) -> None:
        """The CPU is about to change what it does: bring its registers up to `cpu.now`."""

    def occur(self, cpu: CpuContext, counts: Mapping[str, int]) -> None:
        """Signals happen on the CPU at this instant."""

    def grew(self, event: Event, cpu: CpuContext, growth: int) -> None:
        """The core has added this to the event's progress."""

    def started(self, event: Event, cpu: CpuContext) -> None:
        """The event has gone on a counter."""

    def stopped(self, event: Event, cpu: CpuContext) -> None:
        """The event has had its growth taken, and is off its counter."""

    def check_entry(self, task: Task) -> None:
        """Raise `Refusal` if the task's CPU could not enter its guest."""

    def entering_guest(self, task: Task) -> None:
        """The task's CPU is about to enter its guest."""

    def left_guest(self, task: Task) -> None:
        """The task's CPU is back in the host."""

    def guest_writes(self, cpu: CpuContext, msr: int, value: int) -> None:
        """The guest writes one of `guest_msrs`."""

    # Looking at it.

    def guest_get_msrs(self, cpu: CpuContext) -> list[SwitchedMsr]:
        """What VM entry should switch (`perf_guest_get_msrs`)."""
        return []

    def msrs(self, cpu: CpuContext) -> Iterable[tuple[int, int]]:
        """Each register's number and value."""
        return ()

    def audit(self, cpu: CpuContext, present: Collection[Event]) -> Iterator[str]:
        """What is wrong with its records of a CPU, given the events on its counters there."""
        if self.counters is not None and len(present) > self.counters:
            yield f"has {len(present)} events on {self.counters} counters"

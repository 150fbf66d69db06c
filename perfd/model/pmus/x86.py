"""What the x86 core PMUs share: a processor's facts, counters, and the selectors that gate them."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Literal, cast

from msgspec import Struct

from perfd.errors import Refusal
from perfd.model.core.context import CpuContext
from perfd.model.core.event import OFF, Attr, Event
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.pmus import placement
from perfd.model.pmus.core_pmu import CorePmu
from perfd.model.pmus.placement import FIXED, METRICS, NOWHERE, Need, Seat, seat

#: Parts of a selector: the event with its umask, and the edge, any, inv, cmask and TSX filters.
CODE, FILTERS = 0xFFFF, 0x3_FFAC_0000


class Constraint(Struct, kw_only=True, forbid_unknown_fields=True):
    """Some events, or with none named all of them, and the only counters that can count them."""

    #: Event numbers with any umask, each alone or as `[first, last]`; and events with one umask.
    events: list[int | tuple[int, int]] = []
    codes: list[int] = []
    #: If given, it applies only to a selector with exactly these filter bits.
    filters: int | None = None
    general: str = ""
    fixed: int | None = None
    #: Whether it only takes counters away from those that the event could otherwise use.
    narrows: bool = False

    def matches(self, selector: int) -> bool:
        if self.filters is not None and selector & FILTERS != self.filters:
            return False
        spans = (each if isinstance(each, tuple) else (each, each) for each in self.events)
        is_named = any(first <= selector & 0xFF <= last for first, last in spans)
        return is_named or selector & CODE in self.codes or not (self.events or self.codes)

    @property
    def counters(self) -> int:
        fixed = 0 if self.fixed is None else 1 << FIXED + self.fixed
        return sum(1 << each for each in parse_cpu_list(self.general)) | fixed


class ExtraRegister(Struct, forbid_unknown_fields=True, frozen=True):
    """An MSR that must hold an event's `config1`, and the bits that it has."""

    code: int
    msr: int
    bits: int


class WithoutSmt(Struct, forbid_unknown_fields=True):
    general: int
    slots_per_cycle: int
    events: dict[str, str]


class Facts(Struct, kw_only=True, forbid_unknown_fields=True):
    version: int
    general: int
    #: `first-free` leaves running events where they are, and remembers nothing of the others.
    dealing: Literal["linux", "first-free"] = "linux"
    #: If not, no `attr` is refused, and a group must have room for its disabled members too.
    validates_as_linux: bool = True
    #: The most `p` modifiers that an event may have.
    precise_max: int = 0
    has_branch_stack: bool = True

    # The rest is Intel's, but for the last.
    #: Each fixed counter's number → the codes that it counts; and how many of those it has.
    fixed_codes: dict[str, list[int]] = {}
    fixed: int | None = None
    #: Other sets of codes that count the same thing.
    same_codes: list[list[int]] = []
    #: Whether `any` and `config1` keep an event off its fixed counter.
    fixed_needs_bare_code: bool = False
    #: In each list the first that matches applies. The later lists are for `p` and for `ppp`.
    constraints: list[Constraint] = []
    precise_constraints: list[Constraint] = []
    ppp_constraints: list[Constraint] = []
    ppp_period_min: int = 0
    #: What is programmed in place of `cycles:p`, `:pp` and `:ppp`.
    precise_cycles: list[int] = []
    adaptive_pebs: bool = False
    #: Whether PEBS can write after VM entry, so that entry must switch it off too.
    pebs_outlasts_entry: bool = False
    #: The two off-core registers, either of which will do; and those that have no stand-in.
    offcore: list[ExtraRegister] = []
    extra_registers: list[ExtraRegister] = []
    extra_registers_reachable: bool = True
    topdown_metrics: int = 0
    slots_per_cycle: int = 0
    without_smt: WithoutSmt | None = None
    #: Event numbers that take two counters.
    paired_events: list[int] = []


USR, OS, INT, EN = 1 << 16, 1 << 17, 1 << 20, 1 << 22
COUNTER_MASK = 2**48 - 1
WORD = 2**64 - 1
#: What counts without one of the PMU's counters is given a number from here.
NO_COUNTER = 47
_NEEDS_MAX = 4096


def seats_of(events: Collection[Event]) -> list[Seat]:
    return cast("list[Seat]", [event.placement or NOWHERE for event in events])


class X86Pmu(CorePmu):
    # One bit short of the counter's width, so that a wrap is never ambiguous.
    period_max = 2**47 - 1
    #: Event, umask, edge, inv and cmask.
    code_mask = 0xFF84FFFF
    #: The first selector and counter, and the distance between neighbours.
    selector_msr: int
    counter_msr: int
    msr_stride = 1

    def __init__(self, spec: PmuSpec, facts: Facts, fixed: int = 0) -> None:
        super().__init__(spec)
        self.facts, self.general, self.fixed = facts, facts.general, fixed
        self.counters = self.general + fixed
        self.remembers_placement = facts.dealing == "linux"
        # Workloads go by the generic names, whatever sysfs calls the same code.
        self.signals |= {self.events[name]: name for name in reversed(spec.generic_events)}
        self._needs: dict[Attr, Need] = {}

    # Opening.

    def need(self, attr: Attr) -> Need:
        return Need((1 << self.general) - 1)

    def _needs_of(self, events: Sequence[Event]) -> tuple[Need, ...]:
        known = self._needs
        try:
            return tuple([known[event.attr] for event in events])
        except KeyError:
            if len(known) > _NEEDS_MAX:
                known.clear()
            known.update((e.attr, self.need(e.attr)) for e in events if e.attr not in known)
            return self._needs_of(events)

    def check_attr(self, event: Event) -> None:
        """Refuse a precision or a branch stack that this PMU cannot give (V1)."""
        attr, most = event.attr, self.facts.precise_max
        if attr.precise > most:
            limit = f"at most {most} p modifiers" if most else "no precise events"
            raise Refusal("EOPNOTSUPP", f"{self.name} takes {limit}")
        if attr.precise and not attr.period:
            remedy = "give it a period, or to count it, leave out the p"
            raise Refusal("EINVAL", f"a precise event must sample: {remedy}")
        if attr.branch_stack and not self.facts.has_branch_stack:
            raise Refusal("EOPNOTSUPP", f"{self.name} records no branch stack")

    def event_init(self, event: Event) -> None:
        members = self.group_with(event)
        if self.facts.validates_as_linux:
            self.check_attr(event)
            if self.spec.core_kind and not any(self.system.cpus[n].online for n in self.cpus or ()):
                raise Refusal("ENOMEM", f"all of {self.name}'s CPUs are offline")
            if not self.need(event.attr).counters:
                raise Refusal("EINVAL", f"none of {self.name}'s counters can count this event")
            members = [e for e in members if e.state > OFF or e in (event, event.leader)]  # V2
        needs, seats = self._needs_of(members), seats_of(members)
        if not self._claim_registers(needs, seats, 0):
            raise Refusal(
                "EINVAL",
                "the group's events need more values in the extra registers than those can hold "
                "(two for off-core events, one for each other kind)",
            )
        if self._deal(needs, [NOWHERE] * len(needs), 0) is None:
            counters = f"{self.general} general and {self.fixed} fixed counters"
            everywhere = (1 << self.general) - 1
            if self.facts.validates_as_linux and any(everywhere & ~n.counters for n in needs):
                counters += ", as some of its events can use only certain of them"
            raise Refusal("EINVAL", f"the group could never fit on {counters}")

    # Placing.

    def _claim_registers(self, needs: Sequence[Need], seats: list[Seat], running: int) -> bool:
        """P1. A claim is noted in `seats` even if another member's fails."""
        held = {seats[index].register: needs[index].value for index in range(running)}
        all_served = True
        for index in range(running, len(needs)):
            if needs[index].registers:
                counter, previous, last = seats[index]
                register = placement.claim_register(needs[index], last, held)
                if register is None and needs[index].insists:
                    all_served = False
                else:
                    seats[index] = seat(counter, previous, register)
        return all_served

    def _deal(
        self, needs: tuple[Need, ...], seats: list[Seat], running: int
    ) -> Sequence[int] | None:
        if self.remembers_placement:
            return placement.as_before(needs, seats) or placement.afresh(needs)
        return placement.first_free(needs, tuple([each.counter for each in seats[:running]]))

    def place(self, arriving: Sequence[Event], present: Collection[Event]) -> bool:
        events, running = [*present, *arriving], len(present)
        needs, seats = self._needs_of(events), seats_of(events)
        if any(need.registers for need in needs[running:]):
            if sum(need.counters < 1 << METRICS for need in needs) > self.general + self.fixed:
                return False
            served = self._claim_registers(needs, seats, running)
            for event, claimed in zip(arriving, seats[running:], strict=True):
                event.placement = claimed
            if not served:
                return False
        if (counters := self._deal(needs, seats, running)) is None:
            return False
        for event, old, counter in zip(events, seats, counters, strict=True):
            if old.counter != counter:
                event.placement = seat(counter, old.previous, old.register)
        return True

    def pass_ended(self, present: Collection[Event]) -> None:
        """Make each event's present counter its previous one (P4)."""
        for event, (counter, previous, register) in zip(present, seats_of(present), strict=True):
            if counter != previous:
                event.placement = seat(counter, counter, register)

    def deciding_placements(self, events: Sequence[Event]) -> list[Hashable]:
        if self.remembers_placement and placement.afresh_is_best(frozenset(self._needs_of(events))):
            return [each.register for each in seats_of(events)]
        return super().deciding_placements(events)

    def assigned(self, cpu: CpuContext) -> dict[int, Event]:
        present = cpu.counting.get(self, ())
        seated = zip(seats_of(present), present, strict=True)
        return {each.counter: event for each, event in seated if each.counter is not None}

    # Counting, and the registers.

    def counts_there(self, attr: Attr, *, in_guest: bool) -> bool:
        """The registers follow from this, so what they say and what is counted cannot disagree."""
        return not (attr.exclude_guest if in_guest else attr.exclude_host)

    def modes(self, event: Event, cpu: CpuContext) -> tuple[bool, bool]:
        attr = event.attr
        if self.counts_there(attr, in_guest=cpu.in_guest):
            return not attr.exclude_user, not attr.exclude_kernel
        return False, False

    def selector(self, event: Event, *, in_guest: bool) -> int:
        """Its EVENTSEL. perf sets INT even if it only counts, to catch the counter's wrap."""
        attr = event.attr
        modes = (0 if attr.exclude_user else USR) | (0 if attr.exclude_kernel else OS)
        return attr.config & self.code_mask & WORD | modes | INT | EN

    def counter_value(self, event: Event | None) -> int:
        """A counter starts at minus its period, and overflows as it wraps to 0."""
        if event is None:
            return 0
        return -min(event.next_overflow - event.progress, self.period_max) & COUNTER_MASK

    def msrs(self, cpu: CpuContext) -> Iterator[tuple[int, int]]:
        assigned = self.assigned(cpu)
        for counter in range(self.general):
            event, offset = assigned.get(counter), counter * self.msr_stride
            selector = self.selector(event, in_guest=cpu.in_guest) if event else 0
            yield self.selector_msr + offset, selector
            yield self.counter_msr + offset, self.counter_value(event)

    def audit(self, cpu: CpuContext, present: Collection[Event]) -> Iterator[str]:
        assigned = self.assigned(cpu)
        yield from super().audit(cpu, [e for at, e in assigned.items() if at < NO_COUNTER])
        needs = dict(zip(assigned, self._needs_of(list(assigned.values())), strict=True))
        covered = {counter + step for counter, need in needs.items() for step in range(need.width)}
        if len(covered) != sum(need.width for need in self._needs_of(list(present))):
            yield "has a counter booked twice"
        if any(not need.counters >> counter & 1 for counter, need in needs.items()):
            yield "has an event on a counter that cannot count it"

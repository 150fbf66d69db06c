"""An event: what it asks for, and all that the core knows of it (`struct perf_event`)."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import InitVar, dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from perfd.model.core.operation import Mutex

if TYPE_CHECKING:
    from perfd.model.core.context import Cgroup, Context, CpuContext
    from perfd.model.core.driver import Pmu
    from perfd.model.core.ring import Ring
    from perfd.model.core.scheduler import Timeline


class State(IntEnum):
    """In Linux's order: enabled above OFF, and nothing below ERROR comes back."""

    DEAD = -4
    EXIT = -3
    ERROR = -2
    OFF = -1
    INACTIVE = 0
    ACTIVE = 1


DEAD, EXIT, ERROR, OFF, INACTIVE, ACTIVE = State

# Capabilities (PERF_EV_CAP_*) are plain bits: enum.Flag's operators would cost more than the
# rest of a read.
SOFTWARE = 1
READ_ACTIVE_PKG = 2
READ_ANY_CPU = 4
READ_SCOPE = 8
READ_ON_CPUS = 16

# Most events are not inherited, and a dict each would be a tenth of their memory.
_NO_CHILDREN: dict[Event, None] = {}
_NEVER = 2**192


class Attr(NamedTuple):
    """What the opener asked for, in the terms of the PMU that will count it."""

    #: `config1` and `config2` are its bits from 64 and from 128.
    config: int
    disabled: bool = False
    pinned: bool = False
    exclusive: bool = False
    inherit: bool = False
    period: int = 0
    exclude_user: bool = False
    exclude_kernel: bool = False
    exclude_host: bool = False
    exclude_guest: bool = False
    #: `exclude_hv` or `exclude_idle`, which change no count here, but which a PMU may refuse.
    exclude_other: bool = False
    precise: int = 0
    branch_stack: bool = False
    exclude_idle: bool = False
    #: Samples a second. `period` is then only a first guess, which is never used.
    freq: int = 0
    enable_on_exec: bool = False
    #: It asks for a record of each switch.
    context_switch: bool = False

    @property
    def excludes_any(self) -> bool:
        by_mode = self.exclude_user or self.exclude_kernel or self.exclude_other
        return by_mode or self.exclude_host or self.exclude_guest

    @property
    def initial_state(self) -> State:
        return OFF if self.disabled else INACTIVE


@dataclass(slots=True, eq=False, repr=False)
class Event:
    #: What its opener calls it.
    name: str
    pmu: Pmu
    attr: Attr
    #: The CPU that it counts on; for a task's event, an optional filter.
    cpu: CpuContext | None
    cgroup: Cgroup | None = None
    joins: InitVar[Event | None] = None
    inherited_state: InitVar[State | None] = None

    #: These two are set by `Context.adopt`.
    ctx: Context = field(init=False)
    scheduled_on: Pmu = field(init=False)
    caps: int = field(init=False)
    closed: bool = False
    #: Counts disables, even of an event that is off, so that VM exit can tell one happened.
    disable_requests: int = 0

    # Only the scheduler writes these.
    state: State = field(init=False)
    #: The clock that its times are measured on, from when it joins.
    timeline: Timeline = field(init=False)
    #: Whether its context lists it. Hotplug and exit leave an event open but not attached.
    attached: bool = False
    #: Out of one line and not yet in the next, with its group intact.
    in_transit: bool = False
    #: A mediated guest has its PMU.
    waits_for_guest: bool = False
    enabled: int = 0
    running: int = 0
    #: Its timeline's reading when `enabled` and `running` were last settled.
    stamp: int = 0
    #: A leader's place in its line: the lower, the longer it has waited.
    ticket: int = 0
    leader: Event = field(init=False)
    siblings: tuple[Event, ...] = ()
    #: Counts changes to the group's membership, so that a child of an older shape is noticed.
    generation: int = 0
    #: The capabilities common to the group. Only a leader has any.
    group_caps: int = 0

    # These belong to `counting`.
    oncpu: CpuContext | None = None
    #: As of when it was last read or stopped, and what `progress` was then.
    count: int = 0
    progress_read: int = 0
    counted_until: int = 0
    #: When `count` was last right.
    read_ns: int = 0
    #: What its last reset threw away.
    discarded: int = 0
    #: Its period, or its frequency if it has one.
    period: int = field(init=False)
    #: All that it has ever counted, whatever was reset, and where that next overflows.
    progress: int = 0
    next_overflow: int = field(init=False)
    #: With a frequency: how far it is towards its next sample, in billionths.
    phase: int = 0
    #: When the window that it last sampled in closes, and how many samples it took in that.
    throttle: tuple[int, int] = (0, 0)
    ring: Ring | None = None
    #: Its driver's note of where it is, or last was, such as a counter's number.
    placement: Hashable = None

    #: For an inherited copy, the event that the user opened.
    parent: Event | None = None
    children: dict[Event, None] = field(init=False)
    child_mutex: Mutex | None = field(init=False)
    #: The count, enabled time and running time of children that have exited.
    exited_totals: tuple[int, int, int] = (0, 0, 0)

    def __post_init__(self, joins: Event | None, inherited_state: State | None) -> None:
        pmu, attr = self.pmu, self.attr
        self.caps = pmu.event_caps | (READ_SCOPE if pmu.scope and self.cpu else 0)
        self.state = attr.initial_state if inherited_state is None else inherited_state
        self.leader = joins or self
        self.period = attr.freq or attr.period
        self.next_overflow = _NEVER if attr.freq else attr.period or pmu.period_max
        self.children = {} if attr.inherit else _NO_CHILDREN
        self.child_mutex = Mutex() if attr.inherit else None

    def retire(self) -> None:
        """Nothing will use it again. Out of its cycles, it is freed without the collector."""
        self.leader = self.parent = None  # type: ignore[assignment]

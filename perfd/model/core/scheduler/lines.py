"""What the scheduler keeps for each context and CPU: chiefly lines of groups.

A line is stored as one queue for each cgroup (in a CPU's line) or CPU filter (in a task's), so that
the groups that are not considered cost nothing. Tickets give the order across its queues.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING

from perfd.model.core.event import SOFTWARE, Event
from perfd.model.core.scheduler.clocks import Timeline

if TYPE_CHECKING:
    from perfd.model.core.context import Cgroup, CpuContext
    from perfd.model.core.driver import Pmu

#: The key of the groups with no cgroup or CPU filter. It sorts lowest, as G5 and R3 want.
UNFILTERED = -1

_tickets = count()
_ticket = attrgetter("ticket")


def queue_key(event: Event) -> int:
    if event.ctx.task is not None:
        return UNFILTERED if event.cpu is None else event.cpu.number
    return UNFILTERED if event.cgroup is None else event.cgroup.id


def may_count_on(event: Event, cpu: CpuContext) -> bool:
    """Whether an event is allowed to count on this CPU now (C1)."""
    if event.cgroup is not None:
        return event.cgroup.id in cpu.schedule.followed
    return event.cpu is None or event.cpu is cpu


def in_line_order(queues: list[dict[Event, None]]) -> Iterable[Event]:
    return queues[0] if len(queues) == 1 else heapq.merge(*queues, key=_ticket)


class Line:
    """The leaders of one class, in one context, that are scheduled on one PMU."""

    __slots__ = ("is_tasks", "on", "queues", "software_groups", "wants_turn")

    def __init__(self, is_tasks: bool) -> None:
        self.is_tasks = is_tasks
        #: None of them is empty.
        self.queues: dict[int, dict[Event, None]] = {}
        #: Those that are on, in the order that they went on.
        self.on: dict[Event, None] = {}
        self.software_groups = 0
        self.wants_turn = False

    def add(self, leader: Event) -> None:
        """Put a group at the back of the line (G1)."""
        leader.ticket = next(_tickets)
        self.queues.setdefault(queue_key(leader), {})[leader] = None
        self.software_groups += leader.group_caps & SOFTWARE

    def remove(self, leader: Event) -> None:
        key = queue_key(leader)
        del self.queues[key][leader]
        if not self.queues[key]:
            del self.queues[key]
        self.software_groups -= leader.group_caps & SOFTWARE

    def considered(self, cpu: CpuContext) -> list[dict[Event, None]]:
        """C1: the queues of the groups that may count on this CPU now."""
        queues = self.queues
        keys = (cpu.number,) if self.is_tasks else cpu.schedule.followed
        return [queues[key] for key in (UNFILTERED, *keys) if key in queues]

    def lowest(self, cpu: CpuContext) -> dict[Event, None]:
        """R3: the queue that yields when no group is on. Its cgroup need not be followed."""
        queues = self.queues
        if UNFILTERED in queues:
            return queues[UNFILTERED]
        return queues.get(cpu.number if self.is_tasks else min(queues, default=UNFILTERED), {})

    def involved(self, cpu: CpuContext) -> list[Event]:
        """Every leader, enabled or not, that ticks on this CPU could consider or pick."""
        lowest = self.lowest(cpu)
        others = [queue for queue in self.considered(cpu) if queue is not lowest]
        return list(in_line_order([lowest, *others]))


class PmuLines:
    """A context's two lines for one PMU."""

    __slots__ = ("events", "flexible", "pinned", "was_considered")

    def __init__(self, is_tasks: bool) -> None:
        self.pinned, self.flexible = Line(is_tasks), Line(is_tasks)
        #: How many of the context's events, siblings included, are scheduled on the PMU.
        self.events = 0
        #: Whether any of their groups has been, since the task arrived (R2).
        self.was_considered = False


class ContextSchedule:
    __slots__ = ("clock", "lines")

    def __init__(self) -> None:
        self.clock = Timeline()
        #: For each PMU that any of its events is scheduled on, in the order of G6.
        self.lines: dict[Pmu, PmuLines] = {}

    def count_in(self, event: Event) -> None:
        pmu = event.scheduled_on
        if pmu not in self.lines:
            is_tasks = event.ctx.task is not None
            newest_first = [(pmu, PmuLines(is_tasks)), *self.lines.items()]
            by_rank = sorted(newest_first, key=lambda item: item[0].rank)
            self.lines = dict(by_rank if is_tasks else newest_first)
        self.lines[pmu].events += 1

    def count_out(self, event: Event) -> None:
        lines = self.lines[event.scheduled_on]
        lines.events -= 1
        if not lines.events:
            # With them go the wish for a turn (C8) and the part in rotation (R2).
            del self.lines[event.scheduled_on]


class CpuSchedule:
    __slots__ = ("armed", "cgroup", "cgroup_clocks", "cgroup_events", "followed", "held")

    def __init__(self) -> None:
        #: The PMUs whose rotation timer is armed (C5, R1).
        self.armed: dict[Pmu, None] = {}
        #: The PMUs that an exclusive group keeps others off (C6).
        self.held: dict[Pmu, None] = {}
        #: How many enabled cgroup events are scheduled on each PMU that has any (K1, K2).
        self.cgroup_events: dict[Pmu, int] = {}
        #: Each cgroup's clock for this CPU, by its id.
        self.cgroup_clocks: dict[int, Timeline] = defaultdict(Timeline)
        #: The cgroup that it follows; and the clocks of that one and its ancestors, by id.
        self.cgroup: Cgroup | None = None
        self.followed: dict[int, Timeline] = {}

    def follow(self, cgroup: Cgroup | None) -> None:
        self.cgroup = cgroup
        lineage = () if cgroup is None else cgroup.lineage
        self.followed = {each.id: self.cgroup_clocks[each.id] for each in lineage}


def line_of(leader: Event) -> Line:
    lines = leader.ctx.schedule.lines[leader.scheduled_on]
    return lines.pinned if leader.attr.pinned else lines.flexible


def send_to_back(leader: Event) -> None:
    queue = line_of(leader).queues[queue_key(leader)]
    del queue[leader]
    queue[leader] = None
    leader.ticket = next(_tickets)

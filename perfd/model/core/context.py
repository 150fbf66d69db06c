"""Where events live: a context for each CPU and each task.

Dicts with None values are ordered sets, so that removing one of many events takes constant time.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from perfd.model.core.operation import Mutex
from perfd.model.core.scheduler import ContextSchedule, CpuSchedule
from perfd.model.hardware.cpu import Cpu, Place
from perfd.model.hardware.workload import REAL_WORKLOAD, TYPICAL_WORKLOAD

if TYPE_CHECKING:
    from perfd.model.core.cycles import Bookmark
    from perfd.model.core.driver import Pmu
    from perfd.model.core.event import Event
    from perfd.model.core.system import Domain, System


class Cgroup:
    __slots__ = ("id", "lineage")

    def __init__(self, id: int, parent: Cgroup | None) -> None:
        self.id = id
        #: This cgroup and its ancestors: an event of any of them counts this cgroup's tasks.
        self.lineage: tuple[Cgroup, ...] = (self, *(parent.lineage if parent else ()))


class Context:
    """The events of one CPU or one task (`perf_event_context`)."""

    __slots__ = ("cpu", "events", "mutex", "schedule", "task")

    def __init__(self, *, cpu: CpuContext | None = None, task: Task | None = None) -> None:
        self.cpu = cpu
        self.task = task
        self.mutex = Mutex()
        #: Those that are attached, oldest first. The scheduler keeps this.
        self.events: dict[Event, None] = {}
        self.schedule = ContextSchedule()

    @property
    def home(self) -> CpuContext | None:
        """The CPU that its events could be counting on now."""
        task = self.task
        return self.cpu if task is None else task.cpu if task.cpu.current is task else None

    def adopt(self, event: Event, scheduled_on: Pmu) -> None:
        """Make this the event's context. It is not yet attached."""
        event.ctx, event.scheduled_on = self, scheduled_on
        event.pmu.users[self.task is not None] += 1
        event.pmu.users_in_guests += not event.attr.exclude_guest
        event.pmu.system.live_events += 1
        if event.pmu.follows_sharers and self.cpu is not None:
            self.cpu.domains[event.pmu.shared_within or "package"].watchers[self.cpu] = None
        if (
            event.pmu.spec.poll_interval_ms
            and self.cpu is not None
            and not self.cpu.system.kernel.core_only
        ):
            self.cpu.polled[event.pmu] = None

    def disown(self, event: Event) -> None:
        event.pmu.users[self.task is not None] -= 1
        event.pmu.users_in_guests -= not event.attr.exclude_guest
        event.pmu.system.live_events -= 1


class Task:
    __slots__ = ("cgroup", "cpu", "ctx", "exited", "guest_state", "is_visiting", "workload")

    def __init__(self, cpu: CpuContext, cgroup: Cgroup) -> None:
        #: Where it runs, or last ran.
        self.cpu = cpu
        self.cgroup = cgroup
        self.ctx = Context(task=self)
        self.exited = False
        #: Whether it came to its CPU by a visit.
        self.is_visiting = False
        self.workload = TYPICAL_WORKLOAD if cpu.system.kernel.core_only else REAL_WORKLOAD
        #: What each driver keeps for this task's guest, from one entry or exit to the next.
        self.guest_state: dict[Pmu, Any] = {}

    @property
    def running(self) -> bool:
        return self.cpu.current is self


class CpuContext(Cpu):
    """A CPU as perf sees it (`perf_cpu_context`)."""

    __slots__ = (
        "bookmarks",
        "counting",
        "ctx",
        "current",
        "domains",
        "dying",
        "is_tickless",
        "overflowed",
        "polled",
        "preempted",
        "samplers",
        "schedule",
        "system",
        "visited_ns",
        "watchdog",
        "watchdog_due_ns",
    )

    def __init__(self, place: Place, system: System) -> None:
        super().__init__(place)
        self.system = system
        self.domains: dict[Hashable, Domain] = {}
        self.ctx = Context(cpu=self)
        self.schedule = CpuSchedule()
        self.current: Task | None = None
        self.is_tickless = place.cpu in system.kernel.nohz_full
        #: The PMUs that it has had events of, and whose driver polls by timer.
        self.polled: dict[Pmu, None] = {}
        self.watchdog: Event | None = None
        #: Its period cannot end before this. Whatever could bring that forward sets it to 0.
        self.watchdog_due_ns = 0
        #: On its way offline: it still serves calls, but takes no task.
        self.dying = False
        #: Tasks that visitors have pushed aside, latest last, and whether each was in its guest.
        self.preempted: dict[Task, bool] = {}
        #: When the first of those visitors came.
        self.visited_ns = 0
        #: The events on each PMU's counters, in the order that they went on; those that sample.
        self.counting: dict[Pmu, dict[Event, None]] = {}
        self.samplers: dict[Event, None] = {}
        #: Samples delivered and lost, of which nobody has been told yet.
        self.overflowed: dict[Event, tuple[int, int]] = {}
        #: Where each PMU's rotation stands in a known cycle, until something else changes.
        self.bookmarks: dict[Pmu, Bookmark] = {}

    @property
    def current_cgroup(self) -> Cgroup:
        return self.system.root_cgroup if self.current is None else self.current.cgroup

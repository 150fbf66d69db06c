"""PowerVM's `vpa_pmu`: what it costs to run a nested guest.

The hypervisor keeps tick totals for each CPU in its Virtual Processor Area, but only while that
area's enable flag is set. perf events and the `kvmppc_vcpu_stats` tracepoint share the flag.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from perfd.errors import Refusal
from perfd.model.core.catch_up import catch_up
from perfd.model.core.context import CpuContext, Task
from perfd.model.core.driver import Pmu, Tracepoint
from perfd.model.core.event import Event
from perfd.model.hardware.clock import MILLISECOND
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.hardware.workload import NOTHING, occurrences

# At a multiple of this many ticks a millisecond, every 4 ms is the same number of nanoseconds.
_RATE_STEP = 32


def ticks_to_ns(ticks: int) -> int:
    """`tb_to_ns` for a 512 MHz timebase. It rounds before its last doubling, so it is even."""
    return ticks * 125 // 128 * 2


@dataclass(slots=True)
class _Area:
    """One CPU's `struct lppaca`."""

    #: `l2_counters_enable`: a count of users, or as posted a plain flag.
    enabled: int = 0
    ticks: Counter[str] = field(default_factory=Counter)
    stamp: int = 0
    #: The total that each running event last saw, and those that the tracepoint did.
    seen: dict[Event, int] = field(default_factory=dict)
    traced: dict[str, int] = field(default_factory=dict)


def _ticks_per_ms(cpu: CpuContext, name: str) -> int:
    return cpu.in_guest * round(sum(cpu.rates.get(name, NOTHING)) / _RATE_STEP) * _RATE_STEP


class VpaPmu(Pmu):
    has_registers = True

    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        self._areas: defaultdict[CpuContext, _Area] = defaultdict(_Area)
        self._tracing = False
        #: How many exits the tracepoint has reported, and their nanoseconds.
        self._traced = dict.fromkeys(("exits", *self.events), 0)
        self.tracepoints["kvmppc_vcpu_stats"] = Tracepoint(self._set_tracing, self._traced)

    def follow_interval(self) -> None:
        super().follow_interval()
        self.is_steady = self.interval_ns % (4 * MILLISECOND) == 0

    def signal(self, event: Event) -> None:
        return None

    def signal_named(self, name: str) -> str | None:
        return name if name in self.events else None

    def event_init(self, event: Event) -> None:
        if event.period or event.attr.branch_stack:
            raise Refusal("EOPNOTSUPP", "vpa_pmu only counts: it cannot sample or record branches")
        super().event_init(event)

    def sync(self, cpu: CpuContext) -> None:
        if (area := self._areas.get(cpu)) is not None:
            for name in self.events if area.enabled else ():
                area.ticks[name] += occurrences(_ticks_per_ms(cpu, name), area.stamp, cpu.now)
            area.stamp = cpu.now

    def occur(self, cpu: CpuContext, counts: Mapping[str, int]) -> None:
        if (area := self._areas.get(cpu)) is not None and area.enabled:
            area.ticks.update({name: counts.get(name, 0) for name in self.events})

    def _change_users(self, cpu: CpuContext, change: int) -> None:
        area = self._areas[cpu]
        self.sync(cpu)
        area.enabled += change

    def _totals(self, cpu: CpuContext) -> dict[str, int]:
        self.sync(cpu)
        return {name: ticks_to_ns(self._areas[cpu].ticks[name]) for name in self.events}

    def started(self, event: Event, cpu: CpuContext) -> None:
        self._change_users(cpu, +1)
        self._areas[cpu].seen[event] = self._totals(cpu)[self.signals[event.attr.config]]

    def stopped(self, event: Event, cpu: CpuContext) -> None:
        del self._areas[cpu].seen[event]
        self._change_users(cpu, -1)

    def growth(self, event: Event, cpu: CpuContext, start_ns: int, end_ns: int) -> int:
        seen, total = self._areas[cpu].seen, self._totals(cpu)[self.signals[event.attr.config]]
        growth, seen[event] = total - seen[event], total
        return growth

    def steady_growth(self, event: Event, cpu: CpuContext, ns: int) -> int:
        return ticks_to_ns(occurrences(_ticks_per_ms(cpu, self.signals[event.attr.config]), 0, ns))

    def _set_tracing(self, on: bool) -> None:
        if on != self._tracing:
            self._tracing = on
            for cpu in self.system.cpus:
                catch_up(cpu)
                self._change_users(cpu, +1 if on else -1)
                self._areas[cpu].traced = self._totals(cpu)

    def left_guest(self, task: Task) -> None:
        """The tracepoint fires at each exit, with what the totals have gained, if they have."""
        if self._tracing and (totals := self._totals(task.cpu)) != self._areas[task.cpu].traced:
            last, self._areas[task.cpu].traced = self._areas[task.cpu].traced, totals
            self._traced["exits"] += 1
            for name in totals:
                self._traced[name] += totals[name] - last[name]

    def audit(self, cpu: CpuContext, present: Collection[Event]) -> Iterator[str]:
        users = [repr(event.name) for event in present] + ["the tracepoint"] * self._tracing
        if users and not self._areas[cpu].enabled:
            yield f"has its enable flag clear, though it is still used by {' and '.join(users)}"


class PostedVpaPmu(VpaPmu):
    """The flag is only a flag, and a read never moves `prev_count` on."""

    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        self.is_steady = False

    def _change_users(self, cpu: CpuContext, change: int) -> None:
        super()._change_users(cpu, change)
        self._areas[cpu].enabled = int(change > 0)

    def growth(self, event: Event, cpu: CpuContext, start_ns: int, end_ns: int) -> int:
        return self._totals(cpu)[self.signals[event.attr.config]] - self._areas[cpu].seen[event]


class VpaTracepoint(VpaPmu):
    """Before the patch, the tracepoint is the only way to the counters."""

    is_registered = False

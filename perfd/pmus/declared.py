"""A plain PMU from a machine description: any event fits any counter, and counts at a set rate."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from perfd.core.context import CpuContext
from perfd.core.driver import ContextKind, Pmu
from perfd.core.event import READ_ACTIVE_PKG, READ_ANY_CPU, Event
from perfd.hardware.cpu import Scope

ReadFrom = Literal["cpu", "package", "any"]
_READ_CAPS: dict[ReadFrom, int] = {"cpu": 0, "package": READ_ACTIVE_PKG, "any": READ_ANY_CPU}


class DeclaredPmu(Pmu):
    """An event's config is its rate, in occurrences per nanosecond."""

    def __init__(
        self,
        name: str,
        rates: Mapping[str, int],
        *,
        context: ContextKind,
        counters: int | None,
        read: ReadFrom,
        scope: Scope | None,
    ) -> None:
        super().__init__(name)
        self.context = context
        self.counters = counters
        self.scope = scope
        self.event_caps = _READ_CAPS[read]
        self.events = rates
        self._in_use: Counter[CpuContext] = Counter()

    def add(self, event: Event, cpu: CpuContext) -> bool:
        if self._in_use[cpu] == self.counters:
            return False
        self._in_use[cpu] += 1
        event.prev_count = cpu.clock.now
        return True

    def remove(self, event: Event, cpu: CpuContext) -> None:
        self.read(event, cpu)
        self._in_use[cpu] -= 1

    def read(self, event: Event, cpu: CpuContext) -> None:
        now = cpu.clock.now
        event.count += (now - event.prev_count) * event.attr.config
        event.prev_count = now

    def audit(self, cpu: CpuContext, active: Sequence[Event]) -> Iterator[str]:
        yield from super().audit(cpu, active)
        if self._in_use[cpu] != len(active):
            yield f"has booked {self._in_use[cpu]} counters for {len(active)} events"

"""Arm's PMUv3: general counters that take any event, and one for cycles.

An event's `placement` is the counters that it holds. Unlike x86's driver, Arm's never moves one.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from perfd.errors import Refusal
from perfd.model.core.context import CpuContext
from perfd.model.core.event import OFF, Event
from perfd.model.hardware.sysfs import WORDS, PmuSpec
from perfd.model.pmus.core_pmu import CorePmu

_CPU_CYCLES, _CHAIN = 0x11, 0x1E
_CYCLE_COUNTER = 31
_LONG = 1 << WORDS["config1"]


class ArmPmu(CorePmu):
    """With the option `chains`, a `long` event needs an even counter and the next."""

    # Half of 32 bits, however wide the counter is.
    period_max = 2**31 - 1
    code_mask = 0xFFFF

    def __init__(self, spec: PmuSpec, general: int) -> None:
        super().__init__(spec)
        self.general, self.counters = general, general + 1
        # Workloads speak of `cycles`, not of sysfs's `cpu_cycles`.
        self.signals |= {self.events[name]: name for name in reversed(spec.generic_events)}

    def _choices(self, event: Event) -> Iterator[tuple[int, ...]]:
        config = event.attr.config
        if config & self.code_mask == _CPU_CYCLES:
            yield (_CYCLE_COUNTER,)
        width = 2 if config & _LONG and self.spec.options.get("chains") else 1
        for first in range(0, self.general - width + 1, width):
            yield tuple(range(first, first + width))

    def _assign(self, events: Iterable[Event], taken: set[int]) -> dict[Event, Any] | None:
        assigned = {}
        for event in events:
            if (free := next(filter(taken.isdisjoint, self._choices(event)), None)) is None:
                return None
            taken.update(free)
            assigned[event] = free
        return assigned

    def event_init(self, event: Event) -> None:
        attr = event.attr
        if attr.branch_stack:
            raise Refusal("EOPNOTSUPP", f"{self.name} records no branches")
        if attr.config & self.code_mask == _CHAIN:
            raise Refusal("EINVAL", "event 0x1e only joins two counters; use the term `long`")
        if attr.exclude_idle:
            raise Refusal("EOPNOTSUPP", f"{self.name} cannot exclude idle time")
        # Even a disabled leader is left out, so a group can open that will never run.
        enabled = (
            each
            for each in self.group_with(event)
            if each.state > OFF or (each.state == OFF and each.attr.enable_on_exec)
        )
        if self._assign(enabled, set()) is None:
            raise Refusal(
                "EINVAL",
                f"the group could never fit on {self.general} general counters and one for cycles",
            )

    def place(self, arriving: Sequence[Event], present: Collection[Event]) -> bool:
        assigned = self._assign(arriving, set(_held_by(present)))
        for event, counters in (assigned or {}).items():
            event.placement = counters
        return assigned is not None

    def modes(self, event: Event, cpu: CpuContext) -> tuple[bool, bool]:
        excluded = event.attr.exclude_guest if cpu.in_guest else event.attr.exclude_host
        return (False, False) if excluded else super().modes(event, cpu)

    def audit(self, cpu: CpuContext, present: Collection[Event]) -> Iterator[str]:
        if len(held := _held_by(present)) != len(set(held)):
            yield "has a counter booked twice"


def _held_by(events: Iterable[Event]) -> list[int]:
    placements: list[Any] = [event.placement for event in events]
    return [counter for counters in placements for counter in counters]

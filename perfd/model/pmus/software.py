"""Software events."""

from copy import copy

from perfd.model.core.context import CpuContext
from perfd.model.core.driver import Pmu
from perfd.model.core.event import Attr, Event
from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.hardware.workload import NOTHING, Rates

_CLOCKS = ("cpu-clock", "task-clock")
# The rest have no place in the kernel's code to patch.
_PATCHED = (
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "cgroup-switches",
)


class SoftwarePmu(Pmu):
    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        self._clock_pmus: dict[int, Pmu] = {}

    def scheduler_of(self, event: Event) -> Pmu:
        """Linux gives each clock a PMU of its own, which sysfs does not show."""
        if not (self.spec.options.get("clocks_apart") and self._is_clock(event)):
            return self
        return self._clock_pmus.setdefault(event.attr.config, copy(self))

    def signal_named(self, name: str) -> str | None:
        counts_faults = name.endswith("faults") and name in self.events
        return self.signals[self.events[name]] if counts_faults else None

    def _is_clock(self, event: Event) -> bool:
        return self.signals[event.attr.config] in _CLOCKS

    def rates(self, event: Event, cpu: CpuContext) -> tuple[int, int]:
        if self._is_clock(event):
            return MILLISECOND, 0
        # A guest's faults are its own kernel's business.
        return NOTHING if cpu.in_guest else super().rates(event, cpu)

    def guess_rates(self, event: Event, assumed: Rates) -> tuple[int, int]:
        """The assumed faults are all minor. Switches and migrations are counted as they happen."""
        return assumed["page-faults"] if self.signal(event) == "minor-faults" else NOTHING

    def modes(self, event: Event, cpu: CpuContext) -> tuple[bool, bool]:
        # A clock's exclusions filter its samples, not its count.
        return (True, True) if self._is_clock(event) else super().modes(event, cpu)

    def static_key(self, event: Event) -> str | None:
        return signal if (signal := self.signal(event)) in _PATCHED else None

    def by_frequency(self, attr: Attr) -> Attr:
        """A clock's period follows from its frequency, so it needs no tick to adjust it."""
        if self.signals.get(attr.config) in _CLOCKS:
            return attr._replace(freq=0, period=SECOND // attr.freq or 1)
        return super().by_frequency(attr)

    def overflow_interrupts(self, event: Event) -> bool:
        """The clocks sample from a timer; the rest, in the code that they count."""
        return self._is_clock(event)

    def is_throttled(self, event: Event) -> bool:
        return event.period > 1 or self._is_clock(event)

"""PMUs with no counters to place: software events, tracepoints, free-running MSRs, declared ones.

A kernel numbers its tracepoints as it boots, so any name or number opens.
"""

import re
import zlib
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

    def growth(self, event: Event, cpu: CpuContext, start_ns: int, end_ns: int) -> int:
        if self._is_clock(event):
            return end_ns - start_ns
        return super().growth(event, cpu, start_ns, end_ns)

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


#: `system:name`, perhaps with wildcards.
TRACEPOINT_NAME = re.compile(r"[a-z0-9_\-*?]+:[\w*?]+", re.ASCII)
#: Linux's numbers have 16 bits. Ours are above them, so that one of Linux's never means another.
_OURS = 1 << 32
_SIGNALS = {"sched:sched_switch": "context-switches"}


class TracepointPmu(Pmu):
    def config_of(self, name: str) -> int:
        return self.events.get(name, _OURS | zlib.crc32(name.encode()))

    def signal_of(self, config: int) -> str:
        return _SIGNALS.get(self.signals.get(config, ""), f"tracepoint {config}")

    def assumption(self, config: int, label: str) -> str:
        if config in self.signals:
            return ""
        return (
            f"{label} is taken for a tracepoint that exists. It is not modelled, so it counts only"
            " what a workload gives it."
        )

    def signal(self, event: Event) -> str:
        return self.signal_of(event.attr.config)

    def rates(self, event: Event, cpu: CpuContext) -> tuple[int, int]:
        return NOTHING if cpu.in_guest else super().rates(event, cpu)

    def static_key(self, event: Event) -> tuple[str, int]:
        return self.name, event.attr.config

    def overflow_interrupts(self, event: Event) -> bool:
        return False

    def is_throttled(self, event: Event) -> bool:
        return event.period > 1


#: Assumed: 2.1 GHz, in ticks per millisecond.
_TSC_RATE = 2_100_000
_FOLLOWS = {"aperf": "cycles", "pperf": "cycles", "mperf": "ref-cycles", "irperf": "instructions"}


class MsrPmu(Pmu):
    def signal(self, event: Event) -> str:
        name = self.signals[event.attr.config]
        return _FOLLOWS.get(name, name)

    def rates(self, event: Event, cpu: CpuContext) -> tuple[int, int]:
        return (_TSC_RATE, 0) if self.signal(event) == "tsc" else super().rates(event, cpu)


class DeclaredPmu(Pmu):
    """Its option `rates` has occurrences per nanosecond, all of which are in user mode."""

    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        self._rates = {self.events[name]: rate for name, rate in spec.options["rates"].items()}

    def signal(self, event: Event) -> None:
        return None

    def rates(self, event: Event, cpu: CpuContext) -> tuple[int, int]:
        attr = event.attr
        excluded = attr.exclude_guest if cpu.in_guest else attr.exclude_host
        return 0 if excluded else self._rates[attr.config] * MILLISECOND, 0

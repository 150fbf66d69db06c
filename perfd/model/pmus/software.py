"""PMUs with no counters to place: software events, tracepoints, free-running MSRs, declared ones.

Modules add tracepoints, and a kernel numbers them all as it boots. So besides a stock kernel's, any
name opens, and so does any number that Linux could have given.
"""

import re
import zlib
from collections.abc import Mapping
from copy import copy

from perfd.errors import Refusal
from perfd.model.core.context import CpuContext
from perfd.model.core.driver import Pmu
from perfd.model.core.event import Attr, Event
from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.model.hardware.generic import TRACEPOINT_IDS
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.hardware.workload import NOTHING, Rates
from perfd.model.pmus.tracepoints import StockTracepoint, id_of, stock_tracepoints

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

    def guess_rates(self, code: int, assumed: Rates) -> tuple[int, int]:
        """The assumed faults are all minor. Switches and migrations are counted as they happen."""
        return assumed["page-faults"] if self.signals.get(code) == "minor-faults" else NOTHING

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

    def keeps_samples(self, event: Event, cpu: CpuContext) -> bool:
        """A clock's timer fires in the modes that it excludes too. Tasks run in user mode."""
        attr = event.attr
        excluded = attr.exclude_user if cpu.busy else attr.exclude_kernel or attr.exclude_idle
        return not (excluded and self._is_clock(event))

    def is_throttled(self, event: Event) -> bool:
        """`perf_swevent_overflow` never throttles the first sample of an occurrence, and these
        occur one at a time."""
        was_throttled = event.period > 1 and not self.system.counts_every_interrupt
        return was_throttled or self._is_clock(event)


#: `system:name`, perhaps with wildcards.
TRACEPOINT_NAME = re.compile(r"[a-z0-9_\-*?]+:[\w*?]+", re.ASCII)
#: A name that is not a stock kernel's has this bit in its number.
_UNLISTED = 1 << 32
_SIGNALS = {"sched:sched_switch": "context-switches"}
#: The tracepoints of all system calls hang on two hooks.
_SYSTEM_CALL = re.compile(r"syscalls:sys_(?:enter|exit)")


class TracepointPmu(Pmu):
    # `tracepoint_synchronize_unregister`
    waits_at_last_close = 2

    @property
    def stock(self) -> Mapping[int, StockTracepoint]:
        return stock_tracepoints(self.spec.options["stock"])

    @property
    def ids(self) -> dict[str, int]:
        """What tracefs lists."""
        return {each.name: number for number, each in self.stock.items()}

    def config_of(self, name: str) -> int:
        known = self.stock.get(number := id_of(name))
        return number if known and known.name == name else _UNLISTED | zlib.crc32(name.encode())

    def signal_of(self, config: int) -> str:
        return _SIGNALS.get(self.signals.get(config, ""), f"tracepoint {config}")

    def assumption(self, config: int, label: str) -> str:
        if config in self.signals:
            return ""
        if config in self.stock:
            return f"{label} is not modelled, so it counts only what a workload gives it."
        return (
            f"{label} is taken for a tracepoint that exists, and that is called from no more than"
            " one place. It is not modelled, so it counts only what a workload gives it."
        )

    def event_init(self, event: Event) -> None:
        config = event.attr.config
        may_exist = 0 < config < TRACEPOINT_IDS.start or config >> 32 == 1 or config in self.stock
        if not may_exist and self.system.counts_every_interrupt:
            raise Refusal("EINVAL", f"no tracepoint has the id {config}")
        super().event_init(event)

    def signal(self, event: Event) -> str:
        return self.signal_of(event.attr.config)

    def rates(self, event: Event, cpu: CpuContext) -> tuple[int, int]:
        return NOTHING if cpu.in_guest else super().rates(event, cpu)

    def _known(self, event: Event) -> StockTracepoint | None:
        return self.stock.get(event.attr.config) if self.system.counts_every_interrupt else None

    def static_key(self, event: Event) -> tuple[str, int | str]:
        hook = (known := self._known(event)) and _SYSTEM_CALL.match(known.name)
        return self.name, hook[0] if hook else event.attr.config

    def patches(self, event: Event) -> int:
        """One that is not known is taken to be called from one place, as most are."""
        if known := self._known(event):
            return known.patches
        return self.spec.options["usual_patches"] if self.system.counts_every_interrupt else 1

    def overflow_interrupts(self, event: Event) -> bool:
        return False

    def is_throttled(self, event: Event) -> bool:
        return event.period > 1 and not self.system.counts_every_interrupt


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

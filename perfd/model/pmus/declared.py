"""A PMU that a description declares: any event fits any counter, and counts at a set rate."""

from perfd.model.core.context import CpuContext
from perfd.model.core.driver import Pmu
from perfd.model.core.event import Event
from perfd.model.hardware.clock import MILLISECOND
from perfd.model.hardware.sysfs import PmuSpec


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

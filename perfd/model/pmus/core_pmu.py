"""What every core PMU has in common: raw codes, and perf's generic names for some of them."""

import re

from perfd.model.core.context import CpuContext
from perfd.model.core.driver import Pmu
from perfd.model.core.event import Event
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.hardware.workload import OTHER_EVENTS, Rates

# Bits 32 to 35 are the top of AMD's event number.
_EVENT, _EVENT_AND_UMASK = 0xF_0000_00FF, 0xF_0000_FFFF
_ALIASES = {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "branch-loads": "branches",
    "branch-load-misses": "branch-misses",
}


class CorePmu(Pmu):
    """Any code can be programmed. One without a name counts the signal `rNNN`."""

    #: The config bits that choose what is counted.
    code_mask = 2**64 - 1

    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        for alias, name in _ALIASES.items():
            self.events.setdefault(alias, self.events[name])

    def _signal_of(self, config: int) -> str:
        code = config & self.code_mask
        return self.signals.get(code) or f"r{code:x}"

    def signal(self, event: Event) -> str:
        return self._signal_of(event.attr.config)

    def guess_rates(self, code: int, assumed: Rates) -> tuple[int, int]:
        kin = self.spec.kin
        found = kin.get(f"{code & _EVENT_AND_UMASK:04x}") or kin.get(f"{code & _EVENT:02x}")
        signal, percent = found or (OTHER_EVENTS, 100)
        user, kernel = assumed[signal]
        return user * percent // 100, kernel * percent // 100

    def signal_named(self, name: str) -> str | None:
        if name in self.events:
            return self._signal_of(self.events[name])
        return self._signal_of(int(name[1:], 16)) if re.fullmatch(r"r[0-9a-fA-F]+", name) else None


class PowerPmu(CorePmu):
    """POWER's counters, without their placement rules."""

    period_max = 2**31

    def modes(self, event: Event, cpu: CpuContext) -> tuple[bool, bool]:
        # The hypervisor gives a nested guest a PMU of its own.
        return (False, False) if cpu.in_guest else super().modes(event, cpu)

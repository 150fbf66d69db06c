"""Changing the kernel's settings while it runs. Time that has passed counts by the old ones."""

from msgspec.structs import replace

from perfd.errors import Refusal
from perfd.model.core import counting, debug_store, scheduler
from perfd.model.core.catch_up import before_change
from perfd.model.core.driver import Pmu
from perfd.model.core.event import OFF
from perfd.model.core.operation import Operation
from perfd.model.core.system import System, forget_watchdog, start_watchdog


def _settle(system: System) -> None:
    for cpu in system.cpus:
        before_change(cpu)
        counting.update_all(cpu)
    system.tracks.clear()


def set_mux_interval(pmu: Pmu, interval_ms: int) -> bool:
    """Set a PMU's interval of rotation, and say whether it changed."""
    if interval_ms == pmu.spec.mux_interval_ms:
        return False
    _settle(pmu.system)
    pmu.spec = replace(pmu.spec, mux_interval_ms=interval_ms)
    pmu.follow_interval()
    return True


def set_max_sample_rate(system: System, rate: int) -> None:
    _settle(system)
    system.kernel = system.kernel._replace(max_sample_rate=rate)


def set_watchdog(op: Operation, system: System, *, is_on: bool) -> bool:
    """Start or stop the NMI watchdog on every CPU, and say whether that changed anything."""
    if is_on == system.kernel.nmi_watchdog:
        return False
    if is_on and system.mediated:
        raise Refusal("EBUSY", "a guest has a mediated vPMU, and the watchdog counts in guests")
    _settle(system)
    system.kernel = system.kernel._replace(nmi_watchdog=is_on)
    for cpu in system.cpus:
        if cpu.watchdog is not None:
            scheduler.remove(cpu.watchdog, cpu, OFF, ungroup=True)
            forget_watchdog(cpu)
        elif cpu.online:
            start_watchdog(cpu)
    debug_store.count_user(op, 1 if is_on else -1)
    return True

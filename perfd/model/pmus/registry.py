"""The drivers, by the names that a PMU's description gives them."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import convert
from msgspec.structs import replace

from perfd.model.core.driver import Pmu
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.pmus.amd import AmdPmu
from perfd.model.pmus.arm import ArmPmu
from perfd.model.pmus.core_pmu import PowerPmu
from perfd.model.pmus.intel import IntelPmu, IntelV1Pmu
from perfd.model.pmus.intel_pt import IntelPt
from perfd.model.pmus.plugin import PluginPmu
from perfd.model.pmus.samplers import IbsPmu, TracePmu
from perfd.model.pmus.shared import BoxPmu, SharedPmu
from perfd.model.pmus.software import DeclaredPmu, MsrPmu, SoftwarePmu, TracepointPmu
from perfd.model.pmus.vpa import VpaPmu
from perfd.model.pmus.x86 import Facts


class Settings(NamedTuple):
    """What a machine's description tells its drivers."""

    virtualization: bool
    #: Whether any core has two threads online.
    smt: bool
    #: The core PMU's version and counters, where they are not the processor's own.
    version: int | None
    general: int | None
    fixed: int | None
    extra_registers: bool | None = None
    #: Whether any core has two threads at all. Linux counts the counters once, as it boots.
    smt_at_boot: bool = False


def _intel(spec: PmuSpec, settings: Settings) -> Pmu:
    given = {
        "version": settings.version,
        "fixed": settings.fixed,
        "extra_registers_reachable": settings.extra_registers,
    }
    options = spec.options | {key: value for key, value in given.items() if value is not None}
    facts = convert(options, Facts)
    if (alone := facts.without_smt) and not settings.smt:
        general = facts.general if settings.smt_at_boot else alone.general
        facts = replace(facts, general=general, slots_per_cycle=alone.slots_per_cycle)
        events = {name: alone.events.get(name, text) for name, text in spec.events.items()}
        spec = replace(spec, events=events)
    if facts.version > 1:
        return IntelPmu(spec, replace(facts, general=settings.general or facts.general))
    return IntelV1Pmu(spec, replace(facts, general=settings.general or 2, fixed=0, precise_max=0))


def _amd(spec: PmuSpec, settings: Settings) -> Pmu:
    options = spec.options | ({"general": settings.general} if settings.general else {})
    return AmdPmu(spec, convert(options, Facts), svm=settings.virtualization)


DRIVERS: dict[str, Callable[[PmuSpec, Settings], Pmu]] = {
    "amd": _amd,
    "arm": lambda spec, settings: ArmPmu(spec, settings.general or spec.counters or 6),
    "box": lambda spec, _: BoxPmu(spec),
    "breakpoint": lambda spec, _: Pmu(spec),
    "declared": lambda spec, _: DeclaredPmu(spec),
    "ibs": lambda spec, _: IbsPmu(spec),
    "intel": _intel,
    "intel_pt": lambda spec, _: IntelPt(spec),
    "msr": lambda spec, _: MsrPmu(spec),
    "plugin": lambda spec, _: PluginPmu(spec),
    "power": lambda spec, _: PowerPmu(spec),
    "shared": lambda spec, _: SharedPmu(spec),
    "software": lambda spec, _: SoftwarePmu(spec),
    "trace": lambda spec, _: TracePmu(spec),
    "tracepoint": lambda spec, _: TracepointPmu(spec),
    "vpa": lambda spec, _: VpaPmu(spec),
}

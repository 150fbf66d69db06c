"""From a description to the CPUs and PMUs that it describes."""

import re

from perfd.core.driver import Pmu
from perfd.core.system import System
from perfd.errors import Refusal, quoted
from perfd.hardware.cpu import Place, regular_topology
from perfd.hardware.cpulist import CPUS_MAX
from perfd.machine.description import DEFAULT_PMUS, Description, PmuDescription
from perfd.machine.drivers import load_driver
from perfd.machine.presets import with_preset
from perfd.pmus.declared import DeclaredPmu

# Anything else would be read as part of an event string's syntax.
_PLAIN_NAME = re.compile(r"[\w.\-]+")


def build_system(description: Description) -> System:
    description = with_preset(description)
    return System(_places(description), _pmus(description))


def _places(description: Description) -> list[Place]:
    layout = (description.packages, description.cores, description.threads)
    packages, cores, threads = (each or 1 for each in layout) if any(layout) else (2, 2, 2)
    if (count := packages * cores * threads) > CPUS_MAX:
        raise Refusal(
            "EINVAL", f"packages × cores × threads is {count}; the limit is {CPUS_MAX} CPUs"
        )
    return regular_topology(packages, cores, threads)


def _pmus(description: Description) -> list[Pmu]:
    drivers = dict.fromkeys(description.drivers or ())
    pmus = {pmu.name: pmu for driver in drivers for pmu in load_driver(driver, description)}
    neither = description.pmus is None and description.drivers is None
    for each in DEFAULT_PMUS if neither else description.pmus or ():
        if each.name in pmus:
            raise Refusal("EINVAL", f"pmus: two are named {quoted(each.name)}")
        pmus[each.name] = _declare(each)
    return list(pmus.values())


def _declare(pmu: PmuDescription) -> Pmu:
    for name in (pmu.name, *pmu.events):
        if not _PLAIN_NAME.fullmatch(name):
            raise Refusal(
                "EINVAL", f"pmus: the name {quoted(name)} may hold only letters, digits and _.-"
            )
    if pmu.scope is not None and pmu.read != "cpu":
        raise Refusal("EINVAL", f"pmus: give {quoted(pmu.name)} either read or scope, not both")
    return DeclaredPmu(
        pmu.name,
        pmu.events,
        context=pmu.context,
        counters=pmu.counters,
        read=pmu.read,
        scope=pmu.scope,
    )

"""What a machine turned out to be once built, for telling its user."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from perfd.model.core.driver import Pmu
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.machine.build import count_cpus, kernel_settings, places_of, start_drivers
from perfd.model.machine.captured import UNKNOWN_MODULE
from perfd.model.machine.description import Description, Kernel
from perfd.model.machine.presets import with_preset
from perfd.model.pmus.pmu_names import family

_SETTINGS = [key for key in Kernel.__struct_fields__ if key not in ("changes", "isolcpus")]


class Overview(NamedTuple):
    #: Each core PMU's counters, in words.
    counters: dict[str, str]
    kernel: dict[str, Any]
    #: The captured PMUs that no processor's file has, by their context.
    unknown: dict[str, list[str]]


def overview_of(description: Description) -> Overview:
    whole = with_preset(description)
    places = places_of(whole)
    pmus = start_drivers(whole, places, kernel_settings(whole, len(places)))
    unknown: dict[str, list[str]] = {}
    for pmu in pmus:
        if pmu.spec.module == UNKNOWN_MODULE:
            unknown.setdefault(pmu.context, []).append(pmu.name)
    counters = {pmu.name: _counters(pmu) for pmu in pmus if pmu.spec.is_core}
    return Overview(counters, kernel_of(description), unknown)


def online_cpus(description: Description) -> list[bool]:
    """Whether each CPU is, by its number."""
    return [place.online for place in places_of(with_preset(description))]


def kernel_of(description: Description) -> dict[str, Any]:
    """The keys of a description's `kernel` but for `changes`, filled in. `isolcpus` only if set."""
    whole = with_preset(description)
    settings = kernel_settings(whole, count_cpus(description))
    kernel = {key: getattr(settings, key) for key in _SETTINGS}
    if settings.isolcpus:
        kernel["isolcpus"] = format_cpu_list(settings.isolcpus)
    return kernel | {"nohz_full": format_cpu_list(settings.nohz_full) or "none"}


def _counters(pmu: Pmu) -> str:
    general = getattr(pmu, "general", pmu.counters or 0)
    if fixed := getattr(pmu, "fixed", (pmu.counters or 0) - general):
        return f"{general} general and {fixed} fixed counter{'s' * (fixed > 1)}"
    return f"{pmu.counters} counters"


def folded(names: Iterable[str]) -> dict[str, list[str]]:
    """PMUs under one label for each family of boxes, such as `uncore_imc_0-5`."""
    families: dict[str, list[str]] = {}
    for name in names:
        stem = f"{family(name)}_"
        # A box that is named by its address is listed by itself.
        number = name.removeprefix(stem)
        is_numbered = name != number and number.isdigit() and len(number) < 5
        families.setdefault(stem if is_numbered else name, []).append(name)

    def label(stem: str, boxes: list[str]) -> str:
        if len(boxes) == 1:
            return boxes[0]
        return stem + format_cpu_list(int(name.removeprefix(stem)) for name in boxes)

    return {label(stem, boxes): boxes for stem, boxes in families.items()}

"""From a description to its CPUs' places, and to the system that it describes."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from msgspec.structs import replace

from perfd.errors import BadInput, Refusal, no_such, quoted
from perfd.model.core.driver import Pmu
from perfd.model.core.event import READ_ANY_CPU
from perfd.model.core.system import KernelSettings, System
from perfd.model.hardware.cpu import UNKNOWN, Place, Scope
from perfd.model.hardware.cpulist import CPUS_MAX, format_cpu_list, parse_cpu_list
from perfd.model.hardware.generic import FIRST_DYNAMIC_TYPE
from perfd.model.hardware.sysfs import PmuSpec, fault_in_name
from perfd.model.machine.captured import merge_captured
from perfd.model.machine.changes import apply, forms_of
from perfd.model.machine.costs import costs_of
from perfd.model.machine.description import (
    LAYOUT_KEYS,
    CorePmuDescription,
    CpuDescription,
    Description,
    PmuDescription,
    declared_pmus,
)
from perfd.model.machine.presets import GUESTS, with_preset
from perfd.model.pmus import catalogue
from perfd.model.pmus.plugin import installed_driver, spec_of
from perfd.model.pmus.pmu_names import matching
from perfd.model.pmus.registry import DRIVERS, Settings

_EFFICIENT_CORES_PER_CLUSTER = 4


def places_of(description: Description) -> list[Place]:
    """Its preset must have been filled in."""
    if description.cpus is None:
        return _regular_places(description)
    if any(getattr(description, key) for key in LAYOUT_KEYS):
        raise Refusal("EINVAL", "give either cpus, or packages, cores and threads")
    return _listed_places(description.cpus)


def count_cpus(description: Description) -> int:
    description = with_preset(description)
    if description.cpus is not None:
        return max((each.cpu + 1 for each in description.cpus), default=0)
    packages, cores, threads = _regular_layout(description)
    return packages * (cores * threads + (description.efficient_cores or 0))


def listed_cpus(key: str, written: str | int, cpu_count: int) -> list[int]:
    """A CPU list in a description."""
    try:
        return parse_cpu_list(str(written), cpu_count - 1)
    except BadInput as error:
        raise Refusal("EINVAL", f"{key}: {error}") from None


def _regular_layout(description: Description) -> tuple[int, int, int]:
    layout = (description.packages, description.cores, description.threads)
    packages, cores, threads = (each or 1 for each in layout) if any(layout) else (2, 2, 2)
    if (total := packages * (cores * threads + (description.efficient_cores or 0))) > CPUS_MAX:
        raise Refusal(
            "EINVAL", f"packages × cores × threads is {total}; the limit is {CPUS_MAX} CPUs"
        )
    return packages, cores, threads


def _regular_places(description: Description) -> list[Place]:
    """Siblings are numbered together, and a package's efficient cores come after its others."""
    packages, cores, threads = _regular_layout(description)
    dies, per_cluster = description.dies or 1, description.cores_per_cluster or 1
    if cores % dies:
        raise Refusal("EINVAL", f"dies: {cores} cores cannot be shared among {dies} dies")
    places: list[Place] = []
    numbers, core_numbers = count(), count()
    for package in range(packages):
        for index in range(cores):
            core, (die, within) = next(core_numbers), divmod(index, cores // dies)
            cluster = core - within % per_cluster
            places += [
                Place(next(numbers), package, core, True, die, cluster) for _ in range(threads)
            ]
        for index in range(description.efficient_cores or 0):
            core = next(core_numbers)
            cluster = core - index % _EFFICIENT_CORES_PER_CLUSTER
            places.append(Place(next(numbers), package, core, True, dies - 1, cluster, True))
    return places


def _listed_places(cpus: list[CpuDescription]) -> list[Place]:
    places: dict[int, Place] = {}
    for each in cpus:
        if each.cpu in places:
            raise Refusal("EINVAL", f"cpus: CPU {each.cpu} is listed twice")
        if each.online and UNKNOWN in (each.package, each.core):
            raise Refusal("EINVAL", f"cpus: CPU {each.cpu} is online, so its place must be known")
        places[each.cpu] = Place(
            each.cpu, each.package, each.core, each.online, each.die, each.cluster, each.efficient
        )
    if not any(place.online for place in places.values()):
        raise Refusal("EINVAL", "cpus: at least one must be online")
    return [
        places.get(cpu) or Place(cpu, UNKNOWN, UNKNOWN, online=False)
        for cpu in range(max(places) + 1)
    ]


def build_system(description: Description) -> System:
    description = with_preset(description)
    places = places_of(description)
    kernel = kernel_settings(description, len(places))
    pmus = start_drivers(description, places, kernel)
    kernel, pmus, series = apply(forms_of(description), kernel, pmus)
    costs = costs_of(description.costs)
    return System(places, pmus, costs, kernel, series, idle_polls=description.idle == "polling")


def kernel_settings(description: Description, cpu_count: int) -> KernelSettings:
    """Of a description whose preset is filled in, and without what its changes set."""
    defaults = KernelSettings()
    if (written := description.kernel) is None:
        return defaults

    def cpus(key: str) -> frozenset[int]:
        text = getattr(written, key)
        is_empty = text in (None, "none")
        return frozenset(() if is_empty else listed_cpus(f"kernel.{key}", text, cpu_count))

    if len(isolcpus := cpus("isolcpus")) == cpu_count:
        raise Refusal("EINVAL", "kernel.isolcpus: at least one CPU must be left out")
    return KernelSettings(
        written.hz or defaults.hz,
        written.nmi_watchdog is not False,
        cpus("nohz_full"),
        written.max_sample_rate or defaults.max_sample_rate,
        core_only=False,
        ipis_per_patch=catalogue.ipis_per_patch(description.processor, description.platform),
        isolcpus=isolcpus,
    )


def _specs(description: Description, places: list[Place]) -> list[PmuSpec]:
    built_in = _built_in(description)
    specs = {each.name: each for spec in built_in for each in _instances(spec, places)}
    if description.captured is not None:
        specs = merge_captured(description.captured, specs, len(places))
    for each in declared_pmus(description):
        if each.name in specs:
            raise Refusal("EINVAL", f"pmus: two are named {quoted(each.name)}")
        specs[each.name] = _declare(each, len(places))
    for name in dict.fromkeys(description.plugins or ()):
        if name in specs:
            raise Refusal("EINVAL", f"plugins: the machine already has a PMU named {quoted(name)}")
        specs[name] = spec_of(name, installed_driver(name))
    return list(specs.values())


def _built_in(description: Description) -> list[PmuSpec]:
    """A processor loads all of its drivers unless some are named; a platform, only those."""
    platform = description.platform or "intel"
    if description.processor is None:
        available, where = catalogue.platform(platform), f"the {platform} platform"
    else:
        available, where = catalogue.processor(description.processor).pmus, description.processor
    if description.drivers is None and (description.processor or description.captured is not None):
        return available
    specs = []
    for module in dict.fromkeys(description.drivers or ()):
        if not (found := [spec for spec in available if spec.module == module]):
            raise Refusal("ENODEV", f"drivers: {module} does not load on {where}")
        specs += found
    return specs


def _instances(spec: PmuSpec, places: list[Place]) -> Iterator[PmuSpec]:
    """The PMUs that one entry of a processor's file stands for on these CPUs."""
    if spec.core_kind is not None:
        efficient = spec.core_kind == "efficient"
        if cpus := [place.cpu for place in places if place.efficient == efficient]:
            yield replace(spec, cpus=format_cpu_list(cpus))
    elif spec.one_for_each is not None:
        yield from _one_for_each(spec, spec.one_for_each, places)
    elif spec.boxes is not None and (boxes := _box_count(spec, spec.boxes, places)) > 1:
        yield from (replace(spec, name=f"{spec.name}_{number}") for number in range(boxes))
    elif spec.name_with_dies and len(_grouped(places, "die")) > len(_grouped(places, "package")):
        yield replace(spec, name=spec.name_with_dies, scope="die")
    else:
        yield spec


def _grouped(places: list[Place], scope: Scope) -> list[list[Place]]:
    """The CPUs of each domain that has one online."""
    domains: dict[object, list[Place]] = {}
    for place in places:
        domains.setdefault(place.domain(scope), []).append(place)
    return [each for each in domains.values() if any(place.online for place in each)]


def _one_for_each(spec: PmuSpec, scope: Scope, places: list[Place]) -> Iterator[PmuSpec]:
    takes_any_cpu = spec.moves_to_reader_of == "system"
    for number, domain in enumerate(_grouped(places, scope)):
        yield replace(
            spec,
            name=f"{spec.name}_{number}",
            cpus=None if takes_any_cpu else format_cpu_list([place.cpu for place in domain]),
            cpumask=str(next(place.cpu for place in domain if place.online)),
        )


def _box_count(spec: PmuSpec, most: int, places: list[Place]) -> int:
    if (scope := spec.box_for_each) is None:
        return most
    return min(most, max(len({p.domain(scope) for p in die}) for die in _grouped(places, "die")))


def start_drivers(
    description: Description, places: list[Place], kernel: KernelSettings
) -> list[Pmu]:
    specs = _specs(description, places)
    core = description.core_pmu or CorePmuDescription()
    online = [place for place in places if place.online]
    settings = Settings(
        virtualization=description.virtualization is not False,
        smt=len({place.domain("core") for place in online}) < len(online),
        smt_at_boot=_has_second_threads(places),
        extra_registers=False
        if core.extra_registers is None and description.preset in GUESTS
        else core.extra_registers,
        version=core.version,
        general=core.general,
        fixed=core.fixed,
    )
    taken = {spec.type for spec in specs}
    free_types = (type for type in count(FIRST_DYNAMIC_TYPE) if type not in taken)
    pmus = {}
    for spec in specs:
        type = spec.type if spec.type >= 0 else next(free_types)
        interval_ms = spec.mux_interval_ms or max(1000 // kernel.hz, 1)
        spec = replace(spec, type=type, mux_interval_ms=interval_ms)
        pmus[spec.name] = DRIVERS[spec.driver](spec, settings)
    for pattern in description.read_anywhere or ():
        _let_any_cpu_read(pattern, pmus)
    return list(pmus.values())


def _has_second_threads(places: list[Place]) -> bool:
    """Linux forgets where an offline CPU is, so one of those for each core is taken for its thread.

    The last core's may be missing, since a source that lists only online CPUs ends before it.
    """
    placed = [place for place in places if place.package != UNKNOWN]
    cores = len({place.domain("core") for place in placed})
    return cores < len(placed) or len(places) - len(placed) >= max(cores - 1, 1)


def _let_any_cpu_read(pattern: str, pmus: dict[str, Pmu]) -> None:
    if not (found := matching(pattern, pmus)):
        raise Refusal("EINVAL", "read_anywhere: " + no_such("PMU", pattern, pmus))
    for pmu in found:
        if pmu.context != "none" or pmu.scope == "core":
            problem = f"only its own core can reach {pmu.name}'s counters"
            raise Refusal("EINVAL", f"read_anywhere: {problem}")
        pmu.event_caps |= READ_ANY_CPU


def _declare(pmu: PmuDescription, cpu_count: int) -> PmuSpec:
    for name in (pmu.name, *pmu.events):
        if fault := fault_in_name(name):
            raise Refusal("EINVAL", f"pmus: {fault}")
    if pmu.scope is not None and (pmu.read != "cpu" or pmu.cpumask is not None):
        other = "read" if pmu.cpumask is None else "cpumask"
        raise Refusal("EINVAL", f"pmus: give {quoted(pmu.name)} either {other} or scope, not both")
    lists: dict[str, Any] = {
        key: format_cpu_list(listed_cpus(f"pmus: {pmu.name}'s {key}", written, cpu_count))
        for key in ("cpumask", "readable_on_cpus")
        if (written := getattr(pmu, key)) is not None
    }
    facts = {key: getattr(pmu, key) for key in ("context", "counters", "read", "scope")}
    return PmuSpec(
        name=pmu.name,
        driver="declared",
        formats={"event": "config:0-63"},
        events={event: f"event={number}" for number, event in enumerate(pmu.events, start=1)},
        options={"rates": pmu.events},
        **facts,
        **lists,
    )

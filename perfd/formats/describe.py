"""From a survey of a real machine to its description, and a sentence for each guess."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, get_args

from msgspec.structs import replace

from perfd.formats.survey import Identity, Survey, numbered
from perfd.model.hardware.cpu import UNKNOWN, Place
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.machine.captured import UNKNOWN_COUNTERS
from perfd.model.machine.description import CorePmuDescription, CpuDescription, Description, Kernel
from perfd.model.machine.overview import Overview, folded, overview_of
from perfd.model.machine.presets import PRESETS
from perfd.model.pmus import catalogue
from perfd.model.pmus.catalogue import Module, Processor, by_model, by_name
from perfd.notes import Note

_DO_BETTER = "A capture would settle it: see `perfd machine --how`."
#: The general counters of a Graviton guest that has less than a whole socket.
ARM_GUESTS_FEWEST = 2
_GRAVITON_SOCKET_CPUS = 64
#: Those of a guest whose hypervisor offers only the oldest architectural PMU that it knows.
_X86_GUESTS_FEWEST = 4
_UNKNOWN_PMUS = {
    "none": f"to have {UNKNOWN_COUNTERS} counters, which only the CPU in its cpumask can read",
    "hardware": f"to have {UNKNOWN_COUNTERS} counters on each of its CPUs",
    "software": "to be on every CPU, with no limit of counters",
}


def describe(survey: Survey) -> tuple[Description, list[Note]]:
    assumptions = list(survey.assumptions)
    if _is_small_graviton(survey):
        survey = survey._replace(identity=survey.identity._replace(is_virtual=True))
    identity, places, is_known = survey.identity, sorted(survey.places), True
    if identity.is_power:
        description = Description(preset="powervm-lpar", running=[])
        choice = "PMUs and costs are taken from the powervm-lpar preset, as the processor is POWER"
    else:
        processor, choice, is_known = _processor(survey)
        places = _with_kinds(places, survey, processor, assumptions)
        places = _with_clusters(places, survey, processor, assumptions)
        description = _with_processor(survey, processor, assumptions)
        description = replace(description, core_pmu=_core_pmu(survey, processor))
    polls, why_idle = _idle_polls(identity)
    description = replace(
        description,
        cpus=_cpus(places, assumptions),
        idle="polling" if polls else "halting",
        kernel=replace(survey.kernel, nmi_watchdog=_watchdog(survey)),
        captured=survey.pmus,
    )
    overview = overview_of(description)
    counters = "; ".join(f"{name} has {text}" for name, text in overview.counters.items())
    choice += f": {counters or 'there is no core PMU, so no hardware event opens'}."
    notes = [Note("statement", choice)]
    if not is_known:
        notes = [Note("guessed_machine", choice, about=("hardware", "none"))]
    # Which CPUs share what, and which shared PMUs there are, matters only to their events.
    notes += [Note("guessed_machine", each, about=("none",)) for each in assumptions]
    if counters and description.core_pmu and (fewest := description.core_pmu.fewest):
        said = (
            f"The number of general counters is assumed: a guest may have as few as {fewest}. "
            "Its dmesg has the number; give that with --counters, or describe it in `core_pmu`."
        )
        notes.append(Note("caution", said, about=("counters",)))
    waking = "to poll, and wake without an IPI" if polls else "to halt, and need an IPI to wake"
    return description, [
        *notes,
        *about_unknown_pmus(overview),
        *about_kernel(survey.kernel, overview.kernel),
        Note("statement", f"Idle CPUs are taken {waking}, because {why_idle}."),
    ]


def _is_small_graviton(survey: Survey) -> bool:
    is_amazons = any(name in survey.identity.firmware for name in ("Amazon", "AWS"))
    return is_amazons and len(survey.places) < _GRAVITON_SOCKET_CPUS


def _core_pmu(survey: Survey, processor: Processor) -> CorePmuDescription | None:
    """What a hypervisor takes away, or on Arm may have."""
    drivers, is_virtual = {pmu.driver for pmu in processor.pmus}, survey.identity.is_virtual
    if "arm" in drivers and is_virtual is not False:
        general = ARM_GUESTS_FEWEST if _is_small_graviton(survey) else None
        return CorePmuDescription(general=general, fewest=ARM_GUESTS_FEWEST)
    if not is_virtual:
        return None
    extra_registers = False if "intel" in drivers else None
    return CorePmuDescription(fewest=_X86_GUESTS_FEWEST, extra_registers=extra_registers)


def _threads_by_core(places: list[Place]) -> Counter[object]:
    return Counter(place.domain("core") for place in places if place.package != UNKNOWN)


def _processor(survey: Survey) -> tuple[Processor, str, bool]:
    """Choose the processor. Say why, and whether that was more than a guess."""
    identity, places = survey.identity, survey.places
    packages = {place.package for place in places if place.online}
    looks_hybrid = bool(survey.efficient) or (
        len(packages) == 1
        and set(_threads_by_core(places).values()) == {1, 2}
        and sum(place.online for place in places) == max(places).cpu + 1
    )
    found = None
    if identity.model is not None:
        vendor, family, model = identity.model
        is_server = len(packages) > 1 or "xeon" in identity.names.lower()
        found = by_model(vendor, family, model, server=is_server, hybrid=looks_hybrid)
        what = f"{vendor} family {family} model {model}"
        what = f"Arm implementer {vendor} part {model:#x}" if identity.is_arm else what
        if found is not None and found.by == "model":
            return found.processor, f"The processor is {found.processor.name} ({what})", True
        if found is not None:
            said = f"{what} is not known, so the nearest is taken, {found.processor.name}"
            return found.processor, said, False
    if found := by_name(identity.names):
        said = f"The processor is taken by its name to be {found.processor.name}"
        return found.processor, said, True
    if identity.is_arm:
        name, why = "neoverse-v1", "This Arm processor is not known"
    elif identity.is_amd:
        name, why = "zen3", "The source does not give AMD's model"
    elif identity.names and not identity.is_x86:
        name, why = "skylake-x", "This kind of processor is not modelled"
    else:
        name = "kvm-guest" if identity.is_virtual else "alder-lake" if looks_hybrid else "skylake-x"
        why = "The source does not name a known processor (plain lscpu or a capture would)"
    return catalogue.processor(name), f"{why}, so the nearest is taken, {name}", False


def _with_processor(survey: Survey, processor: Processor, assumptions: list[str]) -> Description:
    identity = survey.identity
    description = Description(
        preset=processor.name if processor.name in PRESETS else None, processor=processor.name
    )
    if identity.is_virtual:
        description = replace(description, costs="kvm-guest", virtualization=True)
    if survey.pmus is not None:
        return description
    if identity.is_virtual:
        lacking = {pmu.module for pmu in processor.pmus if pmu.context == "none"} | {"intel_pt"}
        modules = [pmu.module for pmu in processor.pmus if pmu.module not in lacking]
        assumptions.append(
            "This is a virtual machine, so it is taken to have all of its processor's core "
            f"counters, and no uncore or other shared ones. {_DO_BETTER}"
        )
    elif identity.names and not (identity.is_x86 or identity.is_arm):
        modules = ["cpu", "software"]
        assumptions.append(f"It is given only core and software events. {_DO_BETTER}")
    else:
        assumptions.append(f"It is taken to have that processor's usual PMUs. {_DO_BETTER}")
        return description
    return replace(description, drivers=[each for each in get_args(Module) if each in modules])


def _with_kinds(
    places: list[Place], survey: Survey, processor: Processor, assumptions: list[str]
) -> list[Place]:
    efficient = survey.efficient
    if efficient is None and processor.is_hybrid and not survey.identity.is_virtual:
        efficient, why = _guess_efficient(places, survey, processor)
        which = f"CPUs {format_cpu_list(efficient)} are" if efficient else "No CPU is"
        assumptions.append(f"{which} taken to be on efficient cores, {why}.")
    return [place._replace(efficient=place.cpu in (efficient or ())) for place in places]


def _guess_efficient(
    places: list[Place], survey: Survey, processor: Processor
) -> tuple[frozenset[int], str]:
    places = [place for place in places if place.package != UNKNOWN]
    threads = _threads_by_core(places)
    single = [place for place in places if threads[place.domain("core")] == 1]
    # Linux's clusters on x86 are its L2 caches.
    caches = survey.sharing.get("l2") or survey.sharing.get("cluster") or {}
    sharers = Counter(caches.get(place.cpu) for place in single if place.cpu in caches)
    if sharing := [place.cpu for place in single if sharers[caches.get(place.cpu)] > 1]:
        return frozenset(sharing), "because those share L2 caches"
    if len(single) < len(places):
        return frozenset(place.cpu for place in single), "because those have one thread"
    count = processor.efficient_of.get(str(len(single)), len(single) // 2)
    last = single[len(single) - count :]
    return frozenset(place.cpu for place in last), f"as is usual with {len(single)} cores"


def _with_clusters(
    places: list[Place], survey: Survey, processor: Processor, assumptions: list[str]
) -> list[Place]:
    cache = processor.cluster_cache
    clusters = survey.sharing.get(cache or "")
    if clusters is None and cache != "l3":
        clusters = survey.sharing.get("cluster")
    placed = [place for place in places if place.package != UNKNOWN]
    core_count = len(_threads_by_core(placed))
    if clusters is None:
        size = processor.cores_per_cluster
        if cache == "l3" and cache in survey.instances:
            size = -(-core_count // survey.instances[cache])
        if size == 1 or survey.identity.is_virtual:
            return places
        assumptions.append(f"Each {size} cores in a row are taken for a cluster.")
        cores: defaultdict[object, dict[int, int]] = defaultdict(dict)
        keys = {}
        for place in placed:
            seen = cores[die := place.domain("die")]
            keys[place.cpu] = (die, seen.setdefault(place.core, len(seen)) // size)
        clusters = numbered(keys)
    if len(set(clusters.values())) >= core_count:
        return places
    return [place._replace(cluster=clusters.get(place.cpu)) for place in places]


def _cpus(places: list[Place], assumptions: list[str]) -> list[CpuDescription]:
    last = places[-1]
    if unlisted := set(range(last.cpu)) - {place.cpu for place in places}:
        assumptions.append(f"Unlisted CPUs are taken to be offline: {format_cpu_list(unlisted)}.")
    known = [place for place in places if place.package != UNKNOWN]
    if last.package == UNKNOWN:
        # A description can leave out any CPU but its last, which gives the machine its size.
        known.append(last)
    return [CpuDescription(*place) for place in known]


def _watchdog(survey: Survey) -> bool | None:
    """Whether the NMI watchdog is on. None leaves that to the processor's default."""
    given = survey.kernel.nmi_watchdog
    return False if given is None and survey.identity.is_virtual else given


def about_kernel(given: Kernel, taken: Mapping[str, Any]) -> list[Note]:
    """The settings that are not `given`, and what was `taken` for them."""
    words = {
        "hz": f"HZ {taken['hz']} (--hz)",
        "nmi_watchdog": "the NMI watchdog on (--no-nmi-watchdog)"
        if taken["nmi_watchdog"]
        else "no NMI watchdog (--nmi-watchdog)",
        "nohz_full": "no nohz_full CPUs (--nohz-full)",
    }
    guessed = {key: text for key, text in words.items() if getattr(given, key) is None}
    said = f"The kernel is assumed to have {', '.join(guessed.values())}."
    return [Note("kernel", said, about=tuple(guessed))] if guessed else []


def about_unknown_pmus(overview: Overview) -> list[Note]:
    return [
        Note(
            "guessed_machine",
            f"perfd has no model of {', '.join(folded(names))}. Each is taken"
            f" {_UNKNOWN_PMUS[context]}, and its events count at a made-up rate.",
            about=tuple(names),
        )
        for context, names in overview.unknown.items()
    ]


def _idle_polls(identity: Identity) -> tuple[bool, str]:
    if identity.idle_driver is not None:
        # intel_idle waits in MWAIT, which a store to the idle task's flags ends.
        return identity.idle_driver == "intel_idle", f"the cpuidle driver is {identity.idle_driver}"
    if identity.is_intel and identity.is_virtual is False:
        return True, "this is bare-metal Intel"
    return False, "the source does not show bare-metal Intel"

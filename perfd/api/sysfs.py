"""`machine.sysfs`: what a program would learn of the machine from its files."""

from typing import Annotated, Literal

from msgspec import Struct

from perfd.api.request import Request
from perfd.api.table import NoArguments, method
from perfd.model.core.driver import Pmu
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.hardware.generic import SOFTWARE
from perfd.model.machine.costs import complete_profile
from perfd.model.machine.description import Description, doc
from perfd.model.pmus import catalogue
from perfd.model.pmus.software import TracepointPmu

_GUEST = "kvm-guest"
#: For those that have no model number, the processor whose event codes they have.
_PASSES_FOR = {"intel": "skylake-x", "amd": "zen3", _GUEST: "sapphire-rapids"}


class ProcessorInfo(Struct):
    """A processor, as /proc/cpuinfo shows it."""

    name: Annotated[str, doc("perfd's name for it, or for a core-only machine's platform.")]
    vendor: Annotated[str, doc("CPUID's; on Arm the implementer, as `0x41`; on POWER, `IBM`.")]
    family: Annotated[int, doc("CPUID's; otherwise 0.")] = 0
    model: Annotated[int, doc("The first of its models, or on Arm of its parts.")] = 0
    libpfm: Annotated[str | None, doc("libpfm4's name for its core PMU, if it has one.")] = None
    cluster_cache: Annotated[Literal["l2", "l3"] | None, doc("What a cluster shares.")] = None


class Sysfs(Struct):
    processor: Annotated[ProcessorInfo, doc("What it says it is.")]
    virtual: Annotated[bool, doc("Whether it runs under a hypervisor.")]
    idle: Annotated[Literal["halting", "polling"], doc("What an idle CPU does.")]
    efficient: Annotated[str, doc("A CPU list: the smaller cores of a hybrid processor.")]
    nohz_full: Annotated[str, doc("A CPU list.")]
    nmi_watchdog: Annotated[bool, doc("Whether it is on.")]
    max_sample_rate: Annotated[int, doc("Samples a second for each event.")]
    pmus: Annotated[
        dict[str, dict[str, str]], doc("Each PMU's files: `cpu` → `format/umask` → `config:8-15`.")
    ]
    tracepoints: Annotated[dict[str, int], doc("The ids of a stock kernel's, by name.")]


@method("machine.sysfs")
def sysfs(request: Request, args: NoArguments) -> Sysfs:
    """What Linux would show of this machine in /sys and /proc, besides the CPUs of `machine.info`.
    `perfd exec` makes a program's files from it."""
    description, system = request.machine.description, request.machine.system
    tracers = (pmu for pmu in system.pmus.values() if isinstance(pmu, TracepointPmu))
    return Sysfs(
        _processor(description),
        _GUEST in (description.processor, complete_profile(description.costs).name),
        description.idle or "halting",
        format_cpu_list(cpu.number for cpu in system.cpus if cpu.place.efficient),
        format_cpu_list(system.kernel.nohz_full),
        system.kernel.nmi_watchdog,
        system.kernel.max_sample_rate,
        {name: _files(pmu) for name, pmu in system.pmus.items()},
        {name: id_ for pmu in tracers for name, id_ in pmu.ids.items()},
    )


def _processor(description: Description) -> ProcessorInfo:
    name = description.processor or description.platform or "intel"
    if name.startswith("power"):
        return ProcessorInfo(name, "IBM")
    processor = catalogue.processor(_PASSES_FOR.get(name, name))
    match = processor.matches[0]
    model = match.models[0] if isinstance(match.models[0], int) else match.models[0][0]
    # The last is the oldest relative, which the program's libpfm4 is the likeliest to know.
    libpfm = next((pmu.libpfm[-1] for pmu in processor.pmus if pmu.libpfm), None)
    cache = processor.cluster_cache if description.processor else None
    return ProcessorInfo(name, match.vendor, match.family, model, libpfm, cache)


def _files(pmu: Pmu) -> dict[str, str]:
    spec, mask = pmu.spec, pmu.system.cpumask(pmu)
    files = {"type": str(pmu.type), "perf_event_mux_interval_ms": str(spec.mux_interval_ms)}
    if mask is not None:
        files["cpumask"] = format_cpu_list(mask)
    if spec.cpus is not None:
        # perf takes any PMU that has `cpus` for a core's.
        files["cpus" if mask is None else "associated_cpus"] = spec.cpus
    elif spec.is_core and pmu.name != "cpu":
        files["cpus"] = format_cpu_list(cpu.number for cpu in pmu.system.cpus)
    if "precise_max" in spec.options:
        files["caps/max_precise"] = str(spec.options["precise_max"])
    files |= {f"format/{term}": bits for term, bits in spec.formats.items()}
    if pmu.type != SOFTWARE:  # Its clocks have units here, but Linux gives it no events.
        files |= {f"events/{name}": text for name, text in spec.events.items()}
    return files

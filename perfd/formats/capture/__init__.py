"""A capture: files of a machine's /sys and /proc, as lines of `path:content`.

`files` finds them in saved text, or reads them on this host. `hardware` makes sense of
them. Any file may be missing.
"""

import re

from msgspec.structs import asdict, replace

from perfd.errors import quoted
from perfd.formats.capture.files import BUDDY_WATCHDOG, CPU, CPUINFO, SYMBOLS, SYSCTL, Files
from perfd.formats.capture.hardware import hz_of, read_pmus, read_topology
from perfd.formats.describe import describe
from perfd.formats.located import blaming
from perfd.formats.survey import Identity
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.machine.changes import in_linux, version_of
from perfd.model.machine.checking import check
from perfd.model.machine.description import Description, Kernel
from perfd.notes import Note

# How PMUs' names show a vendor, where /proc/cpuinfo is missing.
_HINTS = {"AMD": r"amd_|ibs_", "Intel": r"uncore_|intel_|cstate_|cpu_core", "aarch64": r"arm"}
_TICKLESS = re.compile(
    r"(?:^|\s)(?:nohz[_-]full=|isolcpus=(?:[a-z_]+,)*nohz,(?:[a-z_]+,)*)(\S+)", re.ASCII
)
_ISOLCPUS = re.compile(r"(?:^|\s)isolcpus=(?:(?:[a-z_]+,)*domain,(?:[a-z_]+,)*)?(\d\S*)", re.ASCII)
# No hypervisor passes these on.
_BARE_METAL = ("uncore_", "arm_cmn", "arm_ccn", "arm_dsu", "arm_dmc", "hisi_")


def describe_capture(files: Files, given: Kernel) -> tuple[Description, list[Note]]:
    """`given` has the settings that override the capture's."""
    survey = read_topology(files)
    cpu_count = max(survey.places).cpu + 1
    pmus = read_pmus(files, survey.assumptions)
    hz = hz_of(pmus)
    for pmu in pmus:
        # Left out, it follows a `hz` that the user changes.
        if hz and pmu.get("mux_interval_ms") == 1000 // hz:
            del pmu["mux_interval_ms"]
    efficient = None
    if any(f"pmu/{name}/cpus" in files for name in ("cpu_atom", "cpu_lowpower")):
        efficient = frozenset(files.cpus("pmu/cpu_atom/cpus") + files.cpus("pmu/cpu_lowpower/cpus"))
    elif "pmu/cpu_core/cpus" in files:
        online = {place.cpu for place in survey.places if place.online}
        efficient = frozenset(online - set(files.cpus("pmu/cpu_core/cpus")))
    identity = _identity(files, [pmu["name"] for pmu in pmus])
    isolcpus = _boot_list(files, "isolated", _ISOLCPUS, cpu_count)
    kernel = Kernel(
        hz,
        _watchdog_takes_a_counter(files, identity),
        _boot_list(files, "nohz_full", _TICKLESS, cpu_count),
        files.number(f"{SYSCTL}/perf_event_max_sample_rate", least=1),
        in_linux(release := files.text(f"{SYSCTL}/osrelease")) or None,
        None if isolcpus == "none" else isolcpus,
    )
    overrides = {key: value for key, value in asdict(given).items() if value is not None}
    data = {"captured": pmus if pmus or files.is_whole else None}
    survey = survey._replace(
        identity=identity,
        efficient=efficient,
        kernel=replace(kernel, **overrides),
    )
    with blaming(files.source, 1, data):
        survey = survey._replace(pmus=check(data, Description, "key").captured)
        description, notes = describe(survey)
    return description, [*notes, Note("statement", _about_release(release))]


def _about_release(release: str) -> str:
    version, changes = version_of(release), in_linux(release)
    start = "The kernel's rules are taken to be Linux 6.12's"
    if not version:
        return f"{start}, since the capture does not give its version."
    known = f"Linux {'.'.join(map(str, version))}"
    if changes:
        return f"{start} with the change {', '.join(changes)}, since it runs {known} (--change)."
    return f"{start}, the nearest known to this {known}."


def _watchdog_takes_a_counter(files: Files, identity: Identity) -> bool | None:
    """None if the capture cannot tell. On Arm, a watchdog that is on is usually a buddy CPU."""
    if (setting := files.number(f"{SYSCTL}/nmi_watchdog")) is None:
        return None
    if not setting or files.text(SYMBOLS) == BUDDY_WATCHDOG:
        return False
    return None if identity.is_arm and SYMBOLS not in files else True


def _boot_list(files: Files, name: str, argument: re.Pattern[str], cpu_count: int) -> str | None:
    """CPUs that a boot argument names: from their file in sysfs, or else the command line."""
    if (path := f"{CPU}/{name}") in files:
        cpus = [] if files.text(path) == "(null)" else files.cpus(path)
    elif (path := "/proc/cmdline") in files:
        # What follows `--` is for init. A second list is refused unless it equals the first.
        written = argument.findall(files.text(path).replace('"', "").partition(" -- ")[0])
        cpus = files.cpus(path, written[0].replace("N", str(cpu_count - 1))) if written else []
        # The CPU that boots the kernel keeps its tick, and stays in the scheduler's domains.
        cpus = [cpu for cpu in cpus if cpu]
    else:
        return None
    # It may name CPUs that could be added later.
    return format_cpu_list(cpu for cpu in cpus if cpu < cpu_count) or "none"


def _identity(files: Files, pmu_names: list[str]) -> Identity:
    def field(key: str) -> str:
        return files.text(f"{CPUINFO}/{key}")

    def number(key: str) -> int:
        if not re.fullmatch(r"[1-9][0-9]{0,5}|0|0x[0-9a-fA-F]{1,4}", field(key)):
            raise files.fault(f"{CPUINFO}/{key}", f"{quoted(field(key))} is not a number")
        return int(field(key), 0)

    names, model = [field(key) for key in ("vendor_id", "model name", "cpu")], None
    if field("cpu implementer") and field("cpu part"):
        names.append("aarch64")
        model = (f"{number('cpu implementer'):#x}", 0, number("cpu part"))
    elif field("vendor_id") and field("cpu family") and field("model"):
        model = (field("vendor_id"), number("cpu family"), number("model"))
    if not any(names):
        names += [v for v, hint in _HINTS.items() if any(re.match(hint, n) for n in pmu_names)][:1]
    names += [files.text(f"pmu/{name}/caps/pmu_name") for name in pmu_names]
    names += [name for name in pmu_names if name.startswith("armv")]
    if flags := field("flags").split():
        is_virtual: bool | None = "hypervisor" in flags
    else:
        is_virtual = False if any(name.startswith(_BARE_METAL) for name in pmu_names) else None
    idle_driver = files.text(f"{CPU}/cpuidle/current_driver") or None
    return Identity(" ".join(filter(None, names)), is_virtual, idle_driver, model)

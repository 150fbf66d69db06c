"""A machine in words, and what it leaves out that could change an answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from perfd.formats.describe import about_kernel
from perfd.formats.machine import LoadedMachine
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.machine.changes import unusual_forms
from perfd.model.machine.checking import check
from perfd.model.machine.description import Description, Kernel
from perfd.model.machine.overview import kernel_of
from perfd.model.machine.presets import with_preset
from perfd.notes import Note

if TYPE_CHECKING:
    from perfd.formats.scenario.model import Scenario

_REAL_TWINS = {"intel-server": "skylake-x", "amd-server": "zen3", "cloud-guest": "kvm-guest"}
_BOOT_CPU = Note(
    "caution",
    "CPU 0 is taken to be nohz_full, but most kernels keep the tick on the CPU that boots. "
    "/sys/devices/system/cpu/nohz_full has the list that yours uses.",
)
_POWER = Note(
    "guessed_machine",
    "POWER's rules of placement are left out, so core events that fit here may rotate there.",
    about=("hardware",),
)


def about_machine(machine: LoadedMachine) -> list[Note]:
    """What its source left open, and then what its description does."""
    description, notes = machine.description, list(machine.notes)
    whole = with_preset(description)
    if whole.kernel is None:
        notes.insert(0, core_only(description.preset))
    elif not any(note.code == "kernel" for note in notes):
        notes += about_kernel(description.kernel or Kernel(), kernel_of(description))
    if 0 in tickless_cpus(description):
        notes.append(_BOOT_CPU)
    if (whole.platform or "").startswith("power"):
        notes.append(_POWER)
    return notes


def core_only(preset: str | None = None) -> Note:
    twin = _REAL_TWINS.get(preset or "")
    instead = f"Use the machine {twin}" if twin else "Give it a kernel (--hz, or a `kernel` key)"
    return Note(
        "core_only",
        "This machine is core-only: it leaves out the watchdog, code patching, forced ticks and "
        f"the IPIs that wake a thread, so a real one may be disturbed more. {instead}.",
    )


def about_scenarios(scenarios: Iterable[Scenario]) -> list[str]:
    """A scenario states its own machine. But a core-only preset can be taken for a real one."""
    sentences = []
    for scenario in scenarios:
        keys = scenario.machine
        if keys.get("preset") in _REAL_TWINS and not keys.keys() & {"kernel", "processor"}:
            sentences.append(core_only(keys["preset"]).text)
        sentences += scenario.assumptions
    return list(dict.fromkeys(sentences))


def machine_in_words(source: str, description: Description) -> str:
    """Its name and its kernel's settings, for the head of a report."""
    whole = with_preset(description)
    kind = whole.processor or whole.preset
    name = "standard input" if source == "-" else source
    name += f" ({kind})" if kind not in (None, source) else ""
    changed = "".join(f" {sentence}" for sentence in unusual_forms(whole))
    if whole.kernel is None:
        return f"{name}: core-only, with HZ 250 and no watchdog.{changed}"
    kernel = kernel_of(description)
    return (
        f"{name}: HZ {kernel['hz']}, watchdog {'on' if kernel['nmi_watchdog'] else 'off'},"
        f" nohz_full {kernel['nohz_full']}, max_sample_rate {kernel['max_sample_rate']}.{changed}"
    )


def keys_in_words(keys: Mapping[str, Any]) -> str:
    """The same for a scenario's or a guest's machine, as arguments of `machine.create`."""
    description = described_by(keys)
    unnamed = "the default machine" if description == Description() else "its own machine"
    return machine_in_words(description.preset or description.processor or unnamed, description)


def described_by(keys: Mapping[str, Any]) -> Description:
    return check({key: value for key, value in keys.items() if key != "name"}, Description)


def tickless_cpus(description: Description) -> set[int]:
    listed = kernel_of(description)["nohz_full"]
    return set(() if listed == "none" else parse_cpu_list(listed))

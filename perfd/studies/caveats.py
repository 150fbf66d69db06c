"""What was assumed or left out that could change an answer, and what to run instead.

A command prints these before its answer, so that nobody takes a guess for an all-clear.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from perfd.formats.machine import LoadedMachine
from perfd.model.hardware.cpulist import format_cpu_list, parse_cpu_list
from perfd.model.machine.changes import unusual_forms
from perfd.model.machine.checking import check
from perfd.model.machine.description import Description, Kernel
from perfd.model.machine.overview import kernel_of
from perfd.model.machine.presets import with_preset

if TYPE_CHECKING:
    from perfd.formats.scenario.model import Scenario

_REAL_TWINS = {"intel-server": "skylake-x", "amd-server": "zen3", "cloud-guest": "kvm-guest"}
# A processor that was recognised is no guess, and idle polling changes IPIs but not disturbances.
# Linux 6.12's rules are every machine's, unless a change is named.
_HARMLESS = re.compile(r"The processor is \S+ \(|Idle CPUs are taken|The kernel's rules.*6.12's,")
_ABOUT_KERNEL = ("The kernel is assumed", "A kernel option makes", "The kernel's rules")
_CAPTURE = "perfd machine --how"
_BOOT_CPU = (
    "CPU 0 is taken to be nohz_full, but most kernels keep the tick on the CPU that boots. "
    "/sys/devices/system/cpu/nohz_full has the list that yours uses."
)
_POWER = "POWER's rules of placement are left out, so core events that fit here may rotate there."


def caveats(
    machine: LoadedMachine,
    *,
    isolated: Collection[int] = (),
    stand_ins: Iterable[str] = (),
    samples: bool = False,
) -> list[str]:
    """Sentences. `stand_ins` say what was guessed about events, and `samples` that some sample."""
    description = machine.description
    whole = with_preset(description)
    if whole.kernel is None:
        sentences = [_plain(description.preset), *_about_source(machine)]
    else:
        sentences = [*_about_source(machine), *_about_kernel(machine, isolated, samples)]
    if (whole.platform or "").startswith("power"):
        sentences.append(_POWER)
    if guessed := list(stand_ins):
        sentences += guessed
        sentences.append("Where a name was guessed at, `perfd list events` has the machine's own.")
    return list(dict.fromkeys(sentences))


def the_rest(assumptions: Iterable[str], said: Collection[str]) -> list[str]:
    """Those that the caveats have not said already."""
    return [each for each in assumptions if not any(caveat.startswith(each) for caveat in said)]


def is_about_kernel(assumption: str) -> bool:
    return assumption.startswith(_ABOUT_KERNEL)


def _plain(preset: str | None) -> str:
    twin = _REAL_TWINS.get(preset or "")
    instead = f"Use the machine {twin}" if twin else "Give it a kernel (--hz, or a `kernel` key)"
    return (
        "This is a plain machine: it leaves out the watchdog, code patching, forced ticks and the "
        f"IPIs that wake a thread, so a real one may be disturbed more. {instead} to count them."
    )


def about_scenarios(scenarios: Iterable[Scenario]) -> list[str]:
    """A scenario states its own machine. But a plain preset can be mistaken for a real one."""
    sentences = []
    for scenario in scenarios:
        keys = scenario.machine
        if keys.get("preset") in _REAL_TWINS and not keys.keys() & {"kernel", "processor"}:
            sentences.append(_plain(keys["preset"]))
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
        return f"{name}: a plain machine, with HZ 250 and no watchdog.{changed}"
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


def watchdog_cpus(description: Description, among: Iterable[int]) -> set[int]:
    has_one = kernel_of(description)["nmi_watchdog"]
    return set(among) - tickless_cpus(description) if has_one else set()


def _about_source(machine: LoadedMachine) -> list[str]:
    guesses = [each for each in machine.assumptions if not _HARMLESS.match(each)]
    unsettled = any(not is_about_kernel(each) for each in guesses)
    if unsettled and machine.description.captured is None and _CAPTURE not in "".join(guesses):
        guesses.append(f"A capture would settle these: see `{_CAPTURE}`.")
    return guesses


def _about_kernel(machine: LoadedMachine, isolated: Collection[int], samples: bool) -> list[str]:
    given = machine.description.kernel or Kernel()
    taken = kernel_of(machine.description)
    sentences, guessed = [], []
    if given.hz is None:
        guessed.append(f"HZ {taken['hz']} (--hz)")
    if given.nmi_watchdog is None:
        guessed.append(
            "the NMI watchdog on (--no-nmi-watchdog)"
            if taken["nmi_watchdog"]
            else "no NMI watchdog (--nmi-watchdog)"
        )
    if guessed and not any(each.startswith(_ABOUT_KERNEL[0]) for each in machine.assumptions):
        sentences.append(f"The kernel is assumed to have {' and '.join(guessed)}.")
    tickless = tickless_cpus(machine.description)
    if 0 in tickless:
        sentences.append(_BOOT_CPU)
    if ticking := set(isolated).difference(tickless):
        sentences.append(
            f"Isolated CPUs that are not nohz_full here ({format_cpu_list(ticking)}) keep their "
            "tick. It is not counted, nor is perf's bringing it back. If yours are nohz_full, "
            f"give --nohz-full {format_cpu_list({*tickless, *isolated})}."
        )
    elif samples and given.nohz_full is None and not tickless:
        sentences.append(
            "No CPU is taken to be nohz_full. Sampling can bring the tick back on any that is, "
            "even with no event there. Give --nohz-full to count that."
        )
    return sentences

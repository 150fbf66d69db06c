"""What a question leaves to guesswork that could change its verdict."""

import re
from collections.abc import Iterable, Iterator, Sequence

from perfd.formats.machine import LoadedMachine
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.studies.caveats import caveats
from perfd.studies.compare.question import Question, about_missing
from perfd_client.shapes import CpuInfo

_CLOCKS = {"cpu-clock", "task-clock"}
_CYCLES = {"cycles", "cpu-cycles"}


def caveats_of(question: Question, machine: LoadedMachine) -> list[str]:
    sampled = [text for group in question.groups for text in group.sampling_members]
    said = caveats(
        machine, isolated=question.isolated, stand_ins=question.stand_ins, samples=bool(sampled)
    )
    if question.missing:
        lacks = about_missing(question.missing)
        said.append(f"{lacks} If yours has them, use --machine host there.")
    if question.placement:
        said.append(question.placement)
    remedy = "Sample cycles with --freq to see what a known rate costs."
    said += [f"{each} {remedy}" for each in about_rates(sampled)]
    if sampled or question.cgroups:
        said += about_idle(question.isolated, question.cpus)
    return said


def _follows_the_workload(sampled: str) -> bool:
    words = set(re.split(r"[/,:=]", sampled))
    return not (words & _CLOCKS or (words & _CYCLES and "freq" in words))


def about_rates(sampled: Iterable[str]) -> Iterator[str]:
    if guessed := [text for text in dict.fromkeys(sampled) if _follows_the_workload(text)]:
        yield (
            f"The samples of {', '.join(guessed)} follow how often the event occurs. That is "
            "assumed: a typical workload's rate, or never if perfd has none for it."
        )


def about_idle(
    isolated: Iterable[int], cpus: Sequence[CpuInfo], *, on_a_daemon: bool = False
) -> Iterator[str]:
    """Samples, forced ticks and a container's events come only where something runs."""
    if idle := [cpu for cpu in isolated if not cpus[cpu]["busy"]]:
        where = "the `running` of the daemon's machine" if on_a_daemon else "--busy"
        yield (
            f"Isolated CPUs that are idle here ({format_cpu_list(idle)}) take no samples or forced "
            f"ticks, and run no container's events. If yours work, name them in {where}."
        )

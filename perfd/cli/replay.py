from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from perfd.cli.answer import (
    answer_options,
    budget_for,
    give_programs,
    setting_for,
    target_option,
    tracing,
)
from perfd.cli.common import CHECK_FAILED, json_option, machine_option
from perfd.cli.help import Command
from perfd.programs.strace import STRACE_COMMAND

if TYPE_CHECKING:
    from perfd.cost.setting import Setting
    from perfd.workloads.program.tape import Run

_RECORDING = STRACE_COMMAND.replace(" -o ", " \\\n  -o ")


def _pmu_types(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[int, str]:
    try:
        return {int(number, 0): name for number, name in (each.split("=") for each in given)}
    except ValueError:
        raise click.BadParameter("write a type and a PMU's name, as in 12=power") from None


@click.command(cls=Command, epilog=f"\b\nRecord a log with:\n{_RECORDING}")
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@machine_option(default="host", show_default=True)
@click.option(
    "--scale-to", metavar="SOURCE", help="Repeat the per-CPU pattern on this machine instead."
)
@target_option
@click.option(
    "--pmu",
    "pmu_types",
    multiple=True,
    metavar="TYPE=NAME",
    callback=_pmu_types,
    help="The machine's PMU that a type number in the log means.",
)
@answer_options
@json_option
def replay(
    logs: tuple[str, ...],
    machine: str,
    scale_to: str | None,
    pmu_types: dict[int, str],
    **given: Any,
) -> None:
    """Predict a real program's cost from its strace log.

    LOG may be gzipped; - is standard input. The files of strace -ff are merged by time.
    """
    from perfd.notes import Note
    from perfd.studies.answer import programs_answer
    from perfd.workloads.program.habits import habits_of
    from perfd.workloads.program.play import play

    setting = setting_for(machine_for(logs, machine, scale_to), given)
    budget = budget_for(setting, given)
    run = read_logs(logs, setting, pmu_types, scale=scale_to is not None)
    if scale_to is not None and machine != "host":
        said = "--scale-to takes the pattern from the log, so --machine is not used."
        run.notes.append(Note("statement", said))
    with tracing(given["trace"], run.name) as on_span:
        result = play(run, habits := habits_of(run, setting), setting, on_span)
    answer = programs_answer(run, habits, result, setting, budget)
    give_programs(answer, run, given, stderr=False)
    if not answer.passes:
        sys.exit(CHECK_FAILED)


def machine_for(logs: Sequence[str], machine: str, scale_to: str | None) -> str:
    from perfd.errors import BadInput

    source = machine if scale_to is None else scale_to
    if source == "-" and "-" in logs:
        raise BadInput("the log and the machine cannot both come from standard input")
    return source


def read_logs(
    logs: Sequence[str], setting: Setting, pmu_types: dict[int, str], *, scale: bool
) -> Run:
    from pathlib import Path

    from perfd.report.progress import progress
    from perfd.workloads.program.log import follow_log

    name = "standard input" if logs[0] == "-" else Path(logs[0]).name
    name += f" and {len(logs) - 1:,} more" if len(logs) > 1 else ""
    passes = 2 if scale else 1
    are_files = all(Path(log).is_file() for log in logs)
    total_bytes = passes * sum(Path(log).stat().st_size for log in logs) if are_files else None
    with progress(name, total_bytes) as advance:
        return follow_log(name, logs, setting, pmu_types, scale=scale, advance=advance)

import sys
from typing import Any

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
    from pathlib import Path

    from perfd.errors import BadInput
    from perfd.notes import Note
    from perfd.report.progress import progress
    from perfd.studies.answer import programs_answer
    from perfd.workloads.program.habits import habits_of
    from perfd.workloads.program.log import follow_log
    from perfd.workloads.program.play import play

    source = machine if scale_to is None else scale_to
    if source == "-" and "-" in logs:
        raise BadInput("the log and the machine cannot both come from standard input")
    setting = setting_for(source, given)
    budget = budget_for(setting, given)
    name = "standard input" if logs[0] == "-" else Path(logs[0]).name
    name += f" and {len(logs) - 1:,} more" if len(logs) > 1 else ""
    passes = 1 if scale_to is None else 2
    are_files = all(Path(log).is_file() for log in logs)
    total_bytes = passes * sum(Path(log).stat().st_size for log in logs) if are_files else None
    with progress(name, total_bytes) as advance:
        run = follow_log(name, logs, setting, pmu_types, scale=passes == 2, advance=advance)
    if scale_to is not None and machine != "host":
        said = "--scale-to takes the pattern from the log, so --machine is not used."
        run.notes.append(Note("statement", said))
    with tracing(given["trace"], name) as on_span:
        result = play(run, habits := habits_of(run, setting), setting, on_span)
    answer = programs_answer(run, habits, result, setting, budget)
    give_programs(answer, run, given, stderr=False)
    if not answer.passes:
        sys.exit(CHECK_FAILED)

"""The commands that judge a real program: as it runs, or from its log."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from perfd.cli.answer import (
    answer_options,
    budget_for,
    collecting_seldom,
    give,
    setting_for,
    target_option,
)
from perfd.cli.common import (
    CHECK_FAILED,
    OutputPath,
    Seconds,
    connect_option,
    exit_unless,
    json_option,
    machine_option,
)
from perfd.cli.help import Command
from perfd.cost.setting import Options, Setting, daemons_setting, options_in
from perfd.daemon.release import refuse_first_release
from perfd.errors import BadInput, Refusal
from perfd.notes import Note
from perfd.programs.live.host import OWN_FAILURE, CannotRun, host_architecture
from perfd.programs.strace import STRACE_COMMAND
from perfd.report.perfetto import tracing
from perfd.report.program import as_document, as_json
from perfd.report.progress import progress
from perfd.report.terminal import say
from perfd.studies.answer import programs_answer
from perfd.workloads.program.habits import habits_of
from perfd.workloads.program.play import play
from perfd.workloads.program.shared import SharedRecorder
from perfd.workloads.program.tape import Recorder, Run
from perfd_client import Client, PerfdError

_DAEMON_TIMEOUT_S = 30


@contextmanager
def _own_failures() -> Iterator[None]:
    """Say what went wrong, and exit with a status that programs leave to whatever runs them."""
    try:
        yield
    except click.exceptions.Exit:
        raise
    except Exception as error:
        if isinstance(error, click.ClickException):
            error.show()
        elif isinstance(error, BadInput | CannotRun | Refusal | PerfdError | OSError):
            say(f"perfd: {error}", stderr=True)
        else:
            traceback.print_exception(error)
        sys.exit(error.status if isinstance(error, CannotRun) else OWN_FAILURE)


class _Exec(Command):
    parse_args = _own_failures()(Command.parse_args)
    invoke = _own_failures()(Command.invoke)


@click.command("exec", cls=_Exec, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="PROGRAM [ARGS]...")
@machine_option()
@connect_option("a machine of the program's own")
@click.option("--use", metavar="MACHINE", help="The daemon's machine. By default, `default`.")
@click.option(
    "--duration",
    type=Seconds(0, 10**9, min_open=True),
    metavar="SECONDS",
    help="Stop the program after this long, as Ctrl-C would. That is not a failure.",
)
@click.option(
    "--paranoid",
    type=click.IntRange(-1, 4),
    metavar="LEVEL",
    help="Refuse what this perf_event_paranoid would refuse a user with no privilege.",
)
@target_option
@answer_options
@click.option("--json", "json_file", type=OutputPath(), help="Write the result here, as JSON.")
def exec_(
    command: tuple[str, ...],
    machine: str | None,
    connect: str | None,
    use: str | None,
    duration: float | None,
    paranoid: int | None,
    **given: Any,
) -> None:
    """Run an unchanged program on a modelled machine, and say what it cost.

    The machine is `host` unless you name another. The summary goes to standard error.

    Exit status: the program's if that is not 0, or else 1 unless it passes its budget. 125 if perfd
    itself fails, 126 if the program cannot be run, and 127 if it is not found.
    """
    host_architecture()  # What follows cannot even be imported off Linux.

    from perfd.workloads.program.live import run_program

    name = Path(command[0]).name
    with collecting_seldom(), ExitStack() as stack:
        on_span = stack.enter_context(tracing(given["trace"], name))
        if connect is None and use is None:
            setting = setting_for(machine or "host", given)
            recorder = Recorder(name, setting.build())
        elif machine is not None:
            raise click.UsageError("--machine builds a new machine; name a daemon's with --use")
        else:
            daemon = stack.enter_context(Client(connect, timeout=_DAEMON_TIMEOUT_S))
            refuse_first_release(daemon)
            daemon.machine_use(use or "default")
            setting = daemons_setting(use or "default", daemon, options_in(given, Options))
            recorder = SharedRecorder(name, daemon, setting, on_span)
        budget = budget_for(setting, given)
        run = run_program(command, recorder, setting, duration, paranoid)
        habits = habits_of(run, setting)
        if isinstance(recorder, SharedRecorder):
            result = recorder.result(habits)
        else:
            result = play(run, habits, setting, on_span)
        answer = programs_answer(run, habits, result, setting, budget)
    give(answer, lambda: as_document(answer, run), lambda: as_json(answer, run), given, stderr=True)
    sys.exit(run.status or (0 if answer.passes else CHECK_FAILED))


_RECORDING = STRACE_COMMAND.replace(" -e '", " \\\n  -e '")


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
    setting = setting_for(machine_for(logs, machine, scale_to), given)
    budget = budget_for(setting, given)
    run = read_logs(logs, setting, pmu_types, scale=scale_to is not None)
    if scale_to is not None and machine != "host":
        said = "--scale-to takes the pattern from the log, so --machine is not used."
        run.notes.append(Note("statement", said))
    with tracing(given["trace"], run.name) as on_span:
        result = play(run, habits := habits_of(run, setting), setting, on_span)
    answer = programs_answer(run, habits, result, setting, budget)
    give(answer, lambda: as_document(answer, run), lambda: as_json(answer, run), given)
    exit_unless(answer.passes)


def machine_for(logs: Sequence[str], machine: str, scale_to: str | None) -> str:
    source = machine if scale_to is None else scale_to
    if source == "-" and "-" in logs:
        raise BadInput("the log and the machine cannot both come from standard input")
    return source


def read_logs(
    logs: Sequence[str], setting: Setting, pmu_types: dict[int, str], *, scale: bool
) -> Run:
    from perfd.workloads.program.log import follow_log

    name = "standard input" if logs[0] == "-" else Path(logs[0]).name
    name += f" and {len(logs) - 1:,} more" if len(logs) > 1 else ""
    passes = 2 if scale else 1
    are_files = all(Path(log).is_file() for log in logs)
    total_bytes = passes * sum(Path(log).stat().st_size for log in logs) if are_files else None
    with progress(name, total_bytes) as advance:
        return follow_log(name, logs, setting, pmu_types, scale=scale, advance=advance)

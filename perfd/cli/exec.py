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
from perfd.cli.collector import collecting_seldom
from perfd.cli.common import CHECK_FAILED, OutputPath, connect_option, machine_option
from perfd.cli.help import Command

_DAEMON_TIMEOUT_S = 30


class _Exec(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            raise _own_failure(error) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            raise _own_failure(error) from None


def _own_failure(error: Exception) -> BaseException:
    """Say what went wrong, and return the exception to leave by."""
    if isinstance(error, click.exceptions.Exit):
        return error
    import traceback

    from perfd.errors import BadInput, Refusal
    from perfd.programs.live.host import OWN_FAILURE, CannotRun
    from perfd.report.terminal import say
    from perfd_client import PerfdError

    if isinstance(error, click.ClickException):
        error.show()
    elif isinstance(error, BadInput | CannotRun | Refusal | PerfdError | OSError):
        say(f"perfd: {error}", stderr=True)
    else:
        traceback.print_exception(error)
    return SystemExit(error.status if isinstance(error, CannotRun) else OWN_FAILURE)


@click.command("exec", cls=_Exec, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="PROGRAM [ARGS]...")
@machine_option()
@connect_option("a machine of the program's own")
@click.option("--use", metavar="MACHINE", help="The daemon's machine. By default, `default`.")
@click.option(
    "--duration",
    type=click.FloatRange(0, 10**9, min_open=True),
    metavar="SECONDS",
    help="Stop the program after this long, as Ctrl-C would. That is not a failure.",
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
    **given: Any,
) -> None:
    """Run an unchanged program on a modelled machine, and say what it cost.

    The machine is `host` unless you name another. The summary goes to standard error.

    Exit status: the program's if that is not 0, or else 1 unless it passes its budget. 125 if perfd
    itself fails, 126 if the program cannot be run, and 127 if it is not found.
    """
    from contextlib import ExitStack
    from math import isnan
    from pathlib import Path

    from perfd.programs.live.host import host_architecture

    host_architecture()  # What follows cannot even be imported off Linux.

    from perfd.cost.setting import Options, daemons_setting, options_in
    from perfd.studies.answer import programs_answer
    from perfd.workloads.program.habits import habits_of
    from perfd.workloads.program.live import run_program
    from perfd.workloads.program.play import play
    from perfd.workloads.program.shared import SharedRecorder
    from perfd.workloads.program.tape import Recorder
    from perfd_client import Client

    if duration is not None and isnan(duration):
        raise click.BadParameter("nan is not a time", param_hint="--duration")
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
            daemon.machine_use(use or "default")
            setting = daemons_setting(use or "default", daemon, options_in(given, Options))
            recorder = SharedRecorder(name, daemon, setting, on_span)
        budget = budget_for(setting, given)
        run = run_program(command, recorder, setting, duration)
        habits = habits_of(run, setting)
        if isinstance(recorder, SharedRecorder):
            result = recorder.result(habits)
        else:
            result = play(run, habits, setting, on_span)
        answer = programs_answer(run, habits, result, setting, budget)
    give_programs(answer, run, given, stderr=True)
    sys.exit(run.status or (0 if answer.passes else CHECK_FAILED))

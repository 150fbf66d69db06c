"""What the commands share: options, and the turning of errors into exit statuses."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from math import isnan
from pathlib import Path
from typing import Any, TypeVar

import click

from perfd.cli.streams import outliving_streams
from perfd.errors import BadInput, Refusal, no_such
from perfd.formats.outputs import claim
from perfd_client import Client, PerfdError
from perfd_client.address import parse_address
from perfd_client.tether import tether

F = TypeVar("F", bound=Callable[..., Any])

CHECK_FAILED = 1
BAD_INPUT = 2


def exit_unless(has_passed: bool) -> None:
    if not has_passed:
        sys.exit(CHECK_FAILED)


def stacked(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, in the order of their help."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


class Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isnan(seconds := super().convert(value, param, ctx)):
            self.fail("nan is not a time", param, ctx)
        return seconds


class AddressType(click.ParamType[str]):
    name = "address"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return str(parse_address(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


class OutputPath(click.Path):
    """A file that the command will write, through `perfd.formats.outputs`."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, readable=False, writable=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        assert param is not None and ctx is not None
        path = super().convert(value, param, ctx)
        try:
            claim(param.opts[0], value)
        except OSError as error:
            self.fail(str(error), param, ctx)
        # Once entered, it leaves the streams alone when it is entered again.
        ctx.with_resource(outliving_streams())
        return path


def connect_option(default: str) -> Callable[[F], F]:
    return click.option(
        "--connect",
        type=AddressType(),
        help=f"A running daemon's unix:PATH or tcp:HOST:PORT. By default, {default}.",
    )


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def machine_option(**settings: Any) -> Callable[[F], F]:
    return click.option(
        "--machine",
        metavar="SOURCE",
        help="A preset, `host`, a description, a capture, or saved lscpu output.",
        **settings,
    )


def _gather(ctx: click.Context, param: click.Parameter, value: Any) -> None:
    kernel = ctx.params.setdefault("kernel", {})
    if param.name == "changes" and value:
        from perfd.formats.changes import parse_changes

        value = parse_changes(value)
    if value not in (None, ()):
        kernel[param.name] = value


#: The command gets those that were given in one argument, `kernel`, as `load_machine` takes them.
_kernel_option = partial(click.option, expose_value=False, callback=_gather)
change_option = _kernel_option(
    "--change",
    "changes",
    multiple=True,
    metavar="NAME=FORM",
    help="Make a kernel change absent, as_posted or corrected: see `perfd list changes`. "
    "Your own needs only its name, or its FILE.py. May be repeated.",
)
kernel_options = stacked(
    _kernel_option(
        "--hz", type=click.IntRange(1, 1000), metavar="N", help="The kernel's ticks a second."
    ),
    _kernel_option(
        "--nmi-watchdog/--no-nmi-watchdog",
        default=None,
        help="Whether the watchdog takes a counter on each CPU.",
    ),
    _kernel_option(
        "--nohz-full",
        metavar="CPUS",
        help="The kernel's nohz_full CPUs, which have no tick or watchdog; or `none`.",
    ),
    _kernel_option(
        "--isolcpus",
        metavar="CPUS",
        help="The kernel's isolcpus, which a program is not given at its start; or `none`.",
    ),
    _kernel_option(
        "--max-sample-rate",
        type=click.IntRange(1, 2**31 - 1),
        metavar="N",
        help="The most samples a second for each event.",
    ),
    _kernel_option(
        "--counters",
        type=click.IntRange(1, 16),
        metavar="N",
        help="Each CPU's general counters, of which a guest may have few.",
    ),
    change_option,
)
costs_option = click.option(
    "--costs",
    metavar="PROFILE",
    help="A cost profile's name or file, instead of the machine's own.",
)
isolated_option = click.option("--isolated", metavar="CPUS", help="CPUs that should be left alone.")
already_option = click.option(
    "--already",
    metavar="EVENTS",
    multiple=True,
    help="Events that somebody else has pinned on every CPU.",
)
report_option = click.option(
    "--report", type=OutputPath(), help="Write a self-contained HTML page here."
)
trace_option = click.option("--trace", type=OutputPath(), help="Write a Perfetto trace here.")
#: The arguments of `assign_activity`.
activity_options = stacked(
    click.option("--busy", metavar="CPUS", help="CPUs that run a task."),
    click.option("--guest", metavar="CPUS", help="CPUs that run a guest."),
    click.option("--idle", metavar="CPUS", help="CPUs that are idle."),
)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, default=str))


@contextmanager
def connected(address: str | None) -> Iterator[Client]:
    """A client of the daemon at `address`, or of an embedded one."""
    if address is not None:
        with Client(address) as client:
            yield client
    else:
        from perfd.testing import embedded_daemon

        with (
            embedded_daemon() as daemon,
            tether(Path(daemon.address.removeprefix("unix:")).parent),
            daemon.connect() as client,
        ):
            yield client


def explain_and_exit(error: BaseException) -> None:
    """Exit with a one-line reason if the error is the user's to fix. Return if it is ours."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, BrokenPipeError) or not isinstance(
        error, BadInput | Refusal | PerfdError | OSError
    ):
        return
    from perfd.report.terminal import say

    with outliving_streams():
        say(f"perfd: {error}", stderr=True)
    sys.exit(BAD_INPUT if isinstance(error, BadInput | Refusal | OSError) else CHECK_FAILED)


def _codes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> frozenset[str]:
    from perfd.notes import CODES  # Most commands start without msgspec.

    known = [code for code, kind in CODES.items() if kind.effect != "harmless"]
    codes = frozenset(code.strip().replace("-", "_") for text in given for code in text.split(","))
    if unknown := codes.difference(known):
        raise click.BadParameter(no_such("code", min(unknown), known))
    return codes


accept_option = click.option(
    "--accept",
    metavar="CODE",
    multiple=True,
    callback=_codes,
    help="Waive one kind of 'cannot tell', by the code that the answer gives. May be repeated.",
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Print every table, cure and assumption."
)

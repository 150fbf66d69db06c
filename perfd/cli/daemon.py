"""The commands that run a daemon, call it, watch it, and replay what it did."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO

import click
from msgspec.structs import replace

from perfd.cli.common import (
    AddressType,
    Seconds,
    connect_option,
    exit_unless,
    json_option,
    kernel_options,
    machine_option,
    print_json,
    trace_option,
)
from perfd.cli.help import Command
from perfd.formats.outputs import check_input
from perfd_client import Client


@click.command(cls=Command)
@click.option("--config", metavar="FILE", help="YAML or JSON. An option replaces the same key.")
@click.option(
    "--listen",
    type=AddressType(),
    multiple=True,
    help="unix:PATH or tcp:HOST:PORT; may be repeated. By default, a Unix socket for you alone.",
)
@click.option(
    "--token-file",
    metavar="FILE",
    help="Holds the token that TCP clients must show. Off loopback, there must be one.",
)
@click.option("--metrics", type=AddressType(), help="Serve Prometheus's /metrics here.")
@machine_option()
@kernel_options
@click.option(
    "--clock",
    type=click.Choice(["manual", "real"]),
    help="The `default` machine's: moved by clock.advance, as by default, or by the wall clock.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    help="By default, info.",
)
@click.option(
    "--journal",
    type=click.Path(exists=True, file_okay=False, writable=True),
    help="A directory, where each machine writes a journal.",
)
def serve(
    config: str | None, listen: tuple[str, ...], kernel: dict[str, Any], **options: Any
) -> None:
    """Run the daemon, until SIGTERM or Ctrl-C. --machine is its `default` machine."""
    from perfd.daemon.service import run_service
    from perfd.formats.config import Config, load_config

    options["listen"] = list(listen) or None
    given = {key: value for key, value in options.items() if value is not None}
    run_service(replace(Config() if config is None else load_config(config), **given), kernel)


@click.command(cls=Command, add_help_option=False)
@click.argument("method", required=False, metavar="METHOD")
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@connect_option("$PERFD_ADDRESS, or where `perfd serve` listens")
@click.option("--use", metavar="MACHINE", help="A named machine. By default, `default`.")
@click.option("-h", "--help", "wants_help", is_flag=True, help="Describe METHOD, or this command.")
def call(
    method: str | None,
    pairs: tuple[str, ...],
    connect: str | None,
    use: str | None,
    wants_help: bool,
) -> None:
    """Call one method of a running daemon, and print the reply.

    What it opens is kept for the next call, unless you say keep=false. A number may be written as
    0x560, a time as 1ms, and lists and maps as JSON. `perfd list methods` names the methods.
    """
    if method is None:
        if not wants_help:
            raise click.UsageError("Missing argument 'METHOD'. `perfd list methods` names them.")
        click.echo(click.get_current_context().get_help())
        return

    from perfd.api.table import find_method
    from perfd.cli.call_arguments import arguments_from_words
    from perfd.report.method import method_help, what_did_not_last

    if wants_help:
        click.echo(method_help(find_method(method)), nl=False)
        return
    arguments = arguments_from_words(method, pairs)
    with Client(connect) as client:
        if use is not None:
            client.machine_use(use)
        print_json(client.call(method, **arguments))
    if warning := what_did_not_last(method, arguments):
        click.echo(f"perfd: {warning}", err=True)


@click.command(cls=Command)
@connect_option("$PERFD_ADDRESS, or where `perfd serve` listens")
@click.option(
    "--use",
    metavar="MACHINE",
    help="A named machine. By default `default`, or while that has no events, the one with most.",
)
@click.option(
    "--interval",
    type=Seconds(0.01, 3600),
    default=1.0,
    show_default=True,
    metavar="SECONDS",
    help="Time between frames.",
)
@click.option("--count", type=click.IntRange(1, 10**9), metavar="N", help="End after N frames.")
def top(connect: str | None, use: str | None, interval: float, count: int | None) -> None:
    """Show a running daemon's CPUs live, the most disturbed first. Ctrl-C ends it."""
    from perfd.report.top import show_frames, watch

    with Client(connect) as client, suppress(KeyboardInterrupt):
        show_frames(islice(watch(client, use, interval), count))


@click.command(cls=Command)
@click.argument("file", type=click.File("rb"))
@click.option(
    "--change",
    "changes",
    multiple=True,
    metavar="FILE.py",
    help="A change that the daemon took from a file, named as it was there. May be repeated.",
)
@trace_option
@json_option
def journal(file: BinaryIO, changes: tuple[str, ...], trace: str | None, as_json: bool) -> None:
    """Replay a journal from `perfd serve --journal`, and check that every reply is the same."""
    from perfd.formats.changes import load_changes
    from perfd.formats.journal import replay_journal
    from perfd.report import journal as report
    from perfd.report.perfetto import tracing
    from perfd.report.progress import progress

    for path in changes:
        load_changes(path)
    name = getattr(file, "name", "-")
    check_input("-" if name == "<stdin>" else name)
    with tracing(trace, name) as on_span, progress("records", None) as advance:

        def lines() -> Iterator[bytes]:
            for line in file:
                advance()
                yield line

        summary = report.summarize(replay_journal(name, lines(), on_span))
    if as_json:
        print_json(summary)
    else:
        report.show_summary(summary)
    exit_unless(not (summary["difference"] or summary["violations"] or summary["write_failed"]))

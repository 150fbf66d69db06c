import sys
from collections.abc import Iterator
from typing import BinaryIO

import click

from perfd.cli.common import CHECK_FAILED, json_option, print_json, trace_option
from perfd.cli.help import Command


@click.command(cls=Command)
@click.argument("file", type=click.File("rb"))
@trace_option
@json_option
def journal(file: BinaryIO, trace: str | None, as_json: bool) -> None:
    """Replay a journal from `perfd serve --journal`, and check that every reply is the same."""
    from perfd.formats.journal import replay_journal
    from perfd.formats.outputs import check_input
    from perfd.report import journal as report
    from perfd.report.perfetto import trace_writer
    from perfd.report.progress import progress

    name = getattr(file, "name", "-")
    check_input("-" if name == "<stdin>" else name)
    with trace_writer(trace) as tracer, progress("records", None) as advance:

        def lines() -> Iterator[bytes]:
            for line in file:
                advance()
                yield line

        if tracer is not None:
            tracer.begin(name)
        on_span = None if tracer is None else tracer.record
        summary = report.summarize(replay_journal(name, lines(), on_span))
    if as_json:
        print_json(summary)
    else:
        report.show_summary(summary)
    if summary["difference"] or summary["violations"] or summary["write_failed"]:
        sys.exit(CHECK_FAILED)

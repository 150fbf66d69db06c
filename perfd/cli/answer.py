"""What `exec`, `replay` and `compare` share: their options, and how they give their answer."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from perfd.cli.common import (
    F,
    activity_options,
    already_option,
    costs_option,
    isolated_option,
    kernel_options,
    print_json,
    report_option,
    trace_option,
)

if TYPE_CHECKING:
    from perfd.cost.gate import Budget
    from perfd.cost.setting import Setting
    from perfd.model.hardware.span import OnSpan
    from perfd.report.document import Document
    from perfd.studies.answer import Answer
    from perfd.workloads.program.tape import Run


def _codes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> frozenset[str]:
    if not given:
        return frozenset()
    from perfd.errors import no_such
    from perfd.notes import CODES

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
target_option = click.option(
    "--target",
    metavar="CPUS",
    help="Where the workload that it counts runs. By default, on CPUs that are not isolated.",
)
_OPTIONS: list[Callable[[Any], Any]] = [
    isolated_option,
    click.option(
        "--budget",
        type=click.FloatRange(0),
        metavar="N",
        help="Exit 1 unless the steady state surely disturbs each isolated CPU at most N times a "
        "second.",
    ),
    click.option(
        "--burst",
        type=click.IntRange(0),
        metavar="N",
        help="The same for any one second, start-up and shutdown included.",
    ),
    accept_option,
    click.option(
        "--caller",
        type=click.IntRange(min=0),
        metavar="CPU",
        help="Where its thread starts. By default, the first CPU that is not isolated.",
    ),
    already_option,
    activity_options,
    kernel_options,
    costs_option,
    verbose_option,
    report_option,
    trace_option,
]


def answer_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def setting_for(machine: str, given: Mapping[str, Any]) -> Setting:
    from perfd.cost.setting import Options, load_setting, options_in

    return load_setting(machine, options_in(given, Options))


def budget_for(setting: Setting, given: Mapping[str, Any]) -> Budget:
    from perfd.cost.gate import Budget

    budget = Budget(given["budget"], given["burst"], given["accept"])
    budget.check(setting)
    return budget


@contextmanager
def tracing(path: str | None, name: str) -> Iterator[OnSpan | None]:
    from perfd.report.perfetto import trace_writer

    with trace_writer(path) as writer:
        if writer is not None:
            writer.begin(name)
        yield None if writer is None else writer.record


def give(
    answer: Answer,
    document: Callable[[], Document],
    as_json: Callable[[], object],
    given: Mapping[str, Any],
    *,
    stderr: bool = False,
) -> None:
    """Print the answer, and write its files. Each form is built only if it is wanted."""
    import json

    from perfd.formats.outputs import write_whole
    from perfd.report.answer import headline
    from perfd.report.document import Document
    from perfd.report.text import show

    if given.get("as_json"):
        print_json(as_json())
    else:
        show(document(), verbose=given["verbose"], stderr=stderr)
    if given.get("as_json") or not (stderr or answer.passes or sys.stdout.isatty()):
        # The answer went to a file or a program, and whoever sees the failure wants its cause.
        show(Document("", headline(answer)), stderr=True)
    if given.get("json_file") is not None:
        write_whole(given["json_file"], [json.dumps(as_json()).encode(), b"\n"])
    if given["report"] is not None:
        from perfd.report.html import write_page

        write_page(given["report"], document())


def give_programs(answer: Answer, run: Run, given: Mapping[str, Any], *, stderr: bool) -> None:
    from perfd.report.program import as_document, as_json

    give(
        answer, lambda: as_document(answer, run), lambda: as_json(answer, run), given, stderr=stderr
    )

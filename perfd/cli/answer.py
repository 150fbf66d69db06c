"""What `exec`, `replay` and `compare` share: their options, and how they give their answer."""

import atexit
import gc
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import click

from perfd.cli.common import (
    accept_option,
    activity_options,
    already_option,
    costs_option,
    isolated_option,
    kernel_options,
    print_json,
    report_option,
    stacked,
    trace_option,
    verbose_option,
)
from perfd.cost.gate import Budget
from perfd.cost.setting import Options, Setting, load_setting, options_in
from perfd.formats.outputs import write_whole
from perfd.report.answer import headline
from perfd.report.document import Document
from perfd.report.terminal import show, show_answer
from perfd.studies.answer import Answer

target_option = click.option(
    "--target",
    metavar="CPUS",
    help="Where the workload that it counts runs. By default, on CPUs that are not isolated.",
)
answer_options = stacked(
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
)


def setting_for(machine: str, given: Mapping[str, Any]) -> Setting:
    return load_setting(machine, options_in(given, Options))


def budget_for(setting: Setting, given: Mapping[str, Any]) -> Budget:
    budget = Budget(given["budget"], given["burst"], given["accept"])
    budget.check(setting)
    return budget


def give(
    answer: Answer,
    document: Callable[[], Document],
    as_json: Callable[[], object],
    given: Mapping[str, Any],
    *,
    stderr: bool = False,
) -> None:
    """Print the answer, and write its files. Each form is built once, and only if it is wanted."""
    document = cache(document)
    if given.get("as_json"):
        print_json(as_json())
    else:
        show_answer(document(), verbose=given["verbose"], stderr=stderr)
    if given.get("as_json") or not (stderr or answer.passes or sys.stdout.isatty()):
        # The answer went to a file or a program, and whoever sees the failure wants its cause.
        show(*headline(answer), stderr=True)
    if given.get("json_file") is not None:
        write_whole(given["json_file"], [json.dumps(as_json()).encode(), b"\n"])
    if given["report"] is not None:
        from perfd.report.html import write_page

        write_page(given["report"], document())


_YOUNG_OBJECTS_MAX = 300_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Most objects live as long as their machine, so frequent collections find nothing."""
    before = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS_MAX, 1, 1)
    try:
        yield
    finally:
        # Taking large machines apart just before the process ends would be wasted. This leaves
        # them to the next full collection, and spares them the one at exit.
        if gc.get_count()[0] > _YOUNG_OBJECTS_MAX // 3:
            gc.freeze()
            gc.unfreeze()
            atexit.register(gc.freeze)
        gc.set_threshold(*before)

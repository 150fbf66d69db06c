from collections.abc import Mapping
from typing import Any

import click

from perfd.cli.common import (
    accept_option,
    exit_unless,
    json_option,
    print_json,
    stacked,
    verbose_option,
)
from perfd.cli.help import Command
from perfd.cost.diff import diff as find_difference
from perfd.cost.saved import load_side
from perfd.errors import BadInput
from perfd.report.diff import Report, as_document, as_json
from perfd.report.markdown import as_markdown
from perfd.report.terminal import show_answer

_PERCENT_MAX = 1_000_000


def _share(_: click.Context, __: click.Parameter, text: str) -> float:
    try:
        if 0 <= (percent := float(text.strip().removesuffix("%"))) <= _PERCENT_MAX:
            return percent / 100
    except ValueError:
        pass
    raise click.BadParameter("write a percentage that is not negative, such as 5 or 2.5%")


#: How `diff` and `versus` judge and print.
difference_options = stacked(
    click.option(
        "--fail-if-worse", is_flag=True, help="Exit 1 if it is worse, or if perfd cannot tell."
    ),
    click.option(
        "--tolerance",
        default="5",
        show_default=True,
        metavar="PERCENT",
        callback=_share,
        help="How far disturbances may rise and be no worse.",
    ),
    click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request."),
    accept_option,
    verbose_option,
    json_option,
)


def check_one_format(given: Mapping[str, Any]) -> None:
    if given["as_json"] and given["markdown"]:
        raise click.UsageError("give --json or --markdown, but not both")


def give_difference(report: Report, given: Mapping[str, Any]) -> None:
    if given["as_json"]:
        print_json(as_json(report))
    elif given["markdown"]:
        # As bytes, since a comment is UTF-8 whatever the runner's locale.
        click.echo(as_markdown(as_document(report)).encode())
    else:
        show_answer(as_document(report), verbose=given["verbose"])
    exit_unless(not given["fail_if_worse"] or report.difference.verdict in ("better", "same"))


@click.command(cls=Command)
@click.argument("before")
@click.argument("after")
@click.option(
    "--isolated", metavar="CPUS", help="Judge these CPUs. By default, those that the results name."
)
@difference_options
def diff(before: str, after: str, isolated: str | None, **given: Any) -> None:
    """Compare two saved results by cause and CPU.

    BEFORE and AFTER hold the --json of compare, replay or exec; - is standard input.
    """
    check_one_format(given)
    if before == after == "-":
        raise BadInput("only one of the two results can come from standard input")
    judging = {"isolated": isolated, "tolerance": given["tolerance"], "accept": given["accept"]}
    difference = find_difference(load_side(before), load_side(after), **judging)
    names = ["standard input" if each == "-" else each for each in (before, after)]
    give_difference(Report(difference, names), given)

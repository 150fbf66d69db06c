from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from perfd.cli.common import CHECK_FAILED, F, json_option, print_json
from perfd.cli.help import Command

if TYPE_CHECKING:
    from perfd.cost.diff import Difference

_PERCENT_MAX = 1_000_000


def _share(_: click.Context, __: click.Parameter, text: str) -> float:
    try:
        if 0 <= (percent := float(text.strip().removesuffix("%"))) <= _PERCENT_MAX:
            return percent / 100
    except ValueError:
        pass
    raise click.BadParameter("write a percentage that is not negative, such as 5 or 2.5%")


def difference_options(command: F) -> F:
    """How `diff` and `versus` judge and print."""
    for option in (
        json_option,
        click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request."),
        click.option(
            "--tolerance",
            default="5",
            show_default=True,
            metavar="PERCENT",
            callback=_share,
            help="How far disturbances may rise and be no worse.",
        ),
        click.option(
            "--fail-if-worse", is_flag=True, help="Exit 1 if it is worse, or if perfd cannot tell."
        ),
    ):
        command = option(command)
    return command


def check_one_format(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise click.UsageError("give --json or --markdown, but not both")


def give_difference(
    difference: Difference, *, as_json: bool, markdown: bool, fails: bool, every_figure: bool
) -> None:
    from perfd.report import diff as report

    if as_json:
        print_json(report.as_json(difference))
    elif markdown:
        # As bytes, since a comment is UTF-8 whatever the runner's locale.
        click.echo(report.as_markdown(difference, every_figure=every_figure).encode())
    else:
        report.show_difference(difference, every_figure=every_figure)
    if fails and not difference.passes:
        sys.exit(CHECK_FAILED)


@click.command(cls=Command)
@click.argument("before")
@click.argument("after")
@click.option(
    "--isolated", metavar="CPUS", help="Judge these CPUs. By default, those that the results name."
)
@difference_options
def diff(
    before: str,
    after: str,
    isolated: str | None,
    fail_if_worse: bool,
    tolerance: float,
    markdown: bool,
    as_json: bool,
) -> None:
    """Compare two saved results by cause and CPU.

    BEFORE and AFTER hold the --json of compare, replay or exec; - is standard input.
    """
    from perfd.cost.diff import compare_results
    from perfd.errors import BadInput
    from perfd.formats.results import load_result

    check_one_format(as_json, markdown)
    if before == after == "-":
        raise BadInput("only one of the two results can come from standard input")
    difference = compare_results(
        load_result(before), load_result(after), isolated=isolated, tolerance=tolerance
    )
    give_difference(
        difference, as_json=as_json, markdown=markdown, fails=fail_if_worse, every_figure=False
    )

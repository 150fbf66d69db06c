from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from perfd.cli.common import CHECK_FAILED, connected
from perfd.cli.help import Command

if TYPE_CHECKING:
    from perfd.formats.examples import Example
    from perfd_client import Client


@click.command(cls=Command)
@click.argument("names", nargs=-1, metavar="[EXAMPLE]...")
def demo(names: tuple[str, ...]) -> None:
    """Answer reviewers' questions about each kernel change, with a before and an after."""
    from perfd.errors import BadInput, no_such
    from perfd.formats.examples import describe_example, names_of, shipped
    from perfd.report.terminal import paragraph

    guests = shipped("guest")
    tour = {**shipped("scenario"), "vpmu": guests["demo"]}
    known = tour | names_of("scenario", "race", "guest")
    for name in names:
        if name not in known:
            raise BadInput(no_such("example", name, tour | shipped("race") | guests))
    passed = True
    with connected(None) as client:
        for name in names or tour:
            show = _show_guests if known[name] in guests.values() else _show_scenarios
            passed &= show(client, describe_example(name, known[name]))
    paragraph(
        "A cross-call is a function that one CPU queues for another, and an IPI is the interrupt "
        "that announces it. `perfd list examples` names the files: copy one, change it, and "
        "`perfd run` it. `perfd list changes` names the kernel changes that you can switch."
    )
    if not passed:
        sys.exit(CHECK_FAILED)


def _show_scenarios(client: Client, example: Example) -> bool:
    from perfd.formats.scenario.load import load_scenarios
    from perfd.report.demo import show_section
    from perfd.report.scenarios import show_failures
    from perfd.studies.demo import play

    played = [play(client, each) for each in load_scenarios(str(example.path))]
    results, designs = zip(*played, strict=True)
    show_section(example, designs, is_guest=False)
    for result in results:
        show_failures(result)
    return not any(result.failed_steps for result in results)


def _show_guests(client: Client, example: Example) -> bool:
    from perfd.formats.guest.load import load_guests
    from perfd.report.demo import show_section
    from perfd.report.vpmu import show_failures
    from perfd.studies.demo import designs_of
    from perfd.workloads.guest.run import compare_policies

    comparisons = [compare_policies(client, each) for each in load_guests(str(example.path))]
    designs = [design for each in comparisons for design in designs_of(each)]
    show_section(example, designs, is_guest=True)
    for comparison in comparisons:
        show_failures(comparison)
    return all(comparison.passed for comparison in comparisons)

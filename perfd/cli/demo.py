import sys

import click

from perfd.cli.common import CHECK_FAILED, connected
from perfd.cli.help import Command


@click.command(cls=Command)
@click.argument("names", nargs=-1, metavar="[EXAMPLE]...")
def demo(names: tuple[str, ...]) -> None:
    """Answer reviewers' questions about each kernel change, with a before and an after."""
    from perfd.errors import BadInput, no_such
    from perfd.formats.examples import describe_example, names_of, shipped
    from perfd.formats.guest.load import load_guests
    from perfd.formats.scenario.load import load_scenarios
    from perfd.report import scenarios, vpmu
    from perfd.report.demo import section_of
    from perfd.report.terminal import paragraph, say
    from perfd.report.text import show_blocks
    from perfd.studies.demo import designs_of, play
    from perfd.workloads.guest.run import compare_policies

    guests = shipped("guest")
    tour = {**shipped("scenario"), "vpmu": guests["demo"]}
    known = tour | names_of("scenario", "race", "guest")
    for name in names:
        if name not in known:
            raise BadInput(no_such("example", name, tour | shipped("race") | guests))
    passed = True
    with connected(None) as client:
        for name in names or tour:
            path, designs, is_guest = str(known[name]), [], known[name] in guests.values()
            for guest in load_guests(path) if is_guest else ():
                designs += designs_of(run := compare_policies(client, guest))
                vpmu.show_failures(run)
                passed &= run.passed
            for scenario in () if is_guest else load_scenarios(path):
                result, design = play(client, scenario)
                designs.append(design)
                scenarios.show_failures(result)
                passed &= not result.failed_steps
            show_blocks(section_of(describe_example(name, known[name]), designs, is_guest=is_guest))
            say("")
    paragraph(
        "A cross-call is a function that one CPU queues for another, and an IPI is the interrupt "
        "that announces it. `perfd list examples` names the files: copy one, change it, and "
        "`perfd run` it. `perfd list changes` names the kernel changes that you can switch."
    )
    if not passed:
        sys.exit(CHECK_FAILED)

import sys

import click

from perfd.cli.common import (
    CHECK_FAILED,
    change_option,
    connect_option,
    connected,
    json_option,
    print_json,
    report_option,
    trace_option,
)
from perfd.cli.help import Command


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@connect_option("one is embedded")
@change_option
@json_option
@report_option
@trace_option
@click.option("-q", "--quiet", is_flag=True, help="Print only failures and the summary.")
def run(
    files: tuple[str, ...],
    connect: str | None,
    changes: dict[str, str] | None,
    as_json: bool,
    report: str | None,
    trace: str | None,
    quiet: bool,
) -> None:
    """Run scenarios, and show which CPUs they disturb.

    Each FILE is YAML, JSON or JSON Lines, gzipped or not; - is standard input. It may also be an
    example's name, such as reads: see `perfd list examples`.
    """
    from perfd.cost.caveats import about_scenarios, keys_in_words
    from perfd.formats.changes import with_changes
    from perfd.formats.scenario.load import load_scenarios
    from perfd.formats.scenario.model import count_steps
    from perfd.report import scenarios as output
    from perfd.report.document import tally
    from perfd.report.machine import say_assumptions
    from perfd.report.perfetto import trace_writer
    from perfd.report.progress import progress
    from perfd.report.text import show_blocks
    from perfd.workloads.scenario import run_scenario

    scenarios = [with_changes(each, changes) for file in files for each in load_scenarios(file)]
    caveats = about_scenarios(scenarios)
    say_assumptions(caveats)
    results = []
    tables = not (as_json or quiet)
    # A bar must be gone before a table is printed, so with tables each scenario has its own.
    groups = [[scenario] for scenario in scenarios] if tables else [scenarios]
    with connected(connect) as client, trace_writer(trace) as tracer:
        for group in groups:
            with progress("running", sum(count_steps(each.steps) for each in group)) as advance:
                finished = [run_scenario(client, each, advance, tracer) for each in group]
            for result in finished:
                if tables:
                    output.show_result(result)
                output.show_failures(result)
            results += finished
    if as_json:
        print_json(output.as_json(results, caveats))
    else:
        show_blocks([tally([not each.failed_steps for each in results])])
    if report is not None:
        from perfd.report.html import write_page

        machines = (keys_in_words(each.machine) for each in scenarios)
        write_page(report, output.as_page(results, caveats, machines))
    if any(result.failed_steps for result in results):
        sys.exit(CHECK_FAILED)

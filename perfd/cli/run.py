import sys

import click

from perfd.cli.common import CHECK_FAILED, connect_option, connected, json_option, print_json


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@connect_option("one is embedded")
@json_option
@click.option("-q", "--quiet", is_flag=True, help="Print only failures and the summary.")
def run(files: tuple[str, ...], connect: str | None, as_json: bool, quiet: bool) -> None:
    """Run scenarios, and show which CPUs they disturb.

    Each FILE is YAML, JSON or JSON Lines, gzipped or not; - is standard input.
    """
    from perfd.report import scenarios as report
    from perfd.scenario.load import load_scenarios
    from perfd.scenario.run import run_scenario

    scenarios = [scenario for file in files for scenario in load_scenarios(file)]
    results = []
    with connected(connect) as client:
        for scenario in scenarios:
            results.append(result := run_scenario(client, scenario))
            if not (as_json or quiet):
                report.show_result(result)
            report.show_failures(result)
    if as_json:
        print_json(report.as_json(results))
    else:
        report.show_summary(results)
    if any(result.failed_steps for result in results):
        sys.exit(CHECK_FAILED)

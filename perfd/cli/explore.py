from typing import Any

import click

from perfd.api.interleaving import parse_order
from perfd.cli.common import change_option, exit_unless, json_option, print_json, trace_option
from perfd.cli.help import Command
from perfd.errors import BadInput
from perfd.formats.changes import load_invariants
from perfd.formats.scenario.load import load_scenarios
from perfd.report import explore as report
from perfd.report.perfetto import trace_writer
from perfd.report.progress import progress
from perfd.studies import explore as search


@click.command(cls=Command, context_settings={"show_default": True})
@click.argument("file")
@click.option(
    "--bound",
    type=click.IntRange(1),
    default=2000,
    help="With more orders than this, run that many, and as many again chosen at random.",
)
@click.option("--seed", type=int, default=1, help="Picks those random orders.")
@click.option(
    "--scenario", "only", type=click.IntRange(1), metavar="N", help="Only the file's Nth scenario."
)
@click.option("--order", metavar="MOVES", help="Run just this order, such as a,b,cpu3.")
@click.option(
    "--invariant",
    "invariant_files",
    multiple=True,
    metavar="FILE.py",
    help="Also check each of its functions named invariant_*, after every move.",
)
@change_option
@trace_option
@json_option
def explore(
    file: str,
    bound: int,
    seed: int,
    only: int | None,
    order: str | None,
    invariant_files: tuple[str, ...],
    kernel: dict[str, Any],
    trace: str | None,
    as_json: bool,
) -> None:
    """Run a scenario's parallel blocks in every order, and show the shortest that fails.

    FILE may be an example's name, such as harvest: see `perfd list examples`. --trace draws
    the shortest order that fails, or else the one with the most cross-calls.
    """
    changes = kernel.get("changes")
    scenarios = dict(enumerate(load_scenarios(file, changes, races_first=True), start=1))
    if only is not None and only not in scenarios:
        raise BadInput(f"--scenario: {file} holds {len(scenarios)}")
    invariants, findings = load_invariants(invariant_files), []
    with trace_writer(trace) as tracer:
        for number in scenarios if only is None else [only]:
            with progress("orders", None) as advance:
                if order is None:
                    result = search.explore(scenarios[number], bound, seed, advance, invariants)
                else:
                    result = search.replay_order(
                        scenarios[number], parse_order(order), None, invariants
                    )
            command = report.replay_command(
                result, file, number if len(scenarios) > 1 else None, changes, invariant_files
            )
            findings.append(report.as_json(result, command))
            if not as_json:
                report.show_exploration(result, command, seed)
            if tracer is not None and (drawn := result.shortest or result.dearest):
                tracer.begin(f"{result.name}: {','.join(drawn.order)}")
                search.replay_order(scenarios[number], drawn.order, tracer.record, invariants)
    if as_json:
        print_json({"scenarios": findings})
    exit_unless(not any(each["failing"] for each in findings))

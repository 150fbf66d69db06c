"""The commands that run files of steps: scenarios, guests, and the tour of both."""

from collections.abc import Sequence
from typing import Any

import click

from perfd.api.client import LocalClient
from perfd.cli.common import (
    change_option,
    connect_option,
    connected,
    exit_unless,
    json_option,
    kernel_options,
    machine_option,
    print_json,
    report_option,
    trace_option,
)
from perfd.cli.help import Command
from perfd.cost.caveats import about_scenarios, keys_in_words
from perfd.daemon.release import refuse_first_release
from perfd.errors import BadInput, no_such
from perfd.formats.examples import describe_example, names_of, shipped
from perfd.formats.guest.load import load_guests
from perfd.formats.guest.model import Guest
from perfd.formats.machine import load_machine
from perfd.formats.scenario.load import load_scenarios
from perfd.formats.scenario.model import count_steps
from perfd.report import scenarios as scenario_report
from perfd.report import vpmu as guest_report
from perfd.report.demo import section_of
from perfd.report.document import tally
from perfd.report.machine import say_assumptions
from perfd.report.perfetto import trace_writer
from perfd.report.progress import progress
from perfd.report.terminal import paragraph, say, show
from perfd.studies.demo import designs_of, play
from perfd.workloads.guest.run import POLICIES, compare_policies
from perfd.workloads.scenario import run_scenario
from perfd_client import Client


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
    kernel: dict[str, Any],
    as_json: bool,
    report: str | None,
    trace: str | None,
    quiet: bool,
) -> None:
    """Run scenarios, and show which CPUs they disturb.

    Each FILE is YAML, JSON or JSON Lines, gzipped or not; - is standard input. It may also be an
    example's name, such as reads: see `perfd list examples`.
    """
    scenarios = [each for file in files for each in load_scenarios(file, kernel.get("changes"))]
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
                    scenario_report.show_result(result)
                scenario_report.show_failures(result)
            results += finished
    if as_json:
        print_json(scenario_report.as_json(results, caveats))
    else:
        show(tally([not each.failed_steps for each in results]))
    if report is not None:
        from perfd.report.html import write_page

        machines = (keys_in_words(each.machine) for each in scenarios)
        write_page(report, scenario_report.as_page(results, caveats, machines))
    exit_unless(not any(result.failed_steps for result in results))


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@machine_option()
@connect_option("none is needed")
@kernel_options
@trace_option
@json_option
def vpmu(
    files: tuple[str, ...],
    machine: str | None,
    connect: str | None,
    kernel: dict[str, Any],
    trace: str | None,
    as_json: bool,
) -> None:
    """Show what a guest's counters cost its host, under three kinds of vPMU.

    Each FILE is a guest's steps in YAML or JSON, or a trace of kvm_msr events as trace-cmd report
    or tracefs prints it; - is standard input. These guests ship with perfd: perf-stat,
    perf-record and overcommitted, which run in time; sampling, multiplexing, neighbours and demo.
    """
    guests, runs = guests_in(files, machine, kernel), []
    with (
        LocalClient() if connect is None else Client(connect) as client,
        trace_writer(trace) as tracer,
    ):
        if isinstance(client, Client):
            refuse_first_release(client)
        for guest in guests:
            with progress(guest.name, len(POLICIES) * guest.length) as advance:
                runs.append(compare_policies(client, guest, advance, tracer))
            if not as_json:
                show(*guest_report.costs(runs[-1]))
                say("")
            guest_report.show_failures(runs[-1])
    if as_json:
        print_json(guest_report.as_json(runs))
    else:
        show(tally([each.passed for each in runs]))
    exit_unless(all(each.passed for each in runs))


def guests_in(files: Sequence[str], machine: str | None, kernel: dict[str, Any]) -> list[Guest]:
    host = None if machine is None else load_machine(machine, kernel=kernel)
    with progress("Bytes read", None) as advance:
        return [g.with_options(kernel) for file in files for g in load_guests(file, host, advance)]


@click.command(cls=Command)
@click.argument("names", nargs=-1, metavar="[EXAMPLE]...")
def demo(names: tuple[str, ...]) -> None:
    """Answer reviewers' questions about each kernel change, with a before and an after."""
    guests = shipped("guest")
    tour = {**shipped("scenario"), "vpmu": guests["demo"]}
    known = tour | names_of("scenario", "race", "guest")
    for name in names:
        if name not in known:
            raise BadInput(no_such("example", name, tour | shipped("race") | guests))
    passed = True
    with connected(None) as client:
        for name in names or tour:
            path, designs = str(known[name]), []
            if is_guest := known[name] in guests.values():
                for guest in load_guests(path):
                    designs += designs_of(ran := compare_policies(client, guest))
                    guest_report.show_failures(ran)
                    passed &= ran.passed
            else:
                for scenario in load_scenarios(path):
                    result, design = play(client, scenario)
                    designs.append(design)
                    scenario_report.show_failures(result)
                    passed &= not result.failed_steps
            show(*section_of(describe_example(name, known[name]), designs, is_guest=is_guest))
            say("")
    paragraph(
        "A cross-call is a function that one CPU queues for another, and an IPI is the interrupt "
        "that announces it. `perfd list examples` names the files: copy one, change it, and "
        "`perfd run` it. `perfd list changes` names the kernel changes that you can switch."
    )
    exit_unless(passed)

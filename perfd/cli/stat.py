from typing import Any

import click

from perfd.api.client import LocalClient
from perfd.api.counters import assumptions_of
from perfd.cli.common import activity_options, kernel_options, machine_option
from perfd.cli.help import Command
from perfd.cost.caveats import about_machine, machine_in_words
from perfd.cost.setting import assign_activity
from perfd.errors import BadInput, quoted
from perfd.formats.machine import load_machine
from perfd.model.hardware.clock import MILLISECOND, parse_duration
from perfd.report import stat as report
from perfd.report.document import paragraphs
from perfd.report.terminal import show
from perfd.studies.stat.counting import PerfStat, plan_schedule


@click.command(cls=Command, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[sleep SECONDS]")
@click.option("-e", "--event", "events", multiple=True, metavar="EVENTS", help="Events to count.")
@click.option("-a", "--all-cpus", is_flag=True, help="Count on every CPU; implied without -C.")
@click.option("-C", "--cpu", "cpu_list", metavar="LIST", help="Count only on these CPUs.")
@click.option("-A", "--no-aggr", "per_cpu", is_flag=True, help="Print a row for each CPU.")
@click.option(
    "-I",
    "--interval-print",
    "interval_ms",
    type=click.IntRange(min=1),
    metavar="MS",
    help="Print the counts of each interval.",
)
@click.option(
    "--interval-count", type=click.IntRange(min=1), metavar="N", help="Stop after N intervals."
)
@click.option("-x", "--field-separator", "separator", metavar="SEP", help="Print separated fields.")
@click.option("-j", "--json-output", "--json", "as_json", is_flag=True, help="Print JSON lines.")
@click.option("--duration", metavar="SPAN", help="Machine time to count for, such as 10s or 500ms.")
@machine_option(default="skylake-x", show_default=True)
@kernel_options
@activity_options
def stat(
    command: tuple[str, ...],
    events: tuple[str, ...],
    all_cpus: bool,
    cpu_list: str | None,
    per_cpu: bool,
    interval_ms: int | None,
    interval_count: int | None,
    separator: str | None,
    as_json: bool,
    duration: str | None,
    machine: str,
    kernel: dict[str, Any],
    busy: str | None,
    guest: str | None,
    idle: str | None,
) -> None:
    """Count events as perf stat does, and show what that cost.

    Time is the machine's. Unless told otherwise, a run lasts 1 s, or 5 intervals with -I.
    """
    if as_json and separator is not None:
        raise BadInput("give either -x or -j, not both")
    layout = report.Layout(
        target="system wide" if all_cpus or cpu_list is None else f"CPU(s) {cpu_list}",
        per_cpu=per_cpu,
        timestamps=interval_ms is not None,
        separator=None if separator is None else report.parse_separator(separator),
        as_json=as_json,
    )
    interval_ns = None if interval_ms is None else interval_ms * MILLISECOND
    schedule = plan_schedule(_span_ns(command, duration), interval_ns, interval_count)
    loaded = load_machine(machine, kernel=kernel)
    description, statement = assign_activity(loaded.description, busy, guest, idle)
    client = LocalClient(description)
    perf = PerfStat(client, events, cpu_list, schedule)
    about = about_machine(loaded)
    said = [*(note.text for note in about if note.is_caveat), *assumptions_of(perf.counters)]
    notes = [
        machine_in_words(machine, description),
        *assumptions_of(perf.counters),
        *perf.warnings,
        *perf.refused.values(),
        *(note.text for note in about if not note.is_caveat),
        statement,
    ]
    if layout.for_programs:
        # They find the cost table at the top of standard error.
        notes = [*said, *notes]
    else:
        show(*paragraphs(said, "caveat"), stderr=True)
    report.show_counts(perf.run(), layout)
    report.show_cost(client.stats_ledger(), notes, layout)


def _span_ns(command: tuple[str, ...], duration: str | None) -> int | None:
    if not command:
        return None if duration is None else parse_duration(duration, option="--duration")
    if len(command) != 2 or command[0].rpartition("/")[2] != "sleep":
        raise BadInput(
            f"cannot run {quoted(' '.join(command))} on a modelled machine;"
            " the only command is `sleep SECONDS`, after the options"
        )
    if duration is not None:
        raise BadInput("give either --duration or sleep, not both")
    return parse_duration(command[1], default_unit="s", option="sleep")

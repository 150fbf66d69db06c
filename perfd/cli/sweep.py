import os
import sys
from functools import partial
from typing import Any

import click

from perfd.cli.common import OutputPath, exit_unless, kernel_options, machine_option
from perfd.cli.compare import DEFAULT_MACHINE, compare, policy_option
from perfd.cli.help import Command
from perfd.errors import BadInput, import_extra
from perfd.formats.agent import OVERRIDES
from perfd.report.progress import progress
from perfd.report.sweep import show_crossovers, show_sweep
from perfd.report.terminal import say
from perfd.studies.sweep import grid
from perfd.studies.sweep.curves import trace_curves
from perfd.studies.sweep.points import Point
from perfd.studies.sweep.pool import run_locally
from perfd.studies.sweep.run import Runner, Sweep
from perfd.studies.sweep.store import Store

_FROM_COMPARE = (
    *("events", "span", "costs", "busy", "guest", "idle", "containers", "container"),
    *("already", "guest_events", "caller", "isolated", "mask", "full", "switch_rate"),
    *OVERRIDES,
)
_COMPARE_AXES = ("machine", "agent", "interval", "policy")
_notify = partial(say, stderr=True)


@click.command(cls=Command)
@click.option(
    "--out",
    type=OutputPath(),
    required=True,
    help="The .csv or .jsonl file to write, or to resume.",
)
@machine_option(multiple=True)
@kernel_options
@click.option("--agent", metavar="AGENT", multiple=True, help="A shipped agent, or a file.")
@click.option(
    "--interval",
    metavar="TIME",
    multiple=True,
    help="How often it reads. By default, as the agent says.",
)
@policy_option
@click.option(
    "--explore",
    metavar="FILE",
    multiple=True,
    help="Explore this scenario, or example, with each of --seeds.",
)
@click.option("--seeds", metavar="LIST", help="For --explore, such as 1-20,99. By default 1.")
@click.option("--bound", type=click.IntRange(1), default=2000, help="As for perfd explore.")
@click.option("--soak-seeds", metavar="LIST", help="Soak a daemon under each of these.")
@click.option(
    "--duration", metavar="TIME", default="1m", show_default=True, help="How long each soak lasts."
)
@click.option("-j", "--jobs", type=click.IntRange(1), help="Processes; by default, one a CPU.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead.")
@click.option("--retry-failed", is_flag=True, help="Run the file's failed points again.")
@click.option("--prune", is_flag=True, help="Drop the file's rows that are not in this grid.")
@click.option("--chart", type=OutputPath(), help="Draw the policies' costs in a .png or .svg file.")
@click.option(
    "--cost",
    type=click.Choice(["disturbances", "isolated", "time", "sweep"]),
    default="disturbances",
    show_default=True,
    help="What the chart and the crossovers measure.",
)
@click.option(
    "--against",
    type=click.Choice(["machine", "interval", "agent"]),
    help="The chart's axis. By default, the one with most values.",
)
def sweep(out: str, chart: str | None, **given: Any) -> None:
    """Run a grid of comparisons, explorations or soaks, and write a row for each point.

    Repeat --machine, --agent, --interval and --policy to make the grid. The same command resumes
    an interrupted sweep. Most other options are those of `perfd compare`.
    """
    runner = _runner(given["scheduler"], given["jobs"])
    points = _points(given)
    if chart is not None:
        _check_chart(chart, points)
    if given["cost"] == "isolated" and given["isolated"] is None:
        raise BadInput("--cost isolated needs --isolated, to say which CPUs")
    store = Store(out)
    with store.locked():
        prune, retry, named = given["prune"], given["retry_failed"], bool(given["machine"])
        job = Sweep(points, store, prune=prune, retry=retry, names_machines=named)
        with progress("Sweeping", len(job.remaining)) as advance:
            job.run(runner, advance)
    show_sweep(job, out)
    panels = trace_curves(job.rows, given["cost"], given["against"])
    show_crossovers(panels, given["cost"])
    if chart is not None:
        from perfd.report.sweep_chart import PANELS_MAX, write_chart

        if panels:
            write_chart(chart, panels[:PANELS_MAX], given["cost"])
        else:
            _notify("There is no chart, because no comparison gave figures.")
        if len(panels) > PANELS_MAX:
            _notify(f"The chart shows the first {PANELS_MAX} of {len(panels):,} panels.")
    exit_unless(not any(row.failed for row in job.rows))


sweep.params += [each for each in compare.params if each.name in _FROM_COMPARE]


def _points(given: dict[str, Any]) -> list[Point]:
    """Build the grid, and print what was assumed about each machine."""
    if given["seeds"] is not None and not given["explore"]:
        raise BadInput("--seeds is for --explore FILE; a soak takes --soak-seeds")
    points = []
    # A change is the only kernel option that an exploration takes too.
    for_compare = given["kernel"].keys() - ({"changes"} if given["explore"] else set())
    has_caller = given["caller"] is not None  # CPU 0 is a caller too
    if for_compare or has_caller or any(given[name] for name in (*_COMPARE_AXES, *_FROM_COMPARE)):
        if not (given["agent"] or given["events"]):
            raise BadInput("a comparison needs --agent (see `perfd list agents`), or -e")
        machines = given["machine"] or [DEFAULT_MACHINE]
        axes = machines, given["agent"], given["interval"], given["policy"]
        points += grid.compare_points(*axes, given, _notify)
    for file in given["explore"]:
        seeds = [1] if given["seeds"] is None else grid.parse_seeds(given["seeds"])
        points += grid.explore_points(file, seeds, given["bound"], given["kernel"].get("changes"))
    if given["soak_seeds"] is not None:
        points += grid.soak_points(grid.parse_seeds(given["soak_seeds"]), given["duration"])
    if not points:
        raise BadInput("there is nothing to sweep: give --agent, -e, --explore or --soak-seeds")
    return points


def _runner(scheduler: str | None, jobs: int | None) -> Runner:
    if scheduler is None:
        usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        return partial(run_locally, jobs or usable or 1)
    if jobs is not None:
        raise BadInput("--jobs is for local processes; a cluster's workers set their own")
    import_extra("distributed", "dask", "--scheduler")
    from perfd.studies.sweep.cluster import run_on_cluster

    return partial(run_on_cluster, scheduler, _notify)


def _check_chart(path: str, points: list[Point]) -> None:
    if not path.lower().endswith((".png", ".svg")):
        raise BadInput.at(path, None, "a chart's name must end in .png or .svg")
    if not any(point.labels["kind"] == "compare" for point in points):
        raise BadInput("--chart draws policies, so it needs --agent or -e")
    import_extra("matplotlib", "chart", "--chart")

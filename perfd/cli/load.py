"""The commands that drive a daemon hard: for its speed, and with faults."""

import math
import threading
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from perfd.cli.common import (
    F,
    connect_option,
    exit_unless,
    json_option,
    kernel_options,
    machine_option,
    print_json,
)
from perfd.cli.help import Command
from perfd.cli.streams import on_stop_signal, unwinding_on_signal
from perfd.model.hardware.clock import SECOND, parse_duration
from perfd.report.machine import say_assumptions
from perfd.report.progress import progress
from perfd.studies.mix import fit_load, load_own
from perfd_client.load.plan import Plan, parse_mix

# Every request's latency is kept until the end.
OPERATIONS_MAX = 50_000_000
PACED_SECONDS_MAX = 86_400


def own_options(command: F) -> F:
    """The arguments of `perfd.studies.mix.load_own`."""
    scenario = click.option(
        "--scenario",
        metavar="FILE",
        help="What every connection plays, over and over, on the scenario's machine or --machine.",
    )
    return machine_option()(kernel_options(scenario(command)))


@click.command(cls=Command, context_settings={"show_default": True})
@connect_option("one is started")
@click.option(
    "-c",
    "--connections",
    type=click.IntRange(1, 1000),
    default=16,
    metavar="N",
    help="How many clients.",
)
@click.option(
    "-n",
    "--operations",
    type=click.IntRange(1),
    default=1000,
    help="Calls for each client to make.",
)
@click.option("--seed", type=int, default=1, metavar="N", help="Picks the calls.")
@click.option(
    "--mix",
    metavar="KIND=WEIGHT,...",
    default="remote=30,package=24,any=24,pause=10,local=10,vpmu=2",
    help="Weights for three kinds of read, pause cycles, _local pairs and a guest's samples.",
)
@click.option(
    "-p", "--processes", type=click.IntRange(1, 256), default=1, help="Processes to send from."
)
@click.option(
    "--rate",
    type=click.FloatRange(0.001, 1e9),
    help="Requests a second in all; by default, flat out.",
)
@own_options
@json_option
def load(
    connect: str | None,
    connections: int,
    operations: int,
    seed: int,
    mix: str,
    processes: int,
    rate: float | None,
    machine: str | None,
    kernel: dict[str, Any],
    scenario: str | None,
    as_json: bool,
) -> None:
    """Load a daemon, and count the cross-calls that read capabilities avoid.

    The load runs twice, the second time with the capabilities off. It fails unless that makes
    exactly as many more cross-calls as the first run claimed to avoid. A scenario runs once.
    """

    from perfd.daemon.process import daemon_process
    from perfd.daemon.service import allow_descriptors
    from perfd.report.load import show_load
    from perfd_client.load.run import compare

    plan, said = plan_of(connections, operations, seed, mix, machine, kernel, scenario, rate)
    plan = replace(plan, processes=processes)
    say_assumptions(said)
    allow_descriptors(connections)
    # A daemon that is not ours must be rid of the load's machine.
    with unwinding_on_signal(), ExitStack() as stack:
        comparison = compare(connect or stack.enter_context(daemon_process()).address, plan)
    if as_json:
        result = asdict(replace(comparison, plan=replace(plan, own=None)))
        del result["plan"]["own"]
        print_json({**result, "avoided_confirmed": comparison.avoided_confirmed})
    else:
        show_load(comparison)
    exit_unless(comparison.avoided_confirmed is not False)


def plan_of(
    connections: int,
    operations: int,
    seed: int,
    mix: str,
    machine: str | None,
    kernel: dict[str, Any],
    scenario: str | None,
    rate: float | None,
) -> tuple[Plan, list[str]]:
    """Turn the options of `load` into a plan, and say what had to be assumed."""

    source = click.get_current_context().get_parameter_source("mix")
    if (is_mix_given := source is not click.core.ParameterSource.DEFAULT) and scenario is not None:
        raise click.UsageError("give --mix or --scenario, not both")
    own = load_own(machine, scenario, kernel)
    _check_size(connections * max(operations, len(own.steps or ())), rate)
    try:
        plan = Plan(connections, operations, seed, parse_mix(mix), rate=rate)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--mix") from None
    plan, said = fit_load(plan, own, keep_mix=is_mix_given)
    return plan, [*own.assumptions, *said]


def _check_size(operations: int, rate: float | None) -> None:
    if operations > OPERATIONS_MAX:
        raise click.UsageError(
            f"--connections times --operations is over the limit of {OPERATIONS_MAX:,}"
        )
    if rate is None:
        return
    if math.isnan(rate):
        raise click.BadParameter("nan is not a number of requests a second", param_hint="--rate")
    if (seconds := operations / rate) > PACED_SECONDS_MAX:
        raise click.UsageError(
            f"at --rate {rate:g}, {operations:,} operations take at least {seconds / 3600:,.0f}"
            f" hours, and the limit is {PACED_SECONDS_MAX // 3600}; raise it, or lower --operations"
        )


@click.command(cls=Command, context_settings={"show_default": True})
@click.option("--duration", metavar="TIME", default="1m", help="Such as 90s or 8h.")
@click.option("--seed", type=int, default=1, help="Picks the machines, workload and faults.")
@click.option(
    "--epoch", metavar="TIME", default="5m", help="How long each machine and its journal last."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write journals and the log. By default, the temporary directory.",
)
@connect_option("one is started")
@own_options
@json_option
def soak(
    duration: str,
    seed: int,
    epoch: str,
    out: Path | None,
    connect: str | None,
    machine: str | None,
    kernel: dict[str, Any],
    scenario: str | None,
    as_json: bool,
) -> None:
    """Drive a daemon with many clients and faults, and check that nothing is lost or leaks.

    A failure keeps its journal and the daemon's log. Ctrl-C stops at the next checkpoint.
    """

    from perfd.report.soak import show_soak
    from perfd.studies.soak import run_soak
    from perfd_client.soak.driver import Plan as SoakPlan

    seconds = parse_duration(duration, option="--duration") / SECOND
    epoch_seconds = parse_duration(epoch, option="--epoch") / SECOND
    own = load_own(machine, scenario, kernel)
    say_assumptions(own.assumptions)
    plan = SoakPlan(seed, seconds, epoch_seconds, machine=own.machine, mix=own.steps)
    stop = threading.Event()
    with on_stop_signal(lambda *_: stop.set()), progress("soaking", math.ceil(seconds)) as advance:
        result = run_soak(plan, connect=connect, out=out, stop=stop, advance=advance)
    if as_json:
        print_json(asdict(result))
    else:
        show_soak(result)
    exit_unless(result.failure is None)

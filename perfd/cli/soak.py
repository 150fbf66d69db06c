import sys
from pathlib import Path
from typing import Any

import click

from perfd.cli.common import CHECK_FAILED, connect_option, json_option, print_json
from perfd.cli.help import Command
from perfd.cli.load import own_options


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
    import math
    import threading
    from dataclasses import asdict

    from perfd.cli.streams import on_stop_signal
    from perfd.model.hardware.clock import SECOND
    from perfd.model.hardware.duration import parse_duration
    from perfd.report.machine import say_assumptions
    from perfd.report.progress import progress
    from perfd.report.soak import replay_command, show_soak
    from perfd.studies.mix import load_own
    from perfd.studies.soak import run_soak
    from perfd_client.soak.driver import Plan

    seconds = parse_duration(duration, option="--duration") / SECOND
    epoch_seconds = parse_duration(epoch, option="--epoch") / SECOND
    own = load_own(machine, scenario, kernel)
    say_assumptions(own.assumptions)
    plan = Plan(seed, seconds, epoch_seconds, machine=own.machine, mix=own.steps)
    stop = threading.Event()
    with on_stop_signal(lambda *_: stop.set()), progress("soaking", math.ceil(seconds)) as advance:
        result = run_soak(plan, connect=connect, out=out, stop=stop, advance=advance)
    if as_json:
        print_json({**asdict(result), "replay": replay_command(result)})
    else:
        show_soak(result)
    if result.failure:
        sys.exit(CHECK_FAILED)

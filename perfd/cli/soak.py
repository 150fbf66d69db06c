from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from perfd.cli.common import CHECK_FAILED, json_option, print_json

if TYPE_CHECKING:
    from threading import Event


@click.command(context_settings={"show_default": True})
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
@json_option
def soak(duration: str, seed: int, epoch: str, out: Path | None, as_json: bool) -> None:
    """Drive a daemon with many clients and faults, and check that nothing is lost or leaks.

    A failure keeps its journal and the daemon's log. Ctrl-C stops at the next checkpoint.
    """
    import math
    from dataclasses import asdict

    from perfd.hardware.clock import SECOND
    from perfd.hardware.duration import parse_duration
    from perfd.report.progress import progress
    from perfd.report.soak import replay_command, show_soak
    from perfd.studies.soak import run_soak

    seconds, epoch_seconds = (parse_duration(each) / SECOND for each in (duration, epoch))
    with _stop_on_signal() as stop, progress("soaking", math.ceil(seconds)) as advance:
        result = run_soak(
            seed, seconds, epoch_seconds=epoch_seconds, out=out, stop=stop, advance=advance
        )
    if as_json:
        print_json({**asdict(result), "replay": replay_command(result)})
    else:
        show_soak(result)
    if result.failure:
        sys.exit(CHECK_FAILED)


@contextmanager
def _stop_on_signal() -> Iterator[Event]:
    """Dying of one would leave the daemon running, since it has its own process group."""
    import signal
    import threading

    stop = threading.Event()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # `nohup` must still work.
            if signal.getsignal(number) is not signal.SIG_IGN:
                before = signal.signal(number, lambda *_: stop.set())
                stack.callback(signal.signal, number, before)
        yield stop

"""The results of a soak."""

import shlex

from perfd.report.terminal import say, show_table
from perfd.studies.soak import Soak

_MIB = 2**20


def replay_command(soak: Soak) -> str | None:
    return None if soak.journal is None else shlex.join(["perfd", "journal", str(soak.journal)])


def show_soak(soak: Soak) -> None:
    epochs = f"{soak.epochs:,} epoch{'' if soak.epochs == 1 else 's'}"
    say(
        f"Seed {soak.seed}: {soak.requests:,} requests and {soak.xcalls:,} cross-calls "
        f"in {soak.seconds:,.0f} s, over {epochs}",
        "bold",
    )
    for headings, counts in ((["fault", "times"], soak.faults), (["check", "made"], soak.checks)):
        if counts:
            say("")
            show_table(headings, counts.items())
    if (start := soak.start) and (end := soak.end):
        say("")
        show_table(
            ["daemon", "start", "end"],
            [
                ("RSS (MiB)", start.rss_bytes / _MIB, end.rss_bytes / _MIB),
                ("descriptors", start.descriptors, end.descriptors),
                ("tasks", start.tasks, end.tasks),
            ],
        )
    say("")
    if soak.peak_rss_bytes:
        say(f"The highest RSS at a checkpoint was {soak.peak_rss_bytes / _MIB:,.2f} MiB.")
    if soak.failure is None:
        say(f"{'Stopped early. ' if soak.interrupted else ''}Every check held.", "green")
        return
    say(f"FAILED {soak.failure.check}: {soak.failure.detail}", "red")
    say(f"The daemon's log: {soak.log}")
    if command := replay_command(soak):
        say(f"Replay its journal: {command}")

"""The results of a soak."""

from perfd.report.document import counted
from perfd.report.terminal import paragraph, say, show_table
from perfd_client.soak.summary import Summary

_MIB = 2**20
_SLOPES = {
    "rss_bytes": ("RSS (MiB)", _MIB),
    "blocks_in_an_epoch": ("allocations, in the worst epoch", 1),
    "blocks_between_epochs": ("allocations, between epochs", 1),
}


def show_soak(soak: Summary) -> None:
    epochs = counted(soak.epochs, "epoch")
    say(
        f"Seed {soak.seed}: {soak.requests:,} requests and {soak.xcalls:,} cross-calls "
        f"in {soak.seconds:,.0f} s, over {epochs}",
        "bold",
    )
    for headings, counts in (
        (["machine", "epochs"], soak.machines),
        (["work", "times"], soak.work),
        (["fault", "times"], soak.faults),
        (["check", "made"], soak.checks),
        (["refused, though the scenario does not expect it", "times"], soak.refusals),
    ):
        if counts:
            say("")
            show_table(headings, sorted(counts.items()))
    if (start := soak.start) and (end := soak.end):
        say("")
        rows = [
            ("RSS (MiB)", start.rss_bytes / _MIB, end.rss_bytes / _MIB),
            ("Python's allocations", start.blocks, end.blocks),
            ("descriptors", start.descriptors, end.descriptors),
            ("tasks", start.tasks, end.tasks),
        ]
        show_table(["daemon", "start", "end"], [row for row in rows if row[1]])
    slopes = [
        (label, round(slope / unit, 2))
        for key, (label, unit) in _SLOPES.items()
        if (slope := soak.slopes[key]) is not None
    ]
    if slopes:
        say("")
        show_table(["growth", "in a million requests"], slopes)
    say("")
    if soak.peak_rss_bytes:
        say(f"The highest RSS at a checkpoint was {soak.peak_rss_bytes / _MIB:,.2f} MiB.")
    for sentence in soak.left_out:
        paragraph(sentence)
    if soak.failure is None:
        say(f"{'Stopped early. ' if soak.interrupted else ''}Every check held.", "green")
        return
    say(f"FAILED {soak.failure.check}: {soak.failure.detail}", "red")
    if soak.log is not None:
        say(f"The daemon's log: {soak.log}")
    if soak.replay is not None:
        say(f"Replay its journal: {soak.replay}")

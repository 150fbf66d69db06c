"""What replaying a journal showed."""

from typing import Any

from perfd.formats.journal import Replay, look
from perfd.report.ledger import per_cpu
from perfd.report.terminal import say, show


def summarize(replay: Replay) -> dict[str, Any]:
    return {
        "machine": replay.header.name,
        "release": replay.header.release,
        "records": replay.records,
        "calls": replay.calls,
        "cut_short": replay.cut_short,
        "write_failed": replay.header.failed,
        "difference": replay.difference,
        "new_causes": sorted(replay.judge.new_causes),
        "violations": look(replay.machine, "machine.check")["violations"],
        "stats": look(replay.machine, "stats.get"),
        "ledger": look(replay.machine, "stats.ledger"),
    }


def show_summary(summary: dict[str, Any]) -> None:
    name = summary["machine"] or "a private machine"
    title = f"{name}: {summary['calls']:,} calls in {summary['records']:,} records"
    show(*per_cpu(title, summary["ledger"], len(summary["stats"]["cpus"])))
    if summary["cut_short"]:
        say("The last record was cut short, and is left out.")
    if summary["write_failed"]:
        say("The daemon could not write this journal to its end: later calls are missing.", "red")
    if summary["new_causes"]:
        say(
            f"Not compared, since this journal of perfd {summary['release']} has no ledger rows "
            f"of their kind: {', '.join(summary['new_causes'])}.",
            "yellow",
        )
    for violation in summary["violations"]:
        say(f"At the end, {violation}.", "red")
    if summary["difference"]:
        say(f"The replay differs: {summary['difference']}", "red")
    elif not summary["write_failed"]:
        say("Every reply is as recorded.", "green")

"""What replaying a journal showed."""

from typing import Any

import msgspec

from perfd.api import direct
from perfd.api.journal import Replay
from perfd.report.ledger import show_per_cpu
from perfd.report.terminal import say


def summarize(replay: Replay) -> dict[str, Any]:
    def look(method: str) -> Any:
        # No mailbox is served, so calls that were under way at the end stay so.
        return msgspec.to_builtins(direct.start(replay.machine, method, {}).result)

    return {
        "machine": replay.name,
        "records": replay.records,
        "calls": replay.calls,
        "cut_short": replay.cut_short,
        "difference": replay.difference,
        "violations": look("machine.check")["violations"],
        "stats": look("stats.get"),
        "ledger": look("stats.ledger"),
    }


def show_summary(summary: dict[str, Any]) -> None:
    name = summary["machine"] or "a private machine"
    say(f"{name}: {summary['calls']:,} calls in {summary['records']:,} records", "bold")
    show_per_cpu(summary["ledger"], len(summary["stats"]["cpus"]))
    if summary["cut_short"]:
        say("The last record was cut short, and is left out.")
    for violation in summary["violations"]:
        say(f"At the end, {violation}.", "red")
    if summary["difference"]:
        say(f"The replay differs: {summary['difference']}", "red")
    else:
        say("Every reply is as recorded.", "green")

"""A sweep's summary, and its crossovers in words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from perfd.report.document import paragraphs
from perfd.report.terminal import say, show
from perfd.studies.sweep.curves import COST_NAMES, Cost, Curves
from perfd.studies.sweep.points import ASSUMED, RELEASE, Row
from perfd.studies.sweep.run import Sweep

_FAILURES_SHOWN_MAX = 10


def show_sweep(sweep: Sweep, file: str) -> None:
    rows = sweep.rows
    statuses = Counter(row.status for row in rows)
    tally = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    reused = len(sweep.reused)
    say(f"{file}: {tally}. Ran {len(rows) - reused:,}, and kept {reused:,} from before.", "bold")
    if sweep.pruned:
        say(f"Rows dropped, as not in this grid: {sweep.pruned:,}.")
    if others := sorted({row.release for row in rows} - {RELEASE}):
        say(f"Some rows are from {', '.join(others)}. A new --out runs them under {RELEASE}.")
    for agent, count in Counter(row.agent for row in sweep.outdated).items():
        say(
            f"The shipped agent {agent} has changed. Rows kept from the earlier one: {count:,}. "
            "A new --out runs them with today's.",
            "yellow",
        )
    assumed = (row.detail.partition(ASSUMED)[2] for row in rows if row.status == "ok")
    said = [f"In some rows: {sentences}" for sentences in assumed if sentences]
    said += [
        f"An earlier release read {row.machine} as another machine. Its rows are kept, and are "
        "taken to have had the same files and options. A new --out runs them again."
        for row in sweep.reread
    ]
    show(*paragraphs(said), stderr=True)
    failures = [row for row in rows if row.failed]
    for row in failures[:_FAILURES_SHOWN_MAX]:
        say(f"{_name(row)}: {row.detail}", "red", stderr=True)
    if (hidden := len(failures) - _FAILURES_SHOWN_MAX) > 0:
        say(f"And {hidden:,} more.", "red", stderr=True)


def _name(row: Row) -> str:
    seed = "" if row.seed is None else f"{row.kind} seed {row.seed}"
    labels = (row.machine, row.agent, row.interval, row.policy, row.scenario, seed)
    return ", ".join(filter(None, labels))


def show_crossovers(panels: Sequence[Curves], cost: Cost) -> None:
    for curves in panels:
        if len(curves.places) > 1 and len(curves.samples) > 1:
            say(f"{curves.title}, by {COST_NAMES[cost]}:")
            for sentence in list(_sentences(curves)) or ["No policy overtakes another."]:
                say(f"  {sentence}")


def _sentences(curves: Curves) -> Iterator[str]:
    for winner, loser, before, after in curves.crossovers():
        caveat = ", but collects less" if curves.samples[winner][after].collects_less else ""
        yield (
            f"{winner} overtakes {loser} between {curves.places[before]} "
            f"and {curves.places[after]}{caveat}."
        )

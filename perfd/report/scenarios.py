"""The results of scenarios."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from perfd.cost.causes import cause_name
from perfd.report.document import Document, Panel, Text, paragraphs
from perfd.report.ledger import disturbances, per_cpu
from perfd.report.terminal import say, show
from perfd.workloads.scenario import ScenarioRun

_FAILURES_ON_PAGE_MAX = 3
_NAMES_IN_VERDICT_MAX = 3
_MACHINES_NAMED_MAX = 4


def show_failures(result: ScenarioRun) -> None:
    for sentence in result.assumptions:
        say(f"{result.name}: {sentence}", "yellow", stderr=True)
    for failure in result.failures:
        say(f"{failure} (in {result.name})", "red", stderr=True)
    unshown = result.failed_steps - len(result.failures)
    if unshown > 0:
        say(f"… and {unshown:,} more failed steps in {result.name}", "red", stderr=True)
    if result.untraced:
        say(
            f"{result.name}: the trace lacks {result.untraced:,} disturbances, which came faster "
            "than they could be sent; the counts include them",
            "yellow",
            stderr=True,
        )


def show_result(result: ScenarioRun) -> None:
    verdict = f"{result.failed_steps:,} FAILED" if result.failed_steps else "passed"
    title = f"{result.name}: {result.steps:,} steps, {verdict}"
    if result.ledger is None or result.cpus is None:
        show(Text(title, "heading"))
    else:
        show(*per_cpu(title, result.ledger, len(result.cpus)))
    say("")


def as_json(results: Sequence[ScenarioRun], caveats: Sequence[str]) -> dict[str, Any]:
    failed = sum(bool(result.failed_steps) for result in results)
    return {
        "caveats": _with_stand_ins(caveats, results),
        "passed": len(results) - failed,
        "failed": failed,
        "scenarios": [{"passed": not each.failed_steps, **asdict(each)} for each in results],
    }


def _with_stand_ins(caveats: Sequence[str], results: Sequence[ScenarioRun]) -> list[str]:
    return list(dict.fromkeys([*caveats, *(line for each in results for line in each.assumptions)]))


def as_page(
    results: Sequence[ScenarioRun], caveats: Sequence[str], machines: Iterable[str]
) -> Document:
    """Build the HTML report's document. `machines` has each scenario's machine, in words."""
    named = list(dict.fromkeys(machines))
    panels = [
        Panel(each.name, each.cpus, each.ledger, warnings=_warnings(each))
        for each in results
        if each.cpus is not None and each.ledger is not None
    ]
    verdict = [_disturbance(panels)] if panels else []
    if ended := [each.name for each in results if each.cpus is None]:
        verdict.append(f"Not shown, since the machine was destroyed: {_some(ended)}.")
    files = list(dict.fromkeys(each.file for each in results))
    verdict.append(
        " ".join(named[:_MACHINES_NAMED_MAX]) + " And more." * bool(named[_MACHINES_NAMED_MAX:])
    )
    said = _with_stand_ins(caveats, results)
    return Document(
        f"perfd run {_some(files)}",
        [_headline(results), *paragraphs(verdict), *paragraphs(said, "caveat")],
        paragraphs(["Figures start at a scenario's last stats.reset, if it has one."]),
        panels,
    )


def _headline(results: Sequence[ScenarioRun]) -> Text:
    if failed := [each.name for each in results if each.failed_steps]:
        return Text(f"Fail: steps of {_some(failed)} are not as expected.", "bad")
    return Text(f"Pass: each step of {_some([r.name for r in results])} is as expected.", "good")


def _disturbance(panels: Sequence[Panel]) -> str:
    worst = max(panels, key=lambda panel: panel.ledger["total"]["disturbances"])
    causes, cpus = disturbances(worst.ledger, "cause"), disturbances(worst.ledger, "cpu")
    if not causes:
        return "No CPU was disturbed."
    cause, count = causes.most_common(1)[0]
    who = "It disturbed" if len(panels) == 1 else f"“{worst.name}” disturbed most:"
    times = "once" if causes.total() == 1 else f"{causes.total():,} times in all"
    return (
        f"{who} {len(cpus):,} of {len(worst.cpus):,} CPUs, {times}. "
        f"The main cause was {cause_name(cause)} ({count:,})."
    )


def _warnings(result: ScenarioRun) -> list[str]:
    warnings = [str(failure) for failure in result.failures[:_FAILURES_ON_PAGE_MAX]]
    if result.failed_steps > len(warnings):
        warnings.append(f"{result.failed_steps:,} steps failed in all")
    return warnings


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_IN_VERDICT_MAX
    return ", ".join(names[:_NAMES_IN_VERDICT_MAX]) + (f" and {more:,} more" if more > 0 else "")

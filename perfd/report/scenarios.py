"""The results of scenarios."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from perfd.report.ledger import show_per_cpu, show_side_by_side
from perfd.report.terminal import paragraph, say
from perfd.scenario.examples import Example
from perfd.scenario.run import Result


def show_failures(result: Result) -> None:
    for failure in result.failures:
        say(f"{failure} (in {result.name})", "red", stderr=True)
    unshown = result.failed_steps - len(result.failures)
    if unshown > 0:
        say(f"… and {unshown:,} more failed steps in {result.name}", "red", stderr=True)


def show_result(result: Result) -> None:
    verdict = f"{result.failed_steps:,} FAILED" if result.failed_steps else "passed"
    say(f"{result.name}: {result.steps:,} steps, {verdict}", "bold")
    if result.ledger is not None and result.stats is not None:
        show_per_cpu(result.ledger, len(result.stats["cpus"]))
    say("")


def show_summary(results: Sequence[Result]) -> None:
    failed = sum(bool(result.failed_steps) for result in results)
    say(f"{len(results) - failed:,} passed, {failed:,} failed", "red" if failed else "green")


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    failed = sum(bool(result.failed_steps) for result in results)
    return {
        "passed": len(results) - failed,
        "failed": failed,
        "scenarios": [{"passed": not each.failed_steps, **asdict(each)} for each in results],
    }


def show_example(example: Example, results: Sequence[Result]) -> None:
    say(example.title, "bold")
    show_side_by_side("", [(each.name, each.ledger["total"]) for each in results if each.ledger])
    paragraph(example.lesson)
    say("")

"""Running a scenario through a client, and holding the replies against what it expects."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from perfd.errors import BadInput
from perfd.scenario.model import Scenario, Step, unfold
from perfd_client import Client, PerfdError
from perfd_client.shapes import LedgerView, Stats
from perfd_client.wire import Reply

FAILURES_KEPT_MAX = 20
_STEPS_IN_FLIGHT = 512


@dataclass(frozen=True)
class Failure:
    file: str
    line: int | None
    step: str
    method: str
    variables: dict[str, int]
    field: str
    expected: Any
    actual: Any

    def __str__(self) -> str:
        where = "".join(f", {name}={value}" for name, value in self.variables.items())
        expected, actual = (
            json.dumps(value, ensure_ascii=False, default=str)
            for value in (self.expected, self.actual)
        )
        if self.field == "error":
            expected, actual = self.expected or "success", self.actual or "success"
        return (
            f"{self.file}:{self.line}: step {self.step} ({self.method}{where}): "
            f"{self.field}: expected {expected}, got {actual}"
        )


@dataclass
class Result:
    name: str
    file: str
    steps: int = 0
    failed_steps: int = 0
    #: The first few.
    failures: list[Failure] = field(default_factory=list)
    #: These two are None if the scenario ended its own machine.
    stats: Stats | None = None
    ledger: LedgerView | None = None


def run_scenario(
    client: Client, scenario: Scenario, on_progress: Callable[[int], None] = lambda steps: None
) -> Result:
    result = Result(scenario.name, scenario.source)
    try:
        client.call("machine.create", **scenario.machine)
    except PerfdError as error:
        raise BadInput.at(scenario.source, scenario.line, f"machine: {error}") from None
    steps = unfold(scenario.steps, {})
    while batch := list(islice(steps, _STEPS_IN_FLIGHT)):
        outcomes = client.pipeline((step.method, step.arguments) for step in batch)
        for step, outcome in zip(batch, outcomes, strict=True):
            failures = judge(scenario.source, step, outcome)
            result.failed_steps += bool(failures)
            result.failures += failures[: FAILURES_KEPT_MAX - len(result.failures)]
        result.steps += len(batch)
        on_progress(len(batch))
    try:
        result.stats, result.ledger = client.stats_get(), client.stats_ledger()
    except PerfdError as error:
        if error.code != "ENODEV":
            raise
    return result


def judge(source: str, step: Step, outcome: Reply | PerfdError) -> list[Failure]:
    differences: list[tuple[str, Any, Any]]
    wanted_error = step.expect.get("error")
    if isinstance(outcome, PerfdError):
        differences = (
            [] if outcome.code == wanted_error else [("error", wanted_error, str(outcome))]
        )
    elif wanted_error is not None:
        differences = [("error", wanted_error, None)]
    else:
        differences = list(_differences("", step.expect, outcome))
    return [
        Failure(source, step.line, step.position, step.method, dict(step.bindings), *difference)
        for difference in differences
    ]


def _differences(path: str, expected: Any, actual: Any) -> Iterator[tuple[str, Any, Any]]:
    """A map need only have the keys that are expected; anything else must be equal."""
    if expected == actual:
        return
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            inner = f"{path}.{key}" if path else str(key)
            if key in actual:
                yield from _differences(inner, value, actual[key])
            else:
                yield inner, value, "no such field"
    elif (
        isinstance(expected, list)
        and isinstance(actual, list)
        and len(expected) == len(actual)
        and all(isinstance(each, dict) for each in expected)
    ):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from _differences(f"{path}[{index}]", *pair)
    else:
        yield path, expected, actual

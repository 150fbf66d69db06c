"""Running a scenario through a client, and holding the replies against what it expects."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from perfd.cost.transcript import Listener
from perfd.errors import BadInput
from perfd.formats.expected import differences
from perfd.formats.scenario.model import Scenario, Step, unfold
from perfd.workloads.tracing import Tracer, hand_on
from perfd_client import Client, PerfdError
from perfd_client.shapes import CpuInfo, LedgerView, Stats
from perfd_client.wire import Call, Reply

FAILURES_KEPT_MAX = 20
_STEPS_IN_FLIGHT = 512
# A step can disturb every CPU, and the daemon drops notices beyond about 10,000 unread.
_NOTICES_IN_FLIGHT = 4096
_SUBSCRIBE: Call = ("machine.subscribe", {"topics": ["timeline"]})
_ENDS_SUBSCRIPTION = ("machine.create", "machine.subscribe", "machine.use")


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
class ScenarioRun:
    name: str
    file: str
    steps: int = 0
    failed_steps: int = 0
    #: The first few.
    failures: list[Failure] = field(default_factory=list)
    #: These three are None if the scenario ended its own machine.
    stats: Stats | None = None
    ledger: LedgerView | None = None
    cpus: list[CpuInfo] | None = None
    #: Disturbances that came too fast to reach the tracer. The ledger still counts them.
    untraced: int = 0
    #: What replies said was guessed, each once.
    assumptions: list[str] = field(default_factory=list)


def run_scenario(
    client: Client,
    scenario: Scenario,
    on_progress: Callable[[int], None] = lambda steps: None,
    tracer: Tracer | None = None,
    hear: Listener | None = None,
) -> ScenarioRun:
    result = ScenarioRun(scenario.name, scenario.source)
    try:
        cpu_count = client.call("machine.create", **scenario.machine)["cpus"]
    except PerfdError as error:
        raise BadInput.at(scenario.source, scenario.line, f"machine: {error}") from None
    in_flight = _STEPS_IN_FLIGHT
    if tracer is not None:
        tracer.begin(scenario.name, cpu_count)
        client.pipeline([_SUBSCRIBE])
        in_flight = max(1, _NOTICES_IN_FLIGHT // max(cpu_count, 8))
    steps = unfold(scenario.steps, {})
    assumed: dict[str, None] = {}
    while batch := list(islice(steps, in_flight)):
        outcomes = _send(client, batch, stay_subscribed=tracer is not None)
        result.untraced += _forward_notices(client, tracer)
        for step, outcome in zip(batch, outcomes, strict=True):
            failures = judge(scenario.source, step, outcome)
            if hear is not None:
                answer = {"error": str(outcome)} if isinstance(outcome, PerfdError) else outcome
                hear(f"{scenario.source}:{step.line}", step.method, answer, not failures)
            if step.lanes or step.method == "event.open":
                assumed.update(dict.fromkeys(assumed_in(outcome)))
            result.failed_steps += bool(failures)
            result.failures += failures[: FAILURES_KEPT_MAX - len(result.failures)]
        result.steps += len(batch)
        on_progress(len(batch))
    result.assumptions = list(assumed)
    try:
        result.stats, result.ledger = client.stats_get(), client.stats_ledger()
        result.cpus = client.machine_info()["cpus"]
    except PerfdError as error:
        if error.code != "ENODEV":
            raise
    # A `missed` notice can follow the last step's reply.
    result.untraced += _forward_notices(client, tracer)
    return result


def assumed_in(outcome: Reply | PerfdError) -> Iterator[str]:
    if not isinstance(outcome, PerfdError):
        yield from outcome.get("assumptions", ())
        for lane in outcome.get("outcomes", ()):
            for end in lane:
                yield from assumed_in(end.get("reply", {}))


def _send(client: Client, batch: list[Step], *, stay_subscribed: bool) -> list[Reply | PerfdError]:
    calls: list[Call] = []
    places = []
    for step in batch:
        places.append(len(calls))
        calls.append((step.method, step.arguments))
        if stay_subscribed and step.method in _ENDS_SUBSCRIPTION:
            calls.append(_SUBSCRIBE)
    outcomes = client.pipeline(calls)
    return [outcomes[place] for place in places]


def _forward_notices(client: Client, tracer: Tracer | None) -> int:
    """Hand on the spans that have arrived, and return how many were dropped on the way."""
    return 0 if tracer is None else hand_on(client.take_notifications(), tracer.record)


def judge(source: str, step: Step, outcome: Reply | PerfdError) -> list[Failure]:
    unmet = []
    if (choices := step.expect.get("one_of")) is None:
        unmet = _unmet(step.expect, outcome)
    elif all(_unmet(each, outcome) for each in choices):
        got = {"error": str(outcome)} if isinstance(outcome, PerfdError) else outcome
        unmet = [("one_of", choices, got)]
    where = source, step.line, step.position, step.method, dict(step.bindings)
    failures = [Failure(*where, *difference) for difference in unmet]
    if step.lanes and not isinstance(outcome, PerfdError):
        for lane, ends in zip(step.lanes, outcome["outcomes"], strict=True):
            for call, end in zip(lane, ends, strict=True):
                reply = PerfdError(end["error"]) if "error" in end else end["reply"]
                failures += judge(source, call, reply)
    return failures


def _unmet(expect: dict[str, Any], outcome: Reply | PerfdError) -> list[tuple[str, Any, Any]]:
    wanted_error = expect.get("error")
    if isinstance(outcome, PerfdError):
        return [] if outcome.code == wanted_error else [("error", wanted_error, str(outcome))]
    if wanted_error is not None:
        return [("error", wanted_error, None)]
    return list(differences(expect, outcome))

"""One run of a scenario in process, with somebody choosing each move of its parallel blocks."""

from dataclasses import dataclass, field

from perfd.api import find_method
from perfd.api.client import LocalClient, outcome_of
from perfd.api.interleaving import Chooser, LaneCall, Move
from perfd.api.lost_updates import LostUpdates
from perfd.cost.caveats import described_by
from perfd.errors import BadInput, Refusal
from perfd.formats.scenario.model import Scenario, Step, unfold
from perfd.model.hardware.span import OnSpan
from perfd.model.machine.checking import check
from perfd.workloads.scenario import assumed_in, judge


@dataclass
class Run:
    """It ends at its first problem."""

    order: list[Move] = field(default_factory=list)
    #: What each move did.
    story: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    #: Those of the calls in parallel blocks.
    xcalls: int = 0


class Player:
    def __init__(self, scenario: Scenario) -> None:
        self._source = scenario.source
        self._description = described_by(scenario.machine)
        #: What the replies of any order have said was guessed.
        self.assumptions: dict[str, None] = {}
        steps = list(unfold(scenario.steps, {}))
        if not any(step.lanes for step in steps):
            raise BadInput.at(
                scenario.source, scenario.line, "there is no parallel block to explore"
            )
        self._steps = [
            (step, [[self._prepare(call) for call in lane] for lane in step.lanes or [[step]]])
            for step in steps
        ]

    def _prepare(self, step: Step) -> LaneCall:
        try:
            method = find_method(step.method)
            if method.handler is None:
                raise Refusal("EINVAL", f"{step.method} needs a daemon, so it cannot be explored")
            return LaneCall(method, check(step.arguments, method.arguments))
        except Refusal as refusal:
            problem = f"step {step.position}: {refusal.message}"
            raise BadInput.at(self._source, step.line, problem) from None

    def play(self, choose: Chooser, on_span: OnSpan | None = None) -> Run:
        client, lost, run = LocalClient(self._description), LostUpdates(), Run()
        if on_span is not None:
            client.timeline.watch(on_span)
        for step, calls in self._steps:
            # A step outside a block is a block of one lane, with nothing to choose.
            lanes, interleaving = step.lanes or [[step]], client.interleave(calls)
            interleaving.on_start = lambda lane, request: lost.started(request)
            for move in interleaving.run(choose if step.lanes else lambda moves: moves[0]):
                deadlock, ended = interleaving.deadlock, interleaving.collect()
                if deadlock is not None and step.expect.get("error") != "EDEADLK":
                    run.problems.append(f"step {step.position}: {deadlock.message}")
                for lane, request in ended:
                    lost.ended(lane if step.lanes else -1, request)
                    run.xcalls += len(request.xcalls) if step.lanes else 0
                    if deadlock is None:
                        call = lanes[lane][len(interleaving.requests[lane]) - 1]
                        outcome = outcome_of(request)
                        run.problems += map(str, judge(self._source, call, outcome))
                        self.assumptions |= dict.fromkeys(assumed_in(outcome))
                if move and step.lanes:
                    run.order.append(move)
                    run.story.append(interleaving.narrate(move, ended))
                # The set-up is the same in every order, so it is checked with the first move.
                if move and run.order:
                    run.problems += [*lost.found(), *client.peek("machine.check")["violations"]]
                if run.problems:
                    return run
        return run

"""Every order that a scenario's parallel blocks can run in.

Generators cannot be copied, so each order is run from the start.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from statistics import median_low

from perfd.api import find_method
from perfd.api.client import LocalClient, outcome_of
from perfd.api.history import History, note_end, note_start
from perfd.api.interleaving import Chooser, LaneCall, LostUpdates, Move, lane_name
from perfd.api.request import Request
from perfd.cost.caveats import about_scenarios, described_by
from perfd.errors import BadInput, Refusal, described
from perfd.formats.scenario.model import Scenario, Step, unfold
from perfd.model.hardware.ledger import OnSpan
from perfd.model.machine.checking import check
from perfd.workloads.scenario import assumed_in, judge

#: By name. Each raises `AssertionError`, or returns False, if it is broken.
Invariants = Mapping[str, Callable[[History], object]]


@dataclass
class Run:
    """It ends at its first problem."""

    order: list[Move] = field(default_factory=list)
    #: What each move did.
    story: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    #: Those of the calls in parallel blocks.
    xcalls: int = 0


def _broken(invariants: Invariants, history: History) -> Iterator[str]:
    for name, invariant in invariants.items():
        try:
            if invariant(history) is False:
                yield f"{name} is broken"
        except AssertionError as error:
            yield f"{name} is broken" + f": {error}" * bool(error.args)
        except (Exception, SystemExit) as error:
            raise BadInput(f"{name} raised {described(error)}") from None


class Player:
    def __init__(self, scenario: Scenario, invariants: Invariants | None = None) -> None:
        self._invariants = invariants or {}
        self._source = scenario.source
        self._description = described_by(scenario.machine)
        #: What its machine leaves open, and what the replies of any order have said was guessed.
        self.assumptions = dict.fromkeys(about_scenarios([scenario]))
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
        history = client.history()

        def started(is_block: bool, lane: int, request: Request) -> None:
            lost.started(request)
            note_start(history, request, lane_name(lane) if is_block else None)

        if on_span is not None:
            client.timeline.watch(on_span)
        for step, calls in self._steps:
            # A step outside a block is a block of one lane, with nothing to choose.
            lanes, interleaving = step.lanes or [[step]], client.interleave(calls)
            interleaving.on_start = partial(started, bool(step.lanes))
            for move in interleaving.run(choose if step.lanes else lambda moves: moves[0]):
                deadlock, ended = interleaving.deadlock, interleaving.collect()
                if deadlock is not None and step.expect.get("error") != "EDEADLK":
                    run.problems.append(f"step {step.position}: {deadlock.message}")
                for lane, request in ended:
                    lost.ended(lane if step.lanes else -1, request)
                    if self._invariants:
                        note_end(history, request)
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
                    run.problems += _broken(self._invariants, history)
                if run.problems:
                    return run
        return run


ORDERS_MAX = 1_000_000
_PROBES = 15


def check_bound(player: Player, bound: int) -> None:
    """Refuse a bound that is over the limit, unless the scenario has fewer orders than that."""
    if bound > ORDERS_MAX and (orders := _estimate_orders(player)) > ORDERS_MAX:
        raise BadInput(
            f"this scenario has some 10^{math.log10(orders):.0f} orders or more,"
            f" so --bound may be at most {ORDERS_MAX:,}"
        )


def _estimate_orders(player: Player) -> int:
    """Knuth's estimate: the product of the choices on a random path. The median errs low."""
    chance = random.Random(0)
    products: list[int] = []

    def choose(moves: Sequence[Move]) -> Move:
        products[-1] *= len(moves)
        return chance.choice(moves)

    for _ in range(_PROBES):
        products.append(1)
        player.play(choose)
    return median_low(products)


@dataclass
class Exploration:
    name: str
    orders: int = 0
    failing: int = 0
    #: False if there were more than the bound, and a seeded sample was run as well.
    exhaustive: bool = True
    shortest: Run | None = None
    #: By cross-calls. A failing order stops early, so these are among those that pass.
    cheapest: Run | None = None
    dearest: Run | None = None
    assumptions: list[str] = field(default_factory=list)

    def note(self, run: Run) -> None:
        self.orders += 1
        if run.problems:
            self.failing += 1
            if self.shortest is None or _length(run) < _length(self.shortest):
                self.shortest = run
            return
        if self.cheapest is None or run.xcalls < self.cheapest.xcalls:
            self.cheapest = run
        if self.dearest is None or run.xcalls > self.dearest.xcalls:
            self.dearest = run


def _length(run: Run) -> tuple[int, int]:
    """Of two orders as long, the one that changes hands less is easier to follow."""
    return len(run.order), sum(one != other for one, other in pairwise(run.order))


def _every_order(player: Player) -> Iterator[Run]:
    """Depth first. `path` holds, for each move, the choices that have not been tried past it."""
    path: list[list[Move]] = []
    depth = 0

    def choose(moves: Sequence[Move]) -> Move:
        nonlocal depth
        if depth == len(path):
            path.append(list(moves))
        depth += 1
        return path[depth - 1][0]

    while True:
        depth = 0
        yield player.play(choose)
        while path and len(path[-1]) == 1:
            path.pop()
        if not path:
            return
        del path[-1][0]


def explore(
    scenario: Scenario,
    bound: int,
    seed: int,
    on_progress: Callable[[], None] = lambda: None,
    invariants: Invariants | None = None,
) -> Exploration:
    player, result = Player(scenario, invariants), Exploration(scenario.name)
    check_bound(player, bound)
    for run in _every_order(player):
        if result.orders == bound:
            result.exhaustive = False
            break
        result.note(run)
        on_progress()
    chance = random.Random(seed)
    # The first orders of a depth-first search all begin alike.
    for _ in range(0 if result.exhaustive else bound):
        result.note(player.play(chance.choice))
        on_progress()
    result.assumptions = list(player.assumptions)
    return result


def replay_order(
    scenario: Scenario,
    order: Sequence[Move],
    on_span: OnSpan | None = None,
    invariants: Invariants | None = None,
) -> Exploration:
    """Make these moves, and then the default ones."""
    wanted = iter(enumerate(order, start=1))

    def choose(moves: Sequence[Move]) -> Move:
        number, move = next(wanted, (0, moves[0]))
        if move not in moves:
            raise BadInput(f"--order: move {number} cannot be {move} (choices: {', '.join(moves)})")
        return move

    player, result = Player(scenario, invariants), Exploration(scenario.name, exhaustive=False)
    result.note(run := player.play(choose, on_span))
    result.assumptions = list(player.assumptions)
    # A run that fails stops early.
    if not run.problems and len(order) > (made := len(run.order)):
        result.assumptions.append(
            f"--order has {len(order)} moves, but all is over after {made}. The rest were not made."
        )
    return result

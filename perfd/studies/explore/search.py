"""Trying orders. Generators cannot be copied, so each order is run from the start."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from perfd.api.interleaving import Move
from perfd.cost.caveats import about_scenarios
from perfd.errors import BadInput
from perfd.formats.scenario.model import Scenario
from perfd.model.hardware.span import OnSpan
from perfd.studies.explore.play import Player, Run
from perfd.studies.explore.size import check_bound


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
) -> Exploration:
    player, result = Player(scenario), Exploration(scenario.name)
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
    result.assumptions = [*about_scenarios([scenario]), *player.assumptions]
    return result


def replay_order(
    scenario: Scenario, order: Sequence[Move], on_span: OnSpan | None = None
) -> Exploration:
    """Make these moves, and then the default ones."""
    wanted = iter(enumerate(order, start=1))

    def choose(moves: Sequence[Move]) -> Move:
        number, move = next(wanted, (0, moves[0]))
        if move not in moves:
            raise BadInput(f"--order: move {number} cannot be {move} (choices: {', '.join(moves)})")
        return move

    player, result = Player(scenario), Exploration(scenario.name, exhaustive=False)
    result.note(run := player.play(choose, on_span))
    result.assumptions = [*about_scenarios([scenario]), *player.assumptions]
    # A run that fails stops early.
    if not run.problems and len(order) > (made := len(run.order)):
        result.assumptions.append(
            f"--order has {len(order)} moves, but all is over after {made}. The rest were not made."
        )
    return result

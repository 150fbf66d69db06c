"""Each policy's cost along one axis of the grid, and where one policy overtakes another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Literal, NamedTuple

from perfd.cost.result import Collected
from perfd.model.hardware.clock import MICROSECOND, SECOND
from perfd.studies.sweep.points import Row

Axis = Literal["machine", "interval", "agent"]
Cost = Literal["disturbances", "isolated", "time", "sweep"]

AXES: tuple[Axis, ...] = ("machine", "interval", "agent")
COST_NAMES: dict[Cost, str] = {
    "disturbances": "disturbances a second",
    "isolated": "disturbances of isolated CPUs a second",
    "time": "µs taken from other CPUs a second (estimated)",
    "sweep": "µs for one sweep (estimated)",
}


class Sample(NamedTuple):
    cost: float
    collects_less: bool


class Crossover(NamedTuple):
    """`loser` costs less at the place `before`, and `winner` at `after`. Between, they tie."""

    winner: str
    loser: str
    before: int
    after: int


@dataclass(frozen=True)
class Curves:
    axis: Axis
    #: The values of the other axes, which are held still.
    title: str
    places: list[str]
    #: Policy → index in `places` → its sample, if it has one there.
    samples: dict[str, dict[int, Sample]]

    def crossovers(self) -> Iterator[Crossover]:
        for (one, ones), (other, others) in combinations(self.samples.items(), 2):
            leads = [
                (place, ones[place].cost < others[place].cost)
                for place in sorted(ones.keys() & others.keys())
                if ones[place].cost != others[place].cost
            ]
            for (before, led), (after, leading) in pairwise(leads):
                if led != leading:
                    winner, loser = (one, other) if leading else (other, one)
                    yield Crossover(winner, loser, before, after)


def trace_curves(rows: Sequence[Row], cost: Cost, axis: Axis | None = None) -> list[Curves]:
    """A set of curves for each combination of the other axes. By default, along the longest."""
    rows = [row for row in rows if row.kind == "compare" and row.status == "ok"]
    along = axis or max(AXES, key=lambda each: len({getattr(row, each) for row in rows}))
    panels: defaultdict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in rows:
        panels[tuple(getattr(row, each) for each in AXES if each != along)].append(row)
    return [
        _curves(members, cost, along, ", ".join(filter(None, held)))
        for held, members in panels.items()
    ]


def _curves(rows: list[Row], cost: Cost, axis: Axis, title: str) -> Curves:
    by_place: defaultdict[str, list[Row]] = defaultdict(list)
    samples: dict[str, dict[int, Sample]] = {row.policy: {} for row in rows}
    for row in sorted(rows, key=lambda row: _position(row, axis)):
        name = getattr(row, axis) or "its own interval"
        by_place[f"{name} ({row.cpus:,} CPUs)" if axis == "machine" else name].append(row)
    for place, rivals in enumerate(by_place.values()):
        fullest = max(map(_collected, rivals))
        for row in rivals:
            less = bool(_collected(row).lacks(fullest))
            samples[row.policy][place] = Sample(_cost(row, cost), less)
    return Curves(axis, title, list(by_place), samples)


def _position(row: Row, axis: Axis) -> int:
    return {"machine": row.cpus, "interval": row.interval_ns}.get(axis) or 0


def _collected(row: Row) -> Collected:
    return Collected(row.counters or 0, (row.counted_ppm or 0) / 1e6)


def _cost(row: Row, cost: Cost) -> float:
    """Counts become rates, because the span differs between intervals."""
    if cost == "sweep":
        return (row.sweep_ns or 0) / MICROSECOND
    total = {
        "disturbances": row.disturbances,
        "isolated": row.isolated_disturbances,
        "time": (row.taken_ns or 0) / MICROSECOND,
    }[cost]
    return (total or 0) * SECOND / (row.span_ns or SECOND)

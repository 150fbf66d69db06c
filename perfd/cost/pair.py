"""One program, policy or scenario, before and after: what differs, and whether that is worse."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from perfd.formats.results import Cell, Part
from perfd.model.hardware.clock import SECOND

Verdict = Literal["worse", "unknown", "better", "same"]
Basis = Literal["steady", "rate", "total"]
_Counts = Mapping[tuple[int, str], float]
# Runs whose lengths are closer than this are compared by their totals.
_SAME_LENGTH = 0.02
_ROUNDING = 1e-9


class Shift(NamedTuple):
    before: float
    after: float

    def direction(self, tolerance: float = 0) -> int:
        """1 for a rise by more than this share, -1 for such a fall, or else 0."""
        margin = self.before * (tolerance + _ROUNDING)
        return (self.after > self.before + margin) - (self.after < self.before - margin)


class Row(NamedTuple):
    """The CPUs on which one cause's figure moved the same way, and its sum over them."""

    figure: str
    cause: str
    cpus: list[int]
    isolated: bool
    shift: Shift


@dataclass(frozen=True)
class Pair:
    name: str
    #: A second of the steady state, a second of the whole run, or all of it.
    basis: Basis
    #: On the CPUs that are judged, without the watchdog's.
    disturbances: Shift
    #: The CPU that makes it worse, if the sum does not.
    worse_cpu: tuple[int, Shift] | None
    #: Why it cannot pass, even if it is no worse.
    doubts: list[str]
    has_new_failures: bool
    #: The first run did not do all its work, so a rise may mean nothing.
    was_partial: bool
    tolerance: float
    totals: dict[str, Shift]
    rows: list[Row]
    facts: dict[str, tuple[float | str, float | str]]

    @property
    def verdict(self) -> Verdict:
        direction = self.disturbances.direction(self.tolerance)
        if self.has_new_failures:
            return "worse"
        if direction > 0 or self.worse_cpu:
            return "unknown" if self.was_partial else "worse"
        return "unknown" if self.doubts else "better" if direction else "same"

    @property
    def differs(self) -> bool:
        return bool(self.facts) or any(row.shift.direction() for row in self.rows)


def pair_up(
    name: str, old: Part, new: Part, isolated: Collection[int], tolerance: float, doubts: list[str]
) -> Pair:
    basis, before, after = _like_for_like(old, new)
    # An earlier release kept fewer figures.
    kept = [side[0].figures for side in (after, before) if side]
    figures = [name for name in (kept[0] if kept else ()) if name in kept[-1]]
    counts = {figure: (_counts(before, figure), _counts(after, figure)) for figure in figures}
    was, now = (_by_cpu(side, isolated) for side in (before, after))
    return Pair(
        name,
        basis,
        total := Shift(sum(was.values()), sum(now.values())),
        None if total.direction(tolerance) > 0 else _worse_cpu(was, now, bool(isolated), tolerance),
        [*doubts, *_doubts(old, new)],
        new.failed_steps > old.failed_steps,
        bool(old.failed_steps),
        tolerance,
        {name: Shift(sum(a.values()), sum(b.values())) for name, (a, b) in counts.items()},
        [row for name in figures for row in _rows(name, *counts[name], set(isolated), tolerance)],
        {
            fact: values
            for fact in {**old.facts, **new.facts}
            if (values := (old.facts.get(fact, 0), new.facts.get(fact, 0)))[0] != values[1]
        },
    )


def _like_for_like(old: Part, new: Part) -> tuple[Basis, list[Cell], list[Cell]]:
    if old.steady is not None and new.steady is not None:
        return "steady", old.steady, new.steady
    if old.whole is not None and new.whole is not None:
        is_as_long = not Shift(old.span_ns, new.span_ns).direction(_SAME_LENGTH)
        if is_as_long or min(old.span_ns, new.span_ns) < SECOND or old.counters is None:
            return "total", old.whole, new.whole
    return "rate", _each_second(old), _each_second(new)


def _each_second(part: Part) -> list[Cell]:
    if part.whole is None:
        return part.steady or []
    scale = SECOND / (part.span_ns or SECOND)
    return [
        cell._replace(figures={name: n * scale for name, n in cell.figures.items()})
        for cell in part.whole
    ]


def _doubts(old: Part, new: Part) -> Iterable[str]:
    if not new.collects and (old.collects or not new.counters):
        yield "the second run collects nothing"
    elif old.steady is not None and new.steady is None and new.span_ns < max(old.span_ns / 2, 1):
        yield "the second run ends before it reaches a steady state"
    if lost := sorted(new.never_counted - old.never_counted):
        yield f"in the second run, {', '.join(lost)} never got a counter"
    if old.is_refused != new.is_refused:
        yield "the guest is refused in one of the runs"
    if old.failed_steps or new.failed_steps:
        yield "some steps fail, so the two runs may not do the same work"


def _counts(cells: Iterable[Cell], figure: str) -> _Counts:
    counts: defaultdict[tuple[int, str], float] = defaultdict(float)
    for cell in cells:
        if count := cell.figures.get(figure):
            counts[cell.cpu, cell.cause] += count
    return counts


def _by_cpu(cells: Iterable[Cell], isolated: Collection[int]) -> Mapping[int, float]:
    """The watchdog interrupts whatever runs, and would only water a change down."""
    judged, by_cpu = set(isolated), defaultdict[int, float](float)
    for cell in cells:
        if cell.cause != "watchdog" and (cell.cpu in judged or not judged):
            by_cpu[cell.cpu] += cell.figures["disturbances"]
    return dict(by_cpu)


def _worse_cpu(
    was: Mapping[int, float], now: Mapping[int, float], are_isolated: bool, tolerance: float
) -> tuple[int, Shift] | None:
    """Each isolated CPU is held to its own past. Others may trade places, up to the worst's."""
    worst = max(was.values(), default=0)
    risen = [
        (cpu, Shift(was.get(cpu, 0), count))
        for cpu, count in sorted(now.items())
        if Shift(was.get(cpu, 0) if are_isolated else worst, count).direction(tolerance) > 0
    ]
    return max(risen, key=lambda each: each[1].after - each[1].before, default=None)


def _rows(figure: str, was: _Counts, now: _Counts, isolated: set[int], margin: float) -> list[Row]:
    alike: defaultdict[tuple[str, bool, int], list[int]] = defaultdict(list)
    for cpu, cause in sorted(was.keys() | now.keys()):
        shift = Shift(was.get((cpu, cause), 0), now.get((cpu, cause), 0))
        alike[cause, cpu in isolated, shift.direction(margin)].append(cpu)
    rows = []
    for (cause, is_isolated, _), cpus in alike.items():
        sums = (sum(side.get((cpu, cause), 0) for cpu in cpus) for side in (was, now))
        rows.append(Row(figure, cause, cpus, is_isolated, Shift(*sums)))
    return sorted(rows, key=lambda row: (not row.isolated, -abs(row.shift[1] - row.shift[0])))

"""How far a program's pace under `exec` may be from the one that it would keep by itself."""

from collections.abc import Iterable
from itertools import starmap
from typing import NamedTuple


class Mark(NamedTuple):
    """How far the clock had been kept by some time. The figures are sums since the start."""

    time_ns: int
    #: The part of that time for which perfd held the program up.
    held_ns: int = 0
    #: Time that passed outside and not here, the calls on the machine, and those among them that
    #: something outside had prompted.
    lag_ns: int = 0
    calls: int = 0
    prompted_calls: int = 0


def pace_between(
    marks: Iterable[tuple[int, ...]], start_ns: int, stop_ns: int
) -> tuple[float, float]:
    """The least and the most that the rate of its calls then should be multiplied by."""
    first = last = None
    for mark in starmap(Mark, marks):
        if start_ns <= mark.time_ns <= stop_ns:
            first, last = first or mark, mark
    if first is None or last is None or last is first:
        return 1, 1
    span = Mark(*(then - before for then, before in zip(last, first, strict=True)))
    # A peer outside goes by the wall, so its requests come closer together in the machine's time.
    lag_ns = max(span.lag_ns, 0)
    least = 1 - span.prompted_calls / (span.calls or 1) * lag_ns / (span.time_ns + lag_ns)
    return least, span.time_ns / max(span.time_ns - span.held_ns, 1)

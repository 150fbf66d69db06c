"""Machine time, in integer nanoseconds, and durations as users write them."""

import re
from fractions import Fraction

from perfd.errors import BadInput, quoted

MICROSECOND = 1_000
MILLISECOND = 1_000_000
SECOND = 1_000_000_000
TIME_MAX_NS = 2**63 - 1


class Clock:
    """Integer nanoseconds since the machine was built. Nothing ticks: it is moved."""

    __slots__ = ("now",)

    def __init__(self) -> None:
        self.now = 0


_UNITS = {
    "ns": 1,
    "us": MICROSECOND,
    "ms": MILLISECOND,
    "s": SECOND,
    "m": 60 * SECOND,
    "h": 3600 * SECOND,
    "d": 86400 * SECOND,
}
_SPELT = {"us": "µs", "m": "min"}
_UNSPELT = {spelt: unit for unit, spelt in _SPELT.items()}
_DURATION = re.compile(r"([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}) ?([a-zµ]*)")


def parse_duration(
    text: str, *, default_unit: str = "", option: str = "", least_ns: int = 1
) -> int:
    """In nanoseconds. A bare number is refused unless there is a default unit."""
    named = f"{option}: " if option else ""
    match = _DURATION.fullmatch(text.strip())
    if match is None or (unit := _UNSPELT.get(match[2], match[2]) or default_unit) not in _UNITS:
        raise BadInput(
            f"{named}{quoted(text)} is not a duration; write one like 10s or 500ms"
            f" (units: {', '.join(_UNITS)})"
        )
    ns = Fraction(match[1]) * _UNITS[unit]
    if not (1 <= ns <= TIME_MAX_NS or ns == least_ns):
        raise BadInput(f"{named}the duration {quoted(text)} must be between 1 ns and 292 years")
    return int(ns)


def format_duration(ns: float) -> str:
    """To about three figures, in the largest unit that suits."""
    for unit, size in reversed(_UNITS.items()):
        # 90 s reads better than 1.5 minutes.
        if ns >= size and (size <= SECOND or ns % size == 0):
            figure = f"{ns / size:.3g}" if ns < 100 * size else f"{ns / size:,.0f}"
            return f"{figure} {_SPELT.get(unit, unit)}"
    return "0 ns"

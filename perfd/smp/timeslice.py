"""How long one task may work before it lets the others run."""

from time import perf_counter

SLICE_SECONDS = 0.002
_OVERRUN_SECONDS = 0.005


class TimeSlice:
    """A task calls `begin` when it wakes, and works until `expired`."""

    __slots__ = ("_deadline",)

    def __init__(self) -> None:
        self._deadline = 0.0

    def begin(self) -> None:
        self._deadline = perf_counter() + SLICE_SECONDS

    def expired(self) -> bool:
        return perf_counter() > self._deadline

    def overrun(self) -> bool:
        """Whether a step that could not be sliced has kept the others waiting."""
        return perf_counter() > self._deadline + _OVERRUN_SECONDS

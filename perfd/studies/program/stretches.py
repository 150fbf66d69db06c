"""Telling what a program keeps doing from what it did once, however many calls that took."""

from collections.abc import Hashable

from perfd.model.hardware.clock import MILLISECOND

#: Calls that are closer together than this are one burst.
PAUSE_NS = 50 * MILLISECOND
#: Calls in so many separate stretches of time are more than one slow burst.
_STRETCHES_OF_A_HABIT = 4


class Stretches(dict[Hashable, tuple[int, int]]):
    """For each thing that is called on: its latest stretch of time, and how many it has had."""

    def keeps_on(self, thing: Hashable, now: int) -> bool:
        """Note a call."""
        latest, count = self.get(thing, (-1, 0))
        if (stretch := now // PAUSE_NS) != latest:
            count += 1
            self[thing] = stretch, count
        return count >= _STRETCHES_OF_A_HABIT

"""When a run's disturbances came: each one's rate, the worst second, and whether it had settled.

It hears of them one by one, and keeps only a few seconds of each CPU, since a run may last hours.
"""

import math
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from perfd.cost.result import is_own
from perfd.model.hardware.clock import MILLISECOND, SECOND

#: Calls that are closer together than this are one round.
PAUSE_NS = 50 * MILLISECOND
#: What goes on for this long is a habit. Anything shorter happened once.
_HABIT_NS = 250 * MILLISECOND
#: A gap this much longer than another is still the same interval.
_SLACK = 1.2
#: A host may hold any call up for this long, and leave no sign of it.
_JITTER_NS = MILLISECOND
#: A rate is rounded by no more than these shares: of calls, and of timers.
_ROUNDING_MAX, _TIMERS_ROUNDING_MAX = 0.005, 0.01
_LAST_SECONDS = 3
_POINTS_MIN = 512


class Rhythm:
    """When one cause disturbed one CPU, and so the time that its count stands for.

    A program that reads each second and stops after 2.9 s has read twice, and its rate is still
    one a second. One that is quiet for a minute and then reads 50 times a second has that rate.
    """

    def __init__(self, start_ns: int, end_ns: int) -> None:
        self._first_ns, self._last_ns = start_ns, end_ns
        self._longest_ns = self._second_ns = self._squares = self._every_ns = 0
        self._shortest_ns = math.inf
        self.rounds = 1

    def add(self, start_ns: int, end_ns: int, every_ns: int) -> None:
        if (gap_ns := start_ns - self._last_ns) > 0:
            self._squares += gap_ns * gap_ns
            self.rounds += gap_ns >= PAUSE_NS
            if gap_ns > self._second_ns:
                self._second_ns, self._longest_ns = sorted((gap_ns, self._longest_ns))
            if gap_ns < self._shortest_ns:
                self._shortest_ns = gap_ns
        if every_ns > self._every_ns:
            self._every_ns = every_ns
        self._last_ns = end_ns

    @property
    def came_once(self) -> bool:
        return self.rounds == 1 and self._last_ns - self._first_ns < _HABIT_NS

    def rate(self, count: int, start_ns: int, end_ns: int) -> float:
        """With no more digits than the times of the first and the last support."""
        length_ns = self._length_ns(start_ns, end_ns)
        rate = count * SECOND / length_ns
        if self._every_ns:
            margin = min(SECOND / length_ns, rate * _TIMERS_ROUNDING_MAX)
        else:
            jitter_ns = max(_JITTER_NS, 2 * (self._longest_ns - self._shortest_ns))
            margin = rate * min(jitter_ns / length_ns, _ROUNDING_MAX)
        rounded = (float(f"{rate:.{digits}g}") for digits in range(1, 12))
        return next((each for each in rounded if abs(each - rate) <= margin), rate)

    def _length_ns(self, start_ns: int, end_ns: int) -> float:
        span_ns, longest_ns = end_ns - start_ns, self._longest_ns
        lead_ns, tail_ns = self._first_ns - start_ns, end_ns - self._last_ns
        # A gap that came only once is a quiet stretch, and no part of the rhythm.
        usual_ns = longest_ns if longest_ns <= _SLACK * self._second_ns else self._second_ns
        active_ns = self._last_ns - self._first_ns - longest_ns + usual_ns
        if active_ns < _HABIT_NS:
            is_over = self._every_ns or tail_ns > _SLACK * max(longest_ns, lead_ns)
            return span_ns if is_over else self._last_ns - start_ns or span_ns
        # The last round stands for one more gap: that in which a moment is likeliest to fall.
        length_ns = active_ns + (self._squares - longest_ns**2 + usual_ns**2) / active_ns
        if tail_ns > _SLACK * usual_ns + PAUSE_NS:
            # It has stopped, so there is no more of it to come in that second.
            length_ns = max(length_ns, min(SECOND, span_ns))
        is_whole = self._every_ns and span_ns - length_ns < 3 * self._every_ns
        return span_ns if is_whole else length_ns


class _Total:
    """One CPU's running total: it steps up at a call, and rises evenly under a timer."""

    def __init__(self) -> None:
        self.times, self._totals = array("q", [0]), array("d", [0])
        self.points_max = _POINTS_MIN

    def add(self, start_ns: int, end_ns: int, count: float) -> None:
        times, totals = self.times, self._totals
        if end_ns < times[-1]:
            self._insert(max(start_ns, times[0]), max(end_ns, times[0]), count)
            return
        if start_ns == end_ns and end_ns - times[-1] < _JITTER_NS and len(times) > 1:
            if times[-1] == times[-2]:
                totals[-1] += count
                return
        elif start_ns < end_ns:
            start_ns = max(start_ns, times[0])
            for place in range(bisect_right(times, start_ns), len(times)):
                totals[place] += count * (times[place] - start_ns) / (end_ns - start_ns)
            if times[-1] > start_ns:
                count *= (end_ns - times[-1]) / (end_ns - start_ns)
        if start_ns > times[-1]:
            times.append(start_ns)
            totals.append(totals[-1])
        times.append(end_ns)
        totals.append(totals[-1] + count)

    def _insert(self, start_ns: int, end_ns: int, count: float) -> None:
        """Add what came before the latest point."""
        times, totals = self.times, self._totals
        first = bisect_right(times, start_ns) + 1
        for ns in (start_ns, end_ns):
            place, total = bisect_right(times, ns), self._at(ns)
            times.insert(place, ns)
            totals.insert(place, total)
        for place in range(first, len(times)):
            is_over = times[place] >= end_ns
            totals[place] += count * (
                1 if is_over else (times[place] - start_ns) / (end_ns - start_ns)
            )

    def between(self, start_ns: int, end_ns: int) -> float:
        """After the one, and up to the other."""
        return self._at(end_ns) - self._at(start_ns)

    def most(self, width_ns: int, start_ns: int, end_ns: int) -> float:
        """In any window of that width between the two."""
        ends = {*self.times, *(each + width_ns - 1 for each in self.times), end_ns}
        windows = ((max(ns - width_ns, start_ns), ns) for ns in ends if start_ns < ns <= end_ns)
        return max((self.between(*window) for window in windows), default=0)

    def forget(self, before_ns: int) -> None:
        old = max(bisect_right(self.times, before_ns) - 1, 0)
        del self.times[:old], self._totals[:old]
        self.points_max = _POINTS_MIN + 2 * len(self.times)

    def _at(self, ns: int) -> float:
        times, totals = self.times, self._totals
        if (after := bisect_right(times, ns)) in (0, len(times)):
            return totals[after and -1]
        share = (ns - times[after - 1]) / (times[after] - times[after - 1])
        return totals[after - 1] + share * (totals[after] - totals[after - 1])


class History:
    """`steady` is when the steady state begins and ends. Turn `is_steady` on for that time."""

    def __init__(self, watched: Iterable[int], steady: tuple[int, int]) -> None:
        self._start_ns, self._end_ns = steady
        self._totals = {cpu: _Total() for cpu in watched}
        self._worst: defaultdict[int, float] = defaultdict(float)
        #: A second, or half of a shorter steady state; and the most in one of those in that half.
        self._width_ns = min(SECOND, (self._end_ns - self._start_ns) // 2)
        self._early: defaultdict[int, float] = defaultdict(float)
        self.is_steady = False
        self.rhythms: dict[tuple[int, str], Rhythm] = {}

    def rate(self, row: tuple[int, str], count: int) -> float:
        """Of a CPU and a cause that had so many in the steady state."""
        return self.rhythms[row].rate(count, self._start_ns, self._end_ns)

    def add(self, cpu: int, cause: str, count: int, now_ns: int, every_ns: int = 0) -> None:
        """So many came just now or, if they come at intervals, up to now."""
        if not is_own(cause):
            return
        start_ns = now_ns - count * every_ns
        if self.is_steady:
            start_ns = max(start_ns, self._start_ns)
            if (rhythm := self.rhythms.get((cpu, cause))) is None:
                rhythm = self.rhythms[cpu, cause] = Rhythm(start_ns, now_ns)
            rhythm.add(start_ns, now_ns, every_ns)
        if (total := self._totals.get(cpu)) is not None:
            total.add(start_ns, now_ns, count)
            if len(total.times) > total.points_max:
                self._look(cpu)
                total.forget(now_ns - (_LAST_SECONDS + 1) * SECOND)

    def is_rising(self, cpu: int, rate: float) -> bool:
        """Ask as the steady state ends: is its last part well above its first, or its `rate`?"""
        self._look(cpu)
        total, end_ns = self._totals[cpu], self._end_ns
        if total.between(end_ns - self._width_ns, end_ns) > 2 * self._early[cpu] + 2:
            return True
        ends = range(end_ns, end_ns - _LAST_SECONDS * SECOND, -SECOND)
        last = [total.between(max(ns - SECOND, self._start_ns), ns) for ns in ends]
        # One second alone may hold a round more than the others, if rounds fall on its edges.
        bar = _SLACK * self._early[cpu]
        climbs = last[0] > last[1] > max(last[2], bar) and last[0] > bar + 1
        is_whole = end_ns - self._start_ns >= _LAST_SECONDS * SECOND
        return min(last) > _SLACK * rate + 1 or (climbs and is_whole)

    def worst_seconds(self) -> dict[int, int]:
        for cpu in self._totals:
            self._look(cpu)
        return {cpu: max(round(most), 1) for cpu, most in self._worst.items() if most}

    def _look(self, cpu: int) -> None:
        total, middle_ns = self._totals[cpu], (self._start_ns + self._end_ns) // 2
        self._worst[cpu] = max(self._worst[cpu], total.most(SECOND, -1, total.times[-1]))
        if total.times[0] < middle_ns:
            early = total.most(self._width_ns, self._start_ns, middle_ns)
            self._early[cpu] = max(self._early[cpu], early)

"""The time that a program's bursts of calls stand for.

One that reads each second and stops after 2.9 s has read twice. Its rate is still one a second.
"""

#: A gap this much longer than another is still the same interval.
_SLACK = 1.2
#: The host may hold any call up for this long, and leave no sign of it.
_JITTER_MIN_NS = 1_000_000
#: Gaps that differ by more of the whole are the program's own doing.
_JITTER_SHARE_MAX = 0.005


class Rounds:
    def __init__(self, start_ns: int) -> None:
        self._start_ns = self._first_ns = self._last_ns = start_ns
        self._longest_ns = self._shortest_ns = 0
        self.count = 0

    def begins(self, now: int) -> None:
        """A burst does."""
        if self.count:
            gap_ns = now - self._last_ns
            self._longest_ns = max(self._longest_ns, gap_ns)
            self._shortest_ns = min(self._shortest_ns or gap_ns, gap_ns)
        else:
            self._first_ns = now
        self._last_ns = now
        self.count += 1

    def length_ns(self, now: int) -> int:
        """Whole intervals, unless the bursts have stopped coming."""
        lead_ns = self._first_ns - self._start_ns
        if now - self._last_ns > _SLACK * max(self._longest_ns, lead_ns):
            return now - self._start_ns
        if self.count > 2:
            interval_ns = (self._last_ns - self._first_ns) // (self.count - 1)
            if self._longest_ns <= _SLACK * interval_ns:
                return self.count * interval_ns
        return self._last_ns - self._start_ns

    def jitter_ns(self, length_ns: int) -> int:
        """How much too short that length may be, as a burst that is late shortens a gap."""
        seen_ns = 2 * (self._longest_ns - self._shortest_ns)
        return min(max(seen_ns, _JITTER_MIN_NS), int(length_ns * _JITTER_SHARE_MAX))

"""The calls that read a clock, and the forms in which Linux passes times."""

import struct
import time

from perfd.model.hardware.clock import MICROSECOND, SECOND
from perfd.programs.abi import INT
from perfd.programs.link import Link
from perfd.programs.live.seccomp import Handler, Table, Trap, When

REALTIME, MONOTONIC = 0, 1
#: The unit of the second half of a `timespec`, and of a `timeval`.
TIMESPEC, TIMEVAL = 1, MICROSECOND
READINGS = frozenset({"clock_gettime", "gettimeofday", "time"})
#: Each clock but those of CPU time, and the host's clock that it starts from.
_STARTS_FROM = {0: 0, 1: 1, 4: 4, 5: 0, 6: 1, 7: 7, 8: 0, 9: 7, 11: 11}
#: Those that anybody may sleep on, or set a timer by.
TIMED_BY = (REALTIME, MONOTONIC, 7, 11)
_PAIR = struct.Struct("2q")


class NotOurs(Exception):
    """The call is for the host to run, or to refuse."""


def read_time(trap: Trap, address: int, unit: int = TIMESPEC) -> int:
    if not address:
        raise NotOurs
    seconds, rest = _PAIR.unpack(trap.read(address, _PAIR.size))
    if seconds < 0 or not 0 <= rest * unit < SECOND:
        raise NotOurs
    return int(seconds * SECOND + rest * unit)


def write_times(trap: Trap, address: int, *times_ns: int, unit: int = TIMESPEC) -> None:
    """A null address wants none."""
    if address:
        pairs = (_PAIR.pack(ns // SECOND, ns % SECOND // unit) for ns in times_ns)
        trap.write(address, b"".join(pairs))


def or_the_hosts(handler: Handler) -> Handler:
    def handle(trap: Trap) -> int | None:
        try:
            return handler(trap)
        except NotOurs:
            return None

    return handle


class Times:
    def __init__(self, link: Link) -> None:
        self._link = link
        #: What each clock said at the machine's time 0.
        self.origins: dict[int, int] = {}

    def start(self) -> None:
        starts = {clock: time.clock_gettime_ns(clock) for clock in set(_STARTS_FROM.values())}
        self.origins = {clock: starts[host] for clock, host in _STARTS_FROM.items()}

    def calls(self) -> Table:
        return {
            "clock_gettime": (self._clock_gettime, When(0, INT, tuple(_STARTS_FROM))),
            "gettimeofday": (self._gettimeofday, None),
            "time": (self._time, None),
        }

    def deadline(self, ns: int, clock: int, *, is_absolute: bool) -> int:
        """In the machine's time."""
        return ns - self.origins[clock] if is_absolute else self._link.time_ns + ns

    def _now_ns(self, clock: int) -> int:
        return self.origins[clock] + self._link.time_ns

    def _clock_gettime(self, trap: Trap) -> int | None:
        write_times(trap, trap.arguments[1], self._now_ns(trap.integer(0)))
        return 0 if trap.arguments[1] else None

    def _gettimeofday(self, trap: Trap) -> int:
        write_times(trap, trap.arguments[0], self._now_ns(REALTIME), unit=TIMEVAL)
        if zone := trap.arguments[1]:
            trap.write(zone, bytes(8))
        return 0

    def _time(self, trap: Trap) -> int:
        seconds = self._now_ns(REALTIME) // SECOND
        if address := trap.arguments[0]:
            trap.write(address, struct.pack("q", seconds))
        return seconds

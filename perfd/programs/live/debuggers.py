"""Making way for a part of the program that traces another, since a thread has only one tracer."""

from contextlib import suppress
from time import monotonic_ns

from perfd.model.hardware.clock import SECOND
from perfd.programs.abi import INT
from perfd.programs.link import Link
from perfd.programs.live import keeper, libc, procfs, tracer
from perfd.programs.live.clock import WallClock
from perfd.programs.live.family import Family
from perfd.programs.live.seccomp import Table, Trap, When

_TRACEME, _ATTACH, _SEIZE = 0, 16, 0x4206
#: A thread that has not stopped by then cannot, as during a `vfork`. The attach then fails.
_PATIENCE_NS = 5 * SECOND
_TRACED_BY_ANOTHER = (
    "One process of it traced another, so perfd could not keep that one's clock or see it crash."
    " Run it without a debugger."
)


class Debuggers:
    def __init__(self, link: Link, family: Family, clock: WallClock) -> None:
        self._link, self._family, self._clock = link, family, clock
        #: The attaches that wait for the keeper to let go, and until when by the wall.
        self.waiting: dict[Trap, int] = {}

    def calls(self) -> Table:
        return {"ptrace": (self._ptrace, When(0, INT, (_TRACEME, _ATTACH, _SEIZE)))}

    def defers(self, trap: Trap) -> bool:
        """Whether this `ptrace` must wait. If so, `release` will make it due."""
        if trap.integer(0) == _TRACEME or not self._is_kept(trap.integer(1)):
            return False
        self._link.notes.add("unserved", _TRACED_BY_ANOTHER)
        self.waiting[trap] = monotonic_ns() + _PATIENCE_NS
        return True

    def release(self) -> None:
        for trap, until_ns in list(self.waiting.items()):
            if self._is_kept(tid := trap.integer(1)) and monotonic_ns() < until_ns:
                libc.call("sigqueue", self._family.keeper, keeper.LET_GO, tid)
                self._clock.stop_holding(tid)
            else:
                del self.waiting[trap]
                self._clock.due.append(trap)

    def _ptrace(self, trap: Trap) -> int | None:
        if trap.integer(0) != _TRACEME or not self._is_kept(trap.tid):
            return None
        self._link.notes.add("unserved", _TRACED_BY_ANOTHER)
        return tracer.make_way(trap.tid, self._family.current.pid)

    def _is_kept(self, tid: int) -> bool:
        with suppress(OSError):
            return int(procfs.fields(f"{tid}/status")[b"TracerPid"]) == self._family.keeper
        return False

"""A ring's wakeup makes its descriptors readable, until one poll has reported that.

The host runs the polls, on pipes that stay readable. So a wakeup is taken back at the next call of
a thread whose poll must have seen it.
"""

from contextlib import suppress

from perfd.model.hardware.clock import SECOND
from perfd.programs.link import Link
from perfd.programs.live import polls, procfs
from perfd.programs.live.clock import WallClock
from perfd.programs.live.files import EventFiles
from perfd.programs.live.seccomp import Trap
from perfd.programs.process import Ring

#: Records are copied in batches, and a batch wakes a reader once.
_PER_SECOND_MAX = 500
_MERGED = (
    f"Its rings would wake it over {_PER_SECOND_MAX} times a second, which is more than they do"
    " here, so any calls that it makes after so many wakeups were not seen. Wake it less often, or"
    " record it and use perfd replay."
)


class Wakeups:
    def __init__(self, link: Link, files: EventFiles, clock: WallClock) -> None:
        self._link, self._files, self._clock = link, files, clock
        #: The second that is being counted, and the wakeups that the real machine has in it.
        self._until_ns = self._due = 0
        #: By thread: its poll that may still wait, or else the wakeups that ended it.
        self._polling: dict[int, Trap] = {}
        self._seen: dict[int, set[Ring]] = {}

    def returned(self, tid: int) -> None:
        """The thread's last call is over."""
        self._polling.pop(tid, None)
        for ring in self._seen.pop(tid, ()):
            self._files.set_ready(ring, is_ready=False)

    def polls(self, trap: Trap) -> None:
        self._polling[trap.tid] = trap
        if self._files.ready:
            self._see(trap, self._files.ready)

    def count(self, due: int) -> None:
        """So many more would come on the real machine."""
        if (now_ns := self._link.time_ns) >= self._until_ns:
            self._until_ns, self._due = now_ns + SECOND, 0
        if self._due <= _PER_SECOND_MAX < self._due + due:
            self._link.notes.add("unseen_calls", _MERGED)
        self._due += due

    def wake(self, rings: set[Ring]) -> None:
        for seen in self._seen.values():
            seen -= rings
        for trap in list(self._polling.values()):
            if self._still_waits(trap.tid):
                self._see(trap, rings)
        for ring in rings:
            self._files.set_ready(ring, is_ready=True)

    def _still_waits(self, tid: int) -> bool:
        """Not if it may sleep in a call that we have yet to receive. One wakeup too many is
        better than one too few."""
        return self._clock.holds(tid) or (procfs.state(tid) == "S" and not self._clock.poll.poll(0))

    def _see(self, trap: Trap, rings: set[Ring]) -> None:
        with suppress(OSError):  # The poll fails too.
            polled = (self._files.find(trap.tid, fd) for fd in polls.members(trap))
            if seen := rings.intersection(held.event.ring for held in polled if held):
                self._seen[trap.tid] = seen
                del self._polling[trap.tid]

"""Threads that stay on an isolated CPU in silence. A log does not say if they sleep or work."""

from dataclasses import dataclass

from perfd.model.hardware.clock import MILLISECOND
from perfd.programs.link import Link
from perfd.programs.process import Thread

#: A thread that is on a CPU for this long did not just go there to make its calls.
_STAY_NS = 200 * MILLISECOND


@dataclass
class _Stay:
    cpu: int
    #: Its thread's count of them, as of the last wakeup.
    visits: int
    woke_ns: int
    #: The two longest times between wakeups.
    second_ns: int = 0
    longest_ns: int = 0

    def wake(self, now_ns: int) -> None:
        gaps = sorted((self.second_ns, self.longest_ns, now_ns - self.woke_ns))
        _, self.second_ns, self.longest_ns = gaps
        self.woke_ns = now_ns


class Silences:
    """A reader's pauses recur, and are taken for sleep. One that stands out is not."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._stays: dict[Thread, _Stay] = {}

    def follow(self, thread: Thread) -> None:
        """It has called, or has been moved."""
        cpu, stay = self._link.confined_to(thread), self._stays.get(thread)
        if stay is None or stay.cpu != cpu:
            self.leave(thread)
            if cpu is not None:
                self._stays[thread] = _Stay(cpu, thread.visits, self._link.time_ns)
        elif stay.visits != thread.visits:
            stay.visits = thread.visits
            stay.wake(self._link.time_ns)

    def leave(self, thread: Thread) -> None:
        if (stay := self._stays.pop(thread, None)) is not None:
            stay.wake(self._link.time_ns)
            if stay.longest_ns >= _STAY_NS + 2 * stay.second_ns:
                self._link.note_busy(stay.cpu, "and only `perfd exec` can see if it works there")

    def finish(self) -> None:
        for thread in list(self._stays):
            self.leave(thread)

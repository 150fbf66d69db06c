"""The keeper's word to perfd that a thread has ended, or is about to take a signal.

It holds the thread until perfd answers. So /proc still has an ended thread's last figures, and a
signal's handler, or a parent that waits, finds its ring up to date. The answer says whether
to drop the signal.
"""

import marshal
import mmap
import select
import socket
from collections.abc import Callable
from contextlib import suppress

from perfd.programs.live import tracer

_PATIENCE_MS = 2000


class Notices:
    """It is made before the keeper is forked."""

    def __init__(self) -> None:
        self._perfds, self._keepers = socket.socketpair(type=socket.SOCK_SEQPACKET)
        #: Readable when the keeper waits.
        self.fd = self._perfds.fileno()
        self._is_wanted = mmap.mmap(-1, 1)

    def close(self) -> None:
        for each in (self._perfds, self._keepers, self._is_wanted):
            each.close()

    def want(self, *, is_wanted: bool) -> None:
        self._is_wanted[0] = is_wanted

    def give(self, tid: int) -> bool:
        """In the keeper, which must outlast a perfd that has stalled or died."""
        if not self._is_wanted[0]:
            return False
        with suppress(BlockingIOError):  # An answer that came too late.
            self._keepers.recv(1, socket.MSG_DONTWAIT)
        self._keepers.send(marshal.dumps((tid, tracer.source_of_signal(tid))))
        poll = select.poll()
        poll.register(self._keepers, select.POLLIN)
        if poll.poll(_PATIENCE_MS):
            return any(self._keepers.recv(1))
        self.want(is_wanted=False)
        return False

    def take(self, attend: Callable[[int, int | None], bool]) -> None:
        self._perfds.send(bytes([attend(*marshal.loads(self._perfds.recv(64)))]))

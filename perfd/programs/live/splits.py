"""Linux lets no call split a ring's mapping. The host would, since ours is of a memfd."""

import errno
import re
from collections.abc import Iterator
from contextlib import suppress

from perfd.programs.abi import PAGE_SIZE
from perfd.programs.live import procfs
from perfd.programs.live.files import RING_NAME, EventFiles
from perfd.programs.live.seccomp import Trap

_MREMAP_FIXED = 2
_RING = re.compile(rf"(?m)^(\w+)-(\w+) .* /memfd:{RING_NAME} ".encode())


class Splits:
    def __init__(self, files: EventFiles) -> None:
        self._files = files
        #: Where each process's rings began and ended at the last look, until one may have moved.
        self.rings: dict[int, list[tuple[int, int]]] = {}

    def refuse(self, trap: Trap, pid: int) -> None:
        """A `munmap`, an `mremap` or a fixed `mmap` that would."""
        if not self._files.has_a_ring(pid):
            return
        for start, length in _spans(trap):
            edges = start, start + length + -length % PAGE_SIZE
            if pid not in self.rings or self._is_cut(pid, *edges):
                self._look(trap.tid, pid)
                if self._is_cut(pid, *edges):
                    raise OSError(errno.EINVAL, "a ring's mapping cannot be split")
        if trap.name == "mremap" and trap.arguments[0] in dict(self.rings.get(pid, ())):
            del self.rings[pid]

    def _is_cut(self, pid: int, start: int, end: int) -> bool:
        return any(low < start < high or low < end < high for low, high in self.rings.get(pid, ()))

    def _look(self, tid: int, pid: int) -> None:
        with suppress(OSError):  # It hides its memory, and its call must still work.
            found = _RING.findall(procfs.read(f"{tid}/maps"))
            self.rings[pid] = [(int(low, 16), int(high, 16)) for low, high in found]


def _spans(trap: Trap) -> Iterator[tuple[int, int]]:
    """The start and length of each that it unmaps or moves."""
    start, length, new_length, flags, destination, _ = trap.arguments
    if trap.name != "mremap":
        yield start, length
        return
    if new_length < length:
        yield start + new_length, length - new_length
    if new_length > length or flags & _MREMAP_FIXED:
        yield start, min(length, new_length)
    if flags & _MREMAP_FIXED:
        yield destination, new_length

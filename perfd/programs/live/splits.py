"""Linux lets no call split a ring's mapping. The host would, since ours is of a memfd."""

import errno
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from perfd.programs.abi import PAGE_SIZE
from perfd.programs.live import procfs
from perfd.programs.live.files import RING_NAME
from perfd.programs.live.seccomp import Trap

_MREMAP_FIXED = 2
_RING = re.compile(rf"(?m)^(\w+)-(\w+) .* /memfd:{RING_NAME} ".encode())


def refuse(trap: Trap) -> None:
    """A `munmap`, an `mremap` or a fixed `mmap` that would."""
    for start, length in _spans(trap):
        end = start + length + -length % PAGE_SIZE
        if any(low < start < high or low < end < high for low, high in _rings(trap, start, end)):
            raise OSError(errno.EINVAL, "a ring's mapping cannot be split")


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


def _rings(trap: Trap, start: int, end: int) -> list[tuple[int, int]]:
    """Any that the span might cut. A process may have thousands, so a whole one is found first."""
    with suppress(OSError):  # It hides its memory, and its call must still work.
        if not Path(f"/proc/{trap.tid}/map_files/{start:x}-{end:x}").is_symlink():
            found = _RING.findall(procfs.read(f"{trap.tid}/maps"))
            return [(int(low, 16), int(high, 16)) for low, high in found]
    return []

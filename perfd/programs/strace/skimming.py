"""Passing over a log's dull stretches, each with one match, so that Python never sees their lines.

A stretch is one thread's whole, stamped lines about one ordinary file, its standard output, or
calls that a replay ignores. Its first line names the thread and the file, so whether they matter is
asked once. Any other line is left to the reader, which would judge these the same way, slowly.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator

#: An event can be read only by the first few. A driver's file takes them all.
READS = ("read", "readv", "preadv2")
TRANSFERS = (*READS, "pread64", "preadv", "write", "writev", "pwrite64", "pwritev", "pwritev2")
#: Most of these concern other files.
FREQUENT = (*TRANSFERS, "close")
#: How the paths of events, drivers' files and cgroups begin.
PATHS_THAT_MATTER = r"anon_inode:\[perf_event]|/dev/cpu|/dev/msr|/sys/|/proc/sys/"
_OUTPUTS = (1, 2)

_TIME = r"(?:\d{10}|\d\d:\d\d:\d\d)(?:\.\d++)?\ "
_USE = rf"(?:{'|'.join(FREQUENT)})\("
# An absolute path, with no escape, `..` or `//` that could lead somewhere else.
_OPEN = rf"""open(?:at\(AT_FDCWD(?:<[^>\n]*+>)?,\ |\()
    "(?!{PATHS_THAT_MATTER})(?:/\.?[^./"\\\n][^/"\\\n]*+)+",[^=\n]*+=\ """
_FIRST = rf"""(?P<prefix>(?:\[pid\ ++)?(?P<pid>\d{{1,7}}+)\]?\ ++|){_TIME}
    (?:(?:{_USE}|{_OPEN})(?P<fd>\d{{1,9}}+))?"""
_ITS_FILE = rf"(?:(?P=fd)|[12])(?!\w|<(?:{PATHS_THAT_MATTER}))"
_FLAGS = re.VERBOSE | re.ASCII


class Skimmer:
    """`names` are the calls wanted. `is_dull` gets a line's prefix, its pid, and descriptors."""

    def __init__(
        self, names: Collection[str], is_dull: Callable[[str, str | None, Iterable[int]], bool]
    ) -> None:
        self._is_dull = is_dull
        self._first = re.compile(_FIRST, _FLAGS)
        self._stretch = re.compile(
            rf"""(?={_FIRST})
            (?:(?P=prefix){_TIME}
               (?:{_USE}{_ITS_FILE}(?>.*\ =\ )
                | {_OPEN}(?:{_ITS_FILE}|-1\ E)
                | (?!(?:{"|".join(map(re.escape, names))})\()\w++\((?>.*\ =\ ))
               .*+(?<=[\d)>])(?<!\.>)\n  # Neither unfinished, nor broken by other text.
            )*""",
            _FLAGS,
        )

    def lines(self, blocks: Iterable[str]) -> Iterator[tuple[int, str]]:
        """The lines that are left, with their numbers. Each block is one or more whole lines."""
        number = 0
        for block in blocks:
            # The last open is left in, since its time may be the last that the log shows.
            start, last_open = 0, block.rfind(" open")
            while start < len(block):
                end = self._skip(block, start, last_open if start < last_open else len(block))
                if end > start:
                    number += block.count("\n", start, end)
                else:
                    number, end = number + 1, block.find("\n", start) + 1 or len(block)
                    yield number, block[start:end]
                start = end

    def _skip(self, block: str, start: int, limit: int) -> int:
        """Where the dull stretch that begins at `start` ends, if there is one."""
        if (first := self._first.match(block, start, limit)) is None:
            return start
        prefix, pid, fd = first.groups()
        if not self._is_dull(prefix, pid, _OUTPUTS if fd is None else (int(fd), *_OUTPUTS)):
            return start
        stretch = self._stretch.match(block, start, limit)
        assert stretch is not None
        return stretch.end()

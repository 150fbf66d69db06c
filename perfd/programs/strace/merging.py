"""The files of `strace -ff`, one for each thread, as one log in order of time."""

import heapq
import re
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from perfd.errors import BadInput
from perfd.programs.noting import Notes
from perfd.programs.strace.lines import ATTACHED, Record, StraceReader
from perfd.programs.strace.times import past_midnight

_PID_IN_NAME = re.compile(r"\.(\d{1,7})(?:\.[a-z]+)*$")
# Above any that Linux gives.
_FIRST_MADE_UP_PID = 10_000_000
_UNORDERED = (
    "Whole seconds cannot put the files' calls in order, so some may be lost, and this is a lower"
    " bound. Record with strace -ttt."
)


class LogFile(NamedTuple):
    name: str
    #: Each call reads from the start, and notes what it skips.
    blocks: Callable[[Notes], Generator[str, None, None]]


class _Placed(NamedTuple):
    time_ns: int
    #: Of two threads at the same time, the older is first.
    pid: int
    source: str
    line: int
    record: Record | None


def merged(files: Sequence[LogFile], names: Collection[str], notes: Notes) -> Iterator[Record]:
    """A file is open only from its first call to its last, since there may be thousands."""
    starts: list[tuple[int, int, LogFile]] = []
    is_coarse, last = False, None
    for pid, file in sorted(map(_with_pid, enumerate(files)), key=lambda pair: pair[0]):
        notes.source, notes.line = file.name, 0
        reader, unheard = StraceReader(names, _everything, Notes()), Notes()
        with closing(file.blocks(unheard)) as blocks:
            next((each for each in reader.records(blocks) if each.name != ATTACHED), None)
        if (start_ns := reader.clock.origin_ns or 0) or reader.clock.is_time_of_day:
            if reader.clock.is_time_of_day and starts:
                start_ns = past_midnight(start_ns, starts[0][0])
            is_coarse |= not reader.clock.has_fractions
            starts.append((start_ns, pid, file))
        elif reader.has_calls:
            raise BadInput("several logs are merged by time, and this has none; use strace -ttt")
        else:
            notes.add("assumed", "A file with no call that a replay follows is left out.")
    origin_ns = min((start_ns for start_ns, _, _ in starts), default=0)
    each = (_placed(file, pid, at_ns - origin_ns, names, notes) for at_ns, pid, file in starts)
    for placed in heapq.merge(*each, key=lambda placed: placed[:2]):
        if (record := placed.record) is not None:
            notes.source, notes.line = placed.source, placed.line
            if is_coarse and last and last.time_ns == placed.time_ns and last.pid != placed.pid:
                notes.add("log_gap", _UNORDERED)
            last = placed
            yield record._replace(pid=record.pid or placed.pid, time_ns=placed.time_ns)


def _with_pid(numbered: tuple[int, LogFile]) -> tuple[int, LogFile]:
    number, file = numbered
    found = _PID_IN_NAME.search(file.name)
    return (int(found[1]) if found else 0) or _FIRST_MADE_UP_PID + number, file


def _everything(pid: int | None, fd: int) -> bool:
    """A file is read ahead of the others, so it is too soon to say which are events."""
    return True


def _placed(
    file: LogFile, pid: int, start_ns: int, names: Collection[str], notes: Notes
) -> Iterator[_Placed]:
    yield _Placed(start_ns, pid, file.name, 0, None)
    reader = StraceReader(names, _everything, notes)
    notes.source = file.name
    for record in reader.records(file.blocks(notes)):
        yield _Placed(start_ns + reader.clock.elapsed_ns, pid, file.name, notes.line, record)
        notes.source = file.name

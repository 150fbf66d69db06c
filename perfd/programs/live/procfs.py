"""What the host's /proc says of a program's threads and descriptors."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from perfd.programs.abi import AT_FDCWD


class Status(NamedTuple):
    #: The thread's process, and that one's parent.
    pid: int
    parent: int
    is_zombie: bool


class Signals(NamedTuple):
    #: A bit for each that awaits a thread or its process, and whether a handler is about to run.
    pending: int
    are_handled: bool
    #: Whether it does not block one of them, and whether Linux has surely picked it to take that.
    may_break_it: bool = False
    have_broken_it: bool = False


def read(path: str) -> bytes:
    with open(f"/proc/{path}", "rb", buffering=0) as file:  # noqa: PTH123 - pathlib is slow
        return file.read()


def fields(path: str) -> dict[bytes, bytes]:
    return dict(line.partition(b":")[::2] for line in read(path).split(b"\n"))


def status(tid: int) -> Status | None:
    try:
        found = fields(f"{tid}/status")
    except OSError:
        return None
    return Status(int(found[b"Tgid"]), int(found[b"PPid"]), found[b"State"].split()[0] in b"ZX")


def layout(pid: int) -> tuple[int, int, int]:
    """Where its stack began, and where the text of its arguments begins and ends."""
    words = read(f"{pid}/stat").rpartition(b")")[2].split()
    return int(words[25]), int(words[45]), int(words[46])


def state(tid: int, pid: int | None = None) -> str:
    """Its letter: R if it can run, and X if it has gone, or is not in that process."""
    try:
        return chr(read(f"{pid or tid}/task/{tid}/stat").rpartition(b") ")[2][0])
    except (OSError, IndexError):
        return "X"


def has_cpu_times() -> bool:
    return os.path.exists("/proc/self/schedstat")  # noqa: PTH110


def cpu_ns(tid: int) -> int:
    """The time that it has run for, without any that it waited for a CPU."""
    return int(read(f"{tid}/schedstat").split()[0])


def delay_ns(tid: int) -> int:
    """The time that it has waited for a CPU."""
    return int(read(f"{tid}/schedstat").split()[1])


def sleeps(tid: int) -> tuple[int, bool]:
    """How often it has given up its CPU to wait, and whether it waits now."""
    text = read(f"{tid}/status")
    count = text.rpartition(b"\nvoluntary_ctxt_switches:")[2].split()[0]
    return int(count), b"\nState:\tR" not in text


def faults(tid: int) -> tuple[int, int]:
    """Its minor and its major ones."""
    words = read(f"{tid}/task/{tid}/stat").rpartition(b")")[2].split()
    return int(words[7]), int(words[9])


def signals(tid: int) -> Signals:
    try:
        found = fields(f"{tid}/status")
    except OSError:
        return Signals(0, are_handled=False)
    own, shared, blocked, caught = (
        int(found[key], 16) for key in (b"SigPnd", b"ShdPnd", b"SigBlk", b"SigCgt")
    )
    unblocked = (own | shared) & ~blocked
    picked = unblocked if int(found[b"Tgid"]) == tid else own & ~blocked
    return Signals(own | shared, bool(unblocked & caught), bool(unblocked), bool(picked))


def link(tid: int, fd: int) -> str | None:
    """What a descriptor is open on. `stat` would tell too, but can hang on a network's file."""
    try:
        return os.readlink(f"/proc/{tid}/fd/{fd}")  # noqa: PTH115
    except OSError:
        return None


def folder(tid: int, fd: int) -> str:
    """The link to the folder from which an `openat` or its like starts."""
    return f"/proc/{tid}/cwd" if fd == AT_FDCWD else f"/proc/{tid}/fd/{fd}"


def flags(tid: int, fd: int) -> int:
    return int(fields(f"{tid}/fdinfo/{fd}")[b"flags"], 8)


def open_files(pid: int) -> Iterator[str | None]:
    """The `link` of each descriptor, and the like for each mapping."""
    with suppress(OSError):
        yield from (link(pid, int(fd)) for fd in os.listdir(f"/proc/{pid}/fd"))  # noqa: PTH208
    yield from mapped_files(pid)


def mapped_files(tid: int) -> Iterator[str]:
    with suppress(OSError):
        for line in read(f"{tid}/maps").splitlines():
            yield os.fsdecode(line.split(maxsplit=5)[-1])


def newest_pid() -> int:
    return int(read("loadavg").split()[-1])


def children(tid: int) -> list[int]:
    """The processes that this very thread has started. None, if it has gone."""
    try:
        return list(map(int, read(f"{tid}/task/{tid}/children").split()))
    except OSError:
        return []


def descendants(pid: int) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())  # noqa: PTH208
    parents = {each: found.parent for each in pids if (found := status(each))}
    family = [pid]
    for member in family:
        family += [each for each, parent in parents.items() if parent == member]
    return family[1:]

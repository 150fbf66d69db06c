"""Whether a call would have waited, had no filter stopped it. Only then may a signal break it.

A call that a signal broke before perfd received it looks the same as one that perfd let through,
and that was broken as it waited. There is no need to tell them apart. If it would wait, the signal
might natively have come during the wait. If not, it might have come just before the call.
"""

import os
import re
import select
import stat
import struct
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial

from perfd.programs.abi import AT_FDCWD, FUTEX_COMMAND, FUTEX_WAITS, TIMER_ABSTIME
from perfd.programs.live import libc, polls, procfs
from perfd.programs.live.files import QUIET_MODE
from perfd.programs.live.seccomp import Trap

_TIMESPEC_SIZE = 16
#: These seem to be regular files.
_MAY_STREAM = re.compile("/proc/kmsg|.*/trace_pipe|anon_inode:")


def _none_is_ready(tid: int, wanted: Iterable[tuple[int, int]]) -> bool:
    """Polls copies of the thread's descriptors, each for its events."""
    if (status := procfs.status(tid)) is None:
        return False
    poll = select.poll()
    with ExitStack() as copies:
        copies.callback(os.close, pidfd := os.pidfd_open(status.pid))
        for fd, events in wanted:
            with suppress(PermissionError):  # In a container. Its wait must stay breakable.
                copies.callback(os.close, copy := libc.copy_fd(pidfd, fd))
                poll.register(copy, events)
        return not poll.poll(0)


def _read(call: Trap) -> bool:
    fd = call.integer(0)
    flags = procfs.flags(call.tid, fd)
    mode = os.stat(f"/proc/{call.tid}/fd/{fd}").st_mode  # noqa: PTH116
    if stat.S_ISREG(mode) and not _MAY_STREAM.match(procfs.link(call.tid, fd) or ""):
        return False
    if flags & (os.O_NONBLOCK | os.O_WRONLY) or mode == stat.S_IFIFO | QUIET_MODE:
        return False
    return bool(call.arguments[2]) and _none_is_ready(call.tid, [(fd, select.POLLIN)])


def _is_blocked(argument: int, events: int, call: Trap) -> bool:
    """Whether that descriptor has no room, or nothing to give, and waits for it."""
    fd = call.integer(argument)
    flags = procfs.flags(call.tid, fd)
    wrong_mode = os.O_RDONLY if events == select.POLLOUT else os.O_WRONLY
    if flags & os.O_NONBLOCK or flags & os.O_ACCMODE == wrong_mode:
        return False
    return _none_is_ready(call.tid, [(fd, events)])


def _copy(source: int, sink: int, call: Trap) -> bool:
    return _is_blocked(source, select.POLLIN, call) or _is_blocked(sink, select.POLLOUT, call)


def _open(at: int, call: Trap) -> bool:
    start = os.fsencode(procfs.folder(call.tid, call.integer(0) if at else AT_FDCWD))
    flags = call.arguments[at + 1]
    if call.name == "openat2":
        (flags,) = struct.unpack("Q", call.read(flags, 8))
    if flags & (os.O_NONBLOCK | os.O_RDWR | os.O_PATH):
        return False
    path = os.path.join(start, call.path(call.arguments[at]))  # noqa: PTH118
    return stat.S_ISFIFO(os.stat(path).st_mode)  # noqa: PTH116


def _may_wait(call: Trap, timeout: int) -> bool:
    return not timeout or any(call.read(timeout, _TIMESPEC_SIZE))


def _poll(timeout: int, call: Trap, mask: int | None = None, *, in_ms: bool = False) -> bool:
    """A caller that gives a mask of signals is ready for one that comes just before its call."""
    if mask is not None and call.arguments[mask]:
        return False
    may_wait = call.integer(timeout) if in_ms else _may_wait(call, call.arguments[timeout])
    return bool(may_wait) and _none_is_ready(call.tid, polls.awaited(call).fds)


def _sleep(at: int, call: Trap) -> bool:
    """All of the time is left, and the caller may have asked to be told so."""
    wanted, left = call.arguments[at : at + 2]
    if left and not (at and call.arguments[1] & TIMER_ABSTIME):
        call.write(left, call.read(wanted, _TIMESPEC_SIZE))
    return _may_wait(call, wanted)


#: Those that a handler with `SA_RESTART` leaves waiting.
RESTARTABLE: dict[str, Callable[[Trap], bool]] = {
    **dict.fromkeys(("read", "readv", "preadv2"), _read),
    **dict.fromkeys(("write", "writev", "pwritev2"), partial(_is_blocked, 0, select.POLLOUT)),
    "sendfile": partial(_copy, 1, 0),
    "splice": partial(_copy, 0, 2),
    "open": partial(_open, 0),
    **dict.fromkeys(("openat", "openat2"), partial(_open, 1)),
    "futex": lambda call: call.arguments[1] & FUTEX_COMMAND in FUTEX_WAITS,
}
#: Those that any handler breaks. A trapped call that is in neither table never waits.
_BREAKABLE: dict[str, Callable[[Trap], bool]] = {
    "poll": partial(_poll, 2, in_ms=True),
    "ppoll": partial(_poll, 2, mask=3),
    "select": partial(_poll, 4),
    "pselect6": partial(_poll, 4, mask=5),
    "epoll_wait": partial(_poll, 3, in_ms=True),
    "epoll_pwait": partial(_poll, 3, mask=4, in_ms=True),
    "epoll_pwait2": partial(_poll, 3, mask=4),
    "nanosleep": partial(_sleep, 0),
    "clock_nanosleep": partial(_sleep, 2),
}


def would_wait(call: Trap) -> bool:
    check = RESTARTABLE.get(call.name) or _BREAKABLE.get(call.name)
    try:
        return check is not None and check(call)
    except PermissionError:  # It hides its memory, and its wait must stay breakable.
        return True
    except OSError:  # Its arguments are bad, so it fails at once.
        return False

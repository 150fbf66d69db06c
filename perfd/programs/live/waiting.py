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

from perfd.programs.live import libc, procfs
from perfd.programs.live.files import QUIET_MODE
from perfd.programs.live.seccomp import Trap

_AT_FDCWD, _TIMER_ABSTIME = -100, 1
_FUTEX_COMMAND, _FUTEX_WAITS = 0x7F, (0, 9)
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
    folder = call.integer(0) if at else _AT_FDCWD
    start = b"/proc/%d/%s" % (call.tid, b"cwd" if folder == _AT_FDCWD else b"fd/%d" % folder)
    flags = call.arguments[at + 1]
    if call.name == "openat2":
        (flags,) = struct.unpack("Q", call.read(flags, 8))
    if flags & (os.O_NONBLOCK | os.O_RDWR | os.O_PATH):
        return False
    path = os.path.join(start, call.path(call.arguments[at]))  # noqa: PTH118
    return stat.S_ISFIFO(os.stat(path).st_mode)  # noqa: PTH116


def _may_wait(call: Trap, timeout: int) -> bool:
    return not timeout or any(call.read(timeout, _TIMESPEC_SIZE))


def _poll(call: Trap) -> bool:
    """A caller that gives a mask of signals is ready for one that comes just before its call."""
    address, count, timeout, mask, *_ = call.arguments
    if not (call.integer(2) if call.name == "poll" else not mask and _may_wait(call, timeout)):
        return False
    entries = struct.iter_unpack("iH2x", call.read(address, 8 * (count & 0xFFFFF)))
    return _none_is_ready(call.tid, (entry for entry in entries if entry[0] >= 0))


def _select(call: Trap) -> bool:
    count, *sets, timeout, mask = call.arguments
    if (call.name == "pselect6" and mask) or not _may_wait(call, timeout):
        return False
    count, wanted = count & 0xFFFFF, []
    for address, events in zip(sets, (select.POLLIN, select.POLLOUT, select.POLLPRI), strict=True):
        bits = int.from_bytes(call.read(address, -(-count // 8)), "little") if address else 0
        wanted += [(fd, events) for fd in range(min(count, bits.bit_length())) if bits >> fd & 1]
    return _none_is_ready(call.tid, wanted)


def _epoll(call: Trap) -> bool:
    _, _, _, timeout, mask, _ = call.arguments
    may_wait = _may_wait(call, timeout) if call.name == "epoll_pwait2" else call.integer(3)
    if not may_wait or (call.name != "epoll_wait" and mask):
        return False
    return _none_is_ready(call.tid, [(call.integer(0), select.POLLIN)])


def _sleep(at: int, call: Trap) -> bool:
    """All of the time is left, and the caller may have asked to be told so."""
    wanted, left = call.arguments[at : at + 2]
    if left and not (at and call.arguments[1] & _TIMER_ABSTIME):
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
    "futex": lambda call: call.arguments[1] & _FUTEX_COMMAND in _FUTEX_WAITS,
}
#: Those that any handler breaks. A trapped call that is in neither table never waits.
_BREAKABLE: dict[str, Callable[[Trap], bool]] = {
    **dict.fromkeys(("poll", "ppoll"), _poll),
    **dict.fromkeys(("select", "pselect6"), _select),
    **dict.fromkeys(("epoll_wait", "epoll_pwait", "epoll_pwait2"), _epoll),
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

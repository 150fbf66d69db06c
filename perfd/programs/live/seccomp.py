"""Stopping a program at chosen system calls, and answering them: see `seccomp_unotify(2)`.

`LD_PRELOAD` would miss static and Go programs. `ptrace` is slower, and a program can have only
one tracer. The price of seccomp is that a signal can interrupt a call before we have received
it. The `tracer` mends that, but only where ptrace is allowed. Trap as few calls as will do.

A container's filter that fails a call outranks a trap, but not `SIGSYS`. So ours answers such a
call with that signal, and the `tracer` makes it again under an alias. The host never runs it.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from perfd.programs.abi import INT, IOV_MAX
from perfd.programs.live import libc, procfs
from perfd.programs.live.numbers import Architecture

#: The name of every call that is made by another ABI of the host's, such as i386 or x32.
FOREIGN = "foreign"
PATH_MAX = 4096

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1, 8, 32
_RECV, _SEND, _ADDFD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_ID_VALID = 0x40082102
_CONTINUE, _SYNC_WAKE_UP, _ADDFD_SETFD = 1, 1, 1
_ALLOW, _NOTIFY, _SIGNAL = 0x7FFF0000, 0x7FC00000, 0x30000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_X32_BIT = 0x40000000
_NOTIFICATION = struct.Struct("QI4xII8x6Q")
_BLANK = bytes(_NOTIFICATION.size)
_RESPONSE = struct.Struct("QqiI")
_VECTOR = struct.Struct("2Q")


class When(NamedTuple):
    """Trap a call only if these bits of an argument have one of these values."""

    argument: int
    mask: int
    values: tuple[int, ...]
    #: More, for calls that no program expects a signal to break. Only a tracer can mend that.
    if_traced: tuple[int, ...] = ()

    def holds(self, arguments: list[int]) -> bool:
        """For a thread that is traced."""
        return arguments[self.argument] & self.mask in self.values + self.if_traced


class Trap:
    """A thread that is stopped in a call. What fails here raises the `OSError` that it is due."""

    __slots__ = ("_id", "_listener", "arguments", "gifts", "is_opaque", "name", "tid")

    def __init__(self, listener: int, id_: int, tid: int, name: str, arguments: list[int]) -> None:
        self._listener = listener
        self._id = id_
        self.tid = tid
        self.name = name
        #: All six, as unsigned 64-bit numbers.
        self.arguments = arguments
        #: We tried its memory, and lack the right to it.
        self.is_opaque = False
        #: How many descriptors it was given. It wakes to take each.
        self.gifts = 0

    def integer(self, index: int) -> int:
        """An argument that C calls `int`, such as a descriptor or a pid."""
        return ((self.arguments[index] & INT) ^ 0x80000000) - 0x80000000

    def read(self, address: int, size: int) -> bytes:
        buffer = array("B", bytes(size))
        self._copy(libc.process_vm_readv, buffer, address)
        return buffer.tobytes()

    def write(self, address: int, data: bytes) -> None:
        self._copy(libc.process_vm_writev, array("B", data), address)

    def vectors(self) -> Iterable[tuple[int, int]]:
        """The address and the size of each buffer of a `readv`, a `writev` or their like."""
        if (count := self.arguments[2] & INT) > IOV_MAX:
            raise OSError(errno.EINVAL, "too many buffers")
        return _VECTOR.iter_unpack(self.read(self.arguments[1], count * _VECTOR.size))

    def path(self, address: int) -> bytes:
        """A string, read a page at a time, since the page after its end may not be mapped."""
        text = self.read(address, PATH_MAX - address % PATH_MAX)
        if b"\0" not in text:
            text += self.read(address + len(text), PATH_MAX - len(text))
        path, ended, _ = text.partition(b"\0")
        if not ended:
            raise OSError(errno.ENAMETOOLONG, "the path has no end")
        return path

    def give(self, fd: int, *, close_on_exec: bool, replacing: int | None = None) -> int:
        """Copy our descriptor to the thread's lowest free number, and return that number."""
        self.gifts += 1
        how = 0 if replacing is None else _ADDFD_SETFD
        flags = os.O_CLOEXEC if close_on_exec else 0
        request = bytearray(struct.pack("QIIII", self._id, how, fd, replacing or 0, flags))
        return int(fcntl.ioctl(self._listener, _ADDFD, request))

    def is_waiting(self) -> bool:
        """False once the thread has been killed or, before Linux 5.19, interrupted."""
        try:
            fcntl.ioctl(self._listener, _ID_VALID, struct.pack("Q", self._id))
        except FileNotFoundError:
            return False
        return True

    def answer(self, result: int | None) -> None:
        """Return a result or a negative errno. With None, the host's kernel runs the call."""
        if result is None:
            response = _RESPONSE.pack(self._id, 0, 0, _CONTINUE)
        else:
            response = _RESPONSE.pack(self._id, result, min(result, 0), 0)
        try:  # noqa: SIM105 - `suppress` is slow
            fcntl.ioctl(self._listener, _SEND, response)
        except FileNotFoundError:  # The thread was killed meanwhile.
            pass

    def _copy(self, function: Callable[..., int], buffer: array[int], address: int) -> None:
        # Unlike /proc/PID/mem, these calls respect the protection of the pages.
        ours, size = buffer.buffer_info()
        theirs = _VECTOR.pack(min(address, 2**63), size)
        if (copied := function(self.tid, _VECTOR.pack(ours, size), 1, theirs, 1, 0)) != size:
            code = ctypes.get_errno() if copied < 0 else errno.EFAULT
            self.is_opaque = code in (errno.EPERM, errno.ENOSYS)
            raise OSError(code, os.strerror(code))


#: Returns the call's result, or None to let the host run it. An `OSError` becomes its errno.
Handler = Callable[[Trap], int | None]
#: The calls that one part of the supervisor traps, by name.
Table = dict[str, tuple[Handler, When | None]]


class Listener:
    """Our end of a filter. Its descriptor is readable when a call waits."""

    def __init__(self, fd: int, architecture: Architecture) -> None:
        self.fd = fd
        calls = (*architecture.numbers.items(), *architecture.aliases.items())
        self._names = {(architecture.audit, number): name for name, number in calls}
        with suppress(OSError):  # From Linux 6.6, the two sides can take turns on one CPU.
            fcntl.ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Trap | None:
        """None if the call was interrupted before we came to it."""
        try:
            buffer = fcntl.ioctl(self.fd, _RECV, _BLANK)
        except (FileNotFoundError, InterruptedError):
            return None
        id_, tid, number, audit, *arguments = _NOTIFICATION.unpack(buffer)
        return Trap(self.fd, id_, tid, self._names.get((audit, number), FOREIGN), arguments)


def is_failed_outside(architecture: Architecture, name: str) -> bool:
    """Whether a filter around us fails the call. A child tries it, since the filter may kill."""
    if not int(procfs.fields("self/status").get(b"Seccomp", 0)):
        return False
    if not (child := os.fork()):
        code = 0
        try:
            libc.call("syscall", architecture.numbers[name], -1, 0, 0, -1, 0)
        except OSError as error:
            code = error.errno not in (errno.EFAULT, errno.EINVAL)
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def compile_filter(
    architecture: Architecture,
    calls: Iterable[tuple[str, When | None]],
    by_alias: Iterable[str],
    *,
    is_traced: bool,
) -> bytes:
    """A BPF program that traps these calls, and all that are foreign."""
    notify, allow = (_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_IF_EQUAL, 1, 0, architecture.audit),
        notify,
        (_LOAD, 0, 0, _NUMBER_AT),
        (_IF_AT_LEAST, 2, 0, 2 * _X32_BIT),
        (_IF_AT_LEAST, 0, 1, _X32_BIT),
        notify,
    ]
    for name in by_alias:
        alias = architecture.aliases[name]
        program += [(_IF_EQUAL, 0, 1, architecture.numbers[name]), (_RETURN, 0, 0, _SIGNAL | alias)]
        program += [(_IF_EQUAL, 0, 1, alias), notify]
    for name, when in calls:
        if name not in architecture.numbers:
            continue
        body = [notify]
        if when is not None:
            body = [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * when.argument), (_AND, 0, 0, when.mask)]
            for value in when.values + when.if_traced * is_traced:
                body += [(_IF_EQUAL, 0, 1, value), notify]
            body.append(allow)
        program += [(_IF_EQUAL, 0, len(body), architecture.numbers[name]), *body]
    return b"".join(struct.pack("HBBI", *step) for step in [*program, allow])


def install(architecture: Architecture, program: bytes) -> int:
    """Filter this thread and all that it starts, for good. Returns the listener's descriptor."""
    libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    steps = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(steps))
    seccomp = ("syscall", architecture.numbers["seccomp"], _SET_MODE_FILTER)
    try:
        return libc.call(*seccomp, _NEW_LISTENER | _WAIT_KILLABLE_RECV, header)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    # Before Linux 5.19, a signal can also interrupt a call while we serve it.
    return libc.call(*seccomp, _NEW_LISTENER, header)

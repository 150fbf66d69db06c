"""What the keeper does as the ptrace tracer of all the program's threads.

Only a tracer hears how a process ended whose parent waits for it, can change a new program before
it starts, and can restart a call that a signal broke. It stops none of their system calls.
"""

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Mapping
from contextlib import suppress

from perfd.programs.live import libc, procfs, waiting
from perfd.programs.live.host import host_architecture
from perfd.programs.live.seccomp import Trap, When

_POKEUSER, _CONT, _GETREGS, _DETACH = 6, 7, 12, 17
_SEIZE, _INTERRUPT, _LISTEN = 0x4206, 0x4207, 0x4208
_GETSIGINFO, _SIGINFO, _TRAP_PERF, _SYS_SECCOMP = 0x4202, struct.Struct("3i12xi100x"), 6, 1
#: The codes of a descriptor's signal that an event can send: `POLL_IN` and `POLL_HUP`.
_POLL_CODES = (1, 6)
#: In place of a descriptor, as the source of a signal.
BY_SIGTRAP = -1
_TRACE_FORK_VFORK_CLONE_EXEC = 2 | 4 | 8 | 16
EVENT_EXEC, _EVENT_STOP = 4, 128
_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_AT_IGNORE, _AT_SYSINFO_EHDR = 1, 33
_WORD = struct.Struct("Q")
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
_HAVE_OWN_CODES = (
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGCHLD,
    signal.SIGSYS,
)
#: A broken call's result says when to restart it: by `SA_RESTART`, always, or if no handler runs.
_ERESTARTSYS, _ERESTARTNOINTR, _ERESTARTNOHAND = -512, -513, -514
#: Places among x86-64's registers. arm64 does not show a tracer a broken call's result.
_REGISTERS, _RESULT, _NUMBER, _ARGUMENTS = 27, 10, 15, (14, 13, 12, 7, 9, 8)
_CAN_RESTART = os.uname().machine == "x86_64"

#: The name and the condition of each call that the filter traps, by its number.
Trapped = Mapping[int, tuple[str, When | None]]


def seize(pid: int) -> None:
    libc.call("ptrace", _SEIZE, pid, 0, _TRACE_FORK_VFORK_CLONE_EXEC)


def hide_vdso(pid: int) -> None:
    """A program that is not told of the vDSO makes real calls for the time and for its CPU.

    Its auxiliary vector is on its stack, below the text of its arguments.
    """
    stack, arguments, _ = procfs.layout(pid)
    vector = procfs.read(f"{pid}/auxv")
    keys = memoryview(vector).cast("Q")[::2].tolist()
    if _AT_SYSINFO_EHDR in keys:
        with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:  # noqa: PTH123
            start = stack + os.pread(memory.fileno(), arguments - stack, stack).rindex(vector)
            entry = start + 2 * _WORD.size * keys.index(_AT_SYSINFO_EHDR)
            os.pwrite(memory.fileno(), _WORD.pack(_AT_IGNORE), entry)


def make_way(tid: int, pid: int) -> int | None:
    """perfd's answer to `PTRACE_TRACEME`: stop, so that the keeper can let go, and ask again."""
    if not _CAN_RESTART:
        return None
    libc.call("syscall", host_architecture().numbers["tgkill"], pid, tid, signal.SIGSTOP)
    return _ERESTARTNOINTR


def interrupt(tid: int) -> None:
    libc.call("ptrace", _INTERRUPT, tid, 0, 0)


def detach(tid: int, number: int) -> None:
    """It takes that signal, if any."""
    with suppress(ProcessLookupError):
        libc.call("ptrace", _DETACH, tid, 0, number)


def asks_to_be_traced(tid: int, number: int) -> bool:
    """Whether `make_way` has stopped it."""
    if not _CAN_RESTART or number != signal.SIGSTOP:
        return False
    registers = (ctypes.c_long * _REGISTERS)()
    libc.call("ptrace", _GETREGS, tid, 0, registers)
    is_ptrace = registers[_NUMBER] == host_architecture().numbers["ptrace"]
    return bool(is_ptrace and not registers[_ARGUMENTS[0]])


def _signal(tid: int) -> tuple[int, ...]:
    """The number, errno, code and descriptor of the signal that it is stopped for."""
    info = ctypes.create_string_buffer(_SIGINFO.size)
    with suppress(OSError):  # It has ended.
        libc.call("ptrace", _GETSIGINFO, tid, 0, info)
    return _SIGINFO.unpack(info)


def call_by_alias(tid: int, number: int) -> bool:
    """If the signal is our filter's, have the call made again by the alias that it names."""
    if number != signal.SIGSYS:
        return False
    _, alias, code, _ = _signal(tid)
    if code != _SYS_SECCOMP or alias not in host_architecture().aliases.values():
        return False
    libc.call("ptrace", _POKEUSER, tid, _NUMBER * _WORD.size, alias)
    libc.call("ptrace", _POKEUSER, tid, _RESULT * _WORD.size, _ERESTARTNOINTR)
    return True


def source_of_signal(tid: int) -> int | None:
    """The descriptor that sent the signal which it is stopped for, if an event may have."""
    number, _, code, fd = _signal(tid)
    if number == signal.SIGTRAP:
        return BY_SIGTRAP if code == _TRAP_PERF else None
    return fd if code in _POLL_CODES and number not in _HAVE_OWN_CODES else None


def mend_call(tid: int, number: int, trapped: Trapped) -> None:
    """A thread is about to take a signal. Keep that from failing a call because of perfd.

    The wait for perfd to receive a trapped call can be broken. And so can any wait of a traced
    thread, even by a signal that it ignores.
    """
    if not _CAN_RESTART:
        return
    registers = (ctypes.c_long * _REGISTERS)()
    libc.call("ptrace", _GETREGS, tid, 0, registers)
    result = registers[_RESULT]
    if result == _ERESTARTSYS and registers[_NUMBER] in trapped:
        name, when = trapped[registers[_NUMBER]]
        call = Trap(-1, 0, tid, name, [registers[each] % 2**64 for each in _ARGUMENTS])
        if when is not None and not when.holds(call.arguments):
            return
        if not waiting.would_wait(call):
            result = _ERESTARTNOINTR
        elif name not in waiting.RESTARTABLE:
            result = _ERESTARTNOHAND
    elif result == -errno.EINTR and registers[_NUMBER] >= 0 and _ignores(tid, number):
        result = _ERESTARTNOHAND
    if result != registers[_RESULT]:
        libc.call("ptrace", _POKEUSER, tid, _RESULT * _WORD.size, result)


def _ignores(tid: int, number: int) -> bool:
    status = procfs.fields(f"{tid}/status")
    ignored, caught = (int(status[name], 16) >> number - 1 & 1 for name in (b"SigIgn", b"SigCgt"))
    return bool(ignored) or (number in _IGNORED_BY_DEFAULT and not caught)


def resume(tid: int, number: int, event: int) -> None:
    """Let a thread do what it would have done with no tracer: take its signal, or stay stopped."""
    stays = event == _EVENT_STOP and number in _JOB_CONTROL
    with suppress(ProcessLookupError):
        libc.call("ptrace", _LISTEN if stays else _CONT, tid, 0, 0 if event else number)

"""What the keeper does as the ptrace tracer of all the program's threads.

Only a tracer hears how a process ended whose parent waits for it, and only a tracer can change a
new program before it starts. It stops none of their system calls.
"""

import os
import signal
import struct
from contextlib import suppress

from perfd.programs.live import libc, procfs

_CONT, _SEIZE, _LISTEN = 7, 0x4206, 0x4208
_TRACE_FORK_VFORK_CLONE_EXEC = 2 | 4 | 8 | 16
EVENT_EXEC, _EVENT_STOP = 4, 128
_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_AT_IGNORE, _AT_SYSINFO_EHDR = 1, 33
_WORD = struct.Struct("Q")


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


def resume(tid: int, number: int, event: int) -> None:
    """Let a thread do what it would have done with no tracer: take its signal, or stay stopped."""
    stays = event == _EVENT_STOP and number in _JOB_CONTROL
    with suppress(ProcessLookupError):
        libc.call("ptrace", _LISTEN if stays else _CONT, tid, 0, 0 if event else number)

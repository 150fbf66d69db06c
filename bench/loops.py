"""Programs to run under `perfd exec` and under strace.

Under `exec` a program sees the machine's time, so each only says when its turns begin and end.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Callable

TURNS = 5000


def reads() -> Callable[[], object]:
    """A CPU clock on CPU 1, read from CPU 0. Under strace, that needs the right to count a CPU."""
    os.sched_setaffinity(0, {0})
    attr = struct.pack("II56x", 1, 64)
    number = {"x86_64": 298, "aarch64": 241}[os.uname().machine]
    fd = ctypes.CDLL(None).syscall(number, attr, -1, 1, -1, 0)
    assert fd >= 0, "run as root, or lower kernel.perf_event_paranoid"
    return lambda: os.read(fd, 8)


def files() -> Callable[[], object]:
    def turn() -> None:
        fd = os.open(__file__, os.O_RDONLY)
        os.fstat(fd)
        os.read(fd, 4096)
        os.close(fd)

    return turn


if __name__ == "__main__":
    turn = {"reads": reads, "files": files}[sys.argv[1]]()
    os.write(1, b"begun\n")
    for _ in range(TURNS):
        turn()
    os.write(1, b"ended\n")

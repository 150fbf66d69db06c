"""The few calls of the host's that Python's library lacks."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LIBC = ctypes.CDLL(None, use_errno=True)
#: Every served call needs one of these, so they go without `call`'s conversions.
process_vm_readv, process_vm_writev = _LIBC.process_vm_readv, _LIBC.process_vm_writev


def call(function: str, *arguments: int | bytes | ctypes.Array[Any]) -> int:
    """Call a function of C's that returns -1 and sets errno when it fails."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_LIBC, function)(*words)
    if result == -1:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def copy_fd(pidfd: int, fd: int) -> int:
    """`pidfd_getfd`, which has one number on every architecture."""
    return call("syscall", 438, pidfd, fd, 0)


@contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)

"""The numbers and the structure that `perf_event_open(2)` takes, by architecture."""

import ctypes
import platform
from dataclasses import dataclass

from perfd.errors import BadInput

PERF_TYPE_SOFTWARE = 1
PERF_COUNT_SW_CPU_CLOCK = 0
PERF_FORMAT_GROUP = 1 << 3
PERF_FLAG_FD_CLOEXEC = 1 << 3


class EventAttr(ctypes.Structure):
    """The first 64 bytes of `perf_event_attr`, which every kernel accepts."""

    _fields_ = (
        ("type", ctypes.c_uint32),
        ("size", ctypes.c_uint32),
        ("config", ctypes.c_uint64),
        ("sample_period", ctypes.c_uint64),
        ("sample_type", ctypes.c_uint64),
        ("read_format", ctypes.c_uint64),
        # A bit field and not a mask: on a big-endian machine it is the highest bit.
        ("disabled", ctypes.c_uint64, 1),
        ("other_flags", ctypes.c_uint64, 63),
        ("unused", ctypes.c_uint64 * 2),
    )


@dataclass(frozen=True)
class Abi:
    perf_event_open: int
    enable: int
    disable: int
    reset: int


def _abi(syscall: int, no_direction: int = 0) -> Abi:
    ioctls = no_direction | ord("$") << 8
    return Abi(syscall, enable=ioctls | 0, disable=ioctls | 1, reset=ioctls | 3)


_ABIS = {
    "x86_64": _abi(298),
    "aarch64": _abi(241),
    "riscv64": _abi(241),
    "s390x": _abi(331),
    "ppc64le": _abi(319, no_direction=1 << 29),
}


def native_abi() -> Abi:
    if (system := platform.system()) != "Linux":
        raise BadInput(
            f"verify measures a running Linux kernel, and this is {system}; "
            "run it on Linux, or in a Linux virtual machine with two CPUs"
        )
    machine = platform.machine()
    # A 32-bit process has other numbers than the machine that its kernel reports.
    bits = 8 * ctypes.sizeof(ctypes.c_void_p)
    if machine not in _ABIS or bits != 64:
        raise BadInput(
            f"verify does not know the system calls of a {bits}-bit Python on {machine}; "
            f"run it with a 64-bit Python on one of {', '.join(_ABIS)}"
        )
    return _ABIS[machine]

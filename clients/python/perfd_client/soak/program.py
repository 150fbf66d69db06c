"""A small agent for `perfd exec`: `program.py SAMPLES once|forever`. It knows only Linux's ABI.

It counts `cpu-clock` on every CPU, takes samples of itself from a ring, and has a child read each
counter. It prints its pid, the number of CPUs, how many counters grew, and how many samples were
sound. With `forever`, it then goes on until it is killed.
"""

import ctypes
import fcntl
import mmap
import os
import platform
import struct
import sys

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_CPU_CLOCK = struct.pack("IIQ48x", 1, 64, 0)
#: `task-clock` each 200 µs, with the tid, time and period. It is off, and counts user mode only.
_SAMPLER = struct.pack("IIQQQQQ16x", 1, 64, 1, 200_000, 0x106, 0, 0x61)
#: Type, misc, size, pid, tid, time and period.
_RECORD = struct.Struct("IHHIIQQ")
_IS_SAMPLE, _REFRESH, _HEAD, _TAIL = 9, 0x2402, 128, 129
#: A batch fits in the ring, so none can be lost for lack of room. Three go round it twice.
_BATCH, _BATCHES = 100, 3


def _open(attr: bytes, pid: int, cpu: int) -> int:
    number = _PERF_EVENT_OPEN[platform.machine()]
    fd: int = ctypes.CDLL(None, use_errno=True).syscall(number, attr, pid, cpu, -1, 0)
    if fd < 0:
        raise OSError(ctypes.get_errno(), "perf_event_open")
    return fd


def samples_allowed() -> int:
    """How many to ask for. `perfd exec` gets them from an event of the host's, which may refuse."""
    try:
        os.close(_open(_SAMPLER, 0, -1))
    except (KeyError, OSError):
        return 0
    return _BATCH * _BATCHES


def _read_all(fds: list[int]) -> list[int]:
    return [int.from_bytes(os.read(fd, 8), sys.byteorder) for fd in fds]


def _take_samples(sampler: int, ring: mmap.mmap, wanted: int) -> int:
    """Count those that are this thread's, and each later than the last.

    The event stops itself after a batch. So a sample that is lost is waited for in vain, and one
    too many is counted.
    """
    control, sound, last_ns = memoryview(ring).cast("Q"), 0, 0
    for _ in range(wanted // _BATCH):
        fcntl.ioctl(sampler, _REFRESH, _BATCH)
        while control[_HEAD] - control[_TAIL] < _BATCH * _RECORD.size:
            pass
        while control[_TAIL] < control[_HEAD]:
            offset = mmap.PAGESIZE + control[_TAIL] % mmap.PAGESIZE
            kind, _, size, _, tid, time_ns, _ = _RECORD.unpack_from(ring, offset)
            sound += (kind, size, tid, time_ns > last_ns) == (_IS_SAMPLE, 32, os.getpid(), True)
            control[_TAIL], last_ns = control[_TAIL] + _RECORD.size, time_ns
    return sound


def main(wanted: int, is_endless: bool) -> None:
    counters = [_open(_CPU_CLOCK, -1, cpu) for cpu in sorted(os.sched_getaffinity(0))]
    before, sampler = _read_all(counters), _open(_SAMPLER, 0, -1)
    ring = mmap.mmap(sampler, 2 * mmap.PAGESIZE)
    sound = _take_samples(sampler, ring, wanted)
    if not os.fork():
        grown = sum(a < b for a, b in zip(before, _read_all(counters), strict=True))
        print(os.getppid(), len(counters), grown, sound, flush=True)
        os._exit(0)
    os.wait()
    while is_endless:
        _read_all(counters)
        _take_samples(sampler, ring, wanted)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "forever")

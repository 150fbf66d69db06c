"""Ways to disturb CPU 5. Run one with `python3 disturb.py NAME`."""

import ctypes
import os
import signal
import struct
import sys
import time

CPU = 5
CYCLES, RAW = 0, 4
syscall = ctypes.CDLL(None, use_errno=True).syscall


def open_event(cpu, kind=0, config=CYCLES, period=0):
    attr = ctypes.create_string_buffer(struct.pack("IIQQ", kind, 128, config, period), 128)
    fd = syscall(298, attr, -1, cpu, -1, 0)
    assert fd >= 0, os.strerror(ctypes.get_errno())
    return fd


def poll(fd, rounds=30, pause=0.1):
    for _ in range(rounds):
        time.sleep(pause)
        os.read(fd, 8)


def fast_reader():
    """Reads a counter of every CPU, and then sleeps for 10 ms."""
    fds = [open_event(cpu) for cpu in sorted(os.sched_getaffinity(0))]
    for _ in range(60):
        time.sleep(0.01)
        for fd in fds:
            os.read(fd, 8)


def hasty():
    """Would read CPU 5 some 19,000 times a second."""
    fd = open_event(CPU)
    for _ in range(20):
        time.sleep(0.01)
        for _ in range(200):
            os.read(fd, 8)


def prompted():
    """Reads CPU 5 4,000 times for each line of its input."""
    fd = open_event(CPU)
    while print("ready", flush=True) or sys.stdin.readline():
        for _ in range(4000):
            os.read(fd, 8)


def dormant():
    """Is harmless for a while, and then sleeps for a minute."""
    poll(open_event(0), rounds=3)
    time.sleep(60)


def hourly():
    """Is harmless until its timer rings."""
    signal.setitimer(signal.ITIMER_REAL, 3600, 3600)
    poll(open_event(0), rounds=10**9)


def clean():
    """Leaves CPU 5 alone. It must pass."""
    poll(open_event(0))


def spinner():
    """Reads its own CPU's counter, then keeps CPU 5 for itself."""
    poll(open_event(0), rounds=5)
    os.sched_setaffinity(0, {CPU})
    end = time.monotonic() + 3
    while time.monotonic() < end:
        pass


def late_start():
    """Is quiet at first, and then reads 50 times a second until it is stopped."""
    fd = open_event(CPU)
    time.sleep(3)
    poll(fd, rounds=10**9, pause=0.02)


def never_read():
    """Waits for a scrape that does not come, so its cost is unknown."""
    open_event(CPU)
    time.sleep(3)


def unread_device():
    """Holds CPU 5's MSRs open for a scrape that does not come."""
    os.open(f"/dev/cpu/{CPU}/msr", os.O_RDONLY)
    poll(open_event(0), rounds=8)


def unrated_sampling():
    """Samples every 100th L1 data miss of a Skylake, an event with no assumed rate."""
    open_event(CPU, RAW, 0x08D1, period=100)
    poll(open_event(0))


def bpf():
    """Would load a BPF program, and carries on without it."""
    syscall(321, 5, ctypes.create_string_buffer(128), 128)
    poll(open_event(0))


def pinned_reader():
    """Wakes on CPU 5 five times a second, and does next to nothing there."""
    os.sched_setaffinity(0, {CPU})
    poll(open_event(CPU), rounds=12, pause=0.2)


def worker():
    """Takes 0.6 s of CPU 5, however busy the host is, and makes no call there."""
    poll(open_event(0), rounds=2)
    os.sched_setaffinity(0, {CPU})
    end = time.process_time() + 0.6
    while time.process_time() < end:
        pass
    os.sched_setaffinity(0, {0})
    time.sleep(1.2)


def napper():
    """Wakes on CPU 5 200 times, and makes no call there."""
    open_event(0)
    os.sched_setaffinity(0, {CPU})
    for _ in range(200):
        time.sleep(0.005)


def failing():
    poll(open_event(0), rounds=1)
    sys.exit(3)


def until_stopped():
    """Reads CPU 5 once more when it is told to stop."""
    fd = open_event(CPU)
    try:
        print("ready", flush=True)
        time.sleep(100)
    except KeyboardInterrupt:
        os.read(fd, 8)


def cpuid_device():
    """Each read of this file runs CPUID on CPU 5, by a cross-call."""
    own = open_event(0)
    for _ in range(150):
        poll(own, rounds=1, pause=0.02)
        with open(f"/dev/cpu/{CPU}/cpuid", "rb", buffering=0) as file:  # noqa: PTH123
            assert file.read(16)[4:8] == b"Genu"


def brief():
    poll(open_event(0), rounds=10)


globals()[sys.argv[1]]()

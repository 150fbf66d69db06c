"""A program that times its own perf calls: `timed.py CALLER TARGET KIND`. It prints microseconds.

It makes its calls in its own way, not `perfd verify`'s, to test a profile that verify wrote.
"""

import ctypes
import fcntl
import os
import platform
import random
import statistics
import sys
import time

from perfd.programs.abi import (
    ARCHITECTURES,
    PERF_ATTR_SIZE_VER0,
    PERF_FORMAT_GROUP,
    EventAttr,
    Ioctl,
    Software,
    Type,
)

STEPS, VISITS = 1500, 400
SYSCALL = ctypes.CDLL(None).syscall
PERF_EVENT_OPEN = ARCHITECTURES[platform.machine()].perf_event_open


def timed(call, *arguments, clock=time.thread_time_ns):
    """By default without the time that other work takes by preempting it, which no estimate has."""
    started_ns = clock()
    result = call(*arguments)
    times.append(clock() - started_ns)
    return result


def use_events(cpus, kind):
    attr = ctypes.byref(EventAttr(Type.SOFTWARE, PERF_ATTR_SIZE_VER0, kind))
    chance = random.Random(1)
    for _ in range(STEPS):
        event = timed(SYSCALL, PERF_EVENT_OPEN, attr, -1, chance.choice(cpus), -1, 0)
        for _ in range(chance.randrange(8)):
            timed(os.read, event, 8)
        timed(os.close, event)


def open_clock(cpu, leader=-1, read_format=0):
    attr = EventAttr(Type.SOFTWARE, PERF_ATTR_SIZE_VER0, read_format=read_format)
    return timed(SYSCALL, PERF_EVENT_OPEN, ctypes.byref(attr), -1, cpu, leader, 0)


def measure_regions(cpu):
    """Bracket each region of work, as PAPI does."""
    event = open_clock(cpu)
    for _ in range(STEPS):
        for request in (Ioctl.RESET, Ioctl.DISABLE, Ioctl.ENABLE):
            timed(fcntl.ioctl, event, request, 0)
        timed(os.read, event, 8)


def read_groups(cpus):
    leaders = [open_clock(cpu, read_format=PERF_FORMAT_GROUP) for cpu in cpus]
    for cpu, leader in [*zip(cpus, leaders, strict=True)] * 2:
        open_clock(cpu, leader)
    for leader in leaders * 2 * STEPS:
        timed(os.read, leader, 32)


def visit(caller, target, pauses, moves=1):
    """After each pause, go to read an event on its own CPU, and come back."""
    event = open_clock(target)
    for pause in pauses:
        time.sleep(pause)
        for _ in range(moves):
            timed(os.sched_setaffinity, 0, {target}, clock=time.perf_counter_ns)
            timed(os.read, event, 8)
            timed(os.sched_setaffinity, 0, {caller}, clock=time.perf_counter_ns)


def irregular(count, longest=0.010):
    chance = random.Random(1)
    return [chance.uniform(0.002, longest) for _ in range(count)]


if __name__ == "__main__":
    caller, target = map(int, sys.argv[1:3])
    os.sched_setaffinity(0, {caller})
    times = []
    {
        "local": lambda: use_events([caller], Software.TASK_CLOCK),
        "remote": lambda: use_events([target], Software.TASK_CLOCK),
        "mixed": lambda: use_events([caller, target], Software.TASK_CLOCK),
        "patching": lambda: use_events([caller], Software.CONTEXT_SWITCHES),
        "regions": lambda: measure_regions(target),
        "groups": lambda: read_groups([caller, target]),
        "moving": lambda: visit(caller, target, irregular(VISITS)),
        "touring": lambda: visit(caller, target, irregular(VISITS // 2), moves=4),
        "returning": lambda: visit(caller, target, irregular(VISITS // 2, 0.02), moves=2),
        "bursts": lambda: visit(caller, target, irregular(VISITS // 10, 0.05), moves=10),
        "in_step": lambda: visit(caller, target, [0.005] * 50),
    }[sys.argv[3]]()
    calls, total_ns = len(times), sum(times)
    # To read a thread's clock is itself a system call, and takes about as long as a local read.
    for _ in range(1000):
        timed(int)
    print((total_ns - calls * statistics.median_low(times[calls:])) // 1000)

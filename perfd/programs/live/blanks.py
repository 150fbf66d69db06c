"""Records that stand in for those which the host cannot give, where a budget may rest on them.

They show whether a program's records prompt it to call isolated CPUs. They do not show how often,
so one that makes any such call cannot pass.
"""

import os
from collections.abc import Iterator
from functools import cache

from perfd.model.hardware.clock import MILLISECOND, TIME_MAX_NS
from perfd.programs.live import procfs, records
from perfd.programs.live.gaps import Lack
from perfd.programs.live.meters import Meter
from perfd.programs.process import OpenEvent, Thread

_FIRST_TRIAL_NS = 250 * MILLISECOND


def stranger() -> Thread:
    """perfd stands for a CPU's other work. Programs skip pid 0, and may look any other up."""
    return Thread(os.getpid(), 0, os.getpid())


def period_of(meter: Meter) -> int:
    return meter.period_ns * meter.rate // MILLISECOND if meter.event.attr.freq else meter.period


def sample(lack: Lack) -> bytes:
    attr = lack.event.attr
    is_kernel = attr.exclude_user or (lack.is_probed and not attr.exclude_kernel)
    return records.blank(attr, is_kernel=bool(is_kernel))


def life(event: OpenEvent) -> Iterator[bytes]:
    """The stranger's, as a CPU's event would record it."""
    thread = stranger()
    yield records.life(records.FORK, thread, Thread(os.getppid(), 0, os.getppid()))
    if event.attr.comm:
        yield records.comm(thread, b"perfd", is_exec=True)
    yield from filter(None, (records.mapping(thread, line, event.attr) for line in _mappings()))
    yield records.life(records.EXIT, thread, thread)


@cache
def _mappings() -> list[bytes]:
    """The first few are of its executable's code and data."""
    return procfs.read("self/maps").splitlines()[:4]


class Trials:
    """When to try a program with what is rare: a wakeup of a large ring, or another's fork.

    They come ever further apart, so that one is in any steady state, and they add little to a rate.
    """

    def __init__(self) -> None:
        self._from_ns, self._next_ns = 0, TIME_MAX_NS

    def begin(self, now_ns: int) -> None:
        self._from_ns, self._next_ns = now_ns, min(self._next_ns, now_ns + _FIRST_TRIAL_NS)

    def is_due(self, now_ns: int) -> bool:
        if is_due := now_ns >= self._next_ns:
            self._next_ns = now_ns + max(now_ns - self._from_ns, _FIRST_TRIAL_NS)
        return is_due

"""Measuring the daemon's memory, and keeping the garbage collector's pauses short.

A full collection stops every machine, for as long as it takes to visit all that the daemon holds.
"""

import gc
import mmap
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from perfd.api.machines import Memory
from perfd.errors import Refusal
from perfd.model.core.context import CpuContext
from perfd.model.machine.machine import Machine

_STATM = Path("/proc/self/statm")
# A collection stops every machine, so clients get this share of the daemon's time for them.
_SHARE_MAX = 0.2


class MemoryGauge:
    def __init__(self) -> None:
        self._rests_until = 0.0

    def read(self) -> Memory:
        if (began := time.monotonic()) < self._rests_until:
            wait = self._rests_until - began
            raise Refusal("EBUSY", f"memory was just measured; ask again in {wait:.2f} s")
        gc.collect()
        pages = int(_STATM.read_text().split()[1]) if sys.platform == "linux" else 0
        memory = Memory(sys.getallocatedblocks(), pages * mmap.PAGESIZE)
        self._rests_until = began + (time.monotonic() - began) / _SHARE_MAX
        return memory


#: A collection visits so many events in about a tenth of a second.
EVENTS_PER_FREEZE = 100_000


class Freezer:
    """Hides events from the collector as they pile up. One that is closed is freed without it.

    Other garbage is hidden too. That stays bounded, since only a new peak of events freezes more.
    """

    def __init__(self) -> None:
        self._frozen_at = 0

    def follow(self, events: int) -> None:
        """The daemon now has so many."""
        if events >= self._frozen_at + EVENTS_PER_FREEZE:
            gc.freeze()
            self._frozen_at = events
        elif events < self._frozen_at // 2:
            gc.unfreeze()
            self._frozen_at = 0


def take_apart(machine: Machine) -> Iterator[None]:
    """Free most of an ended machine, a step at a time. The collector would take it in one."""
    for task in machine.tasks.items.values():
        del task.ctx.events, task.ctx.schedule, task.ctx
        yield
    for cpu in machine.system.cpus:
        del cpu.ctx.events, cpu.ctx.schedule
        if cpu.watchdog is not None:
            cpu.watchdog.retire()
        for part in CpuContext.__slots__:
            delattr(cpu, part)
        yield
    while machine.events.items:
        machine.events.items.popitem()[1].retire()
        yield

"""What an event's ring buffer costs: the wakeups of its reader (`kernel/events/ring_buffer.c`).

A sample may be written where no task can be woken, so the CPU interrupts itself to do that. The
reader is taken to keep up. Events that share a ring each count their own part of its wakeups.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext
    from perfd.model.core.event import Event


@dataclass(slots=True)
class Ring:
    size: int
    #: The reader is woken each time that so many bytes are written, and so many samples if not 0.
    wakeup_bytes: int
    wakeup_samples: int
    sample_bytes: int
    #: What a task's registers and stack add to a sample. An idle CPU has none.
    user_bytes: int
    #: The size of an adaptive PEBS record, if the samples may wait in PEBS's buffer, or else 0.
    pebs_bytes: int = 0
    #: A trace interrupts each time that it has written so many bytes, unless this is 0.
    trace_wakeup_bytes: int = 0
    #: How far it is towards the next wakeup, in parts of which `write` says how many make one.
    progress: int = 0

    def write(self, event: Event, cpu: CpuContext, samples: int, spacing_ns: int) -> None:
        size = self.sample_bytes + self.user_bytes * cpu.busy
        if not 0 < size < self.size or not (cpu.busy or event.pmu.keeps_samples(event, cpu)):
            return
        whole, step = self.wakeup_bytes, size
        if self.wakeup_samples:
            whole, step = whole * self.wakeup_samples, step * self.wakeup_samples + whole
        step = min(step, whole)
        wakeups, self.progress = divmod(self.progress + samples * step, whole)
        if wakeups:
            cpu.system.ledger.irq_works(cpu, "ring_wakeup", wakeups, spacing_ns * whole // step)

"""The interrupts by which the scheduler puts a thread on a CPU that is not its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfd.model.core.catch_up import catch_up
from perfd.model.hardware.clock import SECOND

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext, Task
    from perfd.model.core.operation import Operation

#: `base_slice_ns`, from 8 CPUs up.
SLICE_NS = 2_800_000


def arrives(
    op: Operation, cpu: CpuContext, source: CpuContext | None, *, wakes_itself: bool
) -> None:
    """A thread moves here from `source`, which takes the stopper thread there, or else it wakes.

    The CPU is told by IPI, unless the thread's own timer there woke it. A tickless CPU hands such
    timers to a housekeeping one.
    """
    system, ledger = cpu.system, cpu.system.ledger
    has_scheduler = not system.kernel.core_only
    counts_all = has_scheduler and system.counts_every_interrupt
    by_timer = wakes_itself and source is None and not (counts_all and cpu.is_tickless)
    by_ipi = has_scheduler and not by_timer
    system.timeline.turn_to(op)
    op.elapsed_ns += ledger.thread_arrives(
        cpu, source, op.cause, by_ipi=by_ipi, by_timer=counts_all and by_timer
    )
    if counts_all and cpu.is_tickless and cpu.busy:
        _restart_tick(cpu, source or system.boot_cpu, op.cause)
    if has_scheduler and source is not None:
        catch_up(source)
        # A new affinity takes the thread off its run queue and puts it back, and so kicks again.
        is_shared = source.is_tickless and bool(source.preempted)
        ledger.stopper_runs(source, with_irq_work=counts_all and is_shared)


def falls_asleep(task: Task) -> None:
    """A visitor that sleeps stays on the run queue until the other task has had its slice. So the
    tick goes on through that slice, and fires once more to end it (EEVDF's delayed dequeue)."""
    cpu, system = task.cpu, task.cpu.system
    is_shared = task.running and cpu.is_tickless and cpu.preempted
    if is_shared and system.counts_every_interrupt and not system.frequency_events:
        catch_up(cpu)
        system.ledger.ticks(cpu, "task.visit", 1 + round(SLICE_NS * system.kernel.hz / SECOND))


def sleeps_in_a_call(op: Operation, times: int) -> None:
    """The caller waits for RCU. If it is a visitor, it is woken where it waited."""
    cpu = op.cpu
    if cpu.current is not None and cpu.current.is_visiting:
        catch_up(cpu)
        for _ in range(times):
            cpu.system.ledger.thread_arrives(cpu, None, op.cause, by_ipi=True, by_timer=False)
            if cpu.is_tickless and cpu.preempted:
                _restart_tick(cpu, cpu.system.boot_cpu, op.cause)


def _restart_tick(cpu: CpuContext, waker: CpuContext, cause: str) -> None:
    """Two tasks need the tick, so the CPU that queues the second kicks this one. The tick fires
    once, and only then finds that the visitor has gone (`sched_update_tick_dependency`)."""
    cpu.system.ledger.ipis(waker, cpu, cause, 1)
    if not cpu.system.frequency_events:
        cpu.system.ledger.ticks(cpu, cause, 1)

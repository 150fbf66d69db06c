"""Code patching. The kernel keeps perf's hooks out of its hot paths until an event needs them.

Putting one in or taking it out flips a static key, and every other CPU is interrupted so that
it sees the new code. So an event disturbs CPUs that it has nothing to do with.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING

from perfd.model.core import visiting
from perfd.model.core.catch_up import catch_up
from perfd.model.hardware.clock import SECOND

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext
    from perfd.model.core.event import Event
    from perfd.model.core.operation import Operation


class StaticKeys:
    def __init__(self) -> None:
        #: How many open events need each of the drivers' keys, or are of each kind.
        self._users: Counter[Hashable] = Counter()
        # `perf_sched_events`, for the scheduler's hooks. It goes off a second late, in case
        # another event is about to open, on the CPU that closed the last or a housekeeping one.
        self._sched_users = 0
        self._sched_is_on = False
        self.sched_off_due: tuple[int, CpuContext] | None = None

    def count(self, op: Operation, event: Event, change: int, *, of_task: bool) -> None:
        """An event that a user opened comes or goes. Inherited copies make no difference."""
        if (key := event.pmu.static_key(event)) is not None:
            self._users[key] += change
            if self._users[key] == (change > 0):
                op.elapsed_ns += _flip(op.cpu, event.pmu.patches(event))
        if (waits := event.pmu.waits_at_last_close) and op.cpu.system.counts_every_interrupt:
            self._users[kind := (event.pmu, event.attr.config)] += change
            if not self._users[kind]:
                visiting.sleeps_in_a_call(op, waits)
        if of_task or event.cgroup or event.attr.branch_stack or event.attr.context_switch:
            self._sched_users += change
            if not self._sched_is_on:
                self._sched_is_on = True
                op.elapsed_ns += _flip(op.cpu)
            elif not self._sched_users and self.sched_off_due is None:
                self.sched_off_due = op.cpu.system.clock.now + SECOND, op.cpu

    def run_worker(self, cpu: CpuContext) -> None:
        """The clock has reached `sched_off_due`."""
        self.sched_off_due = None
        if not self._sched_users:
            self._sched_is_on = False
            is_spared = cpu.is_tickless and cpu.system.counts_every_interrupt
            _flip(cpu if cpu.online and not is_spared else cpu.system.boot_cpu)


def _flip(patcher: CpuContext, patches: int = 1) -> int:
    rounds = patches * patcher.system.kernel.ipis_per_patch
    return interrupt_others(patcher, "code_patching", rounds)


def interrupt_others(sender: CpuContext, cause: str, rounds: int) -> int:
    """Send rounds of IPIs to every other online CPU, and estimate how long the sender waits."""
    system, waited_ns = sender.system, 0
    for cpu in system.cpus if rounds else ():
        if cpu.online and cpu is not sender:
            catch_up(cpu)
            waited_ns = max(waited_ns, system.ledger.ipis(sender, cpu, cause, rounds))
    return waited_ns

"""Intel's debug store: each CPU's buffers for PEBS and branch traces (`reserve_ds_buffers`).

They exist while any event of a core PMU does, the watchdog's included. To map or unmap one flushes
every CPU's TLB, and each CPU is then called to be told where its own are. So with the watchdog off,
the first open and the last close interrupt each CPU about twice as often as there are CPUs.
"""

from perfd.model.core.operation import Operation
from perfd.model.core.patching import interrupt_others


def count_user(op: Operation, change: int) -> None:
    """A core's event, or the watchdog, comes or goes."""
    system = op.cpu.system
    system.debug_store_users += change
    if system.debug_store_users != (change > 0) or system.kernel.core_only:
        return
    buffers = max((pmu.debug_buffers for pmu in system.core_pmus), default=0)
    if buffers and system.counts_every_interrupt:
        op.elapsed_ns += interrupt_others(op.cpu, "debug_store", buffers * len(system.cpus) + 1)

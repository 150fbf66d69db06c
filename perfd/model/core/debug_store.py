"""Intel's debug store: each CPU's buffers for PEBS and branch traces (`reserve_ds_buffers`).

They exist while any event of a core PMU does, the watchdog's included. To map or unmap one flushes
every CPU's TLB, and each CPU is then called to be told where its own are. So with the watchdog off,
the first open and the last close interrupt each CPU about twice as often as there are CPUs.
"""

from perfd.model.core.catch_up import catch_up
from perfd.model.core.operation import Operation


def count_user(op: Operation, change: int) -> None:
    """A core's event, or the watchdog, comes or goes."""
    system = op.cpu.system
    system.debug_store_users += change
    if system.debug_store_users != (change > 0) or system.kernel.core_only:
        return
    buffers = max((pmu.debug_buffers for pmu in system.core_pmus), default=0)
    if buffers and system.counts_every_interrupt:
        rounds, waited_ns = buffers * len(system.cpus) + 1, 0
        for cpu in system.cpus:
            if cpu.online and cpu is not op.cpu:
                catch_up(cpu)
                waited_ns = max(waited_ns, system.ledger.ipis(op.cpu, cpu, "debug_store", rounds))
        op.elapsed_ns += waited_ns

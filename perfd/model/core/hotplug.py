"""What becomes of events when a CPU goes offline and comes back.

A call that is still in a dying CPU's mailbox is served as usual, as `smpcfd_dying_cpu` has it.
"""

from collections.abc import Hashable

from perfd.errors import Refusal
from perfd.model.core import scheduler
from perfd.model.core.calls import lock_context
from perfd.model.core.catch_up import before_change, catch_up
from perfd.model.core.context import CpuContext
from perfd.model.core.driver import Pmu
from perfd.model.core.event import INACTIVE, OFF
from perfd.model.core.lifecycle import reinstall, remove
from perfd.model.core.operation import MAY_PAUSE, Operation, Steps
from perfd.model.core.system import System, forget_watchdog


def online(op: Operation, system: System, cpu: CpuContext) -> Steps[None]:
    """Nothing is restored: detached events stay so, and migrated ones stay where they went."""
    with (yield from system.hotplug_mutex.acquire(op)):
        if not cpu.online:
            catch_up(cpu)
            cpu.online = True
            system.bring_up(cpu)


def offline(op: Operation, system: System, cpu: CpuContext) -> Steps[None]:
    """Migrate a CPU's shared events, and detach the rest (`perf_event_exit_cpu_context`)."""
    if cpu is system.boot_cpu:
        raise Refusal("EINVAL", f"cpu {cpu.number} is the boot CPU, and stays online")
    with (yield from system.hotplug_mutex.acquire(op)):
        if cpu.current is not None:
            raise Refusal("EBUSY", f"a task is running on cpu {cpu.number}; move it first")
        if cpu in op.dispatcher.held:
            raise Refusal("EBUSY", f"cpu {cpu.number} is held; cpu.release it first")
        if not cpu.online:
            return
        cpu.dying = True
        # The work is done by the dying CPU's own hotplug thread.
        op.cpu = cpu
        op.dispatcher.enters_kernel(cpu)
        heirs = _hand_over_reading(cpu)
        for pmu in reversed(system.pmus.values()):
            if (scope := pmu.shared_within) is not None and scope in heirs:
                yield from _migrate(op, pmu, cpu, heirs[scope])
        with (yield from lock_context(op, cpu.ctx)):
            before_change(cpu)
            scheduler.go_offline(cpu)
            for event in reversed(list(cpu.ctx.events)):
                scheduler.remove(event, cpu, OFF, ungroup=True)
                yield MAY_PAUSE
            forget_watchdog(cpu)
            cpu.online = cpu.dying = False


def _hand_over_reading(cpu: CpuContext) -> dict[Hashable, CpuContext]:
    """Where this CPU is a domain's reader, pass that to the first CPU left in the domain."""
    heirs = {}
    for scope, domain in cpu.domains.items():
        if domain.reader is cpu:
            others = (other for other in domain.cpus if other.online and other is not cpu)
            if (heir := next(others, None)) is not None:
                heirs[scope] = heir
            domain.reader = heir
    return heirs


def _migrate(op: Operation, pmu: Pmu, source: CpuContext, heir: CpuContext) -> Steps[None]:
    """`perf_pmu_migrate_context`. It enables the events that were disabled."""
    with (yield from lock_context(op, source.ctx)), (yield from lock_context(op, heir.ctx)):
        events = [event for event in source.ctx.events if event.leader.scheduled_on is pmu]
        for event in reversed(events):
            yield from remove(op, event, ungroup=False)
            yield MAY_PAUSE
        # Siblings go first, so that a group starts whole when its leader arrives.
        for event in sorted(events, key=lambda event: event.leader is event):
            state = INACTIVE if event.state >= OFF else event.state
            yield from reinstall(op, event, heir, pmu, state)

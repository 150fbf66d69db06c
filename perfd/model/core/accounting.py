"""What an event costs the whole machine just by being open (`account_event`)."""

from perfd.model.core.catch_up import catch_up
from perfd.model.core.event import Event
from perfd.model.core.operation import Operation


def account(op: Operation, event: Event, change: int, *, of_task: bool) -> None:
    """`change` is 1 as a user's event is made, and -1 as it is freed."""
    system = op.cpu.system
    if system.kernel.core_only:
        return
    system.timeline.turn_to(op)
    system.static_keys.count(op, event, change, of_task=of_task)
    if event.attr.freq:
        is_first = not system.frequency_events
        for cpu in system.cpus:
            if cpu.is_tickless and cpu.online:
                catch_up(cpu)
                # It is kicked, so that it starts its tick.
                if is_first and cpu is not op.cpu:
                    system.ledger.ipis(op.cpu, cpu, "forced_tick", 1)
        system.frequency_events += change

"""What the core does under a form of a change that is not its default."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from perfd.model.core import control
from perfd.model.core.calls import EventFunction, event_function_call, lock_children
from perfd.model.core.context import CpuContext
from perfd.model.core.driver import Pmu, SwitchedMsr
from perfd.model.core.event import OFF, READ_ANY_CPU, Attr, Event
from perfd.model.core.operation import MAY_PAUSE, Operation, Steps
from perfd.model.core.read import refresh
from perfd.model.core.system import Rules
from perfd.model.pmus.x86 import X86Pmu


def group_at_once(rules: Rules) -> Rules:
    """`PERF_IOC_FLAG_GROUP` with one cross-call for the group, and one for each inherited copy."""
    return rules._replace(group_ioctl=_all_at_once)


def _all_at_once(op: Operation, leader: Event, action: control.Action) -> Steps[None]:
    groups: dict[Event, list[Event]] = {}
    with ExitStack() as held:
        for member in (leader, *leader.siblings):
            held.enter_context((yield from lock_children(op, member)))
            for copy in (member, *member.children):
                groups.setdefault(copy.leader, []).append(copy)
        for members in groups.values():
            yield from _FOR_A_GROUP[action](op, members)
            if len(groups) > 1:
                yield MAY_PAUSE


def _switch(
    needs_call: Callable[[Event], bool], here: EventFunction, op: Operation, members: list[Event]
) -> Steps[None]:
    def switch_all(_: Event, cpu: CpuContext) -> None:
        for member in due:
            here(member, cpu)

    if due := list(filter(needs_call, members)):
        yield from op.cpu.system.kernel.rules.event_function_call(op, due[0], switch_all)


def _reset(op: Operation, members: list[Event]) -> Steps[None]:
    if call := refresh(op, members[0].leader, with_siblings=True):
        yield call
    for member in members:
        control.zero(member)


_FOR_A_GROUP: dict[control.Action, Callable[[Operation, list[Event]], Steps[None]]] = {
    control.enable: partial(_switch, control.begin_enable, control.enable_here),
    control.disable: partial(_switch, control.begin_disable, control.disable_here),
    control.reset: _reset,
}


def no_guest_filter(rules: Rules) -> Rules:
    """x86 before it could tell guest from host: a counter counts both, and no MSR is switched."""
    return rules._replace(heeded=_unfiltered, guest_get_msrs=_nothing)


def _unfiltered(pmu: Pmu, attr: Attr) -> Attr:
    if isinstance(pmu, X86Pmu):
        return attr._replace(exclude_host=False, exclude_guest=False)
    return attr


def _nothing(cpu: CpuContext) -> list[SwitchedMsr]:
    return []


_ReadLocal = Callable[[CpuContext, Event], tuple[int, int, int]]


def without_capability(cap: int) -> Callable[[Pmu], Pmu]:
    def withdraw(pmu: Pmu) -> Pmu:
        pmu.event_caps &= ~cap
        return pmu

    return withdraw


def posted_capability(cap: int) -> Callable[[Rules], Rules]:
    return lambda rules: rules._replace(read_local=partial(_even_if_off, cap, rules.read_local))


def _even_if_off(
    cap: int, read_local: _ReadLocal, cpu: CpuContext, event: Event
) -> tuple[int, int, int]:
    """Both versions call the driver whenever the caller can reach the counter. The driver adds
    what the counter has gained since it last looked, and we take the counter to run on."""
    _, enabled, running = read_local(cpu, event)
    pmu, home = event.pmu, event.ctx.cpu
    reaches = event.group_caps & cap and (cap == READ_ANY_CPU or cpu.number in pmu.readable_on)
    if reaches and home is not None and event.state is OFF:
        now, clock = cpu.system.clock.now, event.timeline
        went_off = clock.stamp - (clock.reading - event.stamp)
        event.count += Pmu.growth(pmu, event, home, max(went_off, event.counted_until), now)
        event.counted_until = now
    return event.count, enabled, running


def sparing_sleepers(rules: Rules) -> Rules:
    """No cross-call to a task's last CPU, only to find that the task is not there.

    Measured on Linux 7.3, with a task that sleeps and with one that waits to run: enable, disable
    and a new period send nothing. Opening an enabled event, or a context's first, still sends one.
    """
    return rules._replace(event_function_call=_only_if_running)


def _only_if_running(op: Operation, event: Event, function: EventFunction) -> Steps[None]:
    task = event.ctx.task
    if task is None or task.running or task.exited:
        yield from event_function_call(op, event, function)
    else:
        op.local_calls += 1
        function(event, op.cpu)

"""Enable, disable, reset, pause and period: the ioctls, and their in-kernel relatives."""

from collections.abc import Iterable
from contextlib import ExitStack

from perfd.errors import Refusal
from perfd.model.core import scheduler
from perfd.model.core.calls import event_function_local, lock_children, lock_context_of
from perfd.model.core.catch_up import before_change, look_at
from perfd.model.core.change import Action
from perfd.model.core.context import CpuContext
from perfd.model.core.event import OFF, Event
from perfd.model.core.operation import MAY_PAUSE, Operation, Steps
from perfd.model.core.read import ForMany, refresh
from perfd.model.core.routing import Gathered, note_stale, reach, reach_all


def enable_here(event: Event, cpu: CpuContext) -> None:
    before_change(event.ctx.home)
    scheduler.enable(event, cpu)


def disable_here(event: Event, cpu: CpuContext) -> None:
    before_change(event.ctx.home)
    scheduler.disable(event, cpu)


def begin_enable(event: Event) -> bool:
    """The caller's part, and the only way out of the error state. Say if a call must follow."""
    scheduler.clear_error(event)
    return event.state is OFF


def begin_disable(event: Event) -> bool:
    event.disable_requests += 1
    return event.state > OFF


def _switch(op: Operation, action: Action, members: list[Event], gathered: Gathered) -> Steps[None]:
    is_enable = action == "enable"

    def switch_all(first: Event, cpu: CpuContext) -> None:
        for member in due:
            # A call that holds no lock may find the group taken apart.
            if member.ctx is first.ctx and not member.closed and member.leader is not None:
                (enable_here if is_enable else disable_here)(member, cpu)

    if due := list(filter(begin_enable if is_enable else begin_disable, members)):
        yield from reach(op, action, due[0], switch_all, gathered)


def _reset(op: Operation, _: Action, members: list[Event], gathered: Gathered) -> Steps[None]:
    """Zero the counts. The times stay, and so do the counts of children that have exited."""

    def zero() -> None:
        for member in members:
            member.discarded, member.count = member.count, 0

    def read_and_zero(_: Event, cpu: CpuContext) -> None:
        assert call is not None
        call.function(cpu)
        zero()

    call = refresh(op, members[0], len(members) > 1, "reset")
    if type(call) is ForMany:
        gathered.append((members[0], read_and_zero))
        return
    if call:
        yield call
    zero()


def ioctl(op: Operation, events: Iterable[Event], action: Action, whole_group: bool) -> Steps[None]:
    """Enable, disable or reset events or their groups, and all of their inherited copies.

    A family's call to many CPUs is made under its locks, or a fork or a disable could split it.
    """
    gathered: Gathered = []
    for number, event in enumerate(events):
        try:
            mutex = yield from lock_context_of(op, event)
        except Refusal:
            if not number:
                raise
            continue  # It has been closed since, and what was done to the others stands.
        with mutex:
            members = [event.leader, *event.leader.siblings] if whole_group else [event]
            is_one_call = op.cpu.system.series.whole_groups
            for together in [members] if is_one_call else [[each] for each in members]:
                yield from _with_copies(op, action, together, gathered)
        if number:
            yield MAY_PAUSE
    if gathered:
        yield from reach_all(op, gathered)


def _with_copies(
    op: Operation, action: Action, members: list[Event], gathered: Gathered
) -> Steps[None]:
    """One call for these members of a group, and one for each inherited copy of them."""
    apply = _reset if action == "reset" else _switch
    if members[0].child_mutex is None:
        yield from apply(op, action, members, gathered)
        return
    groups: dict[Event, list[Event]] = {}
    with ExitStack() as held:
        for member in members:
            held.enter_context((yield from lock_children(op, member)))
            for copy in (member, *member.children):
                groups.setdefault(copy.leader, []).append(copy)
        for group in groups.values():
            yield from apply(op, action, group, gathered)
            if len(groups) > 1:
                yield MAY_PAUSE
        yield from reach_all(op, gathered)


def enable_local(cpu: CpuContext, event: Event) -> None:
    event_function_local(cpu, event, enable_here, "event.enable_local")


def disable_local(cpu: CpuContext, event: Event) -> None:
    event_function_local(cpu, event, disable_here, "event.disable_local")


def pause(op: Operation, event: Event, *, reset: bool) -> Steps[int]:
    """`perf_event_pause`: disable, read and perhaps reset, with nobody able to get in between."""
    if event.attr.inherit:
        raise Refusal("EINVAL", "pause would miss an inherited event's children; use disable")
    with (yield from lock_context_of(op, event)):
        if begin_disable(event):
            yield from reach(op, "pause", event, disable_here)
        if event.oncpu is not None and op.cpu.system.series.plugins:
            note_stale(op, event)
        count = event.count
        if reset:
            event.count = 0
        return count


def check_frequency(op: Operation, frequency: int) -> None:
    if frequency > (most := op.cpu.system.kernel.max_sample_rate):
        raise Refusal("EINVAL", f"a frequency can be at most max_sample_rate, which is {most}")


def set_period(op: Operation, event: Event, period: int) -> Steps[None]:
    """`perf_event_period`. It costs a call even when the event is disabled."""
    if not event.period:
        raise Refusal("EINVAL", "the event does not sample: open it with a period")
    if event.attr.freq:
        check_frequency(op, period)

    def restart(event: Event, cpu: CpuContext) -> None:
        look_at(event.ctx)
        event.period = period
        if not event.attr.freq:
            event.next_overflow = event.progress + period

    with (yield from lock_context_of(op, event)):
        yield from reach(op, "period", event, restart)

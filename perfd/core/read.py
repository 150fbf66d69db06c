"""Reading counts, and deciding whether that takes a cross-call."""

from perfd.core.calls import lock_children, lock_context_of
from perfd.core.context import CpuContext
from perfd.core.event import ERROR, INACTIVE, READ_ACTIVE_PKG, READ_ANY_CPU, READ_SCOPE, Event
from perfd.core.operation import BREATHER, CrossCall, Operation, Steps
from perfd.errors import Refusal


def readable_from(caller: CpuContext, event: Event, home: CpuContext) -> bool:
    """Whether `caller` can reach the event's counter on `home` (`__perf_event_read_cpu`).

    The capabilities are the group's, so a sibling read by itself has none.
    """
    if caller is home:
        return True
    caps = event.group_caps
    if caps & READ_ANY_CPU or (caps & READ_ACTIVE_PKG and caller.package == home.package):
        return True
    scope = event.pmu.scope
    if caps & READ_SCOPE and scope is not None and (home.online or scope == "system"):
        return caller.domain(scope) == home.domain(scope)
    return False


def _refresh_here(event: Event, cpu: CpuContext, with_siblings: bool) -> None:
    ctx = event.ctx
    ctx.update_time_for(event, cpu)
    for member in (event, *event.siblings) if with_siblings else (event,):
        member.update_times()
        if event.oncpu is not None and member.oncpu is not None:
            member.pmu.read(member, member.oncpu)


def refresh(op: Operation, event: Event, with_siblings: bool = False) -> Steps[None]:
    """Bring an event's count and times up to date (`perf_event_read`)."""
    home = event.oncpu
    if home is None:
        if event.state is INACTIVE:
            _refresh_here(event, op.cpu, with_siblings)
        return

    def read_counter(cpu: CpuContext) -> None:
        # A task that has left this CPU had its counts folded in as it went.
        if event.ctx.task is None or cpu.task_ctx is event.ctx:
            _refresh_here(event, cpu, with_siblings)

    if readable_from(op.cpu, event, home):
        if home is not op.cpu:
            op.dispatcher.ledger.avoided(home, op.cause)
        read_counter(op.cpu)
    else:
        yield CrossCall(home, read_counter)


def _refuse_in_error(event: Event) -> None:
    if event.state is ERROR:
        raise Refusal("ENODATA", "the event is pinned and found no counter; enable it to try again")


def read(op: Operation, event: Event) -> Steps[tuple[int, int, int]]:
    """Count, enabled time and running time, summed over inherited copies (`read(2)`)."""
    with (yield from lock_context_of(op, event)):
        _refuse_in_error(event)
        if event.child_mutex is None:
            yield from refresh(op, event)
            return event.count, event.enabled, event.running
        with (yield from lock_children(op, event)):
            count, enabled, running = event.exited_totals
            for copy in (event, *event.children):
                yield from refresh(op, copy)
                count += copy.count
                enabled += copy.enabled
                running += copy.running
                yield BREATHER
            return count, enabled, running


def read_group(op: Operation, event: Event) -> Steps[tuple[list[int], int, int]]:
    """Every member's count, and the leader's times (`read(2)` with `PERF_FORMAT_GROUP`)."""
    with (yield from lock_context_of(op, event)):
        _refuse_in_error(event)
        leader = event.leader
        with (yield from lock_children(op, leader)):
            counts = [0] * (1 + len(leader.siblings))
            _, enabled, running = leader.exited_totals
            for copy in (leader, *leader.children):
                yield from refresh(op, copy, with_siblings=True)
                if (copy.generation, len(copy.siblings)) != (leader.generation, len(counts) - 1):
                    raise Refusal("ECHILD", "a child task has an older shape of this group")
                enabled += copy.enabled
                running += copy.running
                for position, member in enumerate((copy, *copy.siblings)):
                    counts[position] += member.count + member.exited_totals[0]
                yield BREATHER
            return counts, enabled, running


def read_local(cpu: CpuContext, event: Event) -> tuple[int, int, int]:
    """`perf_event_read_local`: no lock and no cross-call, or a refusal."""
    ctx = event.ctx
    if event.attr.inherit:
        raise Refusal("EOPNOTSUPP", "read_local cannot sum an inherited event; use event.read")
    if ctx.task is not None and ctx.task is not cpu.current:
        raise Refusal("EINVAL", f"the event's task is not running on caller {cpu.number}")
    if ctx.cpu is not None and not readable_from(cpu, event, ctx.cpu):
        raise Refusal(
            "EINVAL",
            f"caller {cpu.number} cannot reach this event's counter on CPU {ctx.cpu.number}; "
            "use event.read, or call from there",
        )
    if event.oncpu is not None and readable_from(cpu, event, event.oncpu):
        event.pmu.read(event, event.oncpu)
    elif event.attr.pinned:
        raise Refusal("EBUSY", "the event is pinned, but is not on a counter here")
    return event.count, *event.times_at(event.timeline.peek(ctx.clock.now))

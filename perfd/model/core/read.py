"""Reading counts, and deciding whether that takes a cross-call."""

from collections.abc import Callable
from functools import partial

from perfd.errors import Refusal
from perfd.model.core import counting, scheduler
from perfd.model.core.calls import lock_children, lock_context_of, smp_call_many
from perfd.model.core.catch_up import catch_up, is_behind, look_at
from perfd.model.core.change import Action, Route
from perfd.model.core.context import CpuContext
from perfd.model.core.driver import Pmu
from perfd.model.core.event import (
    ERROR,
    INACTIVE,
    OFF,
    READ_ACTIVE_PKG,
    READ_ANY_CPU,
    READ_ON_CPUS,
    READ_SCOPE,
    SOFTWARE,
    Event,
)
from perfd.model.core.operation import MAY_PAUSE, CrossCall, Operation, Steps
from perfd.model.core.routing import leave_behind, note_stale
from perfd.model.core.scheduler import refresh_times

_HERE, _WAIT = Route.HERE, Route.WAIT


class ForMany(CrossCall):
    """It may go with its request's others, in one call to many CPUs."""


def _route(caller: CpuContext, event: Event, home: CpuContext, action: Action = "read") -> Route:
    """How `caller` reaches the event's counter on `home` (`__perf_event_read_cpu`).

    The capabilities are the group's, so a sibling read by itself has none.
    """
    caps = event.group_caps
    if caller is home or (caps & READ_ACTIVE_PKG and caller.package == home.package):
        return _HERE
    if caps & READ_SCOPE and (scope := event.pmu.scope) is not None:
        is_shared = caller.domains[scope] is home.domains[scope]
        if is_shared and (home.online or scope == "system"):
            return _HERE
    series = home.system.series
    if action in series.for_plugins:
        return series.route(action, event, caller, home)
    # perfd's own changes look only at these, so their answers can be kept.
    if not caps & (READ_ANY_CPU | READ_ON_CPUS):
        return _WAIT
    if (route := series.known.get(key := (event.pmu, caps, caller))) is None:
        route = series.known[key] = series.route(action, event, caller, home)
    return route


def _refresh_here(event: Event, with_siblings: bool, cpu: CpuContext) -> None:
    if event.cgroup is not None:
        catch_up(cpu)
    refresh_times(event, cpu, cpu.system.clock.now, with_siblings)
    if (home := event.oncpu) is not None:
        counting.read(event, home)
        if with_siblings:
            for sibling in event.siblings:
                if sibling.oncpu is not None:
                    counting.read(sibling, home)


def _refresh_when_called(event: Event, with_siblings: bool, cpu: CpuContext) -> None:
    ctx = event.ctx
    # A task that has left this CPU had its counts brought up to date as it went.
    if ctx.task is None or (ctx.home is cpu and scheduler.is_live(ctx)):
        if cpu.now != cpu.system.clock.now:
            catch_up(cpu)
        _refresh_here(event, with_siblings, cpu)


def _refresh_group(event: Event, cpu: CpuContext) -> None:
    _refresh_when_called(event, True, cpu)


def refresh(
    op: Operation, event: Event, with_siblings: bool = False, action: Action = "read"
) -> CrossCall | None:
    """`perf_event_read`: bring the count and times up to date, or return the call that will.

    It is no generator, since most reads need no call and a generator would double their cost.
    """
    look_at(event.ctx)
    home, caller = event.oncpu, op.cpu
    if home is None and event.state is not INACTIVE:
        return None
    if home is not None and home is not caller:
        if (route := _route(caller, event, home, action)) is not _HERE:
            if route is _WAIT or route is Route.MANY:
                kind = CrossCall if route is _WAIT else ForMany
                return kind(home, partial(_refresh_when_called, event, with_siblings))
            note_stale(op, event)
            leave_behind(op, route, action, event, _refresh_group)
            return None
        op.dispatcher.ledger.avoided(home, op.cause)
        if event.ctx.task is not None:
            # Linux spares the call, and then finds the task elsewhere and reads nothing.
            return None
    op.local_calls += home is not None
    _refresh_here(event, with_siblings, caller)
    return None


def _in_error() -> Refusal:
    return Refusal("ENODATA", "the event is pinned and found no counter; enable it to try again")


def read_at_once(op: Operation, event: Event) -> tuple[int, int, int] | CrossCall | None:
    """The usual read, with no generators: of an enabled event whose CPU has no rotation to catch
    up on, and with nobody in the way. `make bench` misses its targets without it.

    If it returns a call, it holds the context's mutex, and `finish_read` must follow the call.
    """
    home, mutex = event.oncpu, event.ctx.mutex
    cpu = home or event.ctx.cpu
    if cpu is None or mutex.holder or event.child_mutex or event.state < INACTIVE:
        return None
    if cpu.now != cpu.system.clock.now and is_behind(cpu):
        if cpu.schedule.armed:
            return None
        catch_up(cpu)
    if mutex.free_ns > op.began_ns:
        mutex.delay(op)
    op.locks = 1
    if home is op.cpu:
        op.local_calls = 1
        _refresh_here(event, False, cpu)
        return event.count, event.enabled, event.running
    mutex.holder = op
    if home is None or event.group_caps > SOFTWARE or "read" in cpu.system.series.for_plugins:
        return refresh(op, event) or finish_read(event)
    return CrossCall(home, partial(_refresh_when_called, event, False))


def finish_read(event: Event) -> tuple[int, int, int]:
    event.ctx.mutex.release()
    return event.count, event.enabled, event.running


def read(op: Operation, event: Event) -> Steps[tuple[int, int, int]]:
    """Count, enabled time and running time, summed over inherited copies (`read(2)`)."""
    mutex = yield from lock_context_of(op, event)
    try:
        if event.state is ERROR:
            raise _in_error()
        if event.child_mutex is not None:
            return (yield from _read_family(op, event))
        if call := refresh(op, event):
            yield call
        return event.count, event.enabled, event.running
    finally:
        mutex.release()


def _each_fresh(
    op: Operation, event: Event, with_siblings: bool, take: Callable[[Event], None]
) -> Steps[None]:
    """Hand over the event and each inherited copy, as soon as it is up to date."""
    later: dict[Event, CrossCall] = {}
    for copy in (event, *event.children):
        if type(call := refresh(op, copy, with_siblings)) is ForMany:
            later[copy] = call
        else:
            yield call or MAY_PAUSE
            take(copy)
    if later:
        yield from smp_call_many(op, later.values())
        for copy in later:
            take(copy)


def _read_family(op: Operation, event: Event) -> Steps[tuple[int, int, int]]:
    with (yield from lock_children(op, event)):
        count, enabled, running = event.exited_totals

        def take(copy: Event) -> None:
            nonlocal count, enabled, running
            count += copy.count
            enabled += copy.enabled
            running += copy.running

        yield from _each_fresh(op, event, False, take)
        return count, enabled, running


def read_group(op: Operation, event: Event) -> Steps[tuple[list[int], int, int]]:
    """Every member's count, and the leader's times (`read(2)` with `PERF_FORMAT_GROUP`)."""
    with (yield from lock_context_of(op, event)):
        if event.state is ERROR:
            raise _in_error()
        leader = event.leader
        with (yield from lock_children(op, leader)):
            counts = [0] * (1 + len(leader.siblings))
            _, enabled, running = leader.exited_totals

            def take(copy: Event) -> None:
                nonlocal enabled, running
                if (copy.generation, len(copy.siblings)) != (leader.generation, len(counts) - 1):
                    raise Refusal("ECHILD", "a child task has an older shape of this group")
                enabled += copy.enabled
                running += copy.running
                for position, member in enumerate((copy, *copy.siblings)):
                    counts[position] += member.count + member.exited_totals[0]

            yield from _each_fresh(op, leader, True, take)
            return counts, enabled, running


def read_local(cpu: CpuContext, event: Event) -> tuple[int, int, int]:
    """`perf_event_read_local`: no lock and no cross-call, or a refusal."""
    ctx = event.ctx
    if event.attr.inherit:
        raise Refusal("EOPNOTSUPP", "read_local cannot sum an inherited event; use event.read")
    if ctx.task is not None and ctx.task is not cpu.current:
        raise Refusal("EINVAL", f"the event's task is not running on caller {cpu.number}")
    if ctx.cpu is not None and _route(cpu, event, ctx.cpu) is not _HERE:
        raise Refusal(
            "EINVAL",
            f"caller {cpu.number} cannot reach this event's counter on CPU {ctx.cpu.number}; "
            "use event.read, or call from there",
        )
    look_at(ctx)
    if event.oncpu is not None and (ctx.cpu is not None or event.oncpu is cpu):
        counting.read(event, event.oncpu)
    elif event.attr.pinned:
        raise Refusal("EBUSY", "the event is pinned, but is not on a counter here")
    cpu.system.ledger.local_call(cpu, "event.read_local")
    if event.state is OFF and ctx.cpu is not None:
        _read_though_off(cpu, event, ctx.cpu)
    return event.count, *scheduler.peek_times(event, cpu.system.clock.now)


def _read_though_off(cpu: CpuContext, event: Event, home: CpuContext) -> None:
    """As posted, two capabilities call the driver whenever the caller can reach the counter. The
    driver adds what the counter has gained since it last looked, and we take it to run on."""
    pmu, caps = event.pmu, event.group_caps & cpu.system.kernel.reads_when_off
    if caps & READ_ANY_CPU or (caps & READ_ON_CPUS and cpu.number in pmu.readable_on):
        now, clock = cpu.system.clock.now, event.timeline
        went_off = clock.stamp - (clock.reading - event.stamp)
        event.count += Pmu.growth(pmu, event, home, max(went_off, event.counted_until), now)
        event.counted_until = now

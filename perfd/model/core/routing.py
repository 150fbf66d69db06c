"""Asking a kernel's changes how a call reaches its event, and the routes that Linux lacks.

A call that does not wait outlives its caller's locks. So when it arrives, it looks again at where
its event is, and whether it is still open.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial

from msgspec.structs import replace

from perfd.errors import ChangeFailed, quoted
from perfd.model.core import change, scheduler
from perfd.model.core.calls import EventFunction, event_function_call, smp_call_many
from perfd.model.core.catch_up import catch_up, look_at
from perfd.model.core.change import ACTIONS, Action, Call, Change, Route
from perfd.model.core.context import CpuContext
from perfd.model.core.event import READ_ANY_CPU, READ_ON_CPUS, Event
from perfd.model.core.operation import CrossCall, Operation, Steps

#: The work that a request has put by for its one call to many CPUs.
Gathered = list[tuple[Event, EventFunction]]
_NO_CPUS: frozenset[int] = frozenset()


class Series:
    """A kernel's changes, in the order that they apply."""

    def __init__(
        self, changes: Iterable[tuple[str, type[Change]]] = (), plugins: Iterable[str] = ()
    ) -> None:
        #: The names of those that are not perfd's own.
        self.plugins = tuple(plugins)
        self.whole_groups = False
        #: The actions that one of those is asked about.
        self.for_plugins: set[Action] = set()
        #: Reads' routes, where no plug-in is asked.
        self.known: dict[Hashable, Route] = {}
        self.asked: dict[Action, list[tuple[str, Change]]] = {action: [] for action in ACTIONS}
        for name, kind in changes:
            try:
                made = kind()
            except (Exception, SystemExit) as error:
                raise ChangeFailed.raising(name, error) from error
            self.whole_groups |= bool(kind.whole_groups)
            for action in dict.fromkeys(kind.actions):
                self.asked[action].append((name, made))
                if name in self.plugins:
                    self.for_plugins.add(action)

    def route(self, action: Action, event: Event, caller: CpuContext, target: CpuContext) -> Route:
        call = _view(action, event, caller, target)
        route = call.route
        for name, each in self.asked[action]:
            if route is not call.route:
                call = replace(call, route=route)
            try:
                route = each.route(call)
            except (Exception, SystemExit) as error:
                raise ChangeFailed.raising(name, error) from error
            if type(route) is not Route:
                raise ChangeFailed(name, f"answered {route!r}, which is no Route")
            if not call.within_reach and route is Route.HERE:
                what = f"the {action} of {quoted(event.name)} on CPU {target.number}"
                raise ChangeFailed(name, f"answered HERE for {what}, which is not within reach")
        return route


def age_ns(event: Event) -> int:
    return 0 if event.oncpu is None else event.oncpu.system.clock.now - event.read_ns


def _view(action: Action, event: Event, caller: CpuContext, target: CpuContext) -> Call:
    pmu, task, caps = event.pmu, event.ctx.task, event.group_caps
    sleeps = task is not None and not task.running
    anywhere = caps & READ_ANY_CPU != 0
    listed = pmu.readable_on if caps & READ_ON_CPUS else _NO_CPUS
    is_offered = (anywhere or caller.number in listed) and action in ("read", "reset")
    samples, inherited = event.period != 0, event.attr.inherit
    return Call(
        action,
        change.Event(
            event.name, pmu.name, samples, inherited, sleeps, age_ns(event), anywhere, listed
        ),
        change.Cpu(caller.number, caller.package, caller.busy, caller.in_guest, caller.is_tickless),
        change.Cpu(target.number, target.package, target.busy, target.in_guest, target.is_tickless),
        is_offered or sleeps or (pmu.context == "none" and pmu.scope != "core"),
        Route.WAIT,
    )


def _target(event: Event) -> CpuContext:
    ctx = event.ctx
    target = ctx.cpu if ctx.task is None else ctx.task.cpu
    assert target is not None
    return target


def _has_ended(event: Event) -> bool:
    task = event.ctx.task
    return event.closed or event.leader is None or (task is not None and task.exited)


def _arrives(event: Event, function: EventFunction, cpu: CpuContext) -> bool:
    """Run the function unless the event has ended. False if it has moved, and must be chased."""
    if _has_ended(event):
        return True
    if _target(event) is not cpu and (event.ctx.task is None or scheduler.is_live(event.ctx)):
        return False
    function(event, cpu)
    return True


def leave_behind(
    op: Operation, route: Route, action: Action, event: Event, function: EventFunction
) -> None:
    """Take a route that does not wait. An event has one csd for each action."""
    dispatcher, cause, csd = op.dispatcher, op.cause, (event, action)

    def run(cpu: CpuContext) -> None:
        # An event's count is brought up to date as it moves.
        if not _arrives(event, function, cpu) and action not in ("read", "reset"):
            chaser = Operation(dispatcher, cpu, cause)
            chaser.began_ns = dispatcher.timeline.frontier_ns
            dispatcher.call_async(chaser, _target(event), csd, run)

    if route is Route.NO_WAIT:
        dispatcher.call_async(op, _target(event), csd, run)
    elif route is Route.LATER:
        dispatcher.defer(_target(event), csd, run)


def note_stale(op: Operation, event: Event) -> None:
    """The caller takes the stored count."""
    if event.oncpu is not None and (age := age_ns(event)):
        op.dispatcher.ledger.stale_read(event.oncpu, op.cause, age)
        op.stale_ns = max(op.stale_ns, age)


def reach(
    op: Operation,
    action: Action,
    event: Event,
    function: EventFunction,
    gathered: Gathered | None = None,
) -> Steps[None]:
    """`event_function_call`, or what the kernel's changes make of it."""
    if not op.cpu.system.series.asked[action]:
        return event_function_call(op, event, function)
    return _routed(op, action, event, function, gathered)


def _routed(
    op: Operation, action: Action, event: Event, function: EventFunction, gathered: Gathered | None
) -> Steps[None]:
    route, target = Route.WAIT, _target(event)
    if target is not op.cpu and target.online and not _has_ended(event):
        look_at(event.ctx)
        route = target.system.series.route(action, event, op.cpu, target)
    if route is Route.MANY and gathered is not None:
        gathered.append((event, function))
    elif route in (Route.WAIT, Route.MANY):
        yield from event_function_call(op, event, function)
    elif route is Route.HERE:
        op.local_calls += 1
        if event.ctx.task is None:
            catch_up(target)
        function(event, event.ctx.cpu or op.cpu)
    else:
        op.dispatcher.ledger.late_call(target, op.cause)
        leave_behind(op, route, action, event, function)


def reach_all(op: Operation, gathered: Gathered) -> Steps[None]:
    """One call to all of their CPUs, and another for the events that moved meanwhile. It
    empties the list."""
    left = dict(enumerate(gathered))
    gathered.clear()

    def arrive(number: int, cpu: CpuContext) -> None:
        if _arrives(*left[number], cpu):
            del left[number]

    while left:
        calls = []
        for number, (event, _) in list(left.items()):
            if (target := _target(event)).online or event.ctx.task is not None:
                where = target if target.online else op.cpu
                calls.append(CrossCall(where, partial(arrive, number)))
            else:
                del left[number]
        yield from smp_call_many(op, calls)

"""`event.list`: a page at a time, since a machine can have a million events."""

from collections.abc import Collection, Mapping
from itertools import islice
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct

from perfd.api.request import Request
from perfd.api.table import method
from perfd.model.core.catch_up import catch_up_in_slices, is_behind
from perfd.model.core.operation import MAY_PAUSE, Steps
from perfd.model.machine.description import Natural, Strict, doc

T = TypeVar("T")
PAGE_MAX = 1000


class ListArguments(Strict):
    start: Annotated[Natural, doc("How many to pass over. A close moves the later ones up.")] = 0
    limit: Annotated[int, Meta(ge=1, le=PAGE_MAX), doc("The most to list; up to 1,000.")] = 100


class ListedEvent(Struct, gc=False):
    """An open event."""

    name: Annotated[str, doc("Its name.")]
    pmu: Annotated[str, doc("Its PMU.")]
    state: Annotated[Literal["active", "inactive", "off", "error", "exit"], doc("Its state.")]
    cpu: Annotated[int | None, doc("The CPU that it lives on, if it has one.")]
    task: Annotated[str | None, doc("Its task, if it has one and that still has its name.")]
    cgroup: Annotated[str | None, doc("Its cgroup, if it has one.")]
    group: Annotated[str | None, doc("Its leader, if it is another's sibling.")]
    oncpu: Annotated[int | None, doc("The CPU that it is counting on.")]


class EventList(Struct):
    events: Annotated[list[ListedEvent], doc("Oldest first. One that is closing is left out.")]
    total: Annotated[int, doc("How many are open.")]
    next: Annotated[int | None, doc("The `start` of the next page; nil after the last.")]


def _names(named: Mapping[str, T], wanted: Collection[T | None]) -> dict[T | None, str]:
    return {item: name for name, item in named.items() if item in wanted} if any(wanted) else {}


@method("event.list")
def list_events(request: Request, args: ListArguments) -> Steps[EventList]:
    """List the open events, a page at a time, without disturbing anything."""
    machine = request.machine
    total, end = len(machine.events.items), args.start + args.limit
    page = list(islice(machine.events.items.values(), min(args.start, total), min(end, total)))
    yield MAY_PAUSE
    tasks = _names(machine.tasks.items, {event.ctx.task for event in page})
    cgroups = _names(machine.cgroups.items, {event.cgroup for event in page})
    listed = []
    for event in page:
        if event.closed:
            continue
        if (home := event.ctx.home) is not None and is_behind(home):
            yield from catch_up_in_slices(home)
            yield MAY_PAUSE
        listed.append(
            ListedEvent(
                event.name,
                event.pmu.name,
                event.state.name.lower(),  # type: ignore[arg-type]
                None if event.cpu is None else event.cpu.number,
                tasks.get(event.ctx.task),
                cgroups.get(event.cgroup),
                None if event.leader is event else event.leader.name,
                None if event.oncpu is None else event.oncpu.number,
            )
        )
    return EventList(listed, total, end if end < total else None)

"""Lanes of calls that overlap: what happens next, and the updates that a race loses."""

import re
from collections.abc import Callable, Iterator, Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

from msgspec import Struct, to_builtins

from perfd.api.request import Request
from perfd.api.table import Method
from perfd.errors import Refusal, quoted
from perfd.model.core.event import OFF, Event
from perfd.model.core.operation import CallMany, CrossCall
from perfd.model.machine.machine import Machine, Owner

LANES_MAX = len(ascii_lowercase)

#: `a` starts the first lane's next call, and `cpu3` has CPU 3 take its mailbox.
Move = str
Chooser = Callable[[Sequence[Move]], Move]


class LaneCall(NamedTuple):
    method: Method
    args: Struct


def lane_name(index: int) -> Move:
    return ascii_lowercase[index]


def parse_order(text: str) -> list[Move]:
    moves = text.replace(",", " ").split()
    for move in moves:
        if not re.fullmatch(r"[a-z]|cpu[0-9]+", move):
            raise Refusal("EINVAL", f"order: {quoted(move)} is neither a lane (a) nor a CPU (cpu3)")
    return moves


class Interleaving:
    """Each lane is like a connection: it starts a call only when its last has ended."""

    def __init__(self, machine: Machine, lanes: Sequence[Sequence[LaneCall]], owner: Owner) -> None:
        self._machine = machine
        self._dispatcher = machine.system.dispatcher
        self._owner = owner
        self._lanes = lanes
        self._began_ns = machine.system.timeline.frontier_ns
        #: Each lane's calls so far. Only the last can be under way.
        self.requests: list[list[Request]] = [[] for _ in lanes]
        self._under_way: dict[Request, int] = {}
        #: Told of each call before it runs: (lane, request).
        self.on_start: Callable[[int, Request], None] = lambda lane, request: None
        #: The first time that no move was left. The holds were then ended, to let the lanes finish.
        self.deadlock: Refusal | None = None

    def run(self, choose: Chooser) -> Iterator[Move | None]:
        """Make moves until every lane has ended. Yields each when made, and None at a deadlock."""
        while self._under_way or self._ready_lanes() or (self._dispatcher.posted and self._moves()):
            if moves := self._moves():
                self._take(move := choose(moves))
                yield move
            else:
                assert self._dispatcher.held, "calls wait for each other, with no CPU held"
                self.deadlock = self.deadlock or self._describe_deadlock()
                self._dispatcher.release_all(self._owner)
                yield None

    def _ready_lanes(self) -> list[int]:
        waiting = self._under_way.values()
        return [
            index
            for index, lane in enumerate(self._lanes)
            if index not in waiting and len(self.requests[index]) < len(lane)
        ]

    def _moves(self) -> list[Move]:
        """What can happen next.

        The first is the default, which overlaps the most: lanes take turns until all wait, and only
        then is the oldest mailbox served.
        """
        lanes = sorted(self._ready_lanes(), key=lambda index: len(self.requests[index]))
        held = self._dispatcher.held
        cpus = [cpu.number for cpu in self._dispatcher.mailboxes if cpu not in held]
        return [*map(lane_name, lanes), *(f"cpu{number}" for number in cpus)]

    def _take(self, move: Move) -> None:
        if move.startswith("cpu"):
            self._dispatcher.serve(self._machine.cpu(int(move[3:])))
            return
        index = ascii_lowercase.index(move)
        call = self._lanes[index][len(self.requests[index])]
        request = Request(self._machine, call.method, call.args, self._owner)
        last = self.requests[index][-1] if self.requests[index] else None
        self.requests[index].append(request)
        self._under_way[request] = index
        self.on_start(index, request)
        self._dispatcher.start(request, last.began_ns + last.elapsed_ns if last else self._began_ns)

    def collect(self) -> list[tuple[int, Request]]:
        """Take our calls that have ended, as (lane, request). Other people's are left."""
        finished = self._dispatcher.finished
        ours = [op for op in finished if isinstance(op, Request) and op in self._under_way]
        for request in ours:
            finished.remove(request)
        return [(self._under_way.pop(request), request) for request in ours]

    def narrate(self, move: Move, ended: Sequence[tuple[int, Request]]) -> str:
        """What the last move did, given the calls that it ended."""
        if move.startswith("cpu"):
            returns = (f"{lane_name(lane)}'s {request.cause} returns" for lane, request in ended)
            return "; ".join([f"CPU {move[3:]} takes its calls", *returns])
        request = self.requests[ascii_lowercase.index(move)][-1]
        words = " ".join(f"{key}={value}" for key, value in to_builtins(request.args).items())
        wait = request.waits_for
        if isinstance(wait, CallMany):
            cpus = ", ".join(str(cpu.number) for cpu in wait.left)
            return f"{request.cause} {words}, and waits for CPUs {cpus}"
        if isinstance(wait, CrossCall):
            return f"{request.cause} {words}, and waits for CPU {wait.target.number}"
        return f"{request.cause} {words}" + (", and waits for a mutex" if wait else "")

    def _describe_deadlock(self) -> Refusal:
        cpus = ", ".join(str(cpu.number) for cpu in self._dispatcher.held)
        lanes = ", ".join(sorted(map(lane_name, self._under_way.values())))
        return Refusal(
            "EDEADLK", f"lanes {lanes} wait for CPU {cpus}, which is held, and none can release it"
        )


_DISABLES = ("event.disable", "event.pause")
_ENABLES = ("event.enable", "event.enable_local")


class LostUpdates:
    """Watches calls start and end."""

    def __init__(self) -> None:
        self._enabling: set[Request] = set()
        #: Disables under way that no enable has overlapped, and their events.
        self._disabling: dict[Request, list[Event]] = {}
        self._disabled: dict[Event, None] = {}
        #: For each lane and event, the count that the lane last read.
        self._last_read: dict[tuple[int, Event], int] = {}
        self._lost_counts: list[str] = []

    def started(self, request: Request) -> None:
        if _may_enable(request, None):
            self._enabling.add(request)
            self._disabled = {
                each: None for each in self._disabled if not _may_enable(request, each)
            }
            for events in self._disabling.values():
                events[:] = [each for each in events if not _may_enable(request, each)]
        elif request.cause in _DISABLES:
            self._disabling[request] = [
                each
                for each in filter(None, _events_of(request))
                if not any(_may_enable(other, each) for other in self._enabling)
            ]

    def ended(self, lane: int, request: Request) -> None:
        self._enabling.discard(request)
        disabled, event = self._disabling.pop(request, []), _event_of(request)
        if request.refusal is not None or event is None:
            return
        self._disabled |= dict.fromkeys(disabled)
        # Only a reset straight after a read is a harvest. An inherited event's count is a sum.
        seen = self._last_read.pop((lane, event), None)
        if request.cause == "event.read" and not event.attr.inherit:
            self._last_read[lane, event] = request.result.value
        elif request.cause == "event.reset" and seen is not None and event.discarded > seen:
            self._lost_counts.append(
                f"{event.discarded - seen:,} counts of event {event.name!r} were lost: "
                f"the read gave {seen:,}, and the reset after it threw away {event.discarded:,}"
            )

    def found(self) -> Iterator[str]:
        yield from self._lost_counts
        for event in self._disabled:
            if event.state > OFF:
                yield f"a disable of event {event.name!r} was lost: it is on, and nobody enabled it"


def _event_of(request: Request) -> Event | None:
    args: Any = request.args
    return (
        request.machine.events.items.get(args.name) if request.cause.startswith("event.") else None
    )


def _events_of(request: Request) -> list[Event | None]:
    also = getattr(request.args, "also", None) or ()
    return [_event_of(request), *map(request.machine.events.items.get, also)]


def _may_enable(request: Request, event: Event | None) -> bool:
    """Whether Linux lets this call turn that event, or with None any event, back on."""
    if request.cause in _ENABLES:
        whole_group = getattr(request.args, "group", False)
        return event is None or any(
            named in (None, event)
            or (whole_group and named and event in (named.leader, *named.leader.siblings))
            for named in _events_of(request)
        )
    # Hotplug's migration and a group's first hardware member both reinstall events as enabled.
    joins = request.cause == "event.open" and getattr(request.args, "group", None) is not None
    return joins or request.cause == "cpu.offline"

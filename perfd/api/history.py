"""What a user's invariant may see of one order of a race."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, to_builtins

from perfd.api.request import Request
from perfd.model.core import counting
from perfd.model.core.catch_up import look_at
from perfd.model.machine.machine import Machine


class Returned(Struct, frozen=True):
    #: `a`, `b` and so on, or None outside a parallel block.
    lane: str | None
    method: str
    arguments: Mapping[str, Any]
    #: It is empty if the call was refused, with the errno `error`.
    reply: Mapping[str, Any]
    error: str | None


class EventNow(Struct, frozen=True):
    state: str
    #: What a read that waits would give, and all that it ever counted, whatever was reset.
    count: int
    counted: int


class History:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._returned: list[Returned] = []
        self._under_way: dict[Request, str | None] = {}

    @property
    def calls(self) -> Sequence[Returned]:
        """Those that have returned, in that order."""
        return tuple(self._returned)

    @property
    def under_way(self) -> Sequence[Returned]:
        """Those that have started and not returned. They have no reply."""
        return tuple(_seen(request, lane) for request, lane in self._under_way.items())

    def event(self, name: str) -> EventNow | None:
        """None unless it is open. Looking disturbs nothing."""
        if (event := self._machine.events.items.get(name)) is None or event.closed:
            return None
        count = counted = event.exited_totals[0]
        for copy in (event, *event.children):
            look_at(copy.ctx)
            if copy.oncpu is not None:
                counting.update(copy, copy.oncpu)
            count += copy.count + copy.progress - copy.progress_read
            counted += copy.progress
        return EventNow(event.state.name.lower(), count, counted)


def note_start(history: History, request: Request, lane: str | None) -> None:
    history._under_way[request] = lane


def note_end(history: History, request: Request) -> None:
    history._returned.append(_seen(request, history._under_way.pop(request)))


def _seen(request: Request, lane: str | None) -> Returned:
    error = None if request.refusal is None else request.refusal.errno
    reply = to_builtins(request.result) or {}
    return Returned(lane, request.cause, to_builtins(request.args), reply, error)

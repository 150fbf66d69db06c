"""How much a call will make its machine hold, judged before it runs.

A single call's reply is in proportion to its machine. A parallel block multiplies that by
thousands, so it has an allowance of its own, in items of about 60 bytes.
"""

from typing import TYPE_CHECKING, cast

from msgspec import Struct
from msgspec.structs import astuple

from perfd.api.events import (
    EVENT_STRING_LENGTH_MAX,
    NEVER_WAIT,
    EventArguments,
    IoctlArguments,
    OpenArguments,
)
from perfd.api.request import Request
from perfd.api.tasks import TaskCreateArguments
from perfd.errors import Refusal
from perfd.model.core.operation import Steps
from perfd.model.machine.machine import Machine

if TYPE_CHECKING:
    from perfd.api.races import ParallelArguments

#: A cross-call is one item, and so is an entry in any other list of a reply.
BLOCK_ITEMS_MAX = 1_000_000
ITEMS_PER_EVENT = 10
CHARACTERS_PER_ITEM = 4

#: `events_made` is 0 for any other method.
MAKE_EVENTS = frozenset(("event.open", "task.create", "machine.parallel"))


def _events_named(machine: Machine, text: str) -> int:
    """One name can stand for an event on each of many boxes."""
    if len(text) > EVENT_STRING_LENGTH_MAX or not text:
        return 1
    try:
        return sum(map(len, machine.resolve(text)))
    except Refusal:
        return 1


def events_made(machine: Machine, method: str, args: Struct) -> int:
    """The most that a call can add to the machine as it stands, inherited copies included."""
    if method == "event.open":
        return _events_named(machine, cast(OpenArguments, args).event or "")
    if method == "task.create":
        parent = machine.tasks.items.get(cast(TaskCreateArguments, args).parent or "")
        return 0 if parent is None else machine.copies_in_a_fork(parent)
    if method == "machine.parallel":
        opens = forks = 0
        for lane in cast("ParallelArguments", args).lanes:
            for call in lane:
                if call.method == "event.open":
                    opens += _events_named(machine, str(call.arguments.get("event") or ""))
                forks += call.method == "task.create" and "parent" in call.arguments
        most = opens + forks * (machine.live_events + opens)
        return min(most, BLOCK_ITEMS_MAX // ITEMS_PER_EVENT)
    return 0


def items_expected(machine: Machine, method: str, args: Struct) -> int:
    """Estimate how many items a call in a block will take, on the machine as it stands."""
    if not isinstance(args, EventArguments):
        return ITEMS_PER_EVENT * events_made(machine, method, args)
    names = [args.name, *(getattr(args, "also", None) or ())]
    return sum(_items_for(machine, method, args, name) for name in names)


def _items_for(machine: Machine, method: str, args: EventArguments, name: str) -> int:
    event = machine.events.items.get(name)
    if event is None or event.closed or method in NEVER_WAIT:
        return 0
    members = 1 + len(event.leader.siblings)
    # Only a copy whose task is running takes a cross-call.
    xcalls = min(1 + len(event.leader.children), len(machine.system.cpus))
    if isinstance(args, IoctlArguments) and args.group:
        return members * xcalls
    return xcalls + (members if method == "event.read_group" else 0)


def block_too_large(consequence: str) -> Refusal:
    return Refusal(
        "ENOSPC",
        f"the limit is {BLOCK_ITEMS_MAX} items in a parallel block (counts read, cross-calls, "
        f"new events and refusals); {consequence}",
    )


class Allowance:
    """A block's own calls can make its later ones larger, so each is judged again as it starts."""

    def __init__(self) -> None:
        self._left = BLOCK_ITEMS_MAX
        self._expected: dict[Request, int] = {}

    def admit(self, lane: int, request: Request) -> None:
        expected = items_expected(request.machine, request.cause, request.args)
        # Calls that are under way may be waiting for a release.
        if expected > self._left and request.cause != "cpu.release":
            request.steps = _refused()
            self._left = -1
        else:
            self._left -= expected
            self._expected[request] = expected

    def settle(self, request: Request) -> None:
        """Charge a call that has ended for what it took, instead of what was expected."""
        if (expected := self._expected.pop(request, None)) is None or self._left < 0:
            return
        taken = len(request.xcalls)
        if request.refusal is not None:
            taken += len(request.refusal.message) // CHARACTERS_PER_ITEM
        elif isinstance(request.args, OpenArguments | TaskCreateArguments):
            taken += expected
        else:
            fields = astuple(request.result)
            lists = (each for each in fields if type(each) is list and each is not request.xcalls)
            taken += sum(map(len, lists))
        self._left += expected - taken


def _refused() -> Steps[Struct]:
    raise block_too_large("this call was not made")
    yield

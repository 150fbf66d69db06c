"""A client whose machine is in this process: no daemon, no socket and no event loop."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import msgspec
from msgspec import Struct

from perfd.api import METHODS, find_method
from perfd.api.counters import Counter, counters_and_lacked, find_counters, spell
from perfd.api.history import History
from perfd.api.interleaving import Interleaving, LaneCall
from perfd.api.internal import CATCH_UP, RELEASE
from perfd.api.machines import Created, SubscribeArguments, subscribe
from perfd.api.request import Request
from perfd.api.table import Done, Method, NoArguments
from perfd.errors import BadInput, Refusal
from perfd.model.core.catch_up import move_clock, moves_only_the_clock
from perfd.model.core.timeline import Timeline
from perfd.model.hardware.ledger import Disturbance
from perfd.model.machine.checking import check
from perfd.model.machine.description import Description
from perfd.model.machine.machine import Machine
from perfd_client.methods import Methods
from perfd_client.wire import Call, Notification, PerfdError, Reply, unwrap

_OWNER = 0


class LocalError(PerfdError, BadInput):
    """With no daemon to blame, a refusal that nobody catches comes from the user's input."""


def _checked(method: Method, arguments: Mapping[str, object]) -> Struct:
    """`check` first copies the arguments, to forgive other languages. Python seldom needs it."""
    try:
        return msgspec.convert(arguments, method.arguments)
    except msgspec.ValidationError:
        return check(dict(arguments), method.arguments)


def outcome_of(request: Request) -> Reply | PerfdError:
    """What a client would be sent for a call that has ended."""
    if request.refusal is not None:
        return LocalError(str(request.refusal))
    reply: Reply = msgspec.to_builtins(request.result)
    return reply


class LocalClient(Methods):
    """The methods, replies and errors of `perfd_client.Client`, on one private machine.

    Its clock moves only by `clock_advance`. Methods about a daemon are refused.
    """

    def __init__(self, description: Description | Mapping[str, object] | None = None) -> None:
        #: The estimate of how long the last call held its caller up.
        self.elapsed_ns = 0
        #: If set, calls are a thread's that runs beside others, and has got so far on the timeline.
        self.thread_ns: int | None = None
        self._notifications: list[Notification] = []
        self._unsubscribe: Callable[[], None] = lambda: None
        try:
            if not isinstance(description, Description):
                description = check(dict(description or {}), Description)
            self._machine = Machine(description)
        except Refusal as refusal:
            raise LocalError(str(refusal)) from None

    @property
    def description(self) -> Description:
        """The machine's, with its preset filled in."""
        return self._machine.description

    @property
    def migration_ns(self) -> int:
        """What a thread's move takes, without its wait for the CPU."""
        return self._machine.system.ledger.costs.migration_ns

    @property
    def timeline(self) -> Timeline:
        return self._machine.system.timeline

    def call(self, method: str, /, **arguments: Any) -> Reply:
        """Run any method to its end. Raises `PerfdError` if it is refused."""
        self.elapsed_ns = 0
        try:
            found = METHODS.get(method) or find_method(method)
            args = _checked(found, arguments)
            result = self._answer(method, args) if found.handler is None else self._run(found, args)
        except Refusal as refusal:
            raise LocalError(str(refusal)) from None
        reply: Reply = msgspec.to_builtins(result)
        return reply

    def pass_time(self, ns: int) -> int:
        """`clock_advance`, with no request if it can do without. Returns the machine's time."""
        system = self._machine.system
        if self._machine.description.clock == "real" or not moves_only_the_clock(system, ns):
            return self.clock_advance(ns)["now"]
        move_clock(system, ns)
        return system.clock.now

    def pipeline(self, calls: Iterable[Call]) -> list[Reply | PerfdError]:
        """Run (method, arguments) pairs in order. A refusal is returned in its place."""
        outcomes: list[Reply | PerfdError] = []
        for method, arguments in calls:
            try:
                outcomes.append(self.call(method, **arguments))
            except PerfdError as error:
                outcomes.append(error)
        return outcomes

    def take_notifications(self) -> list[Notification]:
        """Each (topic, notice) since the last time, after `machine_subscribe`."""
        taken, self._notifications = self._notifications, []
        return taken

    def share_tracks(self, tracks: dict[Any, Any]) -> None:
        """Keep what is worked out about rotation here, for other machines with the same PMUs.

        The caller must never ask which counter an event has. Not to follow that is far less work.
        """
        system = self._machine.system
        system.tracks, system.shows_counters = tracks, False

    def overhear(self, listener: Callable[[Disturbance], None]) -> None:
        """Tell it of each disturbance. Those that come with time are told late, and in batches."""
        ledger = self._machine.system.ledger
        ledger.listeners.append(listener)
        ledger.patient_listeners += 1

    def close(self) -> None:
        """End its events and tasks, as hanging up on a daemon does."""
        self._unsubscribe()
        self._run(RELEASE, NoArguments())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def counters(
        self, text: str, cpus: Sequence[int], *, keep_lacked: bool = False
    ) -> list[list[Counter]]:
        """The groups to open, and where, so as to count an event string on `cpus`."""
        try:
            if keep_lacked:
                return list(counters_and_lacked(self._machine, text, cpus))
            return find_counters(self._machine, text, cpus)
        except Refusal as refusal:
            raise LocalError(str(refusal)) from None

    def spelling(self, opened: Mapping[str, Any]) -> str:
        """The event string that means what these arguments of `event.open` do."""
        try:
            return spell(self._machine, opened)
        except Refusal as refusal:
            raise LocalError(str(refusal)) from None

    def interleave(self, lanes: Sequence[Sequence[LaneCall]]) -> Interleaving:
        """`machine.parallel`, for a caller who picks each move and looks between them."""
        return Interleaving(self._machine, lanes, _OWNER)

    def history(self) -> History:
        """An empty one, whose events are this machine's."""
        return History(self._machine)

    def peek(self, method: str, /, **arguments: Any) -> Reply:
        """Make a call that never waits, and leave the calls that are under way as they are."""
        request = self.start(method, **arguments)
        request.dispatcher.finished.remove(request)
        return unwrap(outcome_of(request))

    def start(self, method: str, /, **arguments: Any) -> Request:
        """Run a call until it first has to wait. `serve` or `settle` takes it further."""
        found = find_method(method)
        request = Request(self._machine, found, _checked(found, arguments), _OWNER)
        request.dispatcher.start(request)
        return request

    def serve(self, cpu: int) -> None:
        """Let one CPU run the cross-calls that wait for it."""
        self._machine.system.dispatcher.serve(self._machine.cpu(cpu))

    def settle(self) -> None:
        """Serve mailboxes, oldest first, until all are empty or held."""
        dispatcher = self._machine.system.dispatcher
        while dispatcher.mailboxes and (cpu := dispatcher.next_to_serve()):
            dispatcher.serve(cpu)
        dispatcher.finished.clear()

    def _run(self, method: Method, args: Struct) -> object:
        request = Request(self._machine, method, args, _OWNER)
        request.dispatcher.start(request, self.thread_ns, request.dispatcher.cpus)
        self.settle()
        self.elapsed_ns = request.elapsed_ns
        if self.thread_ns is not None:
            self.thread_ns = request.began_ns + request.elapsed_ns
        if request.waits_for is not None:
            raise Refusal("EDEADLK", "the call waits for a CPU that this client holds")
        if request.refusal is not None:
            raise request.refusal
        return request.result

    def _answer(self, method: str, args: Struct) -> Struct:
        if isinstance(args, Description):
            self._machine = Machine(args)
            return Created(len(self._machine.system.cpus))
        if isinstance(args, SubscribeArguments):
            self._unsubscribe()
            # Every CPU catches up first, so that none of the news is old.
            self._run(CATCH_UP, NoArguments())
            self._unsubscribe = subscribe(self._machine, args, self._notify)
            return Done()
        raise Refusal("ENOSYS", f"{method} needs a daemon, and this machine is in process")

    def _notify(self, topic: str, notice: object) -> None:
        self._notifications.append((topic, msgspec.to_builtins(notice)))

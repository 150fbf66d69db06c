"""The trio tasks that drive one machine's dispatcher.

A CPU's task starts with the first call to it, so an 8,192-CPU machine is quick to build. One more
task does the chores: it carries on with long work, and delivers replies that no CPU's task will.

A cross-call wakes its target's task, with one exception. A pass through trio's scheduler takes
longer than a whole read, and all that it decides is how the calls of several connections overlap.
So a connection that has made many cross-calls in a row, with nobody else calling, serves the
mailboxes itself, until another's first call. The dispatcher takes the same steps either way, so
replies, counts and journals are the same.

Serving every lone call so would be simpler, but then each would end before the next was read, and
those of two connections would never overlap.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from time import monotonic_ns
from typing import Any, cast

import trio
from msgspec import Struct

from perfd.api import Method
from perfd.api.footprint import MAKE_EVENTS, events_made
from perfd.api.internal import CATCH_UP, END_HOLDS, KEEP_PACE
from perfd.api.machines import SubscribeArguments, subscribe
from perfd.api.request import Request
from perfd.api.table import NoArguments
from perfd.api.tasks import AdvanceArguments
from perfd.daemon.memory import take_apart
from perfd.daemon.turns import Doorbell, TimeSlice
from perfd.errors import ChangeFailed, Refusal
from perfd.formats.journal import JournalWriter
from perfd.model.core.catch_up import move_clock
from perfd.model.core.context import CpuContext
from perfd.model.core.dispatch import Dispatcher
from perfd.model.core.operation import CrossCall, Mutex, Operation
from perfd.model.core.system import System
from perfd.model.machine.machine import Machine, Owner


def _awaited_hold(dispatcher: Dispatcher, op: Operation | None) -> CpuContext | None:
    """The held CPU that an operation is stuck behind. Mutexes alone cannot form a cycle."""
    while op is not None:
        wait = op.waits_for
        if isinstance(wait, Mutex):
            op = wait.holder
        elif not isinstance(wait, CrossCall):
            break
        elif (op := dispatcher.ahead_of(op)) is None and wait.target in dispatcher.held:
            return wait.target
    return None


def find_deadlock(
    dispatcher: Dispatcher, waiting: Mapping[Owner, Request]
) -> tuple[Request, CpuContext] | None:
    """A request in a cycle, and the CPU that its own connection holds in that cycle."""
    for holder in dict.fromkeys(dispatcher.held.values()):
        owner, seen = holder, set()
        while owner in waiting and owner not in seen:
            seen.add(owner)
            if (cpu := _awaited_hold(dispatcher, waiting[owner])) is None:
                break
            if (owner := dispatcher.held[cpu]) == holder:
                return waiting[holder], cpu
    return None


OnDone = Callable[[Request], None]
_DAEMON: Owner = 0
_PACE_SECONDS = 0.01
_TASKS_ENDED_PER_PASS = 64
#: After so many calls that waited, and none of anybody else's, a connection is taken to be alone.
CALLS_UNTIL_ALONE = 16


def unheeded(request: Request) -> None:
    """Ignore the end of one of the daemon's own steps, which nobody waits for."""


class RunningMachine:
    def __init__(
        self,
        machine: Machine,
        nursery: trio.Nursery,
        time_slice: TimeSlice,
        on_bug: Callable[[Exception], None],
        journal: JournalWriter | None = None,
        admit_events: Callable[[int], None] = lambda more: None,
    ) -> None:
        """`admit_events` may refuse a call that would make so many."""
        #: None once it has ended.
        self.machine: Machine | None = machine
        self._why_ended = Refusal("ENODEV", "the machine was destroyed")
        self._dispatcher = machine.system.dispatcher
        #: CPUs that have got mail, and whose tasks have yet to be woken.
        self._called: deque[CpuContext] = deque()
        self._dispatcher.signal = self._called.append
        self._dispatcher.hurry = self._hurry
        self._dispatcher.should_pause = time_slice.expired
        self._last_owner, self._calls_alone = _DAEMON, 0
        self._slice = time_slice
        self._on_bug = on_bug
        self._journal = journal
        self._admit_events = admit_events
        self._epoch_ns = monotonic_ns() if machine.description.clock == "real" else None
        self._next_pace = 0.0
        self._doorbells: dict[CpuContext, Doorbell] = {}
        self._chores = Doorbell()
        #: Each with the events that it may make.
        self._unanswered: dict[Request, int] = {}
        #: Requests that will be answered with a deadlock's report, however they end.
        self._deadlocked: dict[Request, Refusal] = {}
        #: Requests that met long work. They wait for the chores task.
        self._to_start: deque[Request] = deque()
        #: CPUs that met long work. They go before new requests, which could be long work again.
        self._overdue: dict[CpuContext, None] = {}
        self._nursery = nursery
        nursery.start_soon(self._run, machine)

    @property
    def events(self) -> int:
        """Those that it has, and those that calls under way may make."""
        if self.machine is None:
            return 0
        return self.machine.live_events + sum(self._unanswered.values())

    def _living(self) -> Machine:
        if self.machine is None:
            raise Refusal(self._why_ended.errno, self._why_ended.message)
        return self.machine

    def submit(self, method: Method, args: Struct, owner: Owner, on_done: OnDone) -> Request | None:
        """Start a call. Return it if it ended at once; otherwise `on_done` gets it later."""
        if self._epoch_ns is not None and method is not KEEP_PACE:
            self._keep_pace(self._epoch_ns)
        machine = self.machine or self._living()
        dispatcher = self._dispatcher
        # Before the journal sees it: a replay has no other machines, and would not refuse.
        new_events = events_made(machine, method.name, args) if method.name in MAKE_EVENTS else 0
        if new_events:
            self._admit_events(new_events)
        request = Request(machine, method, args, owner)
        finished = dispatcher.finished
        if owner != self._last_owner and owner != _DAEMON:
            self._last_owner, self._calls_alone = owner, 0
        if dispatcher.runnable or self._to_start or self._overdue:
            self._to_start.append(request)
        else:
            if self._journal:
                self._journal.start(request)
            try:
                # A journal must be told of each step.
                is_alone = self._calls_alone >= CALLS_UNTIL_ALONE and not self._journal
                dispatcher.start(request, None, self._doorbells if is_alone else ())
                if self._called and not self._unanswered:
                    self._serve_if_alone()
            except Exception as bug:
                self._fail(bug)
                request.refusal = self._why_ended
                return request
            if self._called:
                self._wake_the_called()
            if finished and finished[-1] is request:
                finished.pop()
                if self._journal:
                    self._journal.finish(request)
                if finished or dispatcher.runnable:
                    self._chores.ring()
                return request
        request.on_done = on_done
        self._unanswered[request] = new_events
        if request.waits_for is None or dispatcher.runnable or dispatcher.held:
            self._chores.ring()
        return None

    def end_holds(self, owner: Owner) -> None:
        if self.machine is not None and owner in self._dispatcher.held.values():
            self.submit(END_HOLDS, NoArguments(), owner, unheeded)

    def subscribe(
        self, args: SubscribeArguments, notify: Callable[[str, object], None]
    ) -> Callable[[], None]:
        """Returns the function that ends the subscription."""
        self._chores.ring()
        return subscribe(self._living(), args, notify)

    async def catch_up(self) -> None:
        """Bring every CPU's rows in the ledger up to the present."""
        done = trio.Event()
        if self.machine and not self.submit(CATCH_UP, NoArguments(), _DAEMON, lambda _: done.set()):
            await done.wait()

    def stop(self) -> None:
        """End the machine. Calls that are under way are refused."""
        self.machine = None
        self._chores.ring()

    def _keep_pace(self, epoch_ns: int, *, tell_listeners: bool = False) -> None:
        """Move a real clock to the present. CPUs catch up when they are looked at."""
        if self.machine is None or self._dispatcher.runnable or self._to_start:
            return
        system = self.machine.system
        behind_ns = monotonic_ns() - epoch_ns - system.clock.now
        if tell_listeners or self._journal:
            self.submit(KEEP_PACE, AdvanceArguments(behind_ns), _DAEMON, unheeded)
        else:
            move_clock(system, behind_ns)

    def _fail(self, bug: Exception) -> None:
        """Stop this machine, whose state can no longer be trusted. Other machines go on."""
        why = "a bug in perfd stopped this machine; see the daemon's log"
        if isinstance(bug, ChangeFailed):
            why = f"this machine has stopped, since {bug}"
        self._why_ended = Refusal("EIO", why)
        self._on_bug(bug)
        self.stop()

    def _hurry(self, cpu: CpuContext) -> None:
        """A call that nobody waits for goes before new requests, so that a scenario repeats."""
        self._overdue[cpu] = None
        self._chores.ring()

    def _serve_if_alone(self) -> None:
        """Serve the mail of the one call that is under way, if nobody else has called lately."""
        called, dispatcher = self._called, self._dispatcher
        self._calls_alone += 1
        while self._calls_alone > CALLS_UNTIL_ALONE and called and called[0] in self._doorbells:
            if dispatcher.runnable or dispatcher.held or self._slice.expired():
                return
            if (cpu := called.popleft()) in dispatcher.mailboxes:
                if self._journal:
                    self._journal.serve(cpu.number)
                dispatcher.serve(cpu)

    def _wake_the_called(self) -> None:
        while self._called:
            if (doorbell := self._doorbells.get(cpu := self._called.popleft())) is None:
                doorbell = self._doorbells[cpu] = Doorbell()
                self._nursery.start_soon(self._run_cpu, cpu, doorbell, name=f"cpu{cpu.number}")
            doorbell.ring()

    async def _run(self, machine: Machine) -> None:
        try:
            while self.machine is not None:
                await self._wait_for_chores(machine.system)
                self._do_chores()
        except Exception as bug:
            self._fail(bug)
        finally:
            if self._journal:
                self._journal.close()
        # Cancelling them would wake thousands of tasks in one pass.
        while self._doorbells:
            self._doorbells.popitem()[1].ring()
            if len(self._doorbells) % _TASKS_ENDED_PER_PASS == 0:
                await trio.lowlevel.checkpoint()
        await self._in_slices(self._refuse_the_unanswered())
        await self._in_slices(take_apart(machine))
        # Sessions may still point here, and must not keep the machine.
        del self._dispatcher

    def _refuse_the_unanswered(self) -> Iterator[None]:
        unanswered, self._unanswered = self._unanswered, {}
        for table in (self._to_start, self._overdue, self._deadlocked):
            table.clear()
        for request in unanswered:
            request.refusal = self._why_ended
            cast(OnDone, request.on_done)(request)
            yield
        for request in unanswered:
            request.steps.close()

    async def _in_slices(self, steps: Iterator[None]) -> None:
        self._slice.begin()
        try:
            for _ in steps:
                if self._slice.expired():
                    await trio.lowlevel.checkpoint()
                    self._slice.begin()
        except Exception as bug:
            self._on_bug(bug)

    async def _wait_for_chores(self, system: System) -> None:
        """A real clock moves only when looked at, unless somebody waits for its news."""
        if self._epoch_ns is None or not (system.overflow_listeners or system.ledger.listeners):
            await self._chores.wait()
            return
        with trio.move_on_at(self._next_pace):
            await self._chores.wait()
        if trio.current_time() >= self._next_pace:
            self._next_pace = trio.current_time() + _PACE_SECONDS
            self._slice.begin()
            self._keep_pace(self._epoch_ns, tell_listeners=True)

    def _do_chores(self) -> None:
        if self.machine is None:
            return
        dispatcher = self._dispatcher
        self._slice.begin()
        dispatcher.run()
        while self._to_start and not (dispatcher.runnable or self._overdue):
            request = self._to_start.popleft()
            if self._journal:
                self._journal.start(request)
            dispatcher.start(request)
            if self._slice.expired():
                break
        if not dispatcher.runnable:
            self._called += self._overdue
        self._wake_the_called()
        self._deliver()

    async def _run_cpu(self, cpu: CpuContext, doorbell: Doorbell) -> None:
        try:
            while True:
                await doorbell.wait()
                if self.machine is None:
                    return
                self._slice.begin()
                if cpu in self._overdue:
                    del self._overdue[cpu]
                    self._chores.ring()
                self._serve(cpu)
        except Exception as bug:
            self._fail(bug)

    def _serve(self, cpu: CpuContext) -> None:
        """Serve a mailbox for as long as it has mail, or until the time slice ends."""
        dispatcher = self._dispatcher
        while cpu in dispatcher.mailboxes and cpu not in dispatcher.held and self.machine:
            if dispatcher.runnable:
                self._overdue[cpu] = None
                return
            if self._journal:
                self._journal.serve(cpu.number)
            dispatcher.serve(cpu)
            if self._called:
                if len(self._unanswered) == 1:
                    self._serve_if_alone()
                self._wake_the_called()
            # A connection starts its next request from here.
            self._deliver()
            if self._slice.expired():
                return

    def _deliver(self) -> None:
        dispatcher = self._dispatcher
        finished = dispatcher.finished
        while finished and self.machine is not None:
            request: Any = finished.popleft()
            del self._unanswered[request]
            if self._journal:
                self._journal.finish(request)
            if self._deadlocked:
                request.refusal = self._deadlocked.pop(request, request.refusal)
            request.on_done(request)
        if dispatcher.runnable or self._to_start:
            self._chores.ring()
        elif dispatcher.held:
            self._break_deadlock()

    def _break_deadlock(self) -> None:
        """The call cannot be taken back half done, so it is the hold that gives way."""
        waiting = {request.owner: request for request in self._unanswered}
        if found := find_deadlock(self._dispatcher, waiting):
            request, cpu = found
            self._deadlocked[request] = Refusal(
                "EDEADLK",
                f"this call waited for CPU {cpu.number}, which this connection held; "
                "its holds were ended, and the call then took effect",
            )
            self.end_holds(request.owner)
            self._chores.ring()

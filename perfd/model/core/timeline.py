"""One line of estimated time, on which callers wait for each other.

Calls take none of the machine's time, so their estimated times are laid out here instead. Nothing
here decides what happens, or in what order: the timeline follows the dispatcher's steps.

A call begins when every call that had ended by then is over, and not before the clock. So calls
overlap here only if they overlapped in the machine's history, and a client that takes turns never
waits for itself. A thread that runs beside others, such as a lane, begins where its last call
ended. Three things take one user at a time: a CPU's own work, its serving of cross-calls, and a
mutex. Each remembers only when it is next free.

Interrupts that come with time delay nobody. They are counted in bulk, whenever a CPU catches up,
so a wait that depended on them would depend on who had looked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from perfd.model.hardware.ledger import KINDS_OF_TIME, Disturbance, Ledger, OnSpan, Span, Wait, Work

if TYPE_CHECKING:
    from perfd.model.core.operation import Operation
    from perfd.model.hardware.clock import Clock
    from perfd.model.hardware.cpu import Cpu


class Timeline:
    def __init__(self, clock: Clock, ledger: Ledger) -> None:
        self._clock, self._ledger = clock, ledger
        #: Where the clock last moved to. No call begins before it.
        self.floor_ns = 0
        #: Where the calls that have ended reach to.
        self.frontier_ns = 0
        #: Where the sender of the next IPIs, or the next visitor, has got to.
        self._sender_ns = 0
        self._watchers: list[OnSpan] = []

    def watch(self, watcher: OnSpan) -> Callable[[], None]:
        """Tell of each span from now on. Returns the function that stops this."""

        def place(disturbance: Disturbance) -> None:
            if disturbance.kind != "call":
                watcher(self._placed(disturbance))

        def stop() -> None:
            self._watchers.remove(watcher)
            self._ledger.listeners.remove(place)

        self._watchers.append(watcher)
        self._ledger.listeners.append(place)
        return stop

    def clock_moves(self, ns: int, *, during_a_hold: bool) -> None:
        """The clock catches up with estimates that ran ahead, unless that would shorten a hold."""
        if ns:
            self.floor_ns = (self.frontier_ns if during_a_hold else self._clock.now) + ns
            self._sender_ns = self.frontier_ns = max(self.frontier_ns, self.floor_ns)

    def turn_to(self, op: Operation) -> None:
        """The IPIs or the visit that the ledger hears of next are this operation's."""
        self._sender_ns = op.began_ns + op.elapsed_ns

    def wait(self, op: Operation, why: Wait, waiter: Cpu, ahead: Cpu, until_ns: int) -> None:
        since_ns = op.began_ns + op.elapsed_ns
        if until_ns > since_ns:
            op.elapsed_ns = until_ns - op.began_ns
            if self._watchers:
                self._tell(why, ahead, op.cause, until_ns, 0, waiter, since_ns, until_ns - since_ns)

    def work(self, op: Operation, cpu: Cpu, kind: Work, cause: str, ns: int) -> None:
        """An operation keeps a CPU busy, once that is done with its earlier work."""
        self.wait(op, "queue", cpu, cpu, cpu.working_until_ns)
        if self._watchers:
            self._tell(kind, cpu, cause, op.began_ns + op.elapsed_ns, ns)
        op.elapsed_ns += ns
        cpu.working_until_ns = op.began_ns + op.elapsed_ns

    def serve(self, op: Operation, target: Cpu) -> None:
        """A cross-call runs, after those ahead of it and after any hold."""
        caller, taken_ns, waited_ns = op.cpu, op.call_takes_ns, op.call_waits_ns
        if taken_ns > waited_ns:  # A profile may say so, but the caller would wait for itself.
            taken_ns = waited_ns
        flight_ns = (waited_ns - taken_ns) // 2
        sent_ns = op.began_ns + op.elapsed_ns
        if target.serving_until_ns > sent_ns + flight_ns:
            self.wait(op, "held", caller, target, target.released_ns)
            self.wait(op, "queue", caller, target, target.serving_until_ns - flight_ns)
            sent_ns = op.began_ns + op.elapsed_ns
        target.serving_until_ns = sent_ns + flight_ns + taken_ns
        op.elapsed_ns += waited_ns
        if sent_ns + waited_ns > caller.working_until_ns:
            caller.working_until_ns = sent_ns + waited_ns
        if self._watchers:
            at_ns = sent_ns + flight_ns
            self._tell("call", target, op.cause, at_ns, taken_ns, caller, sent_ns, waited_ns)

    def serve_unawaited(self, op: Operation, target: Cpu) -> None:
        sent_ns = op.began_ns + op.elapsed_ns
        at_ns = max(sent_ns, target.serving_until_ns)
        target.serving_until_ns = at_ns + op.call_takes_ns
        if self._watchers:
            self._tell("call", target, op.cause, at_ns, op.call_takes_ns, op.cpu, sent_ns, 0)

    def hold(self, cpu: Cpu, at_ns: int) -> None:
        cpu.serving_until_ns = max(cpu.serving_until_ns, at_ns)
        self.frontier_ns = max(self.frontier_ns, cpu.serving_until_ns)
        self._tell("hold", cpu, "cpu.hold", cpu.serving_until_ns, 0)

    def release(self, cpu: Cpu, at_ns: int) -> None:
        cpu.released_ns = cpu.serving_until_ns = max(cpu.serving_until_ns, at_ns)
        self._tell("release", cpu, "cpu.hold", cpu.released_ns, 0)

    def finish(self, op: Operation) -> None:
        """An operation has ended. If it was a system call, its time goes on the ledger."""
        ledger, cpu = self._ledger, op.cpu
        if (op.locks or op.xcalls or op.local_calls) and op.refusal is None:
            # One that made a cross-call paid for entering the kernel before that.
            if not op.xcalls:
                at_ns, call_ns = op.began_ns + op.elapsed_ns, ledger.costs.call_ns
                if self._watchers or cpu.working_until_ns > at_ns:
                    kind: Work = "local_call" if op.local_calls else "system_call"
                    self.work(op, cpu, kind, op.cause, call_ns)
                else:  # The same, without the calls that a read has no time for.
                    op.elapsed_ns += call_ns
                    cpu.working_until_ns = at_ns + call_ns
            tally = ledger.tallies[op.cause][cpu.number]
            tally.locks += op.locks
            tally.local_calls += op.local_calls
            tally.calling_ns += op.elapsed_ns
        if ledger.untimed:
            self._time_the_rest(op)
        if (end_ns := op.began_ns + op.elapsed_ns) > self.frontier_ns:
            self.frontier_ns = end_ns

    def _time_the_rest(self, op: Operation) -> None:
        for cpu, kind, cause, ns in self._ledger.untimed:
            before_ns = op.elapsed_ns
            self.work(op, cpu, kind, cause, ns)
            self._ledger.tallies[cause][cpu.number].calling_ns += op.elapsed_ns - before_ns
        self._ledger.untimed.clear()

    def _placed(self, disturbance: Disturbance) -> Span:
        if disturbance.kind in KINDS_OF_TIME:
            at_ns = max(0, self.frontier_ns - (self._clock.now - disturbance.now))
            return Span(*disturbance[:-1], at_ns, at_ns)
        lead_ns = max(0, disturbance.waited_ns - disturbance.taken_ns)
        at_ns = self._sender_ns + (lead_ns // 2 if disturbance.kind == "ipi" else lead_ns)
        return Span(*disturbance[:-1], at_ns, self._sender_ns)

    def _tell(
        self,
        kind: Work | Wait | Literal["call", "hold", "release"],
        cpu: Cpu,
        cause: str,
        at_ns: int,
        taken_ns: int,
        waiter: Cpu | None = None,
        since_ns: int = 0,
        waited_ns: int = 0,
    ) -> None:
        source, since_ns = (None, at_ns) if waiter is None else (waiter.number, since_ns)
        now = self._clock.now
        span = Span(now, kind, cpu.number, source, cause, 1, taken_ns, waited_ns, at_ns, since_ns)
        for watcher in self._watchers:
            watcher(span)

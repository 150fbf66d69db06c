"""Mailboxes, and the stepping of operations (`kernel/smp.c`).

A machine's history is the order of two kinds of step: `start` an operation, and `serve` a CPU's
mailbox. Whoever drives the dispatcher picks that order; everything else follows from it.

A call that is not waited for, and each part of a call to many CPUs, travels with a stand-in for its
operation, which keeps its place on the timeline.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable

from perfd.errors import Refusal
from perfd.model.core.activity import msrs_to_switch, run_in_host
from perfd.model.core.catch_up import catch_up
from perfd.model.core.context import CpuContext
from perfd.model.core.operation import CallMany, CrossCall, Mutex, Operation
from perfd.model.core.timeline import Timeline
from perfd.model.hardware.ledger import Ledger

Letter = tuple[Operation, CrossCall]
Function = Callable[[CpuContext], object]


class _Posted(CrossCall):
    csd: Hashable


class _Part(CrossCall):
    waiter: Operation
    whole: CallMany


class Dispatcher:
    def __init__(self, cpus: list[CpuContext], ledger: Ledger, timeline: Timeline) -> None:
        self.ledger = ledger
        self.timeline = timeline
        #: Only CPUs with mail have an entry.
        self.mailboxes: dict[CpuContext, list[Letter]] = {}
        #: Operations that have ended, for the driver to collect.
        self.finished: deque[Operation] = deque()
        #: Told of each CPU whose mailbox stops being empty.
        self.signal: Callable[[CpuContext], None] = lambda cpu: None
        #: Told of each CPU that has mail which nobody waits for.
        self.hurry: Callable[[CpuContext], None] = lambda cpu: None
        #: That mail, by its csd.
        self.posted: dict[Hashable, _Posted] = {}
        #: What each CPU will do when it next enters the kernel.
        self.deferred: dict[CpuContext, dict[Hashable, Function]] = {}
        #: Asked at each `MAY_PAUSE` whether to leave the rest to `run`.
        self.should_pause: Callable[[], bool] = lambda: False
        #: CPUs whose interrupts are off, and who keeps them so. They must not be served.
        self.held: dict[CpuContext, int] = {}
        self.calls_sent = self.calls_served = 0
        self.cpus = dict.fromkeys(cpus)
        #: Not empty only while a step is paused. `run` must finish it before any other begins.
        self.runnable: deque[tuple[Operation, object]] = deque()
        # A CPU has one synchronous call in flight at most, and any others wait behind it.
        self._in_flight: dict[CpuContext, Operation] = {}
        self._behind: defaultdict[CpuContext, deque[Letter]] = defaultdict(deque)

    def start(
        self, op: Operation, thread_ns: int | None = None, serves: Container[CpuContext] = ()
    ) -> None:
        """A thread that runs beside others says where on the timeline it has got to.

        A driver whose next step would be to serve the operation's first cross-call, if that is to
        one of `serves`, says so. Both steps are then taken at once, which spares the mailbox.
        """
        timeline = self.timeline
        op.began_ns = (
            timeline.frontier_ns if thread_ns is None else max(thread_ns, timeline.floor_ns)
        )
        if self._resume(op, None, serves) and self.runnable:
            self.run()

    def next_to_serve(self) -> CpuContext | None:
        """The CPU with the oldest mail, of those that are not held."""
        for cpu in self.mailboxes:
            if cpu not in self.held:
                return cpu
        return None

    def serve(self, cpu: CpuContext) -> None:
        """Run a CPU's functions, oldest first, then let their callers go on.

        As in Linux, those that somebody waits for go before those that nobody does.
        """
        runnable = self.runnable
        letters = self.mailboxes.pop(cpu)
        if self.deferred:
            self.enters_kernel(cpu)
        for op, call in letters:
            if (kind := type(call)) is _Posted:
                continue
            function = call.function
            result = run_in_host(cpu, function) if cpu.in_guest else function(cpu)
            self.calls_served += 1
            self.timeline.serve(op, cpu)
            if kind is _Part:
                assert isinstance(call, _Part)
                if not self._is_last(op, call):
                    continue
                op = call.waiter
            runnable.append((op, result))
            if line := self._behind.get(op.cpu):
                self._send_next(op.cpu, line)
            else:
                del self._in_flight[op.cpu]
        if self.posted:
            self._serve_posted(cpu, letters)
        if cpu.in_guest and cpu.current is not None:
            self.ledger.entry_after_call(cpu, letters[0][0].cause, msrs_to_switch(cpu.current))
        self.run()

    def _is_last(self, stand_in: Operation, part: _Part) -> bool:
        waiter, whole = part.waiter, part.whole
        waiter.elapsed_ns = max(waiter.elapsed_ns, stand_in.elapsed_ns)
        del whole.left[part.target]
        whole.target = next(reversed(whole.left), part.target)
        return not whole.left

    def _serve_posted(self, cpu: CpuContext, letters: list[Letter]) -> None:
        for op, call in letters:
            if type(call) is _Posted:
                del self.posted[call.csd]
                self.calls_served += 1
                self.timeline.serve_unawaited(op, cpu)
                run_in_host(cpu, call.function)

    def call_async(
        self, op: Operation, target: CpuContext, csd: Hashable, function: Function
    ) -> None:
        """`smp_call_function_single_async`, to another CPU. Nothing is sent if that is offline
        (ENXIO), or if the csd is in flight (EBUSY): that call then finds the newer arguments."""
        if (earlier := self.posted.get(csd)) is not None:
            earlier.function = function
        elif target.online:
            self.posted[csd] = call = _Posted(target, function, csd)
            self._send_for(op, call)
            op.cpu.working_until_ns = max(op.cpu.working_until_ns, op.began_ns + op.elapsed_ns)
            self.hurry(target)

    def defer(self, cpu: CpuContext, key: Hashable, function: Function) -> None:
        self.deferred.setdefault(cpu, {})[key] = function

    def enters_kernel(self, cpu: CpuContext) -> None:
        for function in self.deferred.pop(cpu, {}).values():
            catch_up(cpu)
            run_in_host(cpu, function)

    def hold(self, cpu: CpuContext, holder: int, at_ns: int) -> None:
        if cpu not in self.held:
            self.held[cpu] = holder
            self.timeline.hold(cpu, at_ns)

    def release(self, cpu: CpuContext, at_ns: int) -> None:
        if self.held.pop(cpu, None) is None:
            return
        self.timeline.release(cpu, at_ns)
        if cpu in self.mailboxes:
            catch_up(cpu)
            if not cpu.busy:
                first, _ = self.mailboxes[cpu][0]
                more_ns = self.ledger.slept_on(cpu, first.cause, first.call_takes_ns)
                first.call_takes_ns += more_ns
                first.call_waits_ns += more_ns
            self.signal(cpu)
            if self.posted:
                self.hurry(cpu)

    def release_all(self, holder: int) -> None:
        for cpu in [cpu for cpu, each in self.held.items() if each == holder]:
            self.release(cpu, self.timeline.frontier_ns)

    def wake(self, op: Operation) -> None:
        self.runnable.append((op, None))

    def run(self) -> None:
        while self.runnable:
            op, value = self.runnable.popleft()
            if not self._resume(op, value):
                return

    def ahead_of(self, op: Operation) -> Operation | None:
        """The operation whose call must return before this one's can be sent."""
        head = self._in_flight[op.cpu]
        return None if head is op else head

    def _resume(self, op: Operation, value: object, serves: Container[CpuContext] = ()) -> bool:
        """Run an operation until it waits or ends; False if it paused instead."""
        if not op.cpu.online:
            # Hotplug moves threads off a CPU.
            op.cpu = next(cpu for cpu in self.cpus if cpu.online)
        try:
            while (wait := op.steps.send(value)) is None:
                value = None
                if self.should_pause():
                    op.waits_for = None
                    self.runnable.appendleft((op, None))
                    return False
        except StopIteration as end:
            op.result = end.value
        except Refusal as refusal:
            op.refusal = refusal.with_traceback(None)
        else:
            if serves and type(wait) is CrossCall and wait.target in serves:
                cpu, others = wait.target, self.mailboxes or self.runnable
                if not (others or self.held or self.deferred or cpu.in_guest):
                    self._record_sending(op, wait, True)
                    value = wait.function(cpu)
                    self.calls_served += 1
                    self.timeline.serve(op, cpu)
                    return self._resume(op, value)
            op.waits_for = wait
            if type(wait) is not Mutex:
                if op.cpu in self._in_flight:
                    self._behind[op.cpu].append((op, wait))  # type: ignore[arg-type]
                else:
                    self._in_flight[op.cpu] = op
                    self._send(op, wait)  # type: ignore[arg-type]
            return True
        op.waits_for = None
        if op.left_guest is not None:
            self._return_to_guest(op, *op.left_guest)
        self.timeline.finish(op)
        if op.effects is not None:
            op.explain(op.effects)
        self.finished.append(op)
        return True

    def _return_to_guest(self, op: Operation, cpu: CpuContext, entries: int) -> None:
        """Count the entry that ends a call from guest mode, if the guest is still there."""
        if cpu.in_guest and cpu.current is not None:
            if cpu.entries == entries:
                # No function ran on this CPU, so its drivers have yet to see the exit.
                run_in_host(cpu, catch_up)
            self.ledger.vm_entry(cpu, op.cause, msrs_to_switch(cpu.current))

    def _send_next(self, sender: CpuContext, line: deque[Letter]) -> None:
        del self._in_flight[sender]
        while line:
            op, call = line.popleft()
            if type(call) is CallMany:
                call.left = {cpu: each for cpu, each in call.left.items() if cpu.online}
                call.target = next(iter(call.left), call.target)
            if call.target.online:
                self._in_flight[sender] = op
                self._send(op, call)
                return
            self.wake(op)

    def _send_for(self, op: Operation, call: CrossCall) -> None:
        stand_in = Operation(self, op.cpu, op.cause)
        stand_in.began_ns, stand_in.elapsed_ns = op.began_ns, op.elapsed_ns
        stand_in.xcalls, stand_in.effects = op.xcalls, op.effects
        self._send(stand_in, call)
        op.elapsed_ns = stand_in.elapsed_ns

    def _send(self, op: Operation, call: CrossCall) -> None:
        """Only the first call signals: the CPU drains its whole queue, so the rest ride along."""
        if type(call) is CallMany:
            for cpu, function in call.left.items():
                self._send_for(op, _Part(cpu, function, op, call))
            return
        mailbox = self.mailboxes.get(call.target)
        self._record_sending(op, call, mailbox is None)
        if mailbox is None:
            self.mailboxes[call.target] = [(op, call)]
            self.signal(call.target)
        else:
            mailbox.append((op, call))

    def _record_sending(self, op: Operation, call: CrossCall, signals: bool) -> None:
        caller, target, ledger = op.cpu, call.target, self.ledger
        self.calls_sent += 1
        if caller.working_until_ns > op.began_ns:
            self.timeline.wait(op, "queue", caller, caller, caller.working_until_ns)
        if not op.xcalls:
            op.elapsed_ns += ledger.costs.call_ns
        op.xcalls.append(target.number)
        if target.now != target.system.clock.now:
            catch_up(target)
        if op.effects is not None:
            op.effects.append(ledger.effect(target, signals))
        op.call_takes_ns, op.call_waits_ns = ledger.cross_call(
            caller, target, op.cause, signals, type(call) is not _Posted
        )

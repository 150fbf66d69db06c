"""Mailboxes, and the stepping of operations (`kernel/smp.c`).

A machine's history is the order of two kinds of step: `start` an operation, and `serve` a CPU's
mailbox. Whoever drives the dispatcher picks that order; everything else follows from it.
"""

from collections import defaultdict, deque
from collections.abc import Callable

from perfd.errors import Refusal
from perfd.model.core.activity import msrs_to_switch, run_in_host
from perfd.model.core.catch_up import catch_up
from perfd.model.core.context import CpuContext
from perfd.model.core.operation import CrossCall, Operation
from perfd.model.core.timeline import Timeline
from perfd.model.hardware.ledger import Ledger

Letter = tuple[Operation, CrossCall]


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
        #: Asked at each `MAY_PAUSE` whether to leave the rest to `run`.
        self.should_pause: Callable[[], bool] = lambda: False
        #: CPUs whose interrupts are off, and who keeps them so. They must not be served.
        self.held: dict[CpuContext, int] = {}
        self.calls_sent = self.calls_served = 0
        self._cpus = cpus
        #: Not empty only while a step is paused. `run` must finish it before any other begins.
        self.runnable: deque[tuple[Operation, object]] = deque()
        # A CPU has one synchronous call in flight at most, and any others wait behind it.
        self._in_flight: dict[CpuContext, Operation] = {}
        self._behind: defaultdict[CpuContext, deque[Letter]] = defaultdict(deque)

    def start(self, op: Operation, thread_ns: int | None = None) -> None:
        """A thread that runs beside others says where on the timeline it has got to."""
        timeline = self.timeline
        op.began_ns = (
            timeline.frontier_ns if thread_ns is None else max(thread_ns, timeline.floor_ns)
        )
        if self._resume(op, None) and self.runnable:
            self.run()

    def serve(self, cpu: CpuContext) -> None:
        """Run every function queued for a CPU, oldest first, then let their callers go on."""
        runnable = self.runnable
        letters = self.mailboxes.pop(cpu)
        for op, call in letters:
            function = call.function
            runnable.append((op, run_in_host(cpu, function) if cpu.in_guest else function(cpu)))
            self.calls_served += 1
            self.timeline.serve(op, cpu)
            if line := self._behind.get(op.cpu):
                self._send_next(op.cpu, line)
            else:
                del self._in_flight[op.cpu]
        if cpu.in_guest and cpu.current is not None:
            self.ledger.entry_after_call(cpu, letters[0][0].cause, msrs_to_switch(cpu.current))
        self.run()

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

    def release_all(self, holder: int) -> None:
        for cpu in [cpu for cpu, each in self.held.items() if each == holder]:
            self.release(cpu, self.timeline.frontier_ns)

    def wake(self, op: Operation) -> None:
        self.runnable.append((op, None))

    def run(self) -> None:
        while self.runnable and self._resume(*self.runnable.popleft()):
            pass

    def ahead_of(self, op: Operation) -> Operation | None:
        """The operation whose call must return before this one's can be sent."""
        head = self._in_flight[op.cpu]
        return None if head is op else head

    def _resume(self, op: Operation, value: object) -> bool:
        """Run an operation until it waits or ends; False if it paused instead."""
        if not op.cpu.online:
            # Hotplug moves threads off a CPU.
            op.cpu = next(cpu for cpu in self._cpus if cpu.online)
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
            op.waits_for = wait
            if type(wait) is CrossCall:
                if op.cpu in self._in_flight:
                    self._behind[op.cpu].append((op, wait))
                else:
                    self._send(op, wait)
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
            if call.target.online:
                self._send(op, call)
                return
            self.wake(op)

    def _send(self, op: Operation, call: CrossCall) -> None:
        """Only the first call signals: the CPU drains its whole queue, so the rest ride along."""
        caller, target = op.cpu, call.target
        self._in_flight[caller] = op
        self.calls_sent += 1
        if caller.working_until_ns > op.began_ns:
            self.timeline.wait(op, "queue", caller, caller, caller.working_until_ns)
        if not op.xcalls:
            op.elapsed_ns += self.ledger.costs.call_ns
        op.xcalls.append(target.number)
        mailbox = self.mailboxes.get(target)
        if target.now != target.system.clock.now:
            catch_up(target)
        if op.effects is not None:
            op.effects.append(self.ledger.effect(target, mailbox is None))
        op.call_takes_ns, op.call_waits_ns = self.ledger.cross_call(
            caller, target, op.cause, mailbox is None
        )
        if mailbox is None:
            self.mailboxes[target] = [(op, call)]
            self.signal(target)
        else:
            mailbox.append((op, call))

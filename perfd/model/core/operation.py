"""An operation, and the two things that it can wait for.

An operation is a generator that runs on its caller's CPU and yields a `CrossCall` or a `Mutex`
when it has to wait. Between two yields it is atomic, like kernel code with interrupts off. At a
yield anything can happen, so Linux's retry paths are real code here.

The alternative, an async function for each operation, would send local calls through the event
loop too, and would leave their order to trio, which shuffles it. Generators leave the order to
the `Dispatcher`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from msgspec import Struct

if TYPE_CHECKING:
    from perfd.errors import Refusal
    from perfd.model.core.context import CpuContext
    from perfd.model.core.dispatch import Dispatcher
    from perfd.model.hardware.ledger import Effect

T = TypeVar("T")


class CrossCall(Struct):
    target: CpuContext
    function: Callable[[CpuContext], object]


class CallMany(CrossCall):
    """One wait for several CPUs. `target` is one that has yet to answer."""

    left: dict[CpuContext, Callable[[CpuContext], object]]


class Mutex:
    """Held across cross-calls, and handed to its waiters in the order that they came."""

    __slots__ = ("free_ns", "freed_on", "holder", "waiters")

    def __init__(self) -> None:
        self.holder: Operation | None = None
        # Most mutexes are never contended, and an empty deque takes 600 bytes.
        self.waiters: deque[Operation] | None = None
        #: On the timeline: when it was last released, and where.
        self.free_ns = 0
        self.freed_on: CpuContext | None = None

    def acquire(self, op: Operation) -> Steps[Mutex]:
        """Use as `with (yield from mutex.acquire(op)):`."""
        if self.holder is None:
            self.holder = op
        else:
            if self.waiters is None:
                self.waiters = deque()
            self.waiters.append(op)
            yield self
        self.delay(op)
        return self

    def delay(self, op: Operation) -> None:
        """Its last holder may be done in the machine's history, and not yet on the timeline."""
        if self.freed_on is not None:
            op.dispatcher.timeline.wait(op, "mutex", op.cpu, self.freed_on, self.free_ns)

    def release(self) -> None:
        op = self.holder
        assert op is not None
        self.free_ns, self.freed_on = op.began_ns + op.elapsed_ns, op.cpu
        if self.waiters:
            self.holder = self.waiters.popleft()
            self.holder.dispatcher.wake(self.holder)
        else:
            self.holder = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()


#: Waits for nothing. It marks a point in long work where the daemon may attend to other machines;
#: nothing else happens on this one meanwhile.
MAY_PAUSE = None

Steps: TypeAlias = Generator[CrossCall | Mutex | None, Any, T]


class Operation:
    __slots__ = (
        "began_ns",
        "call_takes_ns",
        "call_waits_ns",
        "cause",
        "cpu",
        "dispatcher",
        "effects",
        "elapsed_ns",
        "left_guest",
        "local_calls",
        "locks",
        "refusal",
        "result",
        "stale_ns",
        "steps",
        "waits_for",
        "xcalls",
    )

    steps: Steps[Any]
    #: Its place on the timeline, from when it is started.
    began_ns: int
    #: Of its cross-call in flight: the target's time, and its own if nothing is in the way.
    call_takes_ns: int
    call_waits_ns: int

    def __init__(self, dispatcher: Dispatcher, cpu: CpuContext, cause: str) -> None:
        self.dispatcher = dispatcher
        #: The CPU that the calling code runs on.
        self.cpu = cpu
        #: What the ledger files its disturbances under.
        self.cause = cause
        self.xcalls: list[int] = []
        #: Holds of a context's mutex.
        self.locks = 0
        #: Event functions that it ran on its own CPU.
        self.local_calls = 0
        #: If a guest had to exit for it: that CPU, and how many entries it had made by then.
        self.left_guest: tuple[CpuContext, int] | None = None
        #: An estimate of how long its caller has been held up.
        self.elapsed_ns = 0
        #: The age of the oldest count that a kernel change let it take.
        self.stale_ns = 0
        self.waits_for: CrossCall | Mutex | None = None
        self.result: Any = None
        self.refusal: Refusal | None = None
        #: What each of `xcalls` did, if somebody asked.
        self.effects: list[Effect] | None = None

    def explain(self, effects: list[Effect]) -> None:
        """Called at its end, if `effects` were kept."""

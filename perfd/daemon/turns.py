"""How tasks take turns: waking one from code that cannot await, and how long it may then work."""

from collections.abc import Callable
from time import perf_counter

import trio
from trio.lowlevel import Abort, Task


class Doorbell:
    """Like a `trio.Event` that resets itself, without allocating one for each ring."""

    __slots__ = ("_rung", "_sleeper")

    def __init__(self) -> None:
        self._rung = False
        self._sleeper: Task | None = None

    def ring(self) -> None:
        if self._sleeper is None:
            self._rung = True
        else:
            trio.lowlevel.reschedule(self._sleeper)
            self._sleeper = None

    async def wait(self) -> None:
        if self._rung:
            await trio.lowlevel.checkpoint()
            self._rung = False
        else:
            self._sleeper = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._abort)

    def _abort(self, _: object) -> Abort:
        self._sleeper = None
        return Abort.SUCCEEDED


SLICE_SECONDS = 0.002
_OVERRUN_SECONDS = 0.005
PASSES_SAT_OUT = 6
_TURNS_PER_PASS = 32


class TimeSlice:
    """A task calls `begin` when it wakes, and works until `expired`."""

    __slots__ = ("_deadline", "_turns")

    def __init__(self) -> None:
        self._deadline = 0.0
        self._turns = trio.Semaphore(_TURNS_PER_PASS)

    def begin(self) -> None:
        self._deadline = perf_counter() + SLICE_SECONDS

    def expired(self) -> bool:
        return perf_counter() > self._deadline

    def passes_owed(self) -> int:
        """How many passes to sit out: 0, unless a long step has kept the others waiting."""
        return PASSES_SAT_OUT if perf_counter() > self._deadline + _OVERRUN_SECONDS else 0

    async def sit_out(self, passes: int) -> None:
        """Long enough for others' calls to end, so that none waits for two long steps of ours."""
        for _ in range(passes):
            await trio.lowlevel.checkpoint()

    async def take_turn(self) -> None:
        """For work that thousands of tasks may come to at once: only a few go on in each pass."""
        async with self._turns:
            pass


class Leftovers:
    """One task that takes up what any connection had to leave.

    With one for each, a full garbage collection of an idle daemon would take twice as long.
    """

    def __init__(self) -> None:
        self._doorbell = Doorbell()
        self._passes_owed: dict[Callable[[], None], int] = {}

    def add(self, work: Callable[[], None], passes: int = 0) -> None:
        """Call it once in the next pass, or after sitting out so many. It must not raise."""
        self._passes_owed[work] = max(passes, self._passes_owed.get(work, 0))
        self._doorbell.ring()

    async def run(self) -> None:
        while True:
            await self._doorbell.wait()
            self._pass()

    def _pass(self) -> None:
        due, self._passes_owed = self._passes_owed, {}
        for work, passes in due.items():
            if passes:
                self.add(work, passes - 1)
            else:
                work()

"""The CPUs that a program's own threads occupy, beyond the visits that the ledger counts.

Only a move, or a pinned thread's call after a pause, is a visit. A thread that never pauses, is
counted, or may use several CPUs would otherwise live on an isolated one for free.
"""

from perfd.studies.program.stretches import PAUSE_NS, Stretches

#: A thread that is on a CPU for this long did not just go there to make its calls.
_STAY_NS = 4 * PAUSE_NS


class Presence:
    def __init__(self) -> None:
        #: Where a thread went on calling, with no visit to pay for it.
        self.lived_on: set[int] = set()
        #: Where a thread remained, whether or not it called.
        self.stayed_on: set[int] = set()
        self._visited: set[int] = set()
        self._called_from: set[int] = set()
        self._since_a_visit = Stretches()
        #: Each task's CPU, and when it came.
        self._arrivals: dict[str, tuple[int, int]] = {}

    @property
    def only_visited(self) -> set[int]:
        """Where a thread went for something other than perf."""
        return self._visited - self._called_from

    def visits(self, task: str, cpu: int, now: int) -> None:
        self._visited.add(cpu)
        self._since_a_visit.pop(cpu, None)
        if self._arrivals.setdefault(task, (cpu, now))[0] != cpu:
            self.leaves(task, now)
            self._arrivals[task] = cpu, now

    def calls(self, cpu: int, now: int) -> None:
        self._called_from.add(cpu)
        if self._since_a_visit.keeps_on(cpu, now):
            self.lived_on.add(cpu)

    def leaves(self, task: str, now: int) -> None:
        cpu, since_ns = self._arrivals.pop(task, (0, now))
        if now - since_ns >= _STAY_NS:
            self.stayed_on.add(cpu)

    def all_leave(self, now: int) -> None:
        for task in list(self._arrivals):
            self.leaves(task, now)

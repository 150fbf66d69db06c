"""The one record of who was disturbed, and why. Statistics and reports are views of it."""

from collections import defaultdict
from collections.abc import Iterator

from perfd.hardware.cpu import Cpu

FIGURES = ("xcalls", "ipis", "wakeups", "avoided", "locks", "timers", "overflows", "exits")


class Tally:
    """What one cause did to one CPU."""

    __slots__ = FIGURES

    def __init__(self) -> None:
        self.xcalls = self.ipis = self.wakeups = self.avoided = self.locks = 0
        self.timers = self.overflows = self.exits = 0


class Ledger:
    """Totals by cause and CPU, so its size does not grow with the length of a run."""

    def __init__(self) -> None:
        self._tallies: defaultdict[str, defaultdict[int, Tally]] = defaultdict(
            lambda: defaultdict(Tally)
        )

    def cross_call(self, target: Cpu, cause: str, *, signalled: bool) -> None:
        """Record a queued call. Only one that found the queue empty has `signalled` the target."""
        tally = self._tallies[cause][target.number]
        tally.xcalls += 1
        if signalled:
            tally.ipis += 1
            tally.wakeups += not target.busy
            tally.exits += target.in_guest

    def avoided(self, spared: Cpu, cause: str) -> None:
        self._tallies[cause][spared.number].avoided += 1

    def locks(self, holder: Cpu, cause: str, count: int) -> None:
        self._tallies[cause][holder.number].locks += count

    def rotation_timer(self, cpu: Cpu, count: int) -> None:
        tally = self._tallies["rotation"][cpu.number]
        tally.timers += count
        tally.exits += count * cpu.in_guest

    def overflow_interrupts(self, cpu: Cpu, count: int) -> None:
        tally = self._tallies["overflow"][cpu.number]
        tally.overflows += count
        tally.exits += count * cpu.in_guest

    def entries(self) -> Iterator[tuple[int, str, Tally]]:
        """Each (CPU number, cause, tally), in no particular order."""
        for cause, by_cpu in self._tallies.items():
            for number, tally in by_cpu.items():
                yield number, cause, tally

    def reset(self) -> None:
        self._tallies.clear()

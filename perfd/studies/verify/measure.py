"""Counting and timing the operations on the running kernel."""

import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from perfd.errors import BadInput
from perfd.programs.abi import Architecture
from perfd.studies.verify.interrupts import rise
from perfd.studies.verify.linux import LinuxKernel
from perfd.studies.verify.operations import WINDOW_NS, Action, Counted, Operation
from perfd.studies.verify.placement import SLEEP, SPIN, give_way, pinned_to, process_on

ROUNDS = 21


@dataclass(frozen=True)
class Measurement:
    """All are for one repeat of an operation."""

    interrupts: float
    time_ns: float
    #: How many of the interrupts come in the same time without it, if that was measured.
    background: float = 0


@contextmanager
def busy_target(
    numbers: Architecture, caller: int, target: int, *, gives_way: bool
) -> Iterator[LinuxKernel]:
    """An idle CPU that polls is told of a call without an interrupt, so the target spins."""
    with (
        process_on(target, SLEEP) as sleeper,
        process_on(target, SPIN) as spinner,
        pinned_to(caller),
    ):
        if gives_way:
            give_way(spinner.pid)
        kernel = LinuxKernel(numbers, caller, target, sleeper)
        try:
            yield kernel
        finally:
            kernel.close_all()


def measure(
    operations: Sequence[Operation], numbers: Architecture, caller: int, target: int, count: int
) -> dict[str, Measurement]:
    """Measure each operation, by name. Those that need what this host lacks are left out."""
    measured = {}
    # A visitor that is left to wait for a tick sends no IPI, so the spinner gives way to those.
    for visits in (False, True):
        with busy_target(numbers, caller, target, gives_way=visits) as kernel:
            rounds = _take_turns(
                [each for each in operations if each.visits == visits], kernel, count
            )
        for operation, samples in rounds.items():
            measured[operation.name] = typical(samples, noise_adds=not visits)
    return measured


def typical(samples: Sequence[Measurement], *, noise_adds: bool = True) -> Measurement:
    """The median time, and the lower quartile of the interrupts unless noise goes both ways.

    Other work mostly adds interrupts. But now and then a call shares one with another's, so the
    minimum would be too low.
    """

    def pick(counts: Iterable[float]) -> float:
        return sorted(counts)[len(samples) // (4 if noise_adds else 2)]

    return Measurement(
        pick(each.interrupts for each in samples) - pick(each.background for each in samples),
        statistics.median(each.time_ns for each in samples),
    )


def _take_turns(
    operations: Sequence[Operation], kernel: LinuxKernel, count: int
) -> dict[Operation, list[Measurement]]:
    """Run a round of each operation in turn, so that a burst of noise spoils few of any one."""
    rounds: dict[Operation, list[Measurement]] = {each: [] for each in operations}
    for _ in range(ROUNDS):
        for operation in list(rounds):
            try:
                rounds[operation].append(_measure_round(operation, kernel, count))
            except BadInput:
                if operation.needs is None:
                    raise
                del rounds[operation]
            finally:
                kernel.close_all()
    return rounds


def _measure_round(operation: Operation, kernel: LinuxKernel, count: int) -> Measurement:
    count = min(count, operation.repeats_max or count)
    during = _repeat(operation.prepare(kernel), count, kernel, operation.counted)
    if not operation.samples:
        return during
    # The tick is in the same row, and a wait is never exactly as long as it should be.
    kernel.close_all()
    after = _repeat(lambda: kernel.wait(WINDOW_NS), 1, kernel, operation.counted)
    with_it, without = (each.interrupts * WINDOW_NS / each.time_ns for each in (during, after))
    return Measurement(with_it, during.time_ns, without)


def _repeat(action: Action, count: int, kernel: LinuxKernel, counted: Counted) -> Measurement:
    before = kernel.count(counted)
    started_ns = time.perf_counter_ns()
    for _ in range(count):
        action()
    elapsed_ns = time.perf_counter_ns() - started_ns
    return Measurement(rise(before, kernel.count(counted)) / count, elapsed_ns / count)

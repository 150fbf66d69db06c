"""Predicted beside measured."""

import platform
from dataclasses import dataclass

from perfd.studies.verify.abi import native_abi
from perfd.studies.verify.measure import ROUNDS, measure
from perfd.studies.verify.operations import OPERATIONS
from perfd.studies.verify.placement import choose_cpus
from perfd.studies.verify.predict import predict

TOLERANCE = 0.1


@dataclass(frozen=True)
class Comparison:
    """The target's interrupts, and the caller's time, for one repeat of an operation."""

    name: str
    title: str
    predicted: float
    measured: float
    time_ns: float
    known_difference: str | None

    @property
    def agrees(self) -> bool:
        return self.predicted - TOLERANCE <= self.measured <= self.predicted + TOLERANCE


@dataclass(frozen=True)
class Verification:
    kernel: str
    architecture: str
    caller: int
    target: int
    count: int
    rounds: int
    operations: list[Comparison]

    @property
    def agrees(self) -> bool:
        return all(operation.agrees for operation in self.operations)


def compare_with_kernel(caller: int | None, target: int | None, count: int) -> Verification:
    """Raises `BadInput`, with the cause and the remedy, where it cannot run."""
    numbers = native_abi()
    caller, target = choose_cpus(caller, target)
    measurements = measure(OPERATIONS, numbers, caller, target, count)
    comparisons = [
        Comparison(
            each.name,
            each.title,
            predict(each),
            measured.interrupts,
            measured.time_ns,
            each.known_difference,
        )
        for each, measured in zip(OPERATIONS, measurements, strict=True)
    ]
    return Verification(
        platform.release(), platform.machine(), caller, target, count, ROUNDS, comparisons
    )

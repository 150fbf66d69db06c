"""The rules that several of a soak's parts hold the daemon to, and how a leak is found.

A leak is told from noise by its slope, since an allowance hides any leak that is slow enough. So a
run is cut into fifths, the first is left for warming up, and each of the others is taken at its
lowest. Bursts do not move those floors, and a cache that fills moves only one step between them. A
leak raises every step, and the longer the run, the slower the leak that clears the noise.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from perfd_client.soak.tally import Tally, XCalls

_PARTS = 5
SAMPLES_MIN = 2 * _PARTS
_SAMPLES_MAX = 4096


class Sample(NamedTuple):
    value: int
    requests: int


class Trend:
    def __init__(self, from_requests: int = 0) -> None:
        self._from_requests = from_requests
        self._samples: list[Sample] = []

    def add(self, value: int, requests: int) -> None:
        if requests >= self._from_requests:
            self._samples.append(Sample(value, requests))
        if len(self._samples) == _SAMPLES_MAX:
            self._samples = list(map(min, self._samples[::2], self._samples[1::2]))

    def floors(self) -> list[Sample]:
        """Empty until there is enough to judge."""
        if len(self._samples) < SAMPLES_MIN:
            return []
        first, last = self._samples[0].requests, self._samples[-1].requests
        parts: list[list[Sample]] = [[] for _ in range(_PARTS)]
        for sample in self._samples:
            parts[(sample.requests - first) * _PARTS // (last - first + 1)].append(sample)
        return list(map(min, parts[1:])) if all(parts) else []

    def least_step(self) -> int | None:
        return min((b.value - a.value for a, b in pairwise(self.floors())), default=None)

    def per_million_requests(self) -> float | None:
        if not (floors := self.floors()):
            return None
        first, last = floors[0], floors[-1]
        return 1e6 * (last.value - first.value) / (last.requests - first.requests)


# By how much each step of a trend may rise without being a leak: what the actors hold varies, and
# so do the allocator's pools.
_NOISE = {"blocks": 1000, "bytes of RSS": 4 * 2**20}


class CheckFailed(Exception):
    def __init__(self, check: str, detail: str) -> None:
        super().__init__(f"{check}: {detail}")
        self.check = check
        self.detail = detail


class Checks:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally

    def require(self, check: str, holds: bool, otherwise: str) -> None:
        self._tally.count("checks", check)
        if not holds:
            raise CheckFailed(check, otherwise)

    def equal(self, check: str, what: str, found: object, expected: object) -> None:
        self.require(check, found == expected, f"{what}: found {found}, and expected {expected}")

    def counts(self, event: str, value: int, rate: int, running_ns: int) -> None:
        self.equal("counts", f"{event}, at {rate} for {running_ns} ns", value, rate * running_ns)

    def invariants(self, violations: Sequence[str]) -> None:
        self.require("invariants", not violations, "; ".join(violations[:3]))

    def ledger(self, filed: XCalls, heard: XCalls, unheard: XCalls) -> None:
        for key in sorted({*filed, *heard}):
            cpu, cause = key
            self.require(
                "ledger",
                heard[key] <= filed[key] <= heard[key] + unheard[key],
                f"the ledger gained {filed[key]} cross-calls to CPU {cpu} for {cause}, but replies "
                f"listed {heard[key]}, and unread ones could add {unheard[key]}",
            )

    def leaks(self, found: Mapping[str, int], expected: Mapping[str, int]) -> None:
        wrong = [
            f"{found[kind]} {kind}, where {count} are in use"
            for kind, count in expected.items()
            if found[kind] != count
        ]
        self.require("leaks", not wrong, "there are " + "; ".join(wrong))

    def memory(self, trend: Trend, unit: str, room: int = 0) -> None:
        """`room` is for what is bounded, but fills in with use."""
        if (step := trend.least_step()) is not None:
            floors = ", ".join(f"{floor.value:,}" for floor in trend.floors())
            self.require(
                "memory",
                step <= _NOISE[unit] + room,
                f"it keeps growing, by {trend.per_million_requests():,.0f} {unit} in a million "
                f"requests: {floors}",
            )

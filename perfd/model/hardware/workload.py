"""How fast things happen on a CPU while a task runs there."""

from collections.abc import Mapping
from typing import NamedTuple

from perfd.model.hardware.clock import MILLISECOND

#: Signal, such as `instructions` → occurrences per millisecond of wall time in (user, kernel) mode.
#: Whole numbers, so that every 4 ms rotation sees the same count and cycles can be skipped exactly.
Rates = Mapping[str, tuple[int, int]]

NOTHING = (0, 0)
IDLE: Rates = {}
#: A workload that has this signal is only assumed, so what it leaves out is guessed, and is not 0.
OTHER_EVENTS = "other events"


class Workload(NamedTuple):
    host: Rates
    guest: Rates


def per_millisecond(per_nanosecond: float) -> int:
    return round(per_nanosecond * MILLISECOND)


def occurrences(rate: int, start_ns: int, end_ns: int) -> int:
    """Rounded so that the counts of adjacent spans add up to the count of their union."""
    return rate * end_ns // MILLISECOND - rate * start_ns // MILLISECOND


# Assumed: a 2.5 GHz core at 1.2 instructions a cycle, a fifth of it in the kernel.
_TYPICAL: Rates = {
    "cycles": (2_000_000, 500_000),
    "ref-cycles": (1_680_000, 420_000),
    "instructions": (2_500_000, 500_000),
    "branches": (500_000, 100_000),
    "branch-misses": (5_000, 1_000),
    "branch-loads": (500_000, 100_000),
    "branch-load-misses": (5_000, 1_000),
    "cache-references": (20_000, 5_000),
    "cache-misses": (2_000, 500),
    "L1-dcache-loads": (700_000, 150_000),
    "L1-dcache-load-misses": (25_000, 8_000),
    "LLC-loads": (12_000, 3_000),
    "LLC-load-misses": (1_200, 300),
    "page-faults": (1, 0),
}
# Assumed, in timebase ticks: 512,000 make a millisecond.
_NESTED: Rates = {
    "l1_to_l2_lat": (0, 384),
    "l2_to_l1_lat": (0, 256),
    "l2_runtime_agg": (0, 511_360),
}
TYPICAL_WORKLOAD = Workload(host=_TYPICAL, guest={**_TYPICAL, **_NESTED})
# The rest of perf's generic events, which count nothing on a core-only machine.
_OTHER_GENERIC: Rates = {
    OTHER_EVENTS: (4_000, 1_000),
    "bus-cycles": (20_000, 5_000),
    "stalled-cycles-frontend": (400_000, 150_000),
    "stalled-cycles-backend": (900_000, 200_000),
    "L1-dcache-stores": (300_000, 80_000),
    "L1-dcache-prefetches": (10_000, 2_000),
    "L1-icache-loads": (600_000, 150_000),
    "L1-icache-load-misses": (6_000, 4_000),
    "LLC-stores": (4_000, 1_000),
    "LLC-store-misses": (400, 100),
    "dTLB-loads": (700_000, 150_000),
    "dTLB-load-misses": (700, 300),
    "dTLB-store-misses": (150, 50),
    "iTLB-loads": (6_000, 2_000),
    "iTLB-load-misses": (150, 50),
    "node-loads": (1_000, 250),
    "node-load-misses": (200, 50),
    "node-stores": (320, 80),
    "node-store-misses": (80, 20),
}
REAL_WORKLOAD = Workload(*({**side, **_OTHER_GENERIC} for side in TYPICAL_WORKLOAD))

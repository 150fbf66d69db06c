"""A stock kernel's tracepoints, and what each costs to turn on. tests/oracle/ measures that.

A line of an architecture's file has a system, a number of patches, and the tracepoints with both.
"""

import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from perfd.model.hardware.generic import TRACEPOINT_IDS

FOLDER = Path(__file__).parent


class StockTracepoint(NamedTuple):
    name: str
    #: One for its static key. On x86 also one for its trampoline, and each place that calls it.
    patches: int


def id_of(name: str) -> int:
    """It follows from the name, so that stored calls keep their meaning when the lists change."""
    if name == "sched:sched_switch":
        return TRACEPOINT_IDS.start
    return TRACEPOINT_IDS[zlib.crc32(name.encode()) % len(TRACEPOINT_IDS)]


@cache
def stock_tracepoints(architecture: str) -> Mapping[int, StockTracepoint]:
    """By id."""
    lines = (FOLDER / f"{architecture}.txt").read_text("ascii").splitlines()
    return {
        id_of(f"{system}:{name}"): StockTracepoint(f"{system}:{name}", int(patches))
        for system, patches, *names in map(str.split, lines)
        for name in names
    }

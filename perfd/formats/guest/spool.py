"""A trace's steps, kept compressed, since a pipe is read once and each policy replays it all."""

import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Any

from msgspec import Struct, msgpack

from perfd.formats.guest.model import Loop, Step

#: At least this many of the latest records can still be changed.
_BLOCK = 4096


class Record(Struct, array_like=True):
    vcpu: int
    cpu: int
    line: int
    #: None for the exit of a PMI, which the overflow will make.
    action: str | None
    arguments: dict[str, Any]
    #: The counters that overflowed just before, and those of them that the trace had not set up.
    overflowed: int = 0
    unseen: int = 0


class Spool:
    def __init__(self) -> None:
        self.length = 0
        #: Each CPU of the trace → the machine's.
        self.cpus: dict[int, int] = {}
        self._blocks: list[bytes] = []
        self._recent: list[Record] = []

    def add(self, record: Record) -> None:
        self.length += 1
        self.cpus[record.cpu] = record.cpu
        self._recent.append(record)
        if len(self._recent) == 2 * _BLOCK:
            self._blocks.append(zlib.compress(msgpack.encode(self._recent[:_BLOCK]), 1))
            del self._recent[:_BLOCK]

    def can_change(self, record: Record) -> bool:
        return record.line >= self._recent[0].line

    def __iter__(self) -> Iterator[Loop]:
        earlier = (msgpack.decode(zlib.decompress(b), type=list[Record]) for b in self._blocks)
        for record in chain(chain.from_iterable(earlier), self._recent):
            steps = [Step("migrate", {"cpu": self.cpus[record.cpu]}, record.line)]
            if record.overflowed:
                overflow = {"counters": record.overflowed, "unseen": record.unseen}
                steps.append(Step("overflow", overflow, record.line))
            if record.action:
                steps.append(Step(record.action, record.arguments, record.line))
            yield Loop(1, steps, (record.vcpu,))

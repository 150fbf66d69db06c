"""A trace's steps, kept compressed, since a pipe is read once and each policy replays it all."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

from perfd.formats.guest.model import Loop, Step

_LAYOUT = struct.Struct("<BHHIQQQQ")
#: At least this many of the latest records can still be changed.
_BLOCK = 4096
INSTRUCTION, FAST = 1, 2


class Kind(IntEnum):
    READ = auto()
    WRITE = auto()
    RDPMC = auto()
    #: An access to an MSR that is not the PMU's, and an exit for anything else.
    TRAP = auto()
    EXIT = auto()
    #: The exit of a PMI, which the overflow will make.
    NOTHING = auto()


@dataclass(slots=True)
class Record:
    kind: Kind
    vcpu: int
    cpu: int
    line: int
    #: The MSR, or RDPMC's index.
    number: int = 0
    #: What was written; or of a trap or an exit, `INSTRUCTION` and `FAST`.
    value: int = 0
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
            self._blocks.append(zlib.compress(_packed(self._recent[:_BLOCK]), 1))
            del self._recent[:_BLOCK]

    def can_change(self, record: Record) -> bool:
        return record.line >= self._recent[0].line

    def __iter__(self) -> Iterator[Loop]:
        for block in self._blocks:
            yield from self._loops(zlib.decompress(block))
        yield from self._loops(_packed(self._recent))

    def _loops(self, block: bytes) -> Iterator[Loop]:
        for kind, vcpu, cpu, number, value, overflowed, unseen, line in _LAYOUT.iter_unpack(block):
            steps = [Step("migrate", {"cpu": self.cpus[cpu]}, line)]
            if overflowed:
                steps.append(Step("overflow", {"counters": overflowed, "unseen": unseen}, line))
            match kind:
                case Kind.READ:
                    steps.append(Step("rdmsr", {"msr": number}, line))
                case Kind.WRITE:
                    steps.append(Step("wrmsr", {"msr": number, "value": value}, line))
                case Kind.RDPMC:
                    steps.append(Step("rdpmc", {"index": number}, line))
                case Kind.TRAP | Kind.EXIT:
                    how = {"instruction": bool(value & INSTRUCTION), "fast": bool(value & FAST)}
                    steps.append(Step("trap" if kind == Kind.TRAP else "exit", how, line))
            yield Loop(1, steps, (vcpu,))


def _packed(records: list[Record]) -> bytes:
    return b"".join(
        _LAYOUT.pack(r.kind, r.vcpu, r.cpu, r.number, r.value, r.overflowed, r.unseen, r.line)
        for r in records
    )

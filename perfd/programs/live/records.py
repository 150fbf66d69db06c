"""From a record in a host's ring to the one that the modelled machine would have written."""

import struct
from typing import NamedTuple

from perfd.programs.abi import Sample
from perfd.programs.process import OpenEvent

HEADER = struct.Struct("IHH")
MMAP, LOST, COMM, EXIT, FORK, SAMPLE, MMAP2, SWITCH = 1, 2, 3, 4, 7, 9, 10, 14
SIDE_BAND = (MMAP, COMM, EXIT, FORK, MMAP2)
_SWITCH_OUT, _EXACT_IP, _BRANCH_HW_INDEX, _SIZE_MAX = 1 << 13, 1 << 14, 1 << 17, 2**16 - 8
#: Every sample of the host's begins with these, and its other records end with three of them.
_ALWAYS = Sample.IDENTIFIER | Sample.IP | Sample.TID | Sample.TIME | Sample.ADDR
_START, _END = struct.Struct("8x5Q"), struct.Struct("3Q")
_PASSED_ON = (
    Sample.PERIOD | Sample.CALLCHAIN | Sample.RAW | Sample.REGS_USER | Sample.STACK_USER
    | Sample.WEIGHT | Sample.WEIGHT_STRUCT | Sample.DATA_SRC | Sample.TRANSACTION | Sample.REGS_INTR
)  # fmt: skip
#: The last fields of a sample. Each is a word of zeros.
_UNKNOWN = (
    Sample.PHYS_ADDR | Sample.CGROUP | Sample.DATA_PAGE_SIZE | Sample.CODE_PAGE_SIZE | Sample.AUX
)


class Origin(NamedTuple):
    time_ns: int
    #: The pid, and above it the tid.
    task: int
    #: On the host, the id of the event. On the machine, the CPU.
    place: int


def asked_of_the_host(sample_type: int) -> int:
    return sample_type & _PASSED_ON | _ALWAYS


def kind_of(record: bytes) -> int:
    return int(HEADER.unpack_from(record)[0])


def origin_of(record: bytes) -> Origin:
    if kind_of(record) == SAMPLE:
        id_, _, task, time_ns, _ = _START.unpack_from(record)
    else:
        task, time_ns, id_ = _END.unpack(record[-_END.size :])
    return Origin(time_ns, task, id_)


def number_lost(record: bytes) -> int:
    return int.from_bytes(record[16:24], "little")


def sample(record: bytes, event: OpenEvent, origin: Origin, period: int, reading: bytes) -> bytes:
    """`period` is 0 to keep the host's."""
    attr, rest = event.attr, record[_START.size :]
    _, ip, _, _, address = _START.unpack_from(record)
    if attr.sample_type & Sample.PERIOD:
        period, rest = period or int.from_bytes(rest[:8], "little"), rest[8:]
    if attr.has_branch_stack:
        at = (
            8 + 8 * int.from_bytes(rest[:8], "little") if attr.sample_type & Sample.CALLCHAIN else 0
        )
        if attr.sample_type & Sample.RAW:
            at += 4 + int.from_bytes(rest[at : at + 4], "little")
        rest = (
            rest[:at] + bytes(16 if attr.branch_sample_type & _BRANCH_HW_INDEX else 8) + rest[at:]
        )
    start = _fields(
        attr.sample_type,
        (Sample.IDENTIFIER, event.id),
        (Sample.IP, ip),
        (Sample.TID, origin.task),
        (Sample.TIME, origin.time_ns),
        (Sample.ADDR, address),
        (Sample.ID, event.id),
        (Sample.STREAM_ID, event.id),
        (Sample.CPU, origin.place),
        (Sample.PERIOD, period),
    )
    misc = HEADER.unpack_from(record)[1] | _EXACT_IP * bool(attr.precise_ip)
    zeros = bytes(8 * (attr.sample_type & _UNKNOWN).bit_count())
    return _record(SAMPLE, misc, start + reading + rest + zeros)


def side_band(record: bytes, event: OpenEvent, origin: Origin) -> bytes:
    (kind, misc, _), body = HEADER.unpack_from(record), record[HEADER.size : -_END.size]
    if kind in (FORK, EXIT):
        body = body[:-8] + struct.pack("Q", origin.time_ns)
    return _record(kind, misc, body + _identity(event, origin))


def switch(event: OpenEvent, origin: Origin, *, is_out: bool) -> bytes:
    return _record(SWITCH, _SWITCH_OUT * is_out, _identity(event, origin))


def lost(count: int, event: OpenEvent, origin: Origin) -> bytes:
    return _record(LOST, 0, struct.pack("2Q", event.id, count) + _identity(event, origin))


def _identity(event: OpenEvent, origin: Origin) -> bytes:
    return _fields(
        event.attr.sample_type * event.attr.sample_id_all,
        (Sample.TID, origin.task),
        (Sample.TIME, origin.time_ns),
        (Sample.ID, event.id),
        (Sample.STREAM_ID, event.id),
        (Sample.CPU, origin.place),
        (Sample.IDENTIFIER, event.id),
    )


def _fields(wanted: int, *fields: tuple[int, int]) -> bytes:
    words = [word for bit, word in fields if wanted & bit]
    return struct.pack(f"{len(words)}Q", *words)


def _record(kind: int, misc: int, body: bytes) -> bytes:
    """Nothing, if it is too large for its header."""
    size = HEADER.size + len(body)
    return HEADER.pack(kind, misc, size) + body if size <= _SIZE_MAX else b""

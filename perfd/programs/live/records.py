"""From a record in a host's ring to the one that the modelled machine would have written.

Where the host gives none, one is first made in its form.
"""

import mmap
import struct
from typing import NamedTuple

from perfd.programs.abi import EventAttr, Sample, Type
from perfd.programs.process import OpenEvent, Thread
from perfd.programs.rings import RAW_BYTES

HEADER = struct.Struct("IHH")
MMAP, LOST, COMM, EXIT, FORK, SAMPLE, MMAP2, SWITCH = 1, 2, 3, 4, 7, 9, 10, 14
SIDE_BAND = (MMAP, COMM, EXIT, FORK, MMAP2)
_SWITCH_OUT, _EXACT_IP, _BRANCH_HW_INDEX, _SIZE_MAX = 1 << 13, 1 << 14, 1 << 17, 2**16 - 8
_KERNEL, _USER, _MMAP_DATA, _COMM_EXEC = 1, 2, 1 << 13, 1 << 13
_PROTECTIONS = {b"r": mmap.PROT_READ, b"w": mmap.PROT_WRITE, b"x": mmap.PROT_EXEC}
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


def task_of(thread: Thread) -> int:
    return (thread.pid or 0) << 32 | thread.tgid


def blank(attr: EventAttr, *, is_kernel: bool) -> bytes:
    """A sample with no address, call chain, registers or stack. Each of those is a word of 0."""
    size = RAW_BYTES + 4 if attr.type == Type.TRACEPOINT else 4
    raw = struct.pack(f"I{size}x", size) if attr.sample_type & Sample.RAW else b""
    words = (attr.sample_type & _PASSED_ON & ~Sample.RAW).bit_count()
    before = (attr.sample_type & (Sample.PERIOD | Sample.CALLCHAIN)).bit_count()
    body = bytes(_START.size - HEADER.size + 8 * before) + raw + bytes(8 * (words - before))
    return _record(SAMPLE, _KERNEL if is_kernel else _USER, body)


def life(kind: int, subject: Thread, parent: Thread) -> bytes:
    """Of a fork or an exit."""
    ids = struct.pack("4I8x", subject.tgid, parent.tgid, subject.pid, parent.pid)
    return _record(kind, 0, ids + bytes(_END.size))


def comm(thread: Thread, name: bytes, *, is_exec: bool) -> bytes:
    return _named(COMM, _COMM_EXEC * is_exec, struct.pack("Q", task_of(thread)), name)


def mapping(thread: Thread, line: bytes, attr: EventAttr) -> bytes:
    """From a line of /proc/PID/maps. Nothing, if the event asks for none of its kind."""
    span, rights, offset, device, inode, *name = line.split(maxsplit=5)
    is_data = b"x" not in rights
    if not (attr.mmap_data if is_data else attr.mmap or attr.mmap2):
        return b""
    start, end, major, minor = (int(n, 16) for n in (*span.split(b"-"), *device.split(b":")))
    body = struct.pack("4Q", task_of(thread), start, end - start, int(offset, 16))
    if attr.mmap2:
        protection = sum(bit for letter, bit in _PROTECTIONS.items() if letter in rights)
        flags = mmap.MAP_SHARED if b"s" in rights else mmap.MAP_PRIVATE
        body += struct.pack("2IQ8x2I", major, minor, int(inode), protection, flags)
    kind = MMAP2 if attr.mmap2 else MMAP
    return _named(kind, _USER | _MMAP_DATA * is_data, body, name[0] if name else b"//anon")


def _named(kind: int, misc: int, body: bytes, name: bytes) -> bytes:
    return _record(kind, misc, body + name + bytes(8 - len(name) % 8 + _END.size))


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

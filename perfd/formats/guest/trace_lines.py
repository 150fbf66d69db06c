"""One line of a kernel trace, as tracefs, `trace-cmd report` or `perf script` prints it."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from perfd.model.hardware.cpulist import CPUS_MAX

LINE_LENGTH_MAX = 1024
#: How each binary file begins, and what prints it as text.
BINARY_FORMS = {b"\x17\x08Dtracing": "trace-cmd report", b"PERFILE2": "perf script"}

# A thread's name may hold anything, so a line is found by what follows the name.
_THREAD_AND_CPU = (
    r"(?<!\d)(?P<thread>\d{1,10})\s+(?:\([\s\d-]{1,12}\)\s+)?"
    # The latency format has the flags joined to the CPU.
    r"(?:\[(?P<cpu>\d{1,5})\]\s+(?:[\w.]{4,6}\s+)?|(?P<joined_cpu>\d{1,5})[a-zA-Z.][\w.]{3,5}\s+)"
)
_TIME = r"(?:\d{1,20}(?:[.,]\d{1,9})?(?:us)?[ +!#*@$]?:\s+(?:\(\+\d+\)\s+)?)?"
_EVENT = re.compile(rf"{_THREAD_AND_CPU}{_TIME}(?:\w+:)?(?P<event>\w+):\s")
_BARE_EVENT = re.compile(r"\s*(?:kvm:)?(?P<event>kvm_\w+):\s")
_ACCESS = re.compile(
    r"\s*msr_(read|write)\s+([0-9a-f]{1,8})\s+=\s+0x([0-9a-f]{1,16})(\s+\(#GP\))?\s*$", re.I
)
_NUMBER = r"(0x[0-9a-f]{1,16}|0|[1-9]\d{0,19})(?:\s+\(\d+\))?"
_RAW_ACCESS = re.compile(
    rf"\s*write={_NUMBER}\s+ecx={_NUMBER}\s+data={_NUMBER}\s+exception={_NUMBER}\s*$"
)
_REASON = re.compile(r"\breason\s+(?:EXIT_)?(\S+)")
_LOST = re.compile(r"\[(?:LOST (?:(\d{1,20}) )?EVENTS|(?:(\d{1,20}) )?EVENTS DROPPED)\]")
_OVERWRITTEN = re.compile(r"#\s+entries-in-buffer/entries-written:\s+(\d{1,20})/(\d{1,20})")
_HEADING = re.compile(r"\s*(#|$|cpus=\d+|version = \d+|CPU \d+ is empty)")
_PROGRAM_KEY = re.compile(r"""[\s{\[-]*["']?(steps|machine|vcpus?|on_pmi)["']?\s*:""")


class Access(NamedTuple):
    #: Both are None in a trace that was printed without them.
    thread: int | None
    cpu: int | None
    is_write: bool
    msr: int
    value: int
    faulted: bool


class Exit(NamedTuple):
    thread: int | None
    cpu: int | None
    reason: str


class Lost(NamedTuple):
    #: None if the kernel did not count them.
    events: int | None


#: The other kinds of line.
Other = Literal["heading", "other event", "unreadable"]


def parse_line(line: str) -> Access | Exit | Lost | Other:
    if len(line) > LINE_LENGTH_MAX:
        return "unreadable"
    if _HEADING.match(line):
        counts = _OVERWRITTEN.match(line)
        overwritten = int(counts[2]) - int(counts[1]) if counts else 0
        return Lost(overwritten) if overwritten > 0 else "heading"
    thread = cpu = None
    if found := _EVENT.search(line):
        thread, cpu = int(found["thread"]), int(found["cpu"] or found["joined_cpu"])
        if cpu >= CPUS_MAX:
            return "unreadable"
    elif lost := _LOST.search(line):
        return Lost(int(number) if (number := lost[1] or lost[2]) else None)
    elif not (found := _BARE_EVENT.match(line)):
        return "unreadable"
    if found["event"] == "kvm_msr":
        return _access(thread, cpu, line[found.end() :])
    if found["event"] == "kvm_exit" and (reason := _REASON.search(line, found.end())):
        return Exit(thread, cpu, reason[1].upper())
    return "other event"


def _access(thread: int | None, cpu: int | None, text: str) -> Access | Other:
    if found := _ACCESS.match(text):
        is_write = found[1].lower() == "write"
        return Access(thread, cpu, is_write, int(found[2], 16), int(found[3], 16), bool(found[4]))
    if found := _RAW_ACCESS.match(text):
        write, msr, value, fault = (int(each, 0) for each in found.groups())
        if msr < 2**32 and value < 2**64:
            return Access(thread, cpu, bool(write), msr, value, bool(fault))
    return "unreadable"


def is_trace(first_lines: Sequence[str]) -> bool:
    """A program may quote a trace, but no trace has a program's keys."""
    return not any(map(_PROGRAM_KEY.match, first_lines)) and any(
        line.startswith(("# tracer:", "cpus=")) or parse_line(line) not in ("heading", "unreadable")
        for line in first_lines
    )

"""The arguments of the calls that a replay follows, from strace's text."""

import ctypes
import re
from contextlib import suppress
from functools import lru_cache

from perfd.model.hardware.cpulist import CPUS_MAX
from perfd.programs import abi

# Comments, and what -y and -Y put after a number. A socket's has an arrow inside.
_REMARK = re.compile(r"\s?/\*.{0,200}?\*/|(?<=\d)<(?!<)(?>(?:->|[^>]){0,4096})>+(?:\(deleted\))?")
_TERM = re.compile(r"(?:(0x[0-9a-f]{1,16})|(-?\d{1,20})|([A-Z_]\w*))(?:<<(\d\d?))?", re.ASCII)
_FIELD = re.compile(r"\b(\w+)=([^,}]*)")
_DESCRIPTOR = re.compile(r"(0x[0-9a-f]{1,7}|\d{1,9})(<anon_inode:\[perf_event\]|<)?")
_MASK = re.compile(r"(\d{1,7}), ?\d+,.*?\[([\d ,.]*)\]")
# The program's own output may follow the last argument.
_LEADING = re.compile(r"\[?(?:0x[0-9a-f]{1,16}|\d{1,20}|PERF_IOC_FLAG_GROUP|FD_CLOEXEC|[A-Z_]+)")
_PATH = re.compile(r'"((?:[^"\\]|\\.)*)"')
_SHOWN_PATH = re.compile(r"\d++<(/[^<>]*+)")
_SHOWN_CGROUP = re.compile(r"\}, ?\d++<(/[^<>]*+)")
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})")
#: The type of an attr that strace did not decode. No PMU has it.
UNDECODED = 2**32 - 1
# The others do not change a count, and strace has many ways to print them.
_ATTR_FIELDS = {
    name
    for name, *_ in abi.EventAttr._fields_
    if getattr(abi.EventAttr, name).offset <= abi.EventAttr.config2.offset
} - {"size", "sample_type", "bp_type"}
_OF_SAMPLES = ("sample_type", "sample_regs_user", "sample_stack_user", "sample_regs_intr")


def _counted(prefix: str, names: str) -> dict[str, int]:
    return {prefix + name: number for number, name in enumerate(names.split())}


#: The kernel's names for numbers, as strace prints them. With `-X raw` it prints the numbers.
SYMBOLS = {
    **{name: number for name, number in vars(abi).items() if type(number) is int},
    **abi.BPF_LISTING,
    **{f"PERF_EVENT_IOC_{each.name}": each.value for each in abi.Ioctl},
    **{f"PERF_SAMPLE_{each.name}": each.value for each in abi.Sample},
    **{f"PERF_TYPE_{each.name}": each.value for each in abi.Type},
    **{f"PERF_COUNT_SW_{each.name}": each.value for each in abi.Software},
    **_counted(
        "PERF_COUNT_HW_",
        "CPU_CYCLES INSTRUCTIONS CACHE_REFERENCES CACHE_MISSES BRANCH_INSTRUCTIONS BRANCH_MISSES"
        " BUS_CYCLES STALLED_CYCLES_FRONTEND STALLED_CYCLES_BACKEND REF_CPU_CYCLES",
    ),
    **_counted("PERF_COUNT_HW_CACHE_", "L1D L1I LL DTLB ITLB BPU NODE"),
    **_counted("PERF_COUNT_HW_CACHE_OP_", "READ WRITE PREFETCH"),
    **_counted("PERF_COUNT_HW_CACHE_RESULT_", "ACCESS MISS"),
}


class Unreadable(Exception):
    """The text is not what strace prints for this call."""


def value(text: str) -> int:
    """Numbers and names, shifted and or-ed. A name that is of no interest counts as 0."""
    total = 0
    for term in text.strip(" []").split("|"):
        if (match := _TERM.fullmatch(term.strip())) is None:
            raise Unreadable
        hexadecimal, decimal, name, shift = match.groups()
        number = SYMBOLS.get(name, 0) if name else int(decimal or int(hexadecimal, 16))
        total |= number << int(shift or 0)
    return total


def leading(text: str) -> int:
    """The number or flag that a call's last argument starts with."""
    if (match := _LEADING.match(text)) is None:
        raise Unreadable
    return value(match[0])


def last(text: str) -> int:
    return leading(text.rpartition(",")[2].strip())


def path(text: str) -> str:
    """The first string. `strace -xx` spells it in hexadecimal."""
    found = _PATH.search(text)
    return "" if found is None else _ESCAPE.sub(lambda code: chr(int(code[1], 16)), found[1])


def shown_path(text: str) -> str | None:
    """Where -y says that the first argument leads."""
    return found[1] if (found := _SHOWN_PATH.match(text)) else None


def shown_cgroup(text: str) -> str | None:
    return found[1] if (found := _SHOWN_CGROUP.search(text)) else None


def hides_flags(text: str) -> bool:
    """Without -v, an old strace stops after `config`. With `-e raw`, any shows only an address."""
    return "{" not in text or (
        "...}" in text and "read_format" not in text and "precise" not in text
    )


def split(text: str, count: int) -> list[str]:
    """The first `count` arguments of a call that takes only scalars."""
    parts = _REMARK.sub("", text).split(",", count)
    if len(parts) < count:
        raise Unreadable
    return [part.strip() for part in parts[:count]]


def descriptor(text: str) -> tuple[int, bool | None]:
    """The first argument, and whether it is an event's, if -y says. -1 if it is no descriptor."""
    if (match := _DESCRIPTOR.match(text)) is None:
        return -1, False
    return value(match[1]), None if match[2] is None else match[2] != "<"


def open_call(text: str) -> tuple[abi.EventAttr, list[int]]:
    """The attr, and then the pid, the CPU, the group's descriptor and the flags."""
    attr, *numbers = _REMARK.sub("", text).rsplit(",", 4)
    if len(numbers) != 4:
        raise Unreadable
    attr = attr[max(0, attr.rfind("{type=")) :]
    return _attr(attr), [ctypes.c_int(value(each)).value for each in numbers]


@lru_cache(maxsize=256)
def _attr(text: str) -> abi.EventAttr:
    attr = abi.EventAttr(type=UNDECODED)
    text = text.replace("sample_freq=", "sample_period=").replace("_watermark=", "_events=")
    for name, printed in _FIELD.findall(text):
        if name in _ATTR_FIELDS:
            setattr(attr, name, value(printed))
        elif name in _OF_SAMPLES:
            with suppress(Unreadable):
                setattr(attr, name, value(printed))
    return attr


def affinity(text: str) -> tuple[int, frozenset[int]]:
    """The pid and its CPUs. A closing `...` stands for bits beyond the kernel's own mask."""
    if (match := _MASK.match(_REMARK.sub("", text))) is None:
        raise Unreadable
    cpus = frozenset(map(int, re.findall(r"\d{1,9}", match[2])))
    if not cpus or min(cpus) >= CPUS_MAX:
        raise Unreadable
    return int(match[1]), cpus


def clone_flags(text: str) -> int:
    return value(dict(_FIELD.findall(_REMARK.sub("", text))).get("flags", "0"))

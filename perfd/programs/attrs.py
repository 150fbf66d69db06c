"""Taking a `perf_event_attr` from a program, and the checks on it that need no PMU."""

import ctypes
import struct
from contextlib import suppress

from perfd.programs import abi
from perfd.programs.abi import EventAttr, Sample
from perfd.programs.process import UserSpace
from perfd_client.wire import PerfdError

_SIZE = ctypes.sizeof(EventAttr)
_SIZE_OFFSET = EventAttr.size.offset
_BRANCH_KINDS, _BRANCH_MODES = 2**20 - 1, 0b111
_STACK_BYTES_MAX = 2**16 - 1
# x86-64's: the data segments, which it cannot sample, and the gap below the vector registers.
_NO_SUCH_REGISTERS = 0xFF00F000


def refuse(errno: str, problems: dict[str, object]) -> None:
    """Raise the first problem that holds."""
    for problem, holds in problems.items():
        if holds:
            raise PerfdError(f"{errno}: {problem}")


def copy_attr(user: UserSpace, address: int) -> EventAttr:
    """An older program's is padded with zeros. A newer one's must be zero where we know nothing."""
    size = struct.unpack("I", user.read(address + _SIZE_OFFSET, 4))[0] or abi.PERF_ATTR_SIZE_VER0
    fits = abi.PERF_ATTR_SIZE_VER0 <= size <= abi.PAGE_SIZE
    if not fits or (size > _SIZE and any(user.read(address + _SIZE, size - _SIZE))):
        # The program learns from this which size to try.
        with suppress(PerfdError):
            user.write(address + _SIZE_OFFSET, struct.pack("I", _SIZE))
        raise PerfdError(f"E2BIG: an attr has {abi.PERF_ATTR_SIZE_VER0} to {_SIZE} bytes")
    attr = EventAttr.from_buffer_copy(user.read(address, min(size, _SIZE)).ljust(_SIZE, b"\0"))
    refuse("EINVAL", _contradictions(attr))
    if attr.sample_type:
        refuse("EINVAL", _bad_samples(attr))
    return attr


def _contradictions(attr: EventAttr) -> dict[str, object]:
    return {
        "a reserved bit is set": attr.reserved_flags or attr.reserved or attr.aux_action >> 3,
        "read_format has an unknown bit": attr.read_format >= 2 * abi.PERF_FORMAT_LOST,
        "inherit_thread needs inherit": attr.inherit_thread and not attr.inherit,
        "an exec cannot both enable and remove": attr.remove_on_exec and attr.enable_on_exec,
        "sigtrap needs remove_on_exec": attr.sigtrap and not attr.remove_on_exec,
    }


def _bad_samples(attr: EventAttr) -> dict[str, object]:
    wanted, branches, stack = attr.sample_type, attr.branch_sample_type, attr.sample_stack_user
    registers = [
        mask
        for bit, mask in (
            (Sample.REGS_USER, attr.sample_regs_user),
            (Sample.REGS_INTR, attr.sample_regs_intr),
        )
        if wanted & bit
    ]
    return {
        "sample_type has an unknown bit": wanted >= abi.PERF_SAMPLE_MAX,
        "branch_sample_type must name known kinds of branch": wanted & Sample.BRANCH_STACK
        and (branches & ~_BRANCH_KINDS or not branches & ~_BRANCH_MODES),
        "a mask must name registers that exist": any(
            not mask or mask & _NO_SUCH_REGISTERS for mask in registers
        ),
        "a stack sample is whole words, under 64 KiB": wanted & Sample.STACK_USER
        and (stack >= _STACK_BYTES_MAX or stack % 8),
        "a sample has one kind of weight": wanted & Sample.WEIGHT and wanted & Sample.WEIGHT_STRUCT,
    }

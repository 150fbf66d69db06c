"""Making a program's libpfm4 know both the modelled processor's events and the generic ones.

It asks CPUID, which nothing can trap, unless `$LIBPFM_FORCE_PMU` names a table. Then it turns on
that one alone. But a table stays on after `pfm_terminate`. So the program's loader is given a
tiny library that depends on the real one, and starts and stops it once for each other table.
The library is written here, since exec needs no compiler.
"""

import os
import struct
from collections.abc import Sequence
from pathlib import Path

from perfd.programs.live import procfs

SONAME = "libpfm.so.4"
FORCE = "LIBPFM_FORCE_PMU"

_FUNCTIONS = ("setenv", "pfm_initialize", "pfm_terminate")
#: The file is mapped twice: to run at 0, and to be written by the loader at `_SIZE`.
_SIZE = 0x2000
_DYNAMIC, _HASH, _SYMBOLS, _RELOCATIONS, _SLOTS, _CODE, _STRINGS = range(0x200, 0x1000, 0x200)
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_READ_RUN, _READ_WRITE = 5, 6
_GLOBAL_FUNCTION, _R_X86_64_GLOB_DAT = 0x12, 6


def stand_in(tid: int, path: str, table: str) -> bytes | None:
    """What a thread gets that opens this library. Any but the loader gets the file itself."""
    folder = path.removesuffix(SONAME)
    # The stand-in asks for the real one by way of `./`.
    if os.uname().machine != "x86_64" or folder.endswith("/./") or not _is_loading(tid):
        return None
    if not Path(f"/proc/{tid}/cwd", path).is_file():
        return None
    tables = [each for each in (table, "perf_raw") if each != "perf"]
    return _library(f"{folder or './'}./{SONAME}", tables)


def _is_loading(tid: int) -> bool:
    """Whether the call that it is stopped in was made by the dynamic loader."""
    while (call := procfs.read(f"{tid}/syscall")).startswith(b"running"):
        os.sched_yield()  # It has told us of the call, and is about to wait for the answer.
    address = int(call.split()[-1], 16)
    for line in procfs.read(f"{tid}/maps").splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split(b"-"))
        if start <= address < end:
            return line.rpartition(b"/")[2].startswith(b"ld-")
    return False


def _library(real: str, tables: Sequence[str]) -> bytes:
    """An ELF shared object for x86-64, with no symbols of its own."""
    strings, code = bytearray(1), bytearray(b"\x50")  # push %rax, to align the stack

    def string(text: str) -> int:
        offset = len(strings)
        strings.extend(os.fsencode(text) + b"\0")
        return offset

    def emit(opcode: bytes, address: int) -> None:
        code.extend(opcode + struct.pack("i", address - (_CODE + len(code) + len(opcode) + 4)))

    def call(function: str) -> None:
        emit(b"\xff\x15", _SIZE + _SLOTS + 8 * _FUNCTIONS.index(function))  # call *slot(%rip)

    def setenv(name: str, value: str) -> None:
        emit(b"\x48\x8d\x3d", _STRINGS + string(name))  # lea name(%rip), %rdi
        emit(b"\x48\x8d\x35", _STRINGS + string(value))  # lea value(%rip), %rsi
        code.extend(b"\xba\x01\0\0\0")  # mov $1, %edx
        call("setenv")

    # Without this, later versions search only the tables that the last start turned on.
    setenv("LIBPFM_ENCODE_INACTIVE", "1")
    for table in tables:
        setenv(FORCE, table)
        call("pfm_initialize")
        call("pfm_terminate")
    # Stopping frees the generic table, so that one is for the program's own start.
    setenv(FORCE, "perf")
    code.extend(b"\x58\xc3")  # pop %rax; ret

    symbols, relocations = bytes(24), b""
    for index, name in enumerate(_FUNCTIONS):
        symbols += struct.pack("IB19x", string(name), _GLOBAL_FUNCTION)
        slot = _SIZE + _SLOTS + 8 * index
        relocations += struct.pack("QII8x", slot, _R_X86_64_GLOB_DAT, index + 1)
    dynamic = [
        (1, string(real)),  # DT_NEEDED
        (4, _HASH),
        (5, _STRINGS),
        (6, _SYMBOLS),
        (7, _RELOCATIONS),
        (8, len(relocations)),
        (9, 24),  # DT_RELAENT
        (10, len(strings)),
        (11, 24),  # DT_SYMENT
        (12, _CODE),  # DT_INIT
    ]
    segments = [
        (_PT_LOAD, _READ_RUN, 0, 0, _SIZE),
        (_PT_LOAD, _READ_WRITE, 0, _SIZE, _SIZE),
        (_PT_DYNAMIC, _READ_WRITE, _DYNAMIC, _SIZE + _DYNAMIC, 16 * (len(dynamic) + 1)),
        (_PT_GNU_STACK, _READ_WRITE, 0, 0, 0),
    ]
    # 64 bits, little-endian, shared, x86-64; then where the segments are listed.
    header = struct.pack("16sHHI8xQ12xHHH6x", b"\x7fELF\2\1\1", 3, 62, 1, 64, 64, 56, len(segments))
    for kind, rights, offset, address, size in segments:
        header += struct.pack("II6Q", kind, rights, offset, address, address, size, size, 0x1000)
    image = bytearray(_SIZE)
    for offset, part in {
        0: header,
        _DYNAMIC: b"".join(struct.pack("2Q", *each) for each in dynamic),
        _HASH: struct.pack("2I", 1, len(_FUNCTIONS) + 1),  # One bucket, which is empty.
        _SYMBOLS: symbols,
        _RELOCATIONS: relocations,
        _CODE: bytes(code),
        _STRINGS: bytes(strings),
    }.items():
        image[offset : offset + len(part)] = part
    return bytes(image)

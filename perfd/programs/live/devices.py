"""Reads and writes of the drivers' files that a program has open.

Each is a real file, so the host keeps its offset. Before a read of text from its start, the model's
answer is put in it, and the host does the rest. No write ever reaches it, nor the host's own file.
"""

import errno
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from perfd.notes import READ_LATER
from perfd.programs import abi
from perfd.programs.link import Link
from perfd.programs.live import procfs
from perfd.programs.live.seccomp import Trap
from perfd.programs.process import Thread
from perfd.programs.syscalls import SystemCalls
from perfd.programs.sysfs.drivers import cpuid
from perfd.programs.sysfs.tree import DriverFile, error

_UNUSED = f"It opened a file that calls an isolated CPU, and never used it. {READ_LATER}"


class Devices:
    def __init__(self, calls: SystemCalls, link: Link, processor: Mapping[str, Any]) -> None:
        self._calls, self._link, self._processor = calls, link, processor
        #: Those that the program has opened, by their real paths.
        self.opened: dict[str, DriverFile] = {}
        self._unused: set[str] = set()

    def open(self, path: str, file: DriverFile) -> None:
        if path not in self.opened and file.row.scope == "cpu" and file.cpu in self._link.isolated:
            self._unused.add(path)
            self._link.notes.add("never_read", _UNUSED)
        self.opened[path] = file

    def _use(self, path: str) -> None:
        if path in self._unused:
            self._unused.remove(path)
            self._link.notes.add("never_read", _UNUSED, -1)

    def path_of(self, trap: Trap, argument: int = 0) -> str | None:
        """The real one, if that argument is a descriptor of one of these."""
        path = procfs.link(trap.tid, trap.integer(argument)) if self.opened else None
        return path if path in self.opened else None

    def reader(
        self, trap: Trap, thread: Thread, offset: int | None
    ) -> Callable[[int], bytes] | None:
        """What reads so many bytes. None leaves the call to the host."""
        if (path := self.path_of(trap)) is None or (file := self.opened[path]).row.is_setting:
            return None
        offset = _offset(trap, offset, unless=os.O_WRONLY)
        self._use(path)
        if file.name == "msr":
            return partial(self._calls.read_msr, thread, file.cpu, offset & abi.INT)
        if file.name == "cpuid":
            return partial(self._read_cpuid, thread, file, offset & abi.INT)
        if not offset:
            _hold(path, self._calls.read_file(thread, file))
        return None

    def _read_cpuid(self, thread: Thread, file: DriverFile, leaf: int, size: int) -> bytes:
        leaves, rest = divmod(min(size, abi.PAGE_SIZE), file.row.word_bytes)
        if rest:
            raise error(errno.EINVAL)
        for _ in range(leaves):
            self._calls.read_file(thread, file)
        return b"".join(cpuid(self._processor, leaf + each) for each in range(leaves))

    def write(
        self, trap: Trap, thread: Thread, offset: int | None, *, is_vector: bool
    ) -> int | None:
        if (path := self.path_of(trap)) is None:
            return None
        file, offset = self.opened[path], _offset(trap, offset, unless=os.O_RDONLY)
        self._use(path)
        spans = trap.vectors() if is_vector else [(trap.arguments[1], trap.arguments[2])]
        data = b"".join(trap.read(start, min(length, abi.PAGE_SIZE)) for start, length in spans)
        if data := data[: abi.PAGE_SIZE]:
            if file.name == "msr":
                return self._calls.write_msr(thread, file.cpu, offset & abi.INT, data)
            text = data.partition(b"\0")[0].decode("ascii", "replace")
            _hold(path, self._calls.write_file(thread, file, text))
        return len(data)


def _offset(trap: Trap, given: int | None, *, unless: int) -> int:
    """Where the call acts. It fails if the file was opened in that mode."""
    fields = procfs.fields(f"{trap.tid}/fdinfo/{trap.integer(0)}")
    if int(fields[b"flags"], 8) & os.O_ACCMODE == unless:
        raise error(errno.EBADF)
    return int(fields[b"pos"]) if given is None else given


def _hold(path: str, text: str) -> None:
    """The file is never empty, since another thread may be reading it."""
    with Path(path).open("r+b", buffering=0) as file:
        file.truncate(file.write(f"{text}\n".encode()))

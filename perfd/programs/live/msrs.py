"""The real files that stand for `/dev/cpu/N/msr`: empty ones, whose names say the CPU.

The host keeps their offsets. Trapping `write` would slow every program down, so it is let through,
and shows afterwards in a file that is no longer empty.
"""

import os
import re

from perfd.programs.live import procfs
from perfd.programs.live.seccomp import Trap

_NAME = re.compile(r"/memfd:perfd msr (\d+) ")


class MsrFiles:
    def __init__(self) -> None:
        self._by_cpu: dict[int, int] = {}

    def close(self) -> None:
        while self._by_cpu:
            os.close(self._by_cpu.popitem()[1])

    @property
    def were_written(self) -> bool:
        return any(os.fstat(fd).st_size for fd in self._by_cpu.values())

    def open(self, trap: Trap, cpu: int, flags: int) -> int:
        if cpu not in self._by_cpu:
            self._by_cpu[cpu] = os.memfd_create(f"perfd msr {cpu}")
        fd = os.open(f"/proc/self/fd/{self._by_cpu[cpu]}", flags & os.O_ACCMODE)
        try:
            return trap.give(fd, close_on_exec=bool(flags & os.O_CLOEXEC))
        finally:
            os.close(fd)

    def cpu_of(self, trap: Trap) -> int | None:
        """If the call's first argument is one of these."""
        match = self._by_cpu and _NAME.match(procfs.link(trap.tid, trap.integer(0)) or "")
        return int(match[1]) if match else None

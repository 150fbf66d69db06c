"""The real files that stand for `/dev/cpu/N/msr`: empty ones, one for each CPU.

The host keeps their offsets. Trapping `write` would slow every program down, so it is let through,
and shows afterwards in a file that is no longer empty.
"""

from pathlib import Path

from perfd.programs.live import procfs
from perfd.programs.live.seccomp import Trap


class MsrFiles(dict[str, int]):
    """The CPU of each that the program has opened, by its real path."""

    @property
    def were_written(self) -> bool:
        return any(Path(path).stat().st_size for path in self)

    def cpu_of(self, trap: Trap) -> int | None:
        """If the call's first argument is one of these."""
        return self.get(procfs.link(trap.tid, trap.integer(0)) or "") if self else None

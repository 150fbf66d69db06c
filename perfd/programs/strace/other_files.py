"""The files besides events that a replay follows: each CPU's MSR device, and cgroups."""

import re
from itertools import count

from perfd.programs.process import Thread
from perfd.programs.strace import arguments
from perfd.programs.strace.descriptors import Descriptors
from perfd.programs.strace.lenient import LenientLink
from perfd.programs.strace.lines import Record
from perfd.programs.strace.refusals import Refusals
from perfd.programs.strace.sharing import Sharing
from perfd.programs.syscalls import SystemCalls

_MSR_DEVICE = re.compile(r"/dev/+(?:cpu/+(\d{1,7})/+msr(?:_safe)?|msr(\d{1,7}))")
_CGROUP = re.compile(r"/sys/fs/cgroup(?:/perf_event)?(/.*)?")
_MSR_BYTES = 8
# A machine keeps its cgroups, so the names that are made up come round again.
_UNNAMED_CGROUPS_MAX = 4096


class OtherFiles:
    def __init__(
        self,
        link: LenientLink,
        system: SystemCalls,
        files: Descriptors,
        sharing: Sharing,
        refusals: Refusals,
    ) -> None:
        self._link = link
        self._system = system
        self._tables = files.tables
        self._sharing = sharing
        self._refusals = refusals
        self._unnamed = count()
        #: Opens of the MSR device that were refused, and reads and writes of it.
        self.msr_calls = 0

    def open(self, thread: Thread, record: Record) -> None:
        path = arguments.path(record.arguments)
        if (cpu := _cpu_of(path)) is not None:
            # A program may count the CPUs by opening one after another until it fails.
            self._refusals.note("msr", None, record.error)
            self.msr_calls += record.error is not None
        if not record.error:
            is_followed = cpu is not None or _CGROUP.fullmatch(path)
            self._sharing.name(self._tables[thread], record.result, path if is_followed else None)

    def access(self, thread: Thread, record: Record) -> None:
        """Follow a read or a write, if it is of the MSR device."""
        fd, _ = arguments.descriptor(record.arguments)
        path = arguments.shown_path(record.arguments) or self._sharing.path(
            self._tables[thread], fd
        )
        if path is None or (logged := _cpu_of(path)) is None:
            return
        self.msr_calls += 1
        # The CPU has to be asked before it can say that it has no such register.
        size = _MSR_BYTES if record.error == "EIO" else record.result
        if size <= 0 or size % _MSR_BYTES:
            self._link.notes.add(
                "skipped", f"An MSR access that failed ({record.error or 'its size'})."
            )
            return
        (cpu,) = self._link.options.on_machine([logged])
        # Every register costs the same call.
        msr = arguments.last(record.arguments) % 2**32 if record.name.endswith("64") else 0
        for _ in range(min(size, 4096) // _MSR_BYTES):
            self._system.read_msr(thread, cpu, msr)

    def cgroup(self, thread: Thread, fd: int, shown: str | None) -> str:
        """The cgroup that an open names by its descriptor. `shown` is the path that -y gave."""
        table = self._tables[thread]
        if (path := shown or self._sharing.path(table, fd)) is None:
            self._link.notes.add(
                "assumed", "Each cgroup descriptor with no path is another cgroup."
            )
            path = f"/unnamed {next(self._unnamed) % _UNNAMED_CGROUPS_MAX}"
            self._sharing.name(table, fd, path)
        if found := _CGROUP.fullmatch(path):
            path = found[1] or ""
        return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def _cpu_of(path: str) -> int | None:
    found = _MSR_DEVICE.fullmatch(path)
    return None if found is None else int(found[1] or found[2])

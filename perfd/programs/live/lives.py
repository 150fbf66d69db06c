"""A task's fork, exit, comm and mmap records, for the events whose probe the host refused.

They are true but late, since names and mappings are found by comparing /proc from time to time.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

from perfd.programs.live import procfs, records
from perfd.programs.live.meters import Meters
from perfd.programs.live.probes import Probe
from perfd.programs.process import Thread

#: By these calls, a program has loaded its libraries, or is about to lose some.
CALLS = ("set_robust_list", "munmap", "exit_group")


class Lives:
    """`write` takes a record as the probe would have written it, and the thread that made it."""

    def __init__(self, meters: Meters, write: Callable[[bytes, Probe, Thread], None]) -> None:
        self._meters, self._write = meters, write
        self.probes: set[Probe] = set()
        #: As last seen: each thread's name, and each process's mappings. An exec empties them.
        self._names: dict[Thread, bytes] = {}
        self._mappings: dict[int, set[bytes]] = {}

    def look(self, thread: Thread, *, with_mappings: bool = True) -> None:
        """The first look at a thread only finds how it began."""
        if not self.probes:
            return
        with suppress(OSError):  # It has gone.
            name = procfs.read(f"{thread.pid}/comm")[:-1]
            before, self._names[thread] = self._names.get(thread, name), name
            for probe in self._watching(thread) if name != before else ():
                if probe.attr.comm:
                    self._write(records.comm(thread, name, is_exec=not before), probe, thread)
            if with_mappings:
                self._look_at_mappings(thread)

    def look_at_all(self, threads: Iterable[Thread]) -> None:
        """A process's mappings are taken for those of its first thread that is watched."""
        seen = set()
        for thread in filter(self._watching, threads) if self.probes else ():
            self.look(thread, with_mappings=thread.tgid not in seen)
            seen.add(thread.tgid)

    def cloned(self, parent: Thread, child: Thread) -> None:
        for probe in self._watching(parent):
            self._write(records.life(records.FORK, child, parent), probe, parent)
        self.look(child)

    def execing(self, thread: Thread) -> None:
        if self.probes:
            self._names[thread], self._mappings[thread.tgid] = b"", set()

    def exiting(self, thread: Thread) -> None:
        for probe in self._watching(thread):
            self._write(records.life(records.EXIT, thread, thread), probe, thread)
        self._names.pop(thread, None)
        self._mappings.pop(thread.pid or 0, None)

    def _look_at_mappings(self, thread: Thread) -> None:
        lines = set(procfs.read(f"{thread.pid}/maps").splitlines())
        before, self._mappings[thread.tgid] = self._mappings.get(thread.tgid, lines), lines
        for probe in self._watching(thread):
            for line in sorted(lines - before):
                if record := records.mapping(thread, line, probe.attr):
                    self._write(record, probe, thread)

    def _watching(self, thread: Thread) -> list[Probe]:
        return [
            probe
            for probe in self.probes
            if (event := probe.event_for(thread))
            and (event.target is None or thread in self._meters.of[event].on)
            and self._meters.counts(event, thread)
        ]

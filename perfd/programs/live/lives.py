"""A task's fork, exit, comm and mmap records, for the events whose probe the host refused.

They are true but late, since names and mappings are found by comparing /proc from time to time.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import product

from perfd.programs.live import procfs, records
from perfd.programs.live.meters import Meters
from perfd.programs.live.probes import Probe
from perfd.programs.process import Thread

#: By these calls, a program has loaded its libraries, or is about to lose some.
CALLS = ("set_robust_list", "munmap", "exit_group")


class Lives:
    """`write` takes a record as the probe would have written it, and the thread that made it."""

    def __init__(
        self,
        refused: Collection[Probe],
        meters: Meters,
        write: Callable[[bytes, Probe, Thread], None],
    ) -> None:
        self._refused, self._meters, self._write = refused, meters, write
        #: As last seen: each thread's name, and each process's mappings. An exec empties them.
        self._names: dict[Thread, bytes] = {}
        self._mappings: dict[int, set[bytes]] = {}

    def look(self, threads: Iterable[Thread]) -> None:
        """The first look at one only finds how it began."""
        seen = set()
        for thread in threads if self._refused else ():
            if probes := self._watching(thread):
                with suppress(OSError):  # It has gone.
                    self._look_at_name(thread, probes)
                    if thread.tgid not in seen:
                        seen.add(thread.tgid)
                        self._look_at_mappings(thread, probes)

    def cloned(self, parent: Thread, child: Thread) -> None:
        for probe in self._watching(parent):
            self._write(records.life(records.FORK, child, parent), probe, parent)
        self.look([child])

    def execing(self, thread: Thread) -> None:
        self._names[thread], self._mappings[thread.tgid] = b"", set()

    def exiting(self, thread: Thread) -> None:
        for probe in self._watching(thread):
            self._write(records.life(records.EXIT, thread, thread), probe, thread)
        self._names.pop(thread, None)
        self._mappings.pop(thread.pid or 0, None)

    def _look_at_name(self, thread: Thread, probes: list[Probe]) -> None:
        name = procfs.read(f"{thread.pid}/comm")[:-1]
        before, self._names[thread] = self._names.get(thread, name), name
        for probe in probes:
            if name != before and probe.attr.comm:
                self._write(records.comm(thread, name, is_exec=not before), probe, thread)

    def _look_at_mappings(self, thread: Thread, probes: list[Probe]) -> None:
        lines = set(procfs.read(f"{thread.pid}/maps").splitlines())
        before, self._mappings[thread.tgid] = self._mappings.get(thread.tgid, lines), lines
        for line, probe in product(sorted(lines - before), probes):
            if record := records.mapping(thread, line, probe.attr):
                self._write(record, probe, thread)

    def _watching(self, thread: Thread) -> list[Probe]:
        return [
            probe
            for probe in self._refused
            if (event := probe.event_for(thread))
            and (event.target is None or thread in self._meters.of[event].on)
            and probe.attr.has_side_band
            and self._meters.counts(event, thread)
        ]

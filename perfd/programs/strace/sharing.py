"""Guessing which pids share a descriptor table.

A log without `clone` lines does not say. Sharing them all would let a child that closes its
descriptor 3 close its parent's event. Sharing none would lose every read by a worker thread. So
each such stranger has a table of its own, and is taken for a thread of another's process once it
visibly uses that one's event.
"""

from __future__ import annotations

from perfd.programs.noting import Notes
from perfd.programs.process import Thread
from perfd.programs.strace.descriptors import Descriptor, Descriptors, Table


class StrangerTable(Table):
    """The table of a pid that no `clone` line accounts for."""

    def __init__(self, sharing: Sharing) -> None:
        super().__init__()
        self._sharing = sharing
        #: It has used another stranger's event.
        self.borrows = False
        #: Its last holder, once that has exited.
        self.left_by: Thread | None = None
        sharing.live_strangers += 1

    def get(self, fd: int) -> Descriptor | None:
        if fd in self.entries or (lender := self._sharing.holder(self, fd)) is None:
            return self.entries.get(fd)
        self.borrows = True
        self._sharing.notes.add(
            "assumed",
            "A pid that uses another's event is a thread of the same process."
            " Trace clone to be sure.",
        )
        return lender.entries[fd]

    def put(self, fd: int, descriptor: Descriptor) -> None:
        self.entries[fd] = descriptor
        self._sharing.lenders.setdefault(fd, {})[self] = None

    def pop(self, fd: int) -> Descriptor:
        lenders = self._sharing.lenders
        del lenders[fd][self]
        if not lenders[fd]:
            del lenders[fd]
        if self.left_by and len(self.entries) == 1:
            self._sharing.left.pop(self.left_by.pid, None)
        return self.entries.pop(fd)


class Sharing:
    def __init__(self, files: Descriptors, notes: Notes) -> None:
        self._files = files
        self.notes = notes
        #: For each number, the strangers that have an event there, latest last.
        self.lenders: dict[int, dict[StrangerTable, None]] = {}
        #: For each number, the last stranger to have a path there.
        self.namers: dict[int, Table] = {}
        self.live_strangers = 0
        #: By pid, the tables of strangers that have exited, but may have been only threads.
        self.left: dict[int | None, StrangerTable] = {}

    def holder(self, table: Table, fd: int) -> Table | None:
        """The table in which this number is an event: this one, or perhaps a stranger's."""
        if fd in table.entries:
            return table
        if fd in self.lenders and isinstance(table, StrangerTable):
            return next(reversed(self.lenders[fd]))
        return None

    def name(self, table: Table, fd: int, path: str | None) -> None:
        """This number now leads to a path that matters, or to none."""
        if path is not None:
            table.paths[fd] = path
            if isinstance(table, StrangerTable):
                self.namers[fd] = table
        elif table.paths.pop(fd, None) and self.namers.get(fd) is table:
            del self.namers[fd]

    def path(self, table: Table, fd: int) -> str | None:
        if fd not in table.paths and isinstance(table, StrangerTable) and fd in self.namers:
            self.notes.add(
                "assumed",
                "A pid that uses another's driver file or cgroup is a thread of the same process.",
            )
            table = self.namers[fd]
        return table.paths.get(fd)

    def vacate(self, thread: Thread, fd: int) -> None:
        """The kernel has just given this number out, so whatever had it is gone."""
        holder = self.holder(self._files.tables[thread], fd)
        if holder is self._files.tables[thread]:
            self.notes.add(
                "assumed", "An event whose descriptor is given out again was closed just then."
            )
            self._files.drop(thread, holder, fd, called=False)
        elif isinstance(holder, StrangerTable) and holder.left_by is not None:
            self._files.drop(holder.left_by, holder, fd, called=False)

    def before_exit(self, thread: Thread) -> None:
        table = self._files.tables[thread]
        if table.holders > 1 or not isinstance(table, StrangerTable):
            return
        self.live_strangers -= 1
        if not self.live_strangers:
            self._files.close_all(thread, table)
            for pid in list(self.left):
                self.process_ended(pid)
        elif table.entries:
            self.notes.add(
                "assumed",
                "A pid that exits with events open may be only a thread. They stay open until"
                " SIGCHLD names it, their descriptors are reused, or every pid has exited.",
            )
            self.process_ended(thread.pid)
            table.left_by, self.left[thread.pid], self._files.tables[thread] = (
                thread,
                table,
                Table(),
            )

    def process_ended(self, pid: int | None) -> None:
        if (table := self.left.get(pid)) and table.left_by:
            self._files.close_all(table.left_by, table)

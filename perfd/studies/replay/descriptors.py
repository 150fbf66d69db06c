"""Descriptor tables, holding only the descriptors of events.

A log without `clone` lines does not say which pids share a table. Sharing them all would let a
child that closes its descriptor 3 close its parent's event. Sharing none would lose every read by
a worker thread. So each such stranger has a table of its own, and is taken for a thread of
another's process once it visibly uses that one's event.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from perfd.studies.replay.actions import Caller
from perfd.studies.replay.arguments import Attr
from perfd.studies.replay.notes import Notes
from perfd.studies.replay.threads import Thread


@dataclass(eq=False, slots=True)
class OpenEvent:
    name: str
    attr: Attr
    cpu: int | None
    opener: Thread
    target: Thread | None
    leader: OpenEvent | None
    siblings: int = 0
    references: int = 0

    @property
    def read_bytes(self) -> int:
        leader = self.leader if self.leader and self.leader.references else self
        return self.attr.read_bytes(1 + leader.siblings)


class Descriptor(NamedTuple):
    event: OpenEvent
    close_on_exec: bool


@dataclass(eq=False, slots=True)
class Table:
    #: No `clone` line says where it came from.
    stranger: bool
    entries: dict[int, Descriptor] = field(default_factory=dict)
    holders: int = 1
    #: It has used another stranger's event.
    borrows: bool = False
    #: Its last holder, once that has exited.
    left_by: Thread | None = None


class Descriptors:
    def __init__(self, release: Callable[[OpenEvent, Caller], None], notes: Notes) -> None:
        self._release = release
        self._notes = notes
        #: How many tables have an event at each number.
        self.in_use: Counter[int] = Counter()
        #: For each number, the strangers that have an event there, latest last.
        self._lenders: dict[int, dict[Table, None]] = {}
        self._live_strangers = 0
        #: By pid, the tables of strangers that have exited, but may have been only threads.
        self._left: dict[int | None, Table] = {}

    def stranger(self) -> Table:
        self._live_strangers += 1
        return Table(stranger=True)

    def copy(self, table: Table) -> Table:
        copy = Table(stranger=False)
        for number, descriptor in table.entries.items():
            self._add(copy, number, descriptor)
        return copy

    def holder(self, table: Table, number: int) -> Table | None:
        """The table in which this number is an event: this one, or perhaps a stranger's."""
        if number in table.entries:
            return table
        if table.stranger and number in self._lenders:
            return next(reversed(self._lenders[number]))
        return None

    def use(self, table: Table, number: int) -> OpenEvent | None:
        """The event behind a descriptor that is known to be one."""
        if (holder := self.holder(table, number)) is None:
            return None
        if holder is not table:
            table.borrows = True
            self._notes.assume(
                "A pid that uses another's event is a thread of the same process."
                " Trace clone to be sure."
            )
        return holder.entries[number].event

    def install(self, table: Table, number: int, descriptor: Descriptor, caller: Caller) -> None:
        # The new reference comes first, since the number may already hold the same event.
        descriptor.event.references += 1
        self.close(table, number, caller)
        self._add(table, number, descriptor)
        descriptor.event.references -= 1

    def vacate(self, table: Table, number: int, caller: Caller) -> None:
        """The kernel has just given this number out, so whatever had it is gone."""
        holder = self.holder(table, number)
        if holder is table:
            self._notes.assume("An event whose descriptor is given out again was closed just then.")
            self.close(table, number, caller)
        elif holder is not None and holder.left_by is not None:
            self.close(holder, number, holder.left_by.as_caller)

    def close(self, table: Table, number: int, caller: Caller) -> None:
        if (descriptor := table.entries.pop(number, None)) is None:
            return
        self.in_use[number] -= 1
        if not self.in_use[number]:
            del self.in_use[number]
        if table.stranger:
            del self._lenders[number][table]
            if not self._lenders[number]:
                del self._lenders[number]
        if table.left_by and not table.entries:
            self._left.pop(table.left_by.pid, None)
        descriptor.event.references -= 1
        if not descriptor.event.references:
            self._release(descriptor.event, caller)

    def leave(self, table: Table, thread: Thread) -> None:
        """A thread lets go of its table. The last to do so closes what is in it."""
        table.holders -= 1
        if table.holders:
            return
        self._live_strangers -= table.stranger
        if table.stranger and table.entries and self._live_strangers:
            self._notes.assume(
                "A pid that exits with events open may be only a thread. They stay open until"
                " SIGCHLD names it, their descriptors are reused, or every pid has exited."
            )
            self.process_ended(thread.pid)
            table.left_by = thread
            self._left[thread.pid] = table
            return
        self._close_all(table, thread.as_caller)
        if not self._live_strangers:
            for pid in list(self._left):
                self.process_ended(pid)

    def process_ended(self, pid: int | None) -> None:
        if (table := self._left.get(pid)) and table.left_by:
            self._close_all(table, table.left_by.as_caller)

    def _close_all(self, table: Table, caller: Caller) -> None:
        for number in sorted(table.entries):
            self.close(table, number, caller)

    def _add(self, table: Table, number: int, descriptor: Descriptor) -> None:
        table.entries[number] = descriptor
        descriptor.event.references += 1
        self.in_use[number] += 1
        if table.stranger:
            self._lenders.setdefault(number, {})[table] = None

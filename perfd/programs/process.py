"""What Linux keeps for a program: its threads and its open events."""

from __future__ import annotations

from typing import Protocol

from msgspec import Struct

from perfd.programs.abi import EventAttr


class OpenEvent(Struct, eq=False):
    """An event's open file. Whoever keeps its descriptors says when the last has gone."""

    id: int
    #: What the machine calls it.
    name: str
    attr: EventAttr
    cpu: int | None
    opener: Thread
    target: Thread | None
    leader: OpenEvent | None
    cgroup: str | None = None
    siblings: dict[OpenEvent, None] = {}
    released: bool = False
    #: An exec has taken it off its task. It keeps its count, and never starts again.
    removed: bool = False
    ring: Ring | None = None
    #: How many of its records found no room there.
    lost: int = 0

    @property
    def group(self) -> list[OpenEvent]:
        leader = self.leader or self
        return [leader, *leader.siblings]

    @property
    def has_ended(self) -> bool:
        return self.removed or (self.target is not None and self.target.exited)

    def leave_group(self) -> None:
        """A leader's members go on, each by itself."""
        if self.leader is not None:
            del self.leader.siblings[self]
        for member in self.siblings:
            member.leader = None
        self.siblings = {}


class Ring(Struct, eq=False):
    pages: int
    #: In bytes, or 0 for half of it.
    watermark: int = 0
    #: The same for its trace, or 0 if it has none that wakes.
    trace_watermark: int = 0
    #: For each mapping, the event whose descriptor made it.
    mapped_through: list[OpenEvent] = []
    is_paused: bool = False


class Thread(Struct, eq=False):
    #: None until the front end knows it.
    pid: int | None
    cpu: int
    #: Its process's pid, where the front end knows it.
    tgid: int = 0
    #: None until something sets it.
    affinity: frozenset[int] | None = None
    #: Whether the threads that it starts inherit events, and whether its child processes do too.
    bequeaths: bool = False
    bequeaths_to_processes: bool = False
    exited: bool = False
    #: It is another program's, which this one only counts.
    is_foreign: bool = False
    #: The open events that it made, and how many others count it.
    opened: dict[OpenEvent, None] = {}
    counted_by: int = 0
    #: Those that its next exec enables or removes.
    awaiting_exec: dict[OpenEvent, None] = {}
    has_used_perf: bool = False
    #: The time that it would have spent watching the clock, and that was skipped.
    spun_ns: int = 0
    #: Its arrivals and wakeups that the ledger has counted.
    visits: int = 0
    #: Since the last of those, its rounds of calls from a guarded CPU, and when the latest began.
    rounds: int = 0
    round_ns: int = 0

    @property
    def is_counted(self) -> bool:
        return self.bequeaths or self.counted_by > 0

    @property
    def events(self) -> int:
        return len(self.opened) + self.counted_by


class UserSpace(Protocol):
    """What a caller's pointers, descriptors and pids stand for. Failures are `PerfdError`s."""

    def read(self, address: int, size: int) -> bytes:
        """All of it, or `EFAULT`."""

    def write(self, address: int, data: bytes) -> None:
        """All of it, or `EFAULT`."""

    def event(self, fd: int) -> OpenEvent:
        """`EBADF` if the descriptor is closed, or is not an event's."""

    def cgroup(self, fd: int) -> str:
        """The folder's path below the cgroup mount, as `/a/b` or `/`. Otherwise `EBADF`."""

    def may_trace(self, thread: Thread) -> bool:
        """Whether it is the caller's user's."""

    def thread(self, pid: int) -> Thread:
        """`ESRCH` if there is none. One from outside the program is made by `add_thread`."""

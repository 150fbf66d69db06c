"""The real files that stand for events, so that the host's kernel keeps the descriptor tables.

`dup`, `fork`, close-on-exec and passing over a socket then need no help, and inotify tells of a
file's last close however it comes. An event ends when all of its files have closed.

An event's descriptor is the reading end of a pipe. That polls as an event does: hung up, or quiet
while the event has a ring and we hold the other end, or with a byte in it after a wakeup. A pipe
cannot be mapped, so a memfd takes its place for the length of an `mmap`. At the next trapped call
the pipe is put back or, where we may not copy descriptors, a new one.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from perfd.programs.live import libc, procfs
from perfd.programs.live.seccomp import Trap
from perfd.programs.process import OpenEvent, Ring, Thread

_IN_CLOSE_WRITE, _IN_CLOSE_NOWRITE, _IN_Q_OVERFLOW = 0x8, 0x10, 0x4000
#: Marks a quiet pipe, a read of which never waits.
QUIET_MODE = 0o400
RING_NAME = "perf_event"
_SEALABLE = os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING
_NOTICE = struct.Struct("iI8x")


@dataclass(eq=False)
class Held:
    """An event that the program holds."""

    event: OpenEvent
    #: The process that used it last.
    pid: int
    #: What /proc calls each of its files, and each of those that can be mapped.
    links: set[str] = field(default_factory=set)
    rings: set[str] = field(default_factory=set)
    #: Our end of each quiet pipe, by its link.
    writers: dict[str, int] = field(default_factory=dict)
    has_hung_up: bool = False


class EventFiles:
    def __init__(self, on_unmapped: Callable[[OpenEvent], None]) -> None:
        self._on_unmapped = on_unmapped
        #: Readable when a file has closed.
        self.closings = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self.by_link: dict[str, Held] = {}
        self._held: dict[OpenEvent, Held] = {}
        #: For each thread that has just called `mmap`, the descriptor and its memfd's link.
        self.mapping: dict[int, tuple[int, str]] = {}
        #: The same for each thread's last `mmap`, which a child may have been forked during.
        self._last_mapping: dict[int, tuple[int, str]] = {}
        #: Our copy of the pipe that each of those memfds stands in for. It keeps its epolls.
        self._set_aside: dict[str, int] = {}
        #: For each memfd that is taken to be mapped, its event and the process that mapped it.
        self._mapped: dict[str, tuple[OpenEvent, int]] = {}
        self._watched: dict[int, str] = {}
        self._quiet: set[Held] = set()
        self._serials = count()
        #: The rings whose wakeup no poll has reported, and our own mapping of each memfd.
        self.ready: set[Ring] = set()
        self._memories: dict[str, mmap.mmap] = {}

    def close(self) -> None:
        os.close(self.closings)
        for memory in self._memories.values():
            memory.close()
        for held in list(self._quiet):
            self.hang_up(held)
        for fd in self._set_aside.values():
            os.close(fd)

    def has_a_ring(self, pid: int) -> bool:
        return any(mapper == pid for _, mapper in self._mapped.values())

    def find(self, tid: int, fd: int) -> Held | None:
        return self.by_link.get(procfs.link(tid, fd) or "") if self.by_link else None

    def give(self, trap: Trap, held: Held, *, close_on_exec: bool) -> int:
        with libc.closing(self._pipe(held)) as fd:
            return trap.give(fd, close_on_exec=close_on_exec)

    def make_mappable(
        self, trap: Trap, pidfd: int, held: Held, page: bytes, size: int, *, is_written: bool
    ) -> mmap.mmap | None:
        """Returns our own mapping, if we are to write to it. That closes with the program's."""
        original = os.memfd_create(f"{RING_NAME} {next(self._serials)}", _SEALABLE)
        with open(original, "wb", buffering=0) as file:  # noqa: PTH123
            file.write(page)
            file.truncate(max(size, len(page)))
            fcntl.fcntl(original, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            memory = mmap.mmap(original, 0) if is_written else None
            fd, link = self._reopen(held, original, os.O_RDWR, _IN_CLOSE_WRITE)
        if memory is not None:
            self._memories[link] = memory
        held.rings.add(link)
        self._mapped[link] = held.event, held.pid
        number = trap.integer(4)
        self.mapping[trap.tid] = self._last_mapping[trap.tid] = number, link
        if self.make_quiet(f"/proc/{trap.tid}/fd/{number}", held):
            with suppress(OSError):
                self._set_aside[link] = libc.copy_fd(pidfd, number)
        self._replace(trap, number, fd)
        return memory

    def set_ready(self, ring: Ring, *, is_ready: bool) -> None:
        """Make the descriptors of all events that write there readable, or quiet again."""
        if is_ready != (ring in self.ready):
            self.ready ^= {ring}
            for held in self._quiet:
                for writer in held.writers.values() if held.event.ring is ring else ():
                    _fill(writer, is_ready=is_ready)

    def finish_mapping(self, trap: Trap, siblings: Iterable[int]) -> None:
        """`siblings` share the caller's descriptors. Their `mmap` may still be under way."""
        for tid in self.mapping.keys() & siblings:
            number, link = self.mapping[tid]
            if tid == trap.tid or link in procfs.mapped_files(tid):
                del self.mapping[tid]
                self._put_back(trap, number, link)
                self._drop_pipe(link)

    def forked(self, trap: Trap) -> None:
        """This is a process's first trapped call."""
        for number, link in self._last_mapping.values():
            self._put_back(trap, number, link)

    def _put_back(self, trap: Trap, number: int, link: str) -> None:
        if procfs.link(trap.tid, number) == link and link in self.by_link:
            with suppress(OSError):  # The memfd can still be read, and only polls wrongly.
                aside = self._set_aside.get(link)
                self._replace(
                    trap, number, os.dup(aside) if aside else self._pipe(self.by_link[link])
                )

    def look_for_unmapped(self, tid: int, pid: int) -> None:
        """We see no `munmap` end, and a memfd closes late if a child has a copy of the mapping."""
        if links := {link for link, (_, mapper) in self._mapped.items() if mapper == pid}:
            links -= {link for _, link in self.mapping.values()}
            for link in links.difference(procfs.mapped_files(tid)):
                self._unmapped(link)

    def make_quiet(self, path: str, held: Held) -> bool:
        """Give the descriptor at this path a writer. False if it is no pipe."""
        if not (link := os.readlink(path)).startswith("pipe:"):  # noqa: PTH115
            return False
        if not (held.has_hung_up or link in held.writers):
            os.chmod(path, 0o600)  # noqa: PTH101
            # It reads too, and inotify does not take its close for a reader's.
            held.writers[link] = writer = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            os.fchmod(writer, QUIET_MODE)
            _fill(writer, is_ready=held.event.ring in self.ready)
            self._quiet.add(held)
        return True

    def thread_ended(self, thread: Thread) -> None:
        self.mapping.pop(thread.pid or 0, None)
        self._last_mapping.pop(thread.pid or 0, None)

    def event_ended(self, event: OpenEvent) -> None:
        """It has left its task, and all that inherited it."""
        if held := self._held.get(event):
            held.has_hung_up = True
            self.hang_up(held)

    def released(self, pids: Callable[[], Iterable[int]]) -> Iterator[Held]:
        """Those whose last file has closed. `pids` are searched if inotify has lost count."""
        while notices := self._notices():
            yield from self._released(notices, pids)

    def _notices(self) -> bytes:
        notices = b""
        with suppress(BlockingIOError):
            while True:
                notices += os.read(self.closings, 1 << 16)
        return notices

    def _released(self, notices: bytes, pids: Callable[[], Iterable[int]]) -> Iterator[Held]:
        closed = []
        for watch, mask in _NOTICE.iter_unpack(notices):
            if mask & _IN_Q_OVERFLOW:
                in_use = {link for pid in pids() for link in procfs.open_files(pid)}
                closed += [each for each, link in self._watched.items() if link not in in_use]
            else:
                closed.append(watch)
        for watch in closed:
            if (link := self._watched.pop(watch, None)) is None:
                continue
            with suppress(OSError):  # A memfd's watch goes with it.
                libc.call("inotify_rm_watch", self.closings, watch)
            self._unmapped(link)
            self._drop_pipe(link)
            if link in self._memories:
                self._memories.pop(link).close()
            held = self.by_link.pop(link)
            held.links.remove(link)
            if held.rings == {link} or not held.links:
                self.hang_up(held)
            held.rings.discard(link)
            if not held.links:
                yield self._held.pop(held.event)

    def _unmapped(self, link: str) -> None:
        if link in self._mapped:
            self._on_unmapped(event := self._mapped.pop(link)[0])
            if event.ring is not None and not event.ring.mapped_through:
                self.set_ready(event.ring, is_ready=False)
                for held in [each for each in self._quiet if each.event.ring is event.ring]:
                    self.hang_up(held)

    def _drop_pipe(self, link: str) -> None:
        if link in self._set_aside:
            os.close(self._set_aside.pop(link))

    def _pipe(self, held: Held) -> int:
        reader, writer = os.pipe()
        try:
            # A user's pipes share a quota of pages, even when empty.
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1)
            fd, _ = self._reopen(held, reader, os.O_RDONLY, _IN_CLOSE_NOWRITE)
            if held.event.ring is not None:
                self.make_quiet(f"/proc/self/fd/{fd}", held)
            return fd
        finally:
            os.close(writer)
            os.close(reader)

    def _reopen(self, held: Held, original: int, mode: int, closing: int) -> tuple[int, str]:
        """Linux tells inotify only of files that were opened by a path."""
        fd = os.open(f"/proc/self/fd/{original}", mode)
        # The original must not be taken for this one when it closes, so it goes first.
        os.dup2(self.closings, original, inheritable=False)
        path = f"/proc/self/fd/{fd}"
        try:
            watch = libc.call("inotify_add_watch", self.closings, path.encode(), closing)
        except OSError:
            os.close(fd)
            raise
        self._watched[watch] = link = os.readlink(path)  # noqa: PTH115
        self.by_link[link] = held
        self._held[held.event] = held
        held.links.add(link)
        return fd, link

    def hang_up(self, held: Held) -> None:
        self._quiet.discard(held)
        while held.writers:
            _fill(writer := held.writers.popitem()[1], is_ready=False)
            os.close(writer)

    @staticmethod
    def _replace(trap: Trap, number: int, fd: int) -> None:
        with libc.closing(fd):
            flags = procfs.flags(trap.tid, number)
            fcntl.fcntl(fd, fcntl.F_SETFL, flags & os.O_NONBLOCK)
            trap.give(fd, close_on_exec=bool(flags & os.O_CLOEXEC), replacing=number)


def _fill(pipe: int, *, is_ready: bool) -> None:
    with suppress(BlockingIOError):
        if is_ready:
            os.write(pipe, b".")
        else:
            os.read(pipe, 8)

"""Guessing which thread a line is from, and whose child it is."""

from collections import deque
from collections.abc import Callable

from perfd.programs.process import Thread
from perfd.programs.strace.descriptors import Descriptors
from perfd.programs.strace.sharing import Sharing, StrangerTable
from perfd.programs.syscalls import SystemCalls

#: Past this many, the longest silent thread that has no event is taken to have exited.
THREADS_MAX = 8192


class Threads:
    def __init__(
        self,
        system: SystemCalls,
        files: Descriptors,
        sharing: Sharing,
        before_exit: Callable[[Thread], None],
    ) -> None:
        self._system = system
        self._files = files
        self._sharing = sharing
        self._before_exit = before_exit
        #: Longest silent first. The first thread is under None until a line gives its pid.
        self._by_pid = system.threads
        #: Those that have lines in the log, oldest first.
        self.traced: dict[Thread, None] = {}
        self._announced: deque[int] = deque(maxlen=THREADS_MAX)
        #: Threads inside `clone`, and its flags.
        self.cloning: dict[Thread, int] = {}
        #: Children that had lines before their `clone` returned.
        self._early: deque[int] = deque(maxlen=THREADS_MAX)

    def may_matter(self, pid: int | None, fd: int) -> bool:
        """A new pid's line counts too, since it shows that the pid exists."""
        thread = next(iter(self.traced), None) if pid is None else self._by_pid.get(pid)
        if thread is None or thread not in self.traced:
            return True
        table, sharing = self._files.tables[thread], self._sharing
        return (
            fd in table.entries
            or fd in table.paths
            or fd in sharing.lenders
            or fd in sharing.namers
        )

    def speaker(self, pid: int | None) -> Thread:
        """The thread that a line is from."""
        thread = next(iter(self.traced), None) if pid is None else self._by_pid.get(pid)
        if thread is None or thread not in self.traced:
            thread = self._newcomer(pid)
        self._by_pid.move_to_end(thread.pid)
        return thread

    def named(self, pid: int | None) -> Thread:
        """A thread that an argument names. It may never have a line of its own."""
        if pid in self._by_pid:
            return self._by_pid[pid]
        if len(self._by_pid) >= THREADS_MAX:
            self._forget_one()
        return self._system.add_thread(pid)

    def attached(self, pid: int) -> None:
        if not self.traced:
            self.speaker(pid)
        elif None in self._by_pid:
            self._announced.append(pid)

    def end_clone(self, parent: Thread, pid: int, flags: int) -> None:
        self.cloning.pop(parent, None)
        if pid in self._early:
            self._early.remove(pid)
        elif pid > 0 and pid != parent.pid:
            if pid in self._by_pid:
                self.exit(self._by_pid[pid])
            child = self.named(pid)
            self._files.clone(parent, child, flags)
            self.traced[child] = None

    def exit(self, thread: Thread) -> None:
        self._before_exit(thread)
        self.traced.pop(thread, None)
        self.cloning.pop(thread, None)
        self._sharing.before_exit(thread)
        self._files.exit(thread)

    def _newcomer(self, pid: int | None) -> Thread:
        first = self._by_pid.get(None)
        # A clone's child may speak first, but then strace has announced it, unless -q is on.
        if first and pid not in self._by_pid and pid not in self._announced:
            del self._by_pid[None]
            first.pid, self._by_pid[pid] = pid, first
            return first
        thread = self.named(pid)
        if self.cloning and pid is not None:
            parent = next(iter(self.cloning))
            self._early.append(pid)
            # Of several clones under way, the next child goes to the next.
            self.cloning[parent] = flags = self.cloning.pop(parent)
            self._files.clone(parent, thread, flags)
        else:
            self._files.tables[thread] = StrangerTable(self._sharing)
        self.traced[thread] = None
        return thread

    def _forget_one(self) -> None:
        # Looking at a few each time keeps up with the arrivals, and never scans them all.
        for _ in range(4):
            thread = next(iter(self._by_pid.values()))
            if thread.events or thread in self.cloning:
                self._by_pid.move_to_end(thread.pid)
            elif len(self._by_pid) >= THREADS_MAX:
                self._sharing.notes.add(
                    "assumed", f"Of over {THREADS_MAX:,} pids, the longest silent have exited."
                )
                self.exit(thread)

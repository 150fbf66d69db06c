"""Which thread a line is from, and whose child it is."""

from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import count

from perfd.studies.replay.descriptors import Descriptors
from perfd.studies.replay.notes import Notes
from perfd.studies.replay.threads import Placement, Thread

#: Past this many, the longest silent thread that has no event is taken to have exited.
THREADS_MAX = 8192


class Pids:
    def __init__(
        self,
        descriptors: Descriptors,
        placement: Placement,
        first_cpu: int,
        before_exit: Callable[[Thread], None],
        notes: Notes,
    ) -> None:
        self._descriptors = descriptors
        self._placement = placement
        self._first_cpu = first_cpu
        self._before_exit = before_exit
        self._notes = notes
        self._tasks = count()
        #: Longest silent first. The first thread is under None until a line gives its pid.
        self.threads: OrderedDict[int | None, Thread] = OrderedDict()
        #: Those that have lines in the log, oldest first.
        self.traced: dict[Thread, None] = {}
        self._announced: deque[int] = deque(maxlen=THREADS_MAX)
        #: Threads inside `clone`, and whether the child will share their descriptors.
        self._cloning: dict[Thread, bool] = {}
        #: Children that had lines before their `clone` returned.
        self._early: deque[int] = deque(maxlen=THREADS_MAX)

    def has_spoken(self, pid: int | None) -> bool:
        return bool(self.traced) if pid is None else self.threads.get(pid) in self.traced

    def speaker(self, pid: int | None) -> Thread:
        """The thread that a line is from."""
        thread = next(iter(self.traced), None) if pid is None else self.threads.get(pid)
        if thread is None or thread.table is None:
            thread = self._newcomer(pid)
        self.threads.move_to_end(thread.pid)
        return thread

    def named(self, pid: int) -> Thread:
        """A thread that an argument names. It may never have a line of its own."""
        return self.threads.get(pid) or self._add(pid)

    def attached(self, pid: int) -> None:
        if not self.traced:
            self.speaker(pid)
        elif None in self.threads:
            self._announced.append(pid)

    def begin_clone(self, parent: Thread, shares: bool) -> None:
        self._cloning[parent] = shares

    def end_clone(self, parent: Thread, pid: int, shares: bool) -> None:
        self._cloning.pop(parent, None)
        if pid in self._early:
            self._early.remove(pid)
        elif pid > 0 and pid != parent.pid:
            if pid in self.threads:
                self.exit(self.threads[pid])
            self._adopt(parent, self._add(pid), shares)

    def exit(self, thread: Thread) -> None:
        self._before_exit(thread)
        del self.threads[thread.pid]
        self.traced.pop(thread, None)
        self._cloning.pop(thread, None)
        # Linux closes a task's files before it detaches its events.
        if thread.table is not None:
            self._descriptors.leave(thread.table, thread)
        self._placement.exit(thread)

    def _newcomer(self, pid: int | None) -> Thread:
        first = self.threads.get(None)
        # A clone's child may speak first, but then strace has announced it, unless -q is on.
        if first and pid not in self.threads and pid not in self._announced:
            del self.threads[None]
            first.pid, self.threads[pid] = pid, first
            return first
        thread = self.threads.get(pid) or self._add(pid)
        if self._cloning and pid is not None:
            parent = next(iter(self._cloning))
            self._early.append(pid)
            # Of several clones under way, the next child goes to the next.
            self._cloning[parent] = shares = self._cloning.pop(parent)
            self._adopt(parent, thread, shares)
        else:
            thread.table = self._descriptors.stranger()
            self.traced[thread] = None
        return thread

    def _adopt(self, parent: Thread, child: Thread, shares: bool) -> None:
        assert parent.table is not None
        if shares:
            child.table = parent.table
            child.table.holders += 1
        else:
            child.table = self._descriptors.copy(parent.table)
        self.traced[child] = None
        if not child.in_model:
            self._placement.fork(parent, child)

    def _add(self, pid: int | None) -> Thread:
        if len(self.threads) >= THREADS_MAX:
            self._forget_one()
        self.threads[pid] = thread = Thread(next(self._tasks), pid, self._first_cpu)
        return thread

    def _forget_one(self) -> None:
        # Looking at a few each time keeps up with the arrivals, and never scans them all.
        for _ in range(4):
            thread = next(iter(self.threads.values()))
            if thread.events or thread in self._cloning:
                self.threads.move_to_end(thread.pid)
            elif len(self.threads) >= THREADS_MAX:
                self._notes.assume(f"Of over {THREADS_MAX:,} pids, the longest silent have exited.")
                self.exit(thread)

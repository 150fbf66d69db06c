"""A program's threads and processes, kept in step with the host's.

Neither `fork` nor `exit_group` is trapped: with no tracer they could fail with `EINTR`.
A new thread is found at its first trapped call, or among the host's newest pids just before its
parent changes what a child would inherit. A process's end shows on its pidfd.
"""

from __future__ import annotations

import os
import select
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from perfd.programs import abi
from perfd.programs.link import Link
from perfd.programs.live import procfs
from perfd.programs.live.host import CannotRun
from perfd.programs.live.work import Work
from perfd.programs.process import Thread
from perfd.programs.syscalls import SystemCalls
from perfd_client.wire import PerfdError

#: A child that has made no call yet is new, so no more of the host's pids need a look.
_NEWEST_PIDS = 256


@dataclass(eq=False)
class Process:
    pid: int
    pidfd: int
    #: It is not the program's, which only counts it.
    is_outsider: bool
    #: Its last thread to make a trapped call, and its last to start a thread.
    caller: Thread
    cloner: Thread
    threads: dict[int, Thread] = field(default_factory=dict)
    execs: int = 0
    has_called: bool = False


class Family:
    #: The process whose call is being served.
    current: Process

    def __init__(self, calls: SystemCalls, link: Link) -> None:
        self._calls = calls
        self._link = link
        self.work = Work(link)
        #: The processes that have ended after using perf, and how many the program has had.
        self.perf_users: set[int] = set()
        self.process_count = 0
        self.keeper = self._seen_pid = 0
        #: Readable when a process has ended.
        self.endings = select.epoll()
        self._by_pidfd: dict[int, Process] = {}
        self._by_pid: dict[int, Process] = {}
        self._by_tid: dict[int, Process] = {}

    def begin(self, keeper: int) -> None:
        """`keeper` is the parent of the first process, and of orphans."""
        self.keeper = self._seen_pid = keeper

    def close(self) -> None:
        self.endings.close()
        for pidfd in self._by_pidfd:
            os.close(pidfd)

    @property
    def pids(self) -> list[int]:
        return list(self._by_pid)

    def own_threads(self) -> list[Thread]:
        return [each for each in self._calls.threads.values() if not each.is_foreign]

    def calling(self, tid: int) -> Process:
        if tid not in self._by_tid:
            self.thread(tid, is_ours=True)
        process = self.current = self._by_tid[tid]
        process.caller = process.threads[tid]
        return process

    def thread(self, tid: int, *, is_ours: bool = False) -> Thread:
        """Any live thread of the host's."""
        if tid not in self._by_tid:
            status = procfs.status(tid) if tid > 0 else None
            if not status or status.is_zombie or not self._adopt(tid, status, is_ours=is_ours):
                raise PerfdError(f"ESRCH: there is no thread {tid}")
        return self._by_tid[tid].threads[tid]

    def process_of(self, tid: int | None) -> Process | None:
        return self._by_tid.get(tid or 0)

    def likely_closer(self, pid: int) -> Thread | None:
        """`close` is not trapped. This guesses its caller, from the process that used the event."""
        ours = (each for each in reversed(self._by_pid.values()) if not each.is_outsider)
        process = self._by_pid.get(pid) or next(ours, None)
        if process is None:
            return None
        return self._alive(process, process.caller)

    def look_for_children(self, orphaned_by: Process | None = None) -> None:
        newest = procfs.newest_pid()
        first = self._seen_pid + 1 if self._seen_pid <= newest else 1
        self._seen_pid = newest
        for tid in range(max(first, newest - _NEWEST_PIDS), newest + 1):
            if tid not in self._by_tid and (status := procfs.status(tid)) and self._is_ours(status):
                self._adopt(tid, status, is_ours=True, orphaned_by=orphaned_by)

    def look_at_work(self) -> None:
        if self.work.accounts:
            self.look_for_children()
            for thread in list(self.work.accounts):
                self.work.follow(thread)

    def cloning(self, thread: Thread) -> None:
        self.look_for_children()
        self._by_tid[thread.pid or 0].cloner = thread

    def exec(self, thread: Thread) -> Iterator[Thread]:
        """Yields the other threads, which end. The one that is left takes the process's pid."""
        process = self._by_tid[thread.pid or 0]
        if thread.bequeaths or thread.awaiting_exec:
            self.look_for_children()
        for other in [each for each in process.threads.values() if each is not thread]:
            yield self._end(other)
        del self._calls.threads[thread.pid], self._by_tid[thread.pid or 0]
        thread.pid = process.pid
        process.execs += 1
        process.threads = {process.pid: thread}
        self._calls.threads[process.pid], self._by_tid[process.pid] = thread, process
        self._tell(self._calls.execve, thread)

    def exit(self, thread: Thread) -> None:
        self.look_for_children()
        self._end(thread)

    def ended(self) -> list[Process]:
        return [self._by_pidfd[pidfd] for pidfd, _ in self.endings.poll(0)]

    def bury(self, process: Process) -> list[Thread]:
        """Returns the threads that it had."""
        self.look_for_children(orphaned_by=process)
        del self._by_pid[process.pid], self._by_pidfd[process.pidfd]
        self.endings.unregister(process.pidfd)
        os.close(process.pidfd)
        return [self._end(thread) for thread in list(process.threads.values())]

    def _end(self, thread: Thread) -> Thread:
        assert thread.pid is not None
        self.work.follow(thread)
        self.work.accounts.pop(thread, None)
        del (process := self._by_tid.pop(thread.pid)).threads[thread.pid]
        if thread.has_used_perf:
            self.perf_users.add(process.pid)
        self._tell(self._calls.exit, thread)
        return thread

    def _tell(self, call: Callable[..., None], *arguments: object) -> None:
        """The host goes ahead whatever the machine says, so a refusal ends the run."""
        try:
            self._link.catch_up()
            call(*arguments)
        except PerfdError as refusal:
            raise CannotRun(f"the machine cannot follow the program's threads: {refusal}") from None

    def _is_ours(self, status: procfs.Status) -> bool:
        relative = self._by_pid.get(status.pid) or self._by_pid.get(status.parent)
        return status.parent == self.keeper or not (relative is None or relative.is_outsider)

    def _adopt(
        self, tid: int, status: procfs.Status, *, is_ours: bool, orphaned_by: Process | None = None
    ) -> bool:
        """False if it has gone meanwhile."""
        if (process := self._by_pid.get(status.pid)) is not None:
            parent, flags = self._alive(process, process.cloner), abi.CLONE_THREAD
            thread = self._calls.add_thread(tid)
        else:
            try:
                pidfd = os.pidfd_open(status.pid)
            except (ProcessLookupError, FileNotFoundError):
                return False
            above = orphaned_by if status.parent == self.keeper else None
            above = above or self._by_pid.get(status.parent)
            parent, flags = self._forker(above, status.pid) if above else None, 0
            thread = self._calls.add_thread(tid)
            is_outsider = not (is_ours or self._is_ours(status))
            process = Process(status.pid, pidfd, is_outsider, thread, thread)
            self._by_pid[status.pid] = self._by_pidfd[pidfd] = process
            self.endings.register(pidfd, select.EPOLLIN)
            self.process_count += not is_outsider
        thread.tgid, thread.is_foreign = process.pid, process.is_outsider
        process.threads[tid], self._by_tid[tid] = thread, process
        if parent is not None and not process.is_outsider:
            self._tell(self._calls.clone, parent, thread, flags)
        self.work.follow(thread)
        return True

    def _forker(self, process: Process, child: int) -> Thread | None:
        """The thread that the host says, or else the last to call."""
        for tid in (process.caller.pid, *process.threads) if len(process.threads) > 1 else ():
            if tid in process.threads and child in procfs.children(tid):
                return process.threads[tid]
        return self._alive(process, process.caller)

    @staticmethod
    def _alive(process: Process, wanted: Thread) -> Thread | None:
        """That thread, or else the oldest."""
        return process.threads.get(wanted.pid or 0) or next(iter(process.threads.values()), None)

"""The loop that serves a program until all of it has ended. It blocks, and knows no trio."""

import errno
import os
import select
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from time import monotonic_ns

from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.programs.link import Link
from perfd.programs.live import keeper
from perfd.programs.live.calls import Served
from perfd.programs.live.family import Family
from perfd.programs.live.files import EventFiles
from perfd.programs.live.host import INSTEAD, CannotRun, host_architecture
from perfd.programs.live.launch import Launched, launch
from perfd.programs.live.msrs import MsrFiles
from perfd.programs.live.paths import Paths
from perfd.programs.live.seccomp import Handler, Trap
from perfd.programs.syscalls import SystemCalls
from perfd.programs.sysfs import MachineFiles
from perfd.programs.sysfs.disk import temporary_disk
from perfd_client.wire import PerfdError

_OPAQUE = (
    "A process hid its memory, by changing user or by PR_SET_DUMPABLE. It saw the host's files,"
    " and its perf calls failed. Turn that off, or use perfd replay."
)
_MSR_WRITES = (
    "It wrote an MSR by another call than pwrite, which exec does not see. To count that, use"
    " perfd replay."
)
_UNTRACED = (
    "This system denies ptrace, so a child's crash would not have been seen. Run perfd outside any"
    " debugger or strace, where ptrace is allowed."
)
#: A program that goes on for longer after a signal was not stopped by it.
_STOPPING_MAX_NS = 3 * SECOND
#: So often we ask whether to stop, look at the threads' work, see that a daemon's machine is still
#: there, and bring a manual clock up to date.
_HEARTBEAT_NS = 50 * MILLISECOND


def supervise(
    command: Sequence[str],
    calls: SystemCalls,
    link: Link,
    machine: MachineFiles,
    is_time_to_stop: Callable[[], bool],
) -> tuple[int, int | None]:
    """Returns its status as a shell gives it, and when a signal from outside stopped it."""
    with (
        temporary_disk() as disk,
        closing(EventFiles(calls.munmap)) as files,
        closing(Family(calls, link)) as family,
    ):
        msrs = MsrFiles()
        served = Served(calls, link, family, files, msrs)
        paths = Paths(machine, disk, host_architecture(), served.affinity, msrs, link.notes)
        table = {**served.calls(), **paths.calls()}
        trapped = [(name, when) for name, (_, when) in table.items()]
        handlers = {name: handler for name, (handler, _) in table.items()}
        with launch(command, machine.environment, trapped) as program:
            family.begin(program.keeper)
            start_ns = monotonic_ns()
            _Loop(calls, link, family, files, handlers).run(program, start_ns, is_time_to_stop)
            if program.interrupts_ns:  # Only here can a daemon that has stalled be given up on.
                link.call("machine.info")
            if msrs.were_written:
                link.notes.add("unserved", _MSR_WRITES)
            failures = os.pread(program.failures, os.fstat(program.failures).st_size, 0)
            for pid, code in keeper.FAILURE.iter_unpack(failures):
                link.notes.of_ending(code, used_perf=pid in family.perf_users)
                if not pid and family.process_count > 1:
                    link.notes.add("unserved", _UNTRACED)
            times = (max(ns - start_ns, 0) for ns in program.interrupts_ns)
            stops = (ns for ns in times if 0 <= link.time_ns - ns <= _STOPPING_MAX_NS)
            return program.status(), next(stops, None)


class _Loop:
    def __init__(
        self,
        calls: SystemCalls,
        link: Link,
        family: Family,
        files: EventFiles,
        handlers: Mapping[str, Handler],
    ) -> None:
        self._calls = calls
        self._link = link
        self._family = family
        self._files = files
        self._handlers = handlers
        self._has_started = False

    def run(self, program: Launched, start_ns: int, is_time_to_stop: Callable[[], bool]) -> None:
        listener, link = program.listener, self._link
        poll = select.poll()
        # In this order, whatever closed or ended before a call was made is seen along with it.
        for fd in (listener.fd, program.ended, self._family.endings, self._files.closings):
            poll.register(fd, select.POLLIN)
        only_a_call = [(listener.fd, select.POLLIN)]
        timer_ns, is_stopping = 0, False
        while True:
            if link.time_ns >= timer_ns:
                if not is_stopping and (is_stopping := is_time_to_stop()):
                    os.kill(program.keeper, keeper.STOP)
                self._family.look_at_work()
                if link.is_shared:
                    link.catch_up()
                    link.call("clock.advance", ns=0)
                timer_ns = link.time_ns + _HEARTBEAT_NS
            ready = poll.poll((timer_ns - link.time_ns) / MILLISECOND)
            link.time_ns = monotonic_ns() - start_ns
            if ready != only_a_call:
                self._settle()
                found = dict(ready)
                if program.ended in found:
                    link.catch_up()
                    return
                if found.get(listener.fd, 0) & select.POLLHUP:
                    poll.unregister(listener.fd)
                if found.get(listener.fd) != select.POLLIN:
                    continue
            if (trap := listener.receive()) is not None:
                result = self._serve(trap)
                if trap.is_opaque:
                    result = self._serve_blindly(trap, result)
                self._has_started = True
                link.held_up(monotonic_ns() - start_ns - link.time_ns)
                trap.answer(result)

    def _serve(self, trap: Trap) -> int | None:
        try:
            process = self._family.calling(trap.tid)
            if account := self._family.work.accounts.get(process.caller):
                account.traps += 1
                # Any call shows a wakeup. A move counts its own.
                if not trap.name.startswith("sched_"):
                    self._link.calling(process.caller)
            if self._files.mapping:
                self._files.finish_mapping(trap, process.threads)
            return self._handlers[trap.name](trap)
        except PerfdError as refusal:
            return -(refusal.errno or errno.EINVAL)
        except (ConnectionError, TimeoutError):  # These are the daemon's.
            raise
        except OSError as error:
            return -(error.errno or errno.EIO)

    def _serve_blindly(self, trap: Trap, result: int | None) -> int | None:
        if not self._has_started:
            raise CannotRun(
                "exec must read the program's memory, and this system denies process_vm_readv"
                f" (see kernel.yama.ptrace_scope). {INSTEAD}"
            )
        self._link.notes.add("unserved", _OPAQUE)
        return result if trap.name == "perf_event_open" else None

    def _settle(self) -> None:
        """Linux closes a task's files before it detaches its events."""
        family = self._family
        ended = family.ended()
        for held in self._files.released(lambda: family.pids):
            closer = family.likely_closer(held.pid)
            by_a_call = closer is not None and family.process_of(closer.pid) not in ended
            self._calls.release(closer or held.event.opener, held.event, called=by_a_call)
        for process in ended:
            for thread in family.bury(process):
                self._files.thread_ended(thread)

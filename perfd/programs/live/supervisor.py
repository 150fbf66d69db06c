"""The loop that serves a program until all of it has ended. It blocks, and knows no trio."""

import errno
import os
import select
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Protocol

from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.programs.link import Link
from perfd.programs.live import keeper
from perfd.programs.live.calls import Served
from perfd.programs.live.clock import KeptClock, WallClock, can_be_kept
from perfd.programs.live.debuggers import Debuggers
from perfd.programs.live.devices import Devices
from perfd.programs.live.family import Family
from perfd.programs.live.files import EventFiles
from perfd.programs.live.host import INSTEAD, CannotRun, host_architecture
from perfd.programs.live.launch import Launched, launch
from perfd.programs.live.own import OwnEvents
from perfd.programs.live.paths import Paths
from perfd.programs.live.seccomp import Handler, Trap
from perfd.programs.pace import Mark
from perfd.programs.syscalls import SystemCalls
from perfd.programs.sysfs import MachineFiles
from perfd.programs.sysfs.disk import temporary_disk
from perfd_client.wire import PerfdError

_OPAQUE = (
    "A process hid its memory, by changing user or by PR_SET_DUMPABLE. It saw the host's files,"
    " and its perf calls failed. Turn that off, or use perfd replay."
)
_UNTRACED = (
    "This system denies ptrace, so a child's crash would not have been seen. Run perfd outside any"
    " debugger or strace, where ptrace is allowed."
)
_BPF_HIDDEN = (
    "A seccomp filter around perfd fails bpf, so any use of it was not seen. Run perfd where bpf or"
    " ptrace is allowed."
)
_OWN_CLOCK = (
    "A process kept its vDSO, so it read the host's clock and not the machine's. Make its file"
    " readable, or use perfd replay."
)
_MORE_TO_COME = (
    "It was stopped while it awaited a distant time, so what it does then was not seen. Let it run"
    " for three of its longest intervals."
)
#: A program that goes on for longer after a signal was not stopped by it.
_STOPPING_MAX_NS = 3 * SECOND
#: So often we ask whether to stop, look at the threads' work, see that a daemon's machine is still
#: there, and bring a manual clock up to date.
_HEARTBEAT_NS = 50 * MILLISECOND


class Timekeeper(Protocol):
    """Whoever runs the program."""

    #: False if the machine's clock follows the wall, whatever we do.
    moves_clock: bool

    def take_spent_ns(self) -> int:
        """The modelled time of the machine's calls since this was last asked."""

    def is_time_to_stop(self, mark: Mark) -> bool:
        """Is asked at each heartbeat, until it says yes."""


def supervise(
    command: Sequence[str],
    calls: SystemCalls,
    link: Link,
    machine: MachineFiles,
    timekeeper: Timekeeper,
) -> tuple[int, int | None]:
    """Returns its status as a shell gives it, and when a signal from outside stopped it."""
    with (
        temporary_disk() as disk,
        closing(EventFiles(calls.munmap)) as files,
        closing(Family(calls, link)) as family,
        closing(_clock_for(link, family, timekeeper)) as clock,
        closing(OwnEvents(link, calls.threads, files, clock)) as own,
    ):
        calls.observer = own
        devices = Devices(calls, link, machine.processor)
        served = Served(calls, link, family, files, devices, own)
        paths = Paths(machine, disk, host_architecture(), served.affinity, devices, link.notes)
        debuggers = Debuggers(link, family, clock)
        table = {**served.calls(), **paths.calls(), **clock.calls(), **debuggers.calls()}
        trapped = [(name, when) for name, (_, when) in table.items()]
        handlers = {name: handler for name, (handler, _) in table.items()}
        with launch(command, machine.environment, trapped, own.notices.give) as program:
            family.begin(program.keeper)
            clock.begin()
            loop = _Loop(calls, link, family, files, clock, own, debuggers, handlers)
            loop.run(program, timekeeper)
            if program.interrupts_ns:  # Only here can a daemon that has stalled be given up on.
                link.call("machine.info")
            if program.misses("bpf"):
                link.notes.add("bpf", _BPF_HIDDEN)
            for pid, code in program.failed():
                if pid == keeper.VDSO_KEPT and isinstance(clock, KeptClock):
                    link.notes.add("unserved", _OWN_CLOCK)
                link.notes.of_ending(code, used_perf=pid in family.perf_users)
                if not pid and family.process_count > 1:
                    link.notes.add("unserved", _UNTRACED)
            stops = (ns for ns in loop.interrupts_ns if link.time_ns - ns <= _STOPPING_MAX_NS)
            return program.status(), next(stops, None)


def _clock_for(link: Link, family: Family, timekeeper: Timekeeper) -> WallClock:
    if timekeeper.moves_clock and can_be_kept():
        return KeptClock(link, family, timekeeper.take_spent_ns)
    link.notes.add("statement", "The machine's clock was the wall clock.")
    return WallClock(link)


class _Loop:
    def __init__(
        self,
        calls: SystemCalls,
        link: Link,
        family: Family,
        files: EventFiles,
        clock: WallClock,
        own: OwnEvents,
        debuggers: Debuggers,
        handlers: Mapping[str, Handler],
    ) -> None:
        self._calls = calls
        self._link = link
        self._family = family
        self._files = files
        self._handlers = handlers
        self._clock = clock
        self._own = own
        self._debuggers = debuggers
        self._has_started = self._is_stopping = False
        #: When each signal to stop came from outside.
        self.interrupts_ns: list[int] = []

    def run(self, program: Launched, timekeeper: Timekeeper) -> None:
        listener, link, clock, poll = program.listener, self._link, self._clock, self._clock.poll
        # In this order, whatever closed or ended before a call was made is seen along with it.
        for fd in (listener.fd, program.ended, self._family.endings, self._files.closings):
            poll.register(fd, select.POLLIN)
        own, notice = self._own, (self._own.notices.fd, select.POLLIN)
        poll.register(*notice)
        clock.notices = own.notices.fd
        only_a_call = [(listener.fd, select.POLLIN)]
        while True:
            if self._debuggers.waiting:
                self._debuggers.release()
            while clock.due:
                clock.finish(trap := clock.due.popleft(), self._serve(trap))
            if link.time_ns >= clock.turn_ns:
                self._beat(program, timekeeper)
            ready = poll.poll(min(clock.patience_ns(), own.feed.patience_ns()) / MILLISECOND)
            if notice in ready:
                ready.remove(notice)
                own.notices.take(self._attend)
            if len(self.interrupts_ns) < len(program.interrupts_ns):
                clock.stir()
                self.interrupts_ns.append(link.time_ns)
                link.time_ns += 1  # What the signal causes comes after it.
            if not ready:
                clock.look()
                own.feed.copy()
                continue
            if ready != only_a_call:
                clock.stir()
                self._settle()
                found = dict(ready)
                if program.ended in found:
                    link.catch_up()
                    return
                if found.get(listener.fd, 0) & select.POLLHUP:
                    poll.unregister(listener.fd)
                if found.get(listener.fd) != select.POLLIN:
                    continue
            if (call := listener.receive()) is not None:
                own.feed.returned(call.tid)
                if call.name == "ptrace" and self._debuggers.defers(call):
                    continue
                if clock.admit(call):
                    clock.finish(call, self._serve(call))

    def _attend(self, tid: int, source: int | None) -> bool:
        """To a notice. Returns whether the thread's signal is from an event that has closed."""
        self._own.attend(tid)
        if source is None or source not in self._own.signals.senders:
            return False
        if dict(self._clock.poll.poll(0)).get(self._files.closings):
            self._clock.stir()
            self._settle()
        return self._own.signals.is_stale(tid, source)

    def _beat(self, program: Launched, timekeeper: Timekeeper) -> None:
        link, clock = self._link, self._clock
        if not self._is_stopping and timekeeper.is_time_to_stop(clock.mark()):
            self._is_stopping = True
            if clock.has_more_to_come():
                link.notes.add("too_short", _MORE_TO_COME)
            os.kill(program.keeper, keeper.STOP)
            link.time_ns += 1
        self._family.look_at_work()
        self._own.look()
        if link.is_shared:
            link.catch_up()
            link.call("clock.advance", ns=0)
        clock.turn_ns = (link.time_ns // _HEARTBEAT_NS + 1) * _HEARTBEAT_NS

    def _serve(self, trap: Trap) -> int | None:
        result = self._handle(trap)
        if trap.is_opaque:
            result = self._serve_blindly(trap, result)
        self._has_started = True
        return result

    def _handle(self, trap: Trap) -> int | None:
        try:
            process = self._family.calling(trap.tid)
            if account := self._family.work.accounts.get(process.caller):
                account.traps += 1
                # Any call shows a wakeup. A move counts its own.
                if not trap.name.startswith("sched_"):
                    self._link.calling(process.caller)
            if not process.has_called:
                process.has_called = True
                self._files.forked(trap)
            if self._files.mapping:
                self._files.finish_mapping(trap, process.threads)
            self._own.before(caller := process.caller)
            result = self._handlers[trap.name](trap)
            self._own.after(trap, caller)
            return result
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
        self._own.feed.copy()
        for held in self._files.released(lambda: family.pids):
            closer = family.likely_closer(held.pid)
            by_a_call = closer is not None and family.process_of(closer.pid) not in ended
            self._calls.release(closer or held.event.opener, held.event, called=by_a_call)
        for process in ended:
            for thread in family.bury(process):
                self._files.thread_ended(thread)

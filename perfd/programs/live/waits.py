"""Sleeps, and waits that have a timeout, in the machine's time.

seccomp cannot change a call's timeout, and the host's would come too soon. So the call is held
unanswered, and we watch for what else would end it: a descriptor that is ready, a futex's waker, or
a signal. A held thread sleeps interruptibly until a signal comes, and then only killably, so its
state in /proc tells when to look for one. On a busy host it may sleep killably from the start.
"""

import errno
import os
import resource
import select
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic_ns

from perfd.model.hardware.clock import MILLISECOND
from perfd.programs.abi import FUTEX_COMMAND, FUTEX_WAIT_BITSET, FUTEX_WAITS, INT, TIMER_ABSTIME
from perfd.programs.link import Link
from perfd.programs.live import libc, polls, procfs
from perfd.programs.live.family import Family
from perfd.programs.live.seccomp import Handler, Table, Trap, When
from perfd.programs.live.times import (
    MONOTONIC,
    REALTIME,
    TIMED_BY,
    TIMESPEC,
    TIMEVAL,
    NotOurs,
    Times,
    or_the_hosts,
    read_time,
    write_times,
)
from perfd.programs.process import Thread

#: Linux makes this `EINTR` if a handler runs, and otherwise makes the call again.
_ERESTARTNOHAND = 514
_FUTEX_WAKE, _FUTEX_OTHER_WAKES, _FUTEX_CLOCK_REALTIME = 1, (3, 4, 5, 10), 0x100
_EPOLL, _SIGNALFD = "anon_inode:[eventpoll]", "anon_inode:[signalfd]"
#: The host's timers are late by less than this.
_LATE_NS = 150 * MILLISECOND


@dataclass
class Wait:
    trap: Trap
    thread: Thread
    began_ns: int
    end_ns: int
    is_absolute: bool
    #: What it returns at its deadline, and the memory that is cleared then.
    result: int = 0
    clears: dict[int, bytes] = field(default_factory=dict)
    #: Writes the time that is left, if the call reports that.
    tell_left: Callable[[int], None] = lambda ns: None
    #: Our copies of the descriptors that it polls.
    fds: list[int] = field(default_factory=list)
    #: The signals that end it, if it has a mask of its own.
    signals: int | None = None
    #: The futex's process and address, and the value that it awaits a change of.
    futex: tuple[int, int] | None = None
    word: bytes = b""
    #: If the host runs it after all, when it times out there.
    host_end_ns: int | None = None

    @property
    def is_held(self) -> bool:
        return self.host_end_ns is None


class Waits:
    def __init__(self, link: Link, family: Family, times: Times, poll: "select.poll") -> None:
        self._link, self._family, self._times = link, family, times
        self.by_tid: dict[int, Wait] = {}
        #: The supervisor's, and one with only our descriptors.
        self._polls = poll, select.poll()
        #: Those that a signal with no handler has interrupted. They will be made again.
        self._resumed: dict[int, Wait] = {}
        self._has_signalfd = False

    def calls(self) -> Table:
        handlers: dict[str, Handler] = {
            "nanosleep": lambda trap: self._sleep(trap, MONOTONIC, 0, *trap.arguments[:2]),
            "clock_nanosleep": lambda trap: self._sleep(
                trap, trap.integer(0), *trap.arguments[1:4]
            ),
            "futex": self._futex,
            "rt_sigtimedwait": self._sigtimedwait,
            "poll": lambda trap: self._poll(self._in_ms(trap, 2)),
            "ppoll": lambda trap: self._poll(self._masked(self._counting_down(trap, 2), 3)),
            "select": lambda trap: self._poll(self._counting_down(trap, 4, TIMEVAL)),
            "pselect6": self._pselect6,
            "epoll_wait": lambda trap: self._epoll(self._in_ms(trap, 3)),
            "epoll_pwait": lambda trap: self._epoll(self._masked(self._in_ms(trap, 3), 4)),
            "epoll_pwait2": lambda trap: self._epoll(self._masked(self._in_timespec(trap, 3), 4)),
            "signalfd": self._signalfd,
            "signalfd4": self._signalfd,
        }
        futexes = (*FUTEX_WAITS, _FUTEX_WAKE, *_FUTEX_OTHER_WAKES)
        conditions = {
            "futex": When(1, FUTEX_COMMAND, futexes),
            "clock_nanosleep": When(0, INT, TIMED_BY),
        }
        return {name: (or_the_hosts(each), conditions.get(name)) for name, each in handlers.items()}

    def close(self) -> None:
        for tid in list(self.by_tid):
            self._forget(tid)

    def holds(self, tid: int) -> bool:
        return tid in self.by_tid and self.by_tid[tid].is_held

    def came_back(self, tid: int) -> int:
        """The thread makes another call. Returns the time before which it cannot have."""
        wait = self._forget(tid)
        has_timed_out = wait.host_end_ns is not None and monotonic_ns() >= wait.host_end_ns
        return wait.end_ns if has_timed_out else 0

    def time_out(self) -> bool:
        """End those whose time has come, and say whether there were any."""
        now_ns = self._link.time_ns
        ended = [each for each in self.by_tid.values() if each.is_held and each.end_ns <= now_ns]
        for wait in ended:
            self._answer(wait, wait.result, has_timed_out=True)
        return bool(ended)

    def is_one_overdue(self) -> bool:
        return any(each.end_ns <= self._link.time_ns for each in self.by_tid.values())

    def has_news(self) -> bool:
        """Whether `check` would find anything, or may in a moment. Descriptors aside."""
        return any(self._news_of(wait) for wait in self.by_tid.values())

    def check(self) -> None:
        """End those that something else than their deadline ends."""
        ready = {fd for fd, _ in self._polls[1].poll(0)}
        for tid, wait in list(self.by_tid.items()):
            match "ready" if ready.intersection(wait.fds) else self._news_of(wait):
                case "gone":
                    self._forget(tid)
                case "ready":
                    self._answer(wait, None if wait.futex is None else 0)
                case "signal":
                    self._interrupt(wait)

    def _interrupt(self, wait: Wait) -> None:
        signals = procfs.signals(wait.trap.tid)
        # This error would reach a thread that has no signal to take.
        if wait.signals is None and signals.have_broken_it:
            if not signals.are_handled:
                self._resumed[wait.trap.tid] = wait
            self._answer(wait, -_ERESTARTNOHAND)
        elif wait.is_absolute and (signals.are_handled or wait.futex is not None):
            self._answer(wait, -errno.EINTR if signals.are_handled else 0)
        else:
            self.stop_holding(wait.trap.tid)

    def stop_holding(self, tid: int) -> None:
        self._answer(wait := self.by_tid[tid], None)
        self._leave_to_host(wait)

    def has_a_long_one(self) -> bool:
        """Whether a user of perf has spent half of the run in one, or sleeps for longer than it."""
        now_ns = self._link.time_ns
        return any(
            wait.began_ns < now_ns // 2
            or ("sleep" in wait.trap.name and wait.end_ns - wait.began_ns > now_ns)
            for wait in self.by_tid.values()
            if wait.thread.has_used_perf
        )

    def _news_of(self, wait: Wait) -> str | None:
        tid = wait.trap.tid
        state = procfs.state(tid)
        if wait.host_end_ns is not None:
            is_over = state != "R" and monotonic_ns() > wait.host_end_ns + _LATE_NS
            return "gone" if is_over or wait.thread.exited else None
        if not wait.trap.is_waiting():
            return "gone"
        if state == "D" or wait.signals:
            signals = procfs.signals(tid)
            if (state == "D" and signals.may_break_it) or signals.pending & (wait.signals or 0):
                return "signal"
        if wait.futex is not None:
            # Its waker may be the kernel, or another process with another address for it.
            with suppress(OSError):
                if wait.trap.read(wait.futex[1], 4) != wait.word:
                    return "ready"
        return "stirring" if state == "R" else None

    def _answer(self, wait: Wait, result: int | None, *, has_timed_out: bool = False) -> None:
        self._forget(wait.trap.tid)
        if wait.trap.is_waiting():
            with suppress(OSError):
                if not (has_timed_out and "sleep" in wait.trap.name):
                    wait.tell_left(max(wait.end_ns - self._link.time_ns, 0))
            with suppress(OSError):
                for address, cleared in wait.clears.items() if has_timed_out else ():
                    wait.trap.write(address, cleared)
            wait.trap.answer(result)

    def _forget(self, tid: int) -> Wait:
        self._unwatch(wait := self.by_tid.pop(tid))
        return wait

    def _unwatch(self, wait: Wait) -> None:
        while wait.fds:
            for poll in self._polls:
                poll.unregister(wait.fds[-1])
            os.close(wait.fds.pop())

    def _leave_to_host(self, wait: Wait) -> None:
        """The clock then awaits the thread at its deadline, or the thread the clock."""
        left_ns = 0 if wait.is_absolute else wait.end_ns - self._link.time_ns
        wait.host_end_ns = monotonic_ns() + left_ns
        self.by_tid[wait.trap.tid] = wait

    def _new(self, trap: Trap, ns: int, clock: int = MONOTONIC, is_absolute: bool = False) -> Wait:
        before = self._resumed.pop(trap.tid, None)
        if ns <= 0 and not is_absolute:
            raise NotOurs
        end_ns = self._times.deadline(ns, clock, is_absolute=is_absolute)
        wait = Wait(trap, self._family.thread(trap.tid), self._link.time_ns, end_ns, is_absolute)
        if before and (before.trap.name, before.trap.arguments) == (trap.name, trap.arguments):
            wait.began_ns, wait.end_ns = before.began_ns, before.end_ns
        return wait

    def _hold(self, wait: Wait) -> int:
        if wait.end_ns > self._link.time_ns or wait.clears or wait.fds:
            self.by_tid[wait.trap.tid] = wait
        return wait.result

    def _in_ms(self, trap: Trap, index: int) -> Wait:
        return self._new(trap, trap.integer(index) * MILLISECOND)

    def _in_timespec(self, trap: Trap, index: int) -> Wait:
        return self._new(trap, read_time(trap, trap.arguments[index]))

    def _counting_down(self, trap: Trap, index: int, unit: int = TIMESPEC) -> Wait:
        wait = self._new(trap, read_time(trap, trap.arguments[index], unit))
        wait.tell_left = partial(write_times, trap, trap.arguments[index], unit=unit)
        return wait

    def _masked(self, wait: Wait, index: int) -> Wait:
        if address := wait.trap.arguments[index]:
            wait.signals = ~_signal_set(wait.trap, address, wait.trap.arguments[index + 1])
        return wait

    def _sleep(self, trap: Trap, clock: int, flags: int, asked: int, left: int) -> int:
        is_absolute = bool(flags & TIMER_ABSTIME)
        wait = self._new(trap, read_time(trap, asked), clock, is_absolute)
        if not is_absolute:
            wait.tell_left = partial(write_times, trap, left)
        return self._hold(wait)

    def _sigtimedwait(self, trap: Trap) -> int | None:
        wait = self._in_timespec(trap, 2)
        wait.signals = _signal_set(trap, trap.arguments[0], trap.arguments[3])
        wait.result = -errno.EAGAIN
        return None if procfs.signals(trap.tid).pending & wait.signals else self._hold(wait)

    def _futex(self, trap: Trap) -> int | None:
        address, operation, value, timeout, _, bitset = trap.arguments
        command, futex = operation & FUTEX_COMMAND, (self._family.current.pid, address)
        if command not in FUTEX_WAITS:
            # A waiter must expect to be woken for nothing, so a rarer kind of wake wakes them all.
            waiters = [each for each in self.by_tid.values() if each.futex == futex]
            most = max(trap.integer(2), 1) if command == _FUTEX_WAKE else None
            for waiter in waiters[:most]:
                self._answer(waiter, 0)
            return most if most and len(waiters) >= most else None
        is_absolute = command == FUTEX_WAIT_BITSET
        if address % 4 or (is_absolute and not bitset & INT):
            return None
        clock = REALTIME if operation & _FUTEX_CLOCK_REALTIME else MONOTONIC
        wait = self._new(trap, read_time(trap, timeout), clock, is_absolute)
        wait.futex, wait.word, wait.result = futex, trap.read(address, 4), -errno.ETIMEDOUT
        is_expected = wait.word == struct.pack("I", value & INT)
        return self._hold(wait) if is_expected else -errno.EAGAIN

    def _poll(self, wait: Wait) -> int | None:
        count = wait.trap.integer(0 if "select" in wait.trap.name else 1)
        is_valid = 0 <= count <= resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        return self._watch(wait) if is_valid else None

    def _pselect6(self, trap: Trap) -> int | None:
        wait = self._counting_down(trap, 4)
        if trap.arguments[5]:
            address, size = struct.unpack("2Q", trap.read(trap.arguments[5], 16))
            wait.signals = ~_signal_set(trap, address, size) if address else None
        return self._poll(wait)

    def _epoll(self, wait: Wait) -> int | None:
        trap = wait.trap
        if trap.integer(2) <= 0 or procfs.link(trap.tid, trap.integer(0)) != _EPOLL:
            return None
        return self._watch(wait)

    def _signalfd(self, trap: Trap) -> None:
        """If we polled one, even within an epoll, it would look for our own signals."""
        self._has_signalfd = True

    def _watch(self, wait: Wait) -> int | None:
        try:
            wanted, wait.clears = polls.awaited(wait.trap)
            for fd, events in wanted:
                if self._has_signalfd and procfs.link(wait.trap.tid, fd) in (_EPOLL, _SIGNALFD):
                    raise NotOurs
                wait.fds.append(libc.copy_fd(self._family.current.pidfd, fd))
                for poll in self._polls:
                    poll.register(wait.fds[-1], events)
        except (OSError, NotOurs):  # `select` reads no further than the table of descriptors goes.
            self._unwatch(wait)
            self._leave_to_host(wait)
            return None
        if any(fd in wait.fds for fd, _ in self._polls[1].poll(0)):
            self._unwatch(wait)
            return None
        return self._hold(wait)


def _signal_set(trap: Trap, address: int, size: int) -> int:
    if size != 8:
        raise NotOurs
    return int.from_bytes(trap.read(address, size), "little")

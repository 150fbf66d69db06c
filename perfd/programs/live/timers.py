"""Interval timers, POSIX timers and timerfds, which ring in the machine's time.

The host never arms them. We send the signal, or add to the timerfd's count.
"""

import errno
import fcntl
import os
import signal
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count

from perfd.model.hardware.clock import SECOND
from perfd.programs.abi import INT, TIMER_ABSTIME
from perfd.programs.link import Link
from perfd.programs.live import libc, procfs
from perfd.programs.live.family import Family, Process
from perfd.programs.live.host import host_architecture
from perfd.programs.live.seccomp import Table, Trap, When
from perfd.programs.live.times import (
    MONOTONIC,
    TIMED_BY,
    TIMESPEC,
    TIMEVAL,
    NotOurs,
    Times,
    or_the_hosts,
    read_time,
    write_times,
)

NEVER = 2**127
#: Ours are numbered from here, and the host's timers of CPU time from 0.
_FIRST_NUMBER = 2**30
_TFD_FLAGS, _TFD_IOC_SET_TICKS = 3, 0x40085400
_SIGEV_SIGNAL, _SIGEV_NONE, _SIGEV_THREAD_ID, _SI_TIMER = 0, 1, 4, -2
_SIGEVENT, _SIGINFO = struct.Struct("Q3i"), struct.Struct("3i4x2iQ96x")
_TIMERFD = "anon_inode:[timerfd]"


@dataclass(eq=False)
class _Timer:
    process: Process
    clock: int
    #: Is told how many periods have ended. Raises `OSError` if the timer has gone.
    ring: Callable[["_Timer", int], None]
    end_ns: int = NEVER
    period_ns: int = 0
    has_rung: bool = False
    overruns: int = 0


def try_out(pid: int, fd: int) -> None:
    """Raises `OSError` unless we can copy that descriptor, and can ring a timerfd."""
    with libc.closing(os.pidfd_open(pid)) as pidfd:
        os.close(libc.copy_fd(pidfd, fd))
    with libc.closing(libc.call("timerfd_create", MONOTONIC, os.O_CLOEXEC)) as timerfd:
        fcntl.ioctl(timerfd, _TFD_IOC_SET_TICKS, struct.pack("Q", 1))


class Timers:
    def __init__(self, link: Link, family: Family, times: Times) -> None:
        self._link, self._family, self._times = link, family, times
        #: A process's interval timer, and its POSIX timers by its count of execs and their number.
        #: Timerfds are by their number alone.
        self._timers: dict[object, _Timer] = {}
        self._numbers = count(_FIRST_NUMBER)
        self.next_ns = NEVER

    def calls(self) -> Table:
        of_real_time = When(0, INT, (signal.ITIMER_REAL,))
        table: Table = {
            "alarm": (self._alarm, None),
            "setitimer": (self._setitimer, of_real_time),
            "getitimer": (lambda trap: self._get(trap, self._interval(), TIMEVAL), of_real_time),
            "timer_create": (self._timer_create, When(0, INT, TIMED_BY)),
            "timer_settime": (lambda trap: self._settime(trap, self._posix(trap)), None),
            "timer_gettime": (lambda trap: self._get(trap, self._posix(trap)), None),
            "timer_getoverrun": (lambda trap: min(self._posix(trap).overruns, 2**31 - 1), None),
            "timer_delete": (self._timer_delete, None),
            "timerfd_settime": (self._timerfd_settime, None),
            "timerfd_gettime": (lambda trap: self._get(trap, self._timerfd(trap)), None),
        }
        return {name: (or_the_hosts(handler), when) for name, (handler, when) in table.items()}

    def ring(self) -> bool:
        """Ring those whose time has come, and say whether there were any."""
        if (now_ns := self._link.time_ns) < self.next_ns:
            return False
        for key, timer in list(self._timers.items()):
            if timer.end_ns <= now_ns:
                periods = 1 + (now_ns - timer.end_ns) // (timer.period_ns or NEVER)
                timer.end_ns = (
                    timer.end_ns + periods * timer.period_ns if timer.period_ns else NEVER
                )
                timer.has_rung = True
                try:
                    timer.ring(timer, periods)
                except OSError:
                    del self._timers[key]
            elif not timer.process.threads and (timer.end_ns == NEVER or not isinstance(key, int)):
                del self._timers[key]
        self.next_ns = min((each.end_ns for each in self._timers.values()), default=NEVER)
        return True

    def has_a_silent_one(self) -> bool:
        """Whether a process that uses perf has a periodic timer that never rang."""
        return any(
            thread.has_used_perf
            for timer in self._timers.values()
            if timer.period_ns and timer.end_ns != NEVER and not timer.has_rung
            for thread in timer.process.threads.values()
        )

    def _arm(self, timer: _Timer, period_ns: int, ns: int, *, is_absolute: bool = False) -> None:
        timer.period_ns = period_ns
        end_ns = self._times.deadline(ns, timer.clock, is_absolute=is_absolute)
        timer.end_ns = end_ns if ns else NEVER
        self.next_ns = min(self.next_ns, timer.end_ns)

    def _left_ns(self, timer: _Timer, unit: int = TIMESPEC) -> int:
        return 0 if timer.end_ns == NEVER else max(timer.end_ns - self._link.time_ns, unit)

    def _get(self, trap: Trap, timer: _Timer, unit: int = TIMESPEC, index: int = 1) -> int:
        left_ns = self._left_ns(timer, unit)
        write_times(trap, trap.arguments[index], timer.period_ns, left_ns, unit=unit)
        return 0

    def _settime(self, trap: Trap, timer: _Timer) -> int:
        period_ns, ns = _read_setting(trap, trap.arguments[2], TIMESPEC)
        self._get(trap, timer, index=3)
        self._arm(timer, period_ns, ns, is_absolute=bool(trap.arguments[1] & TIMER_ABSTIME))
        return 0

    def _interval(self) -> _Timer:
        process = self._family.current
        return self._timers.setdefault(process, _Timer(process, MONOTONIC, _send_alarm))

    def _alarm(self, trap: Trap) -> int:
        left_ns = self._left_ns(timer := self._interval())
        self._arm(timer, 0, (trap.arguments[0] & INT) * SECOND)
        return max((left_ns + SECOND // 2) // SECOND, left_ns > 0)

    def _setitimer(self, trap: Trap) -> int:
        address = trap.arguments[1]
        period_ns, ns = _read_setting(trap, address, TIMEVAL) if address else (0, 0)
        self._get(trap, timer := self._interval(), TIMEVAL, index=2)
        self._arm(timer, period_ns if ns else 0, ns)
        return 0

    def _posix_key(self, number: int) -> object:
        return self._family.current, self._family.current.execs, number

    def _posix(self, trap: Trap) -> _Timer:
        if (timer := self._timers.get(self._posix_key(trap.integer(0)))) is None:
            raise NotOurs
        return timer

    def _timer_create(self, trap: Trap) -> int:
        process, number = self._family.current, next(self._numbers)
        value, signo, how, tid = number, int(signal.SIGALRM), _SIGEV_SIGNAL, 0
        if address := trap.arguments[1]:
            value, signo, how, tid = _SIGEVENT.unpack(trap.read(address, _SIGEVENT.size))
        tid *= how == _SIGEV_THREAD_ID
        is_to_a_thread = how == _SIGEV_THREAD_ID and procfs.state(tid, process.pid) != "X"
        sends = (how == _SIGEV_SIGNAL or is_to_a_thread) and 0 < signo < signal.NSIG
        if not (sends or how == _SIGEV_NONE):
            raise NotOurs
        execs = process.execs

        def ring(timer: _Timer, periods: int) -> None:
            if process.execs != execs or not process.threads:
                raise ProcessLookupError
            if sends and procfs.signals(tid or process.pid).pending >> (signo - 1) & 1:
                timer.overruns += periods
            elif sends:
                timer.overruns = min(periods - 1, 2**31 - 1)
                info = _SIGINFO.pack(signo, 0, _SI_TIMER, number, timer.overruns, value)
                name, to = ("rt_tgsigqueueinfo", [tid]) if tid else ("rt_sigqueueinfo", [])
                libc.call(
                    "syscall", host_architecture().numbers[name], process.pid, *to, signo, info
                )

        trap.write(trap.arguments[2], struct.pack("i", number))
        self._timers[self._posix_key(number)] = _Timer(process, trap.integer(0), ring)
        return 0

    def _timer_delete(self, trap: Trap) -> int | None:
        return 0 if self._timers.pop(self._posix_key(trap.integer(0)), None) else None

    def _timerfd(self, trap: Trap) -> _Timer:
        if (timer := self._timers.get(_number_of(trap.tid, trap.integer(0)))) is None:
            raise NotOurs
        return timer

    def _timerfd_settime(self, trap: Trap) -> int:
        """A copy of ours would keep it in its epolls once closed. So it is known by a number,
        which it keeps for us as its interval."""
        process, fd = self._family.current, trap.integer(0)
        if (number := _number_of(trap.tid, fd)) is None or trap.integer(1) & ~_TFD_FLAGS:
            raise NotOurs
        _read_setting(trap, trap.arguments[2], TIMESPEC)
        with libc.closing(libc.copy_fd(process.pidfd, fd)) as copy:
            if number not in self._timers:
                number = next(self._numbers)
                clock = int(procfs.fields(f"self/fdinfo/{copy}")[b"clockid"])
                self._timers[number] = _Timer(process, clock, partial(self._tick, number, fd))
            libc.call("timerfd_settime", copy, 0, struct.pack("4q", number, 0, 0, 0), 0)
        return self._settime(trap, self._timers[number])

    def _tick(self, number: int, fd: int, timer: _Timer, periods: int) -> None:
        if not timer.process.threads or _number_of(timer.process.pid, fd) != number:
            timer.process, fd = self._find(number)
            timer.ring = partial(self._tick, number, fd)
        with libc.closing(libc.copy_fd(timer.process.pidfd, fd)) as copy:
            ticks = int(procfs.fields(f"self/fdinfo/{copy}")[b"ticks"]) + periods
            fcntl.ioctl(copy, _TFD_IOC_SET_TICKS, struct.pack("Q", min(ticks, 2**64 - 1)))

    def _find(self, number: int) -> tuple[Process, int]:
        """A timerfd that has moved to another descriptor, or to a child."""
        self._family.look_for_children()
        for process in filter(None, map(self._family.process_of, self._family.pids)):
            with suppress(OSError):
                for fd in map(int, os.listdir(f"/proc/{process.pid}/fd")):  # noqa: PTH208
                    if _number_of(process.pid, fd) == number:
                        return process, fd
        raise FileNotFoundError


def _number_of(tid: int, fd: int) -> int | None:
    """None unless it is a timerfd."""
    if procfs.link(tid, fd) != _TIMERFD:
        return None
    interval = procfs.fields(f"{tid}/fdinfo/{fd}").get(b"it_interval", b"0")
    return int(interval.strip(b" (").partition(b",")[0])


def _read_setting(trap: Trap, address: int, unit: int) -> tuple[int, int]:
    """Its period, and its first expiry."""
    try:
        return read_time(trap, address, unit), read_time(trap, address + 16, unit)
    except NotOurs:
        raise OSError(errno.EINVAL, "that is no time") from None


def _send_alarm(timer: _Timer, _: int) -> None:
    if not timer.process.threads:
        raise ProcessLookupError
    signal.pidfd_send_signal(timer.process.pidfd, signal.SIGALRM)

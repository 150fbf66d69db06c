"""The process between perfd and the program, which lasts until all of the program has ended.

It adopts orphans, since only an ancestor may read their memory. It passes signals on. And if perfd
is killed it kills the program, whose calls nobody would answer. It runs with every signal blocked.
It is also the program's `tracer`.
"""

import ctypes
import os
import signal
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from perfd.programs.live import libc, procfs, tracer
from perfd.programs.noting import STOPPING

PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
#: A descendant's pid, and its exit code or minus its signal. In place of a pid, these two say that
#: tracing is denied, and that some program has its vDSO.
FAILURE = struct.Struct("2i")
UNTRACED, VDSO_KEPT = 0, -1
#: Those that perfd passes on.
RELAYED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)
_EVERY = signal.valid_signals()
_URGENT = _EVERY - {signal.SIGCHLD}
#: How long perfd may take to tell of a signal that came to the whole process group.
_SAME_SIGNAL_S = 10.0
#: How a program is stopped: each signal, and how long it has to work. `SIGKILL` follows.
_AT_ITS_TIME = ((signal.SIGINT, 3.0), (signal.SIGTERM, 3.0))
#: How long the rest have to obey a signal that ended the first process: any, and `SIGTERM`.
_PATIENCE_S, _LAST_PATIENCE_S = 3.0, 10.0
#: perfd's orders are real-time signals: these three, and then one for each of `RELAYED`.
#: The value of `LET_GO` is the thread to stop tracing.
LET_GO, KILL, STOP, _RELAY = 39, 40, 41, 42


def relay(number: int) -> int:
    """The order to pass a signal on."""
    return _RELAY + RELAYED.index(signal.Signals(number))


def take_charge(perfd: int) -> None:
    libc.call("prctl", PR_SET_PDEATHSIG, KILL, 0, 0, 0)
    if os.getppid() != perfd:
        raise ProcessLookupError("perfd has died already")
    libc.call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A signal that it gets too is taken to be the group's, so `pkill perfd` must not find it.
    libc.call("prctl", _PR_SET_NAME, b"keeper", 0, 0, 0)
    _, start, end = procfs.layout(os.getpid())
    ctypes.memmove(start, b"keeper".ljust(end - start, b"\0"), end - start - 1)


def trace(program: int, failures: int) -> bool:
    try:
        tracer.seize(program)
    except OSError:
        os.write(failures, FAILURE.pack(UNTRACED, 0))
        return False
    return True


class Keeper:
    """Each process but the first that fails is written to the file `failures`."""

    def __init__(
        self,
        program: int,
        failures: int,
        trapped: tracer.Trapped,
        give_notice: Callable[[int], bool],
    ) -> None:
        self._give_notice = give_notice
        self._program, self._failures, self._trapped = program, failures, trapped
        self._status: int | None = None
        #: When each signal came to the process group, until perfd tells of it too.
        self._heard: defaultdict[int, list[float]] = defaultdict(list)
        #: The signals from outside, and whether the whole group had each.
        self._passed_on: dict[int, bool] = {}
        self._steps: Iterator[tuple[int, float]] = iter(())
        self._deadline: float | None = None
        self._excused: set[int] = set()
        #: The threads to let go of when they next stop.
        self._leaving: set[int] = set()

    def keep(self) -> int:
        """Returns the program's status as a shell gives it, or 0 if it only obeyed `STOP`."""
        while self._reap():
            if self._status is not None and self._deadline is None:
                self._end_the_rest(self._status)
            number, value = _next_signal(self._deadline)
            if number == LET_GO:
                with suppress(OSError):  # It has ended, or has been let go.
                    tracer.interrupt(value)
                    self._leaving.add(value)
            elif number == KILL:
                self._steps, self._deadline = iter(()), 0.0
            elif number == STOP and self._deadline is None:
                self._steps, self._deadline = iter(_AT_ITS_TIME), 0.0
            elif number is None:
                sent, patience_s = next(self._steps, (signal.SIGKILL, 0.05))
                _send(sent, procfs.descendants(os.getpid()))
                self._excused.add(128 + sent)
                self._deadline = time.monotonic() + patience_s
            elif number in RELAYED:
                self._heard[number].append(time.monotonic())
            elif _RELAY <= number < _RELAY + len(RELAYED):
                self._pass_on(RELAYED[number - _RELAY])
        assert self._status is not None
        return self._status

    def _reap(self) -> bool:
        """Attend to those that have stopped or ended. False once none is left.

        Linux always tells of the same ones first, so none goes on until all have been heard.
        """
        stopped: dict[int, int] = {}
        try:
            while found := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if found.si_code != os.CLD_TRAPPED:
                    self._give_notice(found.si_pid)
                pid = how = 0
                with suppress(ChildProcessError):  # An exec has changed its pid.
                    pid, how = os.waitpid(found.si_pid, os.WNOHANG)
                if pid and os.WIFSTOPPED(how):
                    stopped[pid] = how
                elif pid:
                    stopped.pop(pid, None)
                    self._bury(pid, os.waitstatus_to_exitcode(how))
        except ChildProcessError:
            return False
        for tid, how in stopped.items():
            if not (event := how >> 16) and self._give_notice(tid):
                tracer.resume(tid, 0, 0)
            else:
                self._attend(tid, os.WSTOPSIG(how), event)
        return True

    def _bury(self, pid: int, code: int) -> None:
        self._leaving.discard(pid)
        as_a_shell = 128 - code if code < 0 else code
        if pid == self._program:
            self._status = 0 if as_a_shell in self._excused else as_a_shell
        elif code and as_a_shell not in self._excused:
            os.write(self._failures, FAILURE.pack(pid, code))

    def _attend(self, tid: int, number: int, event: int) -> None:
        if event == tracer.EVENT_EXEC:
            try:
                tracer.hide_vdso(tid)
            except (OSError, ValueError):
                if (status := procfs.status(tid)) and not status.is_zombie:
                    os.write(self._failures, FAILURE.pack(VDSO_KEPT, 0))
        elif not event:
            with suppress(OSError):  # It was killed meanwhile.
                if tracer.asks_to_be_traced(tid, number):
                    self._leaving.add(tid)
                    number = 0
                elif tracer.call_by_alias(tid, number):
                    number = 0
                else:
                    tracer.mend_call(tid, number, self._trapped)
        if tid in self._leaving:
            self._leaving.remove(tid)
            tracer.detach(tid, 0 if event else number)
        else:
            tracer.resume(tid, number, event)

    def _pass_on(self, number: int) -> None:
        """To the first process or else to the rest, but not to any that had it from the group."""
        recent = [at for at in self._heard[number] if time.monotonic() < at + _SAME_SIGNAL_S]
        self._heard[number], self._passed_on[number] = recent[1:], bool(recent)
        if self._status is None:
            _send(number, [self._program], but_the_group=bool(recent))
        elif self._deadline is not None or number not in STOPPING:
            _send(number, procfs.descendants(os.getpid()), but_the_group=bool(recent))
        else:
            self._end_the_rest(128 + number)

    def _end_the_rest(self, status: int) -> None:
        """If a signal from outside ended the first process, as it does a shell, nothing is left.

        What runs in the background ignores Ctrl-C, so it is sent `SIGTERM`.
        """
        for number, was_the_groups in self._passed_on.items():
            if number == signal.SIGTERM or status == 128 + number:
                _send(signal.SIGTERM, procfs.descendants(os.getpid()), but_the_group=was_the_groups)
                patience_s = _LAST_PATIENCE_S
                if was_the_groups and number != signal.SIGTERM:
                    self._steps, patience_s = iter([(signal.SIGTERM, patience_s)]), _PATIENCE_S
                self._deadline = time.monotonic() + patience_s
                return


def _next_signal(deadline: float | None) -> tuple[int | None, int]:
    """Its number and its value, which Python gives only by the name that shares its place."""
    left_s = None if deadline is None else deadline - time.monotonic()
    if left_s is not None and left_s <= 0:  # A flood must not put off the deadline, or an order.
        return None, 0
    received = signal.sigtimedwait(_URGENT, 0) or (
        signal.sigwaitinfo(_EVERY) if left_s is None else signal.sigtimedwait(_EVERY, left_s)
    )
    return (None, 0) if received is None else (received.si_signo, received.si_status)


def _send(number: int, pids: Iterable[int], *, but_the_group: bool = False) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            if not (but_the_group and os.getpgid(pid) == os.getpgrp()):
                os.kill(pid, number)

"""The process between perfd and the program, which lasts until all of the program has ended.

It adopts orphans, since only an ancestor may read their memory. It passes signals on. And if perfd
is killed it kills the program, whose calls nobody would answer. It runs with every signal blocked.
It is also the program's `tracer`.
"""

import os
import signal
import struct
import time
from contextlib import suppress

from perfd.programs.live import libc, procfs, tracer

PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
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
#: A terminal sends these to the whole process group, so the program may have had its own.
_OF_A_TERMINAL = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_SAME_SIGNAL_S = 0.5
#: How a program is stopped: each signal, and how long it has to work.
_STOPPING = ((signal.SIGINT, 3.0), (signal.SIGTERM, 3.0))
#: perfd's orders are real-time signals: these two, and then one for each of `RELAYED`.
KILL, STOP, _RELAY = 40, 41, 42


def relay(number: int) -> int:
    """The order to pass a signal on."""
    return _RELAY + RELAYED.index(signal.Signals(number))


def take_charge(perfd: int) -> None:
    libc.call("prctl", PR_SET_PDEATHSIG, KILL, 0, 0, 0)
    if os.getppid() != perfd:
        raise ProcessLookupError("perfd has died already")
    libc.call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def trace(program: int, failures: int) -> None:
    try:
        tracer.seize(program)
    except OSError:
        os.write(failures, FAILURE.pack(UNTRACED, 0))


def keep(program: int, failures: int) -> int:
    """Returns the program's status as a shell gives it, or 0 if it only obeyed `STOP`.

    Each other process that fails is written to the file `failures`.
    """
    status: int | None = None
    heard: dict[int, float] = {}
    steps, deadline = iter(_STOPPING), None
    excused: set[int] = set()
    while True:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, how = ended
                if os.WIFSTOPPED(how):
                    _attend(pid, os.WSTOPSIG(how), how >> 16, failures)
                    continue
                code = os.waitstatus_to_exitcode(how)
                as_a_shell = 128 - code if code < 0 else code
                if pid == program:
                    status = 0 if as_a_shell in excused else as_a_shell
                elif code and as_a_shell not in excused:
                    os.write(failures, FAILURE.pack(pid, code))
        except ChildProcessError:
            assert status is not None
            return status
        number = _next_signal(deadline)
        if number == KILL:
            steps, deadline = iter(()), 0.0
        elif number is None or (number == STOP and deadline is None):
            sent, patience_s = next(steps, (signal.SIGKILL, 0.05))
            _signal_all(sent)
            excused.add(128 + sent)
            deadline = time.monotonic() + patience_s
        elif number in _OF_A_TERMINAL:
            heard[number] = time.monotonic()
        elif _RELAY <= number < _RELAY + len(RELAYED):
            sent = RELAYED[number - _RELAY]
            if status is not None:
                # What is left runs in the background, where Ctrl-C is ignored.
                _signal_all(signal.SIGTERM if sent in _OF_A_TERMINAL else sent)
            elif time.monotonic() > heard.pop(sent, 0) + _SAME_SIGNAL_S:
                os.kill(program, sent)


def _attend(tid: int, number: int, event: int, failures: int) -> None:
    if event == tracer.EVENT_EXEC:
        try:
            tracer.hide_vdso(tid)
        except (OSError, ValueError):
            if (status := procfs.status(tid)) and not status.is_zombie:
                os.write(failures, FAILURE.pack(VDSO_KEPT, 0))
    tracer.resume(tid, number, event)


def _next_signal(deadline: float | None) -> int | None:
    every = signal.valid_signals()
    if deadline is None:
        return signal.sigwait(every)
    received = signal.sigtimedwait(every, max(0, deadline - time.monotonic()))
    return None if received is None else received.si_signo


def _signal_all(number: int) -> None:
    for pid in procfs.descendants(os.getpid()):
        with suppress(ProcessLookupError):
            os.kill(pid, number)

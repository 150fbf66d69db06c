"""Starting a program under a filter, with the input, output and signals that perfd was given."""

import ctypes
import errno
import gc
import os
import resource
import select
import signal
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import clock_gettime_ns, monotonic_ns, pthread_getcpuclockid
from typing import NamedTuple, NoReturn

from perfd.programs.live import keeper, libc, procfs, seccomp, tracer
from perfd.programs.live.host import INSTEAD, OWN_FAILURE, CannotRun, host_architecture
from perfd.programs.live.numbers import Architecture
from perfd.programs.noting import STOPPING

NOT_RUNNABLE, NOT_FOUND = 126, 127
#: Without these, a program would seem to cost nothing. Each is tried with no valid argument.
ESSENTIAL = ("perf_event_open", "sched_setaffinity")
#: Those that containers' filters fail.
_OFTEN_HIDDEN = ("perf_event_open", "bpf")
_HEARD = 1
_UNTRACED, _TRACED = 1, 2
#: Once told to stop, perfd gives up if it does no work between so many looks, so far apart.
_STALLED_LOOKS, _LOOK_S = 30, 0.1


class Launched(NamedTuple):
    listener: seccomp.Listener
    #: The program's parent, and a descriptor that is readable once all has ended.
    keeper: int
    ended: int
    #: The file of the keeper's `FAILURE`s.
    failures: int
    #: When each signal to stop came from outside, by the monotonic clock.
    interrupts_ns: list[int]
    #: The calls that a filter around perfd fails.
    hidden: list[str]

    def misses(self, name: str) -> bool:
        """Whether the call fails before it can be trapped."""
        is_traced = (keeper.UNTRACED, 0) not in self.failed()
        return name in self.hidden and not (is_traced and name in host_architecture().aliases)

    def failed(self) -> list[tuple[int, int]]:
        """The keeper's `FAILURE`s so far. `UNTRACED` is there from the start, if at all."""
        written = os.pread(self.failures, os.fstat(self.failures).st_size, 0)
        return list(keeper.FAILURE.iter_unpack(written))

    def status(self) -> int:
        """Wait for the end, and return the program's status as a shell gives it."""
        ended = os.waitid(os.P_PID, self.keeper, os.WEXITED | os.WNOWAIT)
        assert ended is not None
        if ended.si_code != os.CLD_EXITED:
            raise CannotRun("the process that watched over the program was killed")
        return ended.si_status


@contextmanager
def launch(
    command: Sequence[str],
    environment: Mapping[str, str],
    calls: Iterable[tuple[str, seccomp.When | None]],
    give_notice: Callable[[int], bool],
) -> Iterator[Launched]:
    """`environment` is added to perfd's own. Whatever still runs after the block is killed.

    The keeper calls `give_notice` with each thread that has ended, or is about to take a signal.
    If that returns True, the signal is dropped.
    """
    architecture, perfd = host_architecture(), os.getpid()
    if Path("/proc/self").resolve().name != str(perfd):
        raise CannotRun(f"exec needs a /proc that shows its own processes. {INSTEAD}")
    numbers = architecture.numbers
    trapped = {numbers[name]: (name, when) for name, when in calls if name in numbers}
    trapped |= {number: (name, None) for name, number in architecture.aliases.items()}
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    interrupts_ns: list[int] = []

    is_over = threading.Event()
    watchdog = threading.Thread(target=_watch_for_a_stall, args=(is_over,), daemon=True)

    def relay(number: int, _: object) -> None:
        if number in STOPPING:
            interrupts_ns.append(monotonic_ns())
            if len(interrupts_ns) == 1:
                watchdog.start()
        os.kill(pid, keeper.relay(number))

    # The listener closes last, or a program that is being killed would see its calls fail.
    with ours, theirs, ExitStack() as descriptors, ExitStack() as stack:
        descriptors.callback(os.close, failures := os.memfd_create("failures"))
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            stack.callback(signal.signal, signal.SIGCHLD, on_child)
            hidden = [n for n in _OFTEN_HIDDEN if seccomp.is_failed_outside(architecture, n)]
            if not (pid := os.fork()):
                start = _Start(command, environment, architecture, trapped, hidden, mask, on_child)
                _become_keeper(perfd, start, theirs, failures, give_notice)
            stack.callback(os.waitpid, pid, 0)
            stack.callback(os.kill, pid, keeper.KILL)
            stack.callback(signal.signal, keeper.STOP, signal.signal(keeper.STOP, _give_up))
            stack.callback(is_over.set)
            for number in keeper.RELAYED:
                before = signal.signal(number, relay)
                signal.siginterrupt(number, False)
                stack.callback(signal.signal, number, before)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
        # Only now, so that the program keeps the limit that it was given.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

        refusal, fds, _, _ = socket.recv_fds(ours, 16, 1)
        if not fds:
            raise CannotRun(_why_no_filter(int(refusal or errno.ECHILD)))
        descriptors.callback(os.close, fds[0])
        descriptors.callback(os.close, ended := os.pidfd_open(pid))
        _hear_trial_calls(listener := seccomp.Listener(fds[0], architecture), ours)
        yield Launched(listener, pid, ended, failures, interrupts_ns, hidden)
        if code := int(ours.recv(16) or 0):
            status = NOT_FOUND if code == errno.ENOENT else NOT_RUNNABLE
            raise CannotRun(f"cannot run {command[0]!r}: {os.strerror(code)}", status)


def _watch_for_a_stall(is_over: threading.Event) -> None:
    """A daemon that has stalled holds up perfd, and so the program, which cannot take a signal."""
    main = threading.main_thread().ident or 0
    clock, used_ns, looks = pthread_getcpuclockid(main), 0, 0
    while not is_over.wait(_LOOK_S):
        before_ns, used_ns = used_ns, clock_gettime_ns(clock)
        looks = looks + 1 if used_ns == before_ns else 0
        if looks == _STALLED_LOOKS:
            signal.pthread_kill(main, keeper.STOP)


def _give_up(*_: object) -> NoReturn:
    raise CannotRun("exec was told to stop, and the machine does not answer, so there is no result")


def _hear_trial_calls(listener: seccomp.Listener, channel: socket.socket) -> None:
    """If an outer filter kills for a call, or fails one that has no alias, it never comes."""
    poll = select.poll()
    for fd in (listener.fd, channel.fileno()):
        poll.register(fd, select.POLLIN)
    awaited = list(ESSENTIAL)
    while awaited:
        if poll.poll() != [(listener.fd, select.POLLIN)]:
            raise CannotRun(
                f"a seccomp filter around perfd blocks {awaited[0]}, so exec would not see the "
                "program's calls. Give `docker run` "
                "`--cap-add PERFMON`, or else `--security-opt seccomp=unconfined`. Under systemd, "
                f"add the call to SystemCallFilter. {INSTEAD}"
            )
        if (trap := listener.receive()) is not None:
            is_trial = trap.name == awaited[0]
            trap.answer(_HEARD if is_trial else None)
            del awaited[:is_trial]


def _make_trial_calls(architecture: Architecture) -> None:
    """Ends this process unless perfd answers them all."""
    for name in ESSENTIAL:
        with suppress(OSError):
            if libc.call("syscall", architecture.numbers[name], 0, -1, 0, -1, 0) == _HEARD:
                continue
        os._exit(OWN_FAILURE)


def _why_no_filter(code: int) -> str:
    if code == errno.EBUSY:
        reason = "another program, such as an outer `perfd exec`, already answers these calls"
    else:
        reason = f"this system denies it ({os.strerror(code)})"
    return f"exec needs seccomp's user notification, and {reason}. {INSTEAD}"


class _Start(NamedTuple):
    command: Sequence[str]
    environment: Mapping[str, str]
    architecture: Architecture
    trapped: tracer.Trapped
    hidden: Sequence[str]
    mask: Iterable[int]
    on_child: object


def _become_keeper(
    perfd: int,
    start: _Start,
    channel: socket.socket,
    failures: int,
    give_notice: Callable[[int], bool],
) -> NoReturn:
    status = OWN_FAILURE
    try:
        gc.disable()  # What perfd has dropped is for perfd to finalize.
        keeper.take_charge(perfd)
        go = os.eventfd(0, os.EFD_CLOEXEC)
        if not (program := os.fork()):
            _become_program(start, channel, is_traced=os.eventfd_read(go) == _TRACED)
        channel.close()
        os.eventfd_write(go, _TRACED if keeper.trace(program, failures) else _UNTRACED)
        status = keeper.Keeper(program, failures, start.trapped, give_notice).keep()
    finally:
        os._exit(status)


def _become_program(start: _Start, channel: socket.socket, *, is_traced: bool) -> NoReturn:
    """Sends the listener, and then an errno if anything fails."""
    # Python has changed `os.environ` and some signals to suit itself.
    given = (each.partition(b"=") for each in procfs.read("self/environ").split(b"\0") if each)
    added = {os.fsencode(name): os.fsencode(value) for name, value in start.environment.items()}
    variables = {name: value for name, _, value in given} | added
    arguments = _strings(map(os.fsencode, start.command))
    environment = _strings(b"=".join(pair) for pair in variables.items())
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)) or number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
    if start.on_child is signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    by_alias = [name for name in start.hidden if is_traced and name in start.architecture.aliases]
    steps = seccomp.compile_filter(
        start.architecture, dict(start.trapped.values()).items(), by_alias, is_traced=is_traced
    )
    try:
        libc.call("prctl", keeper.PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        # `socket.send_fds` imports a module, and an open would wait for a listener not yet sent.
        listener = seccomp.install(start.architecture, steps)
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, bytes(ctypes.c_int(listener)))
        channel.sendmsg([b"0"], [rights])
        _make_trial_calls(start.architecture)
        signal.pthread_sigmask(signal.SIG_SETMASK, start.mask)
        libc.call("execvpe", os.fsencode(start.command[0]), arguments, environment)
    except OSError as error:
        channel.send(str(error.errno).encode())
    os._exit(OWN_FAILURE)


def _strings(strings: Iterable[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    ended = [*strings, None]
    return (ctypes.c_char_p * len(ended))(*ended)

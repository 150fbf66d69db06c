"""The loop that serves a program until all of it has ended. It blocks, and knows no trio."""

import errno
import os
import select
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from time import monotonic_ns

from perfd.model.hardware.clock import MILLISECOND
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

OPAQUE = (
    "A process hid its memory, by changing user or by PR_SET_DUMPABLE."
    " It saw the host's files, and its perf calls failed."
)
MSR_WRITES = (
    "It wrote an MSR by another call than pwrite, which exec does not see. To count that, use"
    " perfd replay."
)
NO_TRACEPOINT = (
    "It looked up a tracepoint that this machine's tracefs does not list. To count that event, use"
    " perfd replay."
)
FEW_TRACEPOINTS = (
    "It listed tracepoints, and a real kernel has far more. If it picks its events from that list,"
    " use perfd replay."
)
#: So often we ask whether to stop, see that a daemon's machine is still there, and bring a manual
#: clock up to date.
_HEARTBEAT_NS = 50 * MILLISECOND


def supervise(
    command: Sequence[str],
    calls: SystemCalls,
    link: Link,
    machine: MachineFiles,
    is_time_to_stop: Callable[[], bool],
) -> int:
    """Returns the program's status as a shell gives it."""
    with (
        temporary_disk() as disk,
        closing(EventFiles(calls.munmap)) as files,
        closing(Family(calls, link)) as family,
    ):
        msrs = MsrFiles()
        served = Served(calls, link, family, files, msrs)
        paths = Paths(machine, disk, host_architecture(), served.affinity, msrs)
        table = {**served.calls(), **paths.calls()}
        trapped = [(name, when) for name, (_, when) in table.items()]
        handlers = {name: handler for name, (handler, _) in table.items()}
        with launch(command, machine.environment, trapped) as program:
            family.begin(program.keeper)
            _Loop(calls, link, family, files, handlers).run(program, is_time_to_stop)
            calls.unserved += Counter(
                {
                    MSR_WRITES: int(msrs.were_written),
                    NO_TRACEPOINT: paths.missed_tracepoints,
                    FEW_TRACEPOINTS: paths.listed_tracepoints,
                }
            )
            return program.status()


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

    def run(self, program: Launched, is_time_to_stop: Callable[[], bool]) -> None:
        listener, link = program.listener, self._link
        poll = select.poll()
        # In this order, whatever closed or ended before a call was made is seen along with it.
        for fd in (listener.fd, program.ended, self._family.endings, self._files.closings):
            poll.register(fd, select.POLLIN)
        only_a_call = [(listener.fd, select.POLLIN)]
        start_ns, timer_ns, is_stopping = monotonic_ns(), 0, False
        while True:
            if link.time_ns >= timer_ns:
                if not is_stopping and (is_stopping := is_time_to_stop()):
                    os.kill(program.keeper, keeper.STOP)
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
                if (serving_ns := monotonic_ns() - start_ns - link.time_ns) > MILLISECOND:
                    link.held_up(serving_ns)
                trap.answer(result)

    def _serve(self, trap: Trap) -> int | None:
        try:
            process = self._family.calling(trap.tid)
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
        self._calls.unserved[OPAQUE] += 1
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

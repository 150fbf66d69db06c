"""From each of a log's records to the typed system call that it shows."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from perfd.programs import abi, rings
from perfd.programs.abi import Ioctl
from perfd.programs.process import Thread
from perfd.programs.strace import arguments, lines
from perfd.programs.strace.arguments import Unreadable, leading, split, value
from perfd.programs.strace.descriptors import Descriptors
from perfd.programs.strace.lenient import LenientLink
from perfd.programs.strace.lines import Record, StraceReader
from perfd.programs.strace.merging import LogFile, merged
from perfd.programs.strace.other_files import OtherFiles
from perfd.programs.strace.refusals import Refusals
from perfd.programs.strace.sharing import Sharing, StrangerTable
from perfd.programs.strace.silences import Silences
from perfd.programs.strace.skimming import READS, TRANSFERS
from perfd.programs.strace.threads import Threads
from perfd.programs.syscalls import SystemCalls

_IOCTL_NAMES = {each.value: f"PERF_EVENT_IOC_{each.name}" for each in Ioctl}
_HIDDEN = (
    "The log hides its events' flags, such as disabled, so each is taken to start enabled and"
    " not to sample. Record it with strace -v."
)
_NO_CONFIG1 = (
    "The log hides a raw event's config1, so it is taken to be 0. Off-core events that differ in it"
    " compete for registers, and can rotate. Give strace -e 'abbrev=!perf_event_open'."
)
#: Intel's event selects for off-core responses, the front end and load latency.
_WITH_CONFIG1 = (0x2A, 0x2B, 0xB7, 0xBB, 0xC6, 0xCD)
_NOT_OPENED = (
    "The log uses events that it does not open, so this is a lower bound."
    " Trace the program from its start, with dup, fcntl and clone too."
)
_PASSED_ON = (
    "The program passes an event over a socket, and a replay cannot follow it there, so this is a"
    " lower bound. Run the program under `perfd exec`."
)
_RIGHTS = re.compile(r"cmsg_type=(?:SCM_RIGHTS|0x1)\b[^,]*, cmsg_data=\[([^}]*)")
_TASK_SWITCHES = (abi.PR_TASK_PERF_EVENTS_ENABLE, abi.PR_TASK_PERF_EVENTS_DISABLE)


class LoggedProgram:
    def __init__(self, link: LenientLink) -> None:
        self._link = link
        self._skip, self._assume, self._miss = (
            partial(link.notes.add, code) for code in ("skipped", "assumed", "log_gap")
        )
        self._silences = Silences(link)
        self._system = SystemCalls(link, link.options.caller)
        self._files = Descriptors(self._system)
        self._tables = self._files.tables
        self._sharing = Sharing(self._files, link.notes)
        self._threads = Threads(self._system, self._files, self._sharing, self._exiting)
        self._logs_exec = False
        formats = link.pmus[abi.Type.RAW]["formats"] if abi.Type.RAW in link.pmus else {}
        self._has_config1 = any(bits.startswith("config1") for bits in formats.values())
        self._refusals = Refusals()
        self._others = OtherFiles(link, self._system, self._files, self._sharing, self._refusals)
        #: Failed ones included.
        self._opens = 0
        self._handlers: dict[str, Callable[[Thread, Record], object]] = {
            "perf_event_open": self._open,
            "ioctl": self._ioctl,
            "mmap": self._mmap,
            "close": self._close,
            "close_range": self._close_range,
            "sched_setaffinity": self._set_affinity,
            "sched_getaffinity": self._get_affinity,
            "prctl": self._prctl,
            "sendmsg": self._sendmsg,
            "bpf": lambda thread, record: link.notes.of_bpf(leading(record.arguments)),
            **dict.fromkeys(("open", "openat", "openat2"), self._others.open),
            **dict.fromkeys(TRANSFERS, self._others.access),
            **dict.fromkeys(READS, self._read),
            **dict.fromkeys(("dup", "dup2", "dup3"), self._dup),
            **dict.fromkeys(("fcntl", "fcntl64"), self._fcntl),
            **dict.fromkeys(("execve", "execveat"), self._exec),
            **dict.fromkeys((*lines.CLONES, lines.CLONING), self._clone),
            lines.EXITED: self._exited,
            lines.CHILD_ENDED: self._child_ended,
        }
        self._reader = StraceReader(self._handlers, self._threads.may_matter, link.notes)

    @property
    def is_understood(self) -> bool:
        return bool(self._opens or self._others.calls)

    def follow(self, log: Iterable[str]) -> None:
        self._play(self._reader.records(log))

    def follow_files(self, files: Sequence[LogFile]) -> None:
        if len(files) == 1:
            self.follow(files[0].blocks(self._link.notes))
        else:
            self._play(merged(files, self._handlers, self._link.notes))
        self._link.finish()
        self._silences.finish()
        if refused := self._refusals.sentence():
            self._miss(refused)

    def _play(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.name == lines.ATTACHED:
                self._threads.attached(record.result)
                continue
            self._link.time_ns = record.time_ns or self._link.time_ns
            thread = self._threads.speaker(record.pid)
            try:
                self._handlers[record.name](thread, record)
            except Unreadable:
                name = "clone" if record.name == lines.CLONING else record.name
                self._miss(f"A call of {name} whose arguments cannot be read. {lines.AGAIN}")
            if self._link.guarded:
                self._silences.follow(thread)

    def _open(self, thread: Thread, record: Record) -> None:
        attr, (pid, cpu, group_fd, flags) = arguments.open_call(record.arguments)
        self._opens += 1
        self._refusals.of_event(attr, cpu, record.error)
        if record.error:
            self._skip(f"A call of perf_event_open that failed ({record.error}).")
            return
        if arguments.hides_flags(record.arguments):
            self._miss(_HIDDEN)
        needs_config1 = attr.type == abi.Type.RAW and attr.config & 0xFF in _WITH_CONFIG1
        if needs_config1 and self._has_config1 and "config1" not in record.arguments:
            self._link.notes.add("stand_in", _NO_CONFIG1)
        (cpu,) = [-1] if cpu < 0 else self._link.options.on_machine([cpu])
        self._link.calling(thread)
        self._sharing.vacate(thread, record.result)
        self._sharing.name(self._tables[thread], record.result, None)
        cgroup = None
        if flags & abi.PERF_FLAG_PID_CGROUP:
            cgroup = self._others.cgroup(thread, pid, arguments.shown_cgroup(record.arguments))
            pid = -1
        elif pid > 0 and (target := self._threads.named(pid)) not in self._link.tasks:
            target.is_foreign = target not in self._threads.traced and target.affinity is None
            self._link.place(target)
        if group_fd < 0 or flags & abi.PERF_FLAG_FD_NO_GROUP:
            group_fd = -1
        elif self._sharing.holder(self._tables[thread], group_fd) is None:
            self._assume("An event whose leader the log does not open stands alone.")
            self._miss(_NOT_OPENED)
            group_fd = -1
        if pid >= 0 and attr.inherit:
            self._assume("Only children whose clone is in the log inherit events.")
        event = self._system.open(
            thread,
            attr,
            cpu=None if cpu < 0 else cpu,
            target=None if pid < 0 else self._threads.named(pid) if pid else thread,
            leader=None if group_fd < 0 else self._files.event(thread, group_fd),
            cgroup=cgroup,
        )
        self._files.install(thread, record.result, event, bool(flags & abi.PERF_FLAG_FD_CLOEXEC))

    def _ioctl(self, thread: Thread, record: Record) -> None:
        fd, is_event = arguments.descriptor(record.arguments)
        holder = self._sharing.holder(self._tables[thread], fd)
        if holder is None and not (is_event or "PERF_EVENT_IOC_" in record.arguments):
            return
        # Where two drivers share a number, strace prints `A or B`.
        names = split(record.arguments, 2)[1].split(" or ")
        request = max(0 if "(" in name else value(name) for name in names)
        if (
            request in (abi.FIOCLEX, abi.FIONCLEX)
            and holder is self._tables[thread]
            and not record.error
        ):
            self._files.set_close_on_exec(thread, fd, request == abi.FIOCLEX)
        if (name := _IOCTL_NAMES.get(request := request & 0xFFFF)) is None:
            return
        if request == Ioctl.SET_BPF:
            self._link.notes.of_bpf()
        if record.error:
            self._skip(f"A {name} that failed ({record.error}).")
        elif holder is None:
            self._miss(_NOT_OPENED)
        elif request in (Ioctl.ENABLE, Ioctl.DISABLE, Ioctl.RESET, Ioctl.PERIOD):
            argument = leading(split(record.arguments, 3)[2])
            self._system.control(thread, self._files.event(thread, fd), request, argument)
        elif request == Ioctl.REFRESH:
            self._assume(f"{name} enables an event, which then stays on.")
            self._system.control(thread, self._files.event(thread, fd), request)
        elif request == Ioctl.SET_OUTPUT:
            other, _ = arguments.descriptor(split(record.arguments, 3)[2])
            is_known = self._sharing.holder(self._tables[thread], other) is not None
            event = self._files.event(thread, fd)
            event.ring = self._files.event(thread, other).ring if is_known else None
            self._system.announce_ring(thread, event)
        else:
            self._tables[thread].get(fd)  # Even this call shows who shares the event.
            said = f"A {name}, which is not modelled."
            if request == Ioctl.MODIFY_ATTRIBUTES:
                self._link.notes.add("not_replayed", f"{said} Run the program under `perfd exec`.")
            else:
                self._skip(said)

    def _mmap(self, thread: Thread, record: Record) -> None:
        if record.error or not self._opens or "MAP_PRIVATE" in record.arguments:
            return
        _, length, prot, _, file, offset = split(record.arguments, 6)
        fd, _ = arguments.descriptor(file)
        if self._sharing.holder(self._tables[thread], fd) is not None:
            event = self._files.event(thread, fd)
            if leading(offset):
                rings.map_trace(event, value(length), is_writable=prot not in ("PROT_READ", "0x1"))
            else:
                event.ring = rings.new_ring(event, max(0, value(length) - 1) // abi.PAGE_SIZE)
            self._system.announce_ring(thread, event)

    def _sendmsg(self, thread: Thread, record: Record) -> None:
        sent = _RIGHTS.search(record.arguments)
        for fd in re.findall(r"(?:^|, )(\d{1,9})", sent[1]) if sent and not record.error else ():
            if self._sharing.holder(self._tables[thread], int(fd)) is not None:
                self._miss(_PASSED_ON)
                return

    def _read(self, thread: Thread, record: Record) -> None:
        fd, is_event = arguments.descriptor(record.arguments)
        holder = self._sharing.holder(self._tables[thread], fd)
        if holder is None and is_event:
            self._miss(_NOT_OPENED)
            return
        if holder is None or is_event is False:
            self._others.access(thread, record)
            return
        event = holder.entries[fd].event
        in_doubt = holder is not self._tables[thread] and not is_event
        size = abi.read_size(event.attr.read_format, len(event.group))
        if in_doubt and record.result != size:
            self._skip("A read by another pid, of a size that is not the event's.")
        elif record.error:
            self._skip(f"A read of an event that failed ({record.error}).")
        elif '"\\177ELF' in record.arguments:
            self._skip("A read of a library, at a number that was an event's before an exec.")
        else:
            if event.target is not None:
                self._assume_exec(event.target)
            # Each buffer of a vector is a read of its own.
            buffers = 1 if record.name == "read" else min(record.result // size, abi.IOV_MAX)
            for _ in range(max(1, buffers)):
                self._system.read(thread, self._files.event(thread, fd), sys.maxsize)

    def _close(self, thread: Thread, record: Record) -> None:
        """Even a close that fails leaves the number free."""
        fd, is_event = arguments.descriptor(record.arguments)
        table = self._tables[thread]
        self._sharing.name(table, fd, None)
        holder = self._sharing.holder(table, fd)
        if holder is table:
            self._files.drop(thread, table, fd)
        elif holder is None or is_event is False:
            return
        elif isinstance(table, StrangerTable) and table.borrows and not record.error:
            self._files.drop(thread, holder, fd)
        else:
            self._skip(
                "A close by a pid that is not seen to share the event. Trace clone to be sure."
            )

    def _close_range(self, thread: Thread, record: Record) -> None:
        table = self._tables[thread]
        if not record.error and (table.entries or table.paths):
            first, last, flags = map(value, split(record.arguments.replace("~0U", "-1"), 3))
            if first > last % 2**32:
                raise Unreadable
            self._files.close_range(thread, first, last % 2**32, flags)
            table = self._tables[thread]
            for fd in [] if flags & abi.CLOSE_RANGE_CLOEXEC else list(table.paths):
                if first <= fd <= last % 2**32:
                    self._sharing.name(table, fd, None)

    def _dup(self, thread: Thread, record: Record) -> None:
        table = self._tables[thread]
        if not record.error and (table.entries or table.paths):
            flags = value(split(record.arguments, 3)[2]) if record.name == "dup3" else 0
            old, _ = arguments.descriptor(record.arguments)
            self._files.dup(thread, old, record.result, bool(flags & abi.O_CLOEXEC))
            self._sharing.name(table, record.result, table.paths.get(old))

    def _fcntl(self, thread: Thread, record: Record) -> None:
        fd, _ = arguments.descriptor(record.arguments)
        table = self._tables[thread]
        if record.error or not (fd in table.entries or fd in table.paths):
            return
        name = split(record.arguments, 2)[1]
        command = arguments.SYMBOLS.get(name) if name.startswith("F_") else value(name)
        if command == abi.F_SETFD and fd in table.entries:
            flags = leading(split(record.arguments, 3)[2])
            self._files.set_close_on_exec(thread, fd, bool(flags & abi.FD_CLOEXEC))
        elif command == abi.F_DUPFD or command == abi.F_DUPFD_CLOEXEC:
            self._files.dup(thread, fd, record.result, command == abi.F_DUPFD_CLOEXEC)
            self._sharing.name(table, record.result, table.paths.get(fd))

    def _exec(self, thread: Thread, record: Record) -> None:
        self._logs_exec = True
        if not record.error:
            self._link.catch_up()
            self._files.execve(thread)

    def _assume_exec(self, thread: Thread) -> None:
        """It comes before the clock moves on, so the events count from the last call."""
        if thread.awaiting_exec and not (self._logs_exec and thread in self._threads.traced):
            self._assume(
                "A task with enable_on_exec events execs before they are read, or it exits."
            )
            self._system.execve(thread)

    def _clone(self, thread: Thread, record: Record) -> None:
        flags = arguments.clone_flags(record.arguments)
        self._link.catch_up()
        if record.name == lines.CLONING:
            self._threads.cloning[thread] = flags
        else:
            self._threads.end_clone(thread, record.result, flags)
            if child := self._system.threads.get(record.result):
                self._silences.follow(child)

    def _exited(self, thread: Thread, record: Record) -> None:
        self._link.notes.of_ending(record.result, used_perf=thread.has_used_perf)
        self._threads.exit(thread)

    def _exiting(self, thread: Thread) -> None:
        self._silences.leave(thread)
        self._assume_exec(thread)
        self._link.catch_up()

    def _child_ended(self, thread: Thread, record: Record) -> None:
        if (child := self._system.threads.get(record.result)) is not None:
            self._threads.exit(child)
        self._sharing.process_ended(record.result)

    def _set_affinity(self, thread: Thread, record: Record) -> None:
        if record.error:
            self._skip(f"A call of sched_setaffinity that failed ({record.error}).")
            return
        pid, mask = arguments.affinity(record.arguments)
        subject = self._threads.named(pid) if pid else thread
        self._link.catch_up()
        self._system.sched_setaffinity(subject, self._link.options.on_machine(mask))
        if subject in self._threads.traced:
            self._silences.follow(subject)

    def _get_affinity(self, thread: Thread, record: Record) -> None:
        """A mask of one CPU shows where the thread already was. A wider one says nothing."""
        if record.error:
            return
        pid, mask = arguments.affinity(record.arguments)
        subject = self._threads.named(pid) if pid else thread
        if len(mask) == 1:
            self._link.catch_up()
            subject.affinity = self._link.options.on_machine(mask)
            if subject.cpu not in subject.affinity:
                (subject.cpu,) = subject.affinity
                if subject in self._link.tasks:
                    self._link.run(subject)

    def _prctl(self, thread: Thread, record: Record) -> None:
        if not record.error and (option := leading(record.arguments)) in _TASK_SWITCHES:
            self._system.prctl(thread, option)

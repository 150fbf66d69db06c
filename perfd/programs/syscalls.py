"""Linux's system calls on a modelled machine. Each returns its result, or raises `PerfdError`.

A front end keeps the descriptors, and passes on the calls that concern events. A running program's
calls come with their raw arguments, and are checked. A log's are known to have succeeded, and go
straight to `open` and `control`.
"""

import ctypes
import struct
from array import array
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from mmap import PROT_WRITE
from typing import Any, Literal, TypeVar

from perfd.model.hardware.cpulist import CPUS_MAX
from perfd.model.hardware.generic import TRACEPOINT_IDS
from perfd.programs import abi, opening, rings
from perfd.programs.abi import EventAttr, Ioctl, Sample, Type
from perfd.programs.attrs import copy_attr, refuse
from perfd.programs.link import ENDLESS_PERIOD, EXCLUSIONS, Link
from perfd.programs.observer import Observer
from perfd.programs.process import OpenEvent, Thread, UserSpace
from perfd.programs.sysfs.tree import DriverFile
from perfd.programs.unrated import Unrated
from perfd_client.shapes import PmuInfo
from perfd_client.wire import PerfdError

_Call = TypeVar("_Call")
#: For each call, its level of support and what is left out. The manual's list is made from it.
SUPPORT: dict[str, tuple[Literal["full", "partial"], str]] = {}
_SWITCHES: dict[int, str] = {
    Ioctl.REFRESH: "event.enable",
    Ioctl.ENABLE: "event.enable",
    Ioctl.DISABLE: "event.disable",
    Ioctl.RESET: "event.reset",
}
_NO_BREAKPOINTS = (
    "Its breakpoints were refused, since this machine has no breakpoint PMU. Give --machine one"
    " that has."
)
_NO_CORE_PMU = (
    "Its hardware events were refused, since this machine has no core PMU. To count their cost,"
    " give --machine one that has."
)
_OF_A_CORE = (Type.HARDWARE, Type.HW_CACHE, Type.RAW)
_OPEN_FLAGS = 2 * abi.PERF_FLAG_FD_CLOEXEC - 1
_FOREIGN_TRACEPOINT = (
    "It opened a tracepoint by an id that this machine's tracefs does not give, and was refused."
    " To count that event, use perfd replay."
)


def _supports(names: str, *, but: str = "") -> Callable[[_Call], _Call]:
    SUPPORT[names] = ("partial" if but else "full", but)
    return lambda call: call


def pack_reading(event: OpenEvent, members: list[OpenEvent], reply: Mapping[str, Any]) -> bytes:
    """The reply to `event.read` or `event.read_group`, in the event's `read_format`."""
    wanted = event.attr.read_format
    whole = wanted & abi.PERF_FORMAT_GROUP
    words = [len(reply["values"]) if whole else reply["value"]]
    if wanted & abi.PERF_FORMAT_TOTAL_TIME_ENABLED:
        words.append(reply["enabled"])
    if wanted & abi.PERF_FORMAT_TOTAL_TIME_RUNNING:
        words.append(reply["running"])
    values = reply["values"] if whole else (0,)
    # A keyword would double the cost of `zip`.
    for member, value in zip(members, values):  # noqa: B905
        if whole:
            words.append(value)
        if wanted & abi.PERF_FORMAT_ID:
            words.append(member.id)
        if wanted & abi.PERF_FORMAT_LOST:
            words.append(member.lost)
    return array("Q", words).tobytes()


class SystemCalls:
    """`home` is the CPU on which threads start, and which they prefer when they must move.

    `is_host` says that the machine is only the default, which in CI is seldom the one meant.
    With `paranoid`, the program has no privilege, and that is `perf_event_paranoid`.
    """

    def __init__(
        self, link: Link, home: int, *, is_host: bool = False, paranoid: int | None = None
    ) -> None:
        self._link, self._note, self._is_host = link, link.notes.add, is_host
        self._home, self._paranoid = home, paranoid
        self.observer = Observer()
        self._unrated = Unrated(link)
        self._ids = count()
        #: The threads that have each, or None for a CPU's.
        self._breakpoints: dict[OpenEvent, set[Thread | None]] = {}
        self.threads: OrderedDict[int | None, Thread] = OrderedDict()
        self._refused_with_exclusions: defaultdict[object, Counter[str]] = defaultdict(Counter)

    def add_thread(self, pid: int | None) -> Thread:
        """The first thread, one from outside the program, or a child to pass to `clone`."""
        self.threads[pid] = thread = Thread(pid, self._home)
        return thread

    @_supports("perf_event_open", but="Only the program's own work gives samples")
    def perf_event_open(
        self,
        thread: Thread,
        user: UserSpace,
        address: int,
        pid: int,
        cpu: int,
        group_fd: int,
        flags: int,
    ) -> OpenEvent:
        """The front end gives the event a descriptor, and sees to `PERF_FLAG_FD_CLOEXEC`."""
        pid, cpu, group_fd = (ctypes.c_int(each).value for each in (pid, cpu, group_fd))
        refuse("EINVAL", {"there is no such flag": flags & ~_OPEN_FLAGS})
        attr = copy_attr(user, address)
        opening.check_rights(attr, self._paranoid)
        opening.check_rate(attr, self._link.frequency_max)
        of_cgroup = flags & abi.PERF_FLAG_PID_CGROUP
        refuse("EINVAL", {"a cgroup needs a folder and a CPU": of_cgroup and -1 in (pid, cpu)})
        other = None if group_fd == -1 else user.event(group_fd)
        refuse("ENODEV", {"the leader's task has gone": other and other.has_ended})
        leader = None if flags & abi.PERF_FLAG_FD_NO_GROUP else other
        target = None
        if pid != -1 and not of_cgroup:
            refuse("ESRCH", {"there is no such thread": pid < 0})
            target = user.thread(pid) if pid else thread
        opening.check_before_pmu(attr, cpu, self._link.cpu_count, target, leader)
        pmu, on_cpu = self._pmu(attr), None if cpu == -1 else cpu
        opening.check_as_driver(attr, pmu)
        if attr.type == Type.TRACEPOINT and pmu and attr.config not in TRACEPOINT_IDS:
            if 0 < attr.config < TRACEPOINT_IDS.start:
                self._note("unserved", _FOREIGN_TRACEPOINT)
            raise PerfdError(f"EINVAL: no tracepoint has the id {attr.config}")
        if attr.type == Type.BREAKPOINT:
            opening.check_debug_registers(self._breakpoints, on_cpu, target)
        self._link.calling(thread)
        try:
            opening.check_after_pmu(attr, pmu)
            cgroup = user.cgroup(pid) if of_cgroup else None
            opening.check_sampling(attr, in_software=attr.type == Type.SOFTWARE)
            if self._paranoid is not None:
                is_own = target is not None and user.may_trace(target)
                opening.check_target(attr, pmu, self._paranoid, target, is_own=is_own)
            output = other if flags & abi.PERF_FLAG_FD_OUTPUT else None
            ring = rings.ring_to_share(attr, on_cpu, target, output) if output else None
            opening.check_group(attr, leader, self._pmu(leader.attr) if leader else None)
        except PerfdError:
            self._try_pmu(thread, attr, of_task=target is not None)
            raise
        if attr.type in _OF_A_CORE and not self._link.has_core_pmu:
            self._note("unserved" if self._is_host else "driver_refusal", _NO_CORE_PMU)
        elif pmu is None and attr.type == Type.BREAKPOINT:
            self._note("unserved", _NO_BREAKPOINTS)
        elif pmu is None and attr.type > Type.BREAKPOINT:
            said = f"This machine has no PMU of type {attr.type}, so its events fail."
            self._note("unserved", f"{said} Give --machine a capture of one that has.")
        with self._naming_refusals(attr):
            event = self.open(thread, attr, cpu=on_cpu, target=target, leader=leader, cgroup=cgroup)
        if ring is not None:
            event.ring = ring
            self.announce_ring(thread, event)
        if attr.type == Type.BREAKPOINT:
            self._breakpoints[event] = {target}
        for code, said in opening.unserved(event, pmu):
            self._note(code, said)
        if not attr.disabled:
            self._let_member_on(event)
        self.observer.opened(event)
        return event

    @contextmanager
    def _naming_refusals(self, attr: EventAttr) -> Iterator[None]:
        """The program gets only an errno, and a plug-in's author wants the driver's own words."""
        pmu, selector = self._pmu(attr), (attr.type, attr.config, attr.config1, attr.config2)
        excludes = attr.exclude_hv or any(getattr(attr, name) for name in EXCLUSIONS)
        try:
            yield
        except PerfdError as refusal:
            # Tools try a core's and the kernel's own events as a matter of course.
            if pmu and attr.type > Type.BREAKPOINT and "instructions" not in pmu["events"]:
                said = f"The driver {pmu['name']} refused an event: {refusal}"
                self._note("driver_refusal", said)
                if excludes:
                    self._refused_with_exclusions[selector][said] += 1
            raise
        if not excludes and selector in self._refused_with_exclusions:
            # perf finds out what a PMU can exclude by trying, and it has now got its event.
            for said, times in self._refused_with_exclusions.pop(selector).items():
                self._note("driver_refusal", said, -times)

    def _pmu(self, attr: EventAttr) -> PmuInfo | None:
        """None for a generic event, too."""
        return self._link.pmus.get(attr.type)

    def _try_pmu(self, thread: Thread, attr: EventAttr, *, of_task: bool) -> None:
        """For an open that fails late. Linux has by then asked the PMU, whose refusal wins, and
        which may have patched code. On the caller's own CPU, that is all that an open does."""
        cpu, target = (None, thread) if of_task else (thread.cpu, None)
        trial = OpenEvent(0, f"{self._link.prefix}trial", attr, cpu, thread, target, None)
        with self._naming_refusals(attr):
            self._link.open(trial, thread)
        self._link.use(trial, thread, "event.close")

    def open(
        self,
        thread: Thread,
        attr: EventAttr,
        *,
        cpu: int | None,
        target: Thread | None = None,
        leader: OpenEvent | None = None,
        cgroup: str | None = None,
    ) -> OpenEvent:
        """`cgroup` is a path such as `/a/b`, or any other name that tells cgroups apart."""
        thread.has_used_perf = True
        self._link.run(thread)
        if target is not None and target is not thread:
            if not self._link.is_running(target):
                self._link.place(target)
            self._link.settle(target)
            self._link.run(thread)
        number = next(self._ids)
        name = f"{self._link.prefix}event {number}"
        event = OpenEvent(number + 1, name, attr, cpu, thread, target, leader, cgroup)
        self._link.open(event, thread)
        thread.opened[event] = None
        if leader is not None:
            leader.siblings[event] = None
        if target is not None:
            target.counted_by += 1
            target.bequeaths |= bool(attr.inherit)
            target.bequeaths_to_processes |= bool(attr.inherit and not attr.inherit_thread)
            if attr.enable_on_exec or attr.remove_on_exec:
                target.awaiting_exec[event] = None
        self._unrated.consider(event)
        return event

    @_supports("read")
    def read(self, thread: Thread, event: OpenEvent, size: int) -> bytes:
        """An event in error gives nothing, as at the end of a file."""
        wanted = event.attr.read_format
        whole = wanted & abi.PERF_FORMAT_GROUP
        members = event.group if whole else [event]
        thread.has_used_perf = True
        self._link.calling(thread)
        if size < abi.read_size(wanted, len(members)):
            if self._link.use(event, thread, "event.info")["state"] == "error":
                return b""
            raise PerfdError(f"ENOSPC: the reading does not fit in {size} bytes")
        try:
            reply = self._link.use(event, thread, "event.read_group" if whole else "event.read")
        except PerfdError as error:
            if error.code == "ENODATA":
                return b""
            raise
        return pack_reading(event, members, self.observer.reading(event, reply))

    @_supports("ioctl", but="No BPF or filters")
    def ioctl(
        self, thread: Thread, user: UserSpace, event: OpenEvent, request: int, argument: int
    ) -> int:
        """`request` and `argument` are as the program gave them."""
        attr, argument = event.attr, argument % 2**64
        match command := abi.IOCTLS.get(request % 2**32):
            case None:
                raise PerfdError(f"ENOTTY: an event has no request {request:#x}")
            case Ioctl.ID:
                user.write(argument, struct.pack("Q", event.id))
            case Ioctl.PERIOD:
                (period,) = struct.unpack("Q", user.read(argument, 8))
                is_valid = attr.sample_period and 0 < period < 2**63
                refuse("EINVAL", {"it cannot have that period": not is_valid})
                self.control(thread, event, command, period)
            case Ioctl.REFRESH:
                can_refresh = attr.sample_period and not attr.inherit
                refuse("EINVAL", {"it must sample, and not be inherited": not can_refresh})
                self._note(
                    "not_served", "A refreshed event's interrupts are counted past its limit."
                )
                self.control(thread, event, command, argument)
            case Ioctl.SET_OUTPUT:
                fd = ctypes.c_int(argument).value
                rings.set_output(event, None if argument == 2**64 - 1 else user.event(fd))
                self.announce_ring(thread, event)
            case Ioctl.PAUSE_OUTPUT:
                rings.pause(event, is_paused=bool(argument % 2**32))
            case Ioctl.SET_FILTER:
                user.read(argument, 1)
                pmu = self._pmu(attr)
                traces = attr.type == Type.TRACEPOINT or opening.is_probe(pmu)
                refuse("EINVAL", {"it takes no filter": not (traces or opening.has_aux(pmu))})
                self._note("not_served", "A filter is accepted unread, and filters nothing.")
            case Ioctl.SET_BPF | Ioctl.QUERY_BPF:
                is_query = command == Ioctl.QUERY_BPF
                self._link.notes.of_bpf(abi.BPF_LISTING["BPF_PROG_QUERY"] if is_query else None)
                raise PerfdError("EOPNOTSUPP: BPF programs are refused, as by a kernel without BPF")
            case Ioctl.MODIFY_ATTRIBUTES:
                self._modify(thread, event, copy_attr(user, argument))
            case _:
                self.control(thread, event, command, argument)
        return 0

    def _modify(self, thread: Thread, event: OpenEvent, wanted: EventAttr) -> None:
        attr = event.attr
        # Linux gives each clock's events a type of its own.
        is_clock = attr.type == Type.SOFTWARE and attr.config in abi.CLOCKS
        refuse("EINVAL", {"an event keeps its type": is_clock or wanted.type != attr.type})
        refuse("EOPNOTSUPP", {"only a breakpoint can be changed": attr.type != Type.BREAKPOINT})
        self.control(thread, event, Ioctl.DISABLE)
        opening.check_as_driver(wanted, self._pmu(wanted))
        self.observer.modified(event, wanted)
        if not wanted.disabled:
            self.control(thread, event, Ioctl.ENABLE)

    def control(self, thread: Thread, event: OpenEvent, request: int, argument: int = 0) -> None:
        """Enable, disable, reset, refresh or set the period. `request` is an `Ioctl`."""
        self._link.calling(thread)
        if request == Ioctl.PERIOD:
            self._link.use(event, thread, "event.period", period=min(argument, ENDLESS_PERIOD))
        elif request == Ioctl.RESET or not event.removed:
            whole = request != Ioctl.REFRESH and bool(argument & abi.PERF_IOC_FLAG_GROUP)
            self._link.use(event, thread, _SWITCHES[request], group=whole)
        if request == Ioctl.ENABLE:
            self._let_member_on(event)
        self.observer.controlled(event, request, argument)

    def _let_member_on(self, event: OpenEvent) -> None:
        """Linux leaves a software member of a task's running group off until a switch."""
        if event.leader and event.target and event.attr.type == Type.SOFTWARE:
            self._link.switch(event.target)

    @_supports("mmap munmap", but="A trace's ring stays empty")
    def mmap(
        self, thread: Thread, event: OpenEvent, length: int, prot: int, flags: int, offset: int
    ) -> bytes:
        """Returns the first page of the event's file. All the rest is zeros."""
        has_aux = opening.has_aux(self._pmu(event.attr))
        page = rings.map_ring(event, length, flags, offset, has_aux=has_aux)
        if offset:
            rings.map_trace(event, length, is_writable=bool(prot & PROT_WRITE))
        self.announce_ring(thread, event)
        return page

    def announce_ring(self, thread: Thread, event: OpenEvent) -> None:
        """Tell the machine where a sampling event now writes, so that it counts the wakeups."""
        attr = event.attr
        self.observer.redirected(event)
        self._unrated.consider(event)
        if not attr.samples:
            return
        self._link.catch_up()
        self._link.use(event, thread, "event.mmap", **rings.wakeup_terms(event))
        if attr.sample_type & Sample.CALLCHAIN:
            self._note("assumed", f"A sample's call chain has {rings.CHAIN_FRAMES} frames.")

    def munmap(self, event: OpenEvent) -> None:
        """One of the event's mappings has gone."""
        rings.unmap_ring(event)

    @_supports("close")
    def release(self, thread: Thread, event: OpenEvent, *, called: bool = True) -> None:
        """The event's last descriptor has gone: by a call of the thread's, or at its exit."""
        if called:
            self._link.calling(thread)
        else:
            self._link.catch_up()
        self._link.use(event, thread, "event.close")
        self.observer.closing(event)
        event.released = True
        if event.siblings and event.target is not None:  # Its members go on, each by itself.
            self._link.switch(event.target)
        event.leave_group()
        self._breakpoints.pop(event, None)
        self._unrated.forget(event)
        while rings.is_mapped(event):
            rings.unmap_ring(event)
        del event.opener.opened[event]
        if event.target is not None:
            event.target.counted_by -= 1
            event.target.awaiting_exec.pop(event, None)

    @_supports("prctl")
    def prctl(self, thread: Thread, option: int) -> None:
        """`PR_TASK_PERF_EVENTS_ENABLE` or `_DISABLE`, for the events that the thread opened."""
        request = Ioctl.ENABLE if option == abi.PR_TASK_PERF_EVENTS_ENABLE else Ioctl.DISABLE
        events = [event for event in thread.opened if not event.removed]
        for start in range(0, len(events), CPUS_MAX):
            first, *others = events[start : start + CPUS_MAX]
            self._link.calling(thread)
            self._link.use(first, thread, _SWITCHES[request], also=[each.name for each in others])
        for event in events:
            self.observer.controlled(event, request, 0)

    def _use_cpu(self, thread: Thread, cpu: int, method: str, **more: object) -> Mapping[str, Any]:
        refuse("ENXIO", {"the CPU is offline": cpu not in self._link.online})
        self._link.calling(thread)
        thread.has_used_perf = True
        return self._link.use_cpu(thread, cpu, method, **more)

    @_supports("pread", but="Most MSRs and CPUID leaves read as 0")
    def read_msr(self, thread: Thread, cpu: int, msr: int, size: int = 8) -> bytes:
        """`/dev/cpu/N/msr`, where the offset is the register's number. Each word is a read."""
        refuse("EINVAL", {"a register has 8 bytes": size % 8})
        values = [
            self._use_cpu(thread, cpu, "cpu.read_msr", msr=msr % 2**32)["value"]
            for _ in range(min(size, abi.PAGE_SIZE) // 8)
        ]
        if not all(values):
            self._note("not_served", "An MSR that is not modelled reads as 0.")
        return struct.pack(f"{len(values)}Q", *values)

    @_supports("write pwrite", but="An MSR that is written has no effect")
    def write_msr(self, thread: Thread, cpu: int, msr: int, data: bytes) -> int:
        refuse("EINVAL", {"a register has 8 bytes": len(data) % 8})
        for (value,) in struct.iter_unpack("Q", data):
            self._use_cpu(thread, cpu, "cpu.write_msr", msr=msr % 2**32, value=value)
        self._note("not_served", "A write to an MSR is counted and kept, and has no effect.")
        return len(data)

    def read_file(self, thread: Thread, file: DriverFile) -> str:
        """Its driver is asked for its text, or for one word of a device."""
        return str(self._use_cpu(thread, file.cpu, "cpu.read_file", file=file.name).get("text"))

    def write_file(self, thread: Thread, file: DriverFile, text: str) -> str:
        """Returns what it then holds."""
        written = {"file": file.name, "text": text}
        if not file.row.is_setting:
            return str(self._use_cpu(thread, file.cpu, "cpu.write_file", **written).get("text"))
        self._link.calling(thread)
        reply = self._link.call("machine.set", **written, pmu=file.pmu, caller=thread.cpu)
        if file.name == "perf_event_max_sample_rate" and "text" in reply:
            self._link.frequency_max = int(reply["text"])
        return str(reply.get("text"))

    @_supports("clone clone3 fork vfork")
    def clone(self, thread: Thread, child: Thread, flags: int) -> None:
        """`child` is from `add_thread`."""
        if child not in self._link.tasks:
            child.cpu, child.affinity = thread.cpu, thread.affinity
            child.bequeaths_to_processes = thread.bequeaths_to_processes
            is_thread = bool(flags & abi.CLONE_THREAD)
            child.bequeaths = thread.bequeaths if is_thread else thread.bequeaths_to_processes
            if child.bequeaths:
                self._link.fork(thread, child, is_thread=is_thread)
                for event, holders in self._breakpoints.items():
                    if thread in holders and event.attr.is_inherited(by_thread=is_thread):
                        holders.add(child)
            self.observer.cloned(thread, child, is_thread=is_thread)

    @_supports("execve execveat")
    def execve(self, thread: Thread) -> None:
        self.observer.execing(thread)
        if thread.awaiting_exec or thread.bequeaths:
            self._link.exec(thread)
        for event in thread.awaiting_exec:
            if event.attr.remove_on_exec:
                self._link.use(event, thread, "event.disable")
                event.removed = True
        thread.awaiting_exec.clear()

    @_supports("exit")
    def exit(self, thread: Thread) -> None:
        self._link.catch_up()
        self.observer.exiting(thread)
        del self.threads[thread.pid]
        thread.exited = True
        thread.awaiting_exec.clear()
        for holders in self._breakpoints.values():
            holders.discard(thread)
        self._link.exit(thread)

    @_supports("sched_setaffinity", but="A thread moves only when it must")
    def sched_setaffinity(self, subject: Thread, mask: frozenset[int]) -> None:
        if not (allowed := mask & self._link.online):
            raise PerfdError("EINVAL: none of those CPUs is online")
        subject.affinity = allowed
        if subject.cpu not in allowed:
            cpu = self._home if self._home in allowed else min(allowed)
            self.observer.moving(subject)
            self._link.run(subject)
            self._link.move(subject, cpu)
            subject.cpu = cpu

    @_supports("sched_getaffinity")
    def sched_getaffinity(self, subject: Thread) -> frozenset[int]:
        """One that the user put on an `isolcpus` CPU may use that too."""
        return subject.affinity or self._link.first_affinity | {self._home}

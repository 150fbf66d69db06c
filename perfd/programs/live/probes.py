"""The host's events that sample a task for its modelled ones, and the rings that they write to.

A hardware event's probe is the host's `task-clock`, with the period converted. Probes see only user
mode, which any user may sample, and which has none of perfd's traps.
"""

import ctypes
import fcntl
import mmap
import os
import resource
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path

from perfd.model.hardware.clock import MICROSECOND, MILLISECOND, SECOND
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.programs import abi
from perfd.programs.abi import PAGE_SIZE, EventAttr, Ioctl, Sample, Software, Type
from perfd.programs.live import libc, records
from perfd.programs.live.buffers import HEAD, TAIL
from perfd.programs.live.host import host_architecture
from perfd.programs.process import OpenEvent, Thread

#: The host's timer fires no more often than this.
_PERIOD_MIN_NS, _PERIOD_MAX_NS = 10 * MICROSECOND, 2**62
#: A prime, so that a timer which is faster by a few such parts seldom meets another.
_DETUNING_PARTS = 37
_STARTING_HASTE = 8
#: A user may lock 129 pages for each CPU, and several runs may have to share them.
_STACKS_RING_PAGES, _CPUS_RING_PAGES, _THREADS_RING_PAGES = 128, 32, 16
#: Records can come faster than they are copied, so the first rings get more, if there is room.
_AMPLE_RING_PAGES = 512
_REQUESTS = {command: request for request, command in abi.IOCTLS.items()}
_FAULTS = (Software.PAGE_FAULTS, Software.PAGE_FAULTS_MIN, Software.PAGE_FAULTS_MAJ)
_COPIED = (
    *abi.SIDE_BAND,
    *("comm_exec", "build_id", "inherit", "inherit_thread", "remove_on_exec", "exclude_user"),
    *("sigtrap", "sig_data", "exclude_callchain_user", "sample_max_stack", "sample_stack_user"),
    *("sample_regs_user", "sample_regs_intr"),
)
_OF_A_BREAKPOINT = ("bp_type", "config1", "config2")


def happens_on_the_host(attr: EventAttr) -> bool:
    return attr.type == Type.BREAKPOINT or (attr.type == Type.SOFTWARE and attr.config in _FAULTS)


def timer_period_ns(period: int, rate: int, *, is_frequency: bool) -> int:
    """How long an event that counts `rate` in a millisecond takes from one sample to the next."""
    wanted_ns = SECOND // period if is_frequency else period * MILLISECOND // rate
    return min(max(wanted_ns, _PERIOD_MIN_NS), _PERIOD_MAX_NS)


def _base(**fields: int) -> EventAttr:
    own = {"type": Type.SOFTWARE, "config": Software.DUMMY, "size": ctypes.sizeof(EventAttr)}
    own |= {"exclude_kernel": 1, "exclude_hv": 1, "exclude_callchain_kernel": 1}
    return EventAttr(**own | fields, use_clockid=1, clockid=time.CLOCK_MONOTONIC)


def _open(attr: EventAttr, tid: int, cpu: int, leader: int = -1) -> int:
    number = host_architecture().numbers["perf_event_open"]
    return libc.call("syscall", number, bytes(attr), tid, cpu, leader, abi.PERF_FLAG_FD_CLOEXEC)


def _ample_pages() -> int:
    """A power of two, and at most a quarter of what this process may lock by itself."""
    quarter = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] % 2**64 // PAGE_SIZE // 4
    return min(1 << quarter.bit_length() >> 1, _AMPLE_RING_PAGES)


class HostRing:
    """It is as large as the limit on locked memory allows, up to `pages`."""

    def __init__(self, tid: int, cpu: int, pages: int) -> None:
        self.fd, self.users, self._tail = _open(_base(disabled=1), tid, cpu), 0, 0
        while pages:
            with suppress(OSError):
                self._memory = mmap.mmap(self.fd, (1 + pages) * PAGE_SIZE)
                self._size = pages * PAGE_SIZE
                return
            pages //= 2
        os.close(self.fd)
        raise OSError(0, "its limit on locked memory is reached")

    def close(self) -> None:
        self._memory.close()
        os.close(self.fd)

    def take(self) -> Iterator[bytes]:
        head = int.from_bytes(self._memory[HEAD], "little")
        if not (length := head - self._tail):
            return
        start = PAGE_SIZE + self._tail % self._size
        data = self._memory[start : start + length]
        data += self._memory[PAGE_SIZE : PAGE_SIZE + length - len(data)]
        self._tail, self._memory[TAIL] = head, head.to_bytes(8, "little")
        at = 0
        while at < length:
            size = records.HEADER.unpack_from(data, at)[2]
            yield data[at : at + size]
            at += size


class Probe:
    """It serves one event, or like events on each of the machine's CPUs. For those of no task, it
    follows all of the program's threads, and `target` is their opener."""

    def __init__(
        self, event: OpenEvent, period: int, rate: int, *, is_on: bool, is_on_at_exec: bool
    ) -> None:
        self.target, self._rate, asked = event.target or event.opener, rate, event.attr
        #: By the CPU that each is for.
        self.events: dict[int | None, OpenEvent] = {}
        self.fds: list[int] = []
        self.closing = ExitStack()
        #: The task's event whose signals it sends, and how many other timers signal that task.
        self.serving: OpenEvent | None = None
        self.detuning = 0
        #: The part of the time for which its event has a counter. Its timer is slowed to match.
        self.share = 1.0
        #: A PMU finds a frequency by starting with tiny periods, so even a short task is sampled.
        #: Heirs would keep that period, so only a probe with none does the like.
        self.is_starting = False
        #: Why the host would not open it.
        self.refusal: str | None = None
        #: What a sample stands for, unless the host says.
        self.period = 0
        #: The machine's CPU that its thread was on when it was last switched on or off.
        self.cpu = self.target.cpu
        self._hits, self._is_by_frequency = 0, bool(asked.freq)
        self.attr = attr = _base(
            **{name: getattr(asked, name) for name in _COPIED},
            disabled=not is_on,
            enable_on_exec=is_on_at_exec,
            sample_id_all=1,
            sample_type=records.asked_of_the_host(asked.sample_type),
        )
        if event.target is None:
            attr.inherit, attr.inherit_thread, attr.enable_on_exec, attr.remove_on_exec = 1, 0, 0, 0
        if happens_on_the_host(asked):
            for name in ("type", "config", "freq", *_OF_A_BREAKPOINT):
                setattr(attr, name, getattr(asked, name))
            attr.sample_period = period
        elif period and rate:
            attr.config = Software.TASK_CLOCK
            self.is_starting = bool(asked.freq and not attr.inherit and asked.type != Type.SOFTWARE)
            attr.sample_period = self._convert(period)

    def event_for(self, thread: Thread) -> OpenEvent | None:
        """The one that counts where the thread is."""
        return self.events.get(None) or self.events.get(thread.cpu)

    def _convert(self, period: int) -> int:
        """Returns the timer's period, and sets `period` to match."""
        period *= _STARTING_HASTE if self.is_starting else 1
        period_ns = timer_period_ns(period, self._rate, is_frequency=self._is_by_frequency)
        is_as_asked = not self._is_by_frequency and period_ns * self._rate <= period * MILLISECOND
        self.period = period if is_as_asked else max(period_ns * self._rate // MILLISECOND, 1)
        return period_ns - period_ns * (self.detuning % 4) // _DETUNING_PARTS

    def ioctl(self, command: Ioctl, argument: int | bytes = 0) -> None:
        for fd in self.fds:
            with suppress(OSError):  # Its task may have gone.
                libc.call("ioctl", fd, _REQUESTS[command], argument)

    def set_period(self, period: int) -> None:
        if self.period:
            period = self._convert(period)
            period = min(int(period / self.share), _PERIOD_MAX_NS) if self.share else _PERIOD_MAX_NS
        self.attr.sample_period = period
        self.ioctl(Ioctl.PERIOD, struct.pack("Q", self.attr.sample_period))

    def move(self, wanted: EventAttr) -> None:
        """A breakpoint is left disabled."""
        for name in (*_OF_A_BREAKPOINT, "sig_data"):
            setattr(self.attr, name, getattr(wanted, name))
        self.attr.disabled = 1
        self.ioctl(Ioctl.MODIFY_ATTRIBUTES, bytes(self.attr))

    def reset(self) -> None:
        """What children that have ended counted is kept, and is taken again."""
        self.ioctl(Ioctl.RESET)
        self._hits = 0

    def take_hits(self) -> int:
        """What it has counted since this was last asked."""
        before = self._hits
        self._hits = sum(int.from_bytes(os.read(fd, 8), "little") for fd in self.fds)
        return self._hits - before


class Probes:
    """Those that are open. They share a ring for each thread or, if inherited, each host CPU."""

    def __init__(self) -> None:
        self.by_id: dict[int, Probe] = {}
        self.rings: dict[Thread | int, HostRing] = {}

    def start(self, probe: Probe, leader: Probe | None, threads: Iterable[Thread]) -> None:
        """In a group, it stops when its leader comes to its limit."""
        try:
            self._start(probe, leader, [thread.pid or 0 for thread in threads])
        except OSError as error:
            probe.refusal = error.strerror

    def _start(self, probe: Probe, leader: Probe | None, tids: list[int]) -> None:
        attr, cpus = probe.attr, [-1]
        group = leader.fds[0] if leader and leader.fds and not attr.inherit else -1
        writes = attr.sample_period or attr.has_side_band
        if writes and attr.inherit:
            cpus = list(parse_cpu_list(Path("/sys/devices/system/cpu/online").read_text().strip()))
        with ExitStack() as closing:
            closing.callback(probe.fds.clear)
            for tid, cpu in product(tids, cpus):
                try:
                    closing.callback(os.close, fd := _open(attr, tid, cpu, group))
                except ProcessLookupError:  # It has just ended.
                    continue
                (id_,) = struct.unpack("Q", fcntl.ioctl(fd, _REQUESTS[Ioctl.ID], bytes(8)))
                self.by_id[id_] = probe
                closing.callback(self.by_id.pop, id_)
                probe.fds.append(fd)
                if writes:
                    ring = self._join(key := probe.target if cpu == -1 else cpu, attr)
                    closing.callback(self._leave, key)
                    fcntl.ioctl(fd, _REQUESTS[Ioctl.SET_OUTPUT], ring.fd)
            probe.closing = closing.pop_all()

    def close(self) -> None:
        for probe in set(self.by_id.values()):
            probe.closing.close()

    def _join(self, key: Thread | int, attr: EventAttr) -> HostRing:
        if key not in self.rings:
            tid, cpu = (0, key) if isinstance(key, int) else (key.pid or 0, -1)
            pages = _THREADS_RING_PAGES if tid else _CPUS_RING_PAGES
            if attr.sample_type & Sample.STACK_USER:
                pages = _STACKS_RING_PAGES
            self.rings[key] = HostRing(tid, cpu, max(pages, _ample_pages() >> len(self.rings)))
        self.rings[key].users += 1
        return self.rings[key]

    def _leave(self, key: Thread | int) -> None:
        self.rings[key].users -= 1
        if not self.rings[key].users:
            self.rings.pop(key).close()

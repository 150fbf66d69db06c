"""From a trapped call's registers and memory to `SystemCalls`, and back."""

import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from perfd.programs import abi
from perfd.programs.link import Link
from perfd.programs.live import libc, procfs
from perfd.programs.live.devices import Devices
from perfd.programs.live.family import Family
from perfd.programs.live.files import EventFiles, Held
from perfd.programs.live.own import OwnEvents
from perfd.programs.live.polls import POLLS
from perfd.programs.live.seccomp import FOREIGN, Handler, Table, Trap, When
from perfd.programs.live.splits import Splits
from perfd.programs.process import OpenEvent, Thread
from perfd.programs.syscalls import SystemCalls
from perfd_client.wire import PerfdError

_CLONE_VM, _MAP_FIXED, _MAP_ANONYMOUS, _MAP_DENYWRITE = 0x100, 0x10, 0x20, 0x800
_FIXED_ANONYMOUS = _MAP_FIXED | _MAP_ANONYMOUS
_F_SETOWN_EX, _F_GETOWN_EX, _FIOASYNC = 15, 16, 0x5452
_SETTERS = (fcntl.F_SETOWN, fcntl.F_SETSIG, _F_SETOWN_EX)
_GETTERS = (fcntl.F_GETOWN, fcntl.F_GETSIG, _F_GETOWN_EX)
_DUPS = (abi.F_DUPFD, abi.F_DUPFD_CLOEXEC)

#: Calls that are trapped only with certain arguments.
_CONDITIONS = {
    # Threads and `posix_spawn`, around which C libraries and Go block signals.
    "clone": When(0, _CLONE_VM, (_CLONE_VM,)),
    "fcntl": When(1, abi.INT, (fcntl.F_GETFL, fcntl.F_SETFL, *_SETTERS, *_GETTERS, *_DUPS)),
    "ioctl": When(1, 0xFFFF, (*abi.Ioctl, _FIOASYNC)),
    # Of a file that is no library, or over other mappings.
    "mmap": When(3, _FIXED_ANONYMOUS | _MAP_DENYWRITE, (0, _MAP_FIXED), (_FIXED_ANONYMOUS,)),
    **dict.fromkeys(("munmap", "mremap"), When(0, 0, (), if_traced=(0,))),
    "prctl": When(0, abi.INT, (abi.PR_TASK_PERF_EVENTS_DISABLE, abi.PR_TASK_PERF_EVENTS_ENABLE)),
}
#: The host runs these. A new thread's first is `set_robust_list`, and the rest must find an
#: event's pipe back in place after an `mmap`.
_ONLY_NOTICED = ("set_robust_list", "dup", "dup2", "dup3", "epoll_ctl", *POLLS)
#: These fail with ENOSYS. Programs do without io_uring, but a 32-bit one cannot do anything.
_ABSENT = {
    "io_uring_setup": ("not_served", "io_uring fails with ENOSYS."),
    FOREIGN: ("unserved", "32-bit system calls fail with ENOSYS. Run a 64-bit build."),
}
_SIGNALS = (
    "Its overflows' signals come as often as the host can sample, if at all, so its handler may"
    " cost more than was seen. To count that, use perfd replay."
)
_AT_A_LIMIT = (
    "The host's limit on open files or inotify watches made an open fail. Raise `ulimit -Hn` or"
    " fs.inotify.max_user_watches."
)


class Caller:
    """The `UserSpace` of a trapped thread."""

    def __init__(self, trap: Trap, family: Family, files: EventFiles) -> None:
        self._trap, self._files = trap, files
        self.thread = family.thread

    def read(self, address: int, size: int) -> bytes:
        try:
            return self._trap.read(address, size)
        except OSError as error:
            raise _refusal(error) from None

    def write(self, address: int, data: bytes) -> None:
        try:
            self._trap.write(address, data)
        except OSError as error:
            raise _refusal(error) from None

    def event(self, fd: int) -> OpenEvent:
        if (held := self._files.find(self._trap.tid, fd)) is None:
            raise PerfdError(f"EBADF: descriptor {fd} is not an event's")
        return held.event

    def may_trace(self, thread: Thread) -> bool:
        return not thread.is_foreign or os.access(f"/proc/{thread.pid}/environ", os.R_OK)

    def cgroup(self, fd: int) -> str:
        folder = Path(procfs.link(self._trap.tid, fd) or "")
        if not (folder.is_absolute() and (folder / "cgroup.procs").exists()):
            raise PerfdError(f"EBADF: descriptor {fd} is not a cgroup's folder")
        mount = next(each for each in (folder, *folder.parents) if each.is_mount())
        return str("/" / folder.relative_to(mount))


class Served:
    """The handlers. Each is given the trap of a thread that `Family.calling` has seen."""

    def __init__(
        self,
        calls: SystemCalls,
        link: Link,
        family: Family,
        files: EventFiles,
        devices: Devices,
        own: OwnEvents,
    ) -> None:
        self._calls = calls
        self._link = link
        self._family = family
        self._files = files
        self._devices = devices
        self._own = own
        self._splits = Splits(files)
        self._mask_bytes = 8 * -(-link.cpu_count // 64)
        self._packages = [max(0, cpu["package"]) for cpu in link.call("machine.info")["cpus"]]

    def calls(self) -> Table:
        handlers: dict[str, Handler] = {
            "perf_event_open": self._perf_event_open,
            "read": self._read,
            "readv": self._readv,
            "pread64": lambda trap: self._read(trap, trap.arguments[3]),
            "preadv": lambda trap: self._readv(trap, trap.arguments[3]),
            "preadv2": lambda trap: self._readv(trap, _offset_if_given(trap)),
            "write": self._write,
            "writev": partial(self._write, is_vector=True),
            "pwrite64": lambda trap: self._write(trap, trap.arguments[3]),
            "pwritev": lambda trap: self._write(trap, trap.arguments[3], is_vector=True),
            "pwritev2": lambda trap: self._write(trap, _offset_if_given(trap), is_vector=True),
            "sendfile": partial(self._copy, 1),
            "splice": partial(self._copy, 2),
            "copy_file_range": partial(self._copy, 2),
            "ioctl": self._ioctl,
            "fcntl": self._fcntl,
            "mmap": self._mmap,
            "munmap": self._unmap,
            "mremap": self._unmap,
            "prctl": self._prctl,
            "sched_getaffinity": self._sched_getaffinity,
            "sched_setaffinity": self._sched_setaffinity,
            "getcpu": self._getcpu,
            # The host would write its own CPU there. glibc then asks `getcpu`.
            "rseq": lambda trap: -errno.ENOSYS,
            "clone": self._clone,
            "clone3": self._clone,
            "execve": lambda trap: self._exec(trap, abi.AT_FDCWD, trap.arguments[0]),
            "execveat": lambda trap: self._exec(trap, trap.integer(0), trap.arguments[1]),
            "exit": self._exit,
            **dict.fromkeys(_ONLY_NOTICED, lambda trap: None),
            **dict.fromkeys(("bpf", *_ABSENT), self._absent),
        }
        return {name: (handler, _CONDITIONS.get(name)) for name, handler in handlers.items()}

    def affinity(self, tid: int) -> frozenset[int]:
        self._family.look_for_children()
        if self._family.process_of(tid) is None:
            return self._link.online
        return self._calls.sched_getaffinity(self._family.thread(tid))

    def _write(self, trap: Trap, offset: int | None = None, is_vector: bool = False) -> int | None:
        return self._devices.write(trap, self._family.current.caller, offset, is_vector=is_vector)

    def _copy(self, other: int, trap: Trap) -> int | None:
        """The host would copy a driver's file unseen. Once refused, a program reads it."""
        is_ours = self._devices.path_of(trap) or self._devices.path_of(trap, other)
        return -errno.EINVAL if is_ours else None

    def _thread(self, trap: Trap, pid: int = 0) -> Thread:
        return self._family.thread(pid or trap.tid)

    def _held(self, trap: Trap, argument: int = 0) -> Held | None:
        if held := self._files.find(trap.tid, trap.integer(argument)):
            held.pid = self._family.current.pid
        return held

    def _perf_event_open(self, trap: Trap) -> int:
        address, pid, cpu, group_fd, flags, _ = trap.arguments
        if trap.integer(1) != -1:
            self._family.look_for_children()
        thread, caller = self._thread(trap), Caller(trap, self._family, self._files)
        if flags & abi.PERF_FLAG_FD_OUTPUT:
            self._files.look_for_unmapped(trap.tid, self._family.current.pid)
        event = self._calls.perf_event_open(thread, caller, address, pid, cpu, group_fd, flags)
        held = Held(event, self._family.current.pid)
        if event.attr.sigtrap and event.attr.sample_period:
            self._link.notes.add("unserved", _SIGNALS)
        try:
            close_on_exec = bool(flags & abi.PERF_FLAG_FD_CLOEXEC)
            return self._files.give(trap, held, close_on_exec=close_on_exec)
        finally:
            if not held.links:
                self._link.notes.add("unserved", _AT_A_LIMIT)
                self._calls.release(thread, event)

    def _reader(self, trap: Trap, offset: int | None) -> Callable[[int], bytes] | None:
        """What reads so many bytes from the call's descriptor, if that is one of ours."""
        if offset is None and (held := self._held(trap)):
            return partial(self._calls.read, self._family.current.caller, held.event)
        return self._devices.reader(trap, self._family.current.caller, offset)

    def _read(self, trap: Trap, offset: int | None = None) -> int | None:
        if (read := self._reader(trap, offset)) is None:
            return None
        trap.write(trap.arguments[1], data := read(trap.arguments[2]))
        return len(data)

    def _readv(self, trap: Trap, offset: int | None = None) -> int | None:
        return None if (read := self._reader(trap, offset)) is None else self._scatter(trap, read)

    @staticmethod
    def _scatter(trap: Trap, read: Callable[[int], bytes]) -> int:
        """Each buffer is a read of its own, until one is not filled."""
        total = 0
        for address, size in trap.vectors():
            try:
                trap.write(address, data := read(size) if size else b"")
            except PerfdError:
                if not total:
                    raise
                break
            total += len(data)
            if len(data) != size:
                break
        return total

    def _ioctl(self, trap: Trap) -> int | None:
        if (held := self._held(trap)) is None:
            return None
        _, request, argument, *_ = trap.arguments
        if request & abi.INT == _FIOASYNC:
            self._set_async(trap, held.event, is_on=any(trap.read(argument, 4)))
            return 0
        caller = Caller(trap, self._family, self._files)
        if request & 0xFFFF in (abi.Ioctl.SET_OUTPUT, abi.Ioctl.PAUSE_OUTPUT):
            self._files.look_for_unmapped(trap.tid, self._family.current.pid)
        result = self._calls.ioctl(self._thread(trap), caller, held.event, request, argument)
        if request & 0xFFFF == abi.Ioctl.SET_OUTPUT and held.event.ring is None:
            self._files.hang_up(held)
        elif request & 0xFFFF == abi.Ioctl.SET_OUTPUT:
            self._files.make_quiet(f"/proc/{trap.tid}/fd/{trap.integer(0)}", held)
        return result

    def _fcntl(self, trap: Trap) -> int | None:
        """An event's pipe sends no signals, so `signals` keeps all that concerns them."""
        fd, command, argument = map(trap.integer, range(3))
        if command in _DUPS or (held := self._held(trap)) is None:
            return None
        event, signals = held.event, self._own.signals
        if command == fcntl.F_GETFL:
            flags = procfs.flags(trap.tid, fd) & os.O_NONBLOCK | os.O_RDWR
            return flags | os.O_ASYNC * (event in signals.numbers)
        if command == _F_GETOWN_EX:
            trap.write(trap.arguments[2], fcntl.fcntl(signals.bell(event), command, bytes(8)))
            return 0
        if command in _GETTERS:
            return fcntl.fcntl(signals.bell(event), command)
        if command in _SETTERS:
            given = trap.read(trap.arguments[2], 8) if command == _F_SETOWN_EX else argument
            signals.direct(event, command, given)
            self._own.samplers.aim_signals(event)
            return 0
        self._set_async(trap, event, is_on=bool(argument & os.O_ASYNC))
        if not argument & os.O_ASYNC:
            return None
        with suppress(PermissionError):  # An event's reads never wait anyway.
            copy = libc.copy_fd(self._family.current.pidfd, fd)
            os.set_blocking(copy, not argument & os.O_NONBLOCK)
            os.close(copy)
        return 0

    def _set_async(self, trap: Trap, event: OpenEvent, *, is_on: bool) -> None:
        if is_on != (event in self._own.signals.numbers):
            self._own.signals.send_as(event, trap.integer(0) if is_on else None)
            self._own.samplers.aim_signals(event)
        if is_on and event.attr.sample_period:
            self._link.notes.add("unserved", _SIGNALS)

    def _unmap(self, trap: Trap) -> None:
        self._splits.refuse(trap, self._family.current.pid)

    def _mmap(self, trap: Trap) -> None:
        if trap.arguments[3] & _MAP_FIXED:
            self._unmap(trap)
        if trap.arguments[3] & _MAP_ANONYMOUS:
            return
        if self._devices.path_of(trap, 4):
            raise OSError(errno.ENODEV, "a driver's file cannot be mapped")
        if held := self._held(trap, 4):
            _, length, prot, flags, _, offset = trap.arguments
            if held.event.ring is not None:
                self._files.look_for_unmapped(trap.tid, self._family.current.pid)
            page = self._calls.mmap(self._thread(trap), held.event, length, prot, flags, offset)
            self._splits.rings.clear()
            size, is_written = -(-length // abi.PAGE_SIZE) * abi.PAGE_SIZE, length > abi.PAGE_SIZE
            memory = self._files.make_mappable(
                trap,
                self._family.current.pidfd,
                held,
                page,
                min(size, 1 << 47),
                is_written=is_written and not offset,
            )
            if memory is not None:
                self._own.feed.mapped(held.event, memory, is_writable=bool(prot & mmap.PROT_WRITE))

    def _prctl(self, trap: Trap) -> int:
        self._calls.prctl(self._thread(trap), trap.integer(0))
        return 0

    def _sched_getaffinity(self, trap: Trap) -> int:
        size = trap.arguments[1] & abi.INT
        if size < self._mask_bytes or size % 8:
            return -errno.EINVAL
        cpus = self._calls.sched_getaffinity(self._thread(trap, trap.integer(0)))
        trap.write(trap.arguments[2], _as_mask(cpus, self._mask_bytes))
        return self._mask_bytes

    def _sched_setaffinity(self, trap: Trap) -> int:
        mask = trap.read(trap.arguments[2], min(trap.arguments[1] & abi.INT, self._mask_bytes))
        self._family.look_for_children()
        self._link.catch_up()
        self._calls.sched_setaffinity(
            subject := self._thread(trap, trap.integer(0)), _as_cpus(mask)
        )
        self._family.work.follow(subject)
        return 0

    def _getcpu(self, trap: Trap) -> int:
        cpu = self._thread(trap).cpu
        for address, value in zip(trap.arguments, (cpu, self._packages[cpu]), strict=False):
            if address:
                trap.write(address, struct.pack("I", value))
        return 0

    def _clone(self, trap: Trap) -> None:
        self._family.cloning(self._thread(trap))

    def _exec(self, trap: Trap, folder: int, address: int) -> None:
        """We never see the result, so an exec is taken to work if its file can be run."""
        start = os.fsencode(procfs.folder(trap.tid, folder))
        try:
            name = trap.path(address).replace(b"/proc/self/", b"/proc/%d/" % trap.tid, 1)
        except OSError:
            return
        path = os.path.join(start, name) if name else start  # noqa: PTH118
        if _can_run(path):
            for other in self._family.exec(self._thread(trap)):
                self._files.thread_ended(other)

    def _exit(self, trap: Trap) -> None:
        self._files.thread_ended(thread := self._thread(trap))
        self._family.exit(thread)

    def _absent(self, trap: Trap) -> int:
        if trap.name == "bpf":
            self._link.notes.of_bpf(trap.integer(0))
        else:
            self._link.notes.add(*_ABSENT[trap.name])
        return -errno.ENOSYS


def _offset_if_given(trap: Trap) -> int | None:
    return None if trap.integer(3) == -1 else trap.arguments[3]


def _refusal(error: OSError) -> PerfdError:
    return PerfdError(f"{errno.errorcode[error.errno or errno.EFAULT]}: {error.strerror}")


def _can_run(path: bytes, depth: int = 4) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.X_OK)):  # noqa: PTH113
        return False
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            head = file.read(256)
    except PermissionError:
        return True
    if head.startswith(b"#!") and depth and (words := head[2:].split(b"\n")[0].split()):
        return _can_run(words[0], depth - 1)
    return head.startswith(b"\x7fELF")


@lru_cache(maxsize=1024)
def _as_mask(cpus: frozenset[int], size: int) -> bytes:
    return sum(1 << cpu for cpu in cpus).to_bytes(size, "little")


@lru_cache(maxsize=1024)
def _as_cpus(mask: bytes) -> frozenset[int]:
    bits = f"{int.from_bytes(mask, 'little'):b}"
    return frozenset(cpu for cpu, bit in enumerate(reversed(bits)) if bit == "1")

"""Leading a program's paths to the machine's files, and leaving all others to the host."""

import ctypes
import errno
import os
import re
import struct
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from perfd.programs.abi import AT_FDCWD
from perfd.programs.live import libc, libpfm, procfs
from perfd.programs.live.devices import Devices
from perfd.programs.live.numbers import Architecture
from perfd.programs.live.seccomp import PATH_MAX, Table, Trap, When
from perfd.programs.noting import NOT_WRITTEN, Notes
from perfd.programs.sysfs import TRACEFS, MachineFiles, proc
from perfd.programs.sysfs.disk import Disk
from perfd.programs.sysfs.tree import DriverFile, Folder, Found, Link, error, find

_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_STATX_SIZE, _STATFS_SIZE = 256, 120
_SYSFS_MAGIC, _TRACEFS_MAGIC = 0x62656572, 0x74726163
_MAY_BE_OURS = re.compile(r"/(?:sys|proc|dev)(?:/|$)")
_STATUS = re.compile(r"/proc/(self|thread-self|\d+)(?:/task/(\d+))?/status")
# A subsystem's or a tracepoint's name, and none of tracefs's own files.
_NAME = r"/+(?!(?:enable|filter|ftrace|header_event|header_page)(?:/|$))[^/]+"
_TRACEPOINT = re.compile(rf"/tracing/+events{_NAME}(?:{_NAME}(?:/+id|/+format)?)?/*$")
_LIST_OF_TRACEPOINTS = re.compile(r"/tracing/(?:available_events|events)$")
_OWN_LINK = re.compile(r"/proc/(?:self|thread-self)/(cwd|fd/\d+)")
_NO_TRACEPOINT = (
    "It looked up a tracepoint that this machine's tracefs does not list. To count that event, use"
    " perfd replay."
)
_FEW_TRACEPOINTS = (
    "It listed all tracepoints, and a real kernel's modules add more. If it picks its events from"
    " that list, use perfd replay."
)


class _WorkingFolders:
    """seccomp cannot change a call's arguments, so a `chdir` into one of the machine's folders
    cannot really happen. We note it, and follow the process's relative paths from there."""

    def __init__(self) -> None:
        #: A process that is not here has its parent's. None means the one that the host knows.
        self._by_process: dict[int, str | None] = {}

    def of(self, tid: int) -> str | None:
        while self._by_process and (status := procfs.status(tid)):
            if status.pid in self._by_process:
                return self._by_process[status.pid]
            tid = status.parent
        return None

    def change(self, tid: int, folder: str | None) -> None:
        if folder == (before := self.of(tid)) or not (status := procfs.status(tid)):
            return
        noted = {pid: at for pid, at in self._by_process.items() if Path(f"/proc/{pid}").exists()}
        # Its children stay where they are.
        for children in Path(f"/proc/{status.pid}/task").glob("*/children"):
            noted = dict.fromkeys(map(int, children.read_text().split()), before) | noted
        noted[status.pid] = folder
        self._by_process = noted if any(noted.values()) else {}


class Paths:
    """`affinity` gives the CPUs that a thread may run on."""

    def __init__(
        self,
        files: MachineFiles,
        disk: Disk,
        architecture: Architecture,
        affinity: Callable[[int], Collection[int]],
        devices: Devices,
        notes: Notes,
    ) -> None:
        self._files, self._disk, self._architecture = files, disk, architecture
        self._affinity, self._devices, self._notes = affinity, devices, notes
        self._working = _WorkingFolders()

    def calls(self) -> Table:
        """Each call to trap. An older call is its `at` form without the first argument."""
        # C's `fstat` comes with an empty path, and needs no help.
        return {
            "open": (partial(self._open, 0), None),
            "openat": (partial(self._open, 1), None),
            "openat2": (self._openat2, None),
            "stat": (lambda trap: self._stat(0, trap, 0), None),
            "lstat": (lambda trap: self._stat(0, trap, _AT_SYMLINK_NOFOLLOW), None),
            "newfstatat": (
                lambda trap: self._stat(1, trap, trap.integer(3)),
                When(3, _AT_EMPTY_PATH, (0,)),
            ),
            "statx": (self._statx, When(2, _AT_EMPTY_PATH, (0,))),
            "statfs": (self._statfs, None),
            "access": (lambda trap: self._access(0, trap, 0), None),
            "faccessat": (lambda trap: self._access(1, trap, 0), None),
            "faccessat2": (lambda trap: self._access(1, trap, trap.integer(3)), None),
            "readlink": (partial(self._readlink, 0), None),
            "readlinkat": (partial(self._readlink, 1), None),
            "getxattr": (partial(self._getxattr, True), None),
            "lgetxattr": (partial(self._getxattr, False), None),
            "mkdir": (partial(self._mkdir, 0), None),
            "mkdirat": (partial(self._mkdir, 1), None),
            "chdir": (self._chdir, None),
            "fchdir": (self._fchdir, None),
            "getcwd": (self._getcwd, None),
        }

    def _find(
        self, at: int, trap: Trap, *, follow: bool = True, libraries: bool = False
    ) -> Found | None:
        """The file that argument `at` names. None leaves the host to find it, or to refuse."""
        diverted = False
        try:
            if not (path := os.fsdecode(trap.path(trap.arguments[at]))):
                return None
            if path[0] != "/":
                start, diverted = self._start(trap.tid, trap.integer(0) if at else AT_FDCWD)
                if start[0] != "/":  # A pipe, say.
                    return None
                path = f"{start}/{path}"
        except OSError:
            return None
        if libraries and not diverted and path.endswith(f"/{libpfm.SONAME}"):
            return Found(path=path, node=None, diverted=False)
        if not (diverted or _MAY_BE_OURS.search(path)):
            return None
        try:
            found = find(self._files.root, path, follow=follow)
        except FileNotFoundError:
            if _TRACEPOINT.search(path):
                self._notes.add("unserved", _NO_TRACEPOINT)
            raise
        return found._replace(diverted=True) if diverted else found

    def _start(self, tid: int, fd: int) -> tuple[str, bool]:
        """The path that the program knows a folder by, and whether the host knows it by another."""
        if fd == AT_FDCWD and (noted := self._working.of(tid)):
            return noted, True
        real = os.readlink(procfs.folder(tid, fd))  # noqa: PTH115
        if real.startswith(f"{self._disk.root}/"):
            return real.removeprefix(self._disk.root), True
        return real, False

    def _real(self, found: Found) -> str:
        return found.path if found.node is None else self._disk.place(found.path, found.node)

    def _open(self, at: int, trap: Trap) -> int | None:
        return self._open_with(at, trap, trap.integer(at + 1), trap.arguments[at + 2])

    def _openat2(self, trap: Trap) -> int | None:
        try:
            flags, mode = struct.unpack("2Q", trap.read(trap.arguments[2], 16))
        except OSError:
            return None
        return self._open_with(1, trap, flags & 0x7FFFFFFF, mode)

    def _open_with(self, at: int, trap: Trap, flags: int, mode: int) -> int | None:
        # seccomp cannot hand over an O_PATH descriptor, so the program gets an ordinary one.
        follow = bool(flags & os.O_PATH) or not flags & os.O_NOFOLLOW
        if (found := self._find(at, trap, follow=follow, libraries=True)) is None:
            return None
        give = partial(trap.give, close_on_exec=bool(flags & os.O_CLOEXEC))
        writes = flags & (os.O_ACCMODE | os.O_TRUNC)
        if not writes and (text := self._made_afresh(at, trap, found.path)) is not None:
            with libc.closing(os.memfd_create(Path(found.path).name)) as fd:
                os.pwrite(fd, text, 0)
                return give(fd)
        if not found.diverted:
            return None
        if writes and isinstance(found.node, Folder):
            raise error(errno.EISDIR)
        if writes and not _can_be_written(found):
            self._notes.add("unserved", NOT_WRITTEN.format(Path(found.path).name))
            raise error(errno.EACCES)
        if isinstance(found.node, DriverFile):
            if writes or not found.node.row.is_setting:
                self._devices.open(self._real(found), found.node)
            flags &= os.O_ACCMODE
        if _LIST_OF_TRACEPOINTS.search(found.path):
            self._notes.add("unserved", _FEW_TRACEPOINTS)
        if isinstance(found.node, Folder):
            self._disk.fill(found.path, found.node)
        with libc.closing(os.open(self._real(found), flags & ~os.O_PATH, mode & 0o7777)) as fd:
            return give(fd)

    def _made_afresh(self, at: int, trap: Trap, path: str) -> bytes | None:
        """The host's files that are partly ours, and that change."""
        tid = trap.tid
        if path.endswith(f"/{libpfm.SONAME}"):
            as_given = os.fsdecode(trap.path(trap.arguments[at]))
            return libpfm.stand_in(tid, as_given, self._files.environment[libpfm.FORCE])
        if path == "/proc/stat":
            return proc.stat(self._files.topology).encode()
        if (match := _STATUS.fullmatch(path)) is None:
            return None
        own = {"self": procfs.fields(f"{tid}/status")[b"Tgid"].decode(), "thread-self": str(tid)}
        subject = int(match[2] or own.get(match[1], match[1]))
        hosts = procfs.read(f"{subject}/status")
        return proc.status(hosts, self._files.topology, self._affinity(subject))

    def _ask_host(self, call: str, found: Found, *more: int | ctypes.Array[ctypes.c_char]) -> int:
        number = self._architecture.numbers[call]
        return libc.call("syscall", number, AT_FDCWD, os.fsencode(self._real(found)), *more)

    def _diverted(self, at: int, trap: Trap, flags: int = 0) -> Found | None:
        found = self._find(at, trap, follow=not flags & _AT_SYMLINK_NOFOLLOW)
        return found if found is not None and found.diverted else None

    def _stat(self, at: int, trap: Trap, flags: int) -> int | None:
        if (found := self._diverted(at, trap, flags)) is None:
            return None
        buffer = ctypes.create_string_buffer(self._architecture.stat_size)
        self._ask_host("newfstatat", found, buffer, flags)
        trap.write(trap.arguments[at + 1], buffer.raw)
        return 0

    def _statx(self, trap: Trap) -> int | None:
        if (found := self._diverted(1, trap, flags := trap.integer(2))) is None:
            return None
        buffer = ctypes.create_string_buffer(_STATX_SIZE)
        self._ask_host("statx", found, flags, trap.integer(3), buffer)
        trap.write(trap.arguments[4], buffer.raw)
        return 0

    def _statfs(self, trap: Trap) -> int | None:
        """perf finds tracefs by its magic number."""
        found = self._diverted(0, trap)
        if found is None or not found.path.startswith("/sys/"):
            return None
        magic = _TRACEFS_MAGIC if found.path.startswith(TRACEFS) else _SYSFS_MAGIC
        # The type, the size of a block, no blocks or files, and the longest name.
        answer = struct.pack("2Q48x2Q", magic, 4096, 255, 4096)
        trap.write(trap.arguments[1], answer.ljust(_STATFS_SIZE, b"\0"))
        return 0

    def _access(self, at: int, trap: Trap, flags: int) -> int | None:
        if (found := self._diverted(at, trap, flags)) is None:
            return None
        wanted = trap.integer(at + 1)
        if wanted & os.W_OK and not _can_be_written(found):
            raise error(errno.EACCES)
        return 0 if isinstance(found.node, Link) else self._ask_host("faccessat", found, wanted)

    def _readlink(self, at: int, trap: Trap) -> int | None:
        found = self._find(at, trap, follow=False)
        if found is None or (size := trap.integer(at + 2)) <= 0:
            return None
        if own := _OWN_LINK.fullmatch(found.path):
            fd = AT_FDCWD if own[1] == "cwd" else int(own[1].removeprefix("fd/"))
            target, diverted = self._start(trap.tid, fd)
            if not diverted:
                return None
        elif found.diverted:
            target = os.readlink(self._real(found))  # noqa: PTH115
        else:
            return None
        trap.write(trap.arguments[at + 1], text := os.fsencode(target)[:size])
        return len(text)

    def _getxattr(self, follow: bool, trap: Trap) -> None:
        """`ls -l` asks, and complains if the host has no such file."""
        if self._diverted(0, trap, 0 if follow else _AT_SYMLINK_NOFOLLOW):
            raise error(errno.ENODATA)

    def _mkdir(self, at: int, trap: Trap) -> None:
        """A new folder in resctrl is a new group, which must not be made on the host."""
        try:
            found = self._diverted(at, trap)
        except FileNotFoundError:
            self._notes.add("unserved", NOT_WRITTEN.format("a new folder"))
            raise error(errno.EPERM) from None
        if found is not None and found.node is not None:
            raise error(errno.EEXIST)

    def _chdir(self, trap: Trap) -> int | None:
        if (found := self._diverted(0, trap)) is None:
            if (
                self._working.of(trap.tid)
                and Path(os.fsdecode(trap.path(trap.arguments[0]))).is_dir()
            ):
                self._working.change(trap.tid, None)
            return None
        os.stat(f"{self._real(found)}/")  # noqa: PTH116
        self._working.change(trap.tid, found.path)
        return 0

    def _fchdir(self, trap: Trap) -> None:
        if Path(f"/proc/{trap.tid}/fd/{trap.integer(0)}").is_dir():
            self._working.change(trap.tid, None)

    def _getcwd(self, trap: Trap) -> int | None:
        try:
            path, diverted = self._start(trap.tid, AT_FDCWD)
        except OSError:
            return None
        if not diverted:
            return None
        if len(text := os.fsencode(path) + b"\0") > min(trap.arguments[1], PATH_MAX):
            raise error(errno.ERANGE)
        trap.write(trap.arguments[0], text)
        return len(text)


def _can_be_written(found: Found) -> bool:
    node = found.node
    return node is None or (isinstance(node, DriverFile) and node.row.writes is not None)

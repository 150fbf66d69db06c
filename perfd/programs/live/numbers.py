"""The numbers of system calls. An architecture is supported by having a column here."""

from typing import NamedTuple

_NUMBERS: dict[str, tuple[int, int | None]] = {
    # name: (x86-64, arm64)
    "access": (21, None),
    "bpf": (321, 280),
    "chdir": (80, 49),
    "clone": (56, 220),
    "clone3": (435, 435),
    "epoll_ctl": (233, 21),
    "execve": (59, 221),
    "execveat": (322, 281),
    "exit": (60, 93),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fchdir": (81, 50),
    "fcntl": (72, 25),
    "getcpu": (309, 168),
    "getcwd": (79, 17),
    "getxattr": (191, 8),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "lgetxattr": (192, 9),
    "lstat": (6, None),
    "mmap": (9, 222),
    "newfstatat": (262, 79),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "poll": (7, None),
    "ppoll": (271, 73),
    "prctl": (157, 167),
    "pread64": (17, 67),
    "preadv": (295, 69),
    "preadv2": (327, 286),
    "pselect6": (270, 72),
    "pwrite64": (18, 68),
    "read": (0, 63),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "readv": (19, 65),
    "rseq": (334, 293),
    "sched_getaffinity": (204, 123),
    "sched_setaffinity": (203, 122),
    "seccomp": (317, 277),
    "select": (23, None),
    "set_robust_list": (273, 99),
    "stat": (4, None),
    "statfs": (137, 43),
    "statx": (332, 291),
}


class Architecture(NamedTuple):
    #: Its `AUDIT_ARCH_*`, by which a filter tells it from the host's other ABIs.
    audit: int
    #: Without the calls that it lacks.
    numbers: dict[str, int]
    #: The bytes in its `struct stat`.
    stat_size: int


def _column(index: int) -> dict[str, int]:
    return {name: number for name, row in _NUMBERS.items() if (number := row[index]) is not None}


#: By the name that `uname -m` prints.
ARCHITECTURES = {
    "x86_64": Architecture(0xC000003E, _column(0), 144),
    "aarch64": Architecture(0xC00000B7, _column(1), 128),
}

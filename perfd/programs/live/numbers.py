"""The numbers of system calls. An architecture is supported by having a column here."""

from typing import NamedTuple

_NUMBERS: dict[str, tuple[int, int | None]] = {
    # name: (x86-64, arm64)
    "access": (21, None),
    "alarm": (37, None),
    "bpf": (321, 280),
    "chdir": (80, 49),
    "clock_gettime": (228, 113),
    "clock_nanosleep": (230, 115),
    "clone": (56, 220),
    "clone3": (435, 435),
    "copy_file_range": (326, 285),
    "dup": (32, 23),
    "dup2": (33, None),
    "dup3": (292, 24),
    "epoll_ctl": (233, 21),
    "epoll_pwait": (281, 22),
    "epoll_pwait2": (441, 441),
    "epoll_wait": (232, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "exit": (60, 93),
    "exit_group": (231, 94),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fchdir": (81, 50),
    "fcntl": (72, 25),
    "futex": (202, 98),
    "getcpu": (309, 168),
    "getcwd": (79, 17),
    "getitimer": (36, 102),
    "gettimeofday": (96, 169),
    "getxattr": (191, 8),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "lgetxattr": (192, 9),
    "lstat": (6, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mmap": (9, 222),
    "mremap": (25, 216),
    "munmap": (11, 215),
    "nanosleep": (35, 101),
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
    "ptrace": (101, 117),
    "pwrite64": (18, 68),
    "pwritev": (296, 70),
    "pwritev2": (328, 287),
    "read": (0, 63),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "readv": (19, 65),
    "rseq": (334, 293),
    "rt_sigqueueinfo": (129, 138),
    "rt_sigtimedwait": (128, 137),
    "rt_tgsigqueueinfo": (297, 240),
    "sched_getaffinity": (204, 123),
    "sched_setaffinity": (203, 122),
    "seccomp": (317, 277),
    "select": (23, None),
    "sendfile": (40, 71),
    "set_robust_list": (273, 99),
    "setitimer": (38, 103),
    "signalfd": (282, None),
    "signalfd4": (289, 74),
    "splice": (275, 76),
    "stat": (4, None),
    "statfs": (137, 43),
    "statx": (332, 291),
    "tgkill": (234, 131),
    "time": (201, None),
    "timer_create": (222, 107),
    "timer_delete": (226, 111),
    "timer_getoverrun": (225, 109),
    "timer_gettime": (224, 108),
    "timer_settime": (223, 110),
    "timerfd_gettime": (287, 87),
    "timerfd_settime": (286, 86),
    "write": (1, 64),
    "writev": (20, 66),
}


class Architecture(NamedTuple):
    #: Its `AUDIT_ARCH_*`, by which a filter tells it from the host's other ABIs.
    audit: int
    #: Without the calls that it lacks.
    numbers: dict[str, int]
    #: The bytes in its `struct stat`.
    stat_size: int
    #: For some calls, a number that Linux never used, and that containers' filters let through.
    aliases: dict[str, int]


def _column(index: int) -> dict[str, int]:
    return {name: number for name, row in _NUMBERS.items() if (number := row[index]) is not None}


#: By the name that `uname -m` prints.
ARCHITECTURES = {
    "x86_64": Architecture(0xC000003E, _column(0), 144, {"perf_event_open": 214, "bpf": 215}),
    "aarch64": Architecture(0xC00000B7, _column(1), 128, {}),
}

"""Linux's numbers and structures, as `perf_event_open(2)` and its neighbours define them."""

import ctypes
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

Type = IntEnum("Type", "HARDWARE SOFTWARE TRACEPOINT HW_CACHE RAW BREAKPOINT", start=0)
Software = IntEnum(
    "Software",
    "CPU_CLOCK TASK_CLOCK PAGE_FAULTS CONTEXT_SWITCHES CPU_MIGRATIONS PAGE_FAULTS_MIN"
    " PAGE_FAULTS_MAJ ALIGNMENT_FAULTS EMULATION_FAULTS DUMMY BPF_OUTPUT CGROUP_SWITCHES",
    start=0,
)
#: These count nothing.
SILENT = (Software.DUMMY, Software.BPF_OUTPUT)
CLOCKS = (Software.CPU_CLOCK, Software.TASK_CLOCK)
#: The switches that ask for records of forks, exits, names and mappings.
SIDE_BAND = ("mmap", "mmap_data", "mmap2", "comm", "task")
#: The low 16 bits of each request. The rest differ by architecture.
Ioctl = IntEnum(
    "Ioctl",
    "ENABLE DISABLE REFRESH RESET PERIOD SET_OUTPUT SET_FILTER ID SET_BPF PAUSE_OUTPUT QUERY_BPF"
    " MODIFY_ATTRIBUTES",
    start=0x2400,
)
_IN, _OUT, _POINTER, _WORD = 1 << 30, 2 << 30, 8 << 16, 4 << 16
_ARGUMENTS = {
    Ioctl.PERIOD: _IN | _POINTER,
    Ioctl.SET_FILTER: _IN | _POINTER,
    Ioctl.ID: _OUT | _POINTER,
    Ioctl.SET_BPF: _IN | _WORD,
    Ioctl.PAUSE_OUTPUT: _IN | _WORD,
    Ioctl.QUERY_BPF: _IN | _OUT | _POINTER,
    Ioctl.MODIFY_ATTRIBUTES: _IN | _POINTER,
}
#: By the whole request, with its argument's direction and size, as x86-64 and arm64 have it.
IOCTLS = {each | _ARGUMENTS.get(each, 0): each for each in Ioctl}
PERF_IOC_FLAG_GROUP = 1
PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING = 1, 2
PERF_FORMAT_ID, PERF_FORMAT_GROUP, PERF_FORMAT_LOST = 4, 8, 16
PERF_SAMPLE_MAX = 1 << 25
PERF_FLAG_FD_NO_GROUP, PERF_FLAG_FD_OUTPUT, PERF_FLAG_PID_CGROUP, PERF_FLAG_FD_CLOEXEC = 1, 2, 4, 8
#: The first 64 bytes of the structure, which every kernel accepts.
PERF_ATTR_SIZE_VER0 = 64

PR_TASK_PERF_EVENTS_DISABLE, PR_TASK_PERF_EVENTS_ENABLE = 31, 32
PAGE_SIZE = 4096
IOV_MAX = 1024
#: The bits of a register that hold an `int`.
INT = 0xFFFFFFFF
AT_FDCWD, TIMER_ABSTIME = -100, 1
#: The bits of a futex's operation that say what to do, and the two ways to wait.
FUTEX_COMMAND = 0x7F
FUTEX_WAITS = FUTEX_WAIT, FUTEX_WAIT_BITSET = 0, 9

CLONE_FILES, CLONE_THREAD = 0x400, 0x10000
F_DUPFD, F_GETFD, F_SETFD, F_DUPFD_CLOEXEC, FD_CLOEXEC = 0, 1, 2, 0x406, 1
O_CLOEXEC = 0x80000
FIONCLEX, FIOCLEX = 0x5450, 0x5451
CLOSE_RANGE_UNSHARE, CLOSE_RANGE_CLOEXEC = 2, 4

_U32, _U64 = ctypes.c_uint32, ctypes.c_uint64
_FLAGS = (
    "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap"
    " comm freq inherit_stat enable_on_exec task watermark precise_ip mmap_data sample_id_all"
    " exclude_host exclude_guest exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec"
    " use_clockid context_switch write_backward namespaces ksymbol bpf_event aux_output cgroup"
    " text_poke build_id inherit_thread remove_on_exec sigtrap"
)


class Sample(IntEnum):
    """The bits of `sample_type`. An `IntFlag`'s `&` is many times slower."""

    IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID = (1 << n for n in range(10))
    RAW, BRANCH_STACK, REGS_USER, STACK_USER, WEIGHT, DATA_SRC = (1 << n for n in range(10, 16))
    IDENTIFIER, TRANSACTION, REGS_INTR, PHYS_ADDR, AUX, CGROUP = (1 << n for n in range(16, 22))
    DATA_PAGE_SIZE, CODE_PAGE_SIZE, WEIGHT_STRUCT = (1 << n for n in range(22, 25))


class EventAttr(ctypes.Structure):
    """`perf_event_attr`, as Linux 6.12 has it."""

    _fields_ = (
        ("type", _U32),
        ("size", _U32),
        ("config", _U64),
        ("sample_period", _U64),  # With `freq`, samples a second.
        ("sample_type", _U64),
        ("read_format", _U64),
        # Bit fields and not masks: on a big-endian machine the first is the highest bit.
        *((name, _U64, 2 if name == "precise_ip" else 1) for name in _FLAGS.split()),
        ("reserved_flags", _U64, 26),
        ("wakeup_events", _U32),
        ("bp_type", _U32),
        ("config1", _U64),
        ("config2", _U64),
        ("branch_sample_type", _U64),
        ("sample_regs_user", _U64),
        ("sample_stack_user", _U32),
        ("clockid", ctypes.c_int32),
        ("sample_regs_intr", _U64),
        ("aux_watermark", _U32),
        ("sample_max_stack", ctypes.c_uint16),
        ("reserved", ctypes.c_uint16),
        ("aux_sample_size", _U32),
        ("aux_action", _U32),  # From the lowest bit: start paused, pause, resume.
        ("sig_data", _U64),
        ("config3", _U64),
    )

    @property
    def clock(self) -> int | None:
        """The clock of its samples, if not the kernel's own."""
        return int(self.clockid) if self.use_clockid else None

    @property
    def samples(self) -> bool:
        """An event that is there only for other records never overflows."""
        return bool(self.sample_period) and not (
            self.type == Type.SOFTWARE and self.config in SILENT
        )

    def is_inherited(self, *, by_thread: bool) -> bool:
        return bool(self.inherit and (by_thread or not self.inherit_thread))

    @property
    def has_side_band(self) -> bool:
        return any(getattr(self, name) for name in SIDE_BAND)

    @property
    def has_branch_stack(self) -> bool:
        return bool(self.sample_type & Sample.BRANCH_STACK)


@lru_cache(1024)
def read_size(read_format: int, members: int) -> int:
    """How many bytes a read gives, for an event in a group of this many."""
    times = read_format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)
    each = 1 + (read_format & (PERF_FORMAT_ID | PERF_FORMAT_LOST)).bit_count()
    counts = 1 + each * members if read_format & PERF_FORMAT_GROUP else each
    return 8 * (times.bit_count() + counts)


class Architecture(NamedTuple):
    """What differs between 64-bit machines."""

    perf_event_open: int
    #: The high bits of an ioctl whose argument is no pointer.
    no_direction: int = 0


#: By the name that `uname -m` gives.
ARCHITECTURES = {
    "x86_64": Architecture(298),
    "aarch64": Architecture(241),
    "riscv64": Architecture(241),
    "s390x": Architecture(331),
    "ppc64le": Architecture(319, no_direction=1 << 29),
}


#: The commands of `bpf` that only look at what others have loaded, as `perf record` does.
BPF_LISTING = {
    "BPF_PROG_GET_NEXT_ID": 11,
    "BPF_MAP_GET_NEXT_ID": 12,
    "BPF_PROG_GET_FD_BY_ID": 13,
    "BPF_MAP_GET_FD_BY_ID": 14,
    "BPF_OBJ_GET_INFO_BY_FD": 15,
    "BPF_PROG_QUERY": 16,
    "BPF_BTF_GET_FD_BY_ID": 19,
    "BPF_BTF_GET_NEXT_ID": 23,
    "BPF_LINK_GET_FD_BY_ID": 30,
    "BPF_LINK_GET_NEXT_ID": 31,
}

"""The typed system calls. `real_programs/test_raw_abi.py` holds them to a running kernel."""

import ctypes
import mmap
import struct
from pathlib import Path

import pytest

from perfd.api.client import LocalClient
from perfd.programs import abi, opening
from perfd.programs.abi import EventAttr, Ioctl, Sample, Software, Type
from perfd.programs.syscalls import SUPPORT
from perfd_client import PerfdError
from tests.programs.in_process import REQUESTS, Process
from tests.support import MS

MACHINE = {"preset": "skylake-x", "packages": 1, "cores": 4, "threads": 1}
TIMES = abi.PERF_FORMAT_TOTAL_TIME_ENABLED | abi.PERF_FORMAT_TOTAL_TIME_RUNNING
CGROUP, NOTHING_THERE = abi.PERF_FLAG_PID_CGROUP, 999
BRANCHES = {"sample_type": Sample.BRANCH_STACK, "branch_sample_type": 8}
OWN = {"pid": 0, "cpu": -1}


@pytest.fixture
def process():
    return Process(LocalClient(MACHINE))


def errno_of(call, *arguments, **more):
    try:
        call(*arguments, **more)
    except PerfdError as error:
        return error.code
    return None


def test_the_attr_has_linux_s_layout():
    attr = EventAttr(disabled=1, precise_ip=3, sigtrap=1, config1=5, clockid=4, config3=6)

    assert ctypes.sizeof(attr) == 136
    assert struct.unpack_from("3Q", attr, 40) == (1 | 3 << 15 | 1 << 37, 0, 5)
    assert struct.unpack_from("=i32xQ", attr, 92) == (4, 6)


@pytest.mark.parametrize(
    ("size", "last_byte", "errno"),
    [(0, 0, None), (64, 0, None), (200, 0, None), (200, 1, "E2BIG"), (63, 0, "E2BIG")],
)
def test_an_attr_of_another_size_opens_or_is_told_the_kernel_s(process, size, last_byte, errno):
    memory = ctypes.create_string_buffer(struct.pack("II191xB", Type.SOFTWARE, size, last_byte))

    assert errno_of(process.open_at, ctypes.addressof(memory), -1, 1, -1, 0) == errno
    assert struct.unpack_from("I", memory, 4) == (136 if errno else size,)


@pytest.mark.parametrize(
    ("asked", "errno"),
    [
        ({"flags": 16, "size": 8}, "EINVAL"),
        ({"reserved_flags": 1}, "EINVAL"),
        ({"read_format": 32}, "EINVAL"),
        ({"sample_type": Sample.BRANCH_STACK, "branch_sample_type": 1}, "EINVAL"),
        ({"sample_type": Sample.REGS_USER}, "EINVAL"),
        ({"sample_type": Sample.STACK_USER, "sample_stack_user": 4}, "EINVAL"),
        ({"sigtrap": 1, **OWN}, "EINVAL"),
        ({"sigtrap": 1, "remove_on_exec": 1}, "EINVAL"),
        ({"freq": 1, "sample_period": 100_001, "group": NOTHING_THERE}, "EINVAL"),
        ({"freq": 1, "sample_period": 100_000, "group": NOTHING_THERE}, "EBADF"),
        ({"sample_period": 2**63}, "EINVAL"),
        ({"pid": NOTHING_THERE, "cpu": 4}, "ESRCH"),
        ({"cpu": 4, "config": NOTHING_THERE}, "EINVAL"),
        ({"cpu": -1}, "EINVAL"),
        ({"flags": CGROUP, "pid": NOTHING_THERE, "cpu": -1}, "EINVAL"),
        ({"flags": CGROUP, "pid": NOTHING_THERE}, "EBADF"),
        ({"flags": CGROUP, "pid": NOTHING_THERE, "config": NOTHING_THERE}, "ENOENT"),
        ({**BRANCHES, "config": NOTHING_THERE}, "EOPNOTSUPP"),
        ({"sample_type": Sample.CALLCHAIN, "sample_max_stack": 128}, "EOVERFLOW"),
        ({"type": Type.HARDWARE, "use_clockid": 1, "clockid": 0}, "EINVAL"),
        ({"type": Type.HARDWARE, "precise_ip": 1}, "EINVAL"),
        ({"type": 6, "exclude_hv": 1}, "EINVAL"),
        ({"type": 7, "config": 2, **OWN}, "EINVAL"),
        ({"type": Type.BREAKPOINT}, "EINVAL"),
        ({"aux_sample_size": 4096}, "EINVAL"),
    ],
)
def test_a_bad_open_gets_the_errno_that_comes_first_and_leaves_nothing(process, asked, errno):
    assert errno_of(process.open, **asked) == errno
    assert process.client.machine_info()["events"] == 0


def test_a_driver_ignores_the_config_words_that_it_does_not_use(process):
    assert process.words(process.open(config1=7, config2=7)) == [0]


def test_breakpoints_are_aligned_and_four_at_most(process):
    pmu, four = {"name": "breakpoint"}, {process.event(process.open()): {None} for _ in range(4)}
    attr = EventAttr(Type.BREAKPOINT, bp_type=2, config1=0x1004, config2=4)
    assert errno_of(opening.check_as_driver, attr, pmu) is None
    attr.config2 = 8
    assert errno_of(opening.check_as_driver, attr, pmu) == "EINVAL"

    assert errno_of(opening.check_debug_registers, four, None, process.caller) == "ENOSPC"
    assert errno_of(opening.check_debug_registers, four, 2, None) is None


def test_a_breakpoint_in_the_kernel_needs_privilege(process):
    attr = EventAttr(Type.BREAKPOINT, bp_type=2, config1=2**63, config2=4)

    assert errno_of(opening.check_target, attr, None, 1, process.caller, is_own=True) == "EPERM"


@pytest.mark.parametrize(
    ("read_format", "words"),
    [
        (0, [3 * MS]),
        (TIMES | abi.PERF_FORMAT_ID | abi.PERF_FORMAT_LOST, [3 * MS, 3 * MS, 3 * MS, 1, 0]),
        (abi.PERF_FORMAT_GROUP, [2, 3 * MS, 2 * MS]),
        (
            abi.PERF_FORMAT_GROUP | TIMES | abi.PERF_FORMAT_ID,
            [2, 3 * MS, 3 * MS, 3 * MS, 1, 2 * MS, 2],
        ),
    ],
)
def test_a_read_gives_the_words_of_its_format(process, read_format, words):
    leader = process.open(read_format=read_format)
    process.wait(MS)
    process.open(group=leader)
    process.wait(2 * MS)

    assert process.words(leader, 8 * len(words)) == words
    assert errno_of(process.words, leader, 8 * len(words) - 1) == "ENOSPC"


def test_a_pinned_event_without_a_counter_reads_as_the_end_of_a_file(process):
    *others, last = (process.open(type=Type.RAW, config=0xC4, pinned=1) for _ in range(9))

    assert [process.words(each) for each in others] == [[0]] * 8
    assert process.words(last) == process.words(last, size=1) == []


@pytest.mark.parametrize(
    ("request_", "argument", "errno"),
    [
        (Ioctl.ID, 0, "ENOTTY"),
        (REQUESTS[Ioctl.ID], 0, "EFAULT"),
        (REQUESTS[Ioctl.PERIOD], 0, "EFAULT"),
        (REQUESTS[Ioctl.REFRESH], 1, "EINVAL"),
        (REQUESTS[Ioctl.PAUSE_OUTPUT], 1, "EINVAL"),
        (REQUESTS[Ioctl.SET_OUTPUT], NOTHING_THERE, "EBADF"),
        (REQUESTS[Ioctl.SET_OUTPUT], -1, None),
        (REQUESTS[Ioctl.SET_BPF], 3, "EOPNOTSUPP"),
    ],
)
def test_an_ioctl_is_checked(process, request_, argument, errno):
    event = process.event(process.open())

    assert (
        errno_of(process.system.ioctl, process.caller, process, event, request_, argument) == errno
    )


def test_prctl_switches_only_the_events_that_the_thread_opened(process):
    first, mine = process.caller, process.open()
    process.caller = process.clone(8, abi.CLONE_THREAD)
    theirs = process.open()
    process.system.prctl(first, abi.PR_TASK_PERF_EVENTS_DISABLE)
    process.wait(MS)

    assert (process.words(mine), process.words(theirs)) == ([0], [MS])


def test_a_ring_s_first_page_offers_no_rdpmc(process):
    page = process.mmap(process.open(), pages=9)

    index, capabilities = struct.unpack_from("12xI24xQ", page)
    assert (len(page), index, capabilities) == (4096, 0, 0b10)
    assert struct.unpack_from("4Q", page, 1024) == (0, 0, 4096, 8 * 4096)


def test_a_ring_keeps_its_size_and_is_shared_only_on_its_cpu(process):
    owner, here, elsewhere = process.open(), process.open(), process.open(cpu=2)
    assert errno_of(process.mmap, owner, 4) == "EINVAL"
    assert errno_of(process.mmap, owner, 3, mmap.MAP_PRIVATE) == "EINVAL"
    assert errno_of(process.ioctl, here, Ioctl.SET_OUTPUT, owner) == "EINVAL"
    process.mmap(owner, 3)

    assert errno_of(process.mmap, owner, 5) == "EINVAL"
    assert errno_of(process.ioctl, elsewhere, Ioctl.SET_OUTPUT, owner) == "EINVAL"
    assert errno_of(process.ioctl, here, Ioctl.SET_OUTPUT, owner) is None
    process.system.munmap(process.event(owner))
    assert errno_of(process.mmap, owner, 5) is None


def test_an_exec_enables_some_events_and_removes_others_for_good(process):
    enabled = process.open(**OWN, disabled=1, enable_on_exec=1)
    removed = process.open(**OWN, remove_on_exec=1)
    process.wait(MS)
    process.system.execve(process.caller)
    process.ioctl(removed, Ioctl.ENABLE)
    process.wait(2 * MS)

    assert (process.words(enabled), process.words(removed)) == ([2 * MS], [MS])
    assert errno_of(process.open, **OWN, group=removed) == "ENODEV"


def test_inherit_thread_leaves_out_child_processes(process):
    clock = process.open(**OWN, config=Software.TASK_CLOCK, inherit=1, inherit_thread=1)
    children = process.clone(8), process.clone(9, abi.CLONE_THREAD)
    process.wait(MS)

    assert [child.is_counted for child in children] == [False, True]
    assert process.words(clock) == [2 * MS]


def test_each_word_of_an_msr_read_is_a_cross_call(process):
    assert len(process.system.read_msr(process.caller, 2, 0x10, 16)) == 16
    assert errno_of(process.system.read_msr, process.caller, 2, 0x10, 4) == "EINVAL"
    assert process.client.stats_get()["cpus"][2]["xcalls"] == 2


def test_the_manual_lists_each_call_s_support():
    rows = "".join(
        f"| `{'`, `'.join(names.split())}` | {level} | {limits} |\n"
        for names, (level, limits) in SUPPORT.items()
    )
    manual = (Path(__file__).parents[2] / "docs/reference/system-calls.md").read_text("utf-8")

    assert f"|---|---|---|\n{rows}\n" in manual, f"the table should be:\n{rows}"

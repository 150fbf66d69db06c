"""Logs as they really reach us: mixed with other output, wrapped, split, abbreviated or refused."""

import json
import random
import re
import textwrap
from pathlib import Path

import pytest

from perfd.programs.strace import STRACE_COMMAND, TRACED
from tests.programs.logs import (
    EXIT,
    THREAD,
    at,
    by,
    caused,
    close,
    ioctl,
    noted,
    opened,
    pin,
    read,
    replay,
)
from tests.support import perfd

CYCLES = "type=PERF_TYPE_HARDWARE, config=PERF_COUNT_HW_CPU_CYCLES"
CALLS = [
    pin(2),
    opened(13, more="disabled=1, read_format=PERF_FORMAT_GROUP, "),
    opened(14, group=13),
    ioctl(13, "ENABLE", "PERF_IOC_FLAG_GROUP"),
    'read(13, "\\2\\0\\0\\0\\0\\0\\0\\0\\1\\0\\0\\0\\0\\0\\0\\0\\1\\0\\0\\0\\0\\0\\0\\0", 24) = 24',
    close(14),
    close(13),
]
PREFIXES = ["", "1700000000.000100 ", "[pid   401] ", "[pid   401] 12:00:00.000100 "]


def refused(line, error="ENOENT"):
    return f"{line.rpartition(' = ')[0]} = -1 {error} (As strerror says)"


def replay_files(folder, files, *options):
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    paths = (folder / name for name in files)
    return perfd("replay", *paths, "--machine", "intel-server", *options)


@pytest.fixture(scope="module")
def assert_is_clean():
    clean = replay(CALLS)

    def check(result):
        assert (result["calls"], result["cpus"]) == (clean["calls"], clean["cpus"])
        assert (result["skipped"], result["lower_bound"]) == ([], False)

    return check


@pytest.mark.parametrize("prefix", PREFIXES)
def test_the_program_s_own_output_may_come_before_or_inside_a_call(prefix, assert_is_clean):
    texts = ["flags 0x8", "done", "tick 0: ", 'say "', "main(): ", "calling read(3)... ", "a\nb "]
    log = [f"{texts[n]}{prefix}{call}" for n, call in enumerate(CALLS)]
    log[3] = log[3].replace(") = 0", "hello\nworld\n) = 0")
    log[4] = log[4].replace("read(13, ", "read(13, 50% done\n")

    assert_is_clean(replay([*log, " = 3"]))


def test_a_call_in_a_string_is_no_call(assert_is_clean):
    quoted = 'sendto(9, "x\\" close(13) = 0", 16, 0, NULL, 0) = 16'

    assert_is_clean(replay([*CALLS[:3], quoted, *CALLS[3:]]))


@pytest.mark.parametrize("text", ["12 ", "12"])
def test_a_number_that_the_program_prints_is_no_pid_or_time(text, assert_is_clean):
    first, *rest = at(0, *CALLS)

    assert_is_clean(replay([first, *(text + line for line in rest)]))


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_log_may_be_wrapped_by_a_terminal_or_a_mail(prefix, assert_is_clean):
    lines = [prefix + call for call in CALLS]
    # At this width, a terminal cuts the second open's result in two.
    for width in (len(lines[2]) - 1, *random.Random(prefix).sample(range(60, 100), 2)):
        assert_is_clean(replay([x[n : n + width] for x in lines for n in range(0, len(x), width)]))
    mail = [row for line in lines for row in textwrap.wrap(line, 72, break_long_words=False)]
    assert_is_clean(replay([f"> {row}" for row in mail]))


def test_a_log_may_come_through_the_system_s_journal(assert_is_clean):
    assert_is_clean(replay([f"Dec 25 10:00:00 a strace[7]: {x}" for x in by(41, *at(0, *CALLS))]))


@pytest.mark.parametrize(
    "line",
    [
        f"perf_event_open({{{CYCLES}, ...}}, -1, 1, -1, 0) = 3",
        "perf_event_open(0x7ffd7fe22ef0, 0xffffffff, 0x1, 0xffffffff, 0x8) = 0x3",
    ],
    ids=["an old strace", "raw"],
)
def test_hidden_flags_are_said_first(line):
    result = replay([line, "read(0x3, 0x55f870fc20e0, 0x8) = 0x8"])

    assert "strace -v" in result["caveats"][0]
    assert result["lower_bound"]
    assert caused(result, "event.read") == {1: 1}


THREADS = {
    "log.8": [*at(1, read(3)), *at(2, read(3), EXIT)],
    "log.7": [*at(0, opened(3), f"{THREAD} = 8"), *at(3, close(3), EXIT)],
    "log.9": [],
}


def test_the_files_of_strace_ff_are_merged_by_time(tmp_path):
    result = json.loads(replay_files(tmp_path, THREADS, "--json").stdout)

    assert sum(result["calls"].values()) == result["ledger"]["total"]["xcalls"] == 4
    assert not result["lower_bound"]


def test_files_are_merged_across_midnight(tmp_path):
    first = [f"23:59:59.0 {opened(3)}", f"00:00:02.0 {close(3)}"]
    result = replay_files(tmp_path, {"log.7": first, "log.8": [f"00:00:01.0 {read(3)}"]}, "--json")

    assert json.loads(result.stdout)["ledger"]["total"]["xcalls"] == 3


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([read(3)], "log.8: several logs are merged by time"),
        (at(1, read(3), opened(4, 64)), "log.8:2: the log uses CPU 64"),
    ],
)
def test_a_fault_in_one_of_several_files_names_that_file(tmp_path, second, message):
    result = replay_files(tmp_path, {"log.7": THREADS["log.7"], "log.8": second})

    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("has_times", [True, False])
def test_files_that_were_joined_are_noticed(has_times):
    joined = [*THREADS["log.7"], *THREADS["log.8"]]
    result = replay(joined if has_times else [line.split(" ", 1)[1] for line in joined])

    assert result["lower_bound"]
    assert "strace -ff" in result["caveats"][0]


@pytest.mark.parametrize(
    "log",
    [
        [opened(3), refused(opened(4, attr=CYCLES))],
        [refused(opened(3), "EACCES")],
        [opened(3, attr=CYCLES), refused(opened(4, 2, attr=CYCLES), "EMFILE")],
        [refused('openat(AT_FDCWD, "/dev/cpu/0/msr", O_RDONLY) = 3')],
    ],
)
def test_opens_that_the_host_refused_make_a_lower_bound(log):
    result = replay(log)

    assert result["lower_bound"]
    assert "lower bound" in result["caveats"][0] and "perfd exec" in result["caveats"][0]


def test_a_lower_bound_passes_no_budget(tmp_path):
    log = [*at(0, opened(3), refused(opened(4, attr=CYCLES))), *at(9, read(3))]

    assert replay_files(tmp_path, {"log": log}, "--isolated=8", "--budget=99").exit_code == 1


def test_a_probe_that_then_succeeds_loses_nothing():
    cycles, gone = opened(3, attr=CYCLES), opened(4, -1, pid=99)

    assert not replay([refused(cycles, "EINVAL"), cycles, refused(gone, "ESRCH")])["lower_bound"]


@pytest.mark.parametrize("call", [ioctl(9, "ENABLE"), read("9<anon_inode:[perf_event]>")])
def test_events_that_were_open_before_the_log_began_are_not_passed_over(call):
    assert replay([opened(3), call])["lower_bound"]
    assert perfd("replay", "-", "--machine", "intel-server", stdin=call).exit_code == 2


MSR = 'openat(AT_FDCWD, "/dev/cpu/1/msr", O_RDONLY) = 4'
PREAD = 'pread64({}, "\\0", 8, 232) = 8'
TWO_BUFFERS = '[{iov_base="\\1", iov_len=8}, {iov_base="\\2", iov_len=8}], 2'


@pytest.mark.parametrize(
    ("log", "xcalls"),
    [
        ([MSR, PREAD.format(4), PREAD.format(5), close(4), PREAD.format(4)], 1),
        ([MSR, read(4, 16), refused(PREAD.format(4), "EIO")], 3),
        ([MSR, "dup(4) = 5", close(4), 'pwrite64(5, "\\0", 8, 911) = 8'], 1),
        ([PREAD.format("4</dev/cpu/1/msr>")] * 2, 2),
        ([*by(7, MSR), *by(8, PREAD.format(4), PREAD.format(4))], 2),
        ([pin(1), MSR, PREAD.format(4)], 0),
    ],
    ids=["closed", "sizes and faults", "written", "-y", "another thread", "local"],
)
def test_an_msr_access_calls_its_cpu(log, xcalls):
    assert replay(log)["cpus"][1]["xcalls"] == xcalls


@pytest.mark.parametrize(
    ("call", "more"),
    [
        *((name, "") for name in ("readv", "writev")),
        *((name, ", 232") for name in ("preadv", "pwritev")),
        *((name, ", 232, RWF_HIPRI") for name in ("preadv2", "pwritev2")),
        ("preadv2", ", -1, 0"),
    ],
)
def test_each_buffer_of_a_vector_calls_the_msrs_cpu(call, more):
    result = replay([MSR, f"{call}(4, {TWO_BUFFERS}{more}) = 16"])

    assert caused(result, "cpu.write_msr" if "write" in call else "cpu.read_msr") == {1: 2}


@pytest.mark.parametrize(("call", "more"), [("readv", ""), ("preadv2", ", -1, 0")])
def test_each_buffer_of_a_vector_reads_the_event(call, more):
    result = replay([opened(3), f"{call}(3, {TWO_BUFFERS}{more}) = 16"])

    assert caused(result, "event.read") == {1: 2}


def test_msr_reads_are_scaled():
    result = replay([MSR, PREAD.format(4)], "--scale-to", "cloud-guest")

    assert [cpu["xcalls"] for cpu in result["cpus"]] == [0] + [1] * 31


@pytest.mark.parametrize("option", ["PR_TASK_PERF_EVENTS_DISABLE", "0x1f"])
def test_a_prctl_switches_the_thread_s_events(option):
    result = replay([opened(3), 'prctl(PR_SET_NAME, "a") = 0', f"prctl({option}) = 0"])

    assert caused(result, "event.disable") == {1: 1}
    assert noted(result, "skipped", "") == 0


ENERGY = [opened(3, 0, attr="type=0xc, config=0x2"), read(3)]
CLOCKS = [opened(4, 0), opened(5, 1)]


@pytest.mark.parametrize("others", [[], CLOCKS])
def test_a_package_s_counter_is_scaled_to_each_package(others):
    result = replay([*ENERGY, *others], "--scale-to", "intel-server", "--pmu", "12=power")

    assert result["calls"]["event.read"] == 2
    assert caused(result, "event.read") == {32: 1}


def test_a_pmu_that_cannot_be_scaled_asks_for_its_name():
    result = replay([*ENERGY, *CLOCKS], "--scale-to", "intel-server")

    assert result["lower_bound"]
    assert "--pmu 12=NAME" in result["caveats"][0]


def in_cgroup(fd, cgroup_fd, event):
    attr = f"type=PERF_TYPE_RAW, config={event}"
    return opened(fd, pid=cgroup_fd, attr=attr, flags="PERF_FLAG_PID_CGROUP")


@pytest.mark.parametrize(("paths", "rotates"), [("ab", False), ("aa", True), (None, False)])
def test_only_the_running_cgroup_s_events_compete(paths, rotates):
    """Both cgroups have descriptor 9, in turn."""
    log = []
    for n in range(2):
        log += [f'open("/sys/fs/cgroup/{paths[n]}/", O_RDONLY) = 9'] if paths else []
        log += [*(in_cgroup(20 + 3 * n + each, 9, 0xC4) for each in range(3)), close(9)]

    assert bool(caused(replay([*at(0, *log), *at(1, read(20))]), "rotation", "timers")) == rotates


def test_the_help_and_the_manual_give_the_one_strace_line():
    docs = Path(__file__).parents[2] / "docs"
    given = {
        x for page in docs.rglob("*.md") for x in re.findall(r"-e (trace=\S+)", page.read_text())
    }

    assert given == {TRACED}
    joined_as_a_shell_does = re.sub(r"\\\n\s*", "", perfd("replay", "--help").stdout)
    assert STRACE_COMMAND in joined_as_a_shell_does


def off_core(type_, masks):
    opens = [
        opened(fd, attr=f"type={type_}, config=0x1b7", more=f"config1={mask:#x}, " if mask else "")
        for fd, mask in enumerate(masks, 3)
    ]
    return [*at(0, *opens), *at(1, close(3))]


@pytest.mark.parametrize(("type_", "named"), [("PERF_TYPE_RAW", ()), ("0x9", ("--pmu", "9=cpu"))])
def test_three_off_core_events_rotate_on_two_registers(type_, named):
    result = replay(off_core(type_, (0x10001, 0x10002, 0x10004)), *named, machine="skylake-x")

    assert caused(result, "rotation", "disturbances") == {1: 250}
    assert not noted(result, "assumed", "config1")


@pytest.mark.parametrize(("machine", "matters"), [("skylake-x", True), ("zen3", False)])
def test_a_log_that_hides_config1_says_so_first(machine, matters):
    result = replay(off_core("PERF_TYPE_RAW", (0, 0, 0)), machine=machine)

    assert any("hides a raw event's config1" in each for each in result["caveats"]) == matters


def test_a_precision_that_the_machine_lacks_is_left_out_and_said():
    line = opened(3, attr="type=PERF_TYPE_HARDWARE, config=0", more="sample_freq=99, freq=1, ")

    result = replay([line.replace("precise_ip=0", "precise_ip=3")], machine="kvm-guest")

    assert result["calls"]["event.open"] == 1
    assert any("precise_ip" in each for each in result["caveats"])


def test_what_the_machine_assumed_of_an_event_is_said():
    result = replay([opened(3, attr="type=PERF_TYPE_TRACEPOINT, config=9999")], machine="skylake-x")

    assert noted(result, "assumed", "Number 9999 is taken for a tracepoint") == 1

"""verify: the model's predictions, the reasons that it cannot run, and the running kernel."""

import ctypes
import errno
import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from perfd.errors import BadInput
from perfd.formats.machine import load_profile
from perfd.studies.verify import compare, interrupts, linux, placement, profile
from perfd.studies.verify.compare import predict
from perfd.studies.verify.measure import Measurement, typical
from perfd.studies.verify.operations import OPERATIONS, Counted
from tests.programs.interrupts import IS_QUIET
from tests.support import ROOT, eventually, need_to_count_interrupts, perfd

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
RUNS_MAX = 5

# Measured on Linux 7.3, to the nearest interrupt. The sleeper's 2 is recorded on Linux 6.12.
LINUX_INTERRUPTS = {
    "read": 1,
    "read_local": 0,
    "read_singly": 4,
    "read_group": 1,
    "read_disabled": 0,
    "reset": 1,
    "enable_enabled": 0,
    "disable_enable": 2,
    "open_close": 2,
    "open_disabled_close": 1,
    "sleeper_read": 0,
    "sleeper_disable_enable": 2,
    "sleeper_open_close": 1,
    "patch": 6,
    "wakeup": 1,
    "move": 1,
    "move_stopper": 1,
    "sample_clock": 40,
    "sample_cycles": 40,  # Not measured: it is the frequency that was asked for.
}
LINUX_7_3_INTERRUPTS = {**LINUX_INTERRUPTS, "sleeper_disable_enable": 0}

X86 = """\
            CPU0       CPU1
  24:          1          0  IO-APIC   5-edge      ACPI:Ged
 RES:         30         31  Rescheduling interrupts
 CAL:         40         41  Function call interrupts
 ERR:          0
"""
ARM64_WITH_CPU_1_OFFLINE = """\
           CPU0       CPU2       CPU10
 11:        900        901        902     GICv3  27 Level     arch_timer
IPI0:        30         32         33       Rescheduling interrupts
IPI1:        40         42         43       Function call interrupts
Err:          0
"""
RISCV_WITH_WIDE_COUNTS = """\
           CPU0       CPU1
IPI0:        30         31  Rescheduling interrupts
IPI1:4000000000 4000000001  Function call interrupts
"""
POWER = """\
           CPU0       CPU1
LOC:         30         31   Local timer interrupts for timer event device
DBL:         40         41   Doorbell interrupts
"""


def test_the_model_predicts_what_linux_does():
    assert {each.name: round(predict(each)) for each in OPERATIONS} == LINUX_INTERRUPTS


@pytest.mark.parametrize(
    ("text", "cpu", "count"),
    [
        (X86, 0, 40),
        (X86, 1, 41),
        (ARM64_WITH_CPU_1_OFFLINE, 2, 42),
        (ARM64_WITH_CPU_1_OFFLINE, 10, 43),
        (RISCV_WITH_WIDE_COUNTS, 0, 4_000_000_000),
    ],
    ids=["x86-0", "x86-1", "arm64-2", "arm64-10", "riscv-0"],
)
def test_a_count_is_found_by_its_rows_title_and_its_columns_name(text, cpu, count):
    assert interrupts.parse_interrupts(text, cpu, interrupts.CALLS) == count


@pytest.mark.parametrize(
    ("text", "saying"),
    [(POWER, "no row"), ("", "no row"), (ARM64_WITH_CPU_1_OFFLINE, "online --target")],
    ids=["power", "masked", "offline"],
)
def test_a_missing_row_or_column_is_explained(text, saying):
    with pytest.raises(BadInput, match=saying):
        interrupts.parse_interrupts(text, 1, interrupts.CALLS)


def test_a_count_may_wrap():
    assert interrupts.rise(2**32 - 2, 3) == 5


def test_the_background_is_taken_off():
    rounds = [Measurement(45, 1, 5), Measurement(45, 1, 30), Measurement(70, 1, 5)]

    assert typical(rounds).interrupts == 40


def test_noise_in_most_rounds_and_a_dip_in_one_leave_the_figure_alone():
    counts = [7, 1, 3, 0.5, 9, 1, 2, 4, 5]

    assert typical([Measurement(count, 100) for count in counts]) == Measurement(1, 100)


@pytest.fixture
def pretend(monkeypatch):
    monkeypatch.setattr(compare.platform, "release", lambda: "6.12.9")

    def pretend(system="Linux", machine="x86_64", allowed=(0, 1), online=2):
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(allowed), raising=False)
        monkeypatch.setattr(os, "cpu_count", lambda: online)

    return pretend


def test_powerpc_has_its_own_ioctl_numbers(pretend):
    pretend(machine="ppc64le")
    assert linux.native_architecture() == (319, 0x20000000)
    pretend(machine="aarch64")
    assert linux.native_architecture() == (241, 0)


@pytest.mark.parametrize(
    ("named", "chosen"),
    [((None, None), (2, 3)), ((3, None), (3, 2)), ((None, 2), (3, 2)), ((None, 9), (2, 9))],
)
def test_cpus_that_are_not_named_come_from_the_affinity_mask(pretend, named, chosen):
    pretend(allowed=(2, 3, 4))

    assert placement.choose_cpus(*named) == chosen


def assert_cannot_run(result, *sayings):
    assert (result.exit_code, result.stdout) == (2, "")
    for saying in sayings:
        assert saying in result.stderr


@pytest.mark.parametrize(
    ("host", "arguments", "sayings"),
    [
        ({"system": "Darwin"}, [], ["this is Darwin", "run it on Linux"]),
        ({"machine": "mips64"}, [], ["mips64", "x86_64"]),
        ({"allowed": [0], "online": 1}, [], ["has one online", "give it another"]),
        ({"allowed": [5], "online": 8}, [], ["only CPU 5", "taskset"]),
        ({}, ["--caller", 1, "--target", 1], ["two different CPUs"]),
        ({}, ["--target", 10**30], ["there is no CPU"]),
    ],
)
def test_an_unsuitable_host_gets_a_cause_and_a_remedy(pretend, host, arguments, sayings):
    pretend(**host)

    assert_cannot_run(perfd("verify", *arguments), *sayings)


def held():
    """This thread's affinity, the process's perf events, and this thread's children."""
    links = [each.resolve().name for each in Path("/proc/self/fd").iterdir()]
    children = Path("/proc/thread-self/children")
    return (
        os.sched_getaffinity(0),
        sum("perf_event" in link for link in links),
        children.read_text() if children.exists() else None,
    )


@pytest.fixture
def nothing_left_behind():
    before = held()
    yield
    assert held() == before


@pytest.fixture
def libc(monkeypatch, nothing_left_behind):
    """No system call reaches perf, and one real CPU plays both parts."""
    cpu = min(os.sched_getaffinity(0))
    monkeypatch.setattr(compare, "choose_cpus", lambda *named: (cpu, cpu))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(ctypes, "CDLL", Mock())
    return ctypes.CDLL.return_value


@on_linux
@pytest.mark.parametrize(
    ("code", "paranoid", "sayings"),
    [
        (errno.EACCES, "2", ["it is 2", "CAP_PERFMON", "sysctl kernel.perf_event_paranoid=0"]),
        (errno.EPERM, "-1", ["is -1, which allows it", "seccomp"]),
        (errno.EPERM, "", ["it is unreadable", "seccomp"]),
        (errno.ENOSYS, "2", ["CONFIG_PERF_EVENTS", "seccomp"]),
        (errno.EMFILE, "2", ["ulimit -n"]),
    ],
)
def test_a_refused_open_gets_a_cause_and_a_remedy(
    libc, monkeypatch, tmp_path, code, paranoid, sayings
):
    libc.syscall.return_value = -1
    monkeypatch.setattr(ctypes, "get_errno", lambda: code)
    monkeypatch.setattr(linux, "PARANOID", tmp_path / "paranoid")
    linux.PARANOID.write_text(paranoid)

    assert_cannot_run(perfd("verify"), os.strerror(code), *sayings)


@on_linux
@pytest.mark.parametrize(("text", "saying"), [(POWER, "has no row"), (None, "cannot read")])
def test_without_interrupt_counts_it_says_so_and_closes_its_events(
    libc, monkeypatch, tmp_path, text, saying
):
    events = [os.open(os.devnull, os.O_RDONLY) for _ in range(2)]
    libc.syscall.side_effect = events
    monkeypatch.setattr(interrupts, "INTERRUPTS", tmp_path / "interrupts")
    if text is not None:
        interrupts.INTERRUPTS.write_text(text)

    assert_cannot_run(perfd("verify"), saying)
    assert not any(Path(f"/proc/self/fd/{event}").exists() for event in events)


@on_linux
def test_a_cpu_that_cannot_be_had_is_named(nothing_left_behind):
    assert_cannot_run(perfd("verify", "--target", 8191), "CPU 8191", "cpuset")


@pytest.mark.parametrize(
    ("read", "exit_code", "row", "summary"),
    [
        (1.09, 0, "read 1 1.09 0.10 2 yes", "19 of 19 agree"),
        (1.11, 1, "read 1 1.11 0.10 2 NO", "18 of 19 agree"),
        (0.89, 1, "read 1 0.89 0.10 2 NO", "departs from the model"),
    ],
)
def test_a_kernel_agrees_only_within_the_tolerance(
    pretend, monkeypatch, read, exit_code, row, summary
):
    pretend()
    counts = {**LINUX_INTERRUPTS, "read": read}
    measured = {name: Measurement(count, 2500) for name, count in counts.items()}
    monkeypatch.setattr(compare, "measure", lambda *arguments: measured)

    text, as_json = perfd("verify"), perfd("verify", "--json")

    assert text.exit_code == as_json.exit_code == exit_code
    assert all(part in " ".join(text.stdout.split()) for part in (row, summary))
    assert json.loads(as_json.stdout)["operations"][0] == {
        "name": "read",
        "title": "read",
        "predicted": 1,
        "measured": read,
        "time_ns": 2500,
        "known_difference": None,
        "tolerance": 0.1,
        "agrees": exit_code == 0,
    }


@pytest.mark.parametrize(
    ("release", "verdict"), [("7.3.0", "yes"), ("6.18.2", "known"), ("6.12.9-amd64", "NO")]
)
def test_a_sleeping_task_is_judged_by_the_running_kernels_rules(
    pretend, monkeypatch, release, verdict
):
    pretend()
    monkeypatch.setattr(compare.platform, "release", lambda: release)
    measured = {name: Measurement(count, 2500) for name, count in LINUX_7_3_INTERRUPTS.items()}
    monkeypatch.setattr(compare, "measure", lambda *arguments: measured)

    result = perfd("verify")

    row = next(line for line in result.stdout.splitlines() if "task: disable" in line)
    assert (row.split()[-1], result.exit_code) == (verdict, verdict == "NO")
    assert ("--change spare_sleeping" in " ".join(result.stdout.split())) == (verdict == "known")
    assert ("with the kernel change spare_sleeping" in result.stdout) == (verdict == "yes")


def test_what_the_host_cannot_measure_is_named_and_fails_nothing(pretend, monkeypatch):
    pretend()
    measured = {name: Measurement(count, 2500) for name, count in LINUX_INTERRUPTS.items()}
    del measured["sample_cycles"]
    monkeypatch.setattr(compare, "measure", lambda *arguments: measured)

    result = perfd("verify")

    assert result.exit_code == 0
    assert "18 of 18 agree" in result.stdout
    assert "Not measured: sample cycles" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


@on_linux
@pytest.mark.parametrize("program", ["SPIN", "SLEEP"])
def test_a_child_ends_with_a_parent_that_never_cleans_up(program):
    parent = (
        "import os; from perfd.studies.verify import placement\n"
        f"with placement.process_on(min(os.sched_getaffinity(0)), placement.{program}) as child:\n"
        "    print(child.pid, flush=True); os._exit(0)"
    )
    pid = int(subprocess.check_output([sys.executable, "-c", parent], cwd=ROOT))

    def ended():
        try:
            return "zombie" in Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return True

    eventually(ended)


@on_linux
def test_the_running_kernel_takes_the_known_interrupts(nothing_left_behind):
    # Short rounds mostly fit in one time slice, so other work spoils few of them. A row that it
    # does spoil gets another run.
    need_to_count_interrupts()
    calls = {each.name for each in OPERATIONS if each.counted is Counted.CALLS}
    differing = set(LINUX_INTERRUPTS) if IS_QUIET else calls
    for _ in range(RUNS_MAX):
        result = perfd("verify", "--json", "--count", 100)
        assert result.exit_code != 2, result.stderr
        operations = json.loads(result.stdout)["operations"]
        differing &= {
            each["name"]
            for each in operations
            if not (each["agrees"] or each["known_difference"])
            and (IS_QUIET or each["measured"] < each["predicted"])
        }
        if not differing:
            break

    assert {"read", "patch", "wakeup", "move"} <= {each["name"] for each in operations}
    assert not differing, operations


@on_linux
def test_it_writes_a_profile_that_other_commands_take(pretend, monkeypatch, tmp_path):
    pretend()
    times = {"read": 7000, "read_local": 2000, "wakeup": 30_000, "move": 50_000}
    measured = {name: Measurement(n, times.get(name, 1)) for name, n in LINUX_INTERRUPTS.items()}
    monkeypatch.setattr(compare, "measure", lambda *arguments: measured)
    rest = {"open": 9000, "close": 5000, "queued_move": 950_000, "next_move": 3_950_000}
    monkeypatch.setattr(profile, "time_the_rest", lambda result: rest)
    perfd("verify", "--write-profile", tmp_path / "mine.yaml")
    monkeypatch.undo()

    mine = load_profile(str(tmp_path / "mine.yaml"))

    assert (mine.call.ns, mine.round_trip.ns) == (2000, 5000)
    assert (mine.open.ns, mine.close.ns) == (7000, 3000)
    assert (mine.thread_wakeup.ns, mine.migration.ns, mine.run_queue.ns) == (
        15_000,
        25_000,
        900_000,
    )
    assert mine.revisit.ns == 3_000_000
    assert "perfd verify" in mine.round_trip.source


@on_linux
def test_the_other_times_of_a_profile_are_measured(monkeypatch, nothing_left_behind):
    monkeypatch.setattr(profile, "_ROUNDS", 2)
    caller, target = need_to_count_interrupts()

    times = profile.time_the_rest(Mock(caller=caller, target=target))

    assert times.keys() == {"open", "close", "queued_move", "next_move"}
    assert min(times.values()) > 0


def test_a_move_s_wait_is_averaged_over_the_whole_tick(monkeypatch):
    """A visitor waits for the 4 ms tick in the first quarter after one, and otherwise never."""
    now = Mock(ns=0)

    def wait(ns):
        now.ns += ns

    def move(cpu):
        wait(-now.ns % 4_000_000 if cpu == 1 and now.ns % 4_000_000 < 1_000_000 else 1)

    clock = Mock(monotonic_ns=lambda: now.ns, perf_counter_ns=lambda: now.ns)
    monkeypatch.setattr(profile, "time", clock)
    kernel = Mock(caller=0, target=1, wait=wait, move=move)

    firsts, nexts = zip(*(profile._two_moves(kernel) for _ in range(profile._ROUNDS)), strict=True)

    assert sum(nexts) / len(nexts) == pytest.approx(4e6 / 4, rel=0.1)
    assert sum(firsts) / len(firsts) == pytest.approx(3.5e6 / 4, rel=0.1)

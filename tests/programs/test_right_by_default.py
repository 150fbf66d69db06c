"""What `exec` and `replay` must get right with no option, seen only from the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from perfd.model.pmus import libpfm
from perfd.testing import embedded_daemon
from tests import filtered
from tests.drivers.guide import FILES
from tests.programs.logs import at, close, opened, pin, read, replay
from tests.support import missing, perfd

OPENING = """
import ctypes, os, struct, sys, time
def open_event(kind, config, cpu, flags=0, config1=0):
    attr = struct.pack("IIQ24xQ8xQ", kind, 64, config, flags, config1)
    return ctypes.CDLL(None).syscall(298, attr, -1, cpu, -1, 0)
"""


@pytest.fixture
def live(tmp_path, monkeypatch):
    if (sys.platform, os.uname().machine) != ("linux", "x86_64"):
        missing("Linux on x86-64")
    monkeypatch.chdir(tmp_path)


def python(script, *arguments):
    return ("--json", "out.json", "--", sys.executable, "-c", script, *map(str, arguments))


def result():
    return json.loads(Path("out.json").read_text())


def judged(log, *options):
    """The exit status and the result, with CPU 1 isolated."""
    command = ("replay", "-", "--machine", "skylake-x", "--isolated", "1", "--json")
    ran = perfd(*command, *options, stdin="".join(f"{line}\n" for line in log))
    return ran.exit_code, json.loads(ran.stdout)


@pytest.mark.parametrize(
    ("preset", "own", "foreign"),
    [
        ("skylake-x", "INST_RETIRED:ANY_P", "RETIRED_INSTRUCTIONS"),
        ("zen3", "RETIRED_INSTRUCTIONS", "INST_RETIRED:ANY_P"),
    ],
)
def test_libpfm_knows_generic_names_and_the_machines_own(live, preset, own, foreign):
    if not libpfm.tables():
        missing("libpfm4")
    known = ["cycles", "PERF_COUNT_HW_INSTRUCTIONS", "perf::PERF_COUNT_SW_CPU_CLOCK", "r1c2", own]
    script = """
import ctypes, sys
library = ctypes.CDLL("libpfm.so.4")
with open("found", "w") as found:
    for _ in range(2):
        assert library.pfm_initialize() == 0
        print(*(n for n in sys.argv[1:] if library.pfm_find_event(n.encode()) >= 0), file=found)
        library.pfm_terminate()
"""
    ran = perfd("exec", "--machine", preset, *python(script, *known, foreign))

    assert ran.exit_code == 0
    assert Path("found").read_text().splitlines() == [" ".join(known)] * 2


def test_a_program_that_copies_libpfm_gets_the_file_itself(live):
    Path("libpfm.so.4").write_text("its own bytes")

    assert perfd("exec", "--machine", "zen3", "cp", "./libpfm.so.4", "copy").exit_code == 0
    assert Path("copy").read_text() == "its own bytes"


@pytest.mark.parametrize(
    ("rules", "status"),
    [
        (["perf_event_open=EPERM", "ptrace=EPERM"], 125),
        (["perf_event_open=KILL"], 125),
        (["sched_setaffinity=EPERM"], 125),
        (["bpf=KILL", "swapon=EPERM"], 0),
    ],
)
def test_an_outer_filter_that_hides_calls_stops_the_run(live, rules, status):
    command = [sys.executable, filtered.__file__, *rules, "--"]
    command += ["exec", "--machine", "kvm-guest", "touch", "ran"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert ran.returncode == status, ran.stderr
    assert ("seccomp=unconfined" in ran.stderr) == bool(status)
    assert Path("ran").exists() == (not status)


def test_a_program_that_moves_and_no_longer_reads_gets_its_answer():
    log = [*at(0, opened(3, 0)), *at(0.1, read(3), close(3))]
    log += at(0.1, *(opened(3 + cpu, cpu) for cpu in range(4)))
    for step in range(32):
        log += at(0.12 + step * 0.02, pin(step % 4))
    status, answer = judged([*log, *at(0.8, "+++ exited with 0 +++")], "--budget", "1")

    assert status == 1
    assert answer["verdict"]["cause"]["cause"] in ("task.visit", "stopper")


def reading_at(times):
    reads = (line for time in times for line in at(time, read(3)))
    return [*at(0, opened(3)), *reads, *at(times[-1] + 0.01, close(3))]


@pytest.mark.parametrize("good_runs", [0, 1])
def test_a_cure_that_cannot_be_worked_out_leaves_the_answer(monkeypatch, good_runs):
    from perfd.workloads.agent import quick

    runs = [quick.evaluate] * good_runs
    monkeypatch.setattr(quick, "evaluate", lambda *arguments: runs.pop()(*arguments))
    status, answer = judged(reading_at([n / 10 for n in range(1, 31)]), "--budget", "5")

    assert (status, answer["verdict"]["cures"]) == (1, [])
    assert answer["steady"]["worst_cpu_per_second"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("interval", "late", "status"),
    [(0.1, 0, 0), (0.1, 0.000007, 0), (0.1, 0.004, 0), (0.0999, 0, 1), (0.099, 0.004, 1)],
)
def test_a_rate_equal_to_the_budget_passes_and_one_just_over_fails(interval, late, status):
    times = [interval + late, *(n * interval for n in range(2, 31))]

    assert judged(reading_at(times), "--budget", "10")[0] == status


@pytest.mark.parametrize(("frequency", "status"), [(10, 0), (11, 1)])
def test_a_sampler_at_the_budget_passes_wherever_the_run_cuts_its_period(frequency, status):
    sampler = opened(3, more=f"sample_freq={frequency}, freq=1, ")
    log = [*at(0, sampler), *at(0.04, opened(4, 0)), *at(1.01, close(3), close(4))]

    assert judged(log, "--budget", "10")[0] == status


@pytest.mark.parametrize(
    "theirs", ["cycles/freq=1000/", "cpu-clock/period=1000000/", "cycles/freq = 1000/"]
)
def test_the_samples_of_others_are_not_the_programs(theirs):
    log = reading_at([0.5, 1, 1.5, 2])
    answer = replay(log, "--already", theirs, "--isolated", "1", machine="skylake-x")

    assert answer["steady"]["worst_cpu_per_second"] == pytest.approx(2)


def test_a_plug_ins_refusal_is_named_unless_a_retry_got_the_event(live, monkeypatch):
    Path("perfd_memctl.py").write_text(FILES["perfd_memctl.py"])
    (package := Path("memctl-1.dist-info")).mkdir()
    (package / "METADATA").write_text("Name: memctl\nVersion: 1\n")
    entry = "[perfd.drivers]\nmemctl = perfd_memctl:MemoryController\n"
    (package / "entry_points.txt").write_text(entry)
    Path("server.yaml").write_text("{preset: skylake-x, plugins: [memctl]}")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    script = f"""{OPENING}
kind = int(open("/sys/bus/event_source/devices/memctl/type").read())
assert open_event(kind, 1, 0, flags=1 << 20) < 0 < open_event(kind, 1, 0)
assert open_event(kind, 1, 0, config1=7) < 0
"""
    command = [sys.executable, "-m", "perfd", "exec", "--machine", "server.yaml", *python(script)]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert ran.returncode == 0, ran.stderr
    (refusal,) = result()["not_served"]
    assert "memctl: channel is 1 to 4" in refusal["reason"]
    assert "channel" in ran.stderr


def numbers_in(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(each)
    elif isinstance(value, int | float):
        yield value


def test_a_reset_during_the_run_gives_a_lower_bound_and_nothing_negative(live):
    script = f"""{OPENING}
from perfd_client import Client
event = open_event(1, 0, 1)
time.sleep(0.2)
os.read(event, 8)
with Client(sys.argv[1]) as client:
    client.machine_use("shared")
    client.stats_reset()
time.sleep(0.2)
os.read(event, 8)
"""
    with embedded_daemon() as daemon, daemon.connect() as client:
        client.machine_create(name="shared", preset="intel-server", cores=2)
        client.event_open("earlier", "cpu-clock", cpu=1)
        for _ in range(20):
            client.event_read("earlier")
        flags = ("--connect", daemon.address, "--use", "shared", "--isolated", "1", "--budget=99")
        command = [sys.executable, "-m", "perfd", "exec", *flags, *python(script, daemon.address)]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert (ran.returncode, result()["lower_bound"]) == (1, True), ran.stderr
    assert min(numbers_in(result())) >= 0

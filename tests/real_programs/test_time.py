"""A program's rates are in the machine's time, however slow or busy the host is."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from perfd.testing import embedded_daemon
from tests.support import tool

HERE = Path(__file__).parent
SMALL = "{preset: skylake-x, packages: 1, cores: 4}"
SETTING = ("--isolated", "4-7", "--nohz-full", "4-7", "--hz", "250")


def build(user, name):
    program = user.folder / "program"
    if name.endswith(".go"):
        command = [tool("go"), "build", "-o", program, shutil.copy(HERE / name, user.folder)]
    else:
        command = [tool("gcc"), "-static", "-pthread", "-o", program, HERE / name]
    cache = {"GOCACHE": str(user.folder / "cache"), "GOPATH": str(user.folder / "go")}
    subprocess.run(command, check=True, cwd=user.folder, env=os.environ | cache)
    return program


@pytest.fixture
def small(user):
    (user.folder / "m.yaml").write_text(SMALL)
    return "m.yaml"


@pytest.fixture
def disturb(user):
    return user.python, "-S", shutil.copy(HERE / "disturb.py", user.folder)


def result_of(user, name="result"):
    return json.loads((user.folder / name).read_text())


def reading_ns(result):
    """The modelled time of one read."""
    entries = (each for each in result["ledger"]["entries"] if each["cause"] == "event.read")
    return sum(each["estimates"]["calling_ns"] for each in entries) / result["calls"]["event.read"]


@pytest.mark.parametrize(
    ("source", "mode"), [("paced.c", "r"), ("paced.c", "d"), ("paced.c", "a"), ("paced.go", "")]
)
def test_a_paced_program_has_its_true_rate(user, source, mode):
    ran = user.exec("zen3", build(user, source), mode, flags=("--json", "result"))

    round_ns = 20e6 + (mode == "r") * 1024 * reading_ns(result_of(user))
    assert float(ran.stdout) == pytest.approx(1e9 / round_ns, rel=0.05)


def test_a_free_running_reader_has_the_rate_that_its_reads_leave(user, disturb):
    user.exec("zen3", *disturb, "fast_reader", flags=("--json", "result"))

    result = result_of(user)
    true_rate = 1e9 / (10e6 + 256 * reading_ns(result))
    assert result["steady"]["worst_cpu_per_second"] == pytest.approx(true_rate, rel=0.05)


def test_twenty_runs_of_perf_stat_agree_though_half_are_on_a_busy_host(user, small):
    def rate(number):
        stat = (tool("perf"), "stat", "-a", "-e", "cycles", "-I", "100", "--interval-count", "7")
        user.exec(small, *stat, flags=("--isolated", "4-6", "--json", number))
        return result_of(user, str(number))["steady"]["worst_cpu_per_second"]

    with ThreadPoolExecutor(2) as pool, ExitStack() as loops:
        rates = list(pool.map(rate, range(10)))
        for cpu in os.sched_getaffinity(0):
            spin = "while kill -0 $PPID; do :; done"
            loop = subprocess.Popen([tool("taskset"), "-c", str(cpu), "sh", "-c", spin])
            loops.enter_context(loop)
            loops.callback(loop.kill)
        rates += pool.map(rate, range(10, 20))

    assert max(rates) <= 1.02 * min(rates), rates
    assert rates[0] == pytest.approx(20, rel=0.05), "each round moves in and out"


def test_every_kind_of_wait_ends_at_its_deadline(user, small):
    lines = user.exec(small, build(user, "waits.c")).stdout.splitlines()

    spans_ms = {name: int(ns) / 1e6 for name, ns in map(str.split, lines)}
    assert len(spans_ms) == 21
    assert min(spans_ms.values()) >= 20, spans_ms
    # These take real CPU time, or are the host's to end. The rest would take 9 s if they missed it.
    loose = ("work", "child", "woken", "ready", "signalfd")
    assert all(ms < (1000 if name in loose else 30) for name, ms in spans_ms.items()), spans_ms


@pytest.mark.parametrize(
    ("name", "codes"), [("dormant", ["too_short"]), ("hourly", ["too_short"]), ("clean", [])]
)
def test_a_run_that_is_cut_before_its_time_has_come_is_too_short(user, small, disturb, name, codes):
    flags = (*SETTING, "--budget", "10", "--duration", "1.5", "--json", "result")

    user.exec(small, *disturb, name, flags=flags, status=len(codes))

    assert result_of(user)["gate"]["codes"] == codes


def test_a_pace_that_is_set_outside_is_not_taken_to_be_over_the_budget(user, small, disturb):
    # By the machine's clock it reads up to 37,000 times a second, and by the wall far fewer.
    flags = ("--machine", small, *SETTING, "--budget", "33000", "--json", "result")
    command = ("perfd", "exec", *flags, "--", *disturb, "prompted")
    with user.start(*command, stdin=subprocess.PIPE) as process:
        try:
            for _ in range(8):
                process.stdout.readline()
                time.sleep(0.1)
                print(file=process.stdin, flush=True)
            process.communicate(timeout=100)
        finally:
            process.kill()

    result = result_of(user)
    is_over = result["steady"] and result["steady"]["worst_cpu_per_second"] > 33000
    assert result["gate"]["verdict"] != "over"
    assert "held_up" in result["gate"]["codes"] or not is_over


def test_a_program_that_a_real_clock_makes_look_gentle_does_not_pass(disturb, tmp_path):
    with embedded_daemon() as daemon, daemon.connect() as client:
        client.machine_create(name="shared", preset="skylake-x", packages=1, cores=4, clock="real")
        flags = ("--connect", daemon.address, "--use", "shared", "--isolated", "5")
        flags += ("--budget", "6000", "--accept", "too_short", "--json", tmp_path / "result")
        command = (sys.executable, "-m", "perfd", "exec", *flags, "--", *disturb, "hasty")
        subprocess.run(command, capture_output=True, timeout=120)

    assert json.loads((tmp_path / "result").read_text())["gate"]["verdict"] != "pass"

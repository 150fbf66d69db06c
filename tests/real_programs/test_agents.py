"""Debian's prometheus-node-exporter and papi-tools."""

import json
import re
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support import tool


def scrape(port):
    with closing(HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def test_node_exporter_counts_on_every_cpu_and_its_rotation_fails_a_budget(user):
    # node_exporter ends only by a signal, and its own status would then hide the budget's.
    until_told = ("sh", "-c", '"$@" & read _; kill $!', "sh")
    command = (
        *("perfd", "exec", "--machine", "kvm-guest", "--isolated", "8-31", "--budget", "100"),
        *("--json", "result", "--", *until_told, tool("prometheus-node-exporter")),
        *("--web.listen-address=127.0.0.1:0", "--collector.disable-defaults", "--collector.perf"),
        "--collector.perf.tracepoint=sched:sched_switch",
    )
    with user.start(*command, stdin=subprocess.PIPE) as process:
        try:
            listening = (re.search(r"address=127.0.0.1:(\d+)", line) for line in process.stderr)
            port = int(next(filter(None, listening))[1])
            for _ in range(4):
                time.sleep(1)  # A budget is for a rate.
                metrics = scrape(port)
            summary = process.communicate("\n", timeout=60)[1]
        finally:
            process.kill()

    for name in ("cpucycles", "instructions", "cache_misses", "cache_l1d_read_misses"):
        values = dict(re.findall(rf'^node_perf_{name}_total{{cpu="(\d+)"}} (\S+)', metrics, re.M))
        assert sorted(map(int, values)) == [*range(32)]
        assert all(float(value) > 0 for value in values.values())
    assert "node_perf_sched_sched_switch" in metrics
    steady = json.loads((user.folder / "result").read_text())["steady"]
    seconds = steady["span_ns"] / 1e9
    assert steady["counts"]["timers"] / seconds == pytest.approx(32 * 250, rel=0.02)
    assert steady["counts"]["xcalls"] / seconds < 32 * 100
    assert process.returncode == 1, summary


def test_node_exporters_first_scrape_has_all_of_256_cpus(user):
    agent = (tool("prometheus-node-exporter"), "--web.listen-address=127.0.0.1:0")
    flags = ("--collector.disable-defaults", "--collector.perf")
    with user.start("perfd", "exec", "--machine", "zen3", "--", *agent, *flags) as process:
        try:
            listening = (re.search(r"address=127.0.0.1:(\d+)", line) for line in process.stderr)
            metrics = scrape(int(next(filter(None, listening))[1]))
        finally:
            process.kill()

    for name in ("cpucycles", "instructions", "context_switches", "cache_l1d_read_misses"):
        cpus = re.findall(rf'^node_perf_{name}_total{{cpu="(\d+)"}}', metrics, re.M)
        assert sorted(map(int, cpus)) == [*range(256)]


def test_node_exporter_finds_the_sensors(user):
    agent = (tool("prometheus-node-exporter"), "--web.listen-address=127.0.0.1:0")
    flags = [f"--collector.{each}" for each in ("disable-defaults", "hwmon", "rapl", "cpufreq")]
    with user.start("perfd", "exec", "--machine", "skylake-x", "--", *agent, *flags) as process:
        try:
            listening = (re.search(r"address=127.0.0.1:(\d+)", line) for line in process.stderr)
            metrics = scrape(int(next(filter(None, listening))[1]))
        finally:
            process.kill()

    names = ("hwmon_temp_celsius", "rapl_package_joules_total", "cpu_scaling_frequency_hertz")
    assert [metrics.count(f"\nnode_{name}{{") for name in names] == [32 + 2, 2, 64]


@pytest.mark.parametrize("preset", ["skylake-x", "zen3"])
def test_papi_knows_the_processor(user, preset):
    events = ("PAPI_TOT_CYC", "PAPI_TOT_INS", "PAPI_BR_MSP", "perf::cycles")
    output = user.exec(preset, tool("papi_command_line"), *events).stdout

    cycles, instructions = map(int, re.findall(r"^PAPI_TOT_\w+ :\s+(\d+)", output, re.M))
    assert 1.1 < instructions / cycles < 1.3
    assert re.search(r"^PAPI_BR_MSP :\s+[1-9]", output, re.M)
    assert re.search(r"^perf::cycles :\s+[1-9]", output, re.M)


def test_a_program_that_moves_without_reading_gets_its_answer(user):
    source = Path(__file__).with_name("moves-without-reading.c")
    subprocess.run([tool("gcc"), "-w", "-o", user.folder / "moves", source], check=True)
    user.exec("kvm-guest", "./moves", flags=("--isolated", "2-3", "--json", "result"))

    assert json.loads((user.folder / "result").read_text())["ledger"]["total"]["migrations"] == 31

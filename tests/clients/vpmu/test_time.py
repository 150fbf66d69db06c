"""Guests that run on the machine's clock, and what KVM's own instructions and exits cost."""

import json
from pathlib import Path

import pytest

from perfd.api.client import LocalClient
from perfd.errors import BadInput
from perfd.formats.examples import shipped
from perfd.formats.guest.load import load_guests
from perfd.formats.machine import load_machine
from perfd.workloads.guest import run
from perfd_client.vpmu import Msr, PmiStorm, Vpmu
from tests.clients.vpmu.support import COUNT_BRANCHES, COUNT_INSTRUCTIONS, CPU, INT, OS, total
from tests.support import refused

MS = 1_000_000
ALL = {"vcpu": "all"}
COUNT = {**ALL, "wrmsr": {"msr": "PERFEVTSEL0", "value": COUNT_BRANCHES}}
SMALL = {"packages": 1, "cores": 3, "threads": 1}


@pytest.fixture
def compare(tmp_path):
    def compare(guest):
        path = tmp_path / "guest.yaml"
        path.write_text(guest if isinstance(guest, str) else json.dumps(guest))
        return run.compare_policies(LocalClient(), load_guests(str(path))[0])

    return compare


def test_counters_grow_only_while_the_guest_runs(host, vpmu):
    vpmu.wrmsr(Msr.PERFEVTSEL0, COUNT_BRANCHES)
    vpmu.run(MS)
    host.clock_advance(MS)
    vpmu.run(MS, workload={"user": {"branches": 1}, "kernel": {"branches": 0.25}})
    with refused("EOVERFLOW"):
        vpmu.run(2**63 - 1, workload={"user": {"branches": 1}})
    host.clock_advance(MS)

    assert vpmu.rdpmc(0) == 600_000 + 1_250_000
    assert (host.machine_info()["now"], vpmu.stats().ran_ns) == (4 * MS, 2 * MS)


def test_pmis_come_when_they_are_due_and_each_is_one_exit(host, boot):
    def handle(vpmu):
        times.append(host.machine_info()["now"])
        vpmu.wrmsr(Msr.PMC0, -600)
        vpmu.wrmsr(Msr.LVTPC, 0x400)

    times, vpmu = [], boot(on_pmi=handle)
    vpmu.wrmsr(Msr.PMC0, -600)
    vpmu.wrmsr(Msr.PERFEVTSEL0, COUNT_BRANCHES | INT)
    host.stats_reset()
    vpmu.run(3500)

    assert times == [1000, 2000, 3000]
    assert total(host, "exits") == total(host, "vm_entries") - total(host, "msr_traps") == 3
    with pytest.raises(PmiStorm):
        vpmu.run(10**12, overflows_max=1000)


def test_host_events_rotate_meanwhile(host, reusing):
    reusing.wrmsr(Msr.PERFEVTSEL0, COUNT_BRANCHES)
    for number in range(6):
        host.event_open(f"e{number}", "cache-misses", cpu=CPU)
    reusing.run(48 * MS)

    assert [host.event_read(f"e{number}")["running"] for number in range(6)] == [24 * MS] * 6


@pytest.mark.parametrize("vcpus", [2, 4])
def test_vcpus_share_a_cpu_in_slices(compare, vcpus):
    read = {**ALL, "rdpmc": {"index": 0}, "expect": {"value": 6_000_000}}
    steps = [COUNT, {**ALL, "run": {"ns": 10 * MS}}, read]

    result = compare({"machine": SMALL, "vcpus": vcpus, "time_slice_ns": MS, "steps": steps})

    assert result.passed
    for outcome in result.policies.values():
        assert (outcome.elapsed_ns, outcome.figures["ran_ns"]) == (5 * MS * vcpus, 10 * MS * vcpus)
    # Each has its start, two traps, and when it shares, an entry in each of ten slices.
    assert result.policies["reuse"].figures["vm_entries"] >= vcpus * (13 if vcpus > 2 else 3)


def test_a_vcpu_that_migrates_waits_for_its_turn_there(compare):
    block = [{"migrate": {"cpu": 2}}, {"run": {"ns": 4 * MS}}]
    result = compare({"machine": SMALL, "vcpus": 2, "steps": [{**ALL, "steps": block}]})

    assert result.policies["reuse"].elapsed_ns == 8 * MS


def test_rates_are_for_each_second_of_guest(compare):
    agent = {"events": ["cache-misses:HD", "cpu-clock"], "interval_ns": 10 * MS}
    second = {"wrmsr": {"msr": "FIXED_CTR_CTRL", "value": 0x30}}
    both = {"wrmsr": {"msr": "GLOBAL_CTRL", "value": 1 << 33 | 1}}
    steps = [COUNT, second, both, {"run": {"ns": 500 * MS}}]
    machine = {**SMALL, "core_pmu": {"general": 1}}

    policies = compare({"machine": machine, "agent": agent, "steps": steps}).policies

    assert [each.rates["lost_percent"] for each in policies.values()] == [50, 50, 0]
    # Two events on each of two other CPUs are opened, and then read 50 times. The idle CPU polls.
    assert policies["reuse"].rates["ipis"] == 2 * (2 * 51)
    assert policies["reuse"].rates["perf_calls"] == 2 * 2


@pytest.mark.parametrize(
    "machine",
    [
        "{preset: intel-server, packages: 1, cores: 5, threads: 1}",
        "{preset: icelake-x, packages: 2, cores: 4, threads: 1}",
    ],
)
def test_twins_have_the_figures_that_running_them_gives(compare, monkeypatch, machine):
    text = shipped("guest")["overcommitted"].read_text()
    for old, new in {
        "{preset: intel-server, packages: 1, cores: 33, threads: 1}": machine,
        "vcpus: 64": "vcpus: 8\ntime_slice_ns: 400000",
        "repeat: 63": "repeat: 1",
        "ns: 4000000": "ns: 300000",
        "ns: 100000000": "ns: 500000",
    }.items():
        assert old in text
        text = text.replace(old, new)
    quick = compare(text)
    monkeypatch.setattr(run, "find_twins", lambda *_: {})
    slow = compare(text)

    assert len(quick.assumptions) == len(slow.assumptions) + 1
    assert quick.policies == slow.policies
    assert quick.policies["reuse"].figures["pmis"] == 16


STOP = {**ALL, "wrmsr": {"msr": "PERFEVTSEL0", "value": 0}}
RUN = {**ALL, "run": {"ns": MS}}
LONG = {**ALL, "run": {"ns": 3000 * MS}}
SLEEP = {**ALL, "sleep": None}


@pytest.mark.parametrize(
    "guest",
    [
        {"vcpus": [{"general": 0}, {}, {}, {}, {}, {}]},
        {"steps": [COUNT, RUN, STOP, LONG, COUNT, RUN]},
        {"steps": [SLEEP, COUNT, RUN]},
        {"agent": {"events": ["power/energy-pkg/"], "interval_ns": MS // 2}},
        {"agent": {"events": ["cpu/cycles,period=100000/"], "interval_ns": MS // 2}},
    ],
)
def test_twins_change_nothing_where_cpus_reach_each_other(compare, monkeypatch, guest):
    machine = {"preset": "icelake-x", "packages": 2, "cores": 4, "threads": 1}
    guest = {"machine": machine, "vcpus": 7, "steps": [COUNT, RUN], **guest}
    quick = compare(guest)
    monkeypatch.setattr(run, "find_twins", lambda *_: {})

    assert quick.policies == compare(guest).policies


@pytest.mark.parametrize(
    "guest",
    [
        {"vcpus": 2, "vcpus_per_cpu": 2},
        {"agent": {"events": ["cycles"]}},
    ],
)
def test_a_run_of_too_many_slices_or_reads_is_refused(compare, guest):
    steps = [{"repeat": 1000, "steps": [{**ALL, "run": {"ns": 10**12}}]}]

    with pytest.raises(BadInput, match="limit"):
        compare({**guest, "steps": steps})


def test_an_empty_workload_is_no_workload(compare):
    assert compare({"workload": {}, "steps": [RUN]}) == compare({"steps": [RUN]})


@pytest.mark.parametrize("name", ["perf-stat", "perf-record"])
def test_a_shipped_guest_runs_in_time(compare, name):
    text = shipped("guest")[name].read_text().replace("{value: 800}", "{value: 32}")
    result = compare(text.replace("repeat: 125", "repeat: 1").replace("repeat: 50", "repeat: 2"))

    assert result.passed
    rates = result.policies["reuse"].rates
    assert (rates["pmis"], rates["lost_percent"]) == (4000 * (name == "perf-record"), 0)


@pytest.mark.parametrize(
    "guest",
    [
        {"on_pmi": [{"run": {"ns": 1}}], "steps": ["exit"]},
        {"vcpus": 2, "steps": [{**ALL, "steps": [{"vcpu": 0, "run": {"ns": 1}}]}]},
        {"workload": {"user": {"nonsense": 1}}, "steps": ["exit"]},
        {"agent": {"events": ["nonsense"]}, "steps": ["exit"]},
        {"steps": [{"run": {"ns": -1}}]},
    ],
)
def test_a_bad_timed_guest_is_refused(compare, guest):
    with pytest.raises(BadInput):
        compare(guest)


def test_an_instruction_that_kvm_runs_costs_a_pause_a_period_and_an_enable(reusing):
    reusing.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS | OS)
    before = reusing.stats().perf_calls
    reusing.exit()
    reusing.exit(fast=True)
    reusing.exit(instruction=False)

    assert reusing.stats().perf_calls - before == 2 * 3
    assert reusing.rdpmc(0) == 3


def test_a_mediated_guest_keeps_the_pmu_on_the_fast_path(host):
    vpmu = Vpmu(host, CPU, policy="mediated")
    host.stats_reset()
    vpmu.exit(fast=True)
    assert (total(host, "vm_entries"), total(host, "switched_msrs")) == (1, 0)

    vpmu.exit()
    assert total(host, "switched_msrs") == 15


@pytest.mark.parametrize("machine", [{"preset": "zen3"}, {"preset": "kvm-guest"}])
def test_mediation_needs_perfmon_v2_or_version_4(machine):
    client = LocalClient({**machine, "kernel": {"nmi_watchdog": False}, "virtualization": True})

    with refused("EOPNOTSUPP"):
        Vpmu(client, 1, policy="mediated")


def test_only_counter_2_counts_checkpointed_events():
    reports = Path(__file__).with_name("reports")
    machine = load_machine(str(reports / "vpmu-tsx-a.machine.txt"))
    (guest,) = load_guests(str(reports / "vpmu-tsx-a.yaml"), machine)

    result = run.compare_policies(LocalClient(), guest)

    assert [each.failed_steps + each.differing_steps for each in result.policies.values()] == [
        0
    ] * 3


@pytest.mark.parametrize(
    ("first", "expected", "failed", "differing"),
    [([], 11, 0, 0), ([], 10, 0, 1), ([], 9, 1, 0), ([RUN], 11, 0, 0), ([RUN], 10, 1, 0)],
)
def test_expecting_only_the_work_passes_only_in_what_may_be_a_stored_file(
    compare, first, expected, failed, differing
):
    steps = [
        *first,
        {"wrmsr": {"msr": "PERFEVTSEL0", "value": COUNT_INSTRUCTIONS | OS}},
        {"work": {"counts": {"instructions": 10}}},
        {"rdpmc": {"index": 0}, "expect": {"value": expected}},
    ]
    outcome = compare({"steps": steps}).policies["reuse"]

    assert (outcome.failed_steps, outcome.differing_steps) == (failed, differing)


def test_an_event_whose_rate_is_guessed_counts_the_same_under_every_policy():
    counts = set()
    for policy in run.POLICIES:
        client = LocalClient({"preset": "skylake-x", **SMALL, "kernel": {"nmi_watchdog": False}})
        vpmu = Vpmu(client, 1, policy=policy)
        vpmu.wrmsr(Msr.PERFEVTSEL0, 0x430283)
        vpmu.run(MS)
        counts.add(vpmu.rdpmc(0))

    assert len(counts) == 1 and counts != {0}

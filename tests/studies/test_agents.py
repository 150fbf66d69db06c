"""How an agent is described and run. The guide's questions are run exactly as it gives them."""

import json
import re
import shlex
from collections import Counter

import pytest

from perfd.workloads.agent import set_up
from tests.support import ROOT, perfd, perfd_json

GUIDE = (ROOT / "docs/guides/compare.md").read_text()
QUESTIONS = [
    shlex.split(block.replace("\\\n", " "))[2:]
    for block in re.findall(r"### \d\..*?```sh\n(.*?)```", GUIDE, re.S)
]


def compare(*arguments):
    return perfd_json("compare", *arguments)


def under(policy, *arguments):
    return compare(*arguments, "--policy", policy)["policies"][policy]


def on(cpu, result, figure="disturbances"):
    """By cause, less the watchdog, which is there without the agent."""
    entries = (each for each in result["entries"] if each["cpu"] == cpu)
    counts = +Counter({each["cause"]: each["figures"][figure] for each in entries})
    del counts["watchdog"]
    return counts


@pytest.fixture
def small(tmp_path):
    """A real machine, with packages of CPUs 0-3 and 4-7."""
    (tmp_path / "small.yaml").write_text("preset: skylake-x\ncores: 2\n")
    return "--machine", tmp_path / "small.yaml"


@pytest.fixture
def agent(tmp_path):
    def written(text):
        (tmp_path / "agent.yaml").write_text(text)
        return tmp_path / "agent.yaml"

    return written


def test_7_jitter_lowers_reopenings_worst_second_and_not_its_total():
    reopening = compare(*QUESTIONS[6])["policies"]["remote"]["reopening"]

    one_cgroup = 63 * 4 * 2
    assert reopening["disturbances"] == pytest.approx(4 * 12 * one_cgroup, rel=0.01)
    assert reopening["worst_second_without_jitter"] == {
        "total": 12 * one_cgroup + 2,
        "on_one_cpu": 96,
    }
    assert reopening["worst_second"] == {"total": one_cgroup + 2, "on_one_cpu": 8}


def test_8_reading_at_once_shortens_the_sweep_and_disturbs_more():
    report = compare(*QUESTIONS[7])
    in_turn, at_once = (report["policies"][each] for each in ("remote", "concurrent"))

    assert report["verdict"]["winner"] == "concurrent"
    for figure in ("sweep_ns", "skew_ns"):
        assert at_once["estimates"][figure] * 10 < in_turn["estimates"][figure]
    assert on(5, in_turn) == {"event.read": 16}
    assert on(5, at_once) == {"event.read": 16, "task.visit": 4}


def test_9_reading_at_switches_sends_nothing_but_takes_longer_and_misses_isolated_cpus():
    polling, switch = compare(*QUESTIONS[8])["policies"].values()

    assert (polling["counts"]["xcalls"], switch["counts"]["xcalls"]) == (63 * 2 * 10, 0)
    assert (polling["data"]["counters"], switch["data"]["counters"]) == (128, 120)
    assert switch["estimates"]["taken_ns"] == pytest.approx(59 * 2 * 5000 * 500, rel=0.01)
    assert switch["estimates"]["taken_ns"] > 100 * polling["estimates"]["taken_ns"]


def test_four_llc_events_rotate(small):
    events = "LLC-loads,LLC-load-misses,LLC-stores,LLC-store-misses"

    result = under("remote", "-e", events, *small, "--no-nmi-watchdog")

    assert on(7, result)["rotation"] == 4 * 250


def test_a_profiler_interrupts_99_times_a_second_and_brings_back_every_tick(small):
    policies = compare("profiler", *small, "--nohz-full", "6-7", "--isolated", "6-7")["policies"]

    assert on(7, policies["remote"]) == {"overflow": 4 * 99, "forced_tick": 4 * 250}
    assert on(7, policies["mask"]) == {"forced_tick": 4 * 250}
    assert policies.keys() == {"remote", "mask"}
    assert policies["remote"]["data"]["counters"] == 8


@pytest.mark.parametrize("event", ["cycles:u", "cpu/event=0x3c,period=7/", "cpu-clock", "r3c"])
def test_any_event_can_be_sampled_by_option(event, small):
    assert on(7, under("remote", "-e", event, "--freq", 50, *small)) == {"overflow": 200}


def test_a_visitor_costs_an_ipi_a_move_the_stopper_too_and_both_wait(small):
    remote, move, pinned = (under(p, "-e", "cycles", *small) for p in ("remote", "move", "pinned"))

    assert on(7, pinned, "ipis") == on(7, move, "ipis") == {"task.visit": 4}
    assert on(7, move, "thread_wakeups") == {"stopper": 4}
    assert on(0, pinned, "ipis") == {}
    sweeps = [each["estimates"]["sweep_ns"] for each in (remote, pinned, move)]
    assert sweeps == sorted(sweeps)


def test_cadvisor_rotates_because_it_counts_on_ancestors(small):
    assert on(7, under("remote", "cadvisor", *small))["rotation"] == 4 * 250
    assert on(7, under("remote", "cadvisor", *small, "--ancestors", 0)) == {"event.read_group": 8}


def test_reading_at_switches_needs_no_cgroup_events(small):
    remote, switch = (under(each, "cadvisor", *small) for each in ("remote", "switch"))

    assert on(7, switch) == {}
    assert switch["data"]["counters"] == remote["data"]["counters"] == 12 * 4 * 8


@pytest.mark.parametrize(
    ("policy", "events", "disturbances", "ipis"),
    [
        ("bpf", "cycles,instructions,cs", {"cpu.run_bpf": 4}, 4),
        ("switch", "cycles,instructions,cs", {}, 0),
        ("rdpmc", "cycles,instructions", {"task.visit": 4}, 0),
        ("msr", "msr/tsc/,msr/aperf/", {"cpu.read_msr": 8}, 8),
    ],
)
def test_each_way_to_read(policy, events, disturbances, ipis, small):
    result = under(policy, "-e", events, *small)

    assert (on(7, result), on(7, result, "ipis").total()) == (disturbances, ipis)
    assert result["data"]["counters"] == 8 * len(events.split(","))


def test_turbostat_visits_each_cpu_once_and_opens_nothing(small):
    moving, remote = (under(each, "turbostat", *small) for each in ("move", "remote"))

    assert on(7, moving) == {"task.visit": 4, "stopper": 4}
    assert on(7, remote) == {"cpu.read_msr": 4 * 4}
    assert moving["opening"]["entries"] == []


def test_a_way_that_does_not_apply_says_why(small, tmp_path):
    (tmp_path / "arm.yaml").write_text("processor: neoverse-n1\ncores: 2\n")

    skipped = compare("-e", "cycles,cs", *small)["skipped"]
    on_arm = compare("-e", "cycles", "--machine", tmp_path / "arm.yaml")["skipped"]

    assert "not those of software" in skipped["rdpmc"]
    assert "not a free-running register" in skipped["msr"]
    assert "only x86" in on_arm["rdpmc"]


SAMPLERS = """
interval: 100ms
samplers:
  - {events: cycles}
  - {events: instructions}
  - {events: cs, interval: 3s}
  - {events: cpu-clock, freq: 10}
"""


def test_each_sampler_has_its_own_threads_and_interval(small, agent):
    path = agent(SAMPLERS)

    assert on(7, under("pinned", path, *small)) == {"task.visit": 2 * 120 + 4, "overflow": 120}
    assert on(7, under("grouped", path, *small))["event.read_group"] == 120
    assert on(7, under("pinned", path, *small, "--interval", "1s"))["task.visit"] == 3 * 4


def test_readers_in_turn_take_longer_and_count_the_same(small):
    together, in_turn = (
        under("pinned", "-e", "cycles", *small, "--readers", how) for how in ("together", "in_turn")
    )

    assert together["counts"] == in_turn["counts"]
    assert in_turn["estimates"]["sweep_ns"] > 6 * together["estimates"]["sweep_ns"]


def test_the_guides_agent_file_runs(small, agent):
    path = agent(re.search(r"```yaml\n(.*?)```", GUIDE, re.S)[1])

    assert on(7, under("remote", path, *small))["event.close"] == 4 * 3


def test_opening_and_closing_are_the_policys_and_not_in_the_steady_state(small):
    remote, move = (under(each, "-e", "cs,cycles", *small) for each in ("remote", "move"))
    masked = under("mask", "-e", "cs", *small, "--isolated", 7)

    assert on(7, remote) == {"event.read": 8}
    assert on(7, remote["opening"]) == {"event.open": 2, "code_patching": 3}
    assert on(7, remote["closing"]) == {"event.close": 2, "code_patching": 3}
    assert on(7, move["opening"]) == {"task.visit": 1, "stopper": 1, "code_patching": 3}
    assert on(7, masked["opening"]) == {"code_patching": 3}


def test_closing_counts_the_hook_that_goes_a_second_later(small):
    assert on(7, under("remote", "cadvisor", *small)["closing"])["code_patching"] == 3


@pytest.mark.parametrize(
    "setting",
    [
        ("telegraf", "--idle", "2,5", "--guest", "6-7", "--isolated", "4,7"),
        ("cadvisor", "--containers", 2, "--caller", 5),
        ("perf-stat", "--idle", "all"),
    ],
)
def test_an_estimate_and_a_copied_machine_give_the_same_counts(setting, small, monkeypatch):
    def counts():
        return {
            (policy, phase, entry["cpu"], entry["cause"]): entry["figures"] | {"locks": "scaled"}
            for policy, result in compare(*setting, *small)["policies"].items()
            for phase, ledger in enumerate((result["opening"], result, result["closing"]))
            for entry in ledger["entries"]
        }

    direct = counts()
    monkeypatch.setattr(set_up, "EVENTS_OPENED_AS_THE_AGENT_MAX", 0)

    assert counts() == direct


@pytest.mark.parametrize(
    "setting",
    [
        ("-e", "cs", "--interval", "50ms", "--reopen", "7s", "--span", "15s"),
        ("-e", "cs", "--reopen", "100ms", "--jitter", "50ms", "--span", "5s"),
        ("profiler", "--nohz-full", 7, "--reopen", "1s", "--span", "40s"),
    ],
)
def test_scaling_reopenings_matches_running_them_all(setting, small):
    scaled, full = (under("remote", *setting, *small, *more) for more in ((), ("--full",)))

    assert scaled["counts"] == full["counts"]
    assert on(7, scaled)["event.open"] > 0


def test_reopening_all_at_once_patches_code_and_jitter_does_not(small):
    reopening = ("-e", "cs", "--reopen", "10s", *small)

    assert on(7, under("remote", *reopening))["code_patching"] == 4 * 6
    assert "code_patching" not in on(7, under("remote", *reopening, "--jitter", "10s"))


def test_an_emitted_scenario_has_samplers_jitter_and_reopening(small, agent, tmp_path):
    def emit(seed):
        path = agent(SAMPLERS + f"reopen: 2s\njitter: 1s\nseed: {seed}\n")
        report = compare(path, *small, "--span", "3500ms", "--emit-scenario", tmp_path / "s.jsonl")
        return report, (tmp_path / "s.jsonl").read_text()

    (_, other), (_, same), (report, text) = emit(2), emit(1), emit(1)
    run = json.loads(perfd("run", tmp_path / "s.jsonl", "--json").stdout)

    assert other != text == same
    assert run["failed"] == 0
    assert [each["ledger"]["entries"] for each in run["scenarios"]] == [
        each["entries"] for each in report["policies"].values()
    ]


@pytest.mark.parametrize("policy", ["remote", "bpf"])
@pytest.mark.parametrize("more", ["", "reopen: 1s"])
def test_a_sibling_of_a_leader_in_error_is_not_collected(policy, more, small, agent):
    path = agent(f"events: ['{{r5,r6}}', cs]\npinned: true\nread: each\n{more}")

    data = under(policy, path, *small, "--already", "r1,r2,r3")["data"]

    assert (list(data["never_counted"]), data["counters"]) == (["r5", "r6"], 8)


def test_a_sweep_takes_the_agents_options(small, tmp_path):
    out = tmp_path / "rows.jsonl"
    options = ("-e", "cycles", "--reopen", "1s", "--switch-rate", 10, "-j", 1)

    assert perfd("sweep", "--out", out, *small, *options).exit_code == 0

    rows = {row["policy"]: row for row in map(json.loads, out.read_text().splitlines())}
    assert (rows["remote"]["xcalls"], rows["switch"]["xcalls"]) == (4 * 7 * 3, 4 * 7 * 4)


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ("-e cs --reopen 1m --span 10s", "shorter than the agent's time between reopenings"),
        ("-e cs --reopen soon", "--reopen"),
        ("-e cs --jitter 2s", "--jitter is longer"),
        ("-e cs --freq 1 --period 1", "either --freq or --period"),
        ("-e cycles --freq 1000000", "cannot open cycles"),
        ("perf-stat --freq 1000000", "cannot open"),
        ("-e cs --ancestors 1", "per: container"),
        ("-e cs --switch-rate nan", "write N or CPUS=N"),
        ("-e cs --switch-rate 999=1", "CPU 999"),
        ("turbostat -e cycles", "not a free-running register"),
        ("-e cs --reopen 1us --span 1h --full", "lengthen --reopen"),
        ("cadvisor --containers 3900 --ancestors 32", "--ancestors"),
    ],
)
def test_bad_options_say_what_is_wrong(arguments, saying):
    result = perfd("compare", *arguments.split(), "--machine", "skylake-x")

    assert result.exit_code == 2
    assert saying in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("name: empty\n", "needs events, or samplers"),
        ("samplers:\n  - events: cs\n    interval: soon\n", ":3: samplers[0].interval"),
        ("events: cs\nfreq: 1\nperiod: 1\n", ":3: period: give either"),
        ("events: cs\nreopen: 0s\n", ":2: reopen"),
    ],
)
def test_a_bad_agent_file_says_where(text, saying, agent):
    assert saying in perfd("compare", agent(text)).stderr

"""`perfd compare`. The users' questions are run exactly as the docs give them."""

import json
import re
import shlex
from typing import get_args

import pytest

from perfd.formats.agent import PolicyName
from perfd.formats.examples import shipped
from perfd.workloads.agent.policies import POLICIES
from tests.support import ROOT, perfd, perfd_json

QUESTIONS = [
    shlex.split(block.replace("\\\n", " "))[2:]
    for block in re.findall(
        r"### \d\..*?```sh\n(.*?)```", (ROOT / "docs/guides/compare.md").read_text(), re.S
    )
]
ISOLATED = ("-e", "cycles,instructions", "--interval", "10ms", "--machine", "kvm-guest")
ISOLATED += ("--isolated", "2-31")


def compare(*arguments):
    return perfd_json("compare", *arguments)


def by_policy(report, *path):
    values = report["policies"]
    for key in path:
        values = {policy: value[key] for policy, value in values.items()}
    return values


@pytest.fixture
def small(tmp_path):
    """Intel's PMUs, on packages of CPUs 0-3 and 4-7."""
    (tmp_path / "small.yaml").write_text("preset: intel-server\ncores: 2\n")
    return "--machine", tmp_path / "small.yaml"


def test_1_what_an_agent_does_to_isolated_cpus():
    report = compare(*QUESTIONS[0])

    rates = by_policy(report, "worst_cpu_per_second")
    assert [rates[each] for each in ("remote", "grouped", "pinned", "mask")] == [200, 100, 100, 0]
    assert rates["move"] == 200
    assert (report["verdict"]["winner"], report["verdict"]["best_complete"]) == ("mask", "grouped")
    assert "collects less: 4 of 64 counters" in report["verdict"]["sentences"][1]


def test_2_one_reader_or_one_per_cpu():
    report = compare(*QUESTIONS[1])

    assert by_policy(report, "counts", "xcalls") == {"remote": 15500, "pinned": 0}
    assert by_policy(report, "counts", "thread_wakeups") == {"remote": 400, "pinned": 12800}
    assert by_policy(report, "counts", "ipis") == {"remote": 15500, "pinned": 12400}
    assert report["verdict"]["winner"] == "remote"


def test_3_which_events_never_run():
    (data,) = by_policy(compare(*QUESTIONS[2]), "data").values()

    assert data["never_counted"] == {"instructions": list(range(256))}
    assert data["guest_counters_lost"] == {"cycles": [4, 5, 6, 7]}


def test_4_read_remotely_or_move():
    report = compare(*QUESTIONS[3])

    assert by_policy(report, "counts", "xcalls") == {"remote": 4 * 7 * 93, "move": 0}
    assert by_policy(report, "counts", "migrations") == {"remote": 0, "move": 4 * 94}


def test_5_ten_reads_of_an_idle_cpu_are_ten_disturbances_remotely_and_two_by_moving():
    report = compare(*QUESTIONS[4])

    assert by_policy(report, "worst_cpu_per_second") == {"remote": 10, "move": 2}


def test_6_a_package_read_from_within_the_package_wakes_nobody():
    report = compare(*QUESTIONS[5])

    def woken_by_reads(policy):
        reads = (e for e in report["policies"][policy]["entries"] if e["cause"] == "event.read")
        return {e["cpu"]: e["figures"]["wakeups"] for e in reads if e["figures"]["wakeups"]}

    assert woken_by_reads("remote").keys() == {32}
    assert woken_by_reads("remote")[32] == by_policy(report, "counts", "avoided")["remote"]
    assert woken_by_reads("package") == woken_by_reads("scope") == {}


def test_the_command_offers_every_policy():
    assert set(get_args(PolicyName)) == POLICIES.keys()


@pytest.mark.parametrize("agent", shipped("agent"))
@pytest.mark.parametrize("suffix", ["yaml", "jsonl"])
def test_an_emitted_scenario_gives_the_same_counts(agent, suffix, small, tmp_path):
    scenario = tmp_path / f"out.{suffix}"
    situation = ("--isolated", "5-7", "--guest", 6, "--idle", 7, "--containers", 2)
    policies = ("--policy", "move") if suffix == "yaml" and agent != "profiler" else ()
    report = compare(agent, *small, *situation, *policies, "--emit-scenario", scenario)

    run = json.loads(perfd("run", scenario, "--json").stdout)

    assert run["failed"] == 0
    assert [each["ledger"]["entries"] for each in run["scenarios"]] == [
        *by_policy(report, "entries").values()
    ]


@pytest.mark.parametrize(
    ("agent", "span", "error"), [("rezolus", "2s", 0), ("node_exporter", "10m", 0.01)]
)
def test_scaling_a_few_sweeps_matches_running_them_all(agent, span, error, small):
    common = (agent, *small, "--span", span, "--policy", "remote", "--policy", "move")
    scaled, full = compare(*common), compare(*common, "--full")

    assert "scaled to" in scaled["assumptions"][-1]
    assert "scaled to" not in full["assumptions"][-1]
    for policy, counts in by_policy(full, "counts").items():
        assert scaled["policies"][policy]["counts"] == pytest.approx(counts, rel=error)


def test_a_budget_gates_the_agents_own_policy_and_names_cpu_and_cause():
    over, within = (perfd("compare", *ISOLATED, "--budget", budget) for budget in (199, 200))

    assert (over.exit_code, within.exit_code) == (1, 0)
    assert "remote: isolated CPUs 2-31 are each disturbed 200 times a second" in over.stderr
    assert "event.read 200" in over.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("-e", "cycles", "--policy", "pinned"), "its thread came here 1"),
        (("-e", "r1,r2,r3,r4,r5"), "rotation 250"),
        (("-e", "cycles/period=2500000/"), "overflow 1,000"),
    ],
)
def test_every_kind_of_disturbance_counts_against_a_budget(arguments, cause, small):
    result = perfd("compare", *arguments, *small, "--isolated", 7, "--budget", 0)

    assert result.exit_code == 1
    assert "isolated CPU 7 is" in result.stderr
    assert cause in result.stderr


def test_what_cpus_are_doing_decides_what_a_call_costs(small):
    def counts(*situation):
        report = compare("-e", "cycles", "--policy", "remote", *small, *situation)
        total = report["policies"]["remote"]["counts"]
        return total["ipis"], total["wakeups"], total["exits"], report["assumptions"][0]

    assert counts()[:3] == (28, 0, 0)
    assert counts()[3].startswith("Assumed: CPUs 0-7 are busy")
    assert counts("--idle", "all")[:3] == (0, 28, 0)
    assert counts("--guest", "4-7")[:3] == (28, 0, 16)


def test_only_a_container_that_is_running_costs_a_call(small):
    where = ("--container", "web=1-2", "--container", "db=5", "--ancestors", 0)

    report = compare("cadvisor", *small, *where, "--policy", "remote", "--span", "1s")

    called = {e["cpu"] for e in report["policies"]["remote"]["entries"] if e["figures"]["xcalls"]}
    assert called == {1, 2, 5}


def test_the_aim_picks_the_winner(small):
    def winner(aim):
        policies = ("--policy", "grouped", "--policy", "pinned")
        events = ("-e", "cycles,instructions", "--machine", "intel-server")
        return compare(*events, *policies, "--minimize", aim)["verdict"]["winner"]

    assert [winner("time"), winner("sweep")] == ["grouped", "pinned"]


def test_an_interrupt_too_rare_for_the_sweeps_that_were_run_still_counts():
    rare = ("-e", "cycles/period=2000000000/", *ISOLATED[2:], "--policy", "pinned")

    report = perfd_json("compare", *rare, "--budget", 100, status=1)

    assert "overflow 1" in report["over_budget"][0]


def test_groups_are_packed_for_the_counters_that_others_leave(small):
    report = compare("-e", "r5,r6,r7,r8", *small, "--already", "r1,r2")

    assert report["policies"]["grouped"]["data"]["never_counted"] == {}


def test_a_masked_agent_still_collects_a_package_counter_where_it_lives(small):
    report = compare("-e", "power/energy-pkg/", *small, "--isolated", "0,4", "--policy", "mask")

    mask = report["policies"]["mask"]
    assert (mask["data"]["counters"], mask["worst_cpu_per_second"]) == (2, 1)


def test_an_agent_is_gated_on_the_policy_that_it_uses_on_that_machine():
    def status(machine):
        gate = ("--isolated", 5, "--budget", 450, "--accept", "core_only")
        return perfd("compare", "rezolus", "--machine", machine, *gate)

    assert [status(each).exit_code for each in ("cloud-guest", "intel-server")] == [0, 1]


def test_a_cores_counter_cannot_have_a_wider_scope(small):
    report = compare("-e", "cycles,cstate_core/c6-residency/", *small)

    assert "cannot have a wider scope" in report["skipped"]["scope"]


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ((), "name an agent"),
        (("rezolos",), "did you mean 'rezolus'?"),
        (("-e", "cycels"), "did you mean 'cycles'?"),
        (("rezolus", "--budget", 5), "needs --isolated"),
        (("rezolus", "--isolated", "2-99"), "CPU 99"),
        (("rezolus", "--span", "1ms"), "shorter than"),
        (("rezolus", "--busy", 1, "--idle", 1), "both --busy and --idle"),
        (("cadvisor", "--idle", 3, "--container", "a=3"), "are idle"),
        (("rezolus", "--policy", "mask"), "does not apply"),
    ],
)
def test_bad_input_says_what_is_wrong(arguments, saying):
    result = perfd("compare", *arguments)

    assert result.exit_code == 2
    assert saying in result.stderr


def test_a_bad_agent_file_names_its_line(tmp_path):
    (tmp_path / "a.yaml").write_text("events: cycles\ninterval: soon\n")

    assert "a.yaml:2: interval: 'soon'" in perfd("compare", tmp_path / "a.yaml").stderr


@pytest.mark.parametrize(
    "setting",
    [
        ("node_exporter", "--idle", "1-3", "--already", "cycles"),
        ("node_exporter", "--guest", "4-5", "--guest-events", "branches,instructions"),
        ("cadvisor", "--containers", "3"),
        ("-e", "uncore_imc/cas_count_read/,cycles/period=1000000/", "--isolated", "2-3"),
    ],
)
def test_a_policy_on_a_copied_machine_gives_what_it_gives_alone(small, setting):
    together = compare(*setting, *small)["policies"]
    for policy in ("move", "pinned", "package"):
        assert compare(*setting, *small, "--policy", policy)["policies"] == {
            policy: together[policy]
        }

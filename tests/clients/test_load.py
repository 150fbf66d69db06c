import json
from types import SimpleNamespace

import pytest

from perfd.model.hardware.ledger import Ledger
from perfd_client.load import run as player
from perfd_client.load.plan import Plan
from perfd_client.load.run import compare
from tests.support import perfd


@pytest.mark.parametrize(
    ("kind", "requests", "made", "avoided"),
    [
        ("remote", 1, 1, 0),
        ("package", 1, 0, 1),
        ("any", 1, 0, 1),
        ("pause", 3, 3, 0),
        ("local", 2, 0, 0),
    ],
)
def test_what_each_kind_of_operation_costs(perfd_daemon, kind, requests, made, avoided):
    run = compare(perfd_daemon.address, Plan(4, 25, mix={kind: 1})).with_capabilities

    assert (run.requests, run.xcalls, run.avoided) == (100 * requests, 100 * made, 100 * avoided)


def test_the_calls_avoided_are_exactly_those_made_without_capabilities():
    result = perfd("load", "--connections", 20, "--operations", 50, "--json")

    report = json.loads(result.stdout)
    on, off = report["with_capabilities"], report["without_capabilities"]
    assert result.exit_code == 0
    assert off["xcalls"] - on["xcalls"] == on["avoided"] > 0


def test_a_vpmu_cycle_is_several_requests_and_no_cross_call(perfd_daemon):
    run = compare(perfd_daemon.address, Plan(3, 10, mix={"vpmu": 1})).with_capabilities

    assert run.requests >= 30 * 4
    assert run.xcalls == 0


def test_at_a_set_rate_a_stall_is_charged_to_every_request_that_it_delayed(monkeypatch):
    watch = player.Stopwatch(Plan(connections=1, rate=1000), 0)
    watch.start_ns = 0
    monkeypatch.setattr(player, "time", SimpleNamespace(monotonic_ns=lambda: 10_000_000))

    for _ in range(3):
        watch.answered(watch.next_due_ns())

    assert list(watch.latencies_ns) == [10_000_000, 9_000_000, 8_000_000]


def test_the_seed_decides_the_counts_whatever_the_processes_or_rate(perfd_daemon):
    def counts(seed, **how):
        run = compare(perfd_daemon.address, Plan(5, 60, seed, **how)).with_capabilities
        return run.requests, run.xcalls, run.avoided

    assert counts(1) == counts(1, processes=2, rate=5000) != counts(2)


def test_a_ledger_that_miscounts_is_caught(perfd_daemon, monkeypatch):
    monkeypatch.setattr(Ledger, "avoided", lambda *_: None)

    result = perfd("load", "--connect", perfd_daemon.address, "-c", 2, "-n", 20)

    assert result.exit_code == 1
    assert "MISMATCH" in result.stdout


@pytest.mark.parametrize("machine", ["alder-lake", "kvm-guest"])
def test_the_avoided_calls_are_checked_on_the_users_machine_too(perfd_daemon, machine):
    options = ("load", "--connect", perfd_daemon.address, "--machine", machine, "-n", 20)
    result, insisting = perfd(*options, "--json"), perfd(*options, "--mix", "vpmu=1")

    assert json.loads(result.stdout)["avoided_confirmed"] is True
    assert "`vpmu` is left out" in result.stderr
    assert (insisting.exit_code, "need an Intel PMU" in insisting.stderr) == (2, True)


def test_each_connection_plays_a_scenario_under_its_own_names_and_tidies_up(perfd_daemon):
    scenario = """
    steps:
      - cgroup.create: {name: box}
      - task.create: {name: t, cgroup: box}
      - event.open: {name: g, event: "{sw/a/,sw/b/}", cpu: 3}
      - stats.reset:
      - parallel: [event.read: {name: g/1}, event.open: {name: late, event: sw/a/, cpu: 0}]
      - event.read: {name: typo}
      - {event.read: {name: absent}, expect: {error: ENOENT}}
    """
    options = ("--connect", perfd_daemon.address, "--scenario", "-", "-c", 3, "-n", 12)
    result = perfd("load", *options, "--json", stdin=scenario)

    run = json.loads(result.stdout)["with_capabilities"]
    assert (result.exit_code, run["refusals"]) == (0, {"event.read: ENOENT": 3 * 2})
    # Two opens, a read and two closes, in each of two passes.
    assert run["xcalls"] == 3 * 2 * 5


def test_a_scenario_that_would_take_the_machine_away_is_refused():
    result = perfd("load", "--scenario", "-", stdin="steps:\n- machine.use: {name: other}")

    assert (result.exit_code, ":2: step 1: machine.use cannot be" in result.stderr) == (2, True)

"""A soak can fail: each planted bug is caught, by the check that is meant for it."""

import shlex
import sys

import pytest

from perfd.report.soak import show_soak
from perfd.studies.soak import run_soak
from perfd_client.soak.driver import Plan
from tests.support import ROOT, perfd


@pytest.fixture
def soak_with(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)

    def run(bug, seed=5, **options):
        program = [sys.executable, "-m", "tests.clients.soak.buggy_perfd", bug]
        # A failure ends it. A small leak takes a number of requests to show, however slow the host.
        plan = Plan(seed, 900, 900, round_seconds=0.2, **options)
        return run_soak(plan, out=tmp_path, program=program)

    return run


@pytest.mark.parametrize(
    ("bug", "check"),
    [
        ("pause_reads_before_it_stops_the_counter", "harvests"),
        ("pause_does_not_reset_a_sampling_event", "guests"),
        ("a_full_pmu_takes_another_event", "invariants"),
        ("read_swaps_the_two_times", "times"),
        ("the_ledger_misses_calls_that_share_an_interrupt", "calls"),
        ("the_ledger_blames_the_caller", "ledger"),
        ("a_call_that_is_put_off_is_forgotten", "arrivals"),
        ("an_asynchronous_read_is_never_sent", "arrivals"),
        ("a_closed_connection_leaves_a_buffer", "memory"),
    ],
)
def test_a_planted_bug_is_caught(soak_with, bug, check):
    soak = soak_with(bug)

    assert soak.failure.check == check, soak.failure
    assert soak.journal.exists()
    assert soak.log.exists()


def test_a_guest_that_runs_for_longer_than_it_is_told_is_caught(soak_with):
    soak = soak_with("a_guest_overruns", seed=11)

    assert (soak.machines, soak.failure.check) == ({"intel-server, manual clock": 1}, "guests")


def test_a_leak_far_too_small_for_any_allowance_is_caught(soak_with):
    soak = soak_with("each_request_leaves_a_few_bytes")

    assert soak.failure.check == "memory", soak.failure
    assert "blocks in a million requests" in soak.failure.detail


def test_a_leaked_descriptor_is_caught(soak_with):
    failure = soak_with("a_closed_connection_leaves_a_descriptor", patience_seconds=4).failure

    assert failure.check == "leaks", failure
    assert "descriptors" in failure.detail


def test_a_call_that_is_never_served_is_a_failure_and_not_a_hang(soak_with):
    failure = soak_with("a_released_cpu_is_not_told_of_its_mail", patience_seconds=1).failure

    # The first to wait for that CPU may be the closing of a dead client's events.
    assert failure.check in ("liveness", "leaks"), failure


def test_a_dead_daemon_is_a_failure(soak_with):
    failure = soak_with("the_daemon_dies").failure

    assert "ended with status 9" in failure.detail


def test_the_printed_command_replays_the_journal_up_to_the_wrong_reply(soak_with, capsys):
    soak = soak_with("pause_does_not_reset_a_sampling_event")
    show_soak(soak)
    printed = capsys.readouterr().out
    assert "FAILED guests: " in printed
    assert soak.replay in printed

    replayed = perfd(*shlex.split(soak.replay)[1:])

    assert replayed.exit_code == 1
    assert "recorded" in replayed.stdout

"""A sound daemon passes, and the command stops when it is told to."""

import json
import os
import signal
import subprocess
import threading

import pytest

from perfd.daemon.process import PERFD
from perfd.studies.soak import run_soak
from perfd_client.soak.driver import Plan
from perfd_client.soak.program import samples_allowed
from tests.support import eventually, perfd


def test_a_sound_daemon_passes_and_leaves_no_files(tmp_path):
    result = perfd("soak", "--duration", "2s", "--epoch", "1s", "--out", tmp_path, "--json")

    soak = json.loads(result.stdout)
    assert (soak["failure"], result.exit_code) == (None, 0)
    assert soak["requests"] > soak["xcalls"] > 0
    assert {"garbage", "killed mid-request", "stalled reader"} <= set(soak["faults"])
    assert {"calls", "counts", "guests", "harvests", "leaks", "ledger"} <= set(soak["checks"])
    assert {"arrivals", "routes"} <= set(soak["checks"])
    assert soak["end"]["descriptors"] == soak["start"]["descriptors"]
    assert list(tmp_path.iterdir()) == []


def test_an_epochs_journal_is_gone_before_the_next_begins(tmp_path):
    journals = set()

    def look(seconds):
        now = set(tmp_path.glob("*/*.journal"))
        # One is the default machine's.
        assert len(now) <= 2
        journals.update(now)
        if len(journals) > 3:
            stop.set()

    stop = threading.Event()
    soak = run_soak(Plan(2, 120, epoch_seconds=0.1), out=tmp_path, stop=stop, advance=look)

    assert (soak.failure, soak.epochs) == (None, 3)


def test_ctrl_c_stops_with_the_figures_so_far(tmp_path):
    command = [*PERFD, "soak", "--duration", "2m", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as soak:
        try:
            eventually(lambda: len(list(tmp_path.glob("*/*.journal"))) == 2, seconds=60)
            # A terminal signals the whole group.
            os.killpg(soak.pid, signal.SIGINT)
            printed, _ = soak.communicate(timeout=60)
        finally:
            soak.terminate()

    assert soak.returncode == 0
    assert "requests" in printed
    assert "Stopped early. Every check held." in printed


@pytest.mark.parametrize("option", ["--duration", "--epoch"])
def test_a_bad_duration_is_bad_input(option):
    result = perfd("soak", option, "soon")

    assert result.exit_code == 2
    assert "is not a duration" in result.stderr


def test_every_preset_and_every_end_of_a_program_comes_round(tmp_path):
    def enough(seconds):
        looks.append(seconds)
        if len(looks) > 30:
            stop.set()

    looks, stop = [], threading.Event()
    soak = run_soak(Plan(1, 120, epoch_seconds=0.01), out=tmp_path, stop=stop, advance=enough)

    assert soak.failure is None
    # Whether the run gets far enough to judge memory depends on the host's speed.
    assert not [each for each in soak.left_out if "memory" not in each and "samples" not in each]
    assert soak.work["samples that programs took from a ring"] >= 3 * samples_allowed()
    assert {"zen3, real clock", "zen3, manual clock"} <= set(soak.machines)
    assert {"client process killed", "program killed", "perfd exec killed"} <= set(soak.faults)


def test_it_plays_a_scenario_on_somebody_elses_daemon_and_leaves_nothing(perfd_daemon):
    scenario = "steps: [event.open: {name: e, event: cycles, cpu: 1}, event.read: {name: typo}]"
    options = ("--connect", perfd_daemon.address, "--machine", "kvm-guest", "--scenario", "-")
    result = perfd("soak", "--duration", "0.3s", *options, "--json", stdin=scenario)

    soak = json.loads(result.stdout)
    assert (soak["failure"], list(soak["refusals"])) == (None, ["event.read: ENOENT"])
    assert soak["xcalls"] > 0
    assert "too short to judge memory" in " ".join(soak["left_out"])
    with perfd_daemon.connect() as client:
        assert client.machine_list()["machines"] == ["default"]


def test_a_machine_too_small_to_unplug_cpus_of_is_refused():
    result = perfd("soak", "--machine", "-", stdin="cores: 2")

    assert (result.exit_code, "needs 5 online" in result.stderr) == (2, True)


def test_a_scenario_on_the_default_machine_keeps_that_machines_pmus():
    scenario = "steps: [event.open: {name: e, event: hw/a/, cpu: 3}, event.read: {name: e}]"
    result = perfd("soak", "--duration", "0.3s", "--scenario", "-", "--json", stdin=scenario)

    soak = json.loads(result.stdout)
    assert (soak["failure"], soak["refusals"]) == (None, {}) and soak["xcalls"] > 0


def test_a_kernel_that_cannot_pause_is_soaked_without_harvesters():
    options = ("--machine", "kvm-guest", "--change", "pause=absent", "--json")

    soak = json.loads(perfd("soak", "--duration", "0.3s", *options).stdout)

    assert soak["failure"] is None and "no harvester ran" in " ".join(soak["left_out"])
    assert "No guest ran" in " ".join(soak["left_out"])

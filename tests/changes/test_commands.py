"""The guide's change, through the commands and a daemon."""

import json
import re
import shlex
import sys

import pytest

from perfd.changes import check_change
from perfd.daemon.process import daemon_process
from perfd.testing import embedded_daemon
from perfd_client import Client, PerfdError
from tests.changes.conftest import FILES, PAGE
from tests.programs.logs import CLOCK, opened, read
from tests.support import perfd, perfd_json

VERSUS, LOAD, EXPLORE = (
    shlex.split(line)[1:] for line in re.search(r"```sh\n(.*?)\n```", PAGE, re.S)[1].splitlines()
)
RAISES = "from perfd.changes import Change\nclass Bad(Change):\n def route(self, call): 1 / 0\n"


def totals(result):
    return {
        each["figure"]: (each["before"], each["after"]) for each in result["parts"][0]["totals"]
    }


def avoided(result, cause="event.read"):
    saved = result["parts"][0]["avoided"][cause]
    return [saved[figure] for figure in ("xcalls", "ipis", "wakeups")]


@pytest.fixture
def installed(folder):
    (folder / "bad_change.py").write_text(RAISES)
    (info := folder / "own-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own\nVersion: 1\n")
    entries = "lazy-read = lazy_read:LazyRead\nbad = bad_change:Bad\nlost = nowhere:Nothing\n"
    (info / "entry_points.txt").write_text(f"[perfd.changes]\n{entries}")
    yield
    for module in ("lazy_read", "bad_change"):
        sys.modules.pop(module, None)


def test_the_guides_change_is_short_and_conforms(installed):
    assert len(FILES["lazy_read.py"].splitlines()) < 50
    exec(FILES["test_lazy_read.py"], names := {})
    names["test_it_conforms"]()


def test_its_saving_is_shown_with_how_stale_it_is():
    result = perfd_json(*VERSUS)

    figures = totals(result)
    assert figures["ipis"] == (21, 5)
    assert figures["calling_ns"][1] < figures["calling_ns"][0]
    assert (figures["stale_reads"], figures["stale_ns"]) == ((0, 20), (0, 60 * 10**6))
    assert (result["verdict"], result["codes"]) == ("unknown", ["stale"])
    assert avoided(result) == [16, 16, 0]
    assert perfd_json(VERSUS[0], "--accept", "stale", *VERSUS[1:])["verdict"] == "same"


def test_a_scenario_is_the_mix_of_a_load():
    result = perfd_json(*LOAD, "-c", 2)

    assert result["parts"][0]["avoided"]["event.read"]["ipis"] > 0
    assert result["codes"] == ["stale"]


def test_one_call_to_many_cpus_halves_the_ipis_and_waits_once():
    exec(FILES["many_enable.py"], names := {})
    check_change(names["ManyEnable"])

    result = perfd_json("versus", "many_enable.py", "run", "start.yaml")

    assert totals(result)["ipis"] == (8, 4)
    assert avoided(result, "event.enable") == [4, 4, 4]
    assert result["parts"][0]["avoided"]["event.enable"]["calling_ns"] == 8100
    assert (result["verdict"], result["codes"]) == ("better", [])


@pytest.mark.parametrize(("route", "status"), [("MANY", 0), ("NO_WAIT", 1)])
def test_only_an_enable_that_waits_is_in_force_on_return(folder, route, status):
    (folder / "own.py").write_text(FILES["many_enable.py"].replace("MANY", route))
    result = perfd("explore", "start.yaml", "--change", "own.py", "--invariant", "own.py")
    assert result.exit_code == status


def test_each_connection_of_a_load_names_its_own_events_in_also():
    mix = ("--scenario", "start.yaml", "-c", 2, "-n", 1)
    result = perfd_json("versus", "many_enable.py", "load", *mix)

    assert (avoided(result, "event.enable"), result["verdict"]) == ([8, 8, 8], "better")


def test_a_prctl_is_one_request_and_its_saving_in_start_up_is_shown(folder):
    attr = f"{CLOCK}, disabled=1"
    opens = [opened(3 + number, cpu, attr=attr) for number, cpu in enumerate((1, 2, 1, 2, 1))]
    lines = [f"1700000000.0 {line}" for line in (*opens, "prctl(PR_TASK_PERF_EVENTS_ENABLE) = 0")]
    lines += [f"170000000{second}.0 {read(3)}" for second in range(1, 6)]
    (folder / "log").write_text("\n".join(lines) + "\n")

    (part,) = perfd_json("versus", "many_enable.py", "replay", "log", "--machine", "zen3")["parts"]

    saved = part["avoided_at_ends"]["event.enable"]
    assert (part["avoided"], saved["xcalls"], saved["ipis"]) == ({}, 3, 3)


def test_the_built_in_load_avoids_the_calls_that_the_ledger_says():
    result = perfd_json("versus", "read_any_cpu", "load", "-c", 4, "-n", 50)

    before, after = totals(result)["avoided"]
    assert result["parts"][0]["avoided"]["event.read"]["xcalls"] == after - before > 0
    assert result["verdict"] == "better"


def test_two_scenarios_side_by_side(folder):
    (folder / "near.yaml").write_text(FILES["poll.yaml"].replace("caller: 0", "caller: 3"))

    result = perfd_json("versus", "poll.yaml", "near.yaml")

    assert avoided(result) == [20, 20, 0]
    assert result["verdict"] == "better"


def test_an_agent_that_reads_stale_counts_passes_no_budget(folder):
    agent = (
        "compare",
        "--machine",
        "small.yaml",
        "-e",
        "cycles",
        "--isolated",
        "3",
        "--budget",
        10**6,
    )
    (folder / "small.yaml").write_text("{preset: zen3, packages: 1, cores: 2}")

    assert perfd(*agent).exit_code == 0
    assert perfd(*agent, "--change", "lazy_read.py").exit_code == 1
    assert perfd(*agent, "--change", "lazy_read.py", "--accept", "stale").exit_code == 0


def test_explore_finds_the_stale_read_and_its_command_replays_it():
    result = perfd(*EXPLORE, "--json")

    (found,) = json.loads(result.stdout)["scenarios"]
    assert (result.exit_code, found["shortest"]["order"]) == (1, ["b"])
    assert found["failing"] < found["orders"]
    assert "invariant_reads_are_fresh" in found["shortest"]["problems"][0]
    assert perfd(*shlex.split(found["replay"])[1:]).exit_code == 1
    assert perfd("explore", "poll.yaml", "--invariant", "lazy_read.py").exit_code == 0


def test_an_invariant_sees_what_was_counted(folder):
    (folder / "kept.py").write_text(
        "def invariant_no_count_is_lost(history):\n"
        "    taken = sum(c.reply['value'] for c in history.calls if c.method == 'event.pause')\n"
        "    return taken + history.event('e').count == history.event('e').counted\n"
    )
    for taking, status in (("pause: {reset: true, ", 0), ("reset: {", 1)):
        scenario = FILES["poll.yaml"].replace("disable: {", taking)
        assert perfd("explore", "-", "--invariant", "kept.py", stdin=scenario).exit_code == status


def test_explore_finds_that_a_disable_which_does_not_wait_is_not_in_force(folder):
    (folder / "late.py").write_text(
        FILES["lazy_read.py"].replace('"read",', '"disable",').replace("SKIP", "NO_WAIT")
    )
    assert perfd("explore", "poll.yaml", "--change", "late.py").exit_code == 1


def test_an_installed_change_is_listed_and_joins_a_series(installed):
    assert "lazy_read (absent" in perfd("list", "changes").stdout
    result = perfd_json("versus", "lazy-read+spare_sleeping", "run", "poll.yaml")
    assert totals(result)["ipis"] == (21, 5)
    assert "nowhere" in perfd("run", "poll.yaml", "--change", "lost").stderr


def test_a_daemon_loads_no_file_and_outlives_a_change_that_raises(installed, folder):
    (folder / "named.py").write_text("open('ran', 'w')")
    with embedded_daemon() as daemon, daemon.connect() as one, daemon.connect() as other:
        with pytest.raises(PerfdError, match=r"EINVAL.*named\.py"):
            one.machine_create(changes={"named.py": "corrected"})
        for client, change in ((one, "bad"), (other, "lazy_read")):
            client.machine_create(changes={change: "corrected"})
            client.event_open("e", "hw/a/", cpu=3)

        with pytest.raises(PerfdError, match=r"EIO.*'bad' raised ZeroDivisionError"):
            one.event_read("e")
        assert other.event_read("e")["value"] == 0
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("source", "saying"),
    [
        ("def (", "SyntaxError"),
        ("x = 1", "no subclass"),
        ("exit(0)", "SystemExit"),
        (RAISES, "line 3"),
    ],
)
def test_a_bad_file_is_named(folder, source, saying):
    (folder / "bad.py").write_text(source)

    result = perfd("explore", "poll.yaml", "--change", "bad.py")

    assert result.exit_code == 2
    assert "bad.py" in result.stderr and saying in " ".join(result.stderr.split())


def test_a_change_that_raises_in_a_run_leaves_no_log(folder, capfd):
    (folder / "bad.py").write_text(RAISES)

    result = perfd("run", "poll.yaml", "--change", "bad.py")

    assert result.exit_code == 1 and "bad.py" in result.stderr
    assert "machine_failed" not in result.stderr + capfd.readouterr().err


def test_a_journal_is_replayed_with_the_file_that_its_daemon_had(folder):
    own = ("--change", "lazy_read.py")
    (folder / "kept").mkdir()
    with (
        daemon_process("--journal", "kept", "--machine", "zen3", *own) as daemon,
        Client(daemon.address) as client,
    ):
        client.machine_use("default")
        client.event_open("e", "cpu-clock", cpu=3)
        client.clock_advance(100)
        assert client.event_read("e")["stale_ns"] == 100
    (journal,) = (folder / "kept").iterdir()

    assert perfd("journal", journal).exit_code == 2
    assert perfd("journal", journal, *own).exit_code == 0

"""stat, compare, sweep and run, on real machines and with their owners' event names."""

import json
from types import SimpleNamespace

import pytest

from perfd.model.pmus import libpfm
from perfd.programs.strace.substitutes import Substitutes
from tests.support import Sim, perfd

REAL = [
    "skylake-x",
    "icelake-x",
    "sapphire-rapids",
    "alder-lake",
    "zen3",
    "neoverse-v1",
    "kvm-guest",
]
UNKNOWN = "mem_load_retired.l3_miss"


@pytest.fixture
def small(tmp_path):
    def write(preset):
        file = tmp_path / f"{preset}.json"
        file.write_text(json.dumps({"preset": preset, "packages": 1, "cores": 2}))
        return file

    return write


def stat(machine, *arguments):
    result = perfd("stat", "--machine", machine, "-j", *arguments)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def compare(machine, *arguments):
    result = perfd("compare", "--machine", machine, "--json", *arguments)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("preset", REAL)
def test_the_default_events_count(small, preset):
    rows = stat(small(preset))
    cycles = [row for row in rows if row["event"].strip("/").split("/")[-1] == "cycles"]
    assert cycles and all(float(row["counter-value"]) > 0 for row in cycles)


@pytest.mark.parametrize("preset", ["icelake-x", "alder-lake"])
def test_topdown_metrics_join_slots(small, preset):
    rows = stat(small(preset), "-e", "topdown-be-bound,slots", "-e", "topdown-fe-bound")
    slots, *metrics = (row for row in rows if "cpu_atom" not in row["event"])
    assert "slots" in slots["event"] and slots["event-runtime"] > 0
    assert [row["event-runtime"] for row in metrics] == [slots["event-runtime"]] * 2


@pytest.mark.parametrize("preset", ["icelake-x", "alder-lake"])
@pytest.mark.parametrize("events", ["topdown-retiring,slots", "{topdown-retiring,slots}"])
def test_slots_is_made_the_leader_however_it_is_written(small, preset, events):
    tidy = "{slots,topdown-retiring}"
    for command, options in ((stat, ()), (compare, ("--policy", "remote"))):
        ours, theirs = (command(small(preset), "-e", each, *options) for each in (events, tidy))
        if command is compare:
            assert ours["policies"] == theirs["policies"]
        else:
            assert sorted(map(str, ours)) == sorted(map(str, theirs))


def test_boxes_are_merged_into_one_row(small):
    [one] = stat(small("skylake-x"), "-e", "uncore_imc_0/clockticks/")
    [merged] = stat(small("skylake-x"), "-e", "uncore_imc_*/clockticks/")
    assert merged["event"] == "uncore_imc_*/clockticks/"
    assert float(merged["counter-value"]) == 6 * float(one["counter-value"]) > 0


def test_each_kind_of_core_has_its_own_row_and_ratio(small):
    rows = stat(small("alder-lake"), "-e", "{cycles,instructions,cpu-clock},branches:u")
    assert [(row["event"], row["metric-unit"]) for row in rows if "instr" in row["event"]] == [
        ("cpu_core/instructions/", "insn per cycle"),
        ("cpu_atom/instructions/", "insn per cycle"),
    ]
    assert [row["metric-value"] for row in rows if row["event"] == "cpu-clock"] == [12]
    assert rows[-1]["event"] == "cpu_atom/branches/u"


@pytest.mark.parametrize("preset", REAL)
def test_every_policy_collects_the_same_counters(small, preset):
    events = "cycles,instructions,branches,branch-misses,cache-misses,cs"
    policies = compare(small(preset), "-e", events, "--already", "cache-references")["policies"]
    assert len({each["data"]["counters"] for each in policies.values()}) == 1
    assert policies["grouped"]["counts"]["xcalls"] < policies["remote"]["counts"]["xcalls"]


@pytest.mark.parametrize("preset", REAL)
@pytest.mark.parametrize("agent", ["node_exporter", "telegraf", "cadvisor"])
def test_the_shipped_agents_collect_something(small, preset, agent):
    found = compare(small(preset), agent, "--policy", "grouped")
    assert found["policies"]["grouped"]["data"]["counters"]


def test_compare_reads_every_box(small):
    found = compare(small("skylake-x"), "-e", "{cas_count_read,cas_count_write}")
    assert found["policies"]["remote"]["data"]["counters"] == 12


def test_software_is_not_packed_with_one_kind_of_core(small):
    found = compare(small("alder-lake"), "-e", "cpu_core/cycles/,cs")
    assert found["policies"]["grouped"]["data"]["counters"] == 4 + 12


def test_a_stand_in_is_stated_wherever_the_answer_is_given(small, tmp_path, monkeypatch):
    monkeypatch.setattr(libpfm, "LIBRARY", "libpfm.so.absent")
    machine, scenario = small("skylake-x"), tmp_path / "scenario.json"
    steps = [{"event.open": {"name": "e", "event": UNKNOWN, "cpu": 0}}]
    scenario.write_text(json.dumps({"machine": {"preset": "skylake-x"}, "steps": steps}))

    assert "stand-in" in perfd("stat", "--machine", machine, "-e", UNKNOWN).stdout
    assert "stand-in" in compare(machine, "-e", UNKNOWN)["assumptions"][0]
    assert "stand-in" in compare(machine, "-e", "cs", "--already", UNKNOWN)["caveats"][0]
    assert "stand-in" in perfd("run", scenario).stderr


def test_a_miscount_of_linuxs_is_stated_wherever_the_answer_is_given(tmp_path):
    machine, saying = tmp_path / "v1.json", "guest-only"
    machine.write_text(json.dumps({"preset": "skylake-x", "cores": 2, "core_pmu": {"version": 1}}))

    assert saying in perfd("stat", "--machine", machine, "-e", "LLC-loads:G").stdout
    assert saying in " ".join(compare(machine, "-e", "LLC-loads:G")["caveats"])
    assert saying not in " ".join(compare(machine, "-e", "LLC-loads:H")["caveats"])


def test_a_sweeps_row_states_what_was_guessed(small, tmp_path):
    out = tmp_path / "out.jsonl"
    grid = ("--machine", small("zen3"), "-e", "ex_ret_ops", "--policy", "remote")
    assert perfd("sweep", "--out", out, "-j", 1, *grid).exit_code == 0
    assert "stand-in" in json.loads(out.read_text())["detail"]


def test_a_logs_extended_types_pick_the_kind_of_core():
    pmus = Sim(preset="alder-lake").machine_info()["pmus"]
    atom = next(pmu["type"] for pmu in pmus if pmu["name"] == "cpu_atom")
    logged = [SimpleNamespace(type=0, config=type << 32 | 1) for type in (0, 4, 77)]
    assert [Substitutes(pmus, {}).exact(attr)["config"] for attr in logged] == [
        type << 32 | 1 for type in (0, 4, atom)
    ]

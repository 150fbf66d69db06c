"""Debian's linux-perf."""

import json
import re
from collections import defaultdict
from statistics import mean
from typing import NamedTuple

import pytest

from perfd.model.machine.presets import PRESETS
from tests.support import tool

REAL = [name for name, preset in PRESETS.items() if preset.kernel is not None]
SIX = "cycles,instructions,branches,branch-misses,cache-references,cache-misses"
# Those of the typical workload.
GHZ, INSTRUCTIONS_PER_CYCLE = 2.5, pytest.approx(1.2, rel=0.01)
CAPTURE = """\
/sys/devices/system/cpu/online:0-3
/sys/bus/event_source/devices/acme_fabric/type:77
/sys/bus/event_source/devices/acme_fabric/cpumask:2
/sys/bus/event_source/devices/acme_fabric/format/event:config:4-11
/sys/bus/event_source/devices/acme_fabric/events/flits:event=0x2a
/sys/bus/event_source/devices/acme_fabric/events/flits.scale:0.5
/sys/bus/event_source/devices/acme_fabric/events/flits.unit:KiB
"""
ROW = re.compile(r"^ *(.*?;)??([\d.]+|<.*>);([^;]*);([a-z][^;]*);(\d+);([\d.]+);", re.M)


class Row(NamedTuple):
    #: The interval, CPU or socket, where the options ask for them.
    where: list[str]
    count: float | None
    unit: str
    event: str
    running_ns: int
    percent: float

    @property
    def per_ns(self):
        """perf has scaled the count up to the time for which it was enabled."""
        return self.count * self.percent / 100 / self.running_ns


@pytest.fixture
def stat(user):
    def run(machine, arguments, flags=()):
        command = (tool("perf"), "stat", "-x;", "-o", "rows", *arguments.split())
        user.exec(machine, *command, flags=flags)
        rows = ROW.findall((user.folder / "rows").read_text())
        return [
            Row(at.split(";")[:-1], None if "<" in n else float(n), unit, name, int(ns), float(pc))
            for at, n, unit, name, ns, pc in rows
        ]

    return run


def cpus(numbers):
    return [f"CPU{number}" for number in numbers]


def counts(rows):
    return {row.event: row.count for row in rows}


def test_vpa_intervals_are_steady_and_grow_as_posted(stat):
    arguments = "-e vpa_pmu/l1_to_l2_lat/ -a -I 200 --interval-count 4"

    steady = [row.per_ns for row in stat("powervm-lpar", arguments)]
    flags = ("--change", "vpa_pmu=as_posted")
    posted = [row.count for row in stat("powervm-lpar", arguments, flags)]

    assert steady == pytest.approx([steady[0]] * 4, rel=0.01) and steady[0] > 0
    assert posted == sorted(posted) and posted[3] > 2 * posted[0] > 0


def test_six_events_share_five_counters_on_each_socket(user):
    # With -x, perf 6.1 drops the percentages' fractions.
    command = (tool("perf"), *f"stat -a --per-socket -e {SIX} sleep 1".split())
    rows = re.findall(r"^(S\d) +(\d+) .*\(([\d.]+)%\)$", user.exec("zen3", *command).stderr, re.M)

    percents = [float(percent) for *_, percent in rows]
    assert [row[:2] for row in rows] == [("S0", "128")] * 6 + [("S1", "128")] * 6
    assert percents == pytest.approx([83.3] * 12, abs=1)
    assert mean(percents) == pytest.approx(83.33, abs=0.2)


def test_a_group_on_each_cpu_in_each_interval(stat):
    rows = stat("zen3", "-a -A -e {cycles,instructions} -I 500 --interval-count 2")

    groups = defaultdict(dict)
    for row in rows:
        groups[tuple(row.where)][row.event] = row.count
    assert sorted(cpu for _, cpu in groups) == sorted(cpus(range(256)) * 2)
    ratios = [group["instructions"] / group["cycles"] for group in groups.values()]
    assert ratios == [INSTRUCTIONS_PER_CYCLE] * 512


@pytest.mark.parametrize("preset", REAL)
def test_the_default_events_count_a_command(stat, preset):
    rows = [row for row in stat(preset, "-- sleep 0.05") if "cpu_atom" not in row.event]

    counted = {name.removeprefix("cpu_core/").strip("/"): n for name, n in counts(rows).items()}
    assert counted["cycles"] == pytest.approx(counted["task-clock"] * 1e6 * GHZ, rel=0.01)
    assert counted["instructions"] / counted["cycles"] == INSTRUCTIONS_PER_CYCLE
    assert all(count for name, count in counted.items() if name != "cpu-migrations")
    has_topdown = preset in ("icelake-x", "sapphire-rapids", "alder-lake")
    assert ("slots" in counted) == has_topdown
    if has_topdown:
        parts = (counted[f"topdown-{n}"] for n in ("retiring", "bad-spec", "fe-bound", "be-bound"))
        assert sum(parts) == pytest.approx(counted["slots"], rel=0.01)


def test_each_kind_of_core_counts_on_its_own_cpus(stat):
    rows = stat("alder-lake", "-a -A -e cycles sleep 0.1")

    places = defaultdict(list)
    for row in rows:
        assert row.per_ns == pytest.approx(GHZ, rel=0.01)
        places[row.event] += row.where
    assert places == {"cpu_core/cycles/": cpus(range(16)), "cpu_atom/cycles/": cpus(range(16, 24))}


def test_a_pmu_known_only_from_a_capture(user, stat):
    (user.folder / "capture").write_text(CAPTURE)

    (row,) = stat("capture", "-a -A -e acme_fabric/flits/ sleep 0.1")

    assert (row.where, row.unit) == (["CPU2"], "KiB") and row.count > 0


def test_vendors_names_shared_counters_and_a_tracepoint(stat):
    events = ["inst_retired.any", "unc_m_cas_count.rd", "power/energy-pkg/", "sched:sched_switch"]

    counted = counts(stat("skylake-x", f"-a -e {','.join(events)} sleep 0.1"))

    assert list(counted) == events and all(counted.values())


@pytest.mark.parametrize(
    ("preset", "own", "foreign"),
    [
        ("zen3", ["ex_ret_instr", "power/energy-pkg/", "sched:sched_switch"], "inst_retired.any"),
        ("icelake-x", ["inst_retired.any", "uncore_imc_0/cas_count_read/"], "ex_ret_instr"),
        ("powervm-lpar", ["vpa_pmu/l1_to_l2_lat/"], "msr/tsc/"),
    ],
)
def test_list_has_the_machines_events(user, preset, own, foreign):
    listed = set(user.exec(preset, tool("perf"), "list", "--raw-dump").stdout.split())

    assert listed >= set(own) and foreign not in listed


def test_a_recorded_task_s_interrupts_are_counted_as_if_it_never_slept(user):
    command = (tool("perf"), "record", "-o", "data", "-F", "1000", "sleep", "0.2")

    user.exec("kvm-guest", *command, flags=("--json", "result"))

    assert json.loads((user.folder / "result").read_text())["ledger"]["total"]["overflows"] > 150


def test_the_reading_that_perf_makes_as_it_is_stopped_is_no_part_of_its_rate(user, stat):
    flags = ("--isolated", "8-30", "--duration", "2.9", "--json", "result")

    *rounds, _as_stopped = stat("kvm-guest", "-a -I 500 -e cycles", flags)

    # Each round makes 32 moves.
    steady = json.loads((user.folder / "result").read_text())["steady"]
    assert rounds and steady["counts"]["migrations"] == 32 * len(rounds)

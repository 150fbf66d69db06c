"""Arm's core PMU. The values are from Linux 6.12's driver."""

import pytest

from tests.support import MS, Sim, refused, share

LONG = "armv8_pmuv3_0/inst_retired,long/"


@pytest.fixture
def sim():
    sim = Sim(preset="neoverse-v1", cores=4)
    sim.busy("t", 1)
    return sim


def open_group(sim, events, **leaders_keys):
    sim.event_open("e0", events[0], cpu=1, **leaders_keys)
    for number, event in enumerate(events[1:], start=1):
        sim.event_open(f"e{number}", event, cpu=1, group="e0")


@pytest.mark.parametrize(
    "events",
    [["branches"] * 6 + ["cycles"], ["cycles"] * 7, [LONG] * 3, ["branches", LONG, LONG, "r8"]],
)
def test_a_group_fills_the_counters(sim, events):
    open_group(sim, events)
    sim.clock_advance(20 * MS)

    assert share(sim, "e0") == 1
    assert sim.machine_check()["violations"] == []
    with refused("EINVAL", "never fit"):
        sim.event_open("extra", "instructions", cpu=1, group="e0")


def test_a_disabled_leader_is_not_counted_so_its_group_opens_and_never_runs(sim):
    open_group(sim, ["branches"] * 7, disabled=True)
    sim.event_enable("e0")

    sim.clock_advance(20 * MS)

    assert share(sim, "e0") == 0


def test_a_leader_that_an_exec_will_enable_is_counted(sim):
    with refused("EINVAL", "never fit"):
        open_group(sim, ["branches"] * 7, disabled=True, enable_on_exec=True)


def test_seven_events_share_six_counters(sim):
    for number in range(7):
        sim.event_open(f"e{number}", "instructions", cpu=1)

    sim.clock_advance(2800 * MS)

    assert {share(sim, f"e{number}") for number in range(7)} == {6 / 7}


@pytest.mark.parametrize(
    ("event", "value"),
    [
        ("cycles", 2_500_000),
        ("r11", 2_500_000),
        ("armv8_pmuv3_0/cpu_cycles/u", 2_000_000),
        (LONG, 3_000_000),
        ("cycles:G", 0),
        ("cycles:uk", 2_500_000),
    ],
)
def test_what_an_event_counts(sim, event, value):
    sim.event_open("e", event, cpu=1)

    sim.clock_advance(MS)

    assert sim.event_read("e")["value"] == value


@pytest.mark.parametrize(
    ("event", "errno"),
    [
        ("ref-cycles", "ENOENT"),
        ("L1-dcache-stores", "ENOENT"),
        ("r1e", "EINVAL"),
        ("cycles:I", "EOPNOTSUPP"),
        ("cycles/branch_type=any/", "EOPNOTSUPP"),
    ],
)
def test_refusals(sim, event, errno):
    with refused(errno):
        sim.event_open("e", event, cpu=1)

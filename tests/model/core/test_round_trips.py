"""Exits from a guest and the entries after them, and what a real machine does with PT there."""

import pytest

from tests.support import MS, Sim, refused

TRIP = ("exits", "vm_entries", "switched_msrs", "msr_lists")


def in_guest(preset="intel-server", **keys):
    sim = Sim(preset=preset, packages=1, cores=2, **keys)
    sim.busy("vcpu", 2)
    sim.event_open("here", "cycles:H", cpu=2)
    sim.event_open("there", "cycles", cpu=1)
    sim.event_open("trace", "intel_pt//", cpu=2)
    sim.vcpu_enter("vcpu")
    sim.stats_reset()
    return sim


def trip(sim):
    return [sim.total()[figure] for figure in TRIP]


@pytest.mark.parametrize("method", ["event.read", "event.reset", "event.read_group"])
@pytest.mark.parametrize(("name", "caller"), [("here", 2), ("there", 2), ("here", 0)])
def test_a_call_from_or_to_a_guests_cpu_is_one_round_trip(method, name, caller):
    sim = in_guest()

    sim.call(method, name=name, caller=caller)

    assert trip(sim) == [1, 1, 1, 1]
    assert sim.machine_check()["violations"] == []


def test_the_entry_switches_what_the_call_left():
    sim = in_guest()

    sim.event_disable_local("here", caller=2)

    assert trip(sim) == [1, 1, 0, 1]
    assert sim.total()["disturbances"] == 0


def test_a_look_is_no_exit_and_a_bpf_programs_reads_share_its_own():
    sim = in_guest()

    sim.event_info("here", caller=2)
    sim.cpu_run_bpf(2)
    sim.event_read_local("here", caller=2)
    assert trip(sim) == [1, 1, 1, 1]
    sim.clock_advance(1)
    sim.event_read_local("here", caller=2)
    assert trip(sim) == [2, 2, 2, 2]


@pytest.mark.parametrize(("msr_list", "lists"), [("at_entry", 10), ("ahead", 0)])
def test_each_interrupt_is_followed_by_an_entry(msr_list, lists):
    sim = in_guest(msr_list=msr_list)
    sim.event_open("clock", "cpu-clock", cpu=2, period=MS)
    sim.stats_reset()

    sim.clock_advance(10 * MS)

    assert trip(sim) == [10, 10, 10, lists]


@pytest.mark.parametrize(("changes", "state"), [({}, "active"), ({"pt_local": "corrected"}, "off")])
def test_a_real_machine_stops_pt_only_if_asked_and_takes_local_calls_anyway(changes, state):
    sim = in_guest("skylake-x", changes=changes)

    assert sim.event_info("trace")["state"] == state
    sim.event_disable_local("there", caller=1)
    assert sim.event_info("there")["state"] == "off"


def test_a_real_machine_can_be_asked_to_lack_local_calls():
    with refused("ENOSYS"):
        in_guest("skylake-x", changes={"pt_local": "absent"}).event_enable_local("there", caller=1)

from itertools import pairwise

import pytest

from tests.support import MS, Sim, refused

TRACEPOINT = "kvmppc_vcpu_stats"
EVENT = "vpa_pmu/l1_to_l2_lat/"


def lpar(as_posted=False):
    return Sim(
        preset="powervm-lpar", changes={"vpa_pmu": "as_posted" if as_posted else "corrected"}
    )


def spend(sim, ticks, vcpu="l2-vcpu0"):
    sim.vcpu_work(vcpu, {"l1_to_l2_lat": ticks})


@pytest.mark.parametrize(
    ("code", "name"), list(enumerate(["l1_to_l2_lat", "l2_to_l1_lat", "l2_runtime_agg"], 1))
)
def test_each_code_counts_its_event(code, name):
    sim = lpar()
    sim.event_open("e", f"vpa_pmu/event={code}/", cpu=0)

    sim.vcpu_work("l2-vcpu0", {name: 512})

    assert sim.event_read("e")["value"] == 1000


@pytest.mark.parametrize(
    ("event", "errno", "saying"),
    [
        ("vpa/event=9,period=1/u", "ENOENT", "unknown PMU"),
        ("vpa_pmu/event=9,period=1/u", "EOPNOTSUPP", "sample"),
        ("vpa_pmu/event=9,branch_type=any/u", "EOPNOTSUPP", "branches"),
        ("vpa_pmu/event=9/u", "EINVAL", "no event 0x9"),
        ("vpa_pmu/event=1/u", "EINVAL", "exclusion"),
        ("vpa_pmu/event=0x100000001/", "EINVAL", "32 bits"),
    ],
)
def test_errors_come_in_the_drivers_order(event, errno, saying):
    with refused(errno, saying):
        lpar().event_open("e", event, cpu=0)


@pytest.mark.parametrize("platform", ["power-kvm-guest", "powernv", "intel"])
def test_it_loads_only_on_a_partition_that_is_no_kvm_guest(platform):
    with refused("ENODEV", "vpa_pmu"):
        Sim(preset="powervm-lpar", platform=platform)


@pytest.mark.parametrize(("ticks", "ns"), [(1, 0), (511, 998), (512, 1000), (1000, 1952)])
def test_totals_are_converted_before_they_are_subtracted(ticks, ns):
    sim = lpar()
    sim.event_open("e", EVENT, cpu=0)

    for part in (1, ticks - 1):
        spend(sim, part)
        reading = sim.event_read("e")

    assert reading["value"] == ns


def test_a_tasks_event_follows_it_and_a_cpus_does_not():
    sim = lpar()
    sim.event_open("cpu", EVENT, cpu=1)
    sim.event_open("task", EVENT, task="l2-vcpu0")
    spend(sim, 512)
    spend(sim, 5120, "l2-vcpu1")

    sim.task_run("l2-vcpu0", 1)
    sim.vcpu_enter("l2-vcpu0")
    spend(sim, 1024)

    assert sim.event_read("task")["value"] == 1000 + 2000
    assert sim.event_read("cpu")["value"] == 10_000 + 2000


@pytest.mark.parametrize(("as_posted", "steps"), [(False, [1, 1, 1]), (True, [1, 2, 3])])
def test_intervals_are_steady_unless_as_posted(as_posted, steps):
    sim = lpar(as_posted)
    sim.event_open("e", EVENT, cpu=0)
    totals = [0]

    for _ in steps:
        spend(sim, 512)
        totals.append(sim.event_read("e")["value"])

    assert [(after - before) / 1000 for before, after in pairwise(totals)] == steps


@pytest.mark.parametrize(("as_posted", "ns"), [(False, 2000), (True, 1000)])
@pytest.mark.parametrize("leaver", ["tracepoint", "event"])
def test_a_user_who_leaves_truncates_an_events_data_only_as_posted(leaver, as_posted, ns):
    sim = lpar(as_posted)
    sim.event_open("stayer", EVENT, cpu=0)
    sim.event_open("other", EVENT, cpu=0)
    sim.tracepoint_enable(TRACEPOINT)
    spend(sim, 512)

    sim.tracepoint_disable(TRACEPOINT) if leaver == "tracepoint" else sim.event_close("other")
    spend(sim, 512)

    assert sim.event_read("stayer")["value"] == ns


@pytest.mark.parametrize(("as_posted", "ns"), [(False, 2000), (True, 1000)])
def test_an_event_that_closes_truncates_the_tracepoints_data_only_as_posted(as_posted, ns):
    sim = lpar(as_posted)
    sim.tracepoint_enable(TRACEPOINT)
    sim.event_open("e", EVENT, cpu=0)
    spend(sim, 512)

    sim.event_close("e")
    spend(sim, 512)
    sim.vcpu_exit("l2-vcpu0")

    assert sim.tracepoint_read(TRACEPOINT)["l1_to_l2_lat"] == ns


def test_the_count_of_users_wraps_neither_at_256_nor_below_0():
    sim = lpar()
    sim.tracepoint_disable(TRACEPOINT)
    for number in range(256):
        sim.event_open(str(number), EVENT, cpu=0)

    spend(sim, 512)

    assert sim.event_read("255")["value"] == 1000


def test_a_member_of_a_rotating_group_counts_the_same_when_rotations_are_skipped():
    def play(step_ms):
        sim = lpar()
        sim.task_workload("l2-vcpu0", guest_kernel={"l1_to_l2_lat": 0.00123})
        for name in "abc":
            sim.event_open(name, f"{{cycles,r1,r2,r3,{EVENT}}}", cpu=0)
        for _ in range(800 // step_ms):
            sim.clock_advance(step_ms * MS)
        return [sim.event_read_group(name) for name in "abc"]

    assert play(800) == play(4)

import pytest

from tests.support import Sim, refused

BASE, MASK, CTL = 0x560, 0x561, 0x570


def tracing(as_posted=False, **target):
    """CPU 2 runs a vCPU, and is traced at a byte a nanosecond."""
    changes = {"pt_local": "as_posted" if as_posted else "corrected"}
    sim = Sim(preset="intel-server", cores=2, changes=changes)
    sim.busy("vcpu", 2)
    sim.task_workload("vcpu", host_kernel={"branches": 4}, guest_user={"branches": 4})
    sim.event_open("trace", "intel_pt//", **(target or {"cpu": 2}))
    sim.clock_advance(100)
    sim.stats_reset()
    return sim


def registers(sim):
    msrs = {each["msr"]: each["value"] for each in sim.cpu_msrs(2)["msrs"]}
    return msrs[BASE], msrs[MASK], msrs[CTL]


@pytest.mark.parametrize("target", [{"cpu": 2}, {"task": "vcpu"}])
def test_the_trace_resumes_where_it_stopped_whatever_the_guest_wrote(target):
    sim = tracing(**target)
    before = registers(sim)

    sim.vcpu_enter("vcpu")
    assert registers(sim) == (0, 0, 0)
    for msr, value in ((BASE, 0xBAD000), (MASK, 0x7_0000FFFF), (CTL, 0b1101)):
        sim.vcpu_write_msr("vcpu", msr, value)
    sim.clock_advance(1000)
    sim.vcpu_exit("vcpu")

    assert registers(sim) == before
    assert sim.total()["xcalls"] == sim.total()["locks"] == 0
    sim.clock_advance(50)
    reading = sim.event_read("trace")
    assert (reading["value"], reading["enabled"]) == (150, 150)


def test_the_guests_own_trace_resumes_too():
    sim = tracing()
    sim.vcpu_enter("vcpu")
    sim.vcpu_write_msr("vcpu", MASK, 0xFFFF)
    sim.vcpu_write_msr("vcpu", CTL, 0b1101)
    sim.clock_advance(7)

    sim.vcpu_exit("vcpu")
    sim.clock_advance(1000)
    sim.vcpu_enter("vcpu")

    assert registers(sim)[1] == 7 << 32 | 0xFFFF


@pytest.mark.parametrize("method", ["event.disable", "event.pause"])
@pytest.mark.parametrize(("as_posted", "state"), [(False, "off"), (True, "active")])
def test_a_users_disable_in_guest_mode_holds_unless_as_posted(method, as_posted, state):
    sim = tracing(as_posted)
    sim.vcpu_enter("vcpu")

    assert sim.call(method, name="trace")["xcalls"] == []
    sim.vcpu_exit("vcpu")

    assert sim.event_info("trace")["state"] == state


def test_enabling_again_in_guest_mode_takes_effect_at_the_exit():
    sim = tracing()
    sim.vcpu_enter("vcpu")
    sim.event_disable("trace")

    sim.event_enable("trace")
    sim.clock_advance(1000)
    sim.vcpu_exit("vcpu")

    assert sim.event_info("trace")["state"] == "active"
    assert sim.event_read("trace")["value"] == 100


def test_enable_local_itself_still_undoes_a_disable():
    sim = tracing()
    sim.event_disable_local("trace", caller=2)
    sim.event_disable("trace")

    sim.event_enable_local("trace", caller=2)

    assert sim.event_info("trace")["state"] == "active"


def test_an_event_closed_in_guest_mode_stays_closed():
    sim = tracing(as_posted=True)
    sim.vcpu_enter("vcpu")

    sim.event_close("trace")
    sim.task_sleep("vcpu")

    assert registers(sim)[2] & 1 == 0


def test_the_pmu_is_exclusive():
    sim = tracing()

    for target in ({"cpu": 2}, {"task": "vcpu"}):
        with refused("EBUSY"):
            sim.event_open("second", "intel_pt//", **target)
    sim.event_close("trace")

    sim.event_open("here", "intel_pt//", task="vcpu", cpu=2)
    sim.event_open("there", "intel_pt//", task="vcpu", cpu=3)
    with refused("EBUSY"):
        sim.event_open("anywhere", "intel_pt//", task="vcpu")


def test_a_period_does_not_make_a_trace_overflow():
    sim = Sim(preset="skylake-x", kernel={"nmi_watchdog": False}, packages=1, cores=1)
    sim.busy("t", 0)
    sim.event_open("e", "intel_pt//", cpu=0, period=1)

    sim.clock_advance(20_000_000)

    assert (sim.event_read("e")["value"], sim.total()["overflows"]) == (3_000_000, 0)

"""An event with no assumed rate does not count 0, unless the workload was stated."""

import pytest

from perfd.model.hardware.generic import GENERIC_NAMES
from perfd.model.pmus.catalogue import processor_names
from tests.support import MS, Sim


def busy(processor, **workload):
    sim = Sim(processor=processor, packages=1, cores=2, threads=1)
    sim.busy("work", 1)
    if workload:
        sim.task_workload("work", **workload)
    return sim


def count(sim, event):
    sim.event_open("e", event, cpu=1)
    sim.clock_advance(MS)
    value = sim.event_read("e")["value"]
    sim.event_close("e")
    return value


@pytest.mark.parametrize("processor", processor_names())
def test_every_generic_event_and_raw_code_counts_on_a_busy_cpu_and_not_on_an_idle_one(processor):
    sim = busy(processor)
    core = next(pmu for pmu in sim.machine.system.core_pmus if pmu.exists_on(sim.machine.cpu(1)))
    needs_no_register = [n for n in GENERIC_NAMES.values() if core.events.get(n, 2**64) < 2**64]

    for event in (*needs_no_register, *(f"r{code}" for code in core.spec.kin), "r0177"):
        assert count(sim, f"{core.name}/{event}/") > 0, event
    sim.task_sleep("work")
    assert count(sim, "r0177") == 0


@pytest.mark.parametrize(
    ("processor", "code", "generic"),
    [
        ("skylake-x", "r01c5", "branch-misses"),
        ("icelake-x", "r11c5", "branch-misses"),
        ("skylake-x", "r08d1", "L1-dcache-load-misses"),
        ("neoverse-v1", "r22", "branch-misses"),
        ("zen3", "minor-faults", "page-faults"),
    ],
)
def test_a_code_that_means_a_generic_event_counts_as_that_does(processor, code, generic):
    sim = busy(processor)

    assert count(sim, code) == count(sim, generic) > 0


def test_what_a_stated_workload_leaves_out_is_0():
    sim = busy("skylake-x", host_user={"branch-misses": 1})

    assert [count(sim, each) for each in ("branch-misses", "r01c5", "r0177")] == [MS, 0, 0]


def test_a_guess_lasts_until_a_workload_is_stated():
    sim = busy("skylake-x")
    sim.event_open("e", "r0177", cpu=1)
    sim.clock_advance(MS)
    sim.task_workload("work")
    sim.clock_advance(MS)

    assert sim.event_read("e")["value"] == 5000


def test_sampling_such_an_event_interrupts():
    sim = busy("skylake-x")
    sim.event_open("e", "r0177", cpu=1, period=50_000)
    sim.clock_advance(1000 * MS)

    assert sim.total()["overflows"] == 100

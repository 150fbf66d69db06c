"""A guest that has the core PMU to itself, as the machine sees it."""

from random import Random

import pytest

from perfd.api.client import LocalClient
from perfd_client import PerfdError

MS = 1_000_000
SMALL = {"packages": 1, "cores": 2, "threads": 1}


def machine(preset="intel-server", **more):
    client = LocalClient({"preset": preset, **SMALL, **more})
    client.task_create("v")
    client.task_run("v", 1)
    return client


def refusal(call, *arguments, **options):
    with pytest.raises(PerfdError) as caught:
        call(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("target", [{"cpu": 1}, {"task": "v"}])
def test_host_events_wait_while_a_mediated_guest_runs(target):
    client = machine()
    client.vcpu_mediate("v")
    client.event_open("core", "cycles:H", pinned=True, **target)
    client.event_open("other", "cpu-clock", **target)
    client.clock_advance(2 * MS)
    before = client.event_read("core")
    client.vcpu_enter("v")
    client.clock_advance(5 * MS)

    assert client.event_info("core")["state"] == "inactive"
    assert client.event_read("core") == {**before, "xcalls": []}
    assert client.event_read("other")["xcalls"] == [1]

    client.vcpu_exit("v")
    client.clock_advance(MS)
    after = client.event_read("core")
    assert (after["enabled"], after["running"]) == (3 * MS, 3 * MS)
    assert after["value"] == before["value"] * 3 // 2
    assert client.event_read("other")["enabled"] == 8 * MS


def test_events_that_count_in_guests_and_mediated_guests_exclude_each_other():
    client = machine()
    client.event_open("all", "cycles", cpu=0, disabled=True)
    assert refusal(client.vcpu_mediate, "v").startswith("EBUSY: ")
    assert "'all'" in refusal(client.vcpu_mediate, "v")

    client.event_close("all")
    client.vcpu_mediate("v")
    assert refusal(client.event_open, "all", "cycles", cpu=0).startswith("EOPNOTSUPP: ")
    client.event_open("uncore", "power/energy-pkg/", cpu=0)

    client.task_exit("v")
    client.event_open("all", "cycles", cpu=0)


@pytest.mark.parametrize(
    ("preset", "more", "saying"),
    [
        ("skylake-x", {}, "EBUSY: a mediated guest cannot start while the NMI watchdog"),
        ("intel-server", {"core_pmu": {"version": 1}}, "EOPNOTSUPP"),
        ("neoverse-v1", {}, "EOPNOTSUPP"),
        ("cloud-guest", {}, "ENODEV"),
    ],
)
def test_some_machines_cannot_mediate(preset, more, saying):
    assert refusal(machine(preset, **more).vcpu_mediate, "v").startswith(saying)


def test_each_entry_pays_for_the_registers_and_each_host_event_even_after_a_forced_exit():
    costs = {"msr_switch": 10, "event_switch": 1000}
    client = machine(costs={name: {"ns": ns, "source": "test"} for name, ns in costs.items()})
    client.vcpu_mediate("v")
    for name, event in {"a": "cycles:H", "b": "branches:H", "clock": "cpu-clock"}.items():
        client.event_open(name, event, cpu=1)
    client.vcpu_enter("v")
    client.event_read("clock")

    (row,) = (each for each in client.stats_ledger()["entries"] if each["cause"] == "mediated_pmu")
    assert row["figures"]["switched_msrs"] == 2 * (2 * 4 + 3 + 4)
    assert row["estimates"]["calling_ns"] == 2 * (150 + 2000)


def test_work_stops_where_a_guests_own_counter_interrupts():
    client = machine()
    counters = [{"config": 0xC4, "left": 4}, {"config": 0xC0}]
    work = {"counts": {"instructions": 35, "branches": 10}, "counters": counters}
    client.vcpu_enter("v")
    assert "vcpu.mediate first" in refusal(client.vcpu_work, "v", **work)
    client.vcpu_exit("v")
    client.vcpu_mediate("v")
    client.vcpu_enter("v")

    worked = client.vcpu_work("v", **work)

    assert worked["counted"] == [4, 14]
    assert worked["remaining"] == {"instructions": 21, "branches": 6}
    assert client.stats_ledger()["total"]["exits"] == 1


@pytest.mark.parametrize("seed", range(6))
def test_whatever_the_host_does_no_core_event_counts_or_gains_time_in_the_guest(seed):
    zen4 = {"preset": "zen3", "processor": "zen4", "kernel": {"nmi_watchdog": False}}
    random, client = Random(seed), machine(**zen4 if seed % 2 else {})
    client.vcpu_mediate("v")
    names, in_guest = [], False
    for number in range(120):
        roll = random.random()
        if roll < 0.2 or not names:
            names.append(f"e{number}")
            target = random.choice([{"cpu": 1}, {"task": "v"}])
            client.event_open(names[-1], "cache-misses:H", disabled=roll < 0.05, **target)
        elif roll < 0.25:
            client.event_close(names.pop(random.randrange(len(names))))
        elif roll < 0.45:
            random.choice([client.event_enable, client.event_disable])(random.choice(names))
        elif roll < 0.65:
            (client.vcpu_exit if in_guest else client.vcpu_enter)("v")
            in_guest = not in_guest
        elif roll < 0.7:
            client.task_sleep("v")
            client.task_run("v", 1)
            in_guest = False
        else:
            before = [client.event_read(name) for name in names]
            client.clock_advance(random.randrange(20 * MS))
            assert not in_guest or [client.event_read(name) for name in names] == before
        assert client.machine_check()["violations"] == []

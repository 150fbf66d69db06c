"""What an emulator cannot show: the debug store, large PEBS, traces, and software's throttle."""

import pytest

from perfd.api.client import LocalClient
from perfd.programs.abi import EventAttr, Sample
from perfd.programs.process import OpenEvent, Thread
from perfd.programs.rings import wakeup_terms
from tests.programs.logs import caused

SECOND = 10**9
RING = {"size": 2**20, "sample_bytes": 32}


def machine(preset="skylake-x", rates=None, **kernel):
    client = LocalClient(
        {"preset": preset, "packages": 1, "cores": 4, "threads": 1, "kernel": kernel}
    )
    client.task_create("work")
    client.task_workload("work", host_user=rates or {"branches": 1})
    client.task_run("work", 3)
    return client


def counted(client, cause, figure):
    return caused({"ledger": client.stats_ledger()}, cause, figure).get(3, 0)


@pytest.mark.parametrize(
    ("preset", "watchdog", "each"),
    [("skylake-x", False, 9), ("skylake-x", True, 0), ("zen3", False, 0), ("kvm-guest", False, 0)],
)
def test_the_first_open_and_the_last_close_move_the_debug_store(preset, watchdog, each):
    client = machine(preset, nmi_watchdog=watchdog)
    client.event_open("clock", "cpu-clock", cpu=0)
    seen = []
    for name in "ab":
        client.event_open(name, "cycles", cpu=0)
        seen.append(counted(client, "debug_store", "ipis"))
    for name in "ab":
        client.event_close(name)
        seen.append(counted(client, "debug_store", "ipis"))

    assert seen == [each, each, each, 2 * each]


def test_the_watchdog_takes_the_debug_store_with_it():
    client = machine()

    client.machine_set("nmi_watchdog", "0")

    assert counted(client, "debug_store", "ipis") == 9


@pytest.mark.parametrize("steps", [1, 100])
@pytest.mark.parametrize(
    ("preset", "sizes", "interrupts"),
    [
        ("skylake-x", [32], 10_000 // 323),
        ("icelake-x", [32], 10_000 // 2036),
        ("icelake-x", [176], 10_000 // 360),
        ("skylake-x", [0], 10_000),
        ("skylake-x", [32, 32], 20_000 // 323),
        ("skylake-x", [32, 0], 20_000),
    ],
)
def test_large_pebs_interrupts_for_each_buffer(preset, sizes, interrupts, steps):
    client = machine(preset)
    for number, size in enumerate(sizes):
        client.event_open(f"e{number}", "branches:pp", cpu=3, period=100_000)
        client.event_mmap(f"e{number}", **RING, pebs_bytes=size)
    for _ in range(steps):
        client.clock_advance(SECOND // steps)
        count = counted(client, "overflow", "overflows")

    assert count == interrupts


@pytest.mark.parametrize(
    ("fields", "size"),
    [
        ({}, 32),
        ({"precise_ip": 1}, 176),
        ({"sample_type": Sample.ADDR}, 64),
        ({"sample_type": Sample.CALLCHAIN}, 0),
        ({"use_clockid": 1}, 0),
        ({"wakeup_events": 1}, 0),
    ],
)
def test_which_samples_may_wait_in_the_buffer(fields, size):
    attr = EventAttr(**{"precise_ip": 2, "sample_type": Sample.IP | Sample.TIME, **fields})

    assert wakeup_terms(OpenEvent(0, "e", attr, 3, Thread(1, 0), None, None))["pebs_bytes"] == size


@pytest.mark.parametrize(("watermark", "interrupts"), [(2**21, SECOND // 4 // 2**21), (0, 0)])
def test_a_trace_interrupts_at_its_watermark_and_needs_no_tick(watermark, interrupts):
    client = machine(nohz_full="3")
    client.event_open("trace", "intel_pt//", cpu=3, period=1)
    client.event_mmap("trace", **RING, trace_wakeup_bytes=watermark)
    client.clock_advance(SECOND)

    assert counted(client, "overflow", "overflows") == interrupts
    assert counted(client, "ring_wakeup", "irq_works") == interrupts
    assert counted(client, "forced_tick", "ticks") == 0


@pytest.mark.parametrize(("event", "ticks"), [("page-faults", 0), ("branches", 250)])
def test_a_software_event_is_never_throttled(event, ticks):
    client = machine(rates={"page-faults": 0.001, "branches": 0.001}, nohz_full="3", hz=250)
    client.event_open("e", event, cpu=3, period=2)
    client.clock_advance(SECOND)

    assert counted(client, "forced_tick", "ticks") == ticks

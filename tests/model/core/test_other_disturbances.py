"""What a real kernel does to a CPU for perf's sake, besides cross-calls and rotation."""

import pytest

from perfd.model.pmus.tracepoints import FOLDER
from tests.support import MS, Sim, refused

SECOND = 1000 * MS


def real(preset="skylake-x", **kernel):
    sim = Sim(
        preset=preset, packages=1, cores=4, threads=1, kernel={"nmi_watchdog": False, **kernel}
    )
    for cpu in range(4):
        sim.busy(f"t{cpu}", cpu)
    return sim


def counted(sim, cause, figure):
    entries = sim.stats_ledger()["entries"]
    found = {each["cpu"]: each["figures"][figure] for each in entries if each["cause"] == cause}
    return {cpu: count for cpu, count in found.items() if count}


def open_and_close(sim, event, times=1, **target):
    for _ in range(times):
        sim.event_open("e", event, **target or {"cpu": 0})
        sim.event_close("e")


@pytest.mark.parametrize(
    ("preset", "event", "ipis"),
    [
        ("skylake-x", "cs", 600),
        ("zen3", "faults", 600),
        ("skylake-x", "sched:sched_switch", 1800),
        ("skylake-x", "kmem:kmalloc", 5400),
        ("skylake-x", "of_a_module:unknown", 1800),
        ("neoverse-v1", "cs", 200),
        ("neoverse-v1", "kmem:kmalloc", 200),
        ("skylake-x", "cpu-clock", 0),
        ("skylake-x", "dummy", 0),
        ("skylake-x", "alignment-faults", 0),
        ("skylake-x", "cycles", 0),
    ],
)
def test_a_hundred_opens_on_cpu_0_patch_code_on_every_other(preset, event, ipis):
    sim = real(preset)

    open_and_close(sim, event, 100)

    expected = dict.fromkeys((1, 2, 3), ipis) if ipis else {}
    assert counted(sim, "code_patching", "ipis") == expected
    for_the_debug_store = 200 * 9 * (event == "cycles")
    assert (sim.total()["xcalls"], sim.total()["disturbances"]) == (
        0,
        3 * (ipis + for_the_debug_store),
    )


def test_system_calls_share_one_hook_for_entry_and_one_for_exit():
    sim = real()

    for name in ("enter_read", "enter_write", "exit_read"):
        sim.event_open(name, f"syscalls:sys_{name}", cpu=0)

    assert counted(sim, "code_patching", "ipis") == dict.fromkeys((1, 2, 3), 18)


@pytest.mark.parametrize("preset", ["zen3", "neoverse-v1"])
def test_each_listed_tracepoint_has_its_own_id_and_a_bad_id_is_refused(preset):
    sim = real(preset)
    ids = sim.machine_sysfs()["tracepoints"]
    listed = (FOLDER / f"{'amd64' if preset == 'zen3' else 'arm64'}.txt").read_text()

    assert len(ids) == sum(len(line.split()) - 2 for line in listed.splitlines())
    assert "assumptions" not in sim.event_open("e", type=2, config=ids["kmem:kmalloc"], cpu=0)
    for bad in (0, ids["kmem:kmalloc"] + 1, 2**40):
        with refused("EINVAL", "no tracepoint"):
            sim.event_open("bad", type=2, config=bad, cpu=0)


def test_a_plain_machine_patches_nothing():
    sim = Sim(preset="intel-server")

    open_and_close(sim, "cs")

    assert sim.total()["disturbances"] == 0


def test_only_the_first_open_and_the_last_close_patch():
    sim = real()
    sim.event_open("keeper", "context-switches", cpu=2, caller=2)
    sim.stats_reset()

    open_and_close(sim, "cs", 10)

    assert sim.total()["ipis"] == 0


def test_an_open_that_is_refused_late_has_patched_twice():
    sim = real()
    sim.event_open("leader", "cycles", cpu=0)

    with refused("EINVAL", "only a group's leader"):
        sim.event_open("e", "cs", cpu=0, group="leader", pinned=True)

    assert counted(sim, "code_patching", "ipis")[1] == 6


def test_the_schedulers_hooks_go_off_a_second_after_the_last_task_event():
    sim = real()

    def patches_after(ns):
        sim.clock_advance(ns)
        return counted(sim, "code_patching", "ipis")[1] // 3

    open_and_close(sim, "cycles", 5, task="t0")
    assert (patches_after(SECOND - 1), patches_after(1)) == (1, 2)
    open_and_close(sim, "cycles", task="t0")
    sim.event_open("stays", "cycles", task="t0")
    assert patches_after(5 * SECOND) == 3


def test_a_99_hz_profiler_interrupts_and_brings_the_tick_back_everywhere():
    sim = real(nohz_full="2-3")
    sim.event_open("e", "cycles/freq=99/", cpu=1)

    sim.clock_advance(10 * SECOND)
    sim.event_close("e")
    sim.clock_advance(10 * SECOND)

    assert counted(sim, "overflow", "overflows") == {1: 990}
    assert counted(sim, "forced_tick", "ticks") == {2: 2500, 3: 2500}
    assert counted(sim, "forced_tick", "ipis") == {2: 1, 3: 1}


def test_a_clock_samples_by_frequency_and_needs_a_tick_only_when_throttled():
    sim = real(nohz_full="2-3")
    sim.event_open("e", "cpu-clock", cpu=2, freq=99)

    sim.clock_advance(10 * SECOND)

    assert (sim.total()["overflows"], sim.total()["ticks"]) == (990, 990 // 400)


def test_an_idle_cpu_gives_a_profiler_nothing_to_count_and_needs_no_tick():
    sim = real(nohz_full="2-3")
    sim.task_sleep("t2")
    sim.event_open("e", "cycles", cpu=2, freq=99)

    sim.clock_advance(SECOND)

    assert (sim.total()["overflows"], counted(sim, "forced_tick", "ticks")) == (0, {3: 250})


@pytest.mark.parametrize(
    ("period", "throttles", "samples"),
    [(5000, 250, 100_000), (50_000, 41, 16_720), (10**6, 2, 992), (10**7, 0, 100)],
)
@pytest.mark.parametrize("step", [SECOND, MS])
def test_a_tickless_cpu_is_throttled_every_400_samples(period, throttles, samples, step):
    sim = real(nohz_full="2-3")
    sim.event_open("e", "cpu-clock", cpu=2, period=period)

    for _ in range(SECOND // step):
        sim.clock_advance(step)
        total = sim.total()

    assert (total["ticks"], total["irq_works"]) == (throttles, throttles)
    assert total["overflows"] == samples


@pytest.mark.parametrize(("event", "samples"), [("cpu-clock", 400), ("cpu-clock:u", 2000)])
def test_an_idle_tickless_cpu_stays_throttled_until_it_has_worked(event, samples):
    sim = real(nohz_full="3")
    sim.task_sleep("t3")
    sim.event_open("e", event, cpu=3, period=MS)

    sim.clock_advance(2 * SECOND)
    assert sim.total()["overflows"] == samples
    sim.task_run("t3", 3)
    sim.clock_advance(10 * MS)

    assert sim.total()["overflows"] == samples + 10


@pytest.mark.parametrize(
    ("ring", "busy", "wakeups"),
    [
        ({"size": 4096}, True, 31),
        ({"size": 4096, "wakeup_bytes": 640}, True, 100),
        ({"size": 4096, "wakeup_samples": 1}, True, 1000),
        ({"size": 32768, "user_bytes": 8128}, True, 500),
        ({"size": 32768, "user_bytes": 8128}, False, 3),
        ({"size": 4096, "user_bytes": 8128}, True, 0),
        ({"size": 0}, True, 0),
    ],
)
def test_a_ring_wakes_its_reader_by_irq_work_at_each_watermark(ring, busy, wakeups):
    sim = real()
    if not busy:
        sim.task_sleep("t3")
    sim.event_open("e", "cpu-clock", cpu=3, period=MS)
    sim.event_mmap("e", sample_bytes=64, **ring)

    sim.clock_advance(SECOND)

    assert counted(sim, "ring_wakeup", "irq_works") == ({3: wakeups} if wakeups else {})


def interrupts(sim, cpu):
    rows = [each["figures"] for each in sim.stats_ledger()["entries"] if each["cpu"] == cpu]
    kinds = ("ipis", "timers", "ticks", "irq_works", "disturbances")
    return tuple(sum(row[kind] for row in rows) for kind in kinds)


@pytest.mark.parametrize(
    ("nohz_full", "busy", "stay_ns", "expected"),
    [
        ("3", True, 0, (2, 0, 1, 1, 4)),
        ("3", True, 3 * MS, (2, 0, 1, 1, 4)),
        ("3", True, 40 * MS, (2, 0, 11, 1, 14)),
        ("3", False, 40 * MS, (0, 0, 0, 0, 2)),  # It polls while idle.
        ("none", True, 40 * MS, (1, 0, 0, 0, 2)),
    ],
)
def test_a_visit_restarts_a_busy_tickless_cpus_tick(nohz_full, busy, stay_ns, expected):
    sim = real(nohz_full=nohz_full)
    if not busy:
        sim.task_sleep("t3")

    sim.clock_advance(3 * MS)
    sim.task_visit("t0", 3)
    sim.clock_advance(stay_ns)
    sim.task_visit("t0", 0)
    sim.clock_advance(SECOND)

    assert interrupts(sim, 3) == expected


@pytest.mark.parametrize(
    ("nohz_full", "expected"), [("none", (0, 1, 0, 0, 1)), ("3", (2, 0, 3, 0, 5))]
)
def test_a_threads_own_timer_fires_on_its_cpu_unless_that_is_tickless(nohz_full, expected):
    sim = real(nohz_full=nohz_full)
    sim.task_create("reader")

    sim.task_visit("reader", 3, by_timer=True)
    sim.task_sleep("reader")

    assert interrupts(sim, 3) == expected


def test_a_frequency_is_limited_by_max_sample_rate_and_can_be_changed():
    sim = real(max_sample_rate=1000)
    with refused("EINVAL", "max_sample_rate"):
        sim.event_open("e", "cycles", cpu=1, freq=1001)
    sim.event_open("e", "cycles", cpu=1, freq=1000)

    sim.event_period("e", 7)
    sim.clock_advance(SECOND)

    assert sim.total()["overflows"] == 7


def test_a_visitor_costs_an_ipi_a_wait_and_a_stopper_where_it_left():
    sim = real()
    sim.task_create("reader")

    sim.task_visit("reader", 0, by_timer=True)
    assert sim.elapsed_ns < 100_000
    sim.task_visit("reader", 2)

    assert sim.elapsed_ns > 900_000
    assert counted(sim, "task.visit", "ipis") == {2: 1}
    assert counted(sim, "stopper", "disturbances") == {0: 1}
    assert sim.total()["xcalls"] == 0


def test_each_uncore_box_with_an_enabled_event_is_polled_every_minute():
    sim = real()
    sim.event_open("all", "uncore_imc/cas_count_read/", cpu=0)
    sim.event_open("off", "uncore_cha_0/event=1/", cpu=0, disabled=True)

    sim.clock_advance(600 * SECOND)

    assert counted(sim, "uncore_polling", "timers") == {0: 60}


def test_reading_another_cpus_msr_is_a_cross_call():
    sim = real()

    assert [sim.cpu_read_msr(cpu, 0x38F)["xcalls"] for cpu in (0, 1)] == [[], [1]]
    assert counted(sim, "cpu.read_msr", "xcalls") == {1: 1}


def test_enable_on_exec_acts_once_in_the_child_and_sends_no_call():
    sim = real()
    sim.event_open("e", "task-clock", task="t1", disabled=True, inherit=True, enable_on_exec=True)
    sim.busy("child", 2, parent="t1")
    sim.clock_advance(MS)
    sim.stats_reset()

    sim.task_exec("child")
    assert sim.total()["disturbances"] == 0
    sim.clock_advance(MS)
    sim.event_disable("e")
    sim.task_exec("child")
    sim.clock_advance(MS)

    assert sim.event_read("e")["value"] == MS

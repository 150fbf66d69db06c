"""What a replay shows besides cross-calls, on machines that have a real kernel."""

import json

import pytest

from tests.programs.logs import (
    EXEC,
    FORK,
    at,
    by,
    caused,
    close,
    ioctl,
    noted,
    opened,
    pin,
    read,
    replay,
)
from tests.support import perfd, perfd_json

SWITCHES = "type=PERF_TYPE_SOFTWARE, config=PERF_COUNT_SW_CONTEXT_SWITCHES"
CYCLES = "type=PERF_TYPE_HARDWARE, config=PERF_COUNT_HW_CPU_CYCLES"
AT_99_HZ = "sample_freq=99, sample_type=PERF_SAMPLE_IP, freq=1, "
BRANCHES = "sample_period=1000000, sample_type=PERF_SAMPLE_IP|PERF_SAMPLE_BRANCH_STACK, "


def profiler(attr=CYCLES):
    opens = (opened(3 + cpu, cpu, attr=attr, more=AT_99_HZ) for cpu in (0, 1))
    return [*at(0, *opens), *at(60, close(3), close(4))]


def on_skylake(log, *options):
    return replay(log, *options, machine="skylake-x")


def patches(result):
    return caused(result, "code_patching", "ipis")


def test_opening_and_closing_on_cpu_0_interrupts_every_other():
    result = on_skylake([pin(0), *[opened(3, 0, attr=SWITCHES), close(3)] * 100])

    assert patches(result) == dict.fromkeys(range(1, len(result["cpus"])), 600)
    assert result["total"]["xcalls"] == 0


def test_a_99_hz_profiler_interrupts_its_cpus_and_brings_the_tick_back_on_others():
    result = on_skylake(profiler(), "--nohz-full", "4-7")

    assert caused(result, "overflow", "overflows") == {0: 5940, 1: 5940}
    assert caused(result, "forced_tick", "ticks") == dict.fromkeys(range(4, 8), 15_000)


def test_a_stand_in_keeps_the_frequency_and_is_said_first():
    lacking = "type=PERF_TYPE_HARDWARE, config=PERF_COUNT_HW_STALLED_CYCLES_BACKEND"

    result = on_skylake(profiler(lacking))

    assert caused(result, "overflow", "overflows") == {0: 5940, 1: 5940}
    assert any("stands in for stalled-cycles-backend" in each for each in result["caveats"])


def test_without_a_pmu_a_clock_stands_in_for_a_profiler(tmp_path):
    (machine := tmp_path / "machine.json").write_text('{"cores": 2, "drivers": ["software"]}')

    result = replay(profiler(), machine=machine)

    assert caused(result, "overflow", "overflows") == {0: 5940, 1: 5940}
    assert noted(result, "assumed", "cpu-clock stands in for cycles.")


@pytest.mark.parametrize(
    "line",
    [
        opened(3, -1, pid=0),
        opened(3, 0, more="context_switch=1, "),
        opened(3, 0, attr=CYCLES, more=BRANCHES),
        opened(3, 0, attr="type=PERF_TYPE_RAW, config=0xc4", more=BRANCHES),
        opened(3, 0, pid=5, flags="PERF_FLAG_PID_CGROUP"),
    ],
    ids=["task", "switches", "branches", "raw-branches", "cgroup"],
)
def test_the_schedulers_hooks_go_in_at_once_and_out_a_second_late(line):
    soon, late = (on_skylake([*at(0, line, close(3)), *at(end, pin(0))]) for end in (0.9, 1.1))

    # Even if the program has ended by then.
    assert (patches(soon)[5], patches(late)[5]) == (6, 6)
    assert noted(late, "assumed", "branch stack") == 0


@pytest.mark.parametrize(
    ("more", "wakeups"),
    [
        ("sample_type=PERF_SAMPLE_IP|PERF_SAMPLE_TID|PERF_SAMPLE_TIME, ", 7),
        ("sample_type=PERF_SAMPLE_IP, wakeup_events=1, ", 1000),
        ("sample_type=PERF_SAMPLE_IP, watermark=1, wakeup_watermark=160, ", 100),
        ("sample_type=PERF_SAMPLE_STACK_USER, sample_stack_user=0x7e8, ", 500),
    ],
)
def test_a_logs_ring_wakes_its_reader_for_each_event_that_writes_to_it(more, wakeups):
    opens = [opened(fd, 2, more=f"sample_period=1000000, {more}") for fd in (3, 4)]
    mapped = "mmap(NULL, 12288, PROT_READ|PROT_WRITE, MAP_SHARED, 3, 0) = 0x7f0000000000"

    result = on_skylake([*at(0, *opens, mapped, ioctl(4, "SET_OUTPUT", 3)), *at(1, close(3))])

    assert caused(result, "ring_wakeup", "irq_works") == {2: 2 * wakeups}


def test_a_branch_stack_that_the_machine_lacks_still_patches_and_samples():
    result = replay(
        [*at(0, opened(3, 0, attr=CYCLES, more=BRANCHES)), *at(1, read(3))], machine="zen3"
    )

    assert patches(result)[5] == 3
    assert caused(result, "overflow", "overflows")[0] > 1000
    assert any("branch stack" in each for each in result["caveats"])


def test_a_move_costs_an_ipi_and_the_stopper_but_a_first_appearance_nothing():
    stays = on_skylake([pin(0), opened(3, 0), read(3)])
    moves = on_skylake([pin(0), opened(3, 0), pin(2), pin(3)])

    assert stays["ledger"]["total"]["disturbances"] == 0
    assert caused(moves, "task.visit", "ipis") == {2: 1, 3: 1}
    assert caused(moves, "stopper", "thread_wakeups") == {0: 1, 2: 1}


def test_an_exec_enables_the_events_that_a_child_inherited():
    event = opened(3, -1, pid=8, more="disabled=1, inherit=1, enable_on_exec=1, ")
    start = [*by(7, EXEC, f"{FORK} = 8", event), *by(8, f"{FORK} = 9")]

    assert caused(on_skylake([*start, *by(7, read(3))]), "event.read") == {}
    assert caused(on_skylake([*start, *by(9, EXEC), *by(7, read(3))]), "event.read") == {2: 1}


def test_scaling_events_that_are_open_together_patches_no_more_often():
    both = [opened(3, 0, attr=SWITCHES), opened(4, 1, attr=SWITCHES), close(3), close(4)]

    result = replay([pin(0), *both * 10], "--scale-to", "skylake-x")

    assert patches(result) == dict.fromkeys(range(1, len(result["cpus"])), 60)


def test_scaling_events_that_take_turns_patches_for_every_cpu():
    turns = [line for cpu in (0, 1) for line in (opened(3, cpu, attr=SWITCHES), read(3), close(3))]

    result = replay([pin(0), *turns * 2], "--scale-to", "skylake-x")

    cpus = len(result["cpus"])
    assert patches(result) == dict.fromkeys(range(1, cpus), 2 * 6 * cpus)
    assert caused(result, "event.read") == dict.fromkeys(range(1, cpus), 2)


def test_the_report_names_the_causes_and_the_machine_in_80_columns():
    log = [*at(0, opened(9, 0, attr=SWITCHES), pin(2)), *profiler()]

    result = perfd(
        *("replay", "-", "--machine", "skylake-x", "--nohz-full", "4-7", "--verbose"),
        stdin="\n".join(log) + "\n",
    )

    text = " ".join(result.stdout.split())
    assert "skylake-x: HZ 250, watchdog on, nohz_full 4-7" in text
    assert all(
        words in text for words in ("the forced tick: sampling", "overflow", "code patching")
    )
    assert max(map(len, result.stdout.splitlines())) <= 80


QUIET = ("--hz", 1000, "--no-nmi-watchdog")
GATE = (*QUIET, "--nohz-full", "4-5", "--isolated", "4-5", "--budget", 1)


def sampler(attr=CYCLES, more="sample_period=1000000, "):
    return [*at(0, opened(3, 4, attr=attr, more=more)), *at(5, close(3))]


@pytest.mark.parametrize(
    ("options", "code"),
    [((*GATE, "--idle", "4-5"), "caution"), ((*QUIET, "--idle", "4-5"), "kernel")],
)
def test_a_sampler_that_never_fires_is_no_unqualified_all_clear(options, code):
    result = on_skylake(sampler(), *options)

    assert caused(result, "overflow", "overflows") == {}
    assert code in [note["code"] for note in result["notes"]]


def test_no_cure_meets_a_budget_on_a_lower_bound():
    first, last = sampler()
    first = "\n".join([*at(0, opened(4, 0)), first])  # So that it still counts with a mask.
    log = "\n".join([first, *at(1, "perf_event_open({type=PERF_TYPE_HARDW"), last, ""])

    def mask(text):
        result = perfd("replay", "-", "--machine", "skylake-x", *GATE, "--json", stdin=text)
        assert result.exit_code == 1
        cures = json.loads(result.stdout)["verdict"]["cures"]
        return next(each for each in cures if each["name"] == "mask")

    assert mask(f"{first}\n{last}\n")["within_budget"] is True
    assert mask(log)["within_budget"] is None


def test_samples_that_stop_on_an_idle_tickless_cpu_are_an_early_burst():
    fast, slow = (
        opened(fd, 2, more=f"sample_period={ns}, ") for fd, ns in ((4, 10**6), (3, 10**8))
    )
    log = "\n".join([*at(0, slow, fast), *at(10, close(3), close(4)), ""])
    options = "--machine skylake-x --hz 250 --nohz-full 2 --isolated 2 --idle 2 --burst 400"

    result = perfd_json("replay", "-", *options.split(), stdin=log, status=1)

    assert caused(result, "overflow", "overflows") == {2: 400 + 100}
    assert result["gate"]["verdict"] == "over"
    assert "unsettled" not in {note["code"] for note in result["notes"]}

"""Events, stand-ins, scaling, and what the command prints."""

import pytest

from tests.programs.logs import by, caused, close, ioctl, noted, opened, pin, read, replay
from tests.support import Sim, perfd

GROUP = "read_format=PERF_FORMAT_GROUP, "
BRANCHES = "type=PERF_TYPE_HARDWARE, config=PERF_COUNT_HW_BRANCH_INSTRUCTIONS"


def test_json_is_what_stats_get_gives_for_the_same_calls():
    sim = Sim(preset="intel-server", running=[{"name": "work", "cpus": "all"}])
    sim.event_open("a", "cpu-clock", cpu=1)
    sim.event_open("b", "cpu-clock", cpu=1, group="a")
    sim.event_read_group("a")
    sim.event_reset("a", group=True)
    sim.event_close("b")

    log = [opened(3, more=GROUP), opened(4, group=3), read(3, 24)]
    result = replay([*log, ioctl(3, "RESET", "PERF_IOC_FLAG_GROUP"), close(4)])

    assert {key: result[key] for key in ("cpus", "total")} == sim.stats_get()


@pytest.mark.parametrize(
    ("attr", "stand_in"),
    [
        ("type=PERF_TYPE_RAW, config=0xc3", None),
        ("type=PERF_TYPE_HARDWARE, config=0x8<<32|PERF_COUNT_HW_INSTRUCTIONS", None),
        ("type=PERF_TYPE_HW_CACHE, config=0x1<<16|0<<8|PERF_COUNT_HW_CACHE_L1D", None),
        ("type=PERF_TYPE_HARDWARE, config=0x8", "cpu/branches/ stands in for stalled-cycles-back"),
        ("type=PERF_TYPE_TRACEPOINT, config=300", "software/dummy/ stands in for a tracepoint"),
        ("type=0xc /* PERF_TYPE_??? */, config=0x2", "stands in for an event of PMU type 12"),
    ],
)
def test_an_event_that_the_machine_lacks_has_a_stand_in(attr, stand_in):
    result = replay([opened(3, attr=attr), read(3)])

    assert caused(result, "event.read") == {1: 1}
    assert noted(result, "assumed", stand_in or "stands in") == bool(stand_in)


def test_a_group_too_big_for_the_machine_keeps_its_members():
    members = [opened(fd, attr=BRANCHES, group=3) for fd in range(4, 9)]
    result = replay([opened(3, attr=BRANCHES), *members, ioctl(3, "RESET", "PERF_IOC_FLAG_GROUP")])

    assert caused(result, "event.reset") == {1: 6}
    assert noted(result, "assumed", "software/dummy/ stands in for branches") == 2


def test_a_machine_of_plain_pmus_takes_any_event(tmp_path):
    (machine := tmp_path / "plain.json").write_text('{"cores": 2}')
    result = replay([opened(3), opened(4, attr=BRANCHES), read(3), read(4)], machine=machine)

    assert caused(result, "event.read") == {1: 2}


def test_a_named_pmu_type_brings_its_read_capability():
    result = replay([pin(1), opened(3, 0, attr="type=0xc, config=0x2"), read(3)], "--pmu=12=power")

    assert caused(result, "event.read", "avoided") == {0: 1}


def test_a_sampling_clock_interrupts_at_its_frequency():
    """Linux turns it into a period at once, so a later change gives a period too."""
    start = opened(3, more="sample_freq=100, freq=1, ")
    result = replay(
        [
            f"1700000000.0 {start}",
            f"1700000001.0 {ioctl(3, 'PERIOD', '[100000000]')}",
            f"1700000002.0 {close(3)}",
        ]
    )

    assert caused(result, "overflow", "overflows") == {1: 110}


@pytest.mark.parametrize("home", [0, 1])
def test_scaling_a_pinned_reader_calls_every_other_cpu(home):
    log = [pin(home), opened(3, 0), opened(4, 1), read(3), read(4)]
    result = replay(log, "--scale-to", "cloud-guest")

    assert caused(result, "event.read") == {cpu: 1 for cpu in range(32) if cpu != home}


def test_scaling_to_a_machine_whose_cpu_0_is_offline(tmp_path):
    (tmp_path / "lscpu.txt").write_text("# CPU,Core,Socket\n1,0,0\n2,1,0\n5,2,0\n")
    log = [pin(0), opened(3, 0), opened(4, 1), read(3), read(4)]

    result = replay(log, "--scale-to", tmp_path / "lscpu.txt")

    assert caused(result, "event.read") == {2: 1, 5: 1}


def test_scaling_a_moving_reader_visits_every_cpu_and_calls_none():
    opens = [pin(0), opened(3, 0), pin(1), opened(4, 1), opened(5, 1, group=4)]
    opens.insert(2, opened(6, 0, group=3))
    result = replay([*opens, pin(0), read(3), pin(1), read(4)], "--scale-to", "cloud-guest")

    assert result["calls"] == {"event.open": 64, "event.read": 32}
    assert result["total"]["xcalls"] == 0
    assert caused(result, "task.visit", "migrations") == {0: 1, **dict.fromkeys(range(1, 32), 2)}
    assert noted(result, "assumed", "stands alone") == 0


def test_scaling_a_thread_for_each_cpu_moves_each_only_once():
    log = [*by(7, pin(0), opened(3, 0)), *by(8, pin(1), opened(4, 1))]
    result = replay([*log, *[*by(7, read(3)), *by(8, read(4))] * 5], "--scale-to", "cloud-guest")

    assert result["calls"]["event.read"] == 5 * 32
    assert (result["total"]["xcalls"], result["ledger"]["total"]["migrations"]) == (0, 31)


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (opened(3, 64), [], "-:1: the log uses CPU 64, and this machine has only 0-63"),
        (f"1700000000.0 {opened(3)}\n17000000000.0 {read(3)}", [], "-:2: this line's time is"),
        (pin(70), [], "-:1: the log uses CPU 70"),
        (opened(3), ["--caller", "64"], "--caller: CPU 64 is not online"),
        (opened(3), ["--pmu", "12=powr"], "did you mean 'power'"),
        (opened(3), ["--pmu", "power"], "12=power"),
        (opened(3, -1, pid=0), ["--scale-to", "amd-server"], "nothing to repeat"),
    ],
)
def test_bad_input_names_its_cause(line, options, message):
    result = perfd("replay", "-", "--machine", "intel-server", *options, stdin=line)

    assert result.exit_code == 2
    assert message in result.stderr


def test_verbose_gives_the_whole_answer_and_the_files_are_written(tmp_path):
    (log := tmp_path / "<b>agent.log").write_text(f"{opened(3)}\n{ioctl(3, 'ID', '[5]')}\n")
    page, trace = tmp_path / "page.html", tmp_path / "trace.pftrace"
    result = perfd(
        "replay", log, "--machine", "intel-server", "-v", "--report", page, "--trace", trace
    )

    text = " ".join(result.stdout.split())
    assert "<b>agent.log on 64 CPUs" in text and "[core_only]" in text
    assert "1 perf call made 1 cross-call to 1 CPU, with 1 IPI." in text
    assert "PERF_EVENT_IOC_ID, which is not modelled" in text
    assert "CPUs 0-63 are busy" in text
    assert "&lt;b&gt;agent.log" in page.read_text()
    assert b"event.open" in trace.read_bytes()

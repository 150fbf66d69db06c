"""A program's phases, verdict and budget. `replay` and `exec` share them, so logs will do."""

import json
from collections import Counter

import pytest

from perfd.cost.setting import Options, load_setting
from perfd.workloads.program.phases import steady_state
from perfd.workloads.program.tape import Recorder
from tests.programs.logs import CLOCK, close, ioctl, opened, pin, read
from tests.support import perfd

HARDWARE = "type=PERF_TYPE_HARDWARE, size=PERF_ATTR_SIZE_VER7, config=PERF_COUNT_HW_"
#: One more than fit beside the watchdog.
SIX = (
    *("CPU_CYCLES", "INSTRUCTIONS", "CACHE_REFERENCES", "CACHE_MISSES"),
    *("BRANCH_INSTRUCTIONS", "BRANCH_MISSES"),
)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    path = tmp_path_factory.mktemp("machine") / "small.yaml"
    path.write_text("preset: zen3\npackages: 1\ncores: 4\nthreads: 1\n")
    return str(path)


@pytest.fixture
def run(machine):
    def running(timed, *options, budget=None):
        """`timed` has (seconds, lines). CPU 2 is isolated."""
        log = "".join(
            f"{1.7e9 + at:.6f} {line}\n"
            for at, lines in sorted(timed, key=lambda pair: pair[0])
            for line in lines
        )
        gate = () if budget is None else ("--budget", str(budget))
        return perfd(
            "replay", "-", "--machine", machine, "--isolated", "2", *gate, *options, stdin=log
        )

    return running


@pytest.fixture
def answer(run):
    return lambda *given, **named: json.loads(run(*given, "--json", **named).stdout)


def on_isolated(phase, figure=None):
    """Cause → its count on CPU 2, or another key of its entry."""
    return {
        each["cause"]: each[figure] if figure else each["figures"]["disturbances"]
        for each in phase["entries"]
        if each["cpu"] == 2 and each["figures"]["disturbances"] and each["cause"] != "watchdog"
    }


def rates(result):
    return pytest.approx(on_isolated(result["steady"], "per_second"), rel=0.005)


def hardware(fd=3, name="CPU_CYCLES", more="", cpu=2, **given):
    return opened(fd, cpu, attr=HARDWARE + name, more=more, **given)


def six(cpus=(2,)):
    """The opens, the reads and the closes."""
    events = list(enumerate(((name, cpu) for cpu in cpus for name in SIX), 3))
    return (
        [hardware(fd, name, cpu=cpu) for fd, (name, cpu) in events],
        [read(fd) for fd, _ in events],
        [close(fd) for fd, _ in events],
    )


def every(interval, count, *lines):
    return [(interval * (n + 1), lines) for n in range(count)]


def test_a_last_reading_belongs_to_shutdown_and_only_rotation_is_steady(answer):
    opens, reads, closes = six()

    result = answer([(0, opens), (1, [*reads, *closes])])

    assert on_isolated(result["start_up"]) == {"event.open": 6}
    assert rates(result) == {"rotation": 250}
    assert on_isolated(result["shutdown"]) == {"event.read": 5, "event.close": 6}


def test_the_move_before_the_last_calls_belongs_to_shutdown(answer):
    result = answer([(0, [hardware()]), (1, [pin(2)]), (1.2, [ioctl(3, "DISABLE"), close(3)])])

    assert rates(result) == {}
    assert on_isolated(result["shutdown"])["task.visit"] >= 1


def test_the_phases_add_up_to_the_ledger(answer):
    opens, reads, closes = six(range(4))
    result = answer([(0, opens), *every(0.3, 5, *reads), (1.7, closes)])

    parts = [result[key] for key in ("start_up", "steady", "shutdown")]
    assert sum((Counter(each["counts"]) for each in parts), Counter()) == +Counter(
        result["ledger"]["total"]
    )
    assert sum(each["span_ns"] for each in parts) == result["ledger"]["now"]


@pytest.mark.parametrize("interval", [0.01, 1, 15])
@pytest.mark.parametrize("tail", [None, 0.001, 0.5, 0.99])
def test_the_rate_of_reading_is_the_same_wherever_the_run_ends(answer, interval, tail):
    count = 400 if interval < 0.1 else 4
    ending = [] if tail is None else [(interval * (count + tail), [close(3)])]

    result = answer([(0, [hardware()]), *every(interval, count, read(3)), *ending])

    assert rates(result) == {"event.read": 1 / interval}


def test_an_early_first_scrape_does_not_raise_the_rate(answer):
    result = answer([(0, [hardware()]), *((at, [read(3)]) for at in (0.5, 15.5, 30.5))])

    assert rates(result) == {"event.read": 1 / 15}


def test_scrapes_that_stop_coming_are_spread_over_the_run(answer):
    result = answer([(0, [hardware()]), (0.5, [read(3)]), (10, [close(3)])])

    assert rates(result) == {"event.read": 0.1}


def test_a_busy_reader_that_starts_late_is_not_taken_to_be_shutting_down(answer):
    reads = [(1 + n / 100, [read(3)]) for n in range(100)]

    assert rates(answer([(0, [hardware()]), *reads, (2, [close(3)])])).expected["event.read"] >= 50


@pytest.mark.parametrize("end", [121, 150, 180])
def test_reopening_is_steady_even_with_no_reads(answer, end):
    result = answer([(0, [hardware()]), *every(60, 2, close(3), hardware()), (end, [close(3)])])

    assert rates(result) == {"event.open": 1 / 60, "event.close": 1 / 60}
    assert result["verdict"]["cures"][0]["name"] == "keep_open"
    assert result["verdict"]["cures"][0]["worst_cpu_per_second"] == 0


@pytest.mark.parametrize(("interval", "count"), [(1, 10), (0.5, 100), (0.04, 1000)])
def test_opening_that_goes_on_is_steady(answer, interval, count):
    timed = [(n * interval, [opened(3 + n, 2)]) for n in range(count)]

    result = answer([*timed, (count * interval, [close(3)])])

    assert rates(result).expected["event.open"] == pytest.approx(1 / interval, rel=0.02)


def test_opening_and_closing_without_a_pause_is_steady(answer):
    result = answer(every(0.01, 300, hardware(), close(3)))

    assert on_isolated(result["steady"], "per_second") == pytest.approx(
        {"event.open": 100, "event.close": 100}, rel=0.01
    )


def test_counting_now_and_then_is_steady(answer):
    result = answer(every(1, 6, hardware(), read(3), close(3)))

    assert rates(result) == {"event.open": 1, "event.read": 1, "event.close": 1}


@pytest.mark.parametrize("then", [[], [(3.1, [hardware(4, cpu=0)]), (3.6, [close(4)])]])
def test_switching_an_event_on_and_off_without_a_pause_is_steady(answer, then):
    switches = [(n / 50, [ioctl(3, "DISABLE" if n % 2 else "ENABLE")]) for n in range(1, 151)]

    result = answer([(0, [hardware()]), *switches, *then], budget=10)

    assert 40 < result["steady"]["worst_cpu_per_second"] < 51 and result["over_budget"]


def test_a_thread_whose_wakeups_are_counted_may_pass(answer):
    result = answer([(0, [pin(2), hardware()]), *every(0.2, 20, read(3))], budget=40)

    # The gate also tries nohz_full at 1000 Hz, where each wakeup is seven interrupts.
    assert rates(result) == {"task.visit": 5} and not result["over_budget"]


@pytest.mark.parametrize(("sent", "is_lower_bound"), [("7, 3", True), ("7", False)])
def test_an_event_that_is_sent_over_a_socket_makes_a_lower_bound(answer, sent, is_lower_bound):
    rights = f"{{cmsg_len=20, cmsg_level=SOL_SOCKET, cmsg_type=SCM_RIGHTS, cmsg_data=[{sent}]}}"
    sendmsg = f"sendmsg(5, {{msg_name=NULL, msg_control=[{rights}], msg_flags=0}}, 0) = 1"

    result = answer([(0, [hardware(), sendmsg]), *every(0.2, 5, read(3))])

    assert result["lower_bound"] == is_lower_bound


def test_a_stall_ends_neither_start_up_nor_shutdown(answer):
    first, second = hardware(3), hardware(4, "INSTRUCTIONS")

    result = answer([(0, [first]), (0.2, [second]), (2, [close(3)]), (2.2, [close(4)])])

    assert rates(result) == {}
    assert on_isolated(result["start_up"]) == {"event.open": 2}
    assert on_isolated(result["shutdown"]) == {"event.close": 2}


def test_a_wait_before_counting_does_not_thin_the_rate(answer):
    opens = [hardware(fd, name, "disabled=1, ") for fd, name in enumerate(SIX, 3)]
    enables = [ioctl(fd, "ENABLE") for fd in range(3, 9)]

    assert rates(answer([(0, opens), (9, enables), (10, six()[2])])) == {"rotation": 250}


def test_a_member_that_outlives_its_leader_is_still_at_work(answer):
    opens = [opened(3, 2), opened(4, 2, group=3)]
    later = [(2 + at, lines) for at, lines in every(1, 20, read(4))]

    result = answer([(0, opens), (1, [read(3)]), (2, [close(3)]), *later])

    assert on_isolated(result["steady"]) == {"event.read": 21, "event.close": 1}
    assert "never_read" not in {note["code"] for note in result["notes"]}


@pytest.mark.parametrize("end", [close, lambda fd: ioctl(fd, "DISABLE")], ids=["close", "disable"])
@pytest.mark.parametrize("work", [read(3), ioctl(3, "RESET")], ids=["read", "reset"])
def test_dropping_events_now_and_then_does_not_make_the_work_between_shutdown(answer, end, work):
    others = range(4, 12)
    opens = [opened(3, 2), *(opened(fd, 0) for fd in others)]
    working = [(2 + at, lines) for at, lines in every(0.01, 400, work)]

    result = answer([(0, opens), *working, *((fd / 2, [end(fd)]) for fd in others)], budget=10)

    assert sum(on_isolated(result["steady"]).values()) == 400 and result["over_budget"]


@pytest.mark.parametrize("rounds", [2, 3])
def test_only_the_last_round_of_reads_among_closes_can_be_shutdown(answer, rounds):
    watched, others = range(3, 23), range(30, 38)
    opens = [*(opened(fd, 2) for fd in watched), *(opened(fd, 0) for fd in others)]
    reads = [(3.1 + second, [read(fd) for fd in watched]) for second in range(rounds)]
    closes = [(3 + 0.4 * place, [close(fd)]) for place, fd in enumerate(others)]

    result = answer([(0, opens), (1, [read(30)]), (2, [read(30)]), *reads, *closes], budget=2)

    assert on_isolated(result["steady"])["event.read"] == 40 and result["over_budget"]


def test_a_program_that_is_stopped_while_it_counts_was_not_shutting_down(machine):
    recorder = Recorder("agent", load_setting(machine, Options()).build())
    for name in "abc":
        recorder.call("event.open", name=name, event="cpu-clock", cpu=2)
    recorder.call("clock.advance", ns=2 * 10**9)
    recorder.call("event.close", name="a")
    recorder.call("clock.advance", ns=10**8)

    recorder.stop(only_in_a_pause=False)

    assert steady_state(recorder.run) == (0, 21 * 10**8 + 1)


@pytest.mark.parametrize("also", [ioctl(3, "ENABLE"), opened(4, 0)], ids=["enabling", "opening"])
def test_work_is_not_start_up_because_setting_up_goes_on_beside_it(answer, also):
    result = answer([(0, [opened(3, 2)]), *every(0.02, 60, also, read(3)), (2, [close(3)])])

    assert on_isolated(result["steady"])["event.read"] >= 50


def test_closing_one_event_is_not_shutdown(answer):
    opens = [hardware(3), hardware(4, "INSTRUCTIONS")]

    result = answer([(0, opens), (0.5, [close(4)]), *every(1, 9, read(3)), (9.5, [close(3)])])

    assert on_isolated(result["steady"]) == {"event.close": 1, "event.read": 9}


def test_a_profiler_is_cured_by_fewer_samples(answer):
    sampling = hardware(more="sample_freq=1000, freq=1, ")

    verdict = answer([(0, [sampling]), (2, [close(3)])], "--nohz-full", "none", budget=200)
    verdict = verdict["verdict"]

    assert verdict["cause"]["cause"] == "overflow"
    cure = verdict["cures"][0]
    assert (cure["action"], cure["within_budget"]) == ("Sample less often (cycles/freq=100/)", True)
    assert cure["worst_cpu_per_second"] == pytest.approx(100, rel=0.02)


def test_each_cure_for_rotation_gives_what_it_promises(answer):
    opens, reads, closes = six(range(4))

    def log(is_kept=lambda n: True):
        def kept(lines):
            return [line for n, line in enumerate(lines) if is_kept(n)]

        return [(0, kept(opens)), *every(1, 4, *kept(reads)), (4.5, kept(closes))]

    cures = {each["name"]: each for each in answer(log(), budget=10)["verdict"]["cures"]}
    really = {
        "fit": answer(log(lambda n: n % 6 != 5)),
        "mask": answer(log(lambda n: n // 6 != 2)),
        "watchdog_off": answer(log(), "--no-nmi-watchdog"),
    }

    assert cures["fit"]["gives_up"] == "branch-misses"
    for name, result in really.items():
        for key in ("per_second", "worst_cpu_per_second"):
            assert cures[name][key] == pytest.approx(result["steady"][key], rel=0.01)


def test_a_cure_that_drops_one_of_two_like_events_does_not_claim_to_lose_both(answer):
    opens = [hardware(fd, name) for fd, name in enumerate([*SIX, "CPU_CYCLES"], 3)]

    verdict = answer([(0, opens), (1, [close(3)])])["verdict"]

    lost = {each["name"]: each["gives_up"] for each in verdict["cures"]}["fit"]
    assert lost == "branch-misses, a duplicate of cycles"


def test_reading_is_cured_by_groups_or_a_longer_interval(answer):
    opens, reads, _ = six()

    verdict = answer([(0, opens[:4]), *every(0.1, 10, *reads[:4])])["verdict"]

    left = {each["name"]: each["worst_cpu_per_second"] for each in verdict["cures"]}
    assert left == pytest.approx({"mask": 0, "longer_interval": 4, "grouped": 10})


def test_one_event_is_not_told_to_join_a_group(answer):
    verdict = answer([(0, [hardware()]), *every(0.1, 10, read(3))])["verdict"]

    assert {each["name"] for each in verdict["cures"]} == {"mask", "longer_interval"}


def test_a_tasks_events_are_cured_too(answer):
    opens = [hardware(fd, name, cpu=-1, pid=99) for fd, name in enumerate(SIX, 3)]

    verdict = answer([(0, opens), (1, six()[2])], "--target", "2")["verdict"]

    assert {each["name"]: each["worst_cpu_per_second"] for each in verdict["cures"]}["fit"] == 0


def test_others_events_take_counters_but_their_samples_are_their_own(answer):
    opens, _, closes = six()
    log = [(0, opens[:5]), (1, closes[:5])]

    assert rates(answer(log)) == {}
    assert rates(answer(log, "--already", "cycles/freq=1000/")) == {"rotation": 250}


def test_a_period_that_is_longer_than_the_run_still_counts(answer):
    slow = opened(3, 2, attr=CLOCK, more="sample_period=10000000000, ")

    result = answer([(0, [slow]), (1, [close(3)])], budget=0.05)

    assert (result["gate"]["verdict"], result["steady"]["worst_cpu_per_second"]) == ("over", 0.1)


def test_many_cpus_that_differ_a_little_break_the_budget_in_one_sentence():
    opens = [(0, [opened(3 + cpu, cpu) for cpu in range(8)])]
    reads = [
        (n, [read(3 + cpu) for cpu in range(8)] + [read(3 + cpu) for cpu in range(n, 8)])
        for n in range(1, 8)
    ]
    log = "".join(f"{1.7e9 + at} {line}\n" for at, lines in opens + reads for line in lines)

    gate = ("--machine", "kvm-guest", "--isolated", "1-7", "--budget", "0", "--json")
    result = json.loads(perfd("replay", "-", *gate, stdin=log).stdout)

    assert "CPUs 1-7" in result["over_budget"][0]


@pytest.mark.parametrize(
    "broken", [opened(4, 2)[:90], "<... perf_event_open resumed>) = 4"], ids=["end", "start"]
)
def test_a_log_that_lost_part_of_an_open_passes_no_budget(answer, broken):
    reads = [(n, [read(3), read(4)]) for n in range(1, 5)]

    result = answer([(0, [opened(3, 0), broken]), *reads], budget=0)

    assert result["lower_bound"] and result["over_budget"]

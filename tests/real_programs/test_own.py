"""A task's counts, samples and signals are its own."""

import fcntl
import json
import re
import subprocess
from pathlib import Path

import pytest

from perfd.programs.live.clock import can_be_kept
from tests.filtered import DOCKER
from tests.support import host_lacks, missing, tool

NO_EVENTS = ("perf_event_open=EACCES",)
NO_NOHZ = ("--nohz-full", "none")


def build(user, name, *flags):
    source, program = Path(__file__).with_name(f"{name}.c"), user.folder / name
    options = ("-O1", "-fno-omit-frame-pointer", "-o", program)
    subprocess.run([tool("gcc"), *options, source, *flags], check=True)
    return program


@pytest.fixture
def own(user):
    return build(user, "own")


@pytest.fixture
def may_sample(user, own):
    """These tests take turns, since all of a user's rings share one limit on locked memory."""
    with Path(__file__).open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if user.run(own, "sampled", status=None).returncode:
            host_lacks("samples for a user who is not root")
        yield


@pytest.fixture
def kept_clock():
    if not can_be_kept():
        host_lacks("ptrace, pidfd_getfd or /proc/PID/schedstat")


def test_perf_report_finds_where_the_time_went(user, own, may_sample):
    perf = tool("perf")
    user.exec("skylake-x", perf, "record", "-o", "data", "-e", "cycles:u", own, "split")

    report = user.run(perf, "report", "-i", "data", "--stdio", "--sort", "comm,symbol").stdout

    shares = {name: float(n) for n, name in re.findall(r"([\d.]+)% +own +\[.\] (\w+)", report)}
    # Of 4,000 samples, 5 points are 7 standard deviations.
    assert shares["three_quarters"] == pytest.approx(75, abs=5)
    assert shares["one_quarter"] == pytest.approx(25, abs=5)


def test_a_child_s_samples_have_call_chains_and_its_life_is_recorded(user, own, may_sample):
    perf = tool("perf")
    record = (perf, "record", "-o", "data", "-g", "-F", "200")
    user.exec("skylake-x", *record, "sh", "-c", f"{own} busy; true")

    script = user.run(
        perf, "script", "-i", "data", "--show-task-events", "-F", "comm,ip,sym"
    ).stdout

    assert re.search(r" main\n[\t ]+[0-9a-f]+ ", script), "main has a caller"
    assert all(f"PERF_RECORD_{kind}" in script for kind in ("FORK", "COMM exec: own", "EXIT"))


def test_a_frequency_is_found_from_short_periods(user, own, may_sample):
    perf = tool("perf")
    record = (perf, "record", "-o", "data", "--per-thread", "-F", "100", "-e", "cycles:u")
    user.exec("skylake-x", *record, own, "busy")

    first, *_, last = map(
        int, user.run(perf, "script", "-i", "data", "-F", "period").stdout.split()
    )

    assert last == pytest.approx(8 * first, rel=0.01)


def test_a_cpu_s_event_samples_the_program_where_it_runs(user, own, may_sample):
    perf = tool("perf")
    record = (perf, "record", "-o", "data", "-a", "-F", "500")
    user.exec("kvm-guest", *record, tool("taskset"), "-c", "9", own, "busy")

    script = user.run(perf, "script", "-i", "data", "-F", "comm,cpu,ip,sym").stdout

    places = re.findall(r"own +\[(\d+)\] +[0-9a-f]+ (?:main|busy)\n", script)
    assert len(places) > 250 and set(places) == {"009"}


@pytest.mark.parametrize("denied", [(), DOCKER])
def test_a_sleep_retires_little(user, own, kept_clock, denied):
    def instructions(*command):
        # Loading a locale would be most of what `sleep` does.
        stat = ("env", "LC_ALL=C", tool("perf"), "stat", "-x;", "-e", "instructions")
        ran = user.exec("skylake-x", *stat, *command, denied=denied)
        return int(re.search(r"(\d+);;instructions", ran.stderr)[1])

    busy = instructions(own, "busy")

    assert busy > 2.9e9 and 0 < instructions("sleep", "1") < busy / 50


def test_a_thread_that_is_ahead_of_the_clock_is_counted_by_the_clock(user, kept_clock):
    script = "while :; do :; done & perf stat -x, -e task-clock -p $! sleep 0.3; kill $!"
    tool("perf")

    ran = user.exec("skylake-x", "sh", "-c", script)

    assert float(re.search(r"([\d.]+),msec", ran.stderr)[1]) > 150


def test_a_thread_that_is_ahead_of_the_clock_is_sampled(user, may_sample, kept_clock):
    record = f"{tool('perf')} record -o data -F 1000 -p $! sleep 0.3"

    ran = user.exec("skylake-x", "sh", "-c", f"while :; do :; done & {record}; kill $!")

    assert int(re.search(r"(\d+) samples", ran.stderr)[1]) > 100


def test_counts_follow_the_threads_and_not_the_traps(user, own, kept_clock):
    printed = map(int, user.exec("skylake-x", own, "counts").stdout.split())
    faults, of_traps, of_sleeps, before_ns, cycles, enabled_ns, running_ns = printed

    assert 400 <= faults < 450
    # A trap is taken for a sleep only if the thread begins to wait after perfd has looked.
    assert of_traps < 1000 and 300 <= of_sleeps <= 900
    assert enabled_ns == running_ns == cycles / 2
    assert enabled_ns - before_ns >= 100e6, "all of a child that a signal ended"


def test_each_sleep_has_a_record_of_its_start_and_one_of_its_end(user, own, kept_clock):
    records = user.exec("skylake-x", own, "switches").stdout

    assert re.fullmatch("(o[iI])+", records) and records.count("oI") == 3


def test_a_sample_has_the_machine_s_time_id_cpu_and_period(user, own, may_sample):
    user.exec("skylake-x", own, "fields")


def test_samples_come_a_period_apart(user, own, may_sample, kept_clock):
    assert int(user.exec("skylake-x", own, "evenly_spaced").stdout) < 300


def test_an_event_is_sampled_only_for_its_share_of_a_counter(user, own, may_sample, kept_clock):
    ran = user.exec("skylake-x", "sh", "-c", f"{own} taking_turns; {own} starved")

    samples, periods, starved_samples, starved_periods = map(int, ran.stdout.split())
    # With a counter of its own it would have three times as many. A share takes 50 ms to learn.
    assert periods / 3 < samples < periods * 1.6
    assert starved_periods == 0 and starved_samples < periods / 2


def test_events_that_take_turns_have_no_more_counters_than_there_are(user, own, kept_clock):
    counters = map(float, user.exec("skylake-x", own, "shares").stdout.split())

    # The host may stall a thread between two of its calls.
    assert sum(each == pytest.approx(4, abs=0.05) for each in counters) >= 16


@pytest.mark.parametrize("check", ["refreshed_again", "a_signal_a_period", "in_step"])
def test_a_count_agrees_with_its_signals_and_its_clock(user, own, may_sample, kept_clock, check):
    if user.run(own, "breakpoints", status=None).returncode:
        host_lacks("breakpoints")

    user.exec("skylake-x", own, check)


def test_a_second_spent_watching_the_clock_counts_under_a_budget_too(user, kept_clock):
    spin = "import time\nend = time.time() + 1\nwhile time.time() < end: pass"
    stat = (tool("perf"), "stat", "-x,", "-e", "task-clock", user.python, "-c", spin)

    ran = user.exec("skylake-x", *stat, flags=("--isolated", "8-15"))

    assert float(re.search(r"([\d.]+),msec", ran.stderr)[1]) > 900


def test_a_group_s_counts_grow_by_a_period_from_sample_to_sample(user, own, may_sample):
    user.exec("skylake-x", own, "sampled_group")


@pytest.mark.parametrize(
    "check",
    [
        "breakpoints",
        "rings",
        "overflows",
        "all_at_once",
        "traced",
        "watermark",
        "closed",
        "late_members",
        "burst",
        "elsewhere",
        "sampled_counts",
        "limits",
        "resets",
        "hangs_up",
        "output_at_open",
        "watched_before_mapped",
        "copied_while_mapped",
        "loses_its_ring",
        "whole_rings",
        "half_full",
        "inherited_slots",
        "own_faults",
        "signals_by_cpu",
        "enabled_once",
        "attached",
    ],
)
def test_it_is_as_on_the_real_kernel(user, own, may_sample, kept_clock, check):
    if user.run(own, check, status=None).returncode:
        host_lacks(f"a kernel that passes `own {check}`")

    user.exec("skylake-x", own, check)


def test_papi_s_overflow_handler_is_called(user, may_sample, kept_clock):
    if not Path("/usr/include/papi.h").exists():
        missing("libpapi-dev")

    user.exec("skylake-x", build(user, "papi_overflow", "-lpapi"))


def judged(user, budget, *program, flags=(), denied=()):
    flags = (*flags, "--isolated", "8-31", "--budget", budget, "--json", "out")
    ran = user.exec("kvm-guest", *program, flags=flags, status=None, denied=denied)
    answer = json.loads((user.folder / "out").read_text())
    assert ran.returncode == (answer["gate"]["verdict"] != "pass"), ran.stderr
    return answer


@pytest.mark.parametrize(("budget", "verdict"), [(500, "cannot_tell"), (2000, "pass")])
def test_a_host_that_denies_events_gives_no_samples_and_the_same_verdict(
    user, may_sample, kept_clock, budget, verdict
):
    record = (tool("perf"), "record", "-o", "data", "-F", "1000", "sleep", "1")

    allowed, denied = (judged(user, budget, *record, denied=d) for d in ((), NO_EVENTS))

    codes = [{note["code"] for note in each["notes"]} for each in (denied, allowed)]
    assert "no_samples" in codes[0] - codes[1]
    assert denied["gate"]["verdict"] == allowed["gate"]["verdict"] == verdict
    assert denied["calls"] == allowed["calls"]


@pytest.mark.parametrize(
    ("name", "denied"),
    [
        ("woken", ()),
        ("woken", NO_EVENTS),
        ("woken_by_a_cpu", ()),
        ("woken_by_the_kernel", ()),
        ("woken_by_a_spin", ()),
    ],
)
def test_calls_that_a_ring_s_wakeups_prompt_are_seen_on_any_host(
    user, own, may_sample, kept_clock, name, denied
):
    answer = judged(user, 20, own, name, denied=denied)

    assert answer["gate"]["verdict"] == "over"
    # 1.5 s fills 150 wakeups. A host may throttle its samples.
    assert answer["calls"]["event.read"] > 50


@pytest.mark.parametrize(
    ("name", "denied", "opens"),
    [
        ("per_sample", (), 300),
        ("per_sample", NO_EVENTS, 300),
        ("per_kernel_sample", (), 300),
        ("per_cpu_sample", (), 300),
        ("per_refreshed_sample", (), 150),
        ("per_endless_sample", (), 300),
        ("per_fork", NO_EVENTS, 150),
        ("per_thread_s_fork", NO_EVENTS, 150),
        ("per_exit", NO_EVENTS, 150),
        ("per_comm", NO_EVENTS, 150),
        ("per_mmap", NO_EVENTS, 450),
    ],
)
def test_calls_for_each_record_are_seen_on_any_host(
    user, own, may_sample, kept_clock, name, denied, opens
):
    answer = judged(user, 20, own, name, flags=NO_NOHZ, denied=denied)

    assert answer["gate"]["verdict"] == "over"
    assert opens / 2 < answer["calls"]["event.open"] < opens * 2


@pytest.mark.parametrize("denied", [(), NO_EVENTS])
@pytest.mark.parametrize(
    "name", ["per_other_s_fork", "per_signalled_fork", "per_namespace", "rarely_woken"]
)
def test_calls_for_what_would_not_come_in_the_run_do_not_pass(user, own, kept_clock, name, denied):
    answer = judged(user, 10_000, own, name, flags=NO_NOHZ, denied=denied)

    assert "unseen_calls" in answer["gate"]["codes"]


@pytest.mark.parametrize("denied", [(), NO_EVENTS])
def test_more_wakeups_than_come_here_stop_a_pass(user, own, kept_clock, denied):
    answer = judged(user, 20, own, "often_woken", flags=NO_NOHZ, denied=denied)

    assert answer["gate"]["codes"] == ["unseen_calls"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("child_s_faults", "assumed_rate"),
        ("child_s_faults first", "assumed_rate"),
        ("heir_s_faults", "assumed_rate"),
        ("heir_s_misses", "assumed_rate"),
        ("misses_for_a_while", "assumed_rate"),
        ("child_s_switches", "assumed_rate"),
        ("child_s_forks", "assumed_rate"),
        ("child_s_namespaces", "assumed_rate"),
        ("child_s_hits", "unserved"),
    ],
)
def test_what_follows_its_own_work_on_an_isolated_cpu_stops_a_pass(user, own, arguments, code):
    answer = judged(user, 50, own, *arguments.split(), flags=(*NO_NOHZ, "--target", "9"))

    assert code in answer["gate"]["codes"]


@pytest.mark.parametrize("order", [(), ("first",)])
def test_a_counted_child_is_its_target_s_workload_whenever_it_came(user, own, kept_clock, order):
    flags = ("--target", "9", "--nohz-full", "8-31", "--accept", "never_read")

    assert judged(user, 20, own, "child_s_cycles", *order, flags=flags)["gate"]["verdict"] == "pass"


def test_samples_whose_number_is_unknown_stop_a_pass(user, own, kept_clock):
    assert judged(user, 20, own, "per_hit", denied=NO_EVENTS)["gate"]["codes"] == ["unseen_calls"]


@pytest.mark.parametrize("denied", [(), NO_EVENTS])
@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("samples", ["unseen_calls"]),
        ("forks", ["unseen_calls"]),
        ("a_brief_ring", ["unseen_calls"]),
        ("nothing", []),
    ],
)
def test_calls_that_may_depend_on_a_ring_s_records_do_not_pass(
    user, own, may_sample, kept_clock, kind, codes, denied
):
    answer = judged(user, 20, own, f"reads_beside_{kind}", flags=NO_NOHZ, denied=denied)

    assert answer["gate"]["codes"] == codes


def test_a_trace_that_stays_empty_stops_a_pass(user, own):
    flags = ("--isolated", "8-31", "--budget", "20")

    assert "[unseen_calls]" in user.exec("skylake-x", own, "traces", flags=flags, status=1).stderr


def test_with_no_isolated_cpus_no_blank_comes_and_the_answer_is_a_lower_bound(user, own):
    user.exec("kvm-guest", own, "per_cpu_sample", flags=("--json", "out"))

    answer = json.loads((user.folder / "out").read_text())
    assert answer["calls"]["event.open"] == 1 and answer["lower_bound"]


def test_perf_reads_blank_samples_and_the_records_that_came_from_proc(user, own, kept_clock):
    perf = tool("perf")
    record = (perf, "record", "-o", "data", "-F", "200", "-d", "-R", "--call-graph", "dwarf")
    judged(user, 20, *record, "sh", "-c", f"{own} busy; true", denied=NO_EVENTS)

    shown = ("--show-task-events", "--show-mmap-events", "-G", "-F", "comm,period,ip")
    script = user.run(perf, "script", "-i", "data", *shown).stdout

    assert len(re.findall(r" own +12500000 +0\n", script)) == pytest.approx(200, rel=0.2)
    assert re.search(rf"PERF_RECORD_MMAP2 .*: r-xp {own}\n", script)
    assert all(f"PERF_RECORD_{kind}" in script for kind in ("FORK", "COMM exec: own", "EXIT"))


def test_a_recording_of_a_task_s_switches_passes(user, kept_clock):
    record = (tool("perf"), "record", "-o", "data", "-e", "sched:sched_switch", "sleep", "1")

    assert judged(user, 20, *record)["gate"]["verdict"] == "pass"


@pytest.mark.parametrize(("denied", "codes"), [((), []), (NO_EVENTS, ["unseen_calls"])])
def test_another_program_s_forks_stop_a_pass_where_they_cannot_be_seen(
    user, may_sample, kept_clock, denied, codes
):
    record = (tool("perf"), "record", "--no-bpf-event", "-o", "data")
    with user.start("sh", "-c", "while sleep 0.05; do :; done") as other:
        try:
            command, flags = (*record, "-p", other.pid, "sleep", "1"), (*NO_NOHZ, "--target", "3")
            answer = judged(user, 20, *command, flags=flags, denied=denied)
        finally:
            other.kill()

    assert answer["gate"]["codes"] == codes


def test_a_thread_s_real_samples_bring_no_blanks_to_another_s_cpu(
    user, own, may_sample, kept_clock
):
    perf, pinned = tool("perf"), f"{tool('taskset')} -c"
    script = f"{pinned} 2 {own} busy & {pinned} 3 {own} busy; wait"
    judged(user, 20, perf, "record", "-o", "data", "-F", "200", "sh", "-c", script)

    samples = user.run(perf, "script", "-i", "data", "-F", "ip").stdout.split()

    assert len(samples) == pytest.approx(400, rel=0.2)


def test_a_signal_takes_nothing_from_a_count_that_has_no_samples(user, own, kept_clock):
    user.exec("skylake-x", own, "signalled_otherwise", denied=NO_EVENTS)


@pytest.mark.parametrize("denied", [(), ("ptrace=EPERM",)])
def test_no_signal_breaks_an_allocator_s_calls(user, own, denied):
    user.exec("skylake-x", own, "frees_in_a_hail", denied=denied)


def test_a_flood_of_signals_does_not_stop_the_clock(user, own, kept_clock):
    user.exec("skylake-x", own, "flooded")


def test_each_cpu_s_event_has_a_period_of_its_own(user, own, may_sample):
    user.exec("skylake-x", own, "own_period")


@pytest.mark.parametrize(("level", "opens"), [(0, "yyy"), (1, "yyn"), (2, "ynn"), (3, "nnn")])
def test_an_unprivileged_view(user, own, level, opens):
    script = f"cat /proc/sys/kernel/perf_event_paranoid; {own} rights"

    ran = user.exec("skylake-x", "sh", "-c", script, flags=("--paranoid", level))

    assert ran.stdout.split() == [str(level), opens]

"""What a log shows of threads on isolated CPUs, BPF, crashes and its own gaps."""

import json

import pytest

from perfd.programs.noting import TEXTS_MAX, Notes
from tests.programs.logs import FORK, by, close, ioctl, opened, pin, read
from tests.support import perfd


def gate(timed, *options):
    """`timed` has (seconds, lines). A line with no pid is from pid 7."""
    log = ""
    for at, lines in sorted(timed, key=lambda pair: pair[0]):
        for line in lines:
            pid, call = line.split("  ", 1) if line[0].isdigit() else (7, line)
            log += f"{pid} {1.7e9 + at:.6f} {call}\n"
    given = ("--machine", "kvm-guest", "--isolated", "2-3", "--budget", "10", *options)
    ran = perfd("replay", "-", *given, "--json", stdin=log)
    found = json.loads(ran.stdout)["gate"]
    assert ran.exit_code == (found["verdict"] != "pass")
    return found["verdict"], found["codes"]


def reads(interval=0.2, count=10):
    return [(interval * (n + 1), [read(3)]) for n in range(count)]


@pytest.mark.parametrize(
    ("start", "interval", "options"),
    [
        ([pin(2), opened(3, 2)], 0.002, ()),
        ([pin(2, 3), opened(3, 0)], 0.2, ()),
        ([pin(2), pin(0, 1, 2), opened(3, 2)], 0.2, ()),
        ([pin(2), opened(3, -1, pid=0)], 0.2, ()),
        ([opened(3, 2)], 0.2, ("--caller", "2")),
        ([opened(3, 0), f"{FORK} = 8", *by(8, pin(2))], 0.2, ()),
        ([opened(3, 0), f"{FORK} = 8", pin(2, pid=8)], 0.2, ()),
    ],
    ids=[
        "no pause",
        "two CPUs",
        "left there",
        "counted",
        "put there",
        "silent",
        "pinned by another",
    ],
)
def test_a_thread_that_stays_on_an_isolated_cpu_passes_only_as_the_workload(
    start, interval, options
):
    log = [(0, start), *reads(interval, 400)]

    assert gate(log, *options) == ("cannot_tell", ["busy_thread"])
    assert "busy_thread" not in gate(log, *options, "--target", "2")[1]


def test_a_pinned_reader_may_pass_but_not_after_a_long_silence():
    log = [(0, [pin(2), opened(3, 2)]), *reads()]

    assert gate(log, "--nohz-full", "none") == ("pass", [])
    assert gate(log) == ("cannot_tell", ["open_assumption"])
    assert gate([*log, (5, [close(3)])], "--nohz-full", "none")[1] == ["busy_thread"]


@pytest.mark.parametrize(
    ("lines", "codes"),
    [
        (["bpf(BPF_PROG_LOAD, {prog_type=BPF_PROG_TYPE_KPROBE}, 128) = 4"], ["bpf"]),
        (["bpf(0, {map_type=0x1}, 72) = -1 EPERM (Operation not permitted)"], ["bpf"]),
        ([ioctl(3, "SET_BPF", "4")], ["bpf"]),
        (["bpf(BPF_PROG_GET_NEXT_ID, {start_id=0}, 12) = 0", "bpf(0xd, {prog_id=1}, 12) = 4"], []),
        (by(8, "+++ killed by SIGSEGV (core dumped) +++"), ["crashed"]),
        (by(8, "+++ killed by SIGKILL +++"), ["crashed"]),
        (by(8, read(3), "+++ exited with 1 +++"), ["crashed"]),
        (by(8, "+++ exited with 1 +++"), []),
        (by(8, "+++ killed by SIGPIPE +++"), []),
        (by(8, read(3), "+++ killed by SIGTERM +++"), []),
        (['<... read resumed>"", 8) = 8'], ["log_gap"]),
        (["sched_setaffinity(0, 128, 0x7ffd0000) = 0"], ["log_gap"]),
        (['write(1, "a = b", 5 <unfinished ...>', "<... write resumed>) = 5"], []),
        ([ioctl(3, "MODIFY_ATTRIBUTES", "{}")], ["not_replayed"]),
        ([opened(4, 0, attr="type=PERF_TYPE_BREAKPOINT, config=0")], ["stand_in", "unserved"]),
    ],
)
def test_what_was_not_seen_stops_a_pass_and_nothing_else_does(lines, codes):
    log = [(0, [opened(3, 0), f"{FORK} = 8", *lines]), *reads()]

    assert gate(log) == ("cannot_tell" if codes else "pass", codes)


def test_a_flood_of_notes_is_bounded_and_hides_no_other_code():
    notes = Notes()
    for number in range(10 * TEXTS_MAX):
        notes.add("skipped", str(number))
    notes.add("log_gap", "A gap.")

    *skipped, gap = notes
    assert (len(skipped), sum(each.count for each in skipped)) == (TEXTS_MAX + 1, 10 * TEXTS_MAX)
    assert (gap.code, gap.text) == ("log_gap", "A gap.")

"""`perfd stat`."""

import csv
import json
import locale
import os
import re
import subprocess

import pytest

from perfd.errors import BadInput
from perfd.model.hardware.clock import parse_duration
from tests.support import host_lacks, need_events, perfd, tool

VPA = ("--machine", "powervm-lpar", "-e", "vpa_pmu/l1_to_l2_lat/", "-a", "-I", 1000)
# Six events for four general counters.
CROWD = "branches,branch-misses,cache-misses,cache-references,L1-dcache-loads,L1-dcache-stores"


def stat(*arguments, stdin=None):
    result = perfd("stat", *arguments, stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return result


def rows(*arguments, stdin=None):
    return list(csv.reader(stat("-x,", *arguments, stdin=stdin).stdout.splitlines()))


def cost(*arguments):
    """Cause → figure → count."""
    lines = stat("-j", *arguments).stderr.splitlines()
    figures = lines[1].split()[1:]
    return {
        cause: dict(zip(figures, map(int, counts), strict=True))
        for cause, *counts in (line.replace(",", "").split() for line in lines[3:])
        if all(map(str.isdigit, counts))
    }


def test_vpa_intervals_are_steady_and_grow_as_posted():
    steady = [int(row[1]) for row in rows(*VPA)]
    assert steady[0] > 0 and steady == [steady[0]] * 5
    growing = [int(row[1]) for row in rows(*VPA, "--change", "vpa_pmu=as_posted")]
    assert growing == [steady[0] * n for n in range(1, 6)]


def shape(text, *, aligned):
    """Without its numbers. In aligned text, where each one ends is kept."""
    text = re.sub(r"[KMG]/sec", "/sec", text)
    text = re.sub(
        r"( *\d+)(\.\d+)?",
        lambda m: (
            "9".rjust(len(m[1]) if aligned or m[1][:2] == "  " else 0)
            + re.sub(r"\d", "9", m[2] or "")
        ),
        text,
    )
    return [line.ljust(120) + str(len(line) if aligned else "") for line in text.splitlines()]


def real_perf(*arguments):
    command = [tool("perf"), "stat", *arguments]
    if not subprocess.check_output([command[0], "--version"]).startswith(b"perf version 6.1."):
        host_lacks("perf 6.1, whose layouts these are")
    need_events(on_cpus=True)
    environment = {**os.environ, "LC_ALL": "C"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize("form", [(), ("-x,",), ("-j",)], ids=str)
@pytest.mark.parametrize("where", [("-a",), ("-C", "0"), ("-C", "0", "-A")], ids=str)
@pytest.mark.parametrize(
    "when", [("sleep", "0.01"), ("-I", "10", "--interval-count", "2")], ids=str
)
def test_the_layout_is_real_perfs(form, where, when, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    arguments = ("-e", "{cpu-clock,major-faults},alignment-faults", *form, *where, *when)
    theirs = real_perf(*arguments)
    # A busy host's faults would widen a metric.
    theirs = re.sub(r"# +[\d.]+ [KMG]?/sec *", "#    0.000 /sec".ljust(34), theirs)
    ours = stat(*arguments).stdout.partition("What the measuring cost")[0]
    assert shape(ours.rstrip("\n"), aligned=not form) == shape(
        theirs.rstrip("\n"), aligned=not form
    )


def test_the_default_is_perfs_events_on_busy_cpus_for_a_second():
    out = stat().stdout
    assert re.search(r"64000\.00 msec cpu-clock +# +64\.000 CPUs utilized", out)
    assert re.search(r"instructions +# +\d\.\d\d  insn per cycle", out)
    assert "1.000000000 seconds time elapsed" in out
    assert "Assumed: CPUs 0-63 are busy" in out
    assert "stalled-cycles-frontend" not in out
    assert "stalled-cycles-frontend" in stat("--machine", "amd-server", "-C", 0).stdout


def test_busy_and_guest_say_what_cpus_do():
    where = ("--busy", "1-2", "--guest", "2", "-C", "0-2", "-A", "-e", "cycles:H,cycles:G")
    counted = [(row[0], row[3]) for row in rows(*where) if int(row[1])]
    assert counted == [("CPU1", "cycles:H"), ("CPU2", "cycles:G")]
    assert "Assumed" not in stat(*where).stdout + stat(*VPA).stdout
    assert rows("--busy", "none", "-e", "cycles")[0][0] == "0"


@pytest.mark.parametrize(
    ("arguments", "ends"),
    [
        ("-I 100", [0.1, 0.2, 0.3, 0.4, 0.5]),
        ("-I 100 --interval-count 2", [0.1, 0.2]),
        ("-I 100 --duration 250ms", [0.1, 0.2, 0.25]),
        ("-I 100 --interval-count 2 sleep 9", [0.1, 0.2]),
        ("-I 100 --interval-count 9 -- sleep .2", [0.1, 0.2]),
    ],
)
def test_a_run_ends_by_itself(arguments, ends):
    lines = rows("-C", 0, "-e", "cpu-clock", *arguments.split())
    assert [float(row[0]) for row in lines] == ends
    assert sum(float(row[1]) for row in lines) == ends[-1] * 1000


def test_multiplexed_counts_are_scaled_and_cost_timers_and_exits():
    where = ("-C", "0-1", "--busy", 0, "--guest", 1, "--duration", "1200ms")
    alone, crowded = rows("-e", "branches", *where)[0], rows("-e", CROWD, *where)[0]
    assert (alone[4], crowded[4]) == ("100.00", "66.67")
    assert int(crowded[0]) == pytest.approx(int(alone[0]))
    assert "  (66.67%)\n" in stat("-e", CROWD, *where).stdout
    rotation = cost("-e", CROWD, *where)["rotation"]
    assert (rotation["timers"], rotation["exits"]) == (600, 300)


def test_an_event_that_never_ran_is_not_counted():
    counts = [row[0] for row in rows("-C", 0, "-e", CROWD, "--duration", "1ms")]
    assert counts.count("<not counted>") == 2
    pinned = [row[0] for row in rows("-C", 0, "-e", CROWD.replace(",", ":D,") + ":D")]
    assert pinned.count("<not counted>") == 2


def test_every_call_is_local_at_the_price_of_a_move():
    arguments = ("-C", "0-3", "-e", "cycles,cs")
    assert cost(*arguments)["total"]["xcalls"] == 0
    # Five passes over four CPUs, starting on the first.
    assert cost(*arguments)["total"]["migrations"] == 19


def test_a_group_is_read_with_one_call():
    grouped = cost("-C", 0, "-e", "{cycles,branches,cs}")
    assert "event.read" not in grouped and grouped["event.read_group"]["locks"] == 1
    assert cost("-C", 0, "-e", "cycles,branches,cs")["event.read"]["locks"] == 3


def test_a_weak_group_that_does_not_fit_is_split_up():
    assert rows("-C", 0, "-e", f"{{{CROWD}}}:W") == rows("-C", 0, "-e", CROWD)


def test_a_groups_modifiers_apply_to_its_members():
    grouped = rows("-C", 0, "-e", "{cycles,cpu/event=0xc4/}:k")
    apart = rows("-C", 0, "-e", "cycles:k,branches:k")
    assert [row[0] for row in grouped] == [row[0] for row in apart]


def test_a_period_does_not_make_it_sample():
    assert cost("-C", 0, "-e", "cycles/period=100000/")["total"]["overflows"] == 0


def test_shared_counters_open_on_their_cpumask():
    energy = ("-A", "-e", "power/energy-pkg/")
    assert [(row[0], row[2]) for row in rows(*energy)] == [("CPU0", "Joules"), ("CPU32", "Joules")]
    assert [row[0] for row in rows(*energy, "-C", "40-41")] == ["CPU32"]
    assert "is split up" in stat("-e", "{power/energy-pkg/,cycles}").stdout


def test_a_described_machine_counts_its_own_events():
    machine = "{cores: 2, pmus: [{name: p, events: {period: 3}}]}"
    assert rows("--machine", "-", "-e", "p/period/", stdin=machine)[0][0] == str(2 * 3 * 10**9)
    assert "name some with -e" in perfd("stat", "--machine", "-", stdin=machine).stderr


def test_only_the_plain_layout_groups_digits_as_the_locale_does(monkeypatch):
    conventions = {**locale.localeconv(), "thousands_sep": ",", "grouping": [3, 0]}
    monkeypatch.setattr(locale, "localeconv", lambda: conventions)
    assert " 64,000.00 msec" in stat("-e", "cpu-clock").stdout
    assert rows("-e", "cpu-clock")[0][0] == "64000.00"


@pytest.mark.parametrize(
    ("label", "field"),
    [
        ("=1+1", "'=1+1"),
        (" @A1", "' @A1"),
        ("-2", "'-2"),
        ('a,"b', 'a,"b'),
        ("a\nb\x1b[2J\x9b", r"a\nb\x1b[2J\x9b"),
        ("[bold]é", "[bold]é"),
    ],
)
def test_a_label_stays_text(label, field):
    event = ("-C", 0, "-e", f"cycles/name='{label}'/")
    [row] = rows(*event)
    assert (len(row), row[2]) == (7, field)
    assert json.loads(stat("-j", *event).stdout)["event"] == label
    assert (stat(*event).stdout + stat("-j", *event).stdout).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("-e", "cpu_atom/cycles/"), "unknown PMU 'cpu_atom'"),
        (("-e", "{cycles:ppp,instructions}"), "cannot open 'cycles:ppp' on CPU 0"),
        (("-C", 64), "CPU 64"),
        (("-C", ""), "names no CPU"),
        (("--guest", "x"), "not a CPU list"),
        (("--machine", "cloud-guest", "--guest", 1), "cannot run guests"),
        (("--interval-count", 2), "needs -I"),
        (("-I", 0), "-I"),
        (("-I", 10**15), "292 years"),
        (("-x,", "-j"), "not both"),
        (("-x", "\n"), "cannot separate"),
        (("--duration", 5), "not a duration"),
        (("--duration", "1s", "sleep", 1), "not both"),
        (("make", "-j8"), "cannot run 'make -j8'"),
    ],
)
def test_bad_input_exits_2_with_the_cause(arguments, cause):
    result = perfd("stat", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_durations_are_exact():
    spellings = ["1.1h", "66m", "3960s", "3960000ms", "3960000000us", "3960000000000ns"]
    assert set(map(parse_duration, spellings)) == {3960 * 10**9}
    assert parse_duration(".5d") == parse_duration("43200", default_unit="s")


@pytest.mark.parametrize("text", ["", "s", "1", "-1s", "0s", "0.1ns", "1e3s", "1y", "999999d"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(BadInput, match="duration"):
        parse_duration(text)


def test_a_precise_event_is_refused_with_advice_that_stat_can_follow():
    result = perfd("stat", "-C", 1, "-e", "cycles:ppp")

    assert result.exit_code == 0 and "leave out the p" in " ".join(result.output.split())


@pytest.mark.parametrize(
    ("events", "shown"),
    [
        ("power/energy-pkg/u,cs", ["<not supported>", "counted"]),
        ("{cycles,instructions:ppp,cs}", ["<not counted>", "<not supported>", "<not counted>"]),
        (f"{{{CROWD}}}", ["<not counted>"] * 4 + ["<not supported>"] * 2),
    ],
)
def test_a_refused_event_is_not_supported_and_its_group_is_not_counted(events, shown):
    lines = stat("-C", "0,1", "-x,", "-e", events).stdout.splitlines()

    assert [re.sub(r"^\d+$", "counted", line.split(",")[0]) for line in lines] == shown


@pytest.mark.parametrize("events", ["cycles,{}", "{{cycles,{}}}:u"])
@pytest.mark.parametrize("layout", [[], ["-A"], ["-x,"], ["-j"]])
def test_an_event_that_the_machine_lacks_is_not_supported(events, layout):
    result = perfd("stat", "-C", 1, *layout, "-e", events.format("stalled-cycles-backend"))

    counted, lacked = [line for line in result.stdout.splitlines() if "cycles" in line][:2]
    assert result.exit_code == 0
    assert "<not" not in counted and "<not supported>" in lacked

"""Pass, over, or cannot tell. `exec` and `replay` share all of this, so logs will do."""

import json
import random
from itertools import product

import pytest

from perfd.cost.gate import Budget, gate
from perfd.cost.result import Result, by_cpu
from perfd.cost.setting import Options, load_setting
from perfd.notes import CODES
from tests.programs.logs import CLOCK, EXIT, close, ioctl, opened, read
from tests.programs.test_answer import SIX, every, hardware, six
from tests.support import ROOT, perfd

STATED = ("--hz", 250, "--nohz-full", "none", "--nmi-watchdog")


@pytest.fixture
def machine(tmp_path):
    (path := tmp_path / "small.yaml").write_text(
        "{preset: zen3, packages: 1, cores: 4, threads: 1}"
    )
    return path


@pytest.fixture
def judge(machine):
    def judging(timed, *options, budget=10, on=machine):
        """`timed` has (seconds, lines). CPU 2 is isolated."""
        ordered = sorted(timed, key=lambda pair: pair[0])
        log = "".join(f"{1.7e9 + at:.6f} {line}\n" for at, lines in ordered for line in lines)
        limit = () if budget is None else ("--budget", budget)
        command = ("replay", "-", "--machine", on, "--isolated", 2, "--json", *limit, *options)
        ran = perfd(*command, stdin=log)
        result = json.loads(ran.stdout)
        assert ran.exit_code == (result["gate"]["verdict"] != "pass")
        return result

    return judging


def ruled(result):
    return result["gate"]["verdict"], *result["gate"]["codes"]


def reading(interval, count, cpu=2):
    return [(0, [hardware(cpu=cpu)]), *every(interval, count, read(3))]


def rotating(seconds=3):
    opens, reads, closes = six()
    return [(0, opens), (seconds, [*reads, *closes])]


def profiling():
    return [(0, [hardware(cpu=0, more="sample_freq=99, freq=1, ")]), (2, [close(3)])]


def counting_a_target():
    return [(0, [hardware(cpu=-1, pid=99)]), *every(0.02, 100, read(3))]


@pytest.mark.parametrize(("budget", "verdict"), [(1, "pass"), (0.99, "over")])
def test_the_budget_is_for_the_steady_state_alone(judge, budget, verdict):
    assert ruled(judge([*reading(1, 3), (3.5, [close(3)])], budget=budget)) == (verdict,)


@pytest.mark.parametrize(
    ("log", "given", "budget", "option", "passing", "failing"),
    [
        (profiling(), (), 10, "--nohz-full", ["none"], ["2"]),
        (profiling(), ("--nohz-full", 2), 300, "--hz", ["250"], ["1000"]),
        (counting_a_target(), (), 10, "--target", ["1"], ["2"]),
    ],
)
def test_an_open_assumption_that_decides_is_named(
    judge, log, given, budget, option, passing, failing
):
    unsettled = judge(log, *given, budget=budget)

    assert ruled(unsettled) == ("cannot_tell", "open_assumption")
    assert unsettled["gate"]["option"] == option
    assert ruled(judge(log, *given, option, *passing, budget=budget)) == ("pass",)
    assert ruled(judge(log, *given, option, *failing, budget=budget)) == ("over",)


def test_being_over_only_as_assumed_cannot_tell_either(judge):
    ticking = ("--nohz-full", "none")

    assert judge(rotating(), *ticking)["gate"]["option"] == "--nmi-watchdog"
    assert ruled(judge(rotating(), *ticking, "--nmi-watchdog")) == ("over",)
    assert ruled(judge(rotating(), *ticking, "--no-nmi-watchdog")) == ("pass",)


def test_a_guest_is_judged_with_its_fewest_counters(judge, tmp_path):
    (guest := tmp_path / "guest.yaml").write_text(
        "{preset: zen3, packages: 1, cores: 2, core_pmu: {fewest: 2}}"
    )
    opens, reads, closes = six()
    log = [(0, opens[:3]), (3, [*reads[:3], *closes[:3]])]

    assert judge(log, *STATED, on=guest)["gate"]["option"] == "--counters"
    assert ruled(judge(log, "--counters", 6, on=guest)) == ("pass",)
    assert ruled(judge(log, "--counters", 2, on=guest)) == ("over",)


@pytest.mark.parametrize("seed", range(12))
def test_stating_an_open_assumption_never_turns_a_pass_into_a_failure(judge, seed):
    chance = random.Random(seed)
    kinds = ["", "", "", "pinned=1, ", "sample_freq=20, freq=1, ", "sample_period=90000000, "]
    opens = [
        hardware(fd, name, chance.choice(kinds), **chance.choice([{"cpu": 0}, {}, {}, *task]))
        for task in [[{"cpu": -1, "pid": 99}] * chance.randrange(2)]
        for fd, name in enumerate(chance.choices(SIX[:1] * 4 + SIX, k=chance.randint(1, 7)), 3)
    ]
    reads = [read(3 + fd) for fd in range(len(opens))]
    log = [(0, opens), *every(chance.choice([0.1, 0.5]), 8, *reads)]
    budgets = (
        b for b in (3, 30, 100, 400, 1100, 3000) if judge(log, budget=b)["over_budget"] == []
    )
    if (budget := next(budgets, None)) is None:
        assert judge(log, budget=10**6)["gate"]["verdict"] == "cannot_tell"
        return

    choices = product(
        [(), ("--hz", 250), ("--hz", 300), ("--hz", 1000)],
        [(), ("--nohz-full", "none"), ("--nohz-full", 2), ("--nohz-full", "1-3")],
        [(), ("--nmi-watchdog",), ("--no-nmi-watchdog",)],
        [(), ("--target", 1), ("--target", 2)],
    )
    for stated in chance.sample(list(choices), 5):
        options = [word for option in stated for word in option]
        assert ruled(judge(log, *options, budget=budget)) == ("pass",), options


@pytest.mark.parametrize(
    ("log", "options", "code"),
    [
        ([(0, [hardware(), read(3), close(3)])], (), "too_short"),
        ([(0, [hardware(cpu=0)]), (0.3, [close(3)])], (), "too_short"),
        ([*reading(2, 1), (3, [EXIT])], (), "too_short"),
        ([(0, [hardware(more="disabled=1, ")]), (5, [close(3)])], (), "nothing_counted"),
        ([(0, [hardware()]), (5, [close(3)])], (), "never_read"),
        ([(0, [hardware(), read(3)]), (5, [close(3)])], (), "never_read"),
        ([*reading(0.1, 20, cpu=0), (0, [hardware(4, more="disabled=1, ")])], (), "never_read"),
        (
            [
                *reading(1, 0),
                *((s + n / (4 + s), [read(3)]) for s in range(1, 7) for n in range(4 + s)),
            ],
            (),
            "unsettled",
        ),
        ([*reading(1, 10), *((10 + n / 50, [read(3)]) for n in range(1, 40))], (), "unsettled"),
        ([*reading(1, 20), *((20 + n / 9, [read(3)]) for n in range(1, 120))], (), "unsettled"),
        (
            [(0, [hardware(name=SIX[2], more="sample_period=9000000, ")]), (2, [EXIT])],
            (),
            "assumed_rate",
        ),
        (
            [
                (0, [opened(4, cpu=0), hardware(name=SIX[2], more="sample_period=9000000, ")]),
                *((n, [read(4), close(3)] if n == 2 else [read(4)]) for n in range(1, 6)),
            ],
            (),
            "assumed_rate",
        ),
        (
            [(0, [hardware(name=SIX[5], more="pinned=1, ", cpu=0)]), (1, [close(3)])],
            ("--already", "r1,r2,r3,r4,r5"),
            "no_counter",
        ),
        (reading(1, 3), ("--machine", "cloud-guest"), "core_only"),
    ],
)
def test_what_was_not_seen_passes_only_if_it_is_accepted(judge, log, options, code):
    assert ruled(judge(log, *options)) == ("cannot_tell", code)

    waived = judge(log, *options, "--accept", code)
    assert (waived["gate"]["verdict"], waived["gate"]["accepted"]) == ("pass", [code])
    assert judge(log, *options, "--accept", "bpf")["gate"]["verdict"] == "cannot_tell"


def test_accepting_does_not_waive_being_over(judge):
    log = [(0, [hardware(), hardware(4)]), *every(0.01, 100, read(3))]

    assert ruled(judge(log, "--accept", "never_read")) == ("over",)


def test_an_unknown_code_is_refused():
    ran = perfd("replay", "-", "--accept", "never_red", stdin="")

    assert ran.exit_code == 2 and "never_read" in ran.stderr


def test_an_event_that_only_carries_records_need_not_be_read(judge):
    dummy = opened(4, 2, attr=CLOCK.replace("CPU_CLOCK", "DUMMY"))

    assert ruled(judge([*reading(0.1, 10, cpu=0), (0, [dummy])])) == ("pass",)


def test_one_reading_at_the_end_is_the_whole_of_a_programs_reading(judge):
    assert ruled(judge([(0, [hardware()]), (100, [read(3), close(3)])], budget=0)) == ("pass",)


def test_rounds_on_the_edges_of_seconds_are_no_climb(judge):
    times = (0.996, 1.997, 2.998, 3.999, 5.001, 6.001, 7)
    log = [(0, [hardware()]), *((at, [read(3)] * 5) for at in times)]

    assert ruled(judge(log)) == ("pass",)


def test_the_tick_after_start_ups_last_visit_is_no_reading(judge):
    there, back = (f"sched_setaffinity(0, 128, [{cpu}]) = 0" for cpu in ("2", "0 1 2 3"))
    log = [(0, [there, hardware()]), (0.0001, [back]), (2, [there, read(3), close(3), back])]

    result = judge(log, "--nohz-full", 2)

    assert ruled(result) == ("pass",)
    assert any(entry["figures"]["ticks"] for entry in result["steady"]["entries"])


@pytest.mark.parametrize(
    "times",
    [
        [20 + n / 50 for n in range(150)],
        [0.5 + n / 50 for n in range(150)],
        [start + n / 50 for start in (0.5, 21) for n in range(75)],
    ],
    ids=["before", "after", "between"],
)
def test_a_quiet_stretch_does_not_dilute_a_rate(judge, times):
    elsewhere = every(0.1, 230, read(4))
    log = [(0, [hardware(), hardware(4, cpu=0)]), *((at, [read(3)]) for at in times), *elsewhere]

    result = judge(log, budget=30)

    assert result["gate"]["verdict"] != "pass"
    assert result["steady"]["worst_cpu_per_second"] == pytest.approx(50, rel=0.02)


def test_nor_does_it_dilute_rotation(judge):
    opens, reads, closes = six()
    log = [(0, [*opens, hardware(20, cpu=0)]), (2, [*reads, *closes]), *every(1, 60, read(20))]

    assert judge(log, *STATED, budget=200)["steady"]["worst_cpu_per_second"] > 240


def test_bursts_that_come_round_are_rated_by_their_mean(judge):
    times = [start + n / 10 for start in range(10, 60, 10) for n in range(20)]
    result = judge([(0, [hardware()]), *((at, [read(3)]) for at in times)], budget=3)

    assert (ruled(result), result["worst_second"]) == (("pass",), 10)


@pytest.mark.parametrize(
    ("log", "worst"),
    [
        (reading(0.1, 30), 10),
        ([(0, [hardware()]), *every(15, 3, *[read(3)] * 40)], 40),
        ([(0, [opened(3 + n, 2) for n in range(30)]), *every(2, 3, *map(read, range(3, 8)))], 30),
        ([*reading(2, 3), (7.9, [ioctl(3, "RESET")] * 4), (8.2, [ioctl(3, "RESET")] * 4)], 8),
        (rotating(), 261),
    ],
    ids=["even", "scraped", "at start-up", "across a second's edge", "under a timer"],
)
def test_the_worst_second_is_always_given_and_a_burst_judges_it(judge, log, worst):
    waived = ("--accept", "never_read,unsettled", *STATED)

    assert judge(log, *waived, budget=1000)["worst_second"] == worst
    assert ruled(judge(log, *waived, "--burst", worst, budget=None)) == ("pass",)
    assert ruled(judge(log, *waived, "--burst", worst - 1, budget=None)) == ("over",)


def test_the_worst_second_of_a_long_run_is_not_forgotten(judge):
    log = [*reading(0.01, 2000), (1.005, [read(3)] * 50)]

    assert judge(log, *STATED, budget=1000)["worst_second"] == 150


def test_a_long_period_of_a_tasks_event_counts_where_the_task_runs(judge):
    slow = opened(3, -1, pid=99, attr=CLOCK, more="sample_period=10000000000, ")
    log = [(0, [slow]), (2, [close(3)])]

    assert ruled(judge(log, "--target", 1, budget=0)) == ("pass",)
    assert ruled(judge(log, "--target", 2, budget=0)) == ("over",)


def test_a_cure_is_within_the_budget_only_under_every_open_assumption(judge):
    log = [(0, [hardware(3 + n, more="sample_freq=99, freq=1, ", cpu=n) for n in range(4)])]

    def within(*options):
        cures = judge([*log, (2, [EXIT])], *options)["verdict"]["cures"]
        return {cure["name"]: cure["within_budget"] for cure in cures}["mask"]

    assert (within(), within("--nohz-full", "none")) == (None, True)


@pytest.mark.parametrize(
    "arguments",
    [
        ("perf-stat",),
        ("-e", "cycles", "--reopen", "10ms", "--isolated", "2-3", "--budget", 1),
        ("rezolus", "--isolated", "2-3", "--budget", 1, "--already", "made_up.event"),
    ],
)
def test_an_answer_leads_with_its_verdict_in_25_lines(arguments, machine, tmp_path):
    command = ("compare", *arguments, "--machine", machine)
    short = perfd(*command, "--report", tmp_path / "page.html").stdout

    assert len(short.splitlines()) <= 25 < len(perfd(*command, "--verbose").stdout.splitlines())
    assert short.startswith("Fail") == ("--budget" in arguments)
    assert ('class="answer bad">Fail' in (tmp_path / "page.html").read_text()) == (
        short.startswith("Fail: over")
    )


def test_the_manual_has_every_code_that_stops_a_pass():
    page = (ROOT / "docs/guides/budgets.md").read_text()

    assert [
        c for c, kind in CODES.items() if kind.effect != "harmless" and f"`{c}`" not in page
    ] == []


def test_turning_the_watchdog_on_is_free_only_if_it_was_on(machine):
    def run_in(setting):
        client = setting.build()
        client.machine_set("nmi_watchdog", "1")
        ledger = client.stats_ledger()
        return Result("it", (), ledger, worst_second=by_cpu(ledger), facts={"machine.set calls": 1})

    setting = load_setting(str(machine), Options(isolated="3"))
    ruling = gate(run_in(setting), setting, Budget(burst=0), run_in)

    assert (ruling.verdict, ruling.option) == ("cannot_tell", "--nmi-watchdog")

"""What `perfd compare` says: the cause, the cures, the budget, and what it assumed."""

import html
import json

import pytest

from tests.support import perfd, perfd_json

SIX = "cycles,instructions,branches,branch-misses,cache-references,cache-misses"
STATED = ("--hz", 250, "--nmi-watchdog")


@pytest.fixture
def machine(tmp_path):
    """A preset, cut down to 8 CPUs."""

    def machine(preset):
        (tmp_path / f"{preset}.yaml").write_text(f"preset: {preset}\npackages: 2\ncores: 2\n")
        return "--machine", tmp_path / f"{preset}.yaml"

    return machine


def compare(*arguments, status=0):
    return perfd_json("compare", *arguments, status=status)


def codes(report):
    return {note["code"] for note in report["notes"]} - {"statement"}


def cures(report):
    return {cure["name"]: cure for cure in report["verdict"]["cures"]}


def worst(report):
    return {name: cure["worst_cpu_per_second"] for name, cure in cures(report).items()}


def test_rotation_leads_when_no_policy_would_help(machine):
    arguments = (
        "node_exporter",
        *machine("amd-server"),
        "--policy",
        "remote",
        "--policy",
        "pinned",
    )
    report, text = compare(*arguments), perfd("compare", *arguments).stdout

    cause = report["verdict"]["cause"]
    assert (cause["cause"], round(cause["share"], 2)) == ("rotation", 1)
    assert cures(report)["fit"]["worst_cpu_per_second"] < 2
    assert "dTLB-loads" in cures(report)["fit"]["gives_up"]
    assert text.index("rotation") < text.index("Fewest")


def test_six_events_on_zen_break_a_budget_and_each_cure_is_measured():
    gate = ("--machine", "zen3", "--isolated", "2-31", "--budget", 10, "--policy", "remote")
    report = compare("-e", SIX, *gate, status=1)

    assert "rotation 250" in report["over_budget"][0]
    assert worst(report) == {"fit": 5, "watchdog_off": 6, "mask": 0}
    assert cures(report)["fit"]["gives_up"] == "cache-misses"
    assert all(cure["within_budget"] for cure in cures(report).values())


@pytest.mark.parametrize("group", [f"{{{SIX}}}", f"{{{SIX}}}:D"])
def test_a_group_that_never_runs_is_not_recommended_and_passes_no_budget(group, machine):
    report = compare("-e", group, *machine("zen3"), "--isolated", 7, "--budget", 1000, status=1)

    assert not report["verdict"]["recommended"]
    assert report["gate"]["codes"] == ["no_counter"]
    assert [name for name, cure in cures(report).items() if cure["helps"]] == ["watchdog_off"]


def test_a_policy_that_runs_every_event_beats_a_cheaper_one_that_does_not(machine):
    report = compare("-e", SIX, *machine("zen3"), "--isolated", 7)

    for role in ("winner", "best_complete"):
        assert report["policies"][report["verdict"][role]]["data"]["never_counted"] == {}


def test_a_profiler_needs_both_a_period_and_a_mask(machine):
    report = compare("profiler", *machine("skylake-x"), "--isolated", 7, "--nohz-full", 7)

    assert report["verdict"]["cause"]["cause"] == "forced_tick"
    assert worst(report) == {"period": 99, "mask": 250, "period_and_mask": 0}


@pytest.mark.parametrize(
    ("arguments", "cure", "applied"),
    [
        (("--interval", "10ms"), "longer_interval", ("--interval", "100ms")),
        (("--reopen", "100ms"), "keep_open", ()),
        (("--freq", 1000), "fewer_samples", ("--freq", 100)),
    ],
)
def test_a_cure_gives_what_the_changed_agent_gives(arguments, cure, applied, machine):
    common = ("-e", "cycles", *machine("skylake-x"), "--policy", "remote", "--isolated", "5-7")

    promised = worst(compare(*common, *arguments))[cure]

    assert promised == compare(*common, *applied)["policies"]["remote"]["worst_cpu_per_second"]


@pytest.mark.parametrize(
    "setting",
    [
        ("-e", SIX, "--policy", "move", "--idle", "2-3", "--guest", 9, "--nohz-full", "12-15"),
        ("-e", "cycles,power/energy-pkg/", "--policy", "package", "--isolated", "8-11"),
        ("cadvisor", "--containers", 2, "--policy", "remote", "--isolated", "5-7"),
        ("-e", "cs", "--reopen", "1s", "--policy", "remote", "--isolated", "5-7"),
        ("-e", "cycles", "--policy", "concurrent", "--isolated", "5-15"),
    ],
)
def test_one_cpu_of_each_kind_gives_the_figures_of_them_all(setting, tmp_path):
    (tmp_path / "m.yaml").write_text("preset: zen3\ncores: 4\n")
    few, every = (
        cures(compare(*setting, "--machine", tmp_path / "m.yaml", *full))
        for full in ((), ("--full",))
    )

    assert few
    assert few == every


def test_the_watchdog_and_the_opening_are_shown_but_are_outside_the_budget(machine):
    gate = ("--isolated", 7, "--budget", 0, "--policy", "mask", "--span", "1m")
    report = compare("-e", "cs", *machine("skylake-x"), *gate)

    mask = report["policies"]["mask"]
    assert {each["cause"] for each in mask["entries"] if each["cpu"] == 7} == {"watchdog"}
    assert (mask["worst_cpu_per_second"], mask["worst_second"]) == (0, 3)
    assert mask["opening"]["worst_isolated_cpu"] == mask["closing"]["worst_isolated_cpu"] == 3


@pytest.mark.parametrize(
    ("preset", "arguments", "code"),
    [
        ("amd-server", ("-e", "cycles"), "core_only"),
        ("zen3", ("-e", "cycles"), "kernel"),
        ("zen3", ("perf-stat", *STATED, "--nohz-full", "none"), "caution"),
        ("skylake-x", ("-e", "made_up.event", *STATED, "--nohz-full", "none"), "stand_in"),
    ],
)
def test_what_was_assumed_stands_beside_the_verdict(preset, arguments, code, machine, tmp_path):
    arguments = (*arguments, *machine(preset), "--policy", "remote")
    report = compare(*arguments, "--report", tmp_path / "out.html")
    text = " ".join(perfd("compare", *arguments).stdout.split())

    assert codes(report) == {code}
    for output in (text, html.unescape((tmp_path / "out.html").read_text())):
        assert report["caveats"][0] in output


@pytest.mark.parametrize(
    ("keys", "event", "saying"),
    [
        ({"preset": "powervm-lpar"}, "cycles", "POWER's rules of placement"),
        (
            {"preset": "kvm-guest", "captured": [{"name": "odd", "events": {"a": "config=1"}}]},
            "odd/a/",
            "no model of odd",
        ),
    ],
)
def test_a_description_states_the_pmus_that_are_not_fully_modelled(keys, event, saying, tmp_path):
    (path := tmp_path / "machine.json").write_text(json.dumps(keys))

    assert saying in " ".join(compare("-e", event, "--machine", path)["caveats"])


def test_nothing_is_marked_when_everything_was_stated(machine):
    stated = (*STATED, "--isolated", 7, "--nohz-full", 7, "--policy", "remote")

    assert compare("-e", "cycles", *machine("zen3"), *stated)["caveats"] == []


@pytest.mark.parametrize(("event", "status"), [("cycles", 1), ("cs", 0)])
def test_a_guessed_processor_stops_a_pass_if_its_counters_are_used(event, status):
    lscpu = "# CPU,Core,Socket\n0,0,0\n1,1,0\n"
    gate = ("--machine", "-", "--isolated", 1, "--budget", 5, "--policy", "remote")
    report = perfd_json("compare", "-e", event, *gate, stdin=lscpu, status=status)

    assert report["gate"]["codes"] == ["guessed_machine"] * status


def test_stat_sweep_and_run_say_first_that_a_machine_is_plain(machine, tmp_path):
    plain = ("-e", "cycles", *machine("amd-server"))
    results = (
        perfd("stat", *plain),
        perfd("sweep", *plain, "--policy", "remote", "--out", tmp_path / "rows.csv"),
        perfd("run", "-", stdin="machine: cloud-guest\nsteps: [stats.reset: {}]\n"),
    )

    for result in results:
        assert "core-only" in result.stderr.splitlines()[0]


def tickless(cpus):
    return ("--isolated", cpus, "--nohz-full", cpus, *STATED)


def test_a_timer_that_is_slower_than_the_span_still_breaks_a_budget(machine):
    # CPU 0 holds the package's counters, which its neighbour reads with no call.
    gate = (*machine("skylake-x"), *tickless("0"), "--policy", "remote", "--budget", 0)
    report = compare("-e", "uncore_imc_0/cas_count_read/", *gate, status=1)

    assert "(uncore polling 0.0167)" in report["over_budget"][0]
    assert report["verdict"]["cause"]["cause"] == "uncore_polling"


def test_a_period_that_is_longer_than_the_span_still_breaks_a_budget(machine, tmp_path):
    gate = (*machine("skylake-x"), *tickless("2"), "--policy", "remote", "--budget", 0)
    sampler = ("-e", "cpu-clock", "--period", 10 * 10**9)
    report = compare(*sampler, *gate, "--trace", tmp_path / "trace.json", status=1)

    assert "(overflow 0.1)" in report["over_budget"][0]
    assert worst(report) == {"fewer_samples": pytest.approx(0.01), "mask": 0}


def test_a_mask_is_no_cure_for_a_shared_counter_that_lives_on_an_isolated_cpu():
    gate = ("--machine", "zen3", "--isolated", 16, "--policy", "remote", "--budget", 0.5)
    report = compare("-e", "amd_l3/config=0xff04/", *gate, status=1)

    assert (worst(report)["mask"], cures(report)["mask"]["within_budget"]) == (1, False)


def test_a_policy_that_collects_nothing_does_not_pass():
    gate = ("--machine", "alder-lake", "--isolated", "2-3", "--policy", "mask", "--budget", 0)
    report = compare("-e", "cpu_atom/cycles/", "--mask", "0-1", *gate, status=1)

    assert report["gate"]["codes"] == ["nothing_counted"]


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        (("-e", "cycles", "--freq", 99), None),
        (("-e", "cpu-clock", "--period", 10**7), None),
        (("-e", "cycles", "--idle", "2"), None),
        (("-e", "r01c2", "--freq", 99), None),
        (("-e", "cache-misses/period=10000000/"), "assumed_rate"),
        (("-e", "cache-misses/period=10000000,name=cycles/"), "assumed_rate"),
        (("-e", "cache-misses/freq=9,period=10000000/"), "assumed_rate"),
        (("-e", "cache-misses/period=10000000,name='a,cycles,freq=9'/"), "assumed_rate"),
        (("-e", "cycles/period=10000000/k"), "assumed_rate"),
        (("-e", "cycles/period=10000000/"), None),
        (("profiler", "--busy", "0-1"), "caution"),
        (("cadvisor", "--container", "web=0", "--idle", "2"), "caution"),
    ],
)
def test_what_rests_on_the_work_that_cpus_do_is_said_first(machine, agent, said):
    report = compare(*agent, *machine("skylake-x"), *tickless("2"), "--policy", "remote")

    assert codes(report) == {said} - {None}


@pytest.mark.parametrize(
    ("agent", "worst"),
    [
        (("--interval", "10ms"), 100 + 4),
        (("--interval", "1m"), 1 + 4),
        (("--interval", "1m", "--reopen", "1m"), 1 + 8 + 4),
    ],
)
def test_an_agents_worst_second_holds_its_opening_too(machine, agent, worst):
    gate = ("-e", "cs", *agent, *machine("skylake-x"), *tickless("2"), "--policy", "remote")

    assert compare(*gate, "--burst", worst)["policies"]["remote"]["worst_second"] == worst
    assert compare(*gate, "--burst", worst - 1, status=1)["gate"]["verdict"] == "over"


def test_an_agent_is_judged_under_open_assumptions_too(machine):
    gate = ("profiler", *machine("skylake-x"), "--isolated", 7, "--policy", "mask", "--budget", 10)

    assert compare(*gate, status=1)["gate"]["option"] == "--nohz-full"
    assert compare(*gate, "--nohz-full", "none")["gate"]["verdict"] == "pass"


@pytest.mark.parametrize(("cpus", "is_said"), [("0-2", True), ("1-2", False)])
def test_nohz_full_on_the_cpu_that_boots_is_a_caveat(machine, cpus, is_said):
    report = compare("-e", "cycles", *machine("skylake-x"), *tickless(cpus))

    assert any("the CPU that boots" in each for each in report["caveats"]) == is_said


@pytest.mark.parametrize("event", ["sched:sched_switch", "INST_RETIRED:ANY_P"])
def test_an_event_that_cannot_be_sampled_is_refused_by_name(machine, event):
    result = perfd("compare", "-e", event, "--freq", 99, *machine("skylake-x"))

    assert result.exit_code == 2
    assert f"cannot sample {event}" in result.stderr

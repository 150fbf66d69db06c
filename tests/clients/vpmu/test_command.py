"""perfd vpmu, its files, and its part of the demo and the manual."""

import json
import re

import pytest

from tests.support import ROOT, perfd

MANUAL = (ROOT / "docs/guides/vpmu.md").read_text()


def run(text, *options):
    return perfd("vpmu", "-", *options, stdin=text)


def figures(result, *names):
    assert result.exit_code == 0, result.stderr
    return [
        {policy: [each["figures"][n] for n in names] for policy, each in guest["policies"].items()}
        for guest in json.loads(result.stdout)["guests"]
    ]


def test_the_manuals_figures_are_those_of_the_shipped_guests():
    result = perfd("vpmu", "sampling", "multiplexing", "--json")

    for guest in json.loads(result.stdout)["guests"]:
        always, reusing = (guest["policies"][each]["figures"] for each in ("recreate", "reuse"))
        creations, locks, xcalls = (
            f"{always[name]:,} → {reusing[name]:,}" for name in ("creations", "locks", "xcalls")
        )
        saved = f"{guest['creations_saved_percent']:.1f}%"
        assert f"| {guest['name']} | {creations} | {locks} | {xcalls} | {saved} |" in MANUAL
    assert result.exit_code == 0


def test_the_manuals_guest_loses_a_counter():
    (text,) = re.findall(r"```yml\n(.*?)```", MANUAL, re.S)

    assert figures(run(text, "--json"), "losses") == [
        {"recreate": [1], "reuse": [1], "mediated": [0]}
    ]


def test_the_demo_shows_cross_calls_only_for_another_thread():
    text = " ".join(perfd("demo", "vpmu").stdout.split())

    assert "branches: recreate 11 42 0 0 0" in text and "branches: reuse 1 42 0 0 0" in text
    # Each of 11 reads adds a pause, a period and an enable.
    assert "instructions: reuse 1 75 0 0 0" in text
    # Ten new periods wake the CPU from a polling idle, which takes no IPI.
    assert "CPU 0: reuse 1 31 10 0 10" in text
    assert "any-CPU" not in text
    assert "branches: reuse" in perfd("demo").stdout


def test_a_json_guest_runs_on_a_running_daemon(perfd_daemon):
    steps = [
        {"wrmsr": {"msr": "0x186", "value": "0x4100c0"}},
        {"wrmsr": {"msr": "ia32_pmc1", "value": -3}},
        {"migrate": {"cpu": 4}},
        "emulate",
        {"rdmsr": {"msr": 0xC1, "caller": 0}, "expect": {"value": 1}},
        {"rdpmc": {"index": "1"}, "expect": {"value": -3}},
        {"rdmsr": {"msr": "IA32_PERF_GLOBAL_CTRL"}, "expect": {"value": "0xf"}},
        {"rdpmc": {"index": 64}, "expect": {"error": "#GP"}},
    ]
    result = run(json.dumps({"steps": steps}), "--json", "--connect", perfd_daemon.address)

    assert figures(result, "creations", "xcalls") == [
        {"recreate": [2, 1], "reuse": [1, 1], "mediated": [0, 0]}
    ]


@pytest.mark.parametrize(
    ("step", "saying"),
    [
        ("{rdpmc: {index: 0}, expect: {value: 16}}", "expected 16 (0x10), got 0 (0x0)"),
        ("{rdpmc: {index: 0}, expect: {error: GP}}", "expected #GP, got 0"),
        ("{wrmsr: {msr: PMC0, value: 1}, expect: {error: GP}}", "expected #GP, got no fault"),
        ("{wrmsr: {msr: PMC7, value: 1}}", "got #GP: there is no MSR 0xc8"),
        ("{pmis: {}, expect: {value: 1}}", "pmis: expected 1"),
    ],
)
def test_a_failed_expectation_names_its_line_and_exits_1(step, saying):
    result = run(f"steps:\n  - sleep:\n  - {step}\n")

    assert result.exit_code == 1
    assert result.stderr.startswith("-:3: ") and saying in result.stderr


@pytest.mark.parametrize(
    ("text", "line", "saying"),
    [
        ("", 1, "no guest"),
        ("steps: []\nversion: 2", 2, "only version 1"),
        ("steps: []\non_pim: []", 2, "did you mean 'on_pmi'"),
        ("steps: []\nvcpu: {general: 9}", 2, "general: 9 is outside"),
        ("steps: []\nvcpu: {cpu: 999}", 2, "no CPU 999"),
        ("steps: []\nmachine: neoverse-v1", 2, "Intel core PMU"),
        ("steps: []\nmachine: alder-lake", 2, "two kinds of core"),
        ("steps: []\nmachine: intel", 2, "unknown preset"),
        ("steps:\n- wrmrs: {}", 2, "did you mean 'wrmsr'"),
        ("steps:\n- rdmsr: {msr: GLOBAL_CTL}", 2, "did you mean 'GLOBAL_CTRL'"),
        ("steps:\n- wrmsr:\n    msr: PMC0\n    value: c0", 4, "expected a number"),
        ("steps:\n- wrmsr: {msr: PMC0, value: 0x10000000000000000}", 2, "64 bits"),
        ("steps:\n- rdpmc: {index: 9}\n  expect: #GP", 3, "expected a map"),
        ("steps:\n- rdpmc: {index: 9}\n  expect:\n    error: #GP", 4, "error"),
        ("steps:\n- rdpmc: {index: 0}\n  expect: {value: 0, error: GP}", 3, "not both"),
        ("steps:\n- wrmsr: {msr: PMC0, value: 0}\n  expect: {value: 0}", 3, "unknown key"),
        ("steps:\n- work: {counts: {cycle: 1}}", 2, "did you mean 'cycles'"),
        ("steps:\n- rdmsr: {msr: PMC0, caller: 999}", 2, "no CPU 999"),
        ("steps: []\non_pmi:\n- migrate: {cpu: 999}", 3, "no CPU 999"),
        ("steps:\n- repeat: -1\n  steps: []", 2, "repeat"),
        ("steps:\n- {repeat: 9999, steps: [{repeat: 9999, steps: []}]}", 1, "limit"),
    ],
)
def test_a_bad_file_names_its_line_and_exits_2(text, line, saying):
    result = run(text)

    assert result.exit_code == 2
    assert result.stderr.startswith(f"perfd: -:{line}: ") and saying in result.stderr


def test_an_unknown_guest_gets_the_nearest_name():
    result = perfd("vpmu", "samplng")

    assert result.exit_code == 2
    assert "did you mean 'sampling'?" in result.stderr


def test_it_names_its_host_and_says_first_what_it_assumed():
    steps = "steps: [wrmsr: {msr: PERFEVTSEL0, value: 0x4100c0}, work: {counts: {made.up: 1}}]"

    said = " ".join(run(steps, "--machine", "skylake-x").stdout.split())

    first, _, _ = said.partition("skylake-x: HZ 250, watchdog on")
    assert "host events created" not in first
    for guess in ("'made.up' is not known", "HZ 250 (--hz)", "other CPUs are taken to be idle"):
        assert guess in first


@pytest.mark.parametrize("machine", [(), ("--machine", "skylake-x")])
def test_the_kernels_options_reach_the_host(machine):
    result = perfd("vpmu", "demo", *machine, "--hz", 1000, "--no-nmi-watchdog", "--json")

    assert "HZ 1000, watchdog off" in json.loads(result.stdout)["guests"][0]["machine"]


@pytest.mark.parametrize("event", ["cylces", "nope/x/"])
def test_an_agents_event_that_cannot_open_is_refused_by_its_line(event):
    text = f"steps: [pmis: {{}}]\nagent:\n  cpu: 0\n  events: [cycles, '{event}']\n"

    result = perfd("vpmu", "-", stdin=text)

    assert result.exit_code == 2
    assert result.stderr.startswith("perfd: -:4: agent: ")


@pytest.mark.parametrize("machine", [(), ("--machine", "skylake-x")])
@pytest.mark.parametrize(("counters", "status"), [(2, 1), (3, 0)])
def test_counters_sets_how_many_the_host_has_to_give(machine, counters, status):
    third = "steps: [{rdmsr: {msr: PMC2}, expect: {value: 0}}]"

    assert perfd("vpmu", "-", "--counters", counters, *machine, stdin=third).exit_code == status

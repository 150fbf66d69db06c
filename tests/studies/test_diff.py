"""`perfd diff`: what counts as worse, what cannot pass, and how it reads."""

import copy
import json
from pathlib import Path

import pytest

from tests.programs.logs import opened, read, replay
from tests.support import perfd, perfd_json

STORED = Path(__file__).parent.parent / "stored" / "0.1.0"
SMALL = STORED.parent / "v1-machine.yaml"
SECOND = 10**9


def program(rates, seconds=10, **more):
    """A result whose steady state reads each CPU so many times a second."""
    entries = [
        {"cpu": cpu, "cause": "event.read", "figures": {"disturbances": rate * seconds}}
        for cpu, rate in rates.items()
    ]
    start = {"cpu": 1, "cause": "event.open", "figures": {"disturbances": 500}}
    return {
        "cpus": [{}] * 256,
        "calls": {"event.open": 4, "event.read": 40},
        "ledger": {"entries": [start, *entries], "now": seconds * SECOND},
        "steady": {"entries": entries, "span_ns": seconds * SECOND},
        "machine": {"summary": "zen3."},
        **more,
    }


@pytest.fixture
def diff(tmp_path):
    def run(before, after, *options):
        paths = tmp_path / "before.json", tmp_path / "after.json"
        for path, result in zip(paths, (before, after), strict=True):
            path.write_bytes(result if isinstance(result, bytes) else json.dumps(result).encode())
        return perfd("diff", *paths, *options)

    return run


@pytest.fixture
def verdict(diff):
    def judge(before, after, *options):
        result = diff(before, after, "--json", "--fail-if-worse", *options)
        word = json.loads(result.stdout)["verdict"]
        assert result.exit_code == (word in ("worse", "unknown"))
        return word

    return judge


@pytest.mark.parametrize(
    ("after", "options", "expected"),
    [
        ({1: 105, 2: 100}, [], "same"),
        ({1: 106, 2: 106}, [], "worse"),
        ({1: 106, 2: 106}, ["--tolerance", "6%"], "same"),
        ({1: 101, 2: 100}, ["--tolerance", "0"], "worse"),
        ({1: 50, 2: 100}, [], "better"),
        ({1: 190}, [], "worse"),
        ({3: 100, 4: 100}, [], "same"),
        ({1: 900, 2: 100}, ["--isolated", "2-9"], "same"),
        ({2: 10, 3: 1}, ["--isolated", "2-9"], "worse"),
    ],
)
def test_worse_means_more_disturbances_in_all_or_on_one_cpu(verdict, after, options, expected):
    assert verdict(program({1: 100, 2: 100}), program(after), *options) == expected


def test_a_longer_run_at_the_same_rate_is_no_worse(verdict):
    assert verdict(program({1: 10}), program({1: 10}, seconds=60)) == "same"


def test_the_cpus_that_either_result_isolates_are_judged(verdict):
    assert verdict(program({1: 90, 2: 1}, isolated=[2]), program({2: 2})) == "worse"


def test_worse_exits_0_unless_asked(diff):
    assert diff(program({1: 1}), program({1: 9})).exit_code == 0


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"lower_bound": True}, "lower bound"),
        ({"skipped": [{"reason": "A call of perf_event_open that failed.", "count": 1}]}, "bound"),
        ({"calls": {"event.open": 4}}, "collects nothing"),
        ({"steady": None, "ledger": {"entries": [], "now": 5}}, "before it reaches a steady"),
        ({"cpus": [{}] * 4}, "The machines differ"),
    ],
)
def test_doing_less_is_no_improvement(diff, verdict, more, words):
    before, after = program({1: 100}), program({}, **more)

    assert verdict(before, after) == "unknown"
    assert words in " ".join(diff(before, after).stdout.split())


def test_what_makes_results_unlike_is_said_first(diff):
    after = program({1: 1}, machine={"summary": "skylake-x."}, caveats=["A guess."])

    lines = diff(program({1: 1}), after).stdout.splitlines()

    assert lines[0].startswith("! The machines differ. Before: zen3.")
    assert "! After: A guess." in lines


def test_256_noisy_cpus_make_a_short_table(diff):
    after = program({cpu: 100 + cpu * 7 % 23 - 11 for cpu in range(256)})

    text = diff(program(dict.fromkeys(range(256), 100)), after).stdout

    assert len(text.splitlines()) < 25
    assert text.count("event.read") == 3


def test_in_markdown_a_user_s_text_stays_text(diff):
    text = "<img src=x> [a](http://b) @me #1 a|b `c`\n# d"
    after = program({1: 2}, caveats=[text])
    after["steady"]["entries"][0]["cause"] = text

    page = diff(program({1: 1}), after, "--markdown").stdout

    assert "**Worse.**" in page
    assert "| event.read | 1 | 1 | 0 | -100% |" in page
    assert page.count("\\<img src=x\\> \\[a\\](http:&#8203;//b) @&#8203;me") == 2
    assert page.count("a\\|b \\`c\\`\\\\n\\#") == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_result_may_be_saved_by_windows(verdict, encoding):
    saved = json.dumps(program({1: 9}), indent=2).replace("\n", "\r\n").encode(encoding)

    assert verdict(program({1: 1}), saved) == "worse"


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (b"", "after.json: it is empty"),
        (b'{"calls": {', "after.json:1: bad JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"{}\n{}\n", "it holds 2 results"),
        ([], "not the --json of compare, replay or exec"),
        (program({1: -1}), "Expected `float` >= 0.0"),
        (program({1: float("nan")}), "not a result as perfd saves it"),
        ({"scenarios": []}, "cannot be set beside one of run"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_result_is_refused(diff, after, message):
    result = diff(program({1: 1}), after)

    assert result.exit_code == 2
    assert message in result.stderr


def test_real_replays_are_compared_by_cause_and_cpu(diff):
    before, after = (replay([opened(3), *[read(3)] * reads]) for reads in (1, 3))

    (part,) = json.loads(diff(before, after, "--json").stdout)["parts"]

    row = {"figure": "xcalls", "cause": "event.read", "cpus": [1], "before": 1, "after": 3}
    assert row in part["rows"]
    assert (part["verdict"], part["basis"]) == ("worse", "total")


def test_an_agent_is_judged_by_its_own_policy(verdict):
    options = ("-e", "cycles,instructions", "--machine", SMALL, "--json")
    remote = json.loads(perfd("compare", *options).stdout)
    pinned = copy.deepcopy(remote) | {"own_policy": "pinned"}

    assert remote["own_policy"] == "remote"
    assert [verdict(remote, pinned), verdict(pinned, remote)] == ["better", "worse"]


@pytest.mark.parametrize(
    ("command", "subject", "expected"),
    [("compare", "v1-agent.yaml", "same"), ("replay", "agent.strace", "unknown")],
)
def test_results_of_the_first_release_are_read(diff, command, subject, expected):
    """That log has an open that its host refused."""
    today = perfd(command, STORED.parent / subject, "--machine", SMALL, "--json").stdout

    result = diff((STORED / f"{command}.json").read_bytes(), today.encode(), "--json")

    assert json.loads(result.stdout)["verdict"] == expected
    assert all(part["before"] == part["after"] for part in json.loads(result.stdout)["parts"])


@pytest.mark.parametrize(
    ("option", "value", "named", "word"),
    [
        ("--already", "cs", "--already", "unknown"),
        ("--idle", "1", "the idle CPUs", "unknown"),
        ("--costs", "kvm-guest", "the costs", "same"),
    ],
)
def test_runs_with_different_options_say_so(diff, verdict, option, value, named, word):
    log = [opened(3), read(3)]
    before, after = replay(log, option, value), replay(log)

    assert verdict(before, after) == word
    assert f"! The runs differ in {named}: {value}, and then " in diff(before, after).stdout


def test_the_order_of_other_peoples_events_is_no_difference(verdict):
    log = [opened(3), read(3)]
    orders = ("cycles,instructions", "instructions,cycles")

    assert verdict(*(replay(log, "--already", each) for each in orders)) == "same"


def test_a_guests_events_are_a_difference(verdict):
    command = ("compare", "node_exporter", "--machine", "-", "--guest", "1")
    machine = "preset: intel-server\npackages: 1\ncores: 1\n"
    before = perfd_json(*command, "--guest-events", "cycles", stdin=machine)

    assert verdict(before, perfd_json(*command, stdin=machine)) == "unknown"


def test_a_guest_on_a_smaller_host_is_not_better(diff, verdict):
    def on(cores):
        guest = {"machine": {"preset": "intel-server", "cores": cores}, "vcpu": {"cpu": 1}}
        steps = [{"wrmsr": {"msr": "0x186", "value": 0x5100C4}}]
        return perfd_json("vpmu", "-", stdin=json.dumps({**guest, "steps": steps}))

    before, after = on(4), on(2)

    assert verdict(before, after) == "unknown"
    assert "The machines differ" in diff(before, after).stdout


def test_an_event_that_has_stopped_getting_a_counter_cannot_pass(verdict):
    before = perfd_json("compare", "-e", "cycles", "--machine", "kvm-guest", "--policy", "remote")
    after = copy.deepcopy(before)
    after["policies"]["remote"]["data"]["never_counted"] = {"cycles": [1]}

    assert (verdict(before, after), verdict(after, after)) == ("unknown", "same")


def test_a_guest_that_is_newly_refused_is_not_better(verdict):
    before = perfd_json("vpmu", "demo")
    after = copy.deepcopy(before)
    after["guests"][0]["policies"]["mediated"].update(refused="EBUSY", ledger=None)

    assert (verdict(before, after), verdict(after, after)) == ("unknown", "same")

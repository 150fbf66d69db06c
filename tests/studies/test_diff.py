"""`perfd diff`: what counts as worse, what cannot pass, and how it reads."""

import copy
import json
from pathlib import Path

import pytest

from tests.programs.logs import at, opened, read, replay
from tests.support import perfd, perfd_json

STORED = Path(__file__).parent.parent / "stored"
SMALL = STORED / "v1-machine.yaml"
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


@pytest.mark.parametrize(
    ("stated", "expected"),
    [((), "unknown"), (("--target", 1), "same"), (("--target", 2), "worse")],
)
def test_a_rise_that_an_open_assumption_hides_cannot_be_told(verdict, stated, expected):
    def reading(per_second):
        log = at(0, opened(3, cpu=-1, pid=99))
        log += [line for n in range(1, 3 * per_second) for line in at(n / per_second, read(3))]
        return replay(log, "--isolated", 2, *stated, machine="kvm-guest")

    slow, fast = reading(5), reading(20)

    assert verdict(slow, fast) == expected
    assert verdict(fast, fast) == "same"


def test_an_agent_that_would_force_the_tick_is_not_passed(verdict):
    options = ("--machine", "kvm-guest", "--isolated", 2, "--policy", "remote")
    by_period, by_frequency = (
        perfd_json("compare", "-e", f"cycles/{term}/", *options)
        for term in ("period=25000000", "freq=100")
    )

    assert verdict(by_period, by_frequency) == "unknown"


@pytest.mark.parametrize(("most", "expected"), [(1.01, "better"), (3, "unknown")])
def test_a_run_that_was_held_up_is_not_better(verdict, most, expected):
    assert verdict(program({1: 100}), program({1: 50}, pace=[1, most])) == expected


def test_a_longer_run_at_the_same_rate_is_no_worse(verdict):
    assert verdict(program({1: 10}), program({1: 10}, seconds=60)) == "same"


def test_the_cpus_that_either_result_isolates_are_judged(verdict):
    assert verdict(program({1: 90, 2: 1}, isolated=[2]), program({2: 2})) == "worse"


def test_worse_exits_0_unless_asked(diff):
    assert diff(program({1: 1}), program({1: 9})).exit_code == 0


@pytest.fixture
def ruling(diff):
    def judge(before, after, *options):
        found = json.loads(diff(before, after, "--json", *options).stdout)
        return found["verdict"], found["codes"]

    return judge


@pytest.mark.parametrize(
    ("more", "codes"),
    [
        ({"lower_bound": True}, ["unserved"]),
        ({"skipped": [{"reason": "A perf_event_open that failed.", "count": 1}]}, ["log_gap"]),
        ({"calls": {"event.open": 4}}, ["collects_less"]),
        ({"calls": {"event.open": 2, "event.read": 40}}, ["collects_less"]),
        ({"calls": {"event.open": 4, "event.read": 20}}, ["collects_less"]),
        ({"verdict": {"never_counted": ["cycles"]}}, ["collects_less", "no_counter"]),
        ({"steady": None, "ledger": {"entries": [], "now": 5}}, ["too_short"]),
        ({"cpus": [{}] * 4}, ["unlike_runs"]),
    ],
)
def test_doing_less_is_no_improvement_in_an_old_result(ruling, more, codes):
    assert ruling(program({1: 100}), program({}, **more)) == ("unknown", codes)


def today(rate, *codes, accept=(), **collected):
    full = {"counters": 4, "counted_share": 1, "values_per_second": 100, "never_counted": []}
    notes = [{"code": code, "effect": "may_cost_more", "text": f"{code} {rate}."} for code in codes]
    return program({1: rate}, notes=notes, collected=full | collected, accept=accept)


@pytest.mark.parametrize(
    "less",
    [
        {"counters": 3},
        {"counted_share": 0.5},
        {"values_per_second": 90},
        {"never_counted": ["cycles"]},
    ],
)
def test_a_run_that_collects_less_is_never_better(ruling, less):
    before, waiver = today(100), ("--accept", "collects_less")

    assert ruling(before, today(10)) == ("better", [])
    assert ruling(before, today(10, **less)) == ("unknown", ["collects_less"])
    assert ruling(before, today(10, **less), *waiver) == ("same", [])
    assert ruling(before, today(200, **less), *waiver) == ("worse", [])
    assert ruling(before, today(10, **less), "--tolerance", "20")[0] != "better"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (today(9), today(1, "stand_in"), ("unknown", ["stand_in"])),
        (today(9, "stand_in"), today(1, "stand_in"), ("better", [])),
        (today(9, "stand_in"), today(1), ("better", [])),
        (today(9, "bpf"), today(1, "bpf"), ("unknown", ["bpf"])),
        (today(9, "bpf"), today(1, "bpf", accept=["bpf"]), ("better", [])),
        (today(9), today(1, "of_a_later_release"), ("unknown", ["unserved"])),
    ],
)
def test_shared_notes_cancel_but_for_lower_bounds(ruling, before, after, expected):
    assert ruling(before, after) == expected


def test_a_real_log_that_reads_less_often_collects_less(ruling):
    def reading(times):
        reads = (at(4 * (n + 1) / times, read(3))[0] for n in range(times))
        return replay([*at(0, opened(3)), *reads])

    assert ruling(reading(40), reading(20)) == ("unknown", ["collects_less"])
    assert ruling(reading(20), reading(40)) == ("worse", [])


def test_the_verdict_leads_and_the_rest_is_on_request(diff):
    after = program({1: 2}, machine={"summary": "skylake-x."})
    after["caveats"] = [f"Guess {number}." for number in range(40)]
    entry = after["steady"]["entries"][0]
    after["steady"]["entries"] += [entry | {"cause": f"cause{n} " * 9} for n in range(40)]

    short, whole = (diff(program({1: 1}), after, *more).stdout for more in ((), ("-v",)))

    assert short.startswith("Worse.")
    assert "skylake-x" in short
    assert len(short.splitlines()) <= 25
    assert "Guess 39." in whole and "cause39" in whole


def test_256_noisy_cpus_make_a_short_table(diff):
    after = program({cpu: 100 + cpu * 7 % 23 - 11 for cpu in range(256)})

    text = diff(program(dict.fromkeys(range(256), 100)), after).stdout

    assert len(text.splitlines()) <= 25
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


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize(
    ("command", "subject", "expected"),
    [("compare", "v1-agent.yaml", "same"), ("replay", "agent.strace", "unknown")],
)
def test_results_of_earlier_releases_are_read(diff, release, command, subject, expected):
    """That log has an open that its host refused."""
    now = perfd(command, STORED / subject, "--machine", SMALL, "--json").stdout

    result = diff((STORED / release / f"{command}.json").read_bytes(), now.encode(), "--json")

    assert json.loads(result.stdout)["verdict"] == expected
    assert all(part["before"] == part["after"] for part in json.loads(result.stdout)["parts"])


def test_a_stored_exec_is_read_with_its_rates(diff):
    saved = (STORED / "0.2.0" / "exec.json").read_bytes()

    (part,) = json.loads(diff(saved, saved, "--json").stdout)["parts"]

    entries = json.loads(saved)["steady"]["entries"]
    rate = sum(each["per_second"] for each in entries if each["cpu"] in (2, 3))
    assert (part["verdict"], part["basis"]) == ("same", "steady")
    assert part["before"] == pytest.approx(rate) and rate > 0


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
    assert verdict(before, after, "--accept", "unlike_runs") == "same"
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


def test_fewer_cpus_cannot_be_told_unless_that_is_accepted(verdict):
    before, after = program({1: 10}), program({1: 10}, cpus=[{}] * 8)

    assert verdict(before, after) == "unknown"
    assert verdict(before, after, "--accept", "unlike_runs") == "same"


def test_two_runs_that_counted_nothing_cannot_be_told(verdict):
    idle = replay([opened(3, more="disabled=1, ")])

    assert verdict(idle, idle) == "unknown"
    assert verdict(idle, idle, "--accept", "nothing_counted") == "same"

"""Parallel blocks, under `perfd run` and `perfd explore`."""

import json
import shlex

import pytest

from perfd.formats.examples import EXAMPLES
from tests.support import perfd

TWO_READERS = """\
steps:
  - event.open: {name: e, event: hw/a/, cpu: 3}
  - parallel:
      - event.read: {name: e, caller: 0}
      - event.close: {name: e, caller: 1}
"""
HELD = """\
steps:
  - event.open: {name: e, event: hw/a/, cpu: 3}
  - cpu.hold: {cpu: 3}
  - parallel:
      - event.read: {name: e}
"""


def explore(source, *options, stdin=None):
    result = perfd("explore", source, "--json", *options, stdin=stdin)
    return json.loads(result.stdout)["scenarios"]


@pytest.mark.parametrize(
    ("example", "order", "problem"),
    [
        ("harvest", "a,cpu3,a,b,cpu3,b,a,cpu3", "500 counts of event 'e' were lost"),
        ("intel-pt", "a,b,a", "a disable of event 'trace' was lost"),
        ("vpa", "a,b,cpu3,a", "enable flag clear"),
    ],
)
def test_it_finds_each_bug_unaided_and_nothing_in_its_cure(example, order, problem):
    path = EXAMPLES / "races" / f"{example}.yaml"
    assert "expect:" not in path.read_text()

    buggy, cured = explore(path)

    assert problem in buggy["shortest"]["problems"][0]
    assert len(buggy["shortest"]["order"]) == len(order.split(","))
    assert (cured["exhaustive"], cured["failing"]) == (True, 0)
    again = perfd(*shlex.split(buggy["replay"])[1:])
    assert again.exit_code == 1
    assert problem in again.stdout


def test_it_runs_every_order_once():
    lane = "[{clock.advance: {ns: 1}}, {clock.advance: {ns: 2}}]"

    (result,) = explore("-", stdin=f"steps: [parallel: [{lane}, {lane}, {lane}]]")

    # 6! / (2! 2! 2!)
    assert (result["orders"], result["exhaustive"]) == (90, True)


def test_past_the_bound_a_seeded_sample_finds_what_the_first_orders_miss():
    filler = "{repeat: 6, steps: [{clock.advance: {ns: 0}}]}"
    first = f"[{{clock.advance: {{ns: 1}}, expect: {{now: 1}}}}, {filler}]"
    text = f"steps: [parallel: [{first}, [{{clock.advance: {{ns: 1}}}}, {filler}]]]"

    runs = [explore("-", "--bound", 20, "--seed", seed, stdin=text)[0] for seed in (1, 1, 2)]

    assert runs[0] == runs[1] != runs[2]
    assert (runs[0]["orders"], runs[0]["exhaustive"]) == (40, False)
    assert runs[0]["shortest"]["order"] == ["b", "a"]


def test_run_takes_one_order_and_explore_finds_the_other():
    assert perfd("run", "-", stdin=TWO_READERS).exit_code == 0

    (result,) = explore("-", stdin=TWO_READERS)

    assert (
        "-:4: step 2.a1 (event.read): error: expected success" in result["shortest"]["problems"][0]
    )
    ordered = perfd("run", "-", stdin=TWO_READERS + "    order: b,a\n")
    assert ordered.exit_code == 1
    assert "-:4: step 2.a1 (event.read)" in ordered.stderr


@pytest.mark.parametrize("command", ["run", "explore"])
def test_a_deadlock_is_reported_and_can_be_expected(command):
    stuck = perfd(command, "-", stdin=HELD)

    assert stuck.exit_code == 1
    assert "wait for CPU 3, which is held" in stuck.output
    assert perfd(command, "-", stdin=HELD + "    expect: {error: EDEADLK}\n").exit_code == 0


@pytest.mark.parametrize(
    ("text", "options", "saying"),
    [
        ("steps: [stats.get]", (), "no parallel block"),
        ("steps: [parallel: [stats.get]]", (), "cannot be called in a parallel block"),
        ("steps: [parallel: [parallel: [stats.reset]]]", (), "cannot hold another"),
        (TWO_READERS.replace("caller: 1", "calller: 1"), (), "-:5: step 2.b1: unknown argument"),
        (TWO_READERS, ("--order", "cpu3"), "move 1 cannot be cpu3 (choices: a, b)"),
    ],
)
def test_bad_input_says_what_is_wrong(text, options, saying):
    result = perfd("explore", "-", *options, stdin=text)

    assert result.exit_code == 2
    assert saying in result.stderr


def racing_a_close(expect):
    return TWO_READERS.replace("caller: 0}", f"caller: 0}}\n        expect: {expect}")


def test_a_step_may_have_one_of_several_outcomes_and_cross_calls_have_a_range():
    scenario = racing_a_close("{one_of: [{xcalls: [3]}, {error: ENOENT}]}")
    (found,) = explore("-", stdin=scenario)

    assert (found["failing"], found["cheapest"]["xcalls"], found["dearest"]["xcalls"]) == (0, 1, 2)
    assert "parallel blocks: 1 to 2." in perfd("explore", "-", stdin=scenario).output
    (again,) = explore("-", "--order", ",".join(found["dearest"]["order"]), stdin=scenario)
    assert again["cheapest"]["xcalls"] == 2
    assert perfd("run", "-", stdin=scenario).exit_code == 0


def test_an_outcome_that_is_none_of_those_listed_fails():
    (found,) = explore("-", stdin=racing_a_close("{one_of: [{}, {error: EBUSY}]}"))

    assert 0 < found["failing"] < found["orders"]
    assert '{"error": "EBUSY"}], got {"error": "ENOENT' in found["shortest"]["problems"][0]


@pytest.mark.parametrize(
    ("expect", "problem"),
    [
        ("{one_of: []}", "is a list such as"),
        ("{one_of: [success, ENOENT]}", "is a list such as"),
        ("{one_of: [{}], value: 1}", "stands alone"),
        ("{one_of: [{valeu: 1}]}", "did you mean 'value'"),
        ("{one_of: [{error: ENOENT, value: 1}]}", "an errno name"),
    ],
)
def test_a_bad_list_of_outcomes_is_explained(expect, problem):
    result = perfd("explore", "-", stdin=racing_a_close(expect))

    assert result.exit_code == 2
    assert problem in result.output


@pytest.mark.parametrize("options", [(), ("--order", "a")])
def test_it_says_what_was_guessed(options):
    text = "machine: zen3\n" + TWO_READERS.replace("hw/a/", "made_up.event")

    (result,) = explore("-", *options, stdin=text)

    assert "stand-in" in " ".join(result["assumptions"])
    assert perfd("explore", "-", *options, stdin=text).stdout.startswith("! 'made_up.event'")


def test_a_sample_of_orders_claims_nothing_of_the_rest():
    said = " ".join(perfd("explore", "harvest", "--bound", 3).stdout.split())

    assert "orders that pass: 4, in each that was tried." in said


def test_an_order_with_moves_left_over_says_so():
    result = perfd("explore", "harvest", "--scenario", 2, "--order", "b,a,b,cpu3,cpu99,z")

    assert result.exit_code == 0 and "6 moves, but all is over after 4" in result.stdout

"""`perfd versus`: one thing under two forms of a kernel change."""

import json
import sys

import pytest

from tests.programs.logs import ioctl, opened
from tests.support import missing, perfd, perfd_json

GROUP_RESET = "\n".join([opened(3), opened(4, group=3), ioctl(3, "RESET", "0x1")])


def versus(*arguments, stdin=None):
    result = perfd("versus", "--json", *arguments, stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def moved(part, figure):
    rows = (row for row in part["rows"] if row["figure"] == figure)
    return {row["cause"]: (row["cpus"], row["before"], row["after"]) for row in rows}


def test_a_step_that_only_one_form_has_is_shown_and_is_not_called_worse():
    result = versus("pause", "run", "pause")

    first = result["steps"][0]
    assert (first["step"], first["times"], first["after"]) == ("event.pause", 100, "succeeds")
    assert "ENOSYS" in first["before"]
    assert result["verdict"] == "unknown"


def test_a_different_answer_is_shown_with_no_expect():
    scenario = {
        "machine": {
            "preset": "powervm-lpar",
            "running": [{"name": "v", "cpus": "0", "guest": True}],
        },
        "steps": [
            {"event.open": {"name": "a", "event": "vpa_pmu/l1_to_l2_lat/", "cpu": 0}},
            {"clock.advance": {"ns": 10**9}},
            {"event.read": {"name": "a"}},
            {"event.read": {"name": "a"}},
        ],
    }

    (step,) = versus("vpa_pmu=as_posted,corrected", "run", "-", stdin=json.dumps(scenario))["steps"]

    posted, corrected = (int(step[side].removeprefix("value ")) for side in ("before", "after"))
    assert posted == 2 * corrected > 0


def test_a_guest_is_run_under_both_forms():
    writes = [{"wrmsr": {"msr": "0x186", "value": value}} for value in (0x5100C4, 0x1100C4) * 3]
    guest = {"machine": {"preset": "intel-server", "cores": 2}, "vcpu": {"cpu": 1}, "steps": writes}

    parts = versus("pause", "vpmu", "-", stdin=json.dumps(guest))["parts"]

    reuse = next(part for part in parts if part["name"].endswith("reuse"))
    assert moved(reuse, "opens") == {"event.open": ([1], 3, 1)}


def test_a_piped_log_is_replayed_under_both_forms():
    result = versus("group_ioctl", "replay", "-", "--machine", "intel-server", stdin=GROUP_RESET)

    assert moved(result["parts"][0], "xcalls")["event.reset"] == ([1], 2, 1)
    assert (result["before"], result["after"]) == ("group_ioctl=absent", "group_ioctl=corrected")
    assert result["verdict"] == "better"


def test_going_back_fails_when_asked():
    command = ("group_ioctl=corrected,absent", "replay", "-", "--machine", "intel-server")
    result = perfd("versus", "--fail-if-worse", "-v", *command, stdin=GROUP_RESET)

    assert result.exit_code == 1
    assert ["cross-calls", "event.reset", "1", "1", "2", "+100%"] in map(
        str.split, result.stdout.splitlines()
    )


def test_an_agent_that_one_form_cannot_run_says_why():
    options = ("--machine", "powervm-lpar", "-e", "vpa_pmu/l1_to_l2_lat/", "--policy", "remote")
    result = versus("vpa_pmu", "compare", *options)

    assert result["verdict"] == "unknown"
    assert "vpa_pmu=absent" in result["sentences"][0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("paws run reads", "did you mean 'pause'"),
        ("pause=absent,absent run reads", "two different forms"),
        ("pause=posted run reads", "unknown form"),
        ("pause top", "'top'"),
        ("pause run no-such-file", "no-such-file"),
        ("pause run reads --change pause=absent", "leave out its --change"),
        ("pause run reads --report /dev/null", "both runs would write --report"),
        ("pause compare -e cycles --isolated 1 --budget 0", "judges no --budget"),
    ],
)
def test_bad_input_names_its_cause(line, message):
    result = perfd("versus", *line.split())

    assert result.exit_code == 2
    assert message in result.stderr


def test_what_a_guests_run_assumed_is_kept():
    caveats = versus("pause", "vpmu", "demo")["caveats"]

    assert any("core-only" in each for each in caveats)


def test_an_agents_machine_may_be_piped_and_every_policy_is_judged():
    machine = "preset: intel-server\npackages: 1\ncores: 2\n"
    options = ("-e", "cycles", "--interval", "100ms", "--policy", "remote", "--policy", "pinned")

    result = versus("pause", "compare", "--machine", "-", *options, stdin=machine)

    remote, pinned = result["parts"]
    assert (result["verdict"], remote["judged"], pinned["judged"]) == ("same", True, True)
    alone = perfd_json("compare", "--machine", "-", *options, stdin=machine)["policies"]["remote"]
    assert remote["before"] == remote["after"] == sum(each["per_second"] for each in alone["rates"])


@pytest.mark.parametrize(
    ("change", "machine", "runs"), [("group_ioctl", "kvm-guest", 1), ("vpa_pmu", "powervm-lpar", 2)]
)
def test_a_program_runs_again_only_if_it_would_see_another_machine(tmp_path, change, machine, runs):
    if sys.platform != "linux":
        missing("Linux")
    marks = tmp_path / "marks"

    versus(change, "exec", "--machine", machine, "--", "sh", "-c", 'echo >> "$0"', marks)

    assert marks.read_text() == "\n" * runs


def test_a_verdict_that_rests_on_failed_steps_leads_with_them():
    result = versus("pt_local=as_posted,corrected", "run", "intel-pt")

    assert result["verdict"] == "worse"
    assert "after: as posted" in result["sentences"][0]
    assert "`expect` go from 0 to 1" in result["sentences"][0]


def test_a_program_is_held_to_paranoid(monkeypatch):
    if sys.platform != "linux":
        missing("Linux")
    from perfd.workloads.program import live

    levels, run_program = [], live.run_program
    monkeypatch.setattr(live, "run_program", lambda *a: levels.append(a[-1]) or run_program(*a))

    versus("pause", "exec", "--machine", "kvm-guest", "--paranoid", "2", "--", "true")

    assert levels == [2]

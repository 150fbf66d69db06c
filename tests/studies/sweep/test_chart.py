from pathlib import Path
from xml.etree import ElementTree

from perfd.report.sweep import show_crossovers
from perfd.report.sweep_chart import _style, write_chart
from perfd.studies.sweep.curves import Crossover, trace_curves
from perfd.studies.sweep.points import Point
from perfd.workloads.agent.policies import POLICIES
from tests.studies.sweep.support import GRID, sweep

AGENT = r"$\nosuch$ <&>"


def curves(**costs):
    """A cost for each of 2, 4, 8… CPUs. `mask` collects less."""
    rows = [
        Point({"kind": "compare", "machine": f"m{n}", "agent": AGENT, "policy": policy}).row(
            "ok", cpus=2**n, span_ns=10**9, disturbances=cost, counters=1 + (policy != "mask")
        )
        for policy, each in costs.items()
        for n, cost in reversed(list(enumerate(each, start=1)))
    ]
    return trace_curves(rows, "disturbances")


def test_a_policy_overtakes_by_passing_another_and_not_by_touching_it():
    (passing,) = curves(remote=[1, 5, 9], move=[4, 5, 6])
    (touching,) = curves(remote=[1, 5, 5], move=[4, 5, 6])

    assert list(passing.crossovers()) == [Crossover("move", "remote", 0, 2)]
    assert list(touching.crossovers()) == []


def test_crossovers_are_told_and_drawn_with_users_text_as_it_is(capsys):
    panels = curves(remote=[0, 900], mask=[4, 6])
    show_crossovers(panels, "disturbances")
    write_chart("out.svg", panels, "disturbances")

    assert (
        "mask overtakes remote between m1 (2 CPUs) and m2 (4 CPUs), but collects less."
        in capsys.readouterr().out
    )
    texts = set(ElementTree.parse("out.svg").getroot().itertext())
    assert {AGENT, "mask overtakes remote", "100"} <= texts


def test_the_command_writes_a_png():
    assert sweep("out.csv", *GRID, "--interval", "1s", "--chart", "out.png").exit_code == 0
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_no_two_policies_are_drawn_alike():
    assert len({_style(policy)["marker"] for policy in POLICIES}) == len(POLICIES)

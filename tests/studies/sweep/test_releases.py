"""Rows outlive rewordings and releases."""

import re
import shutil
from pathlib import Path

import pytest

from perfd.studies.sweep.store import Store
from tests.studies.sweep.support import sweep
from tests.support import ROOT

AGENTS = ("telegraf", "perf-stat", "node_exporter", "rezolus", "cadvisor")
GRIDS = {
    "agents": ["--machine=cloud-guest", *(f"--agent={agent}" for agent in AGENTS)],
    "plain": ["-e", "cycles"],
}


@pytest.mark.parametrize(
    ("release", "grid", "changed"),
    [
        ("0.1.0", "agents", set(AGENTS) - {"telegraf"}),
        ("0.2.0", "agents", {"perf-stat"}),
        ("0.2.0", "plain", set()),
    ],
)
def test_a_releases_rows_are_kept_and_changed_agents_named(release, grid, changed):
    stored = ROOT / f"tests/stored/sweeps/{release}-{grid}.csv"
    shutil.copy(stored, "out.csv")

    result = sweep("out.csv", *GRIDS[grid], "--policy=remote")

    assert result.exit_code == 0, result.stderr
    assert Store("out.csv").read() == Store(str(stored)).read()
    assert set(re.findall(r"shipped agent (\S+)", result.stdout)) == changed
    assert sweep("out.csv", *GRIDS[grid], "--policy=remote", "--span=99s").exit_code == 2


def test_a_key_covers_an_agents_events_and_not_its_prose():
    def status(text):
        Path("agent.yaml").write_text(text)
        return sweep("out.csv", "--machine=small.yaml", "--agent=agent.yaml", "--policy=remote")

    assert status("{name: a, description: One., events: hw/a/}").exit_code == 0
    assert status("{name: b, description: Two., events: hw/a/}").exit_code == 0
    assert status("{name: b, description: Two., events: hw/b/}").exit_code == 2


def test_perf_stats_agent_counts_stalled_cycles_where_there_are_any():
    Path("zen.yaml").write_text("{processor: zen1, packages: 1, cores: 1, threads: 1}")

    sweep("out.csv", "--machine=zen.yaml", "--agent=perf-stat", "--policy=remote")

    assert [row.counters for row in Store("out.csv").read()] == [10]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_rows_outlive_a_new_reading_of_their_machines_file(release, monkeypatch):
    monkeypatch.setattr("perfd.studies.sweep.points.RELEASE", "perfd 9.0.0")
    shutil.copytree(ROOT / "tests/stored/sweeps", ".", dirs_exist_ok=True)
    out = f"{release}-lscpu.csv"
    before = Store(out).read()
    grid = ["--machine=guest.txt", "--machine=arm.txt", "--agent=own.yaml", "--policy=remote"]

    result = sweep(out, *grid)

    assert result.exit_code == 0, result.stderr
    assert Store(out).read() == before
    assert re.findall(r"release read (\S+)", result.stderr) == ["guest.txt", "arm.txt"]
    assert "shipped agent" not in result.stdout
    assert sweep(out, *grid, "--span=99s").exit_code == 2
    if release == "0.2.0":
        assert sweep(out, *grid, "--busy=1").exit_code == 2


@pytest.mark.parametrize("more", [[], ["--prune"]])
def test_rows_of_the_former_default_machine_stay_and_the_refusal_says_how_to_resume(more):
    stored = ROOT / "tests/stored/sweeps/0.1.0-plain.csv"
    shutil.copy(stored, "out.csv")
    grid = [*GRIDS["plain"], "--policy=remote", *more]

    refused = sweep("out.csv", *grid)

    assert refused.exit_code == 2
    assert "--machine intel-server" in " ".join(refused.stderr.split())
    assert Path("out.csv").read_bytes() == stored.read_bytes()
    assert sweep("out.csv", *grid, "--machine=intel-server").exit_code == 0
    assert Store("out.csv").read() == Store(str(stored)).read()

"""Work that could not end, and numbers that are none, are refused before anything is run."""

import json

import click
import pytest

from perfd.cli import main
from perfd.workloads import effort
from tests.programs.logs import close, opened, read
from tests.support import ROOT, perfd


@pytest.mark.parametrize(
    ("words", "option"),
    [
        ("compare cadvisor --machine amd-server --containers 10000", "--containers"),
        ("compare -e cycles --interval 1us --span 1d --emit-scenario x.yaml", "--emit-scenario"),
        ("compare -e cycles --interval 1us --span 1d --full", "--span"),
        ("compare -e cycles --interval 100000d", "--interval"),
        ("compare -e cycles --span nan", "--span"),
        ("compare -e cycles --isolated 1 --budget nan", "--budget"),
        ("compare -e cycles --isolated 1 --budget inf", "--budget"),
        ("stat -I 1 sleep 86400", "-I"),
        ("stat -I 1 --interval-count 1000000000", "--interval-count"),
        ("load --rate nan", "--rate"),
        ("load --rate 0.001", "--rate"),
        ("load -n 1000000000000", "--operations"),
        ("load --mix remote=" + "9" * 400, "--mix"),
        ("soak --duration 100000d", "--duration"),
        ("verify --count 1000000000000", "--count"),
        ("stat --duration inf", "--duration"),
        ("sweep --out rows.csv -e cycles --interval 0s", "--interval"),
        ("soak --epoch 0s", "--epoch"),
        ("sweep --out rows.csv --soak-seeds 1-50000 --jobs 50000", "--jobs"),
    ],
    ids=lambda words: words[:60],
)
def test_hopeless_work_is_refused_by_its_option(words, option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    result = perfd(*words.split())

    assert (result.exit_code, result.stdout) == (2, "")
    assert option in result.stderr


def test_a_long_span_is_fine_when_it_is_scaled():
    words = "compare -e cycles --machine cloud-guest --policy remote --interval 1us --span 1d"

    assert perfd(*words.split()).exit_code == 0


def test_a_hopeless_point_of_a_sweep_fails_at_once_and_the_rest_run(tmp_path):
    words = "sweep -e cycles --policy remote --interval 1us --interval 1d --span 1d --full -j 1"

    result = perfd(*words.split(), "--out", tmp_path / "rows.csv")

    _, hopeless, fine = (tmp_path / "rows.csv").read_text().splitlines()
    assert result.exit_code == 1
    assert "shorten --span" in hopeless and ",ok," in fine


@pytest.mark.parametrize(("limit", "status"), [(20, 0), (19, 2)])
def test_the_limit_on_events_counts_those_that_would_be_opened(monkeypatch, limit, status):
    monkeypatch.setattr(effort, "EVENTS_MAX", limit)
    words = "compare cadvisor --machine cloud-guest --containers 3 --policy mask --mask 0"

    assert perfd(*words.split()).exit_code == status


def test_a_huge_bound_is_refused_only_if_there_are_that_many_orders():
    lanes = [[{"clock.advance": {"ns": 1}}] * 10] * 4
    scenario = json.dumps({"steps": [{"parallel": lanes}]})

    result = perfd("explore", "-", "--bound", 10**18, stdin=scenario)

    assert result.exit_code == 2 and "--bound" in result.stderr
    assert perfd("explore", "harvest", "--scenario", 2, "--bound", 10**18).exit_code == 0


@pytest.mark.parametrize(
    ("log", "limit", "needed"),
    [
        ([opened(3), close(3), opened(3), opened(4)], "EVENTS_MAX", 2 * 30),
        ([opened(3), read(3), read(3)], "CALLS_MAX", 3 * 30),
    ],
)
def test_scaling_is_refused_after_the_first_pass(monkeypatch, log, limit, needed):
    def replay(allowed):
        monkeypatch.setattr(effort, limit, allowed)
        return perfd("replay", "-", "--scale-to", "cloud-guest", stdin="\n".join(log) + "\n")

    assert replay(needed).exit_code == 0
    assert "give --scale-to a smaller machine" in replay(needed - 1).stderr


def test_a_guest_that_would_take_samples_for_ever_is_refused():
    guest = (ROOT / "perfd/examples/guests/sampling.yaml").read_text()

    result = perfd("vpmu", "-", stdin=guest.replace("branches: 20000000", f"branches: {10**15}"))

    assert result.exit_code == 2
    assert "work: at this pace" in result.stderr


def test_every_option_that_takes_a_fraction_refuses_nan():
    isolated = ["--isolated", "1"]
    needed = {
        "compare": ["-e", "cycles", *isolated],
        "exec": [*isolated, "true"],
        "replay": [*isolated, "-"],
    }
    options = [
        (name, param.opts[-1])
        for name, command in main.commands.items()
        for param in command.params
        if isinstance(param.type, click.types.FloatParamType)
    ]

    assert options
    for name, option in options:
        result = perfd(name, option, "nan", *needed.get(name, []))
        assert result.exit_code == (125 if name == "exec" else 2) and option in result.stderr

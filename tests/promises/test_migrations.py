"""`as_posted` is gone from live descriptions, and still opens wherever it was stored."""

import json
import shutil

import pytest

from perfd.formats.machine import load_machine
from perfd.model.machine.changes import asked_forms
from tests.support import ROOT, Sim, perfd, refused

POSTED = {"pt_local": "as_posted", "vpa_pmu": "as_posted"}


def test_a_live_description_does_not_take_it():
    with refused("EINVAL", "as_posted"):
        Sim(as_posted=True)


@pytest.mark.parametrize(
    ("text", "forms"),
    [
        ("as_posted: true", POSTED),
        ("as_posted: false", {}),
        ("{as_posted: true, changes: {pt_local: absent}}", POSTED | {"pt_local": "absent"}),
        ("{as_posted: true, kernel: {changes: {vpa_pmu: absent}}}", POSTED | {"vpa_pmu": "absent"}),
    ],
)
def test_a_description_keeps_its_meaning(tmp_path, text, forms):
    (tmp_path / "m.yaml").write_text(text)

    assert asked_forms(load_machine(str(tmp_path / "m.yaml")).description) == forms


def test_a_scenario_may_have_it_in_a_step():
    changes = Sim(changes=POSTED).machine_info()["changes"]
    steps = [
        {"machine.create": {"as_posted": True}},
        {"machine.info": {}, "expect": {"changes": changes}},
    ]

    assert perfd("run", "-", stdin=json.dumps({"steps": steps})).exit_code == 0


def test_a_guest_may_have_it():
    guest = {"machine": {"cores": 2, "as_posted": True}, "steps": ["exit"]}

    assert perfd("vpmu", "-", stdin=json.dumps(guest)).exit_code == 0


@pytest.mark.parametrize(
    ("out", "grid"),
    [
        ("0.2.0-posted.csv", ("--machine=posted.yaml", "-e", "cycles", "--policy=remote")),
        ("0.2.0-races.csv", ("--explore=intel-pt", "--explore=vpa")),
    ],
)
def test_a_sweep_keeps_its_rows(tmp_path, monkeypatch, out, grid):
    shutil.copytree(ROOT / "tests/stored/sweeps", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    before = (tmp_path / out).read_bytes()

    assert perfd("sweep", "--out", out, *grid).exit_code != 2
    assert (tmp_path / out).read_bytes() == before

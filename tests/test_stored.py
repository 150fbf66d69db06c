"""What users stored with a released perfd still opens. Journals and sweeps have their own tests."""

import json

import pytest

from tests.support import ROOT, perfd

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("name", ["v1-scenario.yaml", "v1-emitted.jsonl"])
def test_a_stored_scenario_passes(name):
    assert perfd("run", STORED / name).exit_code == 0


def test_a_stored_agent_machine_and_profile_still_give_their_answer():
    files = ("--machine", STORED / "v1-machine.yaml", "--costs", STORED / "v1-profile.yaml")

    report = json.loads(perfd("compare", STORED / "v1-agent.yaml", *files, "--json").stdout)

    assert report["policies"]["remote"]["counts"]["xcalls"] == 400
    assert any("profile measured" in sentence for sentence in report["assumptions"])

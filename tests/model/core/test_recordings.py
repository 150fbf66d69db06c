"""The proof: perfd's replies, over a socket, equal a real kernel's."""

import pytest

from perfd.formats.scenario.load import load_scenarios
from perfd.workloads.scenario import run_scenario
from tests.support import RECORDINGS

FILES = sorted(RECORDINGS.glob("*.jsonl*"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_reply_equals_the_kernels(client, path):
    scenarios = load_scenarios(str(path))

    failures = [str(f) for each in scenarios for f in run_scenario(client, each).failures[:1]]

    assert failures == []


def test_no_recording_has_gone_missing():
    kinds = {"percpu", "groups", "tasks", "multiplex", "inherit", "scopes", "cgroups", "hotplug"}
    real = {"skylake-x", "skylake-x-no-smt", "icelake-x", "sapphire-rapids", "alder-lake"}
    real |= {"intel-v1", "zen3", "kvm-guest", "others", "named-real"}
    assert {path.name.split(".")[0] for path in FILES} >= {"named", "mixed", *kinds, *real}

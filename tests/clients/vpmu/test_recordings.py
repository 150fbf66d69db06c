"""The vPMU against recordings of Linux's own, made by `make record KINDS=kvm`."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest

from tests.oracle.kvm.generate import HOSTS
from tests.oracle.kvm.replay import first_difference, replay

PATH = Path(__file__).parents[2] / "recordings" / "kvm" / "guests.jsonl.gz"


@pytest.fixture(scope="module")
def recordings():
    return [json.loads(line) for line in gzip.decompress(PATH.read_bytes()).splitlines()]


@pytest.mark.parametrize("host", HOSTS)
def test_reuse_equals_kvm_at_every_step(recordings, host):
    chosen = [each for each in recordings if each["guest"]["description"] == host]

    assert len(chosen) >= 20
    assert list(filter(None, map(first_difference, chosen))) == []


def test_the_recordings_have_every_kind_of_outcome(recordings):
    outcomes = (each for one in recordings for step in one["kvm"] for each in step.split(";"))
    seen = Counter(each.split()[0] for each in outcomes if each)

    assert len(recordings) >= 200
    kinds = ("create", "pause", "period", "enable", "read", "release", "xcall", "pmi", "#GP", "=")
    assert min(seen[kind] for kind in kinds) >= 100


def test_another_policy_would_not_pass(recordings):
    def differs(recording):
        guest = recording["guest"]
        other = {**guest, "vcpu": {**guest["vcpu"], "policy": "recreate"}}
        return list(replay(other)) != recording["kvm"]

    assert sum(map(differs, recordings[:10])) >= 5

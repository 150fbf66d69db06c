"""A design that would deadlock Linux fails here."""

import pytest

from perfd_client import PerfdError
from perfd_client.vpmu import Msr
from perfd_client.vpmu.vcpu import Vcpu
from tests.clients.vpmu.support import COUNT_INSTRUCTIONS


def test_reprogramming_a_counter_without_a_full_exit_is_refused(reusing, monkeypatch):
    reusing.wrmsr(Msr.GLOBAL_CTRL, 1)
    reusing.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS)

    def on_the_fast_path(vcpu, **_):
        yield from vcpu._reprogram(vcpu._counters[0])

    monkeypatch.setattr(Vcpu, "exit_and_enter", on_the_fast_path)
    with pytest.raises(PerfdError, match="EDEADLK"):
        reusing.exit(fast=True)

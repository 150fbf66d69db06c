"""A software event goes on beside the others, which need not make way."""

import random

import pytest

from perfd.api.client import LocalClient
from perfd.model.core import counting
from perfd.model.core.scheduler import dealing


def test_opening_one_takes_none_of_the_others_off(monkeypatch):
    client, stopped = LocalClient({"preset": "kvm-guest"}), []
    monkeypatch.setattr(counting, "stop", lambda event, cpu: stopped.append(event))
    for number in range(50):
        client.event_open(f"e{number}", "cpu-clock", cpu=1)
        client.clock_advance(1000)

    assert stopped == []
    assert [client.event_read(name)["value"] for name in ("e0", "e49")] == [50_000, 1000]


def random_calls(seed):
    pick = random.Random(seed).choice
    yield "cgroup.create", {"name": "c"}
    yield "task.create", {"name": "t", "cgroup": "c"}
    yield "task.create", {"name": "u"}
    for number in range(200):
        other = f"e{pick(range(number + 1))}"
        where = pick(
            [{"cpu": 1}] * 6 + [{"task": "t"}] * 3 + [{"cpu": 1, "cgroup": "c"}] * (seed % 2)
        )
        flags = [{"pinned": True}, {"exclusive": True}, {"disabled": True}, {"period": 100_000}]
        how = pick([{}] * 6 + [{"group": other}] * (seed // 4) + flags)
        event = pick(["cs", "cpu-clock", "task-clock", "faults", "faults", "cycles"])
        yield "event.open", {"name": f"e{number}", "event": event, **where, **how}
        yield f"event.{pick(['enable', 'disable', 'close', 'read', 'read_group'])}", {"name": other}
        yield "clock.advance", {"ns": pick([0, 1000, 1_000_000])}
        yield "task.run", {"name": pick("ttu"), "cpu": 1}
    yield from (("event.read", {"name": f"e{number}"}) for number in range(200))


@pytest.mark.parametrize("seed", [1, 2, 3, 6])
def test_every_reply_is_what_a_whole_deal_gives(monkeypatch, seed):
    def replies():
        return list(map(str, LocalClient({"preset": "kvm-guest"}).pipeline(random_calls(seed))))

    short = replies()
    monkeypatch.setattr(dealing, "_changes_nobody_else", lambda *_: False)

    assert short == replies()

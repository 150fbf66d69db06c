"""A load on a daemon whose replies lack what 0.1.0's lack."""

import pytest
import trio

from perfd.daemon.process import daemon_process
from perfd_client import Client
from perfd_client.asynchronous import AsyncClient
from perfd_client.load.plan import Plan
from perfd_client.load.run import play_share
from tests.support import perfd


def test_a_load_needs_no_newer_key(monkeypatch):
    pipeline = AsyncClient.pipeline

    async def as_0_1_0(self, calls):
        calls = list(calls)
        assert not any(
            {"msr_trap", "explain", "counters"} & set(arguments) for _, arguments in calls
        )
        replies = await pipeline(self, calls)
        for reply in replies:
            if isinstance(reply, dict):
                reply.pop("changes", None)
                reply.pop("virtualization", None)
        return replies

    monkeypatch.setattr(AsyncClient, "pipeline", as_0_1_0)
    plan, shares = Plan(1, 100, 1, {"remote": 3, "vpmu": 1}, 1, None), []
    with daemon_process() as daemon, Client(daemon.address) as client:
        client.call("machine.create", name="m", **plan.machine(capabilities=True))
        trio.run(play_share, daemon.address, "m", plan, [0], lambda: 0, shares.append)

    assert len(shares[0].latencies_ns) >= 100 and not shares[0].modelled_ns


@pytest.mark.parametrize("command", [("vpmu", "sampling"), ("soak",)])
def test_what_needs_a_newer_daemon_is_refused(monkeypatch, perfd_daemon, command):
    monkeypatch.setattr(Client, "daemon_info", lambda self: {"connections": 1, "machines": 1})

    result = perfd(*command, "--connect", perfd_daemon.address)

    assert result.exit_code == 2 and "0.1.0" in result.stderr

"""Machines, and what ends with a connection."""

import socket

import pytest
import trio
import trio.testing

from perfd.api import find_method
from perfd.api.events import EventArguments, OpenArguments
from perfd.daemon.running import CALLS_UNTIL_ALONE, RunningMachine
from perfd.daemon.turns import TimeSlice
from perfd.model.core import counting
from perfd.model.machine.description import Description
from perfd.model.machine.machine import Machine
from tests.support import RawClient, eventually, refused


def test_a_named_machine_is_shared_and_a_private_one_is_not(perfd_daemon, client):
    with perfd_daemon.connect() as other:
        client.machine_create(name="shared", cores=4)
        client.event_open("e", "hw/a/", cpu=3)
        other.machine_create()
        with refused("ENOENT"):
            other.event_read("e")
        assert client.machine_list()["machines"] == ["default", "shared"]

        other.machine_use("shared")

        assert other.event_read("e")["xcalls"] == [3]


def test_a_destroyed_machine_refuses_those_who_still_point_at_it(perfd_daemon, client):
    client.machine_create(name="m")
    with perfd_daemon.connect() as other:
        other.machine_destroy("m")

    with refused("ENODEV", "destroyed"):
        client.stats_get()
    assert client.machine_create(name="m") == {"cpus": 8}


def test_events_and_tasks_end_with_their_connection_unless_kept(perfd_daemon, client):
    with perfd_daemon.connect() as leaver:
        leaver.task_create("gone")
        leaver.task_run("gone", 2)
        leaver.task_create("kept", keep=True)
        leaver.event_open("gone", "hw/a/", cpu=3)
        leaver.event_open("kept", "hw/a/", cpu=3, keep=True)

    eventually(lambda: client.machine_info()["tasks"] == 1)

    assert client.machine_info()["events"] == 1
    assert client.event_info("kept")["state"] == "active"
    assert not client.machine_info()["cpus"][2]["busy"]


def test_a_name_that_another_connection_reused_does_not_end_with_the_first(perfd_daemon, client):
    with perfd_daemon.connect() as leaver:
        leaver.task_create("marker")
        leaver.event_open("e", "hw/a/", cpu=3)
        client.event_close("e")
        client.event_open("e", "hw/a/", cpu=3)

    eventually(lambda: client.machine_info()["tasks"] == 0)

    assert client.event_info("e")["state"] == "active"


def test_requests_sent_before_a_half_close_are_all_answered_in_order(perfd_daemon):
    with RawClient(perfd_daemon.address) as raw:
        raw.send([0, 0, "event.open", [{"name": "e", "event": "hw/a/", "cpu": 3}]])
        raw.send(*([0, n, "event.read", [{"name": "e", "caller": n % 8}]] for n in range(1, 500)))
        raw.socket.shutdown(socket.SHUT_WR)

        assert [reply[1] for reply in iter(raw.receive, None)] == list(range(500))


def test_a_real_clock_moves_by_itself(client):
    client.machine_create(clock="real")
    client.event_open("e", "hw/b/", cpu=3)

    reading = client.event_read("e")

    assert reading["value"] == 2 * reading["enabled"] > 0
    with refused("EINVAL", "real"):
        client.clock_advance(1)


async def test_a_cross_call_runs_in_its_target_cpus_task(nursery, monkeypatch):
    readers = []
    monkeypatch.setattr(
        counting, "read", lambda *_: readers.append(trio.lowlevel.current_task().name)
    )
    running = RunningMachine(Machine(Description()), nursery, TimeSlice(), print)

    for name, args in [
        ("event.open", OpenArguments("e", "hw/a/", cpu=5)),
        ("event.read", EventArguments("e")),
    ]:
        done = trio.Event()
        assert running.submit(find_method(name), args, 1, lambda _, done=done: done.set()) is None
        await done.wait()

    assert readers == ["cpu5"]


class EndlessSlice(TimeSlice):
    def expired(self):
        return False


async def test_a_connection_serves_its_own_cross_calls_only_while_it_is_alone(nursery, sim):
    sim.event_open("e", "hw/a/", cpu=2)
    sim.stats_reset()
    running = RunningMachine(sim.machine, nursery, EndlessSlice(), pytest.fail)

    async def waits_for_the_cpus_task(owner):
        ended = []
        at_once = running.submit(
            find_method("event.read"), EventArguments("e"), owner, ended.append
        )
        await trio.testing.wait_all_tasks_blocked()
        assert [each.result.xcalls for each in ended or [at_once]] == [[2]]
        return at_once is None

    owners = [1] * (CALLS_UNTIL_ALONE + 2) + [2, 1] * CALLS_UNTIL_ALONE
    waited = [await waits_for_the_cpus_task(owner) for owner in owners]

    assert waited == [True] * CALLS_UNTIL_ALONE + [False] * 2 + [True] * 2 * CALLS_UNTIL_ALONE
    assert sim.total()["ipis"] == len(owners)

"""Each limit's refusal names it, and what ends gives its memory back."""

import gc
from contextlib import ExitStack

import pytest

from perfd.daemon import machines, memory, server
from perfd.daemon.framing import MESSAGE_BYTES_MAX, MESSAGE_ITEMS_MAX
from perfd.model.core.context import Context, CpuContext, Task
from perfd.model.core.event import Event
from perfd.model.hardware.cpulist import CPUS_MAX
from perfd.model.machine import machine
from perfd.model.machine.checking import DEPTH_MAX
from perfd.model.machine.description import NAME_LENGTH_MAX
from tests.support import RawClient, Sim, eventually, refused


def test_the_largest_machine_can_be_listed_cpu_by_cpu_and_a_larger_is_refused(client):
    cpus = [{"cpu": n, "package": n // 128, "core": n, "online": True} for n in range(CPUS_MAX)]

    assert client.call("machine.create", cpus=cpus)["cpus"] >= 8192
    with refused("EINVAL", f"limit is {CPUS_MAX} CPUs"):
        client.machine_create(packages=2, cores=CPUS_MAX)


def test_a_machine_has_room_for_half_a_million_events(sim):
    assert sim.machine.events.limit >= 500_000


@pytest.mark.parametrize(
    ("module", "constant", "method", "arguments", "things"),
    [
        (machine, "EVENTS_MAX", "event.open", {"event": "sw/a/", "cpu": 1}, "events"),
        (machine, "TASKS_MAX", "task.create", {}, "tasks"),
        (machine, "CGROUPS_MAX", "cgroup.create", {}, "cgroups"),
        (machines, "NAMED_MACHINES_MAX", "machine.create", {}, "named machines"),
    ],
)
def test_one_too_many_is_refused(client, monkeypatch, module, constant, method, arguments, things):
    client.machine_destroy("default")
    monkeypatch.setattr(module, constant, 3)
    client.machine_create()
    for name in "abc":
        client.call(method, name=name, **arguments)

    with refused("ENOSPC", f"the limit is 3 {things}"):
        client.call(method, name="d", **arguments)


def test_inherited_copies_count_as_events(monkeypatch):
    monkeypatch.setattr(machine, "EVENTS_MAX", 2)
    sim = Sim()
    sim.busy("parent", 1)
    sim.event_open("e", "sw/a/", task="parent", inherit=True)
    sim.task_create("first", parent="parent")

    with refused("ENOSPC", "the limit is 2 events"):
        sim.task_create("second", parent="parent")
    sim.task_exit("first")
    sim.task_create("second", parent="parent")


def test_cgroups_nest_only_so_deep(sim):
    sim.cgroup_create("1")
    for depth in range(2, machine.CGROUP_DEPTH_MAX + 1):
        sim.cgroup_create(str(depth), parent=str(depth - 1))

    with refused("ENOSPC", f"limit of {machine.CGROUP_DEPTH_MAX}"):
        sim.cgroup_create("deeper", parent=str(machine.CGROUP_DEPTH_MAX))


def test_the_cpus_of_all_machines_are_limited_together(client, monkeypatch):
    monkeypatch.setattr(machines, "ALL_CPUS_MAX", 20)
    client.machine_create(name="second", cores=12)

    with refused("ENOSPC", "the limit is 20 CPUs over all machines"):
        client.machine_create(cores=1)
    client.machine_destroy("second")
    client.machine_create(cores=12)


def test_a_connection_too_many_is_told_so_and_closed(perfd_daemon, monkeypatch):
    monkeypatch.setattr(server, "CONNECTIONS_MAX", 2)
    with ExitStack() as stack:
        clients = [stack.enter_context(perfd_daemon.connect()) for _ in range(2)]
        extra = stack.enter_context(RawClient(perfd_daemon.address))

        assert extra.receive() == [1, None, "EMFILE: the limit is 2 connections", None]
        assert extra.receive() is None
        assert clients[0].call("daemon.info")["connections"] == 2


def test_a_name_can_be_only_so_long(client):
    client.task_create("n" * NAME_LENGTH_MAX)

    with refused("EINVAL", str(NAME_LENGTH_MAX)):
        client.task_create("n" * (NAME_LENGTH_MAX + 1))


def test_a_message_can_be_only_so_large(client):
    with refused("EMSGSIZE", f"limit of {MESSAGE_BYTES_MAX} bytes"):
        client.task_create("n" * MESSAGE_BYTES_MAX)


@pytest.mark.parametrize("value", [[[]] * (MESSAGE_ITEMS_MAX + 1), [[0] * 300] * 300])
def test_a_message_can_hold_only_so_many_items(client, value):
    with refused("ENOSPC", f"the limit is {MESSAGE_ITEMS_MAX} items"):
        client.call("task.create", name=value)
    assert client.machine_info()["tasks"] == 0


@pytest.mark.parametrize("depth", [DEPTH_MAX + 1, 1000, 100_000])
def test_a_message_can_be_only_so_deep(perfd_daemon, depth):
    with RawClient(perfd_daemon.address) as raw:
        raw.socket.sendall(b"\x94\x00\x07\xabtask.create\x91\x81\xa4name" + b"\x91" * depth + b"\0")
        _, request_id, error, _ = raw.receive()

    assert request_id == 7
    assert f"limit of {DEPTH_MAX} levels" in error


def test_any_number_of_empty_lists_can_stand_for_maps(client):
    lane = [{"method": "stats.reset", "arguments": []}] * 200

    assert len(client.call("machine.parallel", lanes=[lane])["outcomes"][0]) == 200


@pytest.fixture
def census():
    """Counts the model's objects, with the collector off, so that none is freed by it."""
    gc.collect()
    gc.disable()
    yield lambda *kinds: sum(type(each) in kinds for each in gc.get_objects())
    gc.enable()


def populate(client):
    for cpu in range(1, 8):
        client.task_create(f"t{cpu}")
        client.task_run(f"t{cpu}", cpu)
        client.event_open(f"group{cpu}", "{cycles,instructions,cs}", cpu=cpu, period=1000)
        client.event_open(f"family{cpu}", "cycles", task=f"t{cpu}", inherit=True)
        client.task_create(f"child{cpu}", parent=f"t{cpu}")
    client.vcpu_enter("t2")
    client.clock_advance(10_000_000)
    client.task_exit("t1")
    client.task_create("t1")


def test_a_destroyed_machine_is_freed_though_a_client_still_points_at_it(client, census):
    client.machine_info()
    before = census(Event, Task, Context, CpuContext)
    client.machine_create(name="m", preset="intel-server")
    populate(client)
    assert census(Event, Task, Context, CpuContext) > before + 100

    client.machine_destroy("m")

    eventually(lambda: gc.collect() and census(Event, Task, Context, CpuContext) == before)


def test_closed_events_are_freed_without_the_collector(perfd_daemon, client, census):
    client.machine_create(name="m", preset="intel-server")
    before = census(Event)
    with perfd_daemon.connect() as owner:
        owner.machine_use("m")
        populate(owner)
        assert census(Event) > before + 30

    eventually(lambda: census(Event) == before)


@pytest.mark.parametrize("enabled", [True, False])
def test_a_large_build_leaves_the_collector_as_it_was(client, enabled):
    try:
        if not enabled:
            gc.disable()
        client.machine_create(cores=2048)

        assert eventually(lambda: gc.isenabled() == enabled)
    finally:
        gc.enable()


def test_an_ended_machines_events_are_freed_without_the_collector(client, census):
    client.machine_create(name="m")
    before = census(Event)
    client.pipeline(
        ("event.open", {"name": f"e{n}", "event": "hw/a/", "cpu": 1}) for n in range(100)
    )

    client.machine_destroy("m")

    eventually(lambda: census(Event) == before)


def test_events_are_hidden_from_the_collector_only_while_they_are_many(client, monkeypatch):
    for module in (memory, machines):
        monkeypatch.setattr(module, "EVENTS_PER_FREEZE", 20)
    gc.unfreeze()
    client.machine_create(name="m")
    client.pipeline(
        ("event.open", {"name": f"e{n}", "event": "hw/a/", "cpu": 1}) for n in range(30)
    )
    assert gc.get_freeze_count() > 0

    client.machine_destroy("m")

    assert gc.get_freeze_count() == 0

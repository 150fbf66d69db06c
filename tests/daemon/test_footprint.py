"""What one request, and all machines together, can make the daemon hold."""

import pytest

from perfd.api import METHODS, footprint
from perfd.daemon import machines
from perfd.daemon.logs import make_logger
from perfd.daemon.running import unheeded
from perfd.formats.journal import replay_journal
from perfd.model.machine import machine
from perfd.model.machine.description import Description
from tests.support import Sim, eventually, refused


def call(method, **arguments):
    return {"method": method, "arguments": arguments}


def braces(members):
    return "{" + ",".join(["sw/a/"] * members) + "}"


def errnos(lane):
    return [each.get("error", "").partition(":")[0] for each in lane]


def family(target, members, children):
    target.task_create("parent")
    target.task_run("parent", 0)
    target.event_open("g", braces(members), task="parent", inherit=True)
    for cpu in range(1, children + 1):
        target.task_create(f"child{cpu}", parent="parent")
        target.task_run(f"child{cpu}", cpu)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(footprint, "BLOCK_ITEMS_MAX", 100)


def test_a_full_block_of_large_group_reads_is_refused_before_any_call(client):
    client.event_open("g", braces(160), cpu=1)
    lanes = [[call("event.read_group", name="g")] * 256] * 25 + [[call("event.close", name="g")]]
    client.stats_reset()

    with refused("ENOSPC", "limit is 1000000 items in a parallel block"):
        client.machine_parallel(lanes)

    assert client.stats_get()["total"]["locks"] == 0
    assert len(client.event_read_group("g")["values"]) == 160


@pytest.mark.parametrize(
    ("each", "fit"),
    [
        (call("event.read", name="g"), 20),
        (call("event.read_group", name="g/1"), 14),
        (call("event.reset", name="g", group=True), 10),
        (call("event.open", name="new", event="{sw/a/,sw/b/}", cpu=0), 5),
        (call("task.create", name="new", parent="parent"), 5),
    ],
)
def test_cross_calls_counts_and_new_events_are_all_foreseen(sim, small_blocks, each, fit):
    family(sim, members=2, children=4)

    with refused("ENOSPC", "no call was made"):
        sim.machine_parallel([[each] * (fit + 1)])
    assert errnos(sim.machine_parallel([[each] * fit])["outcomes"][0])[0] == ""


def test_a_block_that_outgrows_the_limit_keeps_its_replies_and_makes_no_more_calls(
    sim, small_blocks
):
    opening = call("event.open", name="g", event=braces(5), cpu=0)
    reads = [call("event.read_group", name="g")] * 20
    lane = [call("cpu.hold", cpu=3), opening, *reads, call("event.close", name="g")]

    (outcomes,) = sim.machine_parallel([[*lane, call("cpu.release", cpu=3)]])["outcomes"]

    assert errnos(outcomes) == [""] * 11 + ["ENOSPC"] * 12 + [""]
    assert "this call was not made" in outcomes[-2]["error"]
    assert len(sim.event_read_group("g")["values"]) == 5
    assert sim.machine_check()["violations"] == []


def test_the_text_of_refusals_counts(sim, small_blocks):
    for letter in "abcd":
        sim.event_open(letter * 60, "sw/a/", cpu=0)

    (outcomes,) = sim.machine_parallel([[call("event.read", name="?")] * 4])["outcomes"]

    assert errnos(outcomes) == ["ENOENT", "ENOENT", "ENOSPC", "ENOSPC"]


def test_an_open_counts_the_machines_inherited_copies(monkeypatch):
    monkeypatch.setattr(machine, "EVENTS_MAX", 4)
    sim = Sim()
    family(sim, members=1, children=2)

    with refused("ENOSPC", "the limit is 4 events"):
        sim.event_open("two", braces(2), cpu=0)
    sim.event_open("one", "sw/a/", cpu=0)


def test_the_largest_machine_fits_among_all_machines():
    assert machines.ALL_EVENTS_MAX > machine.EVENTS_MAX >= 409_600


@pytest.fixture
def nearly_full(perfd_daemon, monkeypatch):
    """A connection whose private machine has 8 of the daemon's 10 events."""
    monkeypatch.setattr(machines, "ALL_EVENTS_MAX", 10)
    with perfd_daemon.connect() as other:
        other.machine_create()
        family(other, members=2, children=3)
        yield other


def test_events_are_limited_over_all_machines(client, nearly_full):
    too_many = "the limit is 10 events over all machines"
    with refused("ENOSPC", too_many):
        client.event_open("three", braces(3), cpu=1)
    with refused("ENOSPC", too_many):
        client.machine_parallel([[call("event.open", name=n, event="cs", cpu=1)] for n in "abc"])
    client.event_open("one", "sw/a/", cpu=1)
    with refused("ENOSPC", too_many):
        nearly_full.task_create("another", parent="parent")

    assert client.daemon_info()["events"] == 9


@pytest.mark.parametrize(
    "free",
    [
        lambda other: other.event_close("g/1"),
        lambda other: other.task_exit("child1"),
        lambda other: other.machine_create(),
        lambda other: other.close(),
    ],
)
def test_events_that_end_make_room(client, nearly_full, free):
    free(nearly_full)
    eventually(lambda: client.daemon_info()["events"] < 8)

    assert len(client.event_open("four", braces(4), cpu=1)["members"]) == 3


async def test_a_call_under_way_has_its_room_and_a_refused_one_is_not_journalled(
    nursery, monkeypatch, tmp_path
):
    monkeypatch.setattr(machines, "ALL_EVENTS_MAX", 3)
    held = machines.Machines(nursery, make_logger(None, "error"), tmp_path)
    first, second = (held.create(Description(), name) for name in "ab")
    method = METHODS["event.open"]
    assert first.submit(method, method.arguments("g", braces(3), cpu=1), 1, unheeded) is None

    with refused("ENOSPC", "over all machines"):
        second.submit(method, method.arguments("e", "sw/a/", cpu=0), 1, unheeded)

    journals = [path.read_bytes().splitlines() for path in sorted(tmp_path.iterdir())]
    assert [replay_journal("journal", lines).calls for lines in journals] == [1, 0]

"""What one client does wrong, or at length, stays its own trouble."""

import socket
import threading

import msgpack
import pytest
import trio

from perfd.api import find_method
from perfd.api.events import EventArguments, OpenArguments
from perfd.api.internal import RELEASE
from perfd.api.table import NoArguments
from perfd.api.tasks import AdvanceArguments
from perfd.daemon import connection
from perfd.daemon.process import daemon_process
from perfd.daemon.running import RunningMachine
from perfd.daemon.turns import TimeSlice
from perfd.model.core import counting
from perfd_client import Client
from tests.support import MS, RawClient, Sim, eventually, refused


def request(method, /, **arguments):
    return [0, 1, method, [arguments]]


@pytest.mark.parametrize(
    "broken",
    [
        b"\xc1",
        b"GET / HTTP/1.1\r\n",
        b"\xdb\xff\xff\xff\xff",
        msgpack.packb([0, 1, "machine.list"]),
        msgpack.packb([1, 1, None, {}]),
        msgpack.packb([0, "id", "machine.list", []]),
    ],
)
def test_broken_framing_closes_that_connection_alone(perfd_daemon, client, broken):
    client.event_open("theirs", "hw/a/", cpu=3)
    with RawClient(perfd_daemon.address) as raw:
        opening = msgpack.packb(request("event.open", name="ours", event="hw/a/", cpu=3))
        raw.socket.sendall(opening + broken + msgpack.packb(request("task.create", name="late")))

        assert raw.receive()[2] is None
        assert raw.receive()[2].startswith("EPROTO: ")
        assert raw.receive() is None

    eventually(lambda: client.machine_info()["events"] == 1)
    assert client.event_read("theirs")["xcalls"] == [3]


def test_a_client_that_does_not_read_is_made_to_wait_and_loses_nothing(
    perfd_daemon, client, monkeypatch
):
    monkeypatch.setattr(connection, "OUTBOX_BYTES_MAX", 10_000)
    client.machine_create(name="m", cores=512)
    rounds = 200

    def settled_clock():
        """Each of our calls gives the other connection a turn."""
        readings = {client.clock_advance(0)["now"] for _ in range(50)}
        return len(readings) == 1 and readings.pop()

    with RawClient(perfd_daemon.address) as raw:
        one_round = [request("clock.advance", ns=1), request("machine.info")]
        raw.send(request("machine.use", name="m"), *one_round * rounds)
        assert eventually(settled_clock) < rounds / 2

        replies = [raw.receive()[3] for _ in range(1 + 2 * rounds)]

    assert [each["now"] for each in replies[2::2]] == list(range(1, rounds + 1))


def test_a_client_may_send_everything_before_it_reads(perfd_daemon):
    """Both directions hold far more than a socket does, but the replies fit the outbox."""
    calls = [request("task.sleep", name="n" * 60)] * 30_000
    with RawClient(perfd_daemon.address) as raw:
        raw.send(*calls)
        raw.socket.shutdown(socket.SHUT_WR)

        assert sum(1 for _ in iter(raw.receive, None)) == len(calls)


def test_a_flood_that_is_never_read_stops_being_taken_in(perfd_daemon, client, monkeypatch):
    monkeypatch.setattr(connection, "OUTBOX_BYTES_MAX", 10_000)
    chunk = msgpack.packb(request("task.sleep", name="n" * 60)) * 100
    with RawClient(perfd_daemon.address) as raw:
        raw.socket.setblocking(False)
        sent = refusals = 0
        while refusals < 100:
            try:
                sent += raw.socket.send(chunk[sent % len(chunk) :])
                refusals = 0
            except BlockingIOError:
                refusals += 1
                client.machine_list()
            assert sent < 8 * 1024 * 1024


class ShortestSlice(TimeSlice):
    """It is over at the first chance, whatever the clock says."""

    def expired(self):
        return True


class Runner:
    def __init__(self, nursery, sim, finished):
        self.running = RunningMachine(sim.machine, nursery, ShortestSlice(), pytest.fail)
        self.finished = finished

    def start(self, label, method, args, then=lambda: None):
        def on_done(request):
            assert request.refusal is None
            self.finished.append(label)
            then()

        method = find_method(method) if isinstance(method, str) else method
        if request := self.running.submit(method, args, 0, on_done):
            on_done(request)


def crowded():
    sim = Sim(cores=64)
    for number in range(6 * 64):
        sim.event_open(f"e{number}", "hw/a/", cpu=number % 64, caller=number % 64)
    sim.clock_advance(86_400_000 * MS)
    return sim


async def until(condition):
    for _ in range(100_000):
        if condition():
            return
        await trio.lowlevel.checkpoint()
    pytest.fail("it never happened")


@pytest.mark.parametrize(
    ("method", "args"),
    [
        ("event.read", EventArguments("e0")),
        ("machine.check", NoArguments()),
        ("stats.get", NoArguments()),
        ("stats.ledger", NoArguments()),
    ],
)
async def test_another_machines_call_overtakes_long_work(nursery, method, args):
    finished = []
    large, small = Runner(nursery, crowded(), finished), Runner(nursery, Sim(), finished)

    large.start("long", method, args)
    large.start("behind it", "clock.advance", AdvanceArguments(0))
    small.start("elsewhere", "event.open", OpenArguments("e", "hw/a/", cpu=3))
    await until(lambda: len(finished) == 3)

    assert finished == ["elsewhere", "long", "behind it"]


async def test_another_machines_call_overtakes_the_closing_of_many_events(nursery, sim):
    for number in range(200):
        sim.event_open(f"e{number}", "hw/a/", cpu=0)
    finished = []

    Runner(nursery, sim, finished).start("disconnect", RELEASE, NoArguments())
    small = Runner(nursery, Sim(), finished)
    small.start("elsewhere", "event.open", OpenArguments("e", "hw/a/", cpu=3))
    await until(lambda: len(finished) == 2)

    assert finished == ["elsewhere", "disconnect"]
    assert not sim.machine.events.items


async def test_long_calls_one_after_another_do_not_starve_a_cross_call(nursery, sim):
    sim.event_open("e", "hw/a/", cpu=3)
    finished = []
    runner = Runner(nursery, sim, finished)

    def check_again():
        if len(finished) < 20:
            runner.start("check", "machine.check", NoArguments(), check_again)

    runner.start("read", "event.read", EventArguments("e"))
    check_again()
    await until(lambda: "read" in finished)

    assert finished.index("read") <= 1


@pytest.mark.parametrize("caller", [3, 0], ids=["in the caller", "in a CPU's task"])
def test_a_bug_fails_one_machines_calls_and_no_others(perfd_daemon, client, monkeypatch, caller):
    read = counting.read

    def faulty(event, cpu):
        if event.name == "cursed":
            raise ZeroDivisionError("planted")
        read(event, cpu)

    monkeypatch.setattr(counting, "read", faulty)
    client.event_open("healthy", "hw/a/", cpu=3)
    with perfd_daemon.connect() as victim, RawClient(perfd_daemon.address) as waiter:
        victim.machine_create(name="m")
        victim.event_open("cursed", "hw/a/", cpu=3)
        victim.cpu_hold(5)
        waiter.send(
            request("machine.use", name="m"),
            request("event.open", name="w", event="hw/a/", cpu=5, caller=1),
        )
        waiter.receive()

        with refused("EIO", "a bug in perfd"):
            victim.event_read("cursed", caller=caller)
        with refused("EIO"):
            victim.machine_info()
        assert waiter.receive()[2].startswith("EIO: ")
        assert client.event_read("healthy")["xcalls"] == [3]
        victim.machine_destroy("m")
        assert victim.machine_create(name="m")["cpus"] == 8


def test_a_reply_that_cannot_be_sent_ends_its_connection_and_not_the_machine(
    perfd_daemon, client, monkeypatch
):
    client.event_open("e", "hw/a/", cpu=3)
    encode, failed = connection.encode_outcome, threading.Event()

    def failing_once(request_id, op):
        if not failed.is_set():
            failed.set()
            raise OverflowError("planted")
        return encode(request_id, op)

    monkeypatch.setattr(connection, "encode_outcome", failing_once)
    with RawClient(perfd_daemon.address) as raw:
        raw.send(request("event.read", name="e"))
        assert raw.receive() is None
    assert client.event_read("e")["xcalls"] == [3]


def test_a_lane_cannot_hold_what_a_journal_cannot(tmp_path):
    with daemon_process("--journal", str(tmp_path)) as daemon, RawClient(daemon.address) as raw:
        call = {"method": "task.create", "arguments": {"name": msgpack.ExtType(1, b"")}}
        raw.send(request("machine.parallel", lanes=[[call]]))

        assert raw.receive()[2].startswith("EINVAL: ")
        with Client(daemon.address) as client:
            assert client.machine_check()["violations"] == []

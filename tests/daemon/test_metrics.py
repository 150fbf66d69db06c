"""Prometheus metrics, and the HTTP that carries them."""

import io
import sys
from collections import defaultdict
from contextlib import contextmanager

import pytest
import trio
import trio.testing
from prometheus_client.parser import text_string_to_metric_families

from perfd.api import find_method
from perfd.api.events import OpenArguments
from perfd.api.tasks import AdvanceArguments
from perfd.daemon import metrics
from perfd.daemon.listeners import listen
from perfd.daemon.logs import make_logger
from perfd.daemon.machines import Machines
from perfd.daemon.metrics import REQUEST_BYTES_MAX, SCRAPE_SECONDS, SCRAPES_MAX, MetricsServer
from perfd.model.hardware.ledger import FIGURES
from perfd.model.machine.description import Description
from perfd_client import Client
from perfd_client.address import UnixAddress
from perfd_client.blocking import open_socket
from tests.daemon.test_serve import next_record, serving
from tests.support import MS, perfd

GET = b"GET /metrics HTTP/1.1\r\nHost: perfd\r\n\r\n"
TOKEN = "correct-horse-battery-staple"


def exchange(address, request):
    """The response's status and body."""
    response = b""
    with open_socket(address, 20) as sock:
        sock.settimeout(20)
        sock.sendall(request)
        while data := sock.recv(65536):
            response += data
    head, _, body = response.partition(b"\r\n\r\n")
    return int(head.split()[1]), body


def parse(body):
    """Each series' value, by its name and then by its labels' values in order of their names."""
    series = defaultdict(dict)
    for family in text_string_to_metric_families(body.decode()):
        for name, labels, value, *_ in family.samples:
            series[name][tuple(labels[key] for key in sorted(labels))] = value
    return series


def scrape(address):
    status, body = exchange(address, GET)
    assert status == 200
    return parse(body)


@contextmanager
def metered(**environment):
    options = ("--listen", "tcp:127.0.0.1:0", "--metrics", "tcp:127.0.0.1:0")
    with serving(*options, **environment) as (process, listening):
        address = next_record(process, "serving_metrics")["address"]
        with Client(listening["address"], timeout=20, token=TOKEN) as client:
            yield client, address


@pytest.fixture(scope="module")
def served():
    with metered() as both:
        yield both


@pytest.fixture
async def machines(nursery):
    return Machines(nursery, make_logger(io.StringIO(), "error"))


@pytest.fixture
async def scrape_path(nursery, machines, tmp_path):
    path = str(tmp_path / "sock")
    with listen(UnixAddress(path)) as listener:
        server = MetricsServer([listener], None, make_logger(io.StringIO(), "error"))
        nursery.start_soon(server.run, machines, lambda: 0)
        yield path


def test_the_counters_are_the_ledger(served):
    client, address = served
    client.machine_create(name="m")
    for cpu in (3, 5):
        client.event_open(f"e{cpu}", "pkg/a/", cpu=cpu)
        client.event_read(f"e{cpu}")

    series, ledger = scrape(address), client.stats_ledger()

    for figure in FIGURES:
        ours = [n for (_, name), n in series[f"perfd_{figure}_total"].items() if name == "m"]
        assert sum(ours) == ledger["total"][figure]
    assert series["perfd_avoided_total"]["event.read", "m"] == 1
    assert [series["perfd_cpu_disturbances_total"][cpu, "m"] for cpu in "345"] == [1, 0, 2]
    assert series["perfd_machine_events"]["m",] == 2
    taken = series["perfd_estimated_taken_seconds_total"]
    assert (taken["event.open", "m"] + taken["event.read", "m"]) * 1e9 == pytest.approx(
        ledger["estimates"]["taken_ns"]
    )


def test_a_machines_name_stays_text(served):
    client, address = served
    name = 'é"} 1\nperfd_forged{a="\\'
    client.machine_create(name=name, cores=3)

    series = scrape(address)

    assert series["perfd_machine_cpus"][name,] == 3
    assert "perfd_forged" not in series


def test_a_private_machine_is_only_counted(served):
    client, address = served
    client.machine_use("default")
    before = scrape(address)
    client.machine_create()
    client.event_open("e", "hw/a/", cpu=3)

    after = scrape(address)

    assert {name for name in after if after[name] != before[name]} == {
        "perfd_events",
        "perfd_machines",
        "perfd_trio_tasks",
    }


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (GET.replace(b"/metrics", b"/metrics?x=1"), 200),
        (b"GET /metrics HTTP/1.0\r\n\r\n", 200),
        (GET.replace(b"/metrics", b"/"), 404),
        (GET.replace(b"GET", b"POST"), 405),
        (GET.replace(b"GET", b"HEAD"), 405),
        (b"\x94\x00\x01\r\n\r\n", 400),
        (b"GET /".ljust(REQUEST_BYTES_MAX, b"a"), 431),
    ],
    ids=lambda value: str(value)[:24],
)
def test_only_a_small_get_of_metrics_is_served(served, request_bytes, status):
    assert exchange(served[1], request_bytes)[0] == status


def test_a_daemon_with_a_token_wants_it_from_scrapers():
    def showing(token):
        return GET.replace(b"Host", f"Authorization: Bearer {token}\r\nHost".encode())

    with metered(PERFD_TOKEN=TOKEN) as (_, address):
        assert exchange(address, GET) == (401, b"")
        assert exchange(address, showing(TOKEN[:-1])) == (401, b"")
        assert exchange(address, showing(TOKEN))[0] == 200


async def test_silent_scrapers_are_limited_and_then_dropped(scrape_path, mock_clock):
    silent = [await trio.open_unix_socket(scrape_path) for _ in range(SCRAPES_MAX)]
    async with await trio.open_unix_socket(scrape_path) as one_too_many:
        assert await one_too_many.receive_some() == b""

    await trio.testing.wait_all_tasks_blocked()
    mock_clock.jump(SCRAPE_SECONDS)

    for stream in silent:
        async with stream:
            assert await stream.receive_some() == b""
    await trio.testing.wait_all_tasks_blocked()
    async with await trio.open_unix_socket(scrape_path) as stream:
        await stream.send_all(GET)
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 200 ")


async def test_a_scrape_sees_rotation_on_a_machine_that_nobody_looks_at(machines):
    running = machines.create(Description(), "m")
    for number in range(5):
        args = OpenArguments(f"e{number}", "hw/a/", cpu=0)
        running.submit(find_method("event.open"), args, 1, pytest.fail)
    running.submit(find_method("clock.advance"), AdvanceArguments(1000 * MS), 1, pytest.fail)

    series = parse(await metrics.render_metrics(machines, 0))

    interval_ns = running.machine.system.pmus["hw"].interval_ns
    assert series["perfd_timers_total"]["rotation", "m"] == 1000 * MS // interval_ns


async def test_between_scrapes_nothing_is_due_to_run(scrape_path, machines):
    machines.create(Description(clock="real"), "m")
    async with await trio.open_unix_socket(scrape_path) as stream:
        await stream.send_all(GET)
        assert b"perfd_machine_cpus" in b"".join([data async for data in stream])

    await trio.testing.wait_all_tasks_blocked()

    assert trio.lowlevel.current_statistics().seconds_to_next_deadline == float("inf")


async def test_a_scrape_of_8192_cpus_gives_way_often_and_has_few_series(machines, nursery):
    big = machines.create(Description(cores=8192), "big").machine
    machines.create(Description(cores=metrics.CPU_SERIES_MAX), "fits")
    machines.create(Description(cores=1), "late")
    ledger, turns = big.system.ledger, 0
    for cpu in big.system.cpus:
        ledger.avoided(cpu, "event.read")

    async def keep_growing_the_ledger():
        nonlocal turns
        while True:
            ledger.avoided(big.system.cpus[turns], "event.pause")
            turns += 1
            await trio.lowlevel.checkpoint()

    nursery.start_soon(keep_growing_the_ledger)
    body = await metrics.render_metrics(machines, 0)

    series = parse(body)
    assert turns >= 32
    assert series["perfd_avoided_total"]["event.read", "big"] == 8192
    assert list(series["perfd_cpu_disturbances_total"]) == [
        (str(cpu), "fits") for cpu in range(metrics.CPU_SERIES_MAX)
    ]
    assert body.count(b"# TYPE perfd_cpu_disturbances_total ") == 1


def test_without_the_extra_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "perfd.daemon.metrics")
    monkeypatch.setitem(sys.modules, "h11", None)

    result = perfd("serve", "--listen", f"unix:{tmp_path}/a", "--metrics", f"unix:{tmp_path}/b")

    assert result.exit_code == 2
    assert "`metrics` extra" in result.stderr
    assert list(tmp_path.iterdir()) == []

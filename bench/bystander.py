"""What one client's misbehaviour, or large work, costs a bystander. Linux only.

    python -m bench.bystander [WORD...]     # only the cases whose names hold one of the words

Each case gets a new daemon. The bystander is a process that reads a remote event on the default
machine every millisecond. Beside its longest wait is the most CPU time that the daemon spent during
one wait: if only the first is large, the host was busy with something else.
"""

import multiprocessing
import random
import selectors
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, cycle, repeat
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import msgpack

from bench.drivers import cpu_ms, memory_mib, send_all
from perfd.daemon.framing import MESSAGE_BYTES_MAX, MESSAGE_ITEMS_MAX
from perfd.daemon.process import daemon_process
from perfd.daemon.server import CONNECTIONS_MAX
from perfd.daemon.service import allow_descriptors
from perfd.model.hardware.clock import SECOND
from perfd_client import Client
from perfd_client.blocking import open_socket
from perfd_client.wire import Call

BAD_CLIENT_WAIT_MS_MAX = 100
BAD_CLIENT_GROWTH_MIB_MAX = 64
LARGE_WORK_WAIT_MS_MAX = 500

FLOOD_SECONDS = 2
EVENTS = 400_000
CPUS = 8192
LARGEST: dict[str, Any] = {"packages": 64, "cores": 64, "threads": 2}
_PATIENCE_SECONDS = 300

Case = Callable[[str], None]


# Bad clients.


def request(method: str, /, **arguments: object) -> bytes:
    return msgpack.packb([0, 1, method, [arguments]])


def flood(address: str, chunks: Iterable[bytes], *, first: bytes = b"", reads: bool = True) -> None:
    """Send as fast as the daemon takes it, and come back whenever it hangs up."""
    deadline, source = time.monotonic() + FLOOD_SECONDS, iter(chunks)
    while time.monotonic() < deadline:
        with (
            open_socket(address, _PATIENCE_SECONDS) as sock,
            selectors.DefaultSelector() as selector,
            suppress(ConnectionError),
        ):
            selector.register(sock, selectors.EVENT_WRITE | (selectors.EVENT_READ if reads else 0))
            unsent = memoryview(first)
            while time.monotonic() < deadline:
                ready = sum(events for _, events in selector.select(0.05))
                if ready & selectors.EVENT_READ and not sock.recv(1 << 20):
                    break
                if ready & selectors.EVENT_WRITE:
                    unsent = unsent or memoryview(next(source))
                    unsent = unsent[sock.send(unsent) :]


def flooding(message: bytes, *, first: bytes = b"", reads: bool = True) -> Case:
    chunk = message * max(65536 // len(message), 1)
    return lambda address: flood(address, repeat(chunk), first=first, reads=reads)


def typos_among_long_names(address: str) -> None:
    """Names of two letters are the slowest to compare."""
    rng = random.Random(0)
    *names, typo = ("".join(rng.sample("ab" * 32, 64)) for _ in range(1000))
    first = b"".join(request("task.create", name=name) for name in names)
    flooding(request("task.sleep", name=typo), first=first)(address)


def distinct_event_lists(address: str) -> None:
    texts = (f"r{number:x}" + ",cs" * 330 for number in count())
    opens = (request("event.open", name="e", event=text, cpu=0) for text in texts)
    flood(address, opens, first=request("machine.create", preset="cloud-guest"))


def garbage(address: str) -> None:
    rng = random.Random(0)
    flood(address, (rng.randbytes(4096) for _ in count()))


def leaving_replies_unread(address: str) -> None:
    """Each connection leaves a full outbox behind."""
    asks = request("machine.create", cores=1024) + request("machine.info") * 200
    for _ in range(12):
        with open_socket(address, _PATIENCE_SECONDS) as sock:
            sock.sendall(asks)
            time.sleep(0.25)


def connect(address: str) -> socket.socket:
    """A blocking connect waits for room in the listener's backlog."""
    return open_socket(address, None)


def connection_churn(address: str) -> None:
    deadline = time.monotonic() + FLOOD_SECONDS
    while time.monotonic() < deadline:
        connect(address).close()


def connection_hoard(address: str) -> None:
    for _ in range(3):
        with ExitStack() as stack:
            for _ in range(CONNECTIONS_MAX + 100):
                with suppress(ConnectionError):
                    stack.enter_context(connect(address)).send(request("machine.list"))
            time.sleep(FLOOD_SECONDS)
        time.sleep(1)


def bad_clients() -> dict[str, Case]:
    read = request("event.read", name="e")
    local, remote = (request("event.open", name="e", event="hw/a/", cpu=cpu) for cpu in (0, 3))
    most_bytes, most_items = MESSAGE_BYTES_MAX - 100, MESSAGE_ITEMS_MAX - 100
    lane = [{"method": "stats.reset", "arguments": []}] * 256
    return {
        "pipelined local calls": flooding(read, first=local),
        "pipelined remote calls": flooding(read, first=remote),
        "pipelined calls that are sliced": flooding(request("machine.check")),
        "never reads, small replies": flooding(read, first=local, reads=False),
        "never reads, large replies": flooding(
            request("stats.get"), first=request("machine.create", cores=1024), reads=False
        ),
        "never reads, and reconnects": leaving_replies_unread,
        "never reads its notifications": flooding(
            read, first=request("machine.subscribe", topics=["disturbance"]) + remote, reads=False
        ),
        "unknown methods": flooding(request("event.raed")),
        "unknown names": flooding(read),
        "unknown arguments": flooding(request("event.read", nmae="e")),
        "typos among long names": typos_among_long_names,
        "distinct refused event lists": distinct_event_lists,
        "oversized messages": flooding(request("event.read", name="e" * MESSAGE_BYTES_MAX)),
        "deep messages": flooding(request("event.read", name=None)[:-1] + b"\x91" * 900 + b"\x00"),
        "bottomless messages": flooding(b"\x91" * 4096),
        "tiny containers, past the limit": flooding(request("event.read", name=[[]] * most_bytes)),
        "tiny containers, within it": flooding(
            request("event.read", name=[[[]]] * (most_items // 2))
        ),
        "tiny containers in a lane": flooding(
            request("machine.parallel", lanes=[[{"method": "x", "arguments": {"x": [{}] * 60000}}]])
        ),
        "empty lists for maps": flooding(request("machine.parallel", lanes=[lane] * 26, order=1)),
        "garbage": garbage,
        "notifications": flooding(msgpack.packb([2, "hello", []])),
        "connections, one after another": connection_churn,
        "connections, past the limit": connection_hoard,
    }


# Large work.


@contextmanager
def on_machine(address: str, **description: Any) -> Iterator[Client]:
    with Client(address, timeout=_PATIENCE_SECONDS) as client:
        client.call("machine.create", **description)
        yield client


def opens(cpus: Iterable[int], total: int, event: str = "hw/a/") -> Iterator[Call]:
    for number, cpu in zip(range(total), cycle(cpus)):
        yield "event.open", {"name": f"e{number}", "event": event, "cpu": cpu}


def build_largest(address: str) -> None:
    busy = [{"name": "t", "cpus": "all", "guest": True, "workload": {"guest_user": {"cycles": 1}}}]
    with on_machine(address, **LARGEST) as client:
        send_all(client, [("machine.create", LARGEST)] * 5)
        client.call("machine.create", preset="intel-server", running=busy, **LARGEST)


def use_and_destroy_largest(address: str) -> None:
    with on_machine(address, name="large", **LARGEST) as client:
        send_all(client, opens(range(CPUS), CPUS))
        client.machine_destroy("large")


def stats_of_largest(address: str) -> None:
    with on_machine(address, **LARGEST) as client:
        send_all(client, opens(range(CPUS), CPUS))
        for method in ("read", "reset", "disable", "enable", "pause", "close"):
            send_all(client, ((f"event.{method}", {"name": f"e{cpu}"}) for cpu in range(CPUS)))
        views = ("stats.get", "stats.ledger", "machine.info", "machine.check")
        send_all(client, [(view, {}) for view in views] * 2)


def advance_a_day(address: str) -> None:
    with on_machine(address, **LARGEST) as client:
        send_all(client, opens(range(CPUS), 6 * CPUS))
        client.clock_advance(86_400 * SECOND)


def crowd_one_cpu(address: str) -> None:
    for event, total in (("hw/a/", 50_000), ("sw/a/", 5_000)):
        with on_machine(address) as client:
            send_all(client, opens([0], total, event))


def close_by_disconnect(address: str) -> None:
    with on_machine(address, name="large") as watcher:
        with Client(address, timeout=_PATIENCE_SECONDS) as client:
            client.machine_use("large")
            send_all(client, opens(range(8), EVENTS))
            client.machine_check()
        while watcher.machine_info()["events"]:
            time.sleep(0.1)


def close_by_destroying(address: str) -> None:
    with on_machine(address, name="large") as client:
        send_all(client, opens(range(8), EVENTS))
        client.machine_destroy("large")


def close_by_ending_private(address: str) -> None:
    with on_machine(address) as client:
        send_all(client, opens(range(8), EVENTS))


LARGE_WORK: dict[str, Case] = {
    f"{CPUS:,} CPUs: build": build_largest,
    f"{CPUS:,} CPUs: call each, destroy": use_and_destroy_largest,
    f"{CPUS:,} CPUs: stats": stats_of_largest,
    f"{CPUS:,} CPUs: a day, over-committed": advance_a_day,
    "thousands of events on one CPU": crowd_one_cpu,
    f"{EVENTS:,} events: disconnect": close_by_disconnect,
    f"{EVENTS:,} events: machine.destroy": close_by_destroying,
    f"{EVENTS:,} events: private machine ends": close_by_ending_private,
}


# Measuring.


class Cost(NamedTuple):
    wait_ms: float
    daemon_cpu_ms: float
    peak_growth_mib: float
    final_growth_mib: float
    seconds: float


def stand_by(address: str, pid: int, pipe: Connection) -> None:
    wait_ms = daemon_cpu_ms = 0.0
    with Client(address, timeout=_PATIENCE_SECONDS) as client:
        client.event_open("bystander", "hw/a/", cpu=5)
        pipe.send("ready")
        while not pipe.poll(0.001):
            cpu_before, before = cpu_ms(pid), time.perf_counter()
            client.event_read("bystander")
            wait_ms = max(wait_ms, (time.perf_counter() - before) * 1000)
            daemon_cpu_ms = max(daemon_cpu_ms, cpu_ms(pid) - cpu_before)
    pipe.send((wait_ms, daemon_cpu_ms))


def wait_until_quiet(pid: int) -> None:
    """Work goes on after its client has left. The bystander alone keeps the daemon mostly idle."""
    deadline, quiet_spells = time.monotonic() + _PATIENCE_SECONDS, 0
    while quiet_spells < 3 and time.monotonic() < deadline:
        before = cpu_ms(pid)
        time.sleep(0.2)
        quiet_spells = quiet_spells + 1 if cpu_ms(pid) - before < 60 else 0


def measure(case: Case) -> Cost:
    with daemon_process() as (address, process):
        ours, theirs = multiprocessing.Pipe()
        bystander = multiprocessing.Process(
            target=stand_by, args=(address, process.pid, theirs), daemon=True
        )
        bystander.start()
        theirs.close()
        ours.recv()
        resident, start = memory_mib(process.pid, "VmRSS"), time.monotonic()
        case(address)
        seconds = time.monotonic() - start
        wait_until_quiet(process.pid)
        ours.send("stop")
        wait_ms, daemon_cpu_ms = ours.recv()
        bystander.join()
        peak, final = (memory_mib(process.pid, field) - resident for field in ("VmHWM", "VmRSS"))
        return Cost(wait_ms, daemon_cpu_ms, peak, final, seconds)


def main(words: list[str]) -> int:
    allow_descriptors(CONNECTIONS_MAX)
    print(f"{'':38}{'wait ms':>9}{'CPU ms':>9}{'peak MiB':>10}{'kept MiB':>10}{'took s':>8}")
    misses = 0
    for cases, wait_ms_max, growth_mib_max in (
        (bad_clients(), BAD_CLIENT_WAIT_MS_MAX, BAD_CLIENT_GROWTH_MIB_MAX),
        (LARGE_WORK, LARGE_WORK_WAIT_MS_MAX, float("inf")),
    ):
        for name, case in cases.items():
            if words and not any(word in name for word in words):
                continue
            cost = measure(case)
            missed = cost.wait_ms >= wait_ms_max or cost.peak_growth_mib >= growth_mib_max
            misses += missed
            figures = "{:9.0f}{:9.0f}{:10.0f}{:10.0f}{:8.1f}".format(*cost)
            print(f"{name:38}{figures}{'  past the limit' * missed}", flush=True)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

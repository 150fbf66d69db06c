"""Clients that do as little as they can, so that it is the server that is measured."""

import os
import re
import selectors
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from time import perf_counter

import msgpack
import trio

from perfd.api import find_method
from perfd.api.client import LocalClient
from perfd.api.events import EventArguments
from perfd.api.request import Request
from perfd.daemon.process import wait_until_serving
from perfd.daemon.running import RunningMachine
from perfd.daemon.turns import TimeSlice
from perfd_client import Client
from perfd_client.wire import Call, unwrap


def cpu_ms(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e6


def memory_mib(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


_CPUS = os.sched_getaffinity(0)


@contextmanager
def apart_from(server: int) -> Iterator[None]:
    """Put a server on the last CPU, and its client on the first. A VM's CPUs differ in speed from
    moment to moment, so servers that are compared must have the same one."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(server, {max(_CPUS)})
    os.sched_setaffinity(0, {min(_CPUS)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def side_by_side(ours: Sequence[str | Path], peer: Sequence[str | Path]) -> tuple[float, float]:
    """The CPU seconds of two commands that share one CPU, so that drift in it favours neither.

    Ours runs again until the peer has ended, and its figure is the mean.
    """

    def run(command: Sequence[str | Path]) -> float:
        pinned = ("taskset", "--cpu-list", str(max(_CPUS)), *command)
        with subprocess.Popen(pinned, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_utime + usage.ru_stime

    with ThreadPoolExecutor() as pool:
        theirs, times = pool.submit(run, peer), [run(ours)]
        while not theirs.done():
            times.append(run(ours))
        return fmean(times), theirs.result()


def send_all(client: Client, calls: Iterable[Call]) -> None:
    pending = iter(calls)
    while batch := list(islice(pending, 2048)):
        for reply in client.pipeline(batch):
            unwrap(reply)


def read_request(name: str) -> bytes:
    return msgpack.packb([0, 1, "event.read", [{"name": name, "caller": 0}]])


@contextmanager
def peer_process(name: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory:
        process = subprocess.Popen([sys.executable, "-m", "bench.peers", name, f"{directory}/sock"])
        try:
            wait_until_serving(f"unix:{directory}/sock", process)
            with apart_from(process.pid):
                yield f"unix:{directory}/sock"
        finally:
            process.kill()
            process.wait()


def _connect(address: str) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    sock.connect(address.removeprefix("unix:"))
    return sock


def _count_replies(unpacker: msgpack.Unpacker, data: bytes) -> int:
    unpacker.feed(data)
    errors = [reply[2] for reply in unpacker]
    assert data and not any(errors), errors
    return len(errors)


def pipelined_rate(
    address: str, requests: Sequence[bytes], total: int, in_flight: int = 256
) -> float:
    """Requests a second, with `in_flight` kept outstanding on one connection."""
    stream, unpacker = islice(cycle(requests), total), msgpack.Unpacker(use_list=False)
    with _connect(address) as sock:
        started, answered, room = perf_counter(), 0, in_flight
        while answered < total:
            sock.sendall(b"".join(islice(stream, room)))
            room = _count_replies(unpacker, sock.recv(65536))
            answered += room
        return total / (perf_counter() - started)


def median_latency(address: str, requests: Sequence[bytes], total: int) -> float:
    """Seconds, one request at a time."""
    unpacker, times = msgpack.Unpacker(use_list=False), []
    with _connect(address) as sock:
        for request in islice(cycle(requests), total):
            started = perf_counter()
            sock.sendall(request)
            data = sock.recv(65536)
            times.append(perf_counter() - started)
            assert _count_replies(unpacker, data) == 1
    return median(times)


def many_connections_rate(address: str, request: bytes, connections: int, total: int) -> float:
    """Requests a second over all connections, each with one in flight."""
    unpacker = msgpack.Unpacker(use_list=False)
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        socks = [stack.enter_context(_connect(address)) for _ in range(connections)]
        for sock in socks:
            selector.register(sock, selectors.EVENT_READ, sock)
            sock.sendall(request)
            sock.recv(4096)
        started, answered = perf_counter(), 0
        for sock in socks:
            sock.sendall(request)
        while answered < total:
            for key, _ in selector.select():
                answered += _count_replies(unpacker, key.data.recv(4096))
                key.data.sendall(request)
        return answered / (perf_counter() - started)


def in_process_rate(callers: int, calls_each: int) -> float:
    """Remote reads a second, through the CPUs' trio tasks. Each caller reads the next CPU."""
    client, read = LocalClient({"cores": callers}), find_method("event.read")
    for cpu in range(callers):
        client.event_open(str(cpu), "hw/a/", cpu=cpu)
    client.stats_reset()

    async def main() -> float:
        async with trio.open_nursery() as nursery:
            running = RunningMachine(client._machine, nursery, TimeSlice(), print)
            unfinished = set(range(callers))

            def begin(cpu: int) -> None:
                args, left = EventArguments(str((cpu + 1) % callers), cpu), iter(range(calls_each))

                def again(ended: Request | None = None) -> None:
                    for _ in left:
                        if running.submit(read, args, cpu + 1, again) is None:
                            return
                    unfinished.remove(cpu)
                    if not unfinished:
                        nursery.cancel_scope.cancel()

                again()

            started = perf_counter()
            for cpu in range(callers):
                begin(cpu)
        return callers * calls_each / (perf_counter() - started)

    rate = trio.run(main)
    tallies = client._machine.system.ledger.entries()
    assert sum(tally.xcalls for _, _, tally in tallies) == callers * calls_each
    return rate

"""The daemon and its named machines' ledgers for Prometheus, and just enough HTTP to serve them.

A scrape gives way to clients between small batches, so it is not one instant's picture. Each
counter still only grows, until `stats.reset`.
"""

import socket
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain
from operator import attrgetter
from typing import Any, Literal

import h11
import trio
from prometheus_client.exposition import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from structlog.typing import FilteringBoundLogger

from perfd.daemon.listeners import accept, address_of, is_token
from perfd.daemon.machines import Machines
from perfd.model.hardware.ledger import ESTIMATES, FIGURES, Ledger
from perfd.model.machine.machine import Machine

#: Machines get a series for each CPU, oldest first, if they fit in what is left of this.
CPU_SERIES_MAX = 1024
_BATCH = 256
_NS_PER_SECOND = 1e9
_COLUMNS = (*FIGURES, *ESTIMATES)
_columns_of = attrgetter(*_COLUMNS)

Sample = tuple[dict[str, str], float]


@dataclass
class Family(Collector):
    kind: Literal["counter", "gauge"]
    name: str
    help: str
    samples: list[Sample]

    def collect(self) -> Iterator[Metric]:
        metric = Metric(f"perfd_{self.name}", self.help, self.kind)
        for labels, value in self.samples:
            metric.add_sample(metric.name + "_total" * (self.kind == "counter"), labels, value)
        if self.samples:
            yield metric


async def render_metrics(machines: Machines, connections: int) -> bytes:
    for running in list(machines.named.values()):
        machines.time_slice.begin()
        await running.catch_up()
        await trio.lowlevel.checkpoint()
    named = {name: each.machine for name, each in machines.named.items() if each.machine}
    dropped: list[Sample] = [({}, machines.log_lines_dropped)]
    unwritten: list[Sample] = [({}, machines.journals_failed)]
    families = [
        *_gauges(machines, named, connections),
        Family("counter", "log_lines_dropped", "Lines that the log could not take.", dropped),
        Family("counter", "journals_failed", "Journals that could not be written.", unwritten),
        *await _counters(named),
    ]
    pieces = []
    for family in families:
        pieces.append(generate_latest(family))
        await trio.lowlevel.checkpoint()
    return b"".join(pieces)


def _gauges(machines: Machines, named: dict[str, Machine], connections: int) -> Iterator[Family]:
    tasks = trio.lowlevel.current_statistics().tasks_living
    failed = sum(each.machine is None for each in machines.sizes)
    for name, help_text, value in (
        ("connections", "Open connections.", connections),
        ("machines", "Machines, private ones included.", len(machines.sizes)),
        ("failed_machines", "Machines that a bug in perfd has stopped.", failed),
        ("events", "Events over all machines, inherited copies included.", machines.events),
        ("trio_tasks", "Living trio tasks.", tasks),
    ):
        yield Family("gauge", name, help_text, [({}, value)])
    for name, help_text, path in (
        ("machine_cpus", "CPUs, online or not.", "system.cpus"),
        ("machine_events", "Open events.", "events.items"),
        ("machine_tasks", "Named tasks.", "tasks.items"),
    ):
        sizes = {label: len(attrgetter(path)(machine)) for label, machine in named.items()}
        yield Family("gauge", name, help_text, [({"machine": k}, n) for k, n in sizes.items()])


async def _counters(named: dict[str, Machine]) -> list[Family]:
    by_column: list[list[Sample]] = [[] for _ in _COLUMNS]
    by_cpu: list[Sample] = []
    for name, machine in named.items():
        totals, disturbances = await _sum_ledger(machine.system.ledger)
        for cause, row in totals.items():
            labels = {"machine": name, "cause": cause}
            for samples, column, value in zip(by_column, _COLUMNS, row, strict=True):
                samples.append((labels, value / _NS_PER_SECOND if column in ESTIMATES else value))
        cpus = range(len(machine.system.cpus))
        if len(by_cpu) + len(cpus) <= CPU_SERIES_MAX:
            by_cpu += [({"machine": name, "cpu": str(cpu)}, disturbances[cpu]) for cpu in cpus]
    return [
        *map(_ledger_family, _COLUMNS, by_column),
        Family("counter", "cpu_disturbances", "Times that a CPU was interrupted or woken.", by_cpu),
    ]


def _ledger_family(column: str, samples: list[Sample]) -> Family:
    name = f"estimated_{column.removesuffix('_ns')}_seconds" if column in ESTIMATES else column
    return Family("counter", name, f"The ledger's {column}, summed over the CPUs.", samples)


async def _sum_ledger(ledger: Ledger) -> tuple[dict[str, list[int]], Counter[int]]:
    """Every column for each cause, and the disturbances of each CPU."""
    totals: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(_COLUMNS))
    disturbances: Counter[int] = Counter()
    # The ledger may grow at a checkpoint, so walk a copy. A flat one wakes no garbage collection.
    flat = list(chain.from_iterable(ledger.entries()))
    for start in range(0, len(flat), 3 * _BATCH):
        rows = defaultdict(list)
        fields: Iterator[Any] = iter(flat[start : start + 3 * _BATCH])
        for cpu, cause, tally in zip(fields, fields, fields, strict=True):
            rows[cause].append(_columns_of(tally))
            disturbances[cpu] += tally.disturbances
        for cause, batch in rows.items():
            totals[cause] = [sum(column) for column in zip(totals[cause], *batch, strict=True)]
        await trio.lowlevel.checkpoint()
    return totals, disturbances


#: More than this are closed at once.
SCRAPES_MAX = 16
SCRAPE_SECONDS = 10
REQUEST_BYTES_MAX = 8 * 1024
_HEADERS = {
    HTTPStatus.OK: [("Content-Type", "text/plain; version=0.0.4; charset=utf-8")],
    HTTPStatus.UNAUTHORIZED: [("WWW-Authenticate", "Bearer")],
    HTTPStatus.METHOD_NOT_ALLOWED: [("Allow", "GET")],
}


class MetricsServer:
    def __init__(
        self, listeners: Sequence[socket.socket], token: str | None, log: FilteringBoundLogger
    ) -> None:
        self._listeners = listeners
        self._token = token
        self._log = log
        self._open_scrapes = 0
        # One at a time, or their batches would add up between two of a client's calls.
        self._rendering = trio.Lock()

    async def run(self, machines: Machines, count_connections: Callable[[], int]) -> None:
        async def accept_scrapes(listener: socket.socket) -> None:
            self._log.info("serving_metrics", address=str(address_of(listener)))
            while True:
                sock = await accept(listener, self._log)
                if self._open_scrapes >= SCRAPES_MAX:
                    sock.close()
                    continue
                self._open_scrapes += 1
                nursery.start_soon(self._serve, sock, machines, count_connections)

        async with trio.open_nursery() as nursery:
            for listener in self._listeners:
                nursery.start_soon(accept_scrapes, listener)

    async def _serve(
        self, sock: socket.socket, machines: Machines, count_connections: Callable[[], int]
    ) -> None:
        token = None if sock.family == socket.AF_UNIX else self._token
        http = h11.Connection(h11.SERVER)
        try:
            with sock, trio.move_on_after(SCRAPE_SECONDS):
                async with trio.SocketStream(trio.socket.from_stdlib_socket(sock)) as stream:
                    status, body = await _read_request(stream, http, token), b""
                    if status is HTTPStatus.OK:
                        async with self._rendering:
                            body = await render_metrics(machines, count_connections())
                    await stream.send_all(_response(http, status, body))
        except (trio.BrokenResourceError, OSError):
            self._log.debug("scraper_left")
        except Exception:
            self._log.exception("scrape_failed")
        finally:
            self._open_scrapes -= 1


async def _read_request(
    stream: trio.SocketStream, http: h11.Connection, token: str | None
) -> HTTPStatus:
    room_bytes = REQUEST_BYTES_MAX
    try:
        while (event := http.next_event()) is h11.NEED_DATA:
            if not room_bytes:
                return HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
            data = await stream.receive_some(room_bytes)
            room_bytes -= len(data)
            http.receive_data(data)
    except h11.RemoteProtocolError:
        return HTTPStatus.BAD_REQUEST
    return _judge(event, token) if isinstance(event, h11.Request) else HTTPStatus.BAD_REQUEST


def _judge(request: h11.Request, token: str | None) -> HTTPStatus:
    scheme, _, shown = dict(request.headers).get(b"authorization", b"").partition(b" ")
    if token is not None and not (scheme.lower() == b"bearer" and is_token(shown.strip(), token)):
        return HTTPStatus.UNAUTHORIZED
    if request.target.partition(b"?")[0] != b"/metrics":
        return HTTPStatus.NOT_FOUND
    return HTTPStatus.OK if request.method == b"GET" else HTTPStatus.METHOD_NOT_ALLOWED


def _response(http: h11.Connection, status: HTTPStatus, body: bytes) -> bytes:
    headers = [("Content-Length", str(len(body))), ("Connection", "close")]
    head = h11.Response(
        status_code=status, reason=status.phrase, headers=headers + _HEADERS.get(status, [])
    )
    return http.send(head) + http.send(h11.Data(body)) + http.send(h11.EndOfMessage())

"""Just enough HTTP for Prometheus: one `GET /metrics` on each connection."""

import socket
from collections.abc import Callable, Sequence
from http import HTTPStatus

import h11
import trio
from structlog.typing import FilteringBoundLogger

from perfd.daemon.access import is_token
from perfd.daemon.listeners import accept, address_of
from perfd.daemon.machines import Machines
from perfd.daemon.metrics import render_metrics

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

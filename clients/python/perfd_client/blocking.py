"""The blocking client."""

import os
import selectors
import socket
from collections.abc import Iterable
from typing import Any, Self

from perfd_client.address import UnixAddress, parse_address
from perfd_client.methods import Methods
from perfd_client.wire import RECEIVE_BYTES, Call, Notification, PerfdError, Reply, Wire, unwrap


def open_socket(address: str | None, timeout: float | None) -> socket.socket:
    """A connected, non-blocking socket."""
    where = parse_address(address)
    try:
        if isinstance(where, UnixAddress):
            sock = socket.socket(socket.AF_UNIX)
            try:
                sock.settimeout(timeout)
                sock.connect(where.path)
            except OSError:
                sock.close()
                raise
        else:
            sock = socket.create_connection(where, timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    except OSError as error:
        problem = f"cannot reach a daemon at {where}: {error.strerror or error}"
        raise ConnectionError(f"{problem}; is `perfd serve` running?") from None
    sock.setblocking(False)
    return sock


def token_for(sock: socket.socket, token: str | None) -> str | None:
    return None if sock.family == socket.AF_UNIX else token or os.environ.get("PERFD_TOKEN")


class Client(Methods):
    """A connection for one thread. Events and tasks that it makes end when it closes.

    `timeout` is how many seconds the daemon may stay silent before `TimeoutError`. `token` is for
    a TCP daemon that has one; by default it is `$PERFD_TOKEN`.
    """

    def __init__(
        self, address: str | None = None, *, timeout: float | None = None, token: str | None = None
    ) -> None:
        self._socket = open_socket(address, timeout)
        self._timeout = timeout
        self._wire = Wire()
        self._selector = selectors.PollSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        if token := token_for(self._socket, token):
            try:
                self.connection_login(token)
            except BaseException:
                self.close()
                raise

    def call(self, method: str, /, **arguments: Any) -> Reply:
        """Call any method by name. Raises `PerfdError` if it is refused."""
        return unwrap(self.pipeline([(method, arguments)])[0])

    def pipeline(self, calls: Iterable[Call]) -> list[Reply | PerfdError]:
        """Send (method, arguments) pairs without waiting between them.

        They take effect in order. A refusal is returned in its place, and the rest still run.
        """
        wire = self._wire
        ids = wire.enqueue(list(calls))
        try:
            for request_id in ids:
                while request_id not in wire.replies:
                    self._exchange()
            return [wire.replies[request_id] for request_id in ids]
        finally:
            wire.forget(ids)

    def notification(self) -> Notification:
        """Wait for the next (topic, notice), after `machine_subscribe`."""
        while not self._wire.notifications:
            self._exchange()
        return self._wire.notifications.popleft()

    def take_notifications(self) -> list[Notification]:
        """Those that have arrived, without waiting. A call's own arrive before its reply."""
        return self._wire.take_notifications(self._socket)

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self) -> None:
        """Read while writing: if both sides only wrote, a long pipeline would deadlock."""
        self._wire.send_to(self._socket)
        writing = selectors.EVENT_WRITE if self._wire.outbox else 0
        self._selector.modify(self._socket, selectors.EVENT_READ | writing)
        ready = self._selector.select(self._timeout)
        if not ready:
            raise TimeoutError(f"the daemon said nothing for {self._timeout} s")
        if ready[0][1] & selectors.EVENT_READ:
            self._wire.receive(self._socket.recv(RECEIVE_BYTES))

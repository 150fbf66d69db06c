"""A connection that can do what a client library never would."""

import socket
from collections.abc import Iterator
from itertools import count
from typing import Any, Self

import msgpack

from perfd_client.blocking import open_socket
from perfd_client.soak.tally import Tally
from perfd_client.wire import RECEIVE_BYTES, Call, PerfdError


class RudeClient:
    """Closing it is what the daemon sees of a killed process: no goodbye, and replies unread."""

    def __init__(self, address: str, tally: Tally, timeout: float) -> None:
        self._socket = open_socket(address, timeout)
        self._socket.settimeout(timeout)
        self._tally = tally
        self._ids = count()
        self._unpacker = msgpack.Unpacker()

    def call(self, method: str, /, **arguments: Any) -> None:
        self.send([(method, arguments)])
        for _, error, result in self.replies():
            if error is not None:
                raise PerfdError(error)
            self._tally.heard(method, result.get("xcalls", []))
            return
        raise ConnectionError("the daemon closed the connection")

    def send(self, calls: list[Call]) -> list[int]:
        """Send without reading, and give the requests' ids."""
        ids = [next(self._ids) for _ in calls]
        self._tally.sent(len(calls))
        self.send_bytes(b"".join(map(encode_request, ids, calls)))
        return ids

    def send_bytes(self, data: bytes) -> None:
        self._socket.sendall(data)

    def half_close(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def replies(self) -> Iterator[tuple[int | None, str | None, Any]]:
        """Each (id, error, result), until the daemon hangs up."""
        while True:
            for message in self._unpacker:
                if len(message) == 4:
                    yield message[1], message[2], message[3]
            try:
                data = self._socket.recv(RECEIVE_BYTES)
            except ConnectionResetError:
                return
            if not data:
                return
            self._unpacker.feed(data)

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def encode_request(request_id: int, call: Call) -> bytes:
    method, arguments = call
    return msgpack.packb((0, request_id, method, (dict(arguments),)))

"""The client's side of MessagePack-RPC, shared by both clients."""

import errno
import socket
from collections import deque
from collections.abc import Mapping
from typing import Any

import msgpack

Reply = dict[str, Any]
Call = tuple[str, Mapping[str, Any]]
Notification = tuple[str, dict[str, Any]]

NOTIFICATIONS_KEPT_MAX = 100_000
RECEIVE_BYTES = 256 * 1024
# More than a socket holds, and yet an end if the daemon never stops sending.
_RECEIVES_IN_A_TAKE_MAX = 64


class PerfdError(Exception):
    """The daemon refused a call. `code` is a name such as `"EINVAL"`, and `errno` its number."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.code, _, self.message = text.partition(": ")
        self.errno: int | None = getattr(errno, self.code, None)


def unwrap(outcome: Reply | PerfdError) -> Reply:
    if isinstance(outcome, PerfdError):
        raise outcome
    return outcome


class Wire:
    def __init__(self) -> None:
        self.outbox = bytearray()
        #: Replies that have arrived and are still wanted, by id.
        self.replies: dict[int, Reply | PerfdError] = {}
        self.notifications: deque[Notification] = deque()
        self._wanted: set[int] = set()
        self._last_id = 0
        self._hang_up_reason: PerfdError | None = None
        self._packer = msgpack.Packer()
        self._unpacker = msgpack.Unpacker(max_buffer_size=0)

    def enqueue(self, calls: list[Call]) -> list[int]:
        """Queue all of the calls, or, if one cannot be encoded, none."""
        ids = [(self._last_id + 1 + offset) % 2**32 for offset in range(len(calls))]
        self.outbox += b"".join(
            self._packer.pack((0, request_id, method, (dict(arguments),)))
            for request_id, (method, arguments) in zip(ids, calls, strict=True)
        )
        self._last_id += len(ids)
        self._wanted.update(ids)
        return ids

    def forget(self, ids: list[int]) -> None:
        """A late reply to a call that timed out or was cancelled must not pile up."""
        self._wanted.difference_update(ids)
        for request_id in ids:
            self.replies.pop(request_id, None)

    def take_notifications(self, sock: socket.socket) -> list[Notification]:
        """With those that wait in a non-blocking socket. If it has ended, the next call says so."""
        try:
            for _ in range(_RECEIVES_IN_A_TAKE_MAX):
                if len(self.notifications) >= NOTIFICATIONS_KEPT_MAX:
                    break
                self.receive(sock.recv(RECEIVE_BYTES))
        except PerfdError as reason:
            self._hang_up_reason = reason
        except OSError:
            pass
        taken = list(self.notifications)
        self.notifications.clear()
        return taken

    def send_to(self, sock: socket.socket) -> None:
        """Write as much as a non-blocking socket takes."""
        try:
            if self.outbox:
                del self.outbox[: sock.send(self.outbox)]
        except BlockingIOError:
            pass
        except ConnectionError:
            # The daemon's reason for hanging up is still there to be read.
            self.outbox.clear()

    def receive(self, data: bytes) -> None:
        if not data:
            raise self._hang_up_reason or ConnectionError("the daemon closed the connection")
        self._unpacker.feed(data)
        for message in self._unpacker:
            if len(message) == 3:
                self._keep_notification(message[1], message[2][0])
                continue
            _, request_id, error, result = message
            if request_id in self._wanted:
                self.replies[request_id] = result if error is None else PerfdError(error)
            elif request_id is None:
                raise PerfdError(error)

    def _keep_notification(self, topic: str, notice: dict[str, Any]) -> None:
        """Those that nobody collects are counted rather than kept, as the daemon does."""
        if len(self.notifications) < NOTIFICATIONS_KEPT_MAX:
            self.notifications.append((topic, notice))
            return
        if self.notifications[-1][0] != "missed":
            self.notifications.append(("missed", {"notifications": 0}))
        self.notifications[-1][1]["notifications"] += notice.get("notifications", 1)

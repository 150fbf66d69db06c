"""One client's socket.

Requests are started, and replies written, by whichever task finds that it can: the reader when
bytes arrive, or the CPU's task that finishes the request before. Handing each step to a task of
its own would cost a pass through trio's scheduler, which is longer than most calls take. What has
to be left, as when a time slice is spent, goes to `Leftovers`, which all connections share.
"""

import math
import socket
from contextlib import suppress
from enum import Enum, auto

import trio
from structlog.typing import FilteringBoundLogger

from perfd.api.machines import MissedNotice, SubscribeArguments
from perfd.api.request import Request
from perfd.api.table import NoArguments
from perfd.daemon.framing import (
    MESSAGE_BYTES_MAX,
    UNDECODABLE,
    Framer,
    Hangup,
    decode_call,
    encode_failure,
    encode_notification,
    encode_outcome,
    encode_reply,
    open_envelope,
    open_odd_envelope,
)
from perfd.daemon.session import LOGIN, Session
from perfd.daemon.turns import Doorbell, Leftovers, TimeSlice
from perfd.errors import Refusal

#: Past this much unsent output, a client's requests wait until it reads.
OUTBOX_BYTES_MAX = 8 * 1024 * 1024
#: Past this much, its notifications are dropped and counted.
NOTIFICATION_BACKLOG_BYTES_MAX = 1024 * 1024
LOGIN_SECONDS = 10
_RECEIVE_BYTES = 64 * 1024
_WRITE_BYTES = 4096
_SENT_AHEAD_BYTES = 1024
_LINGER_SECONDS = 1


class Phase(Enum):
    READING = auto()
    #: No more will come. What has come is answered.
    DRAINING = auto()
    #: What has come is not answered either. Replies that are ready still go.
    BROKEN = auto()
    CLOSED = auto()


# An enum's attribute is slow to look up, and each request asks.
_READING, _DRAINING, _BROKEN, _CLOSED = Phase


class Connection:
    def __init__(
        self,
        sock: socket.socket,
        session: Session,
        time_slice: TimeSlice,
        leftovers: Leftovers,
        nursery: trio.Nursery,
        log: FilteringBoundLogger,
    ) -> None:
        self._socket = sock
        self._session = session
        self._slice = time_slice
        self._log = log
        self._framer = Framer()
        self._outbox = bytearray()
        #: The id of the request that is under way on a machine.
        self._awaited: int | None = None
        self._phase = _READING
        self._leftovers = leftovers
        self._nursery = nursery
        self._room_to_read = Doorbell()
        self._socket_is_full = False
        self._scope = trio.CancelScope()
        self._missed = 0
        session.notify = self._notify

    async def run(self) -> None:
        try:
            if not self._session.logged_in:
                self._scope.deadline = trio.current_time() + LOGIN_SECONDS
            with self._scope:
                await self._read()
                await trio.sleep_forever()
            if self._phase is _BROKEN:
                await self._linger()
        except Exception:
            self._log.exception("connection_failed")
        finally:
            self._phase = _CLOSED
            self._scope.cancel()
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
            # The session may outlive us, and must not keep our buffers.
            self._session.notify = lambda topic, notice: None
            # An operation belongs to its machine, and is never left half done.
            if self._awaited is None:
                self._session.end()

    def drain(self) -> None:
        """Answer what has been received, and then close."""
        if self._phase is _READING:
            self._phase = _DRAINING
        self._leftovers.add(self._carry_on)

    async def _read(self) -> None:
        backlog, expects_more = self._framer.backlog, False
        while True:
            # A client that sends ahead has probably sent more, and trio need not be asked.
            if not expects_more or self._slice.expired():
                await trio.lowlevel.wait_readable(self._socket)
                self._slice.begin()
            expects_more = False
            if self._phase is not _READING:
                return
            try:
                data = self._socket.recv(_RECEIVE_BYTES)
            except BlockingIOError:
                continue
            except OSError:
                data = b""
            if not data:
                await self._slice.take_turn()
                self.drain()
                return
            self._framer.feed(data)
            if len(backlog) > len(data):
                # Earlier requests may have been left for others' sake.
                self._leftovers.add(self._carry_on)
            else:
                self._work()
                expects_more = len(data) >= _SENT_AHEAD_BYTES and not backlog
                if passes := self._slice.passes_owed():
                    await self._slice.sit_out(passes)
            while len(backlog) > MESSAGE_BYTES_MAX:
                await self._room_to_read.wait()

    def _carry_on(self) -> None:
        if self._scope.cancel_called:
            return
        try:
            self._slice.begin()
            self._work()
            self._flush()
        except Exception:
            self._abort()

    async def _wait_for_room(self) -> None:
        """Requests go on meanwhile: a client may send all of them before it reads."""
        with suppress(trio.ClosedResourceError):
            if self._phase is not _CLOSED:
                await trio.lowlevel.wait_writable(self._socket)
        self._socket_is_full = False
        self._leftovers.add(self._carry_on)

    async def _linger(self) -> None:
        """Closing with input unread resets the stream, and the client may lose our last words."""
        with suppress(OSError), trio.move_on_after(_LINGER_SECONDS):
            self._socket.shutdown(socket.SHUT_WR)
            while True:
                await trio.lowlevel.wait_readable(self._socket)
                if not self._socket.recv(_RECEIVE_BYTES):
                    return

    def _work(self) -> None:
        """Run requests, in order, until one has to wait."""
        framer, outbox, expired = self._framer, self._outbox, self._slice.expired
        caught_up = self._phase is _BROKEN
        try:
            while self._awaited is None and not caught_up:
                if len(outbox) >= _WRITE_BYTES:
                    # The client can read these while we do the rest.
                    self._flush()
                    if len(outbox) >= OUTBOX_BYTES_MAX:
                        break
                if expired():
                    self._leftovers.add(self._carry_on, self._slice.passes_owed())
                    break
                if (frame := framer.next_frame()) is None:
                    caught_up = True
                else:
                    self._handle(frame)
        except Hangup as broken:
            self._log.warning("hung_up", reason=str(broken.refusal))
            outbox += encode_failure(broken.request_id, broken.refusal)
            caught_up, self._phase = True, _BROKEN
        except Exception:
            self._abort()
            return
        self._room_to_read.ring()
        if self._awaited is None:
            self._flush()
            if caught_up and self._phase is not _READING and not outbox:
                self._scope.cancel()
        elif self._phase is not _READING:
            # It can never release them now, and may be waiting for somebody who waits for them.
            self._session.end_holds()

    def _handle(self, frame: bytearray) -> None:
        try:
            _, request_id, name, params = open_envelope(frame)
        except UNDECODABLE:
            if (envelope := open_odd_envelope(frame)) is None:
                return
            request_id, name, params = envelope
        session = self._session
        try:
            if not session.logged_in and name != LOGIN:
                raise Refusal("EACCES", f"this daemon needs a token: call {LOGIN} first")
            method, args = decode_call(name, params)
            if method.handler is None:
                if not isinstance(args, SubscribeArguments):
                    self._outbox += encode_reply(request_id, session.answer(name, args))
                    self._scope.deadline = math.inf
                    return
                method, args = session.subscribing(args), NoArguments()
            machine = session.current or session.machine
            request = machine.submit(method, args, session.owner, self._on_done)
        except Refusal as refusal:
            if not session.logged_in:
                raise Hangup(refusal, frame) from None
            self._outbox += encode_failure(request_id, refusal)
            return
        if request is not None:
            self._outbox += encode_outcome(request_id, request)
            return
        self._awaited = request_id
        if self._outbox:
            # One write for many replies is far cheaper, but a long wait must not hold them back.
            self._leftovers.add(self._carry_on)

    def _on_done(self, request: Request) -> None:
        request_id, self._awaited = self._awaited, None
        if self._phase is _CLOSED:
            self._session.end()
            return
        assert request_id is not None
        try:
            self._outbox += encode_outcome(request_id, request)
        except Exception:
            self._abort()
        else:
            self._work()

    def _abort(self) -> None:
        """A bug of ours. This may be a machine's task, which must not end with it."""
        self._log.exception("connection_failed")
        self._phase = _BROKEN
        self._scope.cancel()

    def _notify(self, topic: str, notice: object) -> None:
        if self._missed or len(self._outbox) > NOTIFICATION_BACKLOG_BYTES_MAX:
            self._missed += 1
        else:
            self._outbox += encode_notification(topic, notice)
        self._leftovers.add(self._carry_on)

    def _flush(self) -> None:
        if self._missed and len(self._outbox) < NOTIFICATION_BACKLOG_BYTES_MAX:
            self._outbox += encode_notification("missed", MissedNotice(self._missed))
            self._missed = 0
        if not self._outbox:
            return
        try:
            del self._outbox[: self._socket.send(self._outbox)]
        except BlockingIOError:
            pass
        except OSError:
            # Nobody is listening. What the client sent still takes effect.
            self._outbox.clear()
        if (self._outbox or self._missed) and not self._socket_is_full:
            self._socket_is_full = True
            self._nursery.start_soon(self._wait_for_room)

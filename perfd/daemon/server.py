"""The daemon: accept until told to stop, drain until a deadline, then stop the machines."""

import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import trio
from structlog.typing import FilteringBoundLogger

from perfd.daemon.connection import Connection
from perfd.daemon.framing import encode_failure
from perfd.daemon.listeners import accept, address_of
from perfd.daemon.logs import sink_of
from perfd.daemon.machines import DEFAULT_MACHINE, Machines
from perfd.daemon.session import Session
from perfd.daemon.turns import Leftovers
from perfd.errors import Refusal
from perfd.model.machine.changes import plugins
from perfd.model.machine.description import Description
from perfd.model.pmus.plugin import installed

CONNECTIONS_MAX = 2048
DRAIN_SECONDS = 5

#: A task that runs while the daemon accepts. It gets the machines, and a count of connections.
Observer = Callable[[Machines, Callable[[], int]], Awaitable[None]]


class Daemon:
    def __init__(
        self,
        listeners: Sequence[socket.socket],
        default: Description,
        log: FilteringBoundLogger,
        *,
        token: str | None = None,
        journals: Path | None = None,
    ) -> None:
        """TCP clients must show `token`, if there is one. `journals` is a directory."""
        self._token = token
        self._journals = journals
        self._listeners = listeners
        self._default = default
        self._log = log
        self._connections: set[Connection] = set()
        self._leftovers = Leftovers()
        self._owners = count(1)
        self._accepting = trio.CancelScope()

    def stop(self) -> None:
        self._accepting.cancel()

    async def run(self, on_ready: Callable[[], object], observer: Observer | None = None) -> None:
        # Now, so that no request is what makes them load.
        for name, found in (*installed().items(), *plugins.installed().items()):
            if isinstance(found, str):
                self._log.warning("plugin_unusable", plugin=name, reason=found)
        async with trio.open_nursery() as machine_tasks:
            machines = Machines(machine_tasks, self._log, self._journals)
            machine_tasks.start_soon(self._leftovers.run)
            machines.create(self._default, DEFAULT_MACHINE)
            async with trio.open_nursery() as connections:
                with self._accepting:
                    async with trio.open_nursery() as acceptors:
                        for listener in self._listeners:
                            acceptors.start_soon(self._accept, listener, machines, connections)
                            self._log.info("listening", address=str(address_of(listener)))
                        if observer is not None:
                            acceptors.start_soon(observer, machines, self._connections.__len__)
                        on_ready()
                self._log.info("draining", connections=len(self._connections))
                for connection in self._connections:
                    connection.drain()
                connections.cancel_scope.deadline = trio.current_time() + DRAIN_SECONDS
            machine_tasks.cancel_scope.cancel()
        machines.freezer.follow(0)
        self._log.info("stopped")
        sink_of(self._log).finish()

    async def _accept(
        self, listener: socket.socket, machines: Machines, nursery: trio.Nursery
    ) -> None:
        while True:
            sock = await accept(listener, self._log)
            if len(self._connections) >= CONNECTIONS_MAX:
                self._turn_away(sock)
                continue
            if sock.family != socket.AF_UNIX:
                with suppress(OSError):
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            owner = next(self._owners)
            log = self._log.bind(connection=owner)
            # A Unix socket's own permissions say who gets in.
            token = None if sock.family == socket.AF_UNIX else self._token
            session = Session(owner, machines, self._connections.__len__, token)
            connection = Connection(
                sock, session, machines.time_slice, self._leftovers, nursery, log
            )
            self._connections.add(connection)
            nursery.start_soon(self._serve, connection, log)

    async def _serve(self, connection: Connection, log: FilteringBoundLogger) -> None:
        log.debug("connected")
        await connection.run()
        self._connections.remove(connection)
        log.debug("disconnected")

    def _turn_away(self, sock: socket.socket) -> None:
        refusal = Refusal("EMFILE", f"the limit is {CONNECTIONS_MAX} connections")
        self._log.warning("connection_refused", reason=str(refusal))
        with sock, suppress(OSError):
            sock.send(encode_failure(None, refusal))

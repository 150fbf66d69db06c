"""The daemon as a process: its sockets, its resource limits and its signals."""

import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import trio

from perfd.daemon.listeners import listen
from perfd.daemon.logs import make_logger
from perfd.daemon.server import CONNECTIONS_MAX, Daemon
from perfd.errors import BadInput
from perfd.machine.source import LoadedMachine
from perfd_client.address import parse_address


def run_service(
    addresses: Sequence[str], default: LoadedMachine, log_level: str, journals: Path | None
) -> None:
    allow_descriptors(CONNECTIONS_MAX)
    try:
        parsed = [parse_address(each) for each in addresses] or [parse_address(None)]
    except ValueError as error:
        raise BadInput(str(error)) from None

    async def serve() -> None:
        # Signals are caught before a socket exists, so none can leave one behind.
        with ExitStack() as stack:
            signals = stack.enter_context(trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
            listeners = [stack.enter_context(listen(address)) for address in parsed]
            log = make_logger(sys.stderr, log_level)
            for assumption in default.assumptions:
                log.warning("machine_assumption", assumption=assumption)
            daemon = Daemon(listeners, default.description, log, journals=journals)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(daemon.run, lambda: None)
                await anext(signals)
                daemon.stop()

    trio.run(serve)


def allow_descriptors(connections: int) -> None:
    """The usual soft limit, 1,024, would be reached long before ours."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = connections + 256
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

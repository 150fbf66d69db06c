"""The daemon as a process: its sockets, its resource limits and its signals."""

import gc
import resource
import signal
import socket
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import trio
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from perfd.daemon import systemd
from perfd.daemon.listeners import address_of, find_token, insist_on_loopback, listen, resolve
from perfd.daemon.logs import make_logger
from perfd.daemon.server import CONNECTIONS_MAX, Daemon, Observer
from perfd.errors import BadInput
from perfd.formats.config import Config
from perfd.formats.machine import LoadedMachine, load_machine
from perfd.model.machine.description import DEFAULT_PMUS
from perfd_client.address import Address, parse_address


class Listeners(NamedTuple):
    calls: list[socket.socket]
    metrics: list[socket.socket]


def run_service(config: Config, kernel: Mapping[str, object] | None = None) -> None:
    allow_descriptors(CONNECTIONS_MAX)
    default = _default_machine(config, kernel)
    token = find_token(config.token_file)
    journals = None if config.journal is None else Path(config.journal)
    log = make_logger(sys.stderr, config.log_level, token)

    async def serve() -> None:
        # Signals are caught before a socket exists, so none can leave one behind.
        with ExitStack() as stack:
            signals = stack.enter_context(trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
            calls, metrics = open_listeners(stack, config, has_token=token is not None)
            observer = _metrics_server(metrics, token, log) if metrics else None
            for assumption in default.assumptions:
                log.warning("machine_assumption", assumption=assumption)
            daemon = Daemon(calls, default.description, log, token=token, journals=journals)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(daemon.run, lambda: systemd.notify("READY=1", log), observer)
                await anext(signals)
                systemd.notify("STOPPING=1", log)
                daemon.stop()

    # Modules never become garbage, and visiting them would lengthen every full collection.
    gc.freeze()
    # Full collections stop every machine and seldom find much, so they come a quarter as often.
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 4 * old)
    trio.run(serve)


def _default_machine(config: Config, kernel: Mapping[str, object] | None) -> LoadedMachine:
    """Unless one is named, the declared PMUs, and the drivers that know the generic events."""
    description, notes = load_machine(config.machine, kernel=kernel)
    if config.machine is None:
        description = replace(description, pmus=DEFAULT_PMUS, drivers=["cpu", "software"])
    clock = config.clock or description.clock
    return LoadedMachine(replace(description, clock=clock), notes)


def open_listeners(stack: ExitStack, config: Config, *, has_token: bool) -> Listeners:
    """Adopt systemd's sockets, and bind ours. Every address is judged before any is bound."""
    listeners = Listeners([], [])
    for name, sock in systemd.activated_sockets():
        stack.enter_context(sock)
        (listeners.metrics if name == "metrics" else listeners.calls).append(sock)
    calls = [_resolved(each) for each in config.addresses]
    if not (calls or listeners.calls):
        calls = [_resolved(None)]
    metrics = [] if config.metrics is None else [_resolved(config.metrics)]
    if not has_token:
        activated = map(address_of, listeners.calls + listeners.metrics)
        insist_on_loopback([*activated, *calls, *metrics])
    listeners.calls.extend(stack.enter_context(listen(each)) for each in calls)
    listeners.metrics.extend(stack.enter_context(listen(each)) for each in metrics)
    return listeners


def _resolved(text: str | None) -> Address:
    try:
        return resolve(parse_address(text))
    except ValueError as error:
        raise BadInput(str(error)) from None


def _metrics_server(
    listeners: list[socket.socket], token: str | None, log: FilteringBoundLogger
) -> Observer:
    try:
        from perfd.daemon.metrics import MetricsServer
    except ImportError:
        raise BadInput(
            "metrics need two more packages: install perfd's `metrics` extra, "
            "or `pip install prometheus-client h11`"
        ) from None
    return MetricsServer(listeners, token, log).run


def allow_descriptors(connections: int) -> None:
    """Raise the soft limit on descriptors to fit so many connections. It is usually 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = connections + 256
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

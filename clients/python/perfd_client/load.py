"""A seeded load from many connections, run with the read capabilities on and then off.

Each connection has its own events and no PMU runs out of counters, so the number of cross-calls
does not depend on how the connections interleave. That makes "avoided" checkable.
"""

import random
import secrets
from array import array
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any

import trio

from perfd_client.asynchronous import AsyncClient
from perfd_client.blocking import Client
from perfd_client.wire import Call, unwrap

DEFAULT_MIX = {"remote": 30, "package": 25, "any": 25, "pause": 10, "local": 10}
_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p99.9": 0.999, "max": 1.0}
_PACKAGES = 2


def parse_mix(text: str) -> dict[str, int]:
    mix = {}
    for part in text.split(","):
        kind, _, weight = part.strip().partition("=")
        if kind not in DEFAULT_MIX or not weight.isdecimal():
            raise ValueError(f"{part!r} is not KIND=WEIGHT (kinds: {', '.join(DEFAULT_MIX)})")
        mix[kind] = int(weight)
    if not any(mix.values()):
        raise ValueError("every weight is 0")
    return mix


@dataclass(frozen=True)
class Plan:
    connections: int = 16
    #: For each connection. A pause cycle is three requests, and a `_local` pair two.
    operations: int = 1000
    seed: int = 1
    cores_per_package: int = 8
    mix: Mapping[str, int] = field(default_factory=lambda: DEFAULT_MIX)


@dataclass(frozen=True)
class Run:
    requests: int
    requests_per_second: float
    latency_us: dict[str, float]
    xcalls: int
    avoided: int


@dataclass(frozen=True)
class Comparison:
    plan: Plan
    with_capabilities: Run
    without_capabilities: Run

    @property
    def avoided_confirmed(self) -> bool:
        on, off = self.with_capabilities, self.without_capabilities
        return off.xcalls - on.xcalls == on.avoided and off.avoided == 0


class _Script:
    """What one connection sends."""

    def __init__(self, plan: Plan, number: int) -> None:
        self._plan = plan
        self._random = random.Random(f"{plan.seed}/{number}")
        self._prefix = f"c{number}"
        self._cpus = _PACKAGES * plan.cores_per_package
        self._caller = number % self._cpus

    def _call(self, method: str, kind: str, **arguments: Any) -> Call:
        return method, {"name": f"{self._prefix}/{kind}", "caller": self._caller, **arguments}

    def _another_cpu(self, among: range) -> int:
        return self._random.choice([cpu for cpu in among if cpu != self._caller])

    def set_up(self) -> list[Call]:
        size, everywhere = self._plan.cores_per_package, range(self._cpus)
        first = self._caller - self._caller % size
        neighbour = self._another_cpu(range(first, first + size))
        return [
            self._call("event.open", "remote", event="hw/a/", cpu=self._another_cpu(everywhere)),
            self._call("event.open", "package", event="pkg/a/", cpu=neighbour),
            self._call("event.open", "any", event="any/a/", cpu=self._another_cpu(everywhere)),
            self._call(
                "event.open", "pause", event="hw/a/", cpu=self._another_cpu(everywhere), period=1
            ),
            self._call("event.open", "local", event="hw/a/", cpu=self._caller),
        ]

    def requests(self) -> Iterator[Call]:
        kinds, weights = list(self._plan.mix), list(self._plan.mix.values())
        for kind in self._random.choices(kinds, weights, k=self._plan.operations):
            if kind == "pause":
                yield self._call("event.pause", kind, reset=True)
                yield self._call("event.period", kind, period=self._random.randrange(1, 2**32))
                yield self._call("event.enable", kind)
            elif kind == "local":
                yield self._call("event.disable_local", kind)
                yield self._call("event.enable_local", kind)
            else:
                yield self._call("event.read", kind)


def compare(address: str, plan: Plan) -> Comparison:
    return Comparison(plan, run(address, plan, True), run(address, plan, False))


def run(address: str, plan: Plan, capabilities: bool) -> Run:
    machine = f"load-{secrets.token_hex(8)}"
    pmus = [
        {"name": name, "events": {"a": 1}, "read": read if capabilities else "cpu"}
        for name, read in (("hw", "cpu"), ("pkg", "package"), ("any", "any"))
    ]
    with Client(address) as control:
        control.call(
            "machine.create",
            name=machine,
            packages=_PACKAGES,
            cores=plan.cores_per_package,
            pmus=pmus,
        )
        try:
            return trio.run(_drive, address, machine, plan, control)
        finally:
            control.machine_destroy(machine)


async def _drive(address: str, machine: str, plan: Plan, control: Client) -> Run:
    latencies_ns = array("q")

    async def play(client: AsyncClient, script: _Script) -> None:
        for method, arguments in script.requests():
            sent = perf_counter_ns()
            await client.call(method, **arguments)
            latencies_ns.append(perf_counter_ns() - sent)

    async with AsyncExitStack() as stack:
        players = []
        for number in range(plan.connections):
            client = await stack.enter_async_context(await AsyncClient.connect(address))
            script = _Script(plan, number)
            for reply in await client.pipeline(
                [("machine.use", {"name": machine}), *script.set_up()]
            ):
                unwrap(reply)
            players.append((client, script))
        control.stats_reset()
        started = perf_counter_ns()
        async with trio.open_nursery() as nursery:
            for player in players:
                nursery.start_soon(play, *player)
        seconds = (perf_counter_ns() - started) / 1e9
        # Before the connections close, since closing their events makes cross-calls too.
        total = control.stats_get()["total"]

    ranked = sorted(latencies_ns)
    latency_us = {
        name: ranked[round(share * (len(ranked) - 1))] / 1000
        for name, share in _PERCENTILES.items()
    }
    return Run(len(ranked), len(ranked) / seconds, latency_us, total["xcalls"], total["avoided"])

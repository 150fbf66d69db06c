"""One process's share of a load."""

import time
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack

import trio

from perfd_client.asynchronous import AsyncClient
from perfd_client.blocking import Client
from perfd_client.load.plan import Plan, Script
from perfd_client.vpmu import Msr, Vpmu
from perfd_client.wire import Call, PerfdError, Reply, unwrap

_SAMPLE_PERIOD = 1000
_INSTRUCTIONS_WITH_PMI = 0x5300C0
_LVTPC_UNMASKED = 0x400


class Stopwatch:
    """One connection's schedule and latencies.

    At a set rate, latency runs from when a request should have gone. Timing it from when it did go
    would hide a stall behind the one request that met it.
    """

    def __init__(self, plan: Plan, number: int) -> None:
        self._gap_ns = None if plan.rate is None else 1e9 * plan.connections / plan.rate
        # Staggered, so that the connections do not all send at once.
        self._slot = number / plan.connections
        self.start_ns: int | None = None
        self.latencies_ns = array("q")

    def next_due_ns(self) -> int:
        if self._gap_ns is None or self.start_ns is None:
            return time.monotonic_ns()
        return self.start_ns + round((self._slot + len(self.latencies_ns)) * self._gap_ns)

    def answered(self, due_ns: int, requests: int = 1) -> None:
        if self.start_ns is not None:
            self.latencies_ns.extend([max(time.monotonic_ns() - due_ns, 0)] * requests)


def _seconds_until(due_ns: int) -> float:
    return max(due_ns - time.monotonic_ns(), 0) / 1e9


class _TimedClient(Client):
    def __init__(self, address: str, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        super().__init__(address)

    def pipeline(self, calls: Iterable[Call]) -> list[Reply | PerfdError]:
        due_ns = self._stopwatch.next_due_ns()
        if seconds := _seconds_until(due_ns):
            time.sleep(seconds)
        outcomes = super().pipeline(calls)
        self._stopwatch.answered(due_ns, len(outcomes))
        return outcomes


def _rearm(guest: Vpmu) -> None:
    """A sampling guest's PMI handler."""
    guest.wrmsr(Msr.GLOBAL_CTRL, 0)
    guest.wrmsr(Msr.GLOBAL_OVF_CTRL, 1)
    guest.wrmsr(Msr.PMC0, -_SAMPLE_PERIOD)
    guest.wrmsr(Msr.LVTPC, _LVTPC_UNMASKED)
    guest.wrmsr(Msr.GLOBAL_CTRL, 1)


def _start_guest(client: Client, machine: str, cpu: int) -> Vpmu:
    client.machine_use(machine)
    guest = Vpmu(client, cpu, on_pmi=_rearm, name=f"vcpu{cpu}")
    _rearm(guest)
    guest.wrmsr(Msr.PERFEVTSEL0, _INSTRUCTIONS_WITH_PMI)
    return guest


async def _play(client: AsyncClient, guest: Vpmu | None, script: Script, watch: Stopwatch) -> None:
    for calls in script.operations():
        if calls is None:
            assert guest is not None
            await trio.to_thread.run_sync(guest.work, {"instructions": _SAMPLE_PERIOD})
        for method, arguments in calls or ():
            due_ns = watch.next_due_ns()
            if seconds := _seconds_until(due_ns):
                await trio.sleep(seconds)
            await client.call(method, **arguments)
            watch.answered(due_ns)


async def play_share(
    address: str,
    machine: str,
    plan: Plan,
    numbers: Sequence[int],
    on_ready: Callable[[], int],
    on_done: Callable[["array[int]"], None],
) -> None:
    """`on_ready` returns the start time. The connections stay open until `on_done` returns."""
    async with AsyncExitStack() as stack:
        players = []
        for number in numbers:
            script, watch, guest = Script(plan, number), Stopwatch(plan, number), None
            client = await stack.enter_async_context(await AsyncClient.connect(address))
            for reply in await client.pipeline(
                [("machine.use", {"name": machine}), *script.set_up()]
            ):
                unwrap(reply)
            if plan.mix.get("vpmu"):
                # The vPMU client blocks, so it has a socket of its own, and runs in a thread.
                guest = _start_guest(
                    stack.enter_context(_TimedClient(address, watch)), machine, number
                )
            players.append((client, guest, script, watch))
        trio.to_thread.current_default_thread_limiter().total_tokens = len(players) + 1
        start_ns = on_ready()
        async with trio.open_nursery() as nursery:
            for player in players:
                player[-1].start_ns = start_ns
                nursery.start_soon(_play, *player)
        on_done(array("q", (ns for *_, watch in players for ns in watch.latencies_ns)))

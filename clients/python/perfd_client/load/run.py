"""Running a load from several processes, and comparing two runs."""

import multiprocessing
import os
import secrets
import time
from array import array
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from random import Random
from typing import Any, NamedTuple

import trio

from perfd_client.asynchronous import AsyncClient
from perfd_client.blocking import Client
from perfd_client.load.plan import Plan, Script
from perfd_client.mix import Part
from perfd_client.percentiles import SHARES, percentiles
from perfd_client.tether import tether
from perfd_client.vpmu import AsyncVpmu, Msr
from perfd_client.wire import Call, PerfdError, Reply, unwrap

_SAMPLE_PERIOD = 1000
_INSTRUCTIONS_WITH_PMI = 0x5300C0
_LVTPC_UNMASKED = 0x400
#: Asking every call for its modelled latency would slow the load.
EXPLAINED_ONE_IN = 8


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
        self.can_explain = True
        self.latencies_ns = array("q")
        #: How many of the sampled calls had each modelled latency.
        self.modelled_ns: Counter[int] = Counter()
        self._chance = Random(f"{plan.seed}/{number}/explain").random

    def should_explain(self, method: str) -> bool:
        return (
            self._chance() * EXPLAINED_ONE_IN < 1
            and self.can_explain
            and self.start_ns is not None
            and method.startswith("event.")
            and method != "event.list"
        )

    def next_due_ns(self) -> int:
        if self._gap_ns is None or self.start_ns is None:
            return time.monotonic_ns()
        return self.start_ns + round((self._slot + len(self.latencies_ns)) * self._gap_ns)

    def answered(self, due_ns: int, requests: int = 1) -> None:
        if self.start_ns is not None:
            self.latencies_ns.extend([max(time.monotonic_ns() - due_ns, 0)] * requests)


class Share(NamedTuple):
    """What one process's connections met."""

    latencies_ns: "array[int]"
    refusals: Counter[str]
    modelled_ns: Counter[int]


class _TimedClient(AsyncClient):
    #: None while it connects.
    stopwatch: Stopwatch | None = None

    async def pipeline(self, calls: Iterable[Call]) -> list[Reply | PerfdError]:
        if self.stopwatch is None:
            return await super().pipeline(calls)
        due_ns = self.stopwatch.next_due_ns()
        if (early_ns := due_ns - time.monotonic_ns()) > 0:
            await trio.sleep(early_ns / 1e9)
        should_explain = self.stopwatch.should_explain
        outcomes = await super().pipeline(
            (method, {**given, "explain": True} if should_explain(method) else given)
            for method, given in calls
        )
        self.stopwatch.answered(due_ns, len(outcomes))
        for each in outcomes:
            if not isinstance(each, PerfdError) and "explanation" in each:
                self.stopwatch.modelled_ns[each["explanation"]["estimates"]["elapsed_ns"]] += 1
        return outcomes


async def _rearm(guest: AsyncVpmu) -> None:
    """A sampling guest's PMI handler."""
    await guest.wrmsr(Msr.GLOBAL_CTRL, 0)
    await guest.wrmsr(Msr.GLOBAL_OVF_CTRL, 1)
    await guest.wrmsr(Msr.PMC0, -_SAMPLE_PERIOD)
    await guest.wrmsr(Msr.LVTPC, _LVTPC_UNMASKED)
    await guest.wrmsr(Msr.GLOBAL_CTRL, 1)


async def _set_up(client: AsyncClient, plan: Plan, number: int) -> Callable[[], Awaitable[None]]:
    """Open what the built-in mix needs, and give what then plays it."""
    script = Script(plan, number)
    for reply in await client.pipeline(script.set_up()):
        unwrap(reply)
    if plan.mix.get("vpmu"):
        guest = await AsyncVpmu.start(client, script.cpu, on_pmi=_rearm, name=f"vcpu{number}")
        await _rearm(guest)
        await guest.wrmsr(Msr.PERFEVTSEL0, _INSTRUCTIONS_WITH_PMI)

    async def play() -> None:
        for calls in script.operations():
            if calls is None:
                await guest.work({"instructions": _SAMPLE_PERIOD})
            for method, arguments in calls or ():
                await client.call(method, **arguments)

    return play


async def _play_scenario(client: AsyncClient, part: Part, passes: int) -> None:
    for _ in range(passes):
        calls = part.one_pass()
        with suppress(StopIteration):
            call = next(calls)
            while True:
                call = calls.send((await client.pipeline([call]))[0])


async def play_share(
    address: str,
    machine: str,
    plan: Plan,
    numbers: Sequence[int],
    on_ready: Callable[[], int],
    on_done: Callable[[Share], None],
) -> None:
    """`on_ready` returns the start time. The connections stay open until `on_done` returns."""
    async with AsyncExitStack() as stack:
        plays, watches, parts = [], [], []
        for number in numbers:
            client = await stack.enter_async_context(await _TimedClient.connect(address))
            client.stopwatch = Stopwatch(plan, number)
            watches.append(client.stopwatch)
            await client.machine_use(machine)
            if number == numbers[0]:
                # A daemon of 0.1.0, which lists no changes, models no latency.
                can_explain = "changes" in await client.machine_info()
            client.stopwatch.can_explain = can_explain
            if plan.steps is None:
                plays.append(await _set_up(client, plan, number))
            else:
                parts.append(Part(plan.steps, f"c{number}/"))
                passes = -(-plan.operations // len(plan.steps))
                plays.append(partial(_play_scenario, client, parts[-1], passes))
        start_ns = on_ready()
        async with trio.open_nursery() as nursery:
            for play, watch in zip(plays, watches, strict=True):
                watch.start_ns = start_ns
                nursery.start_soon(play)
        latencies_ns = array("q", (ns for watch in watches for ns in watch.latencies_ns))
        refusals = sum((part.refusals for part in parts), Counter[str]())
        modelled_ns = sum((watch.modelled_ns for watch in watches), Counter[int]())
        on_done(Share(latencies_ns, refusals, modelled_ns))


@dataclass(frozen=True)
class Run:
    requests: int
    requests_per_second: float
    latency_us: dict[str, float]
    xcalls: int
    avoided: int
    #: Those of a scenario that it does not expect.
    refusals: dict[str, int]
    #: On the model's timeline, of a sample of the `event.*` calls. Empty if that had none.
    modelled_latency_us: dict[str, float]


@dataclass(frozen=True)
class Comparison:
    plan: Plan
    with_capabilities: Run
    #: A scenario is run once, on its machine as it is.
    without_capabilities: Run | None = None

    @property
    def avoided_confirmed(self) -> bool | None:
        on, off = self.with_capabilities, self.without_capabilities
        if off is None:
            return None
        return off.xcalls - on.xcalls == on.avoided and off.avoided == 0


def compare(address: str, plan: Plan) -> Comparison:
    settings = (True,) if plan.steps else (True, False)
    machines = [f"load-{secrets.token_hex(8)}" for _ in settings]
    with (
        Client(address) as control,
        tether() as group,
        _workers(group, address, machines, plan) as pipes,
    ):
        runs = [
            _run(control, pipes, name, plan.machine(capabilities=capabilities))
            for name, capabilities in zip(machines, settings, strict=True)
        ]
    return Comparison(plan, *runs)


def _run(control: Client, pipes: list[Connection], name: str, machine: Mapping[str, Any]) -> Run:
    try:
        control.call("machine.create", name=name, **machine)
        _tell_and_hear(pipes, None)
        control.stats_reset()
        start_ns = time.monotonic_ns()
        shares = _tell_and_hear(pipes, start_ns)
        seconds = (time.monotonic_ns() - start_ns) / 1e9
        # Before the connections close, since closing their events makes cross-calls too.
        total = control.stats_get()["total"]
        _tell_and_hear(pipes, None)
    finally:
        # A signal can come between its making and the reply, so it may or may not exist.
        control.pipeline([("machine.destroy", {"name": name})])
    ranked = sorted(ns for share in shares for ns in share.latencies_ns)
    latency_us = {
        label: ranked[round(share * (len(ranked) - 1))] / 1000 for label, share in SHARES.items()
    }
    refusals = dict(sum((share.refusals for share in shares), Counter[str]()).most_common())
    modelled = sum((share.modelled_ns for share in shares), Counter[int]())
    modelled_us = {label: ns / 1000 for label, ns in percentiles(modelled).items() if modelled}
    counts = total["xcalls"], total["avoided"]
    return Run(len(ranked), len(ranked) / seconds, latency_us, *counts, refusals, modelled_us)


def _tell_and_hear(pipes: list[Connection], message: object) -> list[Any]:
    """Let every worker take its next step, and wait until all have."""
    answers = []
    try:
        for pipe in pipes:
            pipe.send(message)
        for pipe in pipes:
            answers.append(pipe.recv())
            if isinstance(answers[-1], BaseException):
                raise answers[-1]
    except (EOFError, BrokenPipeError):
        raise ConnectionError("one of the load's processes died") from None
    return answers


@contextmanager
def _workers(
    group: int, address: str, machines: list[str], plan: Plan
) -> Iterator[list[Connection]]:
    context = multiprocessing.get_context("spawn")
    count, pipes, processes = min(plan.processes, plan.connections), [], []
    try:
        for first in range(count):
            ours, theirs = context.Pipe()
            share = range(first, plan.connections, count)
            process = context.Process(
                target=_work, args=(theirs, group, address, machines, plan, share)
            )
            process.start()
            theirs.close()
            pipes.append(ours)
            processes.append(process)
        yield pipes
    finally:
        for process in processes:
            process.kill()
            process.join()


def _work(
    pipe: Connection, group: int, address: str, machines: list[str], plan: Plan, share: range
) -> None:
    def answer(message: Share | None = None) -> Any:
        pipe.send(message)
        return pipe.recv()

    try:
        os.setpgid(0, group)
        pipe.recv()
        for machine in machines:
            trio.run(play_share, address, machine, plan, share, answer, answer)
            answer()
    except Exception as error:
        with suppress(OSError):
            pipe.send(error)

"""A soak from start to end: epochs of one machine each, so that no journal grows without limit.

The seed picks each machine, its actors, and their choices. The operating system picks how the
actors interleave, so it is the journal, and not the seed, that repeats a run exactly.
"""

import os
import secrets
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any, TypeVar

from perfd_client.blocking import Client
from perfd_client.mix import Step, can_run_guests
from perfd_client.shapes import Memory
from perfd_client.soak.actors import (
    Agent,
    Guest,
    Harvester,
    Hotplugger,
    Migrator,
    Player,
    Timekeeper,
)
from perfd_client.soak.checks import CheckFailed, Checks, Trend
from perfd_client.soak.faults import Killer, Programs, Saboteur, Staller
from perfd_client.soak.stage import Actor, Stage, Subject, draw_machine, eventually, tolerating
from perfd_client.soak.tally import TalliedClient, Tally, XCalls
from perfd_client.wire import PerfdError


class Resources:
    """Counts what could leak. A daemon with no `pid` is shared, so only its machine is counted."""

    def __init__(self, client: Client, pid: int | None, patience_seconds: float) -> None:
        self._client = client
        self._pid = pid
        self._patience_seconds = patience_seconds

    def memory(self) -> Memory:
        found: list[Memory] = []

        def measured() -> bool:
            with tolerating("EBUSY"):
                if memory := self._client.daemon_info(memory=True)["memory"]:
                    found.append(memory)
            return bool(found)

        if not eventually(measured, self._patience_seconds):
            raise TimeoutError("the daemon would not measure its memory")
        return found[0]

    def of_daemon(self) -> dict[str, int]:
        if self._pid is None:
            return {}
        daemon = self._client.daemon_info()
        return {
            "connections": daemon["connections"],
            "machines": daemon["machines"],
            "daemon tasks": daemon["tasks"],
            "descriptors": len(os.listdir(f"/proc/{self._pid}/fd")),  # noqa: PTH208
        }

    def count(self) -> dict[str, int]:
        """Connections come first: once a dead one has gone, it can open nothing more."""
        counts = self.of_daemon()
        machine = self._client.machine_info()
        return counts | {"events": machine["events"], "model tasks": machine["tasks"]}

    def settle(self, expected: Mapping[str, int]) -> dict[str, int]:
        """The counts once they are as expected, or as they stand when patience runs out."""
        found: dict[str, int] = {}

        def settled() -> bool:
            found.update(self.count())
            return expected.items() <= found.items()

        eventually(settled, self._patience_seconds)
        return found


A = TypeVar("A", bound=Actor)


class Epoch:
    """Its connections and threads end with `stack`. With a `mix`, that is what its clients play."""

    def __init__(
        self,
        stage: Stage,
        mix: Sequence[Step] | None,
        random: Random,
        resources: Resources,
        stack: ExitStack,
    ) -> None:
        self._stage = stage
        self._resources = resources
        self._is_predictable = mix is None
        self._actors: list[Actor] = []

        def cast(name: str, role: Callable[[Stage, str, Random], A], count: int = 1) -> list[A]:
            actors = []
            for number in range(count):
                actor = role(stage, f"{name}{number}", Random(random.random()))
                stack.enter_context(actor.client)
                actors.append(actor)
            self._actors += actors
            return actors

        if mix is None:
            stage.furnish(random)
            [self._timekeeper] = cast("timekeeper", Timekeeper)
            self._harvesters = cast("harvester", Harvester, random.randint(2, 4) * stage.can_pause)
            if not stage.can_pause:
                stage.tally.left_out["harvesters"] = (
                    "This kernel cannot pause, so no harvester ran."
                )
            cast("agent", Agent, random.randint(4, 8))
            cast("guest", Guest, random.randint(2, 4) * can_run_guests(stage.owner))
            cast("migrator", Migrator, 2)
            cast("hotplugger", Hotplugger)
            cast("saboteur", Saboteur)
        else:
            cast("player", partial(Player, steps=mix), random.randint(4, 8))
        cast("staller", Staller)
        cast("killer", Killer)
        [self._programs] = cast("programs", Programs)
        self._threads = ThreadPoolExecutor(len(self._actors))
        # A stuck actor ends only once its connection is closed, which comes after this.
        stack.callback(self._threads.shutdown, wait=False)
        self._ledger = XCalls()
        self._at_rest = resources.count()

    def play_round(self, seconds: float) -> None:
        over = threading.Event()
        errors: list[Exception] = []

        def play(actor: Actor) -> None:
            try:
                actor.play(over)
            except Exception as error:
                errors.append(error)
                over.set()

        try:
            plays = {self._threads.submit(play, actor): actor for actor in self._actors}
            over.wait(seconds)
            # A program may take longer than a round, and should have company throughout.
            program = [each for each, actor in plays.items() if actor is self._programs]
            wait(program, self._stage.patience_seconds)
        finally:
            over.set()
        # Twice, so that a client which hears nothing at all gives its own reason first.
        _, stuck = wait(plays, 2 * self._stage.patience_seconds)
        if errors:
            # The later ones are most likely its consequences.
            raise errors[0]
        if stuck:
            names = ", ".join(plays[each].name for each in stuck)
            raise TimeoutError(f"{names} never came to the end of a step")

    def checkpoint(self) -> None:
        """The equalities that hold only while nothing is under way."""
        self._check_leaks()
        if self._is_predictable:
            self._check_counts()
        self._check_calls()

    def _check_leaks(self) -> None:
        """This also waits for the clean-up after dead clients, which makes cross-calls."""
        expected = dict(self._at_rest)
        expected["events"] += sum(actor.events_held() for actor in self._actors)
        expected["model tasks"] += sum(actor.tasks_held() for actor in self._actors)
        if not self._is_predictable:
            # A CPU's task starts at its first call, and an exited task keeps its name.
            expected = {kind: count for kind, count in expected.items() if "tasks" not in kind}
        self._stage.checks.leaks(self._resources.settle(expected), expected)

    def _check_counts(self) -> None:
        stage, rate = self._stage, self._stage.rates["a"]
        for witness in map(stage.witness, stage.steady):
            reading = stage.owner.event_read(witness)
            span_ns = reading["enabled"] if stage.has_real_clock else self._timekeeper.elapsed_ns
            stage.checks.counts(witness, reading["value"], rate, span_ns)
        for crop in stage.crops:
            harvested = sum(each.harvested[crop] for each in self._harvesters)
            rest = stage.owner.event_read(crop)
            stage.checks.harvests(crop, harvested + rest["value"], rate, rest["running"])

    def _check_calls(self) -> None:
        stage = self._stage
        checked, entries = stage.owner.machine_check(), stage.owner.stats_ledger()["entries"]
        ledger = XCalls({(e["cpu"], e["cause"]): e["figures"]["xcalls"] for e in entries})
        stage.checks.invariants(checked["violations"])
        stage.checks.calls(ledger.total(), checked["calls_served"])
        gained = ledger.copy()
        gained.subtract(self._ledger)
        heard, unheard = stage.tally.take_xcalls()
        # A scenario's calls may be refused half way, and a refusal lists no cross-calls.
        if self._is_predictable:
            stage.checks.ledger(gained, heard, unheard)
        self._ledger = ledger


#: A machine's ledger and lists fill in as its CPUs meet each cause.
_BLOCKS_FOR_EACH_CPU = 100


@dataclass(frozen=True)
class Plan:
    seed: int
    seconds: float
    epoch_seconds: float = 300
    #: How long the daemon may stay silent, or take to clean up.
    patience_seconds: float = 60
    round_seconds: float = 1
    #: The user's own: the arguments of `machine.create`, and what the clients play.
    machine: dict[str, Any] | None = None
    mix: Sequence[Step] | None = None


@dataclass(frozen=True)
class Footprint:
    """The daemon between epochs, with no machine of the soak's."""

    rss_bytes: int
    descriptors: int
    tasks: int
    blocks: int


@dataclass(frozen=True)
class Failure:
    check: str
    detail: str
    machine: str | None


class Driver:
    def __init__(
        self, subject: Subject, plan: Plan, stop: threading.Event, advance: Callable[[float], None]
    ) -> None:
        """`advance` is told of the seconds as they pass."""
        self.tally = Tally()
        self.seconds = 0.0
        self.epochs = 0
        #: How many epochs each kind had.
        self.machines: Counter[str] = Counter()
        self._run_name = "" if subject.pid is not None else f"{secrets.token_hex(4)}-"
        self.start: Footprint | None = None
        self.end: Footprint | None = None
        self.peak_rss_bytes = 0
        #: At every checkpoint; and Python's allocations between epochs, when they should be equal.
        self.rss, self.idle_blocks = Trend(), Trend()
        #: The steepest that any one machine's life showed, in a million requests.
        self.blocks_slope: float | None = None
        self._subject = subject
        self._plan = plan
        self._stop = stop
        self._advance = advance
        self._checks = Checks(self.tally)
        self._machine: str | None = None
        self._began = time.monotonic()

    def run(self) -> Failure | None:
        try:
            self._run_epochs()
        except CheckFailed as failed:
            return Failure(failed.check, failed.detail, self._machine)
        except PerfdError as refusal:
            return Failure("answers", f"a sound call was refused: {refusal}", self._machine)
        except OSError as error:
            return Failure("liveness", str(error), self._machine)
        except Exception as error:
            # A malformed reply, or a bug of the soak's own. Either way the journal is wanted.
            where = traceback.extract_tb(error.__traceback__)[-1]
            return Failure("driver", f"{error!r} in {where.name}", self._machine)
        finally:
            self._note_time()
        return None

    def _run_epochs(self) -> None:
        with self._connect() as client:
            resources = Resources(client, self._subject.pid, self._plan.patience_seconds)
            if self._subject.pid is not None:
                # Whoever waited for the daemon to start may not have been seen to leave yet.
                resources.settle({"connections": 1})
            idle = resources.of_daemon()
            self.start = self._footprint(resources, idle)
            while not (self.epochs and self._over(self._plan.seconds)):
                self.epochs += 1
                self._machine = f"soak-{self._run_name}{self.epochs}"
                try:
                    self._run_epoch(self._machine)
                finally:
                    # Somebody else's daemon must be rid of it, however the epoch ended.
                    if self._subject.pid is None:
                        client.pipeline([("machine.destroy", {"name": self._machine})])
                if self._subject.pid is not None:
                    client.machine_destroy(self._machine)
                    self._checks.leaks(resources.settle(idle), idle)
                self.end = self._footprint(resources, resources.of_daemon())
                self.idle_blocks.add(self.end.blocks, self.tally.requests)
                self._checks.memory(self.idle_blocks, "blocks")
                self._checks.log(self._subject.logged_errors())
                self._subject.discard_journals()

    def _run_epoch(self, machine: str) -> None:
        plan, subject = self._plan, self._subject
        random = Random(f"{plan.seed}/{self.epochs}")
        end = min(plan.seconds, self.seconds + plan.epoch_seconds)
        described = (
            draw_machine(random, plan.seed + self.epochs) if plan.machine is None else plan.machine
        )
        self.machines[
            f"{described.get('preset', 'your own')}, {described.get('clock', 'manual')} clock"
        ] += 1
        with ExitStack() as stack:
            owner = stack.enter_context(self._connect())
            stage = Stage(
                machine, described, random, owner, self.tally, subject, plan.patience_seconds
            )
            resources, blocks = Resources(owner, subject.pid, plan.patience_seconds), Trend()
            epoch = Epoch(stage, plan.mix, random, resources, stack)
            while True:
                epoch.play_round(min(plan.round_seconds, end - self.seconds))
                epoch.checkpoint()
                self.tally.rounds += 1
                self._check_memory(resources, blocks, len(stage.cpus))
                self._checks.log(subject.logged_errors())
                if self._over(end):
                    break
        if (slope := blocks.per_million_requests()) is not None:
            self.blocks_slope = max(
                slope, slope if self.blocks_slope is None else self.blocks_slope
            )

    def _check_memory(self, resources: Resources, blocks: Trend, cpus: int) -> None:
        memory = resources.memory()
        self.peak_rss_bytes = max(self.peak_rss_bytes, memory["rss_bytes"])
        self.rss.add(memory["rss_bytes"], self.tally.requests)
        blocks.add(memory["blocks"], self.tally.requests)
        self._checks.memory(blocks, "blocks", room=cpus * _BLOCKS_FOR_EACH_CPU)
        self._checks.memory(self.rss, "bytes of RSS")

    def _connect(self) -> TalliedClient:
        return TalliedClient(self._subject.address, self.tally, self._plan.patience_seconds)

    def _footprint(self, resources: Resources, counts: dict[str, int]) -> Footprint:
        memory = resources.memory()
        descriptors, tasks = (counts.get(kind, 0) for kind in ("descriptors", "daemon tasks"))
        return Footprint(memory["rss_bytes"], descriptors, tasks, memory["blocks"])

    def _over(self, seconds: float) -> bool:
        self._note_time()
        return self.seconds >= seconds or self._stop.is_set()

    def _note_time(self) -> None:
        before, self.seconds = self.seconds, time.monotonic() - self._began
        self._advance(self.seconds - before)

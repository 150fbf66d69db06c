"""A soak from start to end: epochs of one machine each, so that no journal grows without limit.

The seed picks each machine, its actors, and their choices. The operating system picks how the
actors interleave, so it is the journal, and not the seed, that repeats a run exactly.
"""

import os
import secrets
import threading
import time
import traceback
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
    Poster,
    Timekeeper,
)
from perfd_client.soak.checks import CheckFailed, Checks, Trend
from perfd_client.soak.faults import Killer, Programs, Saboteur, Staller
from perfd_client.soak.stage import Actor, Stage, Subject, draw_machine, eventually, tolerating
from perfd_client.soak.summary import Failure, Footprint, Summary
from perfd_client.soak.tally import TalliedClient, Tally, XCalls
from perfd_client.wire import PerfdError


class Resources:
    """Counts what could leak. A daemon with no `pid` is shared, so only its machine is counted."""

    def __init__(self, client: Client, pid: int | None, patience_seconds: float) -> None:
        self._client = client
        self._pid = pid
        self._patience_seconds = patience_seconds

    def footprint(self) -> Footprint:
        def measure() -> Memory | None:
            with tolerating("EBUSY"):
                return self._client.daemon_info(memory=True)["memory"]
            return None

        if not (memory := eventually(measure, self._patience_seconds)):
            raise TimeoutError("the daemon would not measure its memory")
        counts = self.of_daemon()
        descriptors, tasks = (counts.get(kind, 0) for kind in ("descriptors", "daemon tasks"))
        return Footprint(memory["rss_bytes"], descriptors, tasks, memory["blocks"])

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
            cast("timekeeper", Timekeeper)
            self._harvesters = cast("harvester", Harvester, random.randint(2, 4) * stage.can_pause)
            if not stage.can_pause:
                stage.tally.summary.leave_out("This kernel cannot pause, so no harvester ran.")
            cast("agent", Agent, random.randint(4, 8))
            cast("guest", Guest, random.randint(2, 4) * can_run_guests(stage.owner))
            cast("poster", Poster, 2 * stage.has_plugin)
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
        for cpu in stage.steady:
            # From its own CPU, since the user's kernel change may give others an old count.
            reading = stage.owner.event_read(witness := stage.witness(cpu), caller=cpu)
            span_ns = reading["enabled"] if stage.has_real_clock else stage.elapsed_ns
            stage.checks.counts(witness, reading["value"], rate, span_ns)
        for crop in stage.crops:
            harvested = sum(each.harvested[crop] for each in self._harvesters)
            rest = stage.owner.event_read(crop)
            total, counted = harvested + rest["value"], rate * rest["running"]
            stage.checks.equal("harvests", f"all that {crop} handed out", total, counted)

    def _check_calls(self) -> None:
        stage = self._stage
        checked, entries = stage.owner.machine_check(), stage.owner.stats_ledger()["entries"]
        ledger = XCalls({(e["cpu"], e["cause"]): e["figures"]["xcalls"] for e in entries})
        stage.checks.invariants(checked["violations"])
        stage.checks.equal("calls", "cross-calls served", checked["calls_served"], ledger.total())
        gained = ledger.copy()
        gained.subtract(self._ledger)
        heard, unheard = stage.tally.take_xcalls()
        # A scenario's calls may be refused half way, and a refusal lists no cross-calls.
        if self._is_predictable:
            stage.checks.ledger(gained, heard, unheard)
        self._ledger = ledger


#: A machine's ledger and lists fill in as its CPUs meet each cause.
_BLOCKS_FOR_EACH_CPU = 100
#: Its caches fill steadily, as a leak would, but within so many requests, however slow the host.
_WARM_UP_REQUESTS = 30_000
#: The caches that machines share take some epochs to fill, and what they hold varies by preset.
_BLOCKS_FOR_SHARED_CACHES = 4000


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


class Driver:
    def __init__(
        self, subject: Subject, plan: Plan, stop: threading.Event, advance: Callable[[float], None]
    ) -> None:
        """`advance` is told of the seconds as they pass."""
        self._subject = subject
        self._plan = plan
        self._stop = stop
        self._advance = advance
        self._summary = Summary(plan.seed)
        self._tally = Tally(self._summary)
        self._checks = Checks(self._tally)
        self._run_name = "" if subject.pid is not None else f"{secrets.token_hex(4)}-"
        self._machine: str | None = None
        #: At every checkpoint; and Python's allocations between epochs, when they should be equal.
        self._rss, self._idle_blocks = Trend(), Trend()
        #: How fast allocations grew in each machine's life, if that was long enough to tell.
        self._blocks_slopes: list[float] = []
        self._began = time.monotonic()

    def run(self) -> Summary:
        summary = self._summary
        summary.failure = self._run_to_a_failure()
        self._note_time()
        summary.interrupted = self._stop.is_set()
        summary.slopes = {
            "rss_bytes": self._rss.per_million_requests(),
            "blocks_in_an_epoch": max(self._blocks_slopes, default=None),
            "blocks_between_epochs": self._idle_blocks.per_million_requests(),
        }
        return summary

    def _run_to_a_failure(self) -> Failure | None:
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
        return None

    def _run_epochs(self) -> None:
        summary, is_ours = self._summary, self._subject.pid is not None
        with self._connect() as client:
            resources = Resources(client, self._subject.pid, self._plan.patience_seconds)
            if is_ours:
                # Whoever waited for the daemon to start may not have been seen to leave yet.
                resources.settle({"connections": 1})
            idle = resources.of_daemon()
            summary.start = resources.footprint()
            while not (summary.epochs and self._over(self._plan.seconds)):
                summary.epochs += 1
                self._machine = f"soak-{self._run_name}{summary.epochs}"
                try:
                    self._run_epoch(self._machine)
                finally:
                    # Somebody else's daemon must be rid of it, however the epoch ended.
                    if not is_ours:
                        client.pipeline([("machine.destroy", {"name": self._machine})])
                if is_ours:
                    client.machine_destroy(self._machine)
                    self._checks.leaks(resources.settle(idle), idle)
                summary.end = resources.footprint()
                self._idle_blocks.add(summary.end.blocks, summary.requests)
                self._checks.memory(self._idle_blocks, "blocks", room=_BLOCKS_FOR_SHARED_CACHES)
                self._check_log()
                self._subject.discard_journals()

    def _run_epoch(self, machine: str) -> None:
        plan, subject, summary = self._plan, self._subject, self._summary
        random = Random(f"{plan.seed}/{summary.epochs}")
        end = min(plan.seconds, summary.seconds + plan.epoch_seconds)
        if (described := plan.machine) is None:
            described = draw_machine(random, plan.seed + summary.epochs, subject.change)
        kind = f"{described.get('preset', 'your own')}, {described.get('clock', 'manual')} clock"
        self._tally.count("machines", kind)
        with ExitStack() as stack:
            owner = stack.enter_context(self._connect())
            stage = Stage(
                machine, described, random, owner, self._tally, subject, plan.patience_seconds
            )
            resources = Resources(owner, subject.pid, plan.patience_seconds)
            blocks = Trend(from_requests=summary.requests + _WARM_UP_REQUESTS)
            epoch = Epoch(stage, plan.mix, random, resources, stack)
            while True:
                epoch.play_round(min(plan.round_seconds, end - summary.seconds))
                epoch.checkpoint()
                self._tally.rounds += 1
                self._check_memory(resources.footprint(), blocks, len(stage.cpus))
                self._check_log()
                if self._over(end):
                    break
        if (slope := blocks.per_million_requests()) is not None:
            self._blocks_slopes.append(slope)

    def _check_memory(self, now: Footprint, blocks: Trend, cpus: int) -> None:
        summary = self._summary
        summary.peak_rss_bytes = max(summary.peak_rss_bytes, now.rss_bytes)
        self._rss.add(now.rss_bytes, summary.requests)
        blocks.add(now.blocks, summary.requests)
        self._checks.memory(blocks, "blocks", room=cpus * _BLOCKS_FOR_EACH_CPU)
        self._checks.memory(self._rss, "bytes of RSS")

    def _check_log(self) -> None:
        errors = self._subject.logged_errors()
        self._checks.require("log", not errors, f"the daemon logged {errors.strip()[:200]}")

    def _connect(self) -> TalliedClient:
        return TalliedClient(self._subject.address, self._tally, self._plan.patience_seconds)

    def _over(self, seconds: float) -> bool:
        self._note_time()
        return self._summary.seconds >= seconds or self._stop.is_set()

    def _note_time(self) -> None:
        before, self._summary.seconds = self._summary.seconds, time.monotonic() - self._began
        self._advance(self._summary.seconds - before)

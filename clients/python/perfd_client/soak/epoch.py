"""One machine's life: rounds in which every actor runs at once, and a checkpoint after each."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from random import Random
from typing import TypeVar

from perfd_client.mix import Step
from perfd_client.soak.actor import Actor
from perfd_client.soak.agents import Agent, Harvester, Player
from perfd_client.soak.census import Census
from perfd_client.soak.faults import Saboteur, Staller
from perfd_client.soak.guest import Guest
from perfd_client.soak.host import Hotplugger, Migrator, Timekeeper
from perfd_client.soak.processes import Killer, Programs
from perfd_client.soak.stage import Stage
from perfd_client.soak.tally import XCalls
from perfd_client.vpmu.probe import can_run_guests

A = TypeVar("A", bound=Actor)


class Epoch:
    """Its connections and threads end with `stack`. With a `mix`, that is what its clients play."""

    def __init__(
        self,
        stage: Stage,
        mix: Sequence[Step] | None,
        random: Random,
        census: Census,
        stack: ExitStack,
    ) -> None:
        self._stage = stage
        self._census = census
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
        self._at_rest = census.take()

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
        self._stage.checks.leaks(self._census.settle(expected), expected)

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

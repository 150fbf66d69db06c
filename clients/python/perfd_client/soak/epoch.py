"""One machine's life: rounds in which every actor runs at once, and a checkpoint after each."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from random import Random
from typing import TypeVar

from perfd_client.soak.actor import Actor
from perfd_client.soak.agents import Agent, Harvester
from perfd_client.soak.census import Census
from perfd_client.soak.faults import Saboteur, Staller
from perfd_client.soak.guest import Guest
from perfd_client.soak.host import Hotplugger, Migrator, Timekeeper
from perfd_client.soak.stage import Stage
from perfd_client.soak.tally import XCalls

A = TypeVar("A", bound=Actor)


class Epoch:
    """Its connections and threads end with `stack`."""

    def __init__(self, stage: Stage, random: Random, census: Census, stack: ExitStack) -> None:
        self._stage = stage
        self._census = census
        self._actors: list[Actor] = []

        def cast(role: type[A], count: int) -> list[A]:
            actors = []
            for number in range(count):
                actor = role(stage, f"{role.__name__.lower()}{number}", Random(random.random()))
                stack.enter_context(actor.client)
                actors.append(actor)
            self._actors += actors
            return actors

        [self._timekeeper] = cast(Timekeeper, 1)
        self._harvesters = cast(Harvester, random.randint(2, 4))
        cast(Agent, random.randint(4, 8))
        cast(Guest, random.randint(2, 4))
        cast(Migrator, 2)
        for role in (Hotplugger, Saboteur, Staller):
            cast(role, 1)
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
            plays = {self._threads.submit(play, actor): actor.name for actor in self._actors}
            over.wait(seconds)
        finally:
            over.set()
        # Twice, so that a client which hears nothing at all gives its own reason first.
        _, stuck = wait(plays, 2 * self._stage.patience_seconds)
        if errors:
            # The later ones are most likely its consequences.
            raise errors[0]
        if stuck:
            names = ", ".join(plays[each] for each in stuck)
            raise TimeoutError(f"{names} never came to the end of a step")

    def checkpoint(self) -> None:
        """The equalities that hold only while nothing is under way."""
        self._check_leaks()
        self._check_counts()
        self._check_calls()

    def _check_leaks(self) -> None:
        """This also waits for the clean-up after dead clients, which makes cross-calls."""
        expected = dict(self._at_rest)
        expected["events"] += sum(actor.events_held() for actor in self._actors)
        expected["model tasks"] += sum(actor.tasks_held() for actor in self._actors)
        self._stage.checks.leaks(self._census.settle(expected), expected)

    def _check_counts(self) -> None:
        stage, rate = self._stage, self._stage.rates["a"]
        for witness in map(stage.witness, stage.steady):
            value = stage.owner.event_read(witness)["value"]
            stage.checks.counts(witness, value, rate, self._timekeeper.elapsed_ns)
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
        stage.checks.ledger(gained, *stage.tally.take_xcalls())
        self._ledger = ledger

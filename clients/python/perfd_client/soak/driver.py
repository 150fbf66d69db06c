"""A soak from start to end: epochs of one machine each, so that no journal grows without limit.

The seed picks each machine, its actors, and their choices. The operating system picks how the
actors interleave, so it is the journal, and not the seed, that repeats a run exactly.
"""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random
from typing import Protocol

from perfd_client.soak.census import Census
from perfd_client.soak.checks import CheckFailed, Checks
from perfd_client.soak.epoch import Epoch
from perfd_client.soak.stage import Stage
from perfd_client.soak.tally import TalliedClient, Tally
from perfd_client.wire import PerfdError

ROUND_SECONDS = 1.0


@dataclass(frozen=True)
class Plan:
    seed: int
    seconds: float
    epoch_seconds: float
    #: How long the daemon may stay silent, or take to clean up.
    patience_seconds: float


class Subject(Protocol):
    """A daemon on this host that has no other clients."""

    address: str
    pid: int

    def logged_errors(self) -> str: ...

    def discard_journal(self, machine: str) -> None: ...


@dataclass(frozen=True)
class Footprint:
    """The daemon between epochs, with no machine of the soak's."""

    rss_bytes: int
    descriptors: int
    tasks: int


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
        self.start: Footprint | None = None
        self.end: Footprint | None = None
        self.peak_rss_bytes = 0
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
            census = Census(client, self._subject.pid, self._plan.patience_seconds)
            # Whoever waited for the daemon to start may not have been seen to leave yet.
            census.settle({"connections": 1})
            idle = census.take()
            self.start = start = self._footprint(census, idle)
            while not (self.epochs and self._over(self._plan.seconds)):
                self.epochs += 1
                self._machine = f"soak-{self.epochs}"
                self._run_epoch(self._machine, start)
                client.machine_destroy(self._machine)
                found = census.settle(idle)
                self.end = self._footprint(census, found)
                self._checks.leaks(found, idle)
                self._checks.log(self._subject.logged_errors())
                self._subject.discard_journal(self._machine)

    def _run_epoch(self, machine: str, start: Footprint) -> None:
        plan = self._plan
        random = Random(f"{plan.seed}/{self.epochs}")
        end = min(plan.seconds, self.seconds + plan.epoch_seconds)
        with ExitStack() as stack:
            owner = stack.enter_context(self._connect())
            stage = Stage(
                machine, random, owner, self.tally, self._subject.address, plan.patience_seconds
            )
            census = Census(owner, self._subject.pid, plan.patience_seconds)
            epoch = Epoch(stage, random, census, stack)
            while True:
                epoch.play_round(min(ROUND_SECONDS, end - self.seconds))
                epoch.checkpoint()
                rss_bytes = census.rss_bytes()
                self.peak_rss_bytes = max(self.peak_rss_bytes, rss_bytes)
                self._checks.memory(rss_bytes, start.rss_bytes)
                self._checks.log(self._subject.logged_errors())
                if self._over(end):
                    return

    def _connect(self) -> TalliedClient:
        return TalliedClient(self._subject.address, self.tally, self._plan.patience_seconds)

    def _footprint(self, census: Census, counts: dict[str, int]) -> Footprint:
        return Footprint(census.rss_bytes(), counts["descriptors"], counts["daemon tasks"])

    def _over(self, seconds: float) -> bool:
        self._note_time()
        return self.seconds >= seconds or self._stop.is_set()

    def _note_time(self) -> None:
        before, self.seconds = self.seconds, time.monotonic() - self._began
        self._advance(self.seconds - before)

"""The machines that a daemon holds, and their limits."""

import gc
import os
import time
from functools import partial
from itertools import count
from pathlib import Path

import trio
from structlog.typing import FilteringBoundLogger

from perfd.daemon.logs import sink_of
from perfd.daemon.memory import EVENTS_PER_FREEZE, Freezer, MemoryGauge
from perfd.daemon.running import RunningMachine
from perfd.daemon.turns import PASSES_SAT_OUT, TimeSlice
from perfd.errors import ChangeFailed, Refusal, no_such, quoted
from perfd.formats.journal import JournalWriter
from perfd.model.machine.build import count_cpus
from perfd.model.machine.description import Description
from perfd.model.machine.machine import Machine

DEFAULT_MACHINE = "default"
NAMED_MACHINES_MAX = 256
#: Over all machines, private ones too. A CPU takes about 1 KiB before it has any event.
ALL_CPUS_MAX = 262_144
#: Over all machines, inherited copies included.
ALL_EVENTS_MAX = 2_000_000
_LARGE_BUILD_CPUS = 2048
_open_privately = partial(os.open, mode=0o600)


class Machines:
    def __init__(
        self, nursery: trio.Nursery, log: FilteringBoundLogger, journals: Path | None = None
    ) -> None:
        self.named: dict[str, RunningMachine] = {}
        #: Every machine, with its number of CPUs.
        self.sizes: dict[RunningMachine, int] = {}
        self.time_slice = TimeSlice()
        self.memory = MemoryGauge()
        self.freezer = Freezer()
        self.journals_failed = 0
        self._nursery = nursery
        self._log = log
        self._journals = journals
        self._serials = count(1)
        #: Only grows between counts, since a count visits every machine.
        self._events_at_most = self._next_count = 0

    @property
    def events(self) -> int:
        return sum(each.events for each in self.sizes)

    @property
    def log_lines_dropped(self) -> int:
        return sink_of(self._log).dropped

    def _count_events(self) -> None:
        self._events_at_most = self.events
        self._next_count = self._events_at_most + EVENTS_PER_FREEZE // 10
        self.freezer.follow(self._events_at_most)

    def _admit_events(self, more: int) -> None:
        if self._events_at_most + more > min(self._next_count, ALL_EVENTS_MAX):
            self._count_events()
        if self._events_at_most + more > ALL_EVENTS_MAX:
            raise Refusal(
                "ENOSPC",
                f"the limit is {ALL_EVENTS_MAX} events over all machines, inherited copies "
                f"included; there are {self._events_at_most}, and this call may make {more}",
            )
        self._events_at_most += more

    def create(self, description: Description, name: str | None) -> RunningMachine:
        if name in self.named:
            raise Refusal("EEXIST", f"name: machine {quoted(name)} exists already")
        if name is not None and len(self.named) >= NAMED_MACHINES_MAX:
            raise Refusal("ENOSPC", f"the limit is {NAMED_MACHINES_MAX} named machines")
        if sum(self.sizes.values()) + count_cpus(description) > ALL_CPUS_MAX:
            raise Refusal("ENOSPC", f"the limit is {ALL_CPUS_MAX} CPUs over all machines")
        machine, log = self._build(description), self._log.bind(machine=name)

        def failed(bug: Exception) -> None:
            # A user's change is no bug of perfd's, and its callers are told of it.
            say = log.warning if isinstance(bug, ChangeFailed) else log.error
            say("machine_failed", exc_info=bug)

        running = RunningMachine(
            machine,
            self._nursery,
            self.time_slice,
            failed,
            self._open_journal(name, machine, log),
            self._admit_events,
        )
        self.sizes[running] = len(machine.system.cpus)
        if name is not None:
            self.named[name] = running
            log.info("machine_created")
        return running

    def _build(self, description: Description) -> Machine:
        """Garbage collections would treble a large build's one step, so it gets one afterwards."""
        if count_cpus(description) < _LARGE_BUILD_CPUS or not gc.isenabled():
            return Machine(description)
        gc.disable()
        try:
            return Machine(description)
        finally:
            self._nursery.start_soon(self._collect_garbage)

    async def _collect_garbage(self) -> None:
        # Halfway to the next request of the same client, which may be another build.
        try:
            await self.time_slice.sit_out(PASSES_SAT_OUT // 2)
            gc.collect()
        finally:
            # Any sooner, and the next allocation would collect within the build's own step.
            gc.enable()

    def _open_journal(
        self, name: str | None, machine: Machine, log: FilteringBoundLogger
    ) -> JournalWriter | None:
        """Start a machine's journal, in a file whose name holds nothing that a client chose."""
        if self._journals is None:
            return None

        def on_error(error: OSError) -> None:
            self.journals_failed += 1
            log.error("journal_failed", reason=error.strerror)

        while True:
            stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            path = self._journals / f"{stamp}-{next(self._serials)}.journal"
            try:
                file = open(path, "xb", buffering=0, opener=_open_privately)  # noqa: SIM115
            except FileExistsError:
                continue
            except OSError as error:
                on_error(error)
                return None
            log.info("journal_opened", path=str(path))
            return JournalWriter(file, name, machine.description, on_error)

    def find(self, name: str) -> RunningMachine:
        if name not in self.named:
            raise Refusal("ENOENT", "name: " + no_such("machine", name, self.named))
        return self.named[name]

    def end(self, running: RunningMachine) -> None:
        running.stop()
        del self.sizes[running]
        if self._events_at_most >= EVENTS_PER_FREEZE // 2:
            self._count_events()

    def destroy(self, name: str) -> None:
        self.end(self.find(name))
        del self.named[name]
        self._log.info("machine_destroyed", machine=name)

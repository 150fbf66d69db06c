"""The machines that a daemon holds."""

import trio
from structlog.typing import FilteringBoundLogger

from perfd.errors import Refusal, no_such, quoted
from perfd.machine.description import Description
from perfd.machine.machine import Machine
from perfd.smp.running import RunningMachine
from perfd.smp.timeslice import TimeSlice

DEFAULT_MACHINE = "default"
NAMED_MACHINES_MAX = 256


class Machines:
    def __init__(self, nursery: trio.Nursery, log: FilteringBoundLogger) -> None:
        self.named: dict[str, RunningMachine] = {}
        self.time_slice = TimeSlice()
        self._nursery = nursery
        self._log = log

    def create(self, description: Description, name: str | None) -> RunningMachine:
        if name in self.named:
            raise Refusal("EEXIST", f"name: machine {quoted(name)} exists already")
        if name is not None and len(self.named) >= NAMED_MACHINES_MAX:
            raise Refusal("ENOSPC", f"the limit is {NAMED_MACHINES_MAX} named machines")

        def on_bug(bug: Exception) -> None:
            self._log.error("machine_failed", machine=name, exc_info=bug)

        running = RunningMachine(Machine(description), self._nursery, self.time_slice, on_bug)
        if name is not None:
            self.named[name] = running
            self._log.info("machine_created", machine=name)
        return running

    def find(self, name: str) -> RunningMachine:
        if name not in self.named:
            raise Refusal("ENOENT", "name: " + no_such("machine", name, self.named))
        return self.named[name]

    def destroy(self, name: str) -> None:
        self.find(name).stop()
        del self.named[name]
        self._log.info("machine_destroyed", machine=name)

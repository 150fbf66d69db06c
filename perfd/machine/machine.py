"""A built machine."""

from perfd.core.cgroup import Cgroup
from perfd.core.context import CpuContext, Task
from perfd.core.driver import Pmu
from perfd.core.event import Event
from perfd.errors import Refusal, no_such, quoted
from perfd.machine.build import build_system
from perfd.machine.description import Description
from perfd.machine.registry import Registry

EVENTS_MAX = 1_000_000
TASKS_MAX = 100_000
CGROUPS_MAX = 100_000
CGROUP_DEPTH_MAX = 64


class Machine:
    def __init__(self, description: Description) -> None:
        self.description = description
        self.system = build_system(description)
        self.events = Registry[Event]("event", EVENTS_MAX)
        self.tasks = Registry[Task]("task", TASKS_MAX)
        self.cgroups = Registry[Cgroup]("cgroup", CGROUPS_MAX)

    def cpu(self, number: int, argument: str = "cpu") -> CpuContext:
        cpus = self.system.cpus
        if not 0 <= number < len(cpus):
            raise Refusal(
                "EINVAL", f"{argument}: there is no CPU {number} (choices: 0-{len(cpus) - 1})"
            )
        return cpus[number]

    def online_cpu(self, number: int, argument: str = "cpu") -> CpuContext:
        cpu = self.cpu(number, argument)
        if not cpu.online or cpu.dying:
            raise Refusal("EINVAL", f"{argument}: CPU {number} is offline")
        return cpu

    def live_task(self, name: str, argument: str = "name") -> Task:
        task = self.tasks.find(name, argument)
        if task.exited:
            raise Refusal("ESRCH", f"{argument}: task {quoted(name)} has exited")
        return task

    def cgroup(self, name: str | None, argument: str = "cgroup") -> Cgroup:
        return self.system.root_cgroup if name is None else self.cgroups.find(name, argument)

    def resolve(self, text: str) -> tuple[Pmu, int]:
        """The PMU and config that an event string such as `hw/a/` names."""
        parts = text.split("/")
        if len(parts) != 3 or parts[2]:
            raise Refusal("EINVAL", f"event: {quoted(text)} is not of the form pmu/event/")
        pmus = self.system.pmus
        if parts[0] not in pmus:
            raise Refusal("ENOENT", "event: " + no_such("PMU", parts[0], pmus))
        return pmus[parts[0]], pmus[parts[0]].lookup(parts[1])

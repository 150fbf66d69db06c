"""A scenario as a load: many connections each play it over and over, on one machine.

They compete for counters and CPUs, so the values that it expects no longer hold, and are not
checked. Refusals that it does not expect are counted.
"""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from perfd_client.typed import Blocking
from perfd_client.vpmu.msrs import Msr
from perfd_client.wire import Call, PerfdError, Reply

_NAMING = ("name", "task", "group", "parent", "cgroup")
#: What makes something, the argument that names it, and what ends it.
_ENDINGS = {
    "cpu.hold": ("cpu", "cpu.release"),
    "event.open": ("name", "event.close"),
    "task.create": ("name", "task.exit"),
}


class Step(NamedTuple):
    method: str
    arguments: Mapping[str, Any]
    #: The errno names that the scenario expects here.
    errors: Sequence[str] = ()
    #: For a parallel block, the steps whose calls are in its arguments.
    lanes: Sequence[Sequence["Step"]] = ()


def _flat(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for lane in step.lanes:
            yield from lane


class Part:
    """One connection's copy of the steps. What they make is named with `prefix`."""

    def __init__(self, steps: Sequence[Step], prefix: str) -> None:
        self._steps = steps
        self._prefix = prefix
        makers = ("event.open", "task.create", "cgroup.create")
        self._own = {step.arguments.get("name") for step in _flat(steps) if step.method in makers}
        #: The calls that would end what it has made.
        self._owed: dict[tuple[str, str, object], None] = {}
        self._is_first_pass = True
        #: Such as `event.read: ENOENT` → how often.
        self.refusals: Counter[str] = Counter()

    def one_pass(self) -> Generator[Call, Reply | PerfdError, None]:
        """Yields each call and is sent its outcome. It ends by tidying up for the next."""
        for step in self._steps:
            # A cgroup lasts as long as its machine.
            if self._is_first_pass or step.method != "cgroup.create":
                self._note(step, (yield step.method, self._renamed(step)))
        self._is_first_pass = False
        # The last first, so that a group's members go before their leader.
        owed, self._owed = list(reversed(self._owed)), {}
        for _, ender in _ENDINGS.values():
            for method, key, value in owed:
                if method == ender:
                    yield method, {key: value}

    def _renamed(self, step: Step) -> dict[str, Any]:
        arguments = dict(step.arguments)
        for key in arguments.keys() & _NAMING:
            arguments[key] = self._own_name(arguments[key])
        if isinstance(arguments.get("also"), list):
            arguments["also"] = list(map(self._own_name, arguments["also"]))
        if step.lanes:
            arguments["lanes"] = [
                [{"method": each.method, "arguments": self._renamed(each)} for each in lane]
                for lane in step.lanes
            ]
        return arguments

    def _own_name(self, name: object) -> object:
        # A group's members are NAME/1 and so on.
        if isinstance(name, str) and not self._own.isdisjoint((name, name.rpartition("/")[0])):
            return self._prefix + name
        return name

    def _note(self, step: Step, outcome: Reply | PerfdError) -> None:
        if isinstance(outcome, PerfdError):
            if outcome.code not in step.errors:
                self.refusals[f"{step.method}: {outcome.code}"] += 1
            return
        for lane, ends in zip(step.lanes, outcome.get("outcomes", ()), strict=False):
            for each, end in zip(lane, ends, strict=True):
                self._note(each, PerfdError(end["error"]) if "error" in end else end["reply"])
        for maker, (key, ender) in _ENDINGS.items():
            if step.method == maker:
                for value in (self._renamed(step)[key], *outcome.get("members", ())):
                    self._owed[ender, key, value] = None
            elif step.method == ender:
                self._owed.pop((ender, key, self._renamed(step)[key]), None)


def can_run_guests(client: Blocking) -> bool:
    """Whether the built-in guests run here: they need Intel's version 2, on cores of one kind."""
    info = client.call("machine.info")
    if not info.get("virtualization", True):
        return False
    cpu = next(each["cpu"] for each in info["cpus"] if each["online"])
    registers = {each["msr"] for each in client.call("cpu.msrs", cpu=cpu)["msrs"]}
    return Msr.GLOBAL_CTRL in registers and any(pmu["name"] == "cpu" for pmu in info["pmus"])

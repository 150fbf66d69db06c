"""One epoch's machine, what the actors share on it, and what every actor is."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from typing import Any, TypeVar

from perfd_client.blocking import Client
from perfd_client.soak.checks import Checks
from perfd_client.soak.tally import TalliedClient, Tally
from perfd_client.wire import PerfdError

_POLL_SECONDS = 0.005
T = TypeVar("T")


def eventually(attempt: Callable[[], T], seconds: float) -> T:
    """Try until the result is true or the time is up, and give the last result."""
    deadline = time.monotonic() + seconds
    while not (result := attempt()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return result


CGROUPS = ("left", "right")
_LOG_BYTES_READ = 4096
_UNPLUGGABLE_CPUS = 3
CPUS_MIN = _UNPLUGGABLE_CPUS + 2
_PRESETS = ("intel-server", "skylake-x", "sapphire-rapids", "zen3", "alder-lake", "neoverse-v1")


@dataclass
class Subject:
    """The daemon under test. Without a `pid` it is somebody else's, with no log or journals."""

    address: str
    #: How to run perfd's commands, and the process group that they join.
    perfd: Sequence[str]
    process_group: int
    pid: int | None = None
    directory: Path | None = None
    #: Its name for the kernel change that routes each call as its event's name says, if it has it.
    change: str | None = None

    def logged_errors(self) -> str:
        if self.directory is None:
            return ""
        with (self.directory / "daemon.log").open(errors="replace") as log:
            return log.read(_LOG_BYTES_READ)

    def journals(self) -> dict[Path, str]:
        """Each with its machine's name."""
        names = {}
        for path in self.directory.glob("*.journal") if self.directory else ():
            with path.open("rb") as journal:
                if (header := journal.readline()).endswith(b"\n"):
                    names[path] = json.loads(header)["name"]
        return names

    def discard_journals(self) -> None:
        for path, machine in self.journals().items():
            if machine.startswith("soak-"):
                path.unlink()


def draw_machine(random: Random, epoch: int, change: str | None) -> dict[str, Any]:
    """The presets come in turn, and the clock differs each time that one comes round.

    A kernel with no plug-in takes short cuts, so every fifth machine goes without the `change`.
    """
    lap, place = divmod(epoch, len(_PRESETS))
    return {
        "preset": _PRESETS[place],
        "cores": random.randint(5, 6),
        "threads": random.randint(1, 2),
        "idle": random.choice(["halting", "polling"]),
        "clock": "real" if (lap + place) % 2 else "manual",
        "changes": {change: "corrected"} if change and epoch % 5 else {},
    }


class Stage:
    """`owner` builds the machine, and what is shared lasts as long as that connection."""

    def __init__(
        self,
        name: str,
        description: dict[str, Any],
        random: Random,
        owner: Client,
        tally: Tally,
        subject: Subject,
        patience_seconds: float,
    ) -> None:
        self.description = description
        self.has_real_clock = description.get("clock") == "real"
        self.name = name
        self.tally = tally
        self.checks = Checks(tally)
        self.owner = owner
        self.subject = subject
        self.patience_seconds = patience_seconds
        #: The declared PMUs' events count at these rates, so their values can be predicted.
        self.rates = {"a": random.randint(1, 5), "b": random.randint(6, 11)}
        self._build(random, owner)

        info = owner.machine_info()
        cpus = [each for each in info["cpus"] if each["online"]]
        self.cpus: list[int] = [each["cpu"] for each in cpus]
        self.events = {event for pmu in info["pmus"] for event in pmu["events"]}
        self.can_pause = info["changes"]["pause"] != "absent"
        self.has_plugin = subject.change in info["changes"]
        #: How far a manual clock has been moved, and the right to move it.
        self.elapsed_ns, self.clock = 0, threading.Lock()
        # A package's first CPUs take turns as its reader, so shared counters keep migrating.
        last_package = [each["cpu"] for each in cpus[1:] if each["package"] == cpus[-1]["package"]]
        self.unpluggable: list[int] = last_package[:_UNPLUGGABLE_CPUS]
        self.steady = [cpu for cpu in self.cpus if cpu not in self.unpluggable]
        #: Calls whose replies go unread all aim here, so that other CPUs' ledgers are exact.
        self.fault_cpu = random.choice(self.steady or self.cpus)
        self.tasks: list[str] = []
        #: Events that several connections pause and reset.
        self.crops: list[str] = []

    def furnish(self, random: Random) -> None:
        """Make what the built-in actors share."""
        owner = self.owner
        for cgroup in CGROUPS:
            owner.cgroup_create(cgroup)
        self.tasks = [f"worker{number}" for number in range(random.randint(2, 4))]
        for task in self.tasks:
            owner.task_create(task)
            owner.task_run(task, random.choice(self.steady))
        # The daemon starts a CPU's task at its first call. This way, their number is then fixed.
        for cpu in self.cpus:
            caller = self.steady[cpu == self.steady[0]]
            owner.event_open(self.witness(cpu), "roomy/a/", cpu=cpu, caller=caller)
        self.crops = ["crop/cpu", "crop/task", "crop/package"]
        owner.event_open("crop/cpu", "scarce/a/", cpu=random.choice(self.steady))
        owner.event_open("crop/task", "roomy/a/", task=self.tasks[0])
        owner.event_open("crop/package", "box/a/", cpu=self.unpluggable[0])

    @staticmethod
    def witness(cpu: int) -> str:
        """An event that has counted on this CPU since the machine was built."""
        return f"witness{cpu}"

    def connect(self) -> Client:
        client = TalliedClient(self.subject.address, self.tally, self.patience_seconds)
        try:
            client.machine_use(self.name)
        except BaseException:
            client.close()
            raise
        return client

    def _build(self, random: Random, owner: Client) -> None:
        pmus: list[dict[str, object]] = [
            {"name": "scarce", "counters": random.randint(2, 3)},
            {"name": "roomy"},
            {"name": "near", "context": "none", "read": random.choice(["package", "any"])},
            {"name": "box", "context": "none", "scope": "package"},
        ]
        declared = [*self.description.get("pmus", ()), *({**p, "events": self.rates} for p in pmus)]
        owner.call("machine.create", name=self.name, **self.description | {"pmus": declared})


class Actor:
    def __init__(self, stage: Stage, name: str, random: Random) -> None:
        self.stage = stage
        self.name = name
        self.random = random
        self.client = stage.connect()
        self.checks, self.tally = stage.checks, stage.tally
        #: Each is new, since a dead client's names may not be free yet.
        self.names = (f"{name}/{number}" for number in count())

    def play(self, over: threading.Event) -> None:
        """Act for one round, and leave no call under way."""
        self.step()
        while not over.is_set():
            self.step()

    def step(self) -> None:
        raise NotImplementedError

    def events_held(self) -> int:
        return 0

    def tasks_held(self) -> int:
        return 0

    def steady_cpu(self) -> int:
        return self.random.choice(self.stage.steady)

    def any_cpu(self) -> int:
        return self.random.choice(self.stage.cpus)


@contextmanager
def tolerating(*codes: str, saying: str = "") -> Iterator[None]:
    """Leave the block at a refusal with one of these codes. Any other is still a failure."""
    try:
        yield
    except PerfdError as error:
        if error.code not in codes or saying not in error.message:
            raise


#: Hotplug may take a CPU at any moment. On a hybrid processor, no PMU owns an offline CPU.
unless_offline = partial(tolerating, "EINVAL", "ENODEV", "ENOENT", saying="is offline")

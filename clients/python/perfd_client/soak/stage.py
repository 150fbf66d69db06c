"""One epoch's machine, and the things on it that the actors share."""

from random import Random

from perfd_client.blocking import Client
from perfd_client.soak.checks import Checks
from perfd_client.soak.tally import TalliedClient, Tally

CGROUPS = ("left", "right")
_UNPLUGGABLE_CPUS = 3


class Stage:
    """`owner` builds the machine, and what is shared lasts as long as that connection."""

    def __init__(
        self,
        name: str,
        random: Random,
        owner: Client,
        tally: Tally,
        address: str,
        patience_seconds: float,
    ) -> None:
        self.name = name
        self.tally = tally
        self.checks = Checks(tally)
        self.owner = owner
        self.address = address
        self.patience_seconds = patience_seconds
        #: The declared PMUs' events count at these rates, so their values can be predicted.
        self.rates = {"a": random.randint(1, 5), "b": random.randint(6, 11)}
        self._build(random, owner)

        cpus = owner.machine_info()["cpus"]
        self.cpus: list[int] = [each["cpu"] for each in cpus]
        # A package's first CPUs take turns as its reader, so shared counters keep migrating.
        second_package = [each["cpu"] for each in cpus if each["package"] == 1]
        self.unpluggable: list[int] = second_package[:_UNPLUGGABLE_CPUS]
        self.steady = [cpu for cpu in self.cpus if cpu not in self.unpluggable]
        #: Calls whose replies go unread all aim here, so that other CPUs' ledgers are exact.
        self.fault_cpu = random.choice(self.steady)

        for cgroup in CGROUPS:
            owner.cgroup_create(cgroup)
        self.tasks = [f"worker{number}" for number in range(random.randint(2, 4))]
        for task in self.tasks:
            owner.task_create(task)
            owner.task_run(task, random.choice(self.steady))
        # The daemon starts a CPU's task at its first call. This way, their number is then fixed.
        for cpu in self.cpus:
            owner.event_open(self.witness(cpu), "roomy/a/", cpu=cpu, caller=int(cpu == 0))
        #: Events that several connections pause and reset.
        self.crops = ["crop/cpu", "crop/task", "crop/package"]
        owner.event_open("crop/cpu", "scarce/a/", cpu=random.choice(self.steady))
        owner.event_open("crop/task", "roomy/a/", task=self.tasks[0])
        owner.event_open("crop/package", "box/a/", cpu=self.unpluggable[0])

    @staticmethod
    def witness(cpu: int) -> str:
        """An event that has counted on this CPU since the machine was built."""
        return f"witness{cpu}"

    def connect(self) -> Client:
        client = TalliedClient(self.address, self.tally, self.patience_seconds)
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
        owner.call(
            "machine.create",
            name=self.name,
            preset="intel-server",
            cores=random.randint(4, 6),
            threads=random.randint(1, 2),
            idle=random.choice(["halting", "polling"]),
            pmus=[{**pmu, "events": self.rates} for pmu in pmus],
        )

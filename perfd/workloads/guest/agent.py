"""A guest file's `agent`: the same events on every CPU, read from one."""

from collections import Counter
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import product

from perfd.api.client import LocalClient
from perfd.cost.ledgers import Arrears, added
from perfd.formats.guest.model import Agent
from perfd.workloads.guest.outcome import HostCount
from perfd_client import Client, PerfdError


class RunningAgent:
    def __init__(self, client: Client | LocalClient, agent: Agent) -> None:
        #: What its own CPU would have done in reading the twins.
        self.for_twins = Arrears()
        #: Whether some event is shared between CPUs, so that one of them serves the others.
        self.has_shared_event = False
        self._client, self._agent = client, agent
        #: How many CPUs each one stands for.
        self._weights = Counter(c["cpu"] for c in client.machine_info()["cpus"] if c["online"])
        self._events = dict(enumerate(agent.events, 1))
        self._refused: dict[int, str] = {}

    def open(self, *, is_mediated: bool) -> Iterator[str]:
        """Open its events, and yield what was assumed. Twins get them too: an open can call all."""
        for cpu, (number, event) in product(self._weights, self._events.items()):
            name = f"agent/{number}/{cpu}"
            try:
                opened = self._client.event_open(name, event, cpu=cpu, caller=self._agent.cpu)
            except PerfdError as error:
                if not is_mediated or error.code != "EOPNOTSUPP":
                    raise
                self._refused[number] = error.code
            else:
                yield from opened.get("assumptions", ())
                self.has_shared_event |= self._client.event_info(name)["oncpu"] not in (None, cpu)

    def skip(self, twins: Mapping[int, int]) -> None:
        """From now on, read each one's model in its place."""
        self._weights = Counter(twins.get(cpu, cpu) for cpu in self._weights)

    def read(self) -> dict[str, HostCount]:
        """Each event's sums over the CPUs on which it can be read."""
        values, running = Counter[int](), Counter[int]()
        numbers = [each for each in self._events if each not in self._refused]
        for cpu, weight in self._weights.items():
            before = self._client.stats_ledger() if weight > 1 else None
            readings = self._client.pipeline(
                ("event.read", {"name": f"agent/{each}/{cpu}", "caller": self._agent.cpu})
                for each in numbers
            )
            if before is not None:
                rows = added(before, self._client.stats_ledger())
                own = {row: rows[row] for row in rows if row[0] == self._agent.cpu}
                self.for_twins.note(own, Fraction(weight))
            for number, reading in zip(numbers, readings, strict=True):
                if not isinstance(reading, PerfdError):
                    values[number] += weight * reading["value"]
                    running[number] += weight * reading["running"]
        return {
            f"agent/{number}": HostCount(event, self._refused[number])
            if number in self._refused
            else HostCount(event, None, values[number], running[number])
            for number, event in self._events.items()
        }

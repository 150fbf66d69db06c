"""What the soak's clients did and were told."""

import threading
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from perfd_client.blocking import Client
from perfd_client.soak.summary import Summary
from perfd_client.wire import Call, PerfdError, Reply

#: Cross-calls by (CPU, cause), as the ledger files them.
XCalls = Counter[tuple[int, str]]
Table = Literal["work", "faults", "checks", "machines", "refusals"]


class Tally:
    """Every thread adds to the summary through this."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.rounds = 0
        self.can_run_programs = True
        self._heard = XCalls()
        self._unheard = XCalls()
        self._lock = threading.Lock()

    def count(self, table: Table, kind: str, times: int = 1) -> None:
        counts: dict[str, int] = getattr(self.summary, table)
        with self._lock:
            counts[kind] = counts.get(kind, 0) + times

    def sent(self, requests: int) -> None:
        with self._lock:
            self.summary.requests += requests

    def heard(self, cause: str, cpus: list[int]) -> None:
        with self._lock:
            self.summary.xcalls += len(cpus)
            self._heard.update((cpu, cause) for cpu in cpus)

    def unheard(self, cause: str, cpu: int) -> None:
        """Allow for one cross-call whose reply nobody will read."""
        with self._lock:
            self._unheard[cpu, cause] += 1

    def take_xcalls(self) -> tuple[XCalls, XCalls]:
        """Those heard of, and those allowed for, since the last time."""
        with self._lock:
            taken = self._heard, self._unheard
            self._heard, self._unheard = XCalls(), XCalls()
        return taken


class TalliedClient(Client):
    def __init__(self, address: str, tally: Tally, timeout: float) -> None:
        self._tally = tally
        super().__init__(address, timeout=timeout)

    def pipeline(self, calls: Iterable[Call]) -> list[Reply | PerfdError]:
        calls = list(calls)
        self._tally.sent(len(calls))
        outcomes = super().pipeline(calls)
        for (method, _), outcome in zip(calls, outcomes, strict=True):
            if isinstance(outcome, dict) and outcome.get("xcalls"):
                self._tally.heard(method, outcome["xcalls"])
        return outcomes

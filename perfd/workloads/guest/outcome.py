"""What came of running a guest."""

from dataclasses import dataclass, field

from perfd.model.hardware.clock import SECOND
from perfd_client.shapes import LedgerView
from perfd_client.vpmu.vcpu import Policy


@dataclass(frozen=True)
class Failure:
    line: int | None
    action: str
    expected: str
    actual: str
    vcpu: int


@dataclass(frozen=True)
class HostCount:
    """One of the host's events, at the end. One that was closed by then has no count."""

    event: str
    #: The errno with which it could not be opened, or read.
    refused: str | None = None
    value: int | None = None
    running: int | None = None


@dataclass
class PolicyRun:
    #: The vPMU's own, and the ledger's totals. Both leave out tearing the vCPUs down.
    figures: dict[str, int]
    ledger: LedgerView
    failed_steps: int = 0
    #: The first few.
    failures: list[Failure] = field(default_factory=list)
    #: Likewise for steps that went otherwise than the file says, where that is no failure: in a
    #: trace, and under the mediated policy if the file expects nothing of that.
    differing_steps: int = 0
    differences: list[Failure] = field(default_factory=list)
    host_events: dict[str, HostCount] = field(default_factory=dict)
    #: Why the guest could not start. Its figures then mean nothing.
    refused: str | None = None
    #: How far `run` moved the machine's clock.
    elapsed_ns: int = 0

    @property
    def rates(self) -> dict[str, float] | None:
        """For each second that a vCPU ran, if any did; and the share of its counts that it lost."""
        figures = self.figures
        if not figures["ran_ns"]:
            return None
        counts = {
            "exits": figures["vm_entries"],
            "perf_calls": figures["perf_calls"],
            "ipis": figures["ipis"],
            "pmis": figures["pmis"],
            "time_ns": self.time_ns,
        }
        rates = {name: count * SECOND / figures["ran_ns"] for name, count in counts.items()}
        return {**rates, "lost_percent": 100 * figures["lost_ns"] / (figures["counting_ns"] or 1)}

    @property
    def time_ns(self) -> int:
        """The estimate of the time that all CPUs spent, in calls and in interrupts."""
        estimates = self.ledger["estimates"]
        return estimates["calling_ns"] + estimates["taken_ns"]

    @property
    def lending_ns(self) -> int:
        """The part of that which went on lending the PMU to a mediated guest."""
        rows = (each for each in self.ledger["entries"] if each["cause"] == "mediated_pmu")
        return sum(each["estimates"]["calling_ns"] for each in rows)


@dataclass(frozen=True)
class GuestRun:
    name: str
    file: str
    vcpus: int
    policies: dict[Policy, PolicyRun]
    assumptions: list[str]
    #: The host, in words.
    machine: str
    cpu_count: int

    @property
    def passed(self) -> bool:
        return not any(outcome.failed_steps for outcome in self.policies.values())

    @property
    def creations_saved_percent(self) -> float | None:
        always, reusing = (self.policies[each].figures["creations"] for each in _EMULATED)
        return 100 * (always - reusing) / always if always else None

    @property
    def time_saved_percent(self) -> float | None:
        always, reusing = (self.policies[each].time_ns for each in _EMULATED)
        return 100 * (always - reusing) / always if always else None


_EMULATED: tuple[Policy, ...] = ("recreate", "reuse")

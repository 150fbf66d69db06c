"""Running a shipped example, and keeping the figures that its answer is made from."""

from collections import Counter
from typing import Any, NamedTuple

from perfd.formats.scenario.model import Scenario
from perfd.workloads.guest.outcome import Comparison
from perfd.workloads.scenario import Result, run_scenario
from perfd_client import Client, PerfdError
from perfd_client.wire import Reply


class Design(NamedTuple):
    name: str
    #: The ledger's totals. For a scenario, also `refused`, `entry_ns`, and the latest of each field
    #: of a reply, such as `value`. For a guest, also the vPMU's figures.
    figures: dict[str, Any]


def play(client: Client, scenario: Scenario) -> tuple[Result, Design]:
    latest: dict[str, Any] = {}
    refused = 0

    def note(outcome: Reply | PerfdError) -> None:
        nonlocal refused
        if isinstance(outcome, PerfdError):
            refused += 1
        else:
            latest.update(outcome)

    result = run_scenario(client, scenario, on_outcome=note)
    assert result.ledger is not None
    ns_by_cause: Counter[str] = Counter()
    for entry in result.ledger["entries"]:
        ns_by_cause[entry["cause"]] += entry["estimates"]["calling_ns"]
    total = result.ledger["total"]
    entry_ns = ns_by_cause["vcpu.enter"] // (total["vm_entries"] or 1)
    return result, Design(
        result.name, {**latest, **total, "refused": refused, "entry_ns": entry_ns}
    )


def designs_of(comparison: Comparison) -> list[Design]:
    return [
        Design(f"{comparison.name}: {policy}", outcome.figures)
        for policy, outcome in comparison.policies.items()
    ]

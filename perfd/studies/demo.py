"""Running a shipped example, and keeping the figures that its answer is made from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from perfd.formats.scenario.model import Scenario
from perfd.workloads.guest.outcome import GuestRun
from perfd.workloads.scenario import ScenarioRun, run_scenario
from perfd_client import Client


class Design(NamedTuple):
    name: str
    #: The ledger's totals. For a scenario, also `refused`, `entry_ns`, and the latest of each field
    #: of a reply, such as `value`. For a guest, also the vPMU's figures.
    figures: dict[str, Any]


def play(client: Client, scenario: Scenario) -> tuple[ScenarioRun, Design]:
    latest: dict[str, Any] = {}
    refused = 0

    def hear(_: str, __: str, answer: Mapping[str, Any], ___: bool) -> None:
        nonlocal refused
        refused += "error" in answer
        latest.update(answer)

    result = run_scenario(client, scenario, hear=hear)
    assert result.ledger is not None
    entering = (each for each in result.ledger["entries"] if each["cause"] == "vcpu.enter")
    total = result.ledger["total"]
    entry_ns = sum(each["estimates"]["calling_ns"] for each in entering) // (
        total["vm_entries"] or 1
    )
    return result, Design(
        result.name, {**latest, **total, "refused": refused, "entry_ns": entry_ns}
    )


def designs_of(guest: GuestRun) -> list[Design]:
    return [
        Design(f"{guest.name}: {policy}", outcome.figures)
        for policy, outcome in guest.policies.items()
    ]

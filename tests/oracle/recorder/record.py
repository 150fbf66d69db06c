"""Records each scenario twice, and keeps those that come out the same."""

from collections import defaultdict

from . import guest, script
from .build import INIT, KERNEL, QEMU, require
from .guest import Failure, Outcome
from .scenario import Json, Topology

RETRIES = 3


def run(topology: Topology, scripts: dict[int, str]) -> dict[int, Outcome]:
    """Runs the scripts in the order given, then again those that a stray context switch spoiled."""
    outcomes: dict[int, Outcome] = {}
    for _ in range(1 + RETRIES):
        outcomes.update(zip(scripts, guest.run(topology, list(scripts.values())), strict=True))
        scripts = {index: text for index, text in scripts.items() if is_stray(outcomes[index])}
    return outcomes


def is_stray(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and "stray context switch" in outcome.reason


def record(scenarios: list[Json]) -> list[Json | Failure]:
    require(QEMU)
    if not (KERNEL.exists() and INIT.exists()):
        raise SystemExit("there is no guest yet: run the build command first")
    results: dict[int, Json | Failure] = {}
    batches: dict[Topology, dict[int, str]] = defaultdict(dict)
    for index, scenario in enumerate(scenarios):
        try:
            text = script.translate(scenario)
            topology = Topology.of(scenario["machine"])
            if topology.cpus >= guest.MAX_CPUS:
                raise script.Unrecordable(f"more than {guest.MAX_CPUS - 1} CPUs")
            batches[topology][index] = text
        except script.Unrecordable as error:
            results[index] = Failure(str(error))

    for topology, scripts in batches.items():
        first = run(topology, scripts)
        # Another boot and the opposite order: nothing may depend on what ran before.
        passed = [index for index in scripts if not isinstance(first[index], Failure)]
        second = run(topology, {index: scripts[index] for index in reversed(passed)})
        for index in scripts:
            outcome = second.get(index, first[index])
            if isinstance(outcome, Failure):
                results[index] = outcome
            elif outcome != first[index]:
                results[index] = Failure("the two recordings differ")
            else:
                results[index] = script.fill(scenarios[index], outcome)
    return [results[index] for index in range(len(scenarios))]

"""What `load` and `soak` are told to run: a machine, a scenario as the mix, both or neither."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from perfd.api.client import LocalClient
from perfd.errors import BadInput
from perfd.formats.machine import load_machine
from perfd.formats.scenario.load import load_scenarios
from perfd.formats.scenario.model import Scenario, Step, count_steps, unfold
from perfd_client import mix
from perfd_client.load import plan as load
from perfd_client.mix import can_run_guests

STEPS_MAX = 100_000
# One connection must not take the machine, or its ledger, from under the others.
_LEFT_OUT = ("stats.reset", "machine.subscribe")
_REFUSED = ("machine.create", "machine.use", "machine.destroy", "connection.login")


class Own(NamedTuple):
    #: The arguments of `machine.create`. Each of these two is None for the built-in one.
    machine: dict[str, Any] | None = None
    steps: list[mix.Step] | None = None
    assumptions: tuple[str, ...] = ()


def load_own(machine: str | None, scenario: str | None, kernel: Mapping[str, Any]) -> Own:
    if machine is None and kernel:
        raise BadInput("the kernel's options need --machine")
    own = Own()
    if scenario is not None:
        first, *others = load_scenarios(scenario)
        said = list(first.assumptions)
        if others:
            said.append(f"{scenario} holds {len(others) + 1} scenarios, and the first is the mix.")
        keys = {key: value for key, value in first.machine.items() if key != "name"}
        own = Own(keys, _steps(first), tuple(said))
    if machine is not None:
        loaded = load_machine(machine, kernel=kernel)
        assumptions = (*own.assumptions, *loaded.assumptions)
        own = Own(msgspec.to_builtins(loaded.description), own.steps, assumptions)
    return own


def fit_load(plan: load.Plan, own: Own, *, keep_mix: bool) -> tuple[load.Plan, list[str]]:
    """The plan on the user's machine, and what had to be left out of it."""
    if own.machine is None:
        return plan, []
    client = LocalClient(own.machine)
    packages: dict[int, list[int]] = {}
    for cpu in client.machine_info()["cpus"]:
        if cpu["online"]:
            packages.setdefault(cpu["package"], []).append(cpu["cpu"])
    plan = replace(plan, own=load.Own(own.machine, list(packages.values()), own.steps))
    has_room = plan.connections <= sum(map(len, packages.values())) and can_run_guests(client)
    if has_room or own.steps or not plan.mix.get("vpmu"):
        return plan, []
    reason = "its guests need an Intel PMU, virtualization, and a CPU for each connection"
    if keep_mix:
        raise BadInput(f"--mix: this machine cannot run `vpmu`: {reason}")
    return replace(plan, mix={**plan.mix, "vpmu": 0}), [f"`vpmu` is left out of the mix: {reason}."]


def _steps(scenario: Scenario) -> list[mix.Step]:
    if count_steps(scenario.steps) > STEPS_MAX:
        problem = f"a mix has a limit of {STEPS_MAX:,} steps; it is repeated anyway"
        raise BadInput.at(scenario.source, scenario.line, problem)

    def kept(steps: Any) -> list[mix.Step]:
        return [converted(step) for step in steps if step.method not in _LEFT_OUT]

    def converted(step: Step) -> mix.Step:
        if step.method in _REFUSED:
            problem = f"step {step.position}: {step.method} cannot be in a mix"
            raise BadInput.at(scenario.source, step.line, problem)
        outcomes = step.expect.get("one_of", [step.expect])
        errors = [each["error"] for each in outcomes if "error" in each]
        return mix.Step(step.method, step.arguments, errors, [kept(lane) for lane in step.lanes])

    steps = kept(unfold(scenario.steps, {}))
    if all(step.method == "cgroup.create" for step in steps):
        raise BadInput.at(scenario.source, scenario.line, "it has no step to repeat")
    return steps

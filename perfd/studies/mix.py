"""What `load` and `soak` are told to run: a machine, a scenario as the mix, both or neither."""

from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from perfd.api.client import LocalClient
from perfd.errors import BadInput
from perfd.formats.machine import load_machine
from perfd.formats.scenario.load import load_scenarios
from perfd.formats.scenario.model import Scenario, Step, count_steps, unfold
from perfd.model.hardware.clock import MILLISECOND
from perfd_client import PerfdError, mix
from perfd_client.load import plan as load
from perfd_client.mix import can_run_guests
from perfd_client.wire import Call, Reply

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


_Turns = Generator[Call, Reply | PerfdError, None]
_IN_TURN = (
    "The connections take turns, a call each, with 1 ms after each round. So the result repeats,"
    " and calls share an IPI only within a parallel block."
)


def run_in_turn(plan: load.Plan, changes: Mapping[str, str]) -> dict[str, Any]:
    """The load with no daemon, as a scenario's run is saved."""
    machine = plan.machine(capabilities=True)
    client = LocalClient({**machine, "changes": {**(machine.get("changes") or {}), **changes}})
    parts = [mix.Part(plan.steps or (), f"c{number}/") for number in range(plan.connections)]

    def turns(number: int, script: load.Script) -> _Turns:
        for _ in range(-(-plan.operations // len(plan.steps)) if plan.steps else 0):
            yield from parts[number].one_pass()
        for calls in () if plan.steps else script.operations():
            for call in calls or ():
                if isinstance(outcome := (yield call), PerfdError):
                    parts[number].refusals[f"{call[0]}: {outcome.code}"] += 1

    scripts = [load.Script(plan, number) for number in range(plan.connections)]
    for script in () if plan.steps else scripts:
        for method, arguments in script.set_up():
            # Time passes here, so the mix's first period of 1 would drown its calls in samples.
            client.call(method, **{**arguments, "period": arguments.get("period", 0) << 32})
    client.stats_reset()
    players = [turns(*each) for each in enumerate(scripts)]
    due = {player: call for player in players if (call := next(player, None))}
    while due:
        for player in list(due):
            with suppress(StopIteration):
                due[player] = _take_turn(client, player, due.pop(player))
        client.pass_time(MILLISECOND)
    refused = sum(part.refusals.total() for part in parts)
    ledger = client.stats_ledger()
    return {"name": "load", "ledger": ledger, "failed_steps": refused, "assumptions": [_IN_TURN]}


def _take_turn(client: LocalClient, player: _Turns, call: Call) -> Call:
    """It lasts while the player holds a CPU, which others would wait for. Gives its next call."""
    held: set[object] = set()
    while True:
        (outcome,) = client.pipeline([call])
        if call[0] == "cpu.hold" and not isinstance(outcome, PerfdError):
            held.add(call[1]["cpu"])
        elif call[0] == "cpu.release":
            held.discard(call[1].get("cpu"))
        call = player.send(outcome)
        if not held:
            return call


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

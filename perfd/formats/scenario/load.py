"""Reading scenario files. Whatever can be found wrong without running them is found here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from perfd.api import METHODS, find_method
from perfd.api.interleaving import LANES_MAX, lane_name, parse_order
from perfd.api.machines import CreateArguments
from perfd.api.races import LANE_CALLS_MAX, lane_call
from perfd.errors import BadInput, no_such
from perfd.formats.examples import find_file
from perfd.formats.located import Located
from perfd.formats.machine import load_machine, relative_to
from perfd.formats.migrations import migrate_machine
from perfd.formats.scenario.model import (
    Bindings,
    Loop,
    Node,
    Parallel,
    Scenario,
    Step,
    count_steps,
    substitute,
)
from perfd.formats.steps import Header, StepReader, check_keys
from perfd.formats.text import read_text
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.machine.checking import Invalid, check
from perfd.model.machine.description import Strict
from perfd.model.machine.machine import Machine

STEPS_MAX = 100_000_000

_Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$")]


class _Repeat(Strict):
    repeat: Annotated[int, Meta(ge=0, le=STEPS_MAX)]
    steps: Any
    variable: _Variable | None = msgspec.field(default=None, name="as")


class _ForEachCpu(Strict):
    for_each_cpu: str | int | list[int]
    steps: Any
    variable: _Variable = msgspec.field(default="cpu", name="as")


class _Parallel(Strict):
    parallel: Annotated[list[Any], Meta(min_length=1, max_length=LANES_MAX)]
    order: str = ""
    expect: dict[Literal["error", "order"], str] | None = None


def load_scenarios(
    source: str, changes: Mapping[str, str] | None = None, *, races_first: bool = False
) -> list[Scenario]:
    """`source` is a file or an example's name, which a race and a scenario may share."""
    file = find_file(source, *(("race", "scenario") if races_first else ("scenario", "race")))
    return [each.with_changes(changes) for each in _Reader.parse(source, read_text(file))]


class _Reader(StepReader[Scenario]):
    noun, verb, sample, bare = "scenario", "method", "{event.read: {name: e}}", METHODS
    _in_lane = False

    def read(self, data: Any) -> Scenario:
        header = self.header(data, Header)
        assumptions: list[str] = []
        with self.blaming(data, "machine"):
            written = migrate_machine(header.machine)
            if isinstance(written, str):
                source = relative_to(Path(self.source).parent, written)
                description, notes = load_machine(source)
                assumptions = [note.text for note in notes]
                written = msgspec.to_builtins(description)
            machine = check({} if written is None else written, CreateArguments, "key")
            self._online = [cpu.online for cpu in Machine(machine).system.cpus]
        steps = self._steps(data, "", {})
        line = self.line_of(data)
        if count_steps(steps) > STEPS_MAX:
            raise BadInput.at(self.source, line, f"its loops pass the limit of {STEPS_MAX} steps")
        about, arguments = header.description.strip(), msgspec.to_builtins(machine)
        return Scenario(self.name(header), about, self.source, line, arguments, steps, assumptions)

    def _steps(self, parent: dict[str, Any], prefix: str, sample: Bindings) -> list[Node]:
        """`sample` has a value for each variable in scope, to check the arguments' types with."""
        steps: list[Node] = []
        for position, data in self.steps(parent, "steps", prefix):
            if "parallel" in data:
                steps.append(self._parallel(data, position, sample))
            elif "repeat" in data or "for_each_cpu" in data:
                steps.append(self._loop(data, position, sample))
            else:
                steps.append(self._call(data, position, sample))
        return steps

    def _loop(self, data: dict[str, Any], position: str, sample: Bindings) -> Loop:
        values: Sequence[int]
        with self.blaming(data, label=f"step {position}: "):
            if "repeat" in data:
                repeat = check_keys(data, _Repeat)
                variable, values = repeat.variable, range(repeat.repeat)
            else:
                each = check_keys(data, _ForEachCpu)
                variable, values = each.variable, self._cpus(each.for_each_cpu)
        inner = sample if variable is None else {**sample, variable: 1}
        body = self._steps(data, f"{position}.", inner)
        return Loop(variable, values if count_steps(body) else (), body)

    def _parallel(self, data: dict[str, Any], position: str, sample: Bindings) -> Parallel:
        lanes = []
        with self.blaming(data, label=f"step {position}: "):
            if self._in_lane:
                raise Invalid([], "a parallel block cannot hold another")
            block = check(data, _Parallel, "key")
            parse_order(block.order)
        line = self.line_of(data)
        self._in_lane = True
        for index, written in enumerate(data["parallel"]):
            # A lane of one step needs no list around it.
            lane = Located({"steps": written if isinstance(written, list) else [written]}, line)
            lanes.append(self._steps(lane, f"{position}.{lane_name(index)}", sample))
            if count_steps(lanes[-1]) > LANE_CALLS_MAX:
                problem = f"step {position}: a lane has a limit of {LANE_CALLS_MAX} calls"
                raise BadInput.at(self.source, line, problem)
        self._in_lane = False
        expect: dict[str, Any] = {**(block.expect or {})}  # type: ignore[dict-item]
        return Parallel(
            Step("machine.parallel", {"order": block.order}, expect, line, position), lanes
        )

    def _cpus(self, written: str | int | list[int]) -> list[int]:
        last = len(self._online) - 1
        if written == "all":
            return [cpu for cpu, online in enumerate(self._online) if online]
        parts = written if isinstance(written, list) else [written]
        return [cpu for part in parts for cpu in parse_cpu_list(str(part), last)]

    def _call(self, data: dict[str, Any], position: str, sample: Bindings) -> Step:
        label = f"step {position}: "
        with self.blaming(data, label=label):
            name, arguments = self.action(data)
            expect = {} if data.get("expect") is None else data["expect"]
            for key, value in ((name, arguments), ("expect", expect)):
                if not isinstance(value, dict):
                    raise Invalid([key], "expected a map")
            arguments, expect = check([arguments, expect], list[dict[str, Any]])
            outcomes = _outcomes(expect)
        if name == "machine.create":
            migrate_machine(arguments)
        for outcome in (each for each in outcomes if "error" not in each):
            with self.blaming(data, name, label=label):
                method = find_method(name)
                check(substitute(arguments, sample), method.arguments)
            fields = method.reply.__struct_fields__
            for key in outcome.keys() - fields:
                choices = (*fields, "error", "one_of")
                problem = f"{label}expect: " + no_such("reply field", key, choices)
                raise BadInput.at(self.source, self.line_of(data, "expect", key), problem)
        with self.blaming(data, name, label=label):
            _check_sendable(arguments)
            if self._in_lane:
                lane_call(name, substitute(arguments, sample))
        return Step(name, arguments, expect, self.line_of(data), position)


def _outcomes(expect: dict[str, Any]) -> list[dict[str, Any]]:
    """The outcomes of which a step must have one."""
    outcomes = expect.get("one_of", [expect])
    is_list_of_maps = isinstance(outcomes, list) and all(
        isinstance(each, dict) and "one_of" not in each for each in outcomes
    )
    if "one_of" in expect and (len(expect) > 1 or not outcomes or not is_list_of_maps):
        problem = "`one_of` stands alone, and is a list such as [{}, {error: ENOENT}]"
        raise Invalid(["expect"], problem)
    for each in outcomes:
        if "error" in each and (len(each) > 1 or not isinstance(each["error"], str)):
            raise Invalid(["expect"], "`error` is an errno name, and stands alone")
    return list(outcomes)


def _check_sendable(arguments: dict[str, Any]) -> None:
    try:
        msgspec.msgpack.encode(arguments)
    except (OverflowError, TypeError, ValueError) as error:
        raise Invalid([], f"the arguments cannot be sent: {error}") from None

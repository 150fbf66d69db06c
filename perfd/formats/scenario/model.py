"""A scenario, and the calls that its loops unfold into."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Bindings = Mapping[str, int]
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")


class Step(NamedTuple):
    method: str
    arguments: dict[str, Any]
    expect: dict[str, Any]
    line: int | None
    #: Its place as written, from 1: "4.2" is the second step in the loop that is step 4.
    position: str
    bindings: Mapping[str, int] = {}
    #: For a parallel block, the steps whose calls are in its arguments.
    lanes: Sequence[Sequence[Step]] = ()

    def bound(self, bindings: Bindings) -> Step:
        if not bindings:
            return self
        return self._replace(
            arguments=substitute(self.arguments, bindings),
            expect=substitute(self.expect, bindings),
            bindings=bindings,
        )


class Loop(NamedTuple):
    variable: str | None
    values: Sequence[int]
    body: list[Node]


class Parallel(NamedTuple):
    #: The block itself: its place, its `order`, and what it expects.
    step: Step
    lanes: list[list[Node]]

    def bound(self, bindings: Bindings) -> Step:
        lanes = [list(unfold(lane, bindings)) for lane in self.lanes]
        calls = [[{"method": s.method, "arguments": s.arguments} for s in lane] for lane in lanes]
        step = self.step.bound(bindings)
        return step._replace(arguments={**step.arguments, "lanes": calls}, lanes=lanes)


Node = Step | Loop | Parallel


class Scenario(NamedTuple):
    name: str
    description: str
    source: str
    line: int | None
    #: The arguments of `machine.create`.
    machine: dict[str, Any]
    steps: list[Node]
    #: What its machine's source left open.
    assumptions: Sequence[str] = ()

    def with_changes(self, changes: Mapping[str, str] | None) -> Scenario:
        """Return it with these kernel changes, which override its machine's own."""
        merged = {**(self.machine.get("changes") or {}), **(changes or {})}
        return self._replace(machine={**self.machine, "changes": merged}) if changes else self


def substitute(value: Any, bindings: Bindings) -> Any:
    """Fill in `$cpu` and `${cpu}`. A value that is only a variable becomes its number."""
    if isinstance(value, dict):
        return {key: substitute(each, bindings) for key, each in value.items()}
    if isinstance(value, list):
        return [substitute(each, bindings) for each in value]
    if not isinstance(value, str) or "$" not in value:
        return value
    if whole := _VARIABLE.fullmatch(value):
        return bindings.get(whole[1] or whole[2], value)
    return _VARIABLE.sub(lambda match: str(bindings.get(match[1] or match[2], match[0])), value)


def unfold(steps: list[Node], bindings: Bindings) -> Iterator[Step]:
    for step in steps:
        if not isinstance(step, Loop):
            yield step.bound(bindings)
        else:
            for value in step.values:
                inner = bindings if step.variable is None else {**bindings, step.variable: value}
                yield from unfold(step.body, inner)


def count_steps(steps: list[Node]) -> int:
    return sum(
        len(step.values) * count_steps(step.body) if isinstance(step, Loop) else 1 for step in steps
    )

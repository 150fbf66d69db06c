"""The conformance test: whether a change answers steadily, and leaves its machine sound."""

import random
from collections.abc import Iterator
from typing import Any

from perfd.api.client import LocalClient
from perfd.api.races import lane_call
from perfd.errors import ChangeFailed
from perfd.model.core.change import Call, Change, Route
from perfd.model.hardware.clock import MILLISECOND
from perfd.model.machine.changes import plugins

_Step = tuple[str, dict[str, Any]]
_RATES = {"a": 1}
_MACHINE = {
    "packages": 2,
    "cores": 2,
    "threads": 2,
    "pmus": [
        {"name": "hw", "events": _RATES, "counters": 3},
        {"name": "box", "events": _RATES, "context": "none", "scope": "package"},
        {"name": "far", "events": _RATES, "context": "none", "read": "any"},
    ],
}
_CPUS, _TASKS, _EVENTS = range(8), ("t0", "t1", "t2", "t3"), [f"e{number}" for number in range(8)]
_ROUNDS, _LANES, _CALLS = 12, 3, 8


def check_change(change: type[Change], *, seed: int = 1) -> None:
    """Raise `AssertionError` at the first rule that it breaks. It need not be installed.

    Calls of every kind race in a random order, while tasks move and CPUs are unplugged. The
    machine's invariants are checked after each move.
    """
    name = getattr(change, "__name__", repr(change))
    if fault := plugins.fault_in(change):
        raise AssertionError(f"the change {name!r} cannot be used: {fault}")
    key = f"{name} under test"
    plugins.from_files[key] = [_watched(change)]
    try:
        _race(LocalClient({**_MACHINE, "changes": {key: "corrected"}}), random.Random(seed))
    except ChangeFailed as failure:
        raise AssertionError(str(failure)) from failure
    finally:
        del plugins.from_files[key]


def _watched(change: type[Change]) -> type[Change]:
    answers: dict[Call, Route] = {}

    class Watched(change):  # type: ignore[valid-type,misc]
        def route(self, call: Call) -> Route:
            answer = change.route(self, call)
            for other in (change.route(self, call), change().route(call)):
                if other is not answer or answers.setdefault(call, answer) is not answer:
                    raise AssertionError(f"it may depend only on its call, and varied for {call}")
            return answer

    return Watched


def _race(client: LocalClient, chance: random.Random) -> None:
    client.task_create("t0")
    client.task_run("t0", 1)
    client.event_open("e0", "{hw/a/,hw/a/}", task="t0", inherit=True)
    for cpu, task in enumerate(_TASKS[1:], start=2):
        client.task_create(task, parent="t0")
        client.task_run(task, cpu)
    for _ in range(_ROUNDS):
        client.pipeline(_opens(chance))
        lanes = [[lane_call(*_step(chance)) for _ in range(_CALLS)] for _ in range(_LANES)]
        interleaving = client.interleave(lanes)
        for move in interleaving.run(chance.choice):
            told = interleaving.narrate(move or "", interleaving.collect())
            if violations := client.peek("machine.check")["violations"]:
                raise AssertionError(f"after {told}: {'; '.join(violations)}")


def _opens(chance: random.Random) -> Iterator[_Step]:
    """Those whose names are in use are refused."""
    for name in _EVENTS:
        cpu, task = {"cpu": chance.choice(_CPUS)}, {"task": chance.choice(_TASKS)}
        sampling = {"event": "hw/a/", "period": MILLISECOND}
        menu: list[dict[str, Any]] = [
            *({"event": event, **cpu} for event in ("hw/a/", "box/a/", "far/a/", "{hw/a/,hw/a/}")),
            {**sampling, **cpu},
            {**sampling, **task},
        ]
        yield "event.open", {"name": name, **chance.choice(menu)}


def _step(chance: random.Random) -> _Step:
    cpu, task = chance.choice(_CPUS), chance.choice(_TASKS)
    event = {"name": chance.choice(_EVENTS), "caller": chance.choice((0, 0, cpu))}
    ioctl = {**event, "group": chance.random() < 0.3, "also": chance.sample(_EVENTS, cpu % 4)}
    steps: list[_Step] = [
        *((f"event.{verb}", event) for verb in ("read", "read", "read_group", "pause")),
        *((f"event.{verb}", ioctl) for verb in ("enable", "enable", "disable", "reset")),
        ("event.period", {**event, "period": 2 * MILLISECOND}),
        ("event.close", {"name": chance.choice(_EVENTS[1:])}),
        ("clock.advance", {"ns": chance.randrange(10 * MILLISECOND)}),
        ("task.run", {"name": task, "cpu": cpu}),
        (chance.choice(("task.sleep", "vcpu.enter")), {"name": task}),
        (chance.choice(("cpu.online", "cpu.online", "cpu.offline")), {"cpu": cpu}),
    ]
    return chance.choice(steps)

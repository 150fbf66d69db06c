"""The conformance test: whether a driver keeps the rules that make the core's counts exact."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, TypeVar

from perfd.api.client import LocalClient
from perfd.errors import Refusal
from perfd.model.hardware.clock import MILLISECOND
from perfd.model.hardware.sysfs import NOT_EVENTS
from perfd.model.pmus.plugin import Cpu, Driver, Event, fault_in, installed
from perfd_client.wire import Call, PerfdError

T = TypeVar("T")

_NAME = "driver-under-test"
_MACHINE = {"packages": 2, "cores": 2, "threads": 2, "pmus": [], "plugins": [_NAME]}
_CPUS = range(8)
_STEPS = 200


def check_driver(driver: type[Driver], *, seed: int = 1) -> None:
    """Raise `AssertionError` at the first rule that it breaks. It need not be installed.

    Its events are opened, grouped, rotated and read at random, on CPUs that are idle, busy, in a
    guest and unplugged, and every question that the core asks it is checked.
    """
    _require((fault := fault_in(_NAME, driver)) is None, str(fault))
    names = [name for name in driver.events if not name.endswith(NOT_EVENTS)]
    _require(bool(names), "it has no events")
    installed()[_NAME] = _watched(driver)
    try:
        steps = list(_scenario(driver, names, random.Random(seed)))
        whole, cut = (_play(steps, len(names), pieces) for pieces in (1, 7))
    finally:
        del installed()[_NAME]
    for step, one, other in zip(steps, whole, cut, strict=True):
        _require(one == other, f"with time cut finer, {step} gave {other} and not {one}")


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)


def _watched(driver: type[Driver]) -> type[Driver]:
    """The driver, with each of its answers held against the rules."""
    answers: dict[str, object] = {}

    def steadily(question: str, ask: Callable[[], T]) -> T:
        answer = ask()
        for earlier in (ask(), answers.setdefault(question, answer)):
            problem = f"{question} gave both {earlier!r} and {answer!r}"
            _require(earlier == answer, f"{problem}: it may depend only on its arguments")
        return answer

    class Watched(driver):  # type: ignore[valid-type,misc]
        def check(self, event: Event) -> None:
            def refusal() -> tuple[str, str] | None:
                try:
                    driver.check(self, event)
                except Refusal as refusal:
                    return refusal.errno, refusal.message
                return None

            if refused := steadily(f"check({event})", refusal):
                errno = refused[0]
                _require(errno.isupper() and errno[0] == "E", f"{errno!r} is not an errno's name")
                raise Refusal(*refused)

        def fits(self, events: Sequence[Event]) -> bool:
            question = f"fits({sorted(map(repr, events))})"
            answer = bool(steadily(question, lambda: driver.fits(self, events)))
            reversed_answer = bool(driver.fits(self, events[::-1]))
            _require(answer == reversed_answer, f"{question} depends on their order")
            for gone in range(len(events) if answer and len(events) > 1 else 0):
                rest = [*events[:gone], *events[gone + 1 :]]
                _require(driver.fits(self, rest), f"{question} holds, but not for just {rest}")
            return answer

        def rate(self, event: Event, cpu: Cpu) -> int:
            question = f"rate({event}, {cpu})"
            rate = steadily(question, lambda: driver.rate(self, event, cpu))
            is_whole = isinstance(rate, int) and rate >= 0
            _require(is_whole, f"{question} gave {rate!r}, not a whole number from 0 up")
            return rate

    return Watched


def _scenario(driver: type[Driver], names: list[str], chance: random.Random) -> Iterator[Call]:
    """It begins by opening each named event by itself."""
    numbers = count()

    def opening(what: str, **more: object) -> Call:
        return "event.open", {"name": f"e{next(numbers)}", "event": f"{_NAME}/{what}/", **more}

    yield from (opening(name, cpu=0) for name in names)
    yield from (("task.create", {"name": f"t{task}"}) for task in range(3))
    opened = len(names)
    for _ in range(_STEPS):
        cpu, task = chance.choice((0, 0, 0, *_CPUS)), f"t{chance.randrange(3)}"
        event = {"name": f"e{chance.randrange(opened)}", "caller": chance.choice(_CPUS)}
        if chance.random() < 0.25:
            terms = ",".join(f"{term}={chance.randrange(2)}" for term in driver.formats)
            wishes: list[dict[str, object]] = [
                {"group": f"e{opened - 1}"},
                {"pinned": True},
                {"period": 1_000_000},
                {f"exclude_{chance.choice(('user', 'kernel', 'host', 'guest'))}": True},
            ]
            wish = chance.choice([{}, {}, *wishes])
            yield opening(chance.choice([*names, terms]), cpu=cpu, **wish)
            opened += 1
        calls: list[Call] = [
            ("clock.advance", {"ns": chance.randrange(50 * MILLISECOND)}),
            ("event.read", event),
            (f"event.{chance.choice(('enable', 'enable', 'disable', 'close'))}", event),
            ("task.run", {"name": task, "cpu": cpu}),
            (chance.choice(("task.sleep", "vcpu.enter", "vcpu.exit")), {"name": task}),
            (chance.choice(("cpu.online", "cpu.online", "cpu.offline")), {"cpu": cpu}),
        ]
        yield chance.choice(calls)
    yield from (("event.read", {"name": f"e{number}"}) for number in range(opened))


def _play(steps: list[Call], named: int, pieces: int) -> list[Any]:
    client, outcomes = LocalClient(_MACHINE), []
    for index, (method, arguments) in enumerate(steps):
        if method == "clock.advance":
            piece, rest = divmod(arguments["ns"], pieces)
            for _ in range(pieces - 1):
                client.clock_advance(piece)
                client.stats_get()
            arguments = {"ns": piece + rest}
        (outcome,) = client.pipeline([(method, arguments)])
        refused = isinstance(outcome, PerfdError)
        _require(index >= named or not refused, f"one of its own events does not open: {outcome}")
        outcomes.append(str(outcome) if refused else outcome)
        violations = client.machine_check()["violations"]
        _require(not violations, f"after {method} {arguments}: {'; '.join(violations)}")
    return outcomes

"""What each step of a scenario or a guest answered, so that a second run can be held against it."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import Any

STEPS_KEPT_MAX = 200_000
_FIELDS_SHOWN_MAX = 3


@dataclass
class Disagreement:
    #: The file and line, and the method or action.
    where: str
    step: str
    #: The fields that differ, the first time.
    before: str
    after: str
    times: int = 1


class Transcript:
    """It hears the first run, then `rewind`, and then the second."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str, int], str] = {}
        self._turns: Counter[tuple[str, str]] = Counter()
        self._is_second = False
        self.is_whole = True
        self.disagreements: dict[tuple[str, str], Disagreement] = {}

    def rewind(self) -> None:
        self._is_second = True
        self._turns.clear()

    def hear(
        self, file: str, line: int | None, step: str, answer: Mapping[str, Any], is_met: bool
    ) -> None:
        """`is_met` says that the answer is as the file expects."""
        where, text = f"{file}:{line}", json.dumps([answer, is_met], default=str)
        self._turns[where, step] += 1
        key = where, step, self._turns[where, step]
        if not self._is_second:
            if len(self._first) < STEPS_KEPT_MAX:
                self._first[key] = text
            else:
                self.is_whole = False
        elif (old := self._first.pop(key, text)) != text:
            if known := self.disagreements.get((where, step)):
                known.times += 1
            else:
                answers, met = zip(json.loads(old), json.loads(text), strict=True)
                said = (
                    words if ok else f"expect broken: {words}"
                    for words, ok in zip(_in_words(*answers), met, strict=True)
                )
                self.disagreements[where, step] = Disagreement(where, step, next(said), next(said))


#: Whoever runs steps tells this of each, if it is set.
listener: ContextVar[Transcript | None] = ContextVar("listener", default=None)


@contextmanager
def listening() -> Iterator[Transcript]:
    token = listener.set(transcript := Transcript())
    try:
        yield transcript
    finally:
        listener.reset(token)


def _in_words(old: dict[str, Any], new: dict[str, Any]) -> tuple[str, str]:
    if "error" in old or "error" in new:
        return old.get("error", "succeeds"), new.get("error", "succeeds")
    fields = list(islice(_differing("", old, new), _FIELDS_SHOWN_MAX))
    before, after = ("; ".join(f"{each[0]} {each[side]}" for each in fields) for side in (1, 2))
    return before, after


def _differing(path: str, old: Any, new: Any) -> Iterator[tuple[str, ...]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differing(f"{path}.{key}".lstrip("."), old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new) > 0:
        for index, both in enumerate(zip(old, new, strict=True)):
            yield from _differing(f"{path}[{index}]", *both)
    elif old != new:
        yield path, *(each if isinstance(each, str) else json.dumps(each) for each in (old, new))

"""What each step of a scenario or a guest answered, so that a second run can be held against it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

STEPS_KEPT_MAX = 200_000
_FIELDS_SHOWN_MAX = 3

#: It is told a step's file and line, its method or action, its reply or `error`, and whether that
#: is as the file expects.
Listener = Callable[[str, str, Mapping[str, Any], bool], None]


class Disagreement(NamedTuple):
    where: str
    step: str
    #: The fields that differ, the first time.
    before: str
    after: str
    times: int


class Transcript:
    def __init__(self) -> None:
        self.answers: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self.heard = 0

    def hear(self, where: str, step: str, answer: Mapping[str, Any], is_met: bool) -> None:
        self.heard += 1
        if self.heard <= STEPS_KEPT_MAX:
            self.answers[where, step].append(json.dumps([answer, is_met], default=str))


def disagreements(first: Transcript, second: Transcript) -> Iterator[Disagreement]:
    for key, answers in second.answers.items():
        turns = zip(first.answers[key], answers, strict=False)
        if differing := [(old, new) for old, new in turns if old != new]:
            replies, met = zip(*map(json.loads, differing[0]), strict=True)
            before, after = (
                words if is_met else f"expect broken: {words}"
                for words, is_met in zip(_in_words(*replies), met, strict=True)
            )
            yield Disagreement(*key, before, after, len(differing))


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

"""The two mistakes that are a user's, not ours. Any other exception is a bug in perfd."""

import heapq
from collections.abc import Collection
from difflib import SequenceMatcher, get_close_matches
from importlib import import_module
from itertools import islice
from traceback import walk_tb
from types import ModuleType

CHOICES_SHOWN_MAX = 48
# A machine can hold half a million names, and a refusal must stay quick.
CHOICES_COMPARED_MAX = 128
QUOTED_LENGTH_MAX = 64
# A close comparison can take milliseconds, so only those with the most letters in common get one.
_FINALISTS = 4


class Refusal(Exception):
    """A request that is turned down, with the errno name that Linux would give."""

    def __init__(self, errno: str, message: str) -> None:
        super().__init__(errno, message)
        self.errno = errno
        self.message = message

    def __str__(self) -> str:
        return f"{self.errno}: {self.message}"


class BadInput(Exception):
    """A file or command-line value that cannot be used."""

    @classmethod
    def at(cls, source: str, line: int | None, problem: str) -> "BadInput":
        return cls(f"{source}: {problem}" if line is None else f"{source}:{line}: {problem}")


class ChangeFailed(BadInput):
    """A user's kernel change is at fault, and its machine cannot go on."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)

    def __str__(self) -> str:
        return "the change {!r} {}".format(*self.args)

    @classmethod
    def raising(cls, name: str, error: BaseException) -> "ChangeFailed":
        return cls(name, f"raised {described(error)}")


def import_extra(module: str, extra: str, option: str) -> ModuleType:
    """Import what only one of perfd's extras installs, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise BadInput(
            f"{option} needs the {package} package: install perfd's `{extra}` extra, "
            f"or `pip install {package}`"
        ) from None


def described(error: BaseException) -> str:
    """An exception from a user's code, and the line that raised it."""
    lines = [line for _, line in walk_tb(error.__traceback__)]
    where = "" if isinstance(error, SyntaxError) else f" (line {lines[-1]})"
    return f"{type(error).__name__}: {error}{where}"


def quoted(text: str) -> str:
    """A user's text, safe and short enough for a message."""
    return repr(text if len(text) <= QUOTED_LENGTH_MAX else text[:QUOTED_LENGTH_MAX] + "…")


def _likeliest(name: str, candidates: list[str]) -> list[str]:
    matcher = SequenceMatcher(b=name)

    def letters_shared(candidate: str) -> float:
        matcher.set_seq1(candidate)
        return matcher.quick_ratio()

    return heapq.nlargest(_FINALISTS, candidates, key=letters_shared)


def no_such(kind: str, name: str, choices: Collection[str]) -> str:
    """Say that a name is unknown, which one is nearest, and what the choices are."""
    message = f"unknown {kind} {quoted(name)}"
    candidates = list(islice(choices, CHOICES_COMPARED_MAX))
    if not candidates:
        return f"{message} (there are none)"
    if len(name) <= QUOTED_LENGTH_MAX:
        short = [each for each in candidates if len(each) <= QUOTED_LENGTH_MAX]
        for nearest in get_close_matches(name, _likeliest(name, short), n=1):
            message += f"; did you mean {quoted(nearest)}?"
    shown = ", ".join(quoted(each)[1:-1] for each in candidates[:CHOICES_SHOWN_MAX])
    hidden = len(choices) - CHOICES_SHOWN_MAX
    return f"{message} (choices: {shown}{f' and {hidden} more' if hidden > 0 else ''})"

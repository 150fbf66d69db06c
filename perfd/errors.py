"""The two mistakes that are a user's, not ours. Any other exception is a bug in perfd."""

import difflib
from collections.abc import Collection
from itertools import islice

CHOICES_SHOWN_MAX = 48
# A machine can hold half a million names, and a refusal must stay quick.
CHOICES_COMPARED_MAX = 128
QUOTED_LENGTH_MAX = 64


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


def quoted(text: str) -> str:
    """A user's text, safe and short enough for a message."""
    return repr(text if len(text) <= QUOTED_LENGTH_MAX else text[:QUOTED_LENGTH_MAX] + "…")


def no_such(kind: str, name: str, choices: Collection[str]) -> str:
    """Say that a name is unknown, which one is nearest, and what the choices are."""
    message = f"unknown {kind} {quoted(name)}"
    candidates = list(islice(choices, CHOICES_COMPARED_MAX))
    if not candidates:
        return f"{message} (there are none)"
    if len(name) <= QUOTED_LENGTH_MAX:
        short = [each for each in candidates if len(each) <= QUOTED_LENGTH_MAX]
        for nearest in difflib.get_close_matches(name, short, n=1):
            message += f"; did you mean {quoted(nearest)}?"
    shown = ", ".join(quoted(each)[1:-1] for each in candidates[:CHOICES_SHOWN_MAX])
    hidden = len(choices) - CHOICES_SHOWN_MAX
    return f"{message} (choices: {shown}{f' and {hidden} more' if hidden > 0 else ''})"

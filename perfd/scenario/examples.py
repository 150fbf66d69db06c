"""The commented scenarios that ship with perfd. Each file sets designs side by side."""

from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

EXAMPLES = Path(__file__).parent.parent / "examples"


class Example(NamedTuple):
    name: str
    path: Path
    #: The file's opening comment: a title, and then what the comparison shows.
    title: str
    lesson: str


def examples() -> dict[str, Example]:
    """By name, in the order of the numbers that their files' names begin with."""
    found = {}
    for path in sorted(EXAMPLES.glob("*.yaml")):
        lines = path.read_text(encoding="utf-8").splitlines()
        title, *lesson = (line[2:] for line in takewhile(lambda line: line[:1] == "#", lines))
        name = path.stem.partition("-")[2]
        found[name] = Example(name, path, title, " ".join(lesson).strip())
    return found

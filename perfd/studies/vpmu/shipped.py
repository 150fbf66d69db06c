"""The commented guests that ship with perfd."""

from itertools import takewhile
from pathlib import Path

import perfd
from perfd.errors import BadInput, no_such
from perfd.scenario.examples import Example

_DIRECTORY = Path(perfd.__file__).parent / "examples" / "guests"


def shipped_guests() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_DIRECTORY.glob("*.yaml"))}


def find_guest(source: str) -> str:
    """A file of the user's comes before a shipped guest of the same name."""
    path, shipped = Path(source), shipped_guests()
    if source in shipped and not path.is_file():
        return str(shipped[source])
    if source.isidentifier() and not path.exists():
        raise BadInput(f"there is no such file, and it is an {no_such('guest', source, shipped)}")
    return source


def demo_example() -> Example:
    path = shipped_guests()["demo"]
    lines = path.read_text(encoding="utf-8").splitlines()
    title, *lesson = (line[2:] for line in takewhile(lambda line: line[:1] == "#", lines))
    return Example("vpmu", path, title, " ".join(lesson).strip())

"""The commented scenarios, races, guests and agents that ship with perfd, and their names."""

from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from perfd.errors import BadInput, no_such, quoted

EXAMPLES = Path(__file__).parent.parent / "examples"

Kind = Literal["scenario", "race", "guest", "agent"]
#: Each kind's folder, and the command that it is meant for.
HOMES: dict[Kind, tuple[str, str]] = {
    "scenario": ("", "run"),
    "race": ("races", "explore"),
    "guest": ("guests", "vpmu"),
    "agent": ("agents", "compare"),
}


class Example(NamedTuple):
    name: str
    path: Path
    #: The file's opening comment: a title or a question, and then what the example does.
    title: str
    lesson: str


def shipped(kind: Kind) -> dict[str, Path]:
    """The shipped files of one kind, by name. A name leaves out the number that orders a file."""
    paths = sorted((EXAMPLES / HOMES[kind][0]).glob("*.yaml"))
    return {path.stem.lstrip("0123456789-"): path for path in paths}


def names_of(*kinds: Kind) -> dict[str, Path]:
    """With the long ones, such as 6-vpa and races/vpa. The first kind gets a shared name."""
    names: dict[str, Path] = {}
    for kind in kinds:
        for name, path in shipped(kind).items():
            names.setdefault(name, path)
            names[path.relative_to(EXAMPLES).with_suffix("").as_posix()] = path
    return names


def find_file(source: str, *kinds: Kind) -> str:
    """The file to read. A user's own comes before an example of the same name."""
    path, names = Path(source), names_of(*kinds)
    if source in names:
        return source if _is_document(path) else str(names[source])
    looks_like_a_file = path.name != source or (path.suffix and path.stem not in names)
    if source == "-" or looks_like_a_file or path.exists():
        return source
    for kind, (_, command) in HOMES.items():
        if source in names_of(kind):
            raise BadInput(f"{quoted(source)} is a shipped {kind}, for `perfd {command}`")
    short = dict.fromkeys(name for kind in kinds for name in shipped(kind))
    noun = kinds[0] if len(kinds) == 1 else "example"
    raise BadInput(f"there is no such file, and it is an {no_such(noun, source, short)}")


def _is_document(path: Path) -> bool:
    """An agent's own program, or its folder, is often at hand under the same name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) != b"\x7fELF"


def describe_example(name: str, path: Path) -> Example:
    lines = path.read_text(encoding="utf-8").splitlines()
    title, *lesson = (line[2:] for line in takewhile(lambda line: line[:1] == "#", lines))
    return Example(name, path, title, " ".join(lesson).strip())


def examples() -> dict[str, Example]:
    """The scenarios, each of which sets designs side by side."""
    return {name: describe_example(name, path) for name, path in shipped("scenario").items()}

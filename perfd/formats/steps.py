"""What scenarios and guests have in common: a header, then lists of steps with `expect`."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from perfd.errors import BadInput
from perfd.formats.documents import naming_odd_spaces, parse_documents
from perfd.formats.located import Located, blaming, line_of
from perfd.model.machine.checking import Invalid, check
from perfd.model.machine.description import Strict

FORMAT_VERSION = 1


class Header(Strict):
    version: int = FORMAT_VERSION
    name: str | int | None = None
    description: str = ""
    machine: Any = None
    steps: Any = None


T = TypeVar("T")
S = TypeVar("S", bound=Strict)


def check_keys(data: dict[Any, Any], kind: type[S]) -> S:
    """All but its lists of steps, which are checked one at a time, where their lines are known."""
    shallow = {
        key: None if key in ("steps", "on_pmi", "host") else value for key, value in data.items()
    }
    return check(shallow, kind, "key")


class StepReader(ABC, Generic[T]):
    #: Words for messages: what is read, what a step names, and a sample of a step.
    noun: ClassVar[str]
    verb: ClassVar[str]
    sample: ClassVar[str]
    #: What may be written as a step by itself, with no arguments.
    bare: ClassVar[Container[str]]

    def __init__(self, source: str, line: int) -> None:
        self.source = source
        self.line = line

    @classmethod
    def parse(cls, source: str, text: str, **options: Any) -> list[T]:
        """Read all of a text, which messages call `source`. `options` are for the constructor."""

        def read_all(text: str) -> list[T]:
            found = [
                cls(source, line, **options).read(each)
                for line, document in parse_documents(source, text)
                for each in (document if isinstance(document, list) else [document])
            ]
            if not found:
                raise BadInput.at(source, 1, f"there is no {cls.noun} in this file")
            return found

        return naming_odd_spaces(read_all, text)

    @abstractmethod
    def read(self, data: Any) -> T: ...

    def blaming(self, data: Any, *where: object, label: str = "") -> AbstractContextManager[None]:
        return blaming(self.source, self.line, data, *where, label=label)

    def line_of(self, data: Any, *path: object) -> int:
        return line_of(data, path, self.line)

    def header(self, data: Any, kind: type[S]) -> S:
        with self.blaming(data):
            if not isinstance(data, dict):
                raise Invalid([], f"a {self.noun} is a map with `machine` and `steps`")
            if data.get("version", FORMAT_VERSION) != FORMAT_VERSION:
                raise Invalid(["version"], f"this perfd reads only version {FORMAT_VERSION}")
            return check_keys(data, kind)

    def name(self, header: Header) -> str:
        return Path(self.source).name if header.name is None else str(header.name)

    def steps(self, parent: Any, key: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Each step of `parent[key]` as a map, after its position, which starts with `prefix`."""
        if not isinstance(written := parent.get(key), list):
            problem = f"{key}: expected a list of steps"
            raise BadInput.at(self.source, self.line_of(parent, key), problem)
        for number, data in enumerate(written, start=1):
            if isinstance(data, str) and data in self.bare:
                data = Located({data: None}, self.line_of(parent, key))
            elif not isinstance(data, dict):
                problem = f"step {prefix}{number}: expected a step such as {self.sample}"
                raise BadInput.at(self.source, self.line_of(parent, key), problem)
            yield f"{prefix}{number}", data

    def action(self, step: dict[Any, Any]) -> tuple[str, Any]:
        """What a step does, and its arguments."""
        keys = [key for key in step if key != "expect"]
        if len(keys) != 1:
            found = ", ".join(map(repr, keys)) or "none"
            raise Invalid([], f"a step is one {self.verb} and an optional `expect`; found {found}")
        return str(keys[0]), {} if step[keys[0]] is None else step[keys[0]]

"""Files of JSON, JSON Lines or YAML: which one a file is, and the values in it.

Text copied from a web page is full of characters that look like a space, or like nothing. Most do
no harm, so one is named only if the file fails, and would not fail in that way without it.
"""

import gzip
import json
import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from perfd.errors import BadInput, quoted
from perfd.formats.located import Located, blaming
from perfd.formats.outputs import write_whole

# A byte-order mark turns up mid-file when files are concatenated.
_NOT_BLANK = re.compile(r"[^\s\ufeff]")
_BRACE_OR_STRING = re.compile(r'[{}]|"[^"\\]*(?:\\.[^"\\]*)*"')


def json_documents(source: str, text: str) -> Iterator[tuple[int, Any]]:
    """Values one after another, which covers both a JSON file and JSON Lines."""
    breaks = [match.start() for match in re.finditer("\n", text)]

    def line_at(offset: int) -> int:
        return bisect_left(breaks, offset) + 1

    def located(start: int, end: int) -> Any:
        """The decoder tells no positions, but it makes each object as its brace closes."""
        opened, closed = [], []
        for token in _BRACE_OR_STRING.finditer(text, start, end):
            if token[0] == "{":
                opened.append(line_at(token.start()))
            elif token[0] == "}":
                closed.append(opened.pop())
        lines = iter(closed)
        return json.loads(text[start:end], object_hook=lambda items: Located(items, next(lines)))

    decoder = json.JSONDecoder(object_pairs_hook=_unique)
    offset = 0
    while match := _NOT_BLANK.search(text, offset):
        line = line_at(match.start())
        try:
            value, offset = decoder.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            # A line that was cut short is only noticed at the start of the next.
            cut_short = error.lineno > line and error.colno == 1
            at = line_at(len(text[: error.pos].rstrip()) - 1) if cut_short else error.lineno
            raise BadInput.at(source, at, f"bad JSON: {error.msg}") from None
        except ValueError as error:
            raise BadInput.at(source, line, f"bad JSON: {error}") from None
        yield line, value if line_at(offset - 1) == line else located(match.start(), offset)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        [(twice, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(twice)} appears twice")
    return mapping


T = TypeVar("T")

_BLANK = "[\xa0\u1680\u2000-\u200a\u202f\u205f\u2800\u3000\u3164]"
_UNSEEN = "[\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]"


def naming_odd_spaces(load: Callable[[str], T], text: str) -> T:
    try:
        return load(text)
    except BadInput as error:
        problem = str(error)
    places = [match.start() for match in re.finditer(f"{_BLANK}|{_UNSEEN}", text)]

    def fails_alike_if_mended_from(cut: int) -> bool:
        try:
            load(text[:cut] + re.sub(_BLANK, " ", re.sub(_UNSEEN, "", text[cut:])))
        except BadInput as error:
            return str(error) == problem
        return False

    if places and not fails_alike_if_mended_from(0):
        at = places[bisect_left(places, True, lo=1, key=fails_alike_if_mended_from) - 1]
        name = f"{unicodedata.name(text[at]).lower()} (U+{ord(text[at]):04X})"
        line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
        remedy = "type a plain space instead" if re.match(_BLANK, text[at]) else "delete it"
        problem += f". The likely cause is an invisible {name} at line {line}, column {column}"
        problem += f"; {remedy}"
    raise BadInput(problem)


def load_document(source: str, text: str, what: str, interpret: Callable[[Any], T]) -> T:
    """What `interpret` makes of a file's one value. Its refusals get the line at fault."""

    def load(text: str) -> T:
        documents = parse_documents(source, text)
        if len(documents) != 1:
            raise BadInput.at(source, None, f"expected one {what}, found {len(documents)}")
        [(line, data)] = documents
        with blaming(source, line, data):
            return interpret(data)

    return naming_odd_spaces(load, text)


def parse_documents(source: str, text: str) -> list[tuple[int, Any]]:
    """Each (line, value) in a JSON Lines, JSON or YAML text. The name's suffix says which."""
    suffix = _suffix(source)
    is_json = suffix in (".json", ".jsonl", ".ndjson") or (
        suffix not in (".yaml", ".yml") and re.match(r'[\s\[]*\{\s*"', text)
    )
    try:
        if is_json:
            return list(json_documents(source, text))
        from perfd.formats.yaml_documents import yaml_documents  # It is slow to import.

        return list(yaml_documents(source, text))
    except RecursionError:
        raise BadInput.at(source, None, "it is nested too deeply, or contains itself") from None


def write_documents(path: str, documents: Sequence[Any]) -> None:
    """Write values so that `parse_documents` reads them back: the name's suffix picks the form."""
    suffix = _suffix(path)
    if suffix in (".yaml", ".yml"):
        from perfd.formats.yaml_documents import yaml_text

        text = yaml_text(json.loads(json.dumps(documents)))
    elif suffix == ".json":
        text = json.dumps(documents[0] if len(documents) == 1 else documents) + "\n"
    else:
        text = "".join(json.dumps(each) + "\n" for each in documents)
    data = text.encode()
    write_whole(path, [gzip.compress(data) if path.lower().endswith(".gz") else data])


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix

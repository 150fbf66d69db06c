"""Finding lscpu's rows and fields in its text or JSON, as saved or pasted from a terminal."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from perfd.errors import quoted
from perfd.formats.documents import naming_odd_spaces, parse_documents
from perfd.formats.located import line_of


class Fault(Exception):
    """Its arguments are a line's number, if there is one, and the problem."""


def whole_number(text: str, line: int, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise Fault(line, f"{what} should be a whole number, not {quoted(text)}")
    return int(text)


CACHE_COLUMN = re.compile(r"l\d[di]?(:l\d[di]?)*")
DECIMAL_COLUMNS = ("bogomips", "mhz", "maxmhz", "minmhz")
#: A shell's prompt, the upper line of a two-line one, or a Markdown fence.
PROMPT = re.compile(r"[$>\u276f\u279c]|#(\s|$)|(?<!\d)%|^\s*(```|[~┌╭])")
ANY_LANGUAGE = "`lscpu -p` works in any language"

_TOPOLOGY_COLUMNS = {"cpu", "core", "socket", "cluster", "node"}
_DEFAULT_COLUMNS = ["cpu", "core", "socket", "node", ""]
_DEFAULT_ROW = re.compile(r"\d+,\d*,[\d,]*")
_COLUMN_NAME = re.compile(r"[A-Za-z0-9:%_-]*")
# Colours, and the byte-order marks that end up mid-file when something is pasted above.
INVISIBLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\ufeff")
_PREAMBLE = "# The following is the parsable format"
_SUMMARY_LABELS = {"architecture", "cpu(s)", "on-line cpu(s) list", "thread(s) per core"}
# What a summary says in any language, after a colon of either width.
_UNTRANSLATED = re.compile(
    r"[:\uff1a]\s*(x86_64|i[3-6]86|aarch64|armv\w+|ppc\w*|s390x?|riscv\d+|loongarch64|mips\w*"
    r"|(32-bit, )?64-bit|(Little|Big) Endian|GenuineIntel|AuthenticAMD|HygonGenuine|0-\d+)$"
)


class Row(NamedTuple):
    line: int
    #: By lower-case column name. Empty where lscpu has no value.
    cells: dict[str, str]


class Field(NamedTuple):
    line: int
    #: In lower case, without its colon.
    label: str
    value: str


class Output(NamedTuple):
    rows: list[Row]
    fields: list[Field]


def make_field(line: int, label: str, value: str) -> Field:
    return Field(line, " ".join(label.lower().rstrip(": ").split()), value.strip())


def make_row(line: int, cells: dict[str, str]) -> Row:
    """Caches get a column each, whether or not lscpu joined them with colons."""
    split: dict[str, str] = {}
    for name, cell in cells.items():
        if CACHE_COLUMN.fullmatch(name):
            split.update(zip(name.split(":"), cell.split(":"), strict=False))
        else:
            split[name] = cell
    return Row(line, {name: "" if cell == "-" else cell for name, cell in split.items()})


def read_plain(text: str) -> Output | None:
    stripped = (INVISIBLE.sub("", line).strip() for line in text.split("\n"))
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line]
    fields = [make_field(number, *line.split(":", 1)) for number, line in lines if ":" in line]
    if not any(field.label in _SUMMARY_LABELS for field in fields):
        fields = []
    for index, (number, line) in enumerate(lines):
        if columns := _header(line):
            separator = "," if line.startswith("#") or "," in line else None
            return Output(_rows(number, columns, separator, lines[index + 1 :]), fields)
        if _DEFAULT_ROW.fullmatch(line):
            if line.split(",")[4:5] != [""]:
                raise Fault(number, "the header that names these columns is missing")
            # Only the default columns include an empty one, so they can be told without a header.
            caches = ["l1d", "l1i", "l2", "l3", "l4"][: line.count(",") - 4]
            return Output(_rows(number, _DEFAULT_COLUMNS + caches, ",", lines[index:]), fields)
    if _PREAMBLE in text:
        raise Fault(
            lines[-1][0], "no header such as `# CPU,Core,Socket` is found; is it cut short?"
        )
    if not fields and len({m[1] for _, line in lines if (m := _UNTRANSLATED.search(line))}) > 1:
        raise Fault(lines[0][0], f"this summary is not in English. {ANY_LANGUAGE}")
    return Output([], fields) if fields else None


def _header(line: str) -> list[str] | None:
    if line.startswith("#") or "," in line:
        names = [name.strip() for name in line.removeprefix("#").split(",")]
    else:
        names = line.split()
        if not all(name.isupper() or CACHE_COLUMN.fullmatch(name.lower()) for name in names):
            return None
    columns = [name.lower() for name in names]
    plausible = all(map(_COLUMN_NAME.fullmatch, names)) and _TOPOLOGY_COLUMNS & set(columns)
    return columns if plausible else None


def _rows(
    header_line: int, columns: list[str], separator: str | None, lines: list[tuple[int, str]]
) -> list[Row]:
    body: list[tuple[int, list[str]]] = []
    ended = False
    for number, line in lines:
        if _header(line):
            raise Fault(number, "a second table starts here; keep only one")
        if PROMPT.search(line) or re.match(r"(Architecture|CPU\(s\)):", line):
            ended = True
        elif not ended or re.fullmatch(r"\d[\d,]*|\d+\s+[\d-]+\s.*", line):
            cells = [cell.strip() for cell in line.split(separator)]
            body.append((number, _rejoined(cells, columns, separator)))
    if not body:
        raise Fault(header_line, "no CPU follows this header; is the output cut short?")
    earlier_widths = {len(cells) for _, cells in body[:-1]}
    for number, cells in body:
        # A CPU can lack a cache that others have, but a last row that alone is short was cut.
        lacks_caches = (
            separator is not None
            and all(CACHE_COLUMN.fullmatch(name) for name in columns[len(cells) :])
            and (len(cells) in earlier_widths or not any(cells[1:]))
        )
        if len(cells) > len(columns) or (len(cells) < len(columns) and not lacks_caches):
            shown = quoted((separator or " ").join(cells))
            hint = "; is the output cut short?" if len(cells) < len(columns) else ""
            raise Fault(
                number, f"expected {len(columns)} columns, found {len(cells)} in {shown}{hint}"
            )
    return [make_row(number, dict(zip(columns, cells, strict=False))) for number, cells in body]


def _rejoined(cells: list[str], columns: list[str], separator: str | None) -> list[str]:
    """lscpu quotes nothing, so a decimal comma or a model's name splits its cell."""
    for index, name in enumerate(columns):
        if len(cells) <= len(columns):
            break
        end = index + 1
        if name == "modelname" and separator is None:
            end += len(cells) - len(columns)
        elif name == "modelname":
            while end < len(cells) and re.match(r"[a-z]+ [a-z]", cells[end]):
                end += 1
        elif name in DECIMAL_COLUMNS and separator is not None:
            end += bool(re.fullmatch(r"\d+,\d{2,}", ",".join(cells[index : index + 2])))
        cells[index:end] = [(separator or " ").join(cells[index:end])]
    return cells


_START = re.compile(r'^[ \t\ufeff]*(\{)\s*"(lscpu|cpus)"\s*:', re.MULTILINE)
# Some versions print numbers as they would in a table, which is not JSON.
_DECIMAL_COMMA = re.compile(rf'("(?:{"|".join(DECIMAL_COLUMNS)})": *\d+),(?=\d)')
_BARE_DASH = re.compile(r'(?<=": )-(?=\s*[,}])')


def read_json(source: str, text: str) -> Output | None:
    start = _START.search(text)
    # A description can start with "cpus" too, but lscpu calls a package a socket.
    if start is None or '"package"' in text:
        return None
    lines = text[start.start(1) :].rstrip().split("\n")
    while len(lines) > 1 and PROMPT.search(lines[-1]) and '"' not in lines[-1]:
        lines.pop()
    body = "\n" * text.count("\n", 0, start.start()) + "\n".join(lines)
    body = _BARE_DASH.sub("null", _DECIMAL_COMMA.sub(r"\1.", body))
    (line, document), *others = naming_odd_spaces(partial(parse_documents, source), body)
    if others:
        raise Fault(others[0][0], "a second output starts here; keep only one")
    if not isinstance(document, dict) or list(document) != [start[2]]:
        return None
    if start[2] == "lscpu":
        return Output([], list(_fields(document["lscpu"], line)))
    rows = [
        make_row(at, {str(name).lower(): _cell(value) for name, value in entry.items()})
        for at, entry in _entries(document["cpus"], line)
    ]
    return Output(rows, [])


def _entries(entries: object, line: int) -> Iterator[tuple[int, dict[Any, Any]]]:
    if not (isinstance(entries, list) and entries and all(isinstance(e, dict) for e in entries)):
        raise Fault(line, "expected a list of one or more objects")
    for entry in entries:
        yield line_of(entry, [], line), entry


def _fields(entries: object, line: int) -> Iterator[Field]:
    for at, entry in _entries(entries, line):
        yield make_field(at, _cell(entry.get("field")), _cell(entry.get("data")))
        if entry.get("children"):
            yield from _fields(entry["children"], at)


def _cell(value: object) -> str:
    return "" if value is None else str(value)

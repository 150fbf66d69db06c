"""The file of rows, in CSV or JSON Lines.

It is only appended to, or replaced whole, so a kill cannot spoil it. Reading forgives a
half-written last line, and no other damage.
"""

import csv
import fcntl
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import StringIO
from pathlib import Path
from typing import Any

import msgspec

from perfd.errors import BadInput, quoted
from perfd.formats.outputs import naming, write_whole
from perfd.formats.text import whole_text
from perfd.studies.sweep.points import FORMAT, FORMAT_VERSION, KEY_PATTERN, Row

_COLUMNS = Row.__struct_fields__
_FREE_TEXT = ("machine", "agent", "scenario", "detail")
_CHARTED = (
    *("cpus", "interval_ns", "span_ns", "disturbances"),
    *("taken_ns", "sweep_ns", "counters", "counted_ppm"),
)
_NOT_OURS = "this is not a sweep's file; name another with --out"
# What a spreadsheet would take for a formula, a number, a date or a truth value, and the mark
# itself, so that removing one mark always gives the text back.
_NEEDS_MARK = re.compile(r"['\t\r\n]|\s*[=+\-@]|[\d\s.,:/%$(][\d\s.,:/%)e+-]*$|(true|false)$", re.I)


def _csv_line(cells: Iterable[object]) -> str:
    line = StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()


class Csv:
    header = _csv_line(_COLUMNS)

    def line(self, row: Row) -> str:
        return _csv_line(
            f"'{cell}" if isinstance(cell, str) and _NEEDS_MARK.match(cell) else cell
            for cell in msgspec.structs.astuple(row)
        )

    def rows(self, source: str, text: str) -> Iterator[Row]:
        text = self._whole(text)
        header_line, separator, names = _find_header(source, text)
        missing = [name for name in _COLUMNS if name not in names]
        reader = csv.reader(StringIO(text, newline=""), delimiter=separator)
        try:
            for cells in reader:
                line, joined = reader.line_num, " ".join(cells)
                # Sorting a sheet can put rows above the header, where the titles are.
                is_title = line <= header_line and not re.search(KEY_PATTERN, joined, re.I)
                if is_title or not joined.strip():
                    continue
                row = _checked(source, line, _named_cells(source, line, names, cells))
                # A later version's columns may differ, so a row gets to say that first.
                if missing:
                    break
                yield row
        except csv.Error as error:
            raise BadInput.at(source, reader.line_num, f"bad CSV: {error}") from None
        if missing:
            raise BadInput.at(source, header_line, f"the column {missing[0]} is missing")

    def _whole(self, text: str) -> str:
        """A cell may hold a line break, so a torn row is found from where it starts."""
        start = text.rfind(f"\r\n{FORMAT},") + 2
        if not text.startswith(self.header) or text.endswith("\r\n"):
            return text
        if start > 1 and not re.search(KEY_PATTERN, text[start:]):
            return text[:start]
        whole, ending, last = text.rpartition("\r\n")
        return whole + ending if FORMAT.startswith(last) else text


def _find_header(source: str, text: str) -> tuple[int, str, list[str]]:
    """Its line, separator and names. A `sep=` line or a title may come before it."""
    for number, line in enumerate(StringIO(text, newline=""), start=1):
        separator = max(",;\t|", key=line.count)
        cells = (cell.strip().strip('"').strip() for cell in line.split(separator))
        names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
        if {"format", "version", "key"} <= set(names):
            if twice := next((name for name in _COLUMNS if names.count(name) > 1), None):
                raise BadInput.at(source, number, f"the column {twice} appears twice")
            return number, separator, names
    raise BadInput.at(source, None, _NOT_OURS)


def _named_cells(source: str, line: int, names: list[str], cells: list[str]) -> dict[str, str]:
    if len(cells) < len(names) or any(cells[len(names) :]):
        raise BadInput.at(source, line, f"expected {len(names)} cells, found {len(cells)}")
    data = {
        name: (cell if name in _FREE_TEXT else cell.strip()).removeprefix("'")
        for name, cell in zip(names, cells, strict=False)
        if cell.strip()
    }
    if rounded := next((name for name in data if _is_rounded(name, data[name])), None):
        problem = f"{rounded} was rounded to {data[rounded]}; delete the row to redo it"
        raise BadInput.at(source, line, problem)
    return data


class JsonLines:
    header = ""
    _OPENING = f'{{"format":"{FORMAT}"'

    def line(self, row: Row) -> str:
        return msgspec.json.encode(row).decode() + "\n"

    def rows(self, source: str, text: str) -> Iterator[Row]:
        lines = re.split(r"\r\n?|\n", text)
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            try:
                data = json.loads(line.lstrip("\ufeff"))
            except (ValueError, RecursionError):
                if number == len(lines) and self._OPENING.startswith(line[: len(self._OPENING)]):
                    return
                problem = "this line is not a whole row" if FORMAT in text else _NOT_OURS
                raise BadInput.at(source, number, problem) from None
            yield _checked(source, number, data)


def _is_rounded(column: str, cell: str) -> bool:
    """Such as 1.23E+11, which msgspec would take for an integer."""
    is_figure = Row.__annotations__.get(column) == int | None
    return is_figure and re.fullmatch(r"[\d.,]+e\+?\d+|\d{1,3}\.000", cell, re.I) is not None


def _checked(source: str, line: int, data: Any) -> Row:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise BadInput.at(source, line, "this is not a sweep's row; remove it, or change --out")
    if str(data.get("version")) != str(FORMAT_VERSION):
        found = quoted(str(data.get("version")))
        raise BadInput.at(source, line, f"its version is {found}; perfd reads {FORMAT_VERSION}")
    try:
        row = msgspec.convert(data, Row, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput.at(source, line, f"this row has been changed: {error}") from None
    if (row.kind, row.status) == ("compare", "ok"):
        for name in _CHARTED:
            if getattr(row, name) is None:
                raise BadInput.at(source, line, f"{name} is empty; delete the row to redo it")
    return row


BY_SUFFIX: dict[str, Csv | JsonLines] = {
    ".csv": Csv(),
    ".jsonl": JsonLines(),
    ".ndjson": JsonLines(),
}


class Store:
    def __init__(self, name: str) -> None:
        self.name = name
        suffix = Path(name).suffix.lower()
        if suffix not in BY_SUFFIX:
            raise BadInput.at(name, None, "the name must end in .csv or .jsonl")
        self._format = BY_SUFFIX[suffix]
        self._path = Path(name)
        self._locks: ExitStack | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other sweeps out. The lock is on the file itself, so all of its names share it."""
        with ExitStack() as self._locks:
            try:
                with naming(self.name):
                    while not self._lock_current_file():
                        pass
                yield
            finally:
                self._locks = None

    def _lock_current_file(self) -> bool:
        """False if another sweep replaced the file between its opening and its locking."""
        with self._path.open("ab") as file:
            self._lock(file.fileno())
            return os.path.samestat(os.fstat(file.fileno()), self._path.stat())

    def _lock(self, descriptor: int) -> None:
        if self._locks is None:
            return
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            problem = "it is in use by another sweep; wait for that one, or change --out"
            raise BadInput.at(self.name, None, problem) from None
        self._locks.callback(os.close, os.dup(descriptor))

    def read(self) -> list[Row]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            text = whole_text(self.name, file, is_appended_to=True)
        return list(self._format.rows(self.name, text)) if text.strip() else []

    def append(self, row: Row) -> None:
        with naming(self.name), self._path.open("ab") as file:
            file.write(self._format.line(row).encode())

    def replace(self, rows: Iterable[Row]) -> None:
        text = self._format.header + "".join(map(self._format.line, rows))
        write_whole(self.name, [text.encode()], on_draft=self._lock)

"""Tables and lines for a terminal. Nothing that a user wrote is taken for markup or control."""

import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from io import TextIOWrapper

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

_PIPE_WIDTH = 200
_PROSE_WIDTH = 80
_GAP = 2
# Python calls these unprintable, but emoji and several scripts are spelt with them.
_JOINERS = "\u200c\u200d"


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in _JOINERS else repr(char)[1:-1] for char in text
    )


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def say(text: str, style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(Text(printable(text), style), soft_wrap=True)


def _room(*, stderr: bool) -> int:
    """Standard error that goes to a log keeps each message on one line, to be searched."""
    if (sys.stderr if stderr else sys.stdout).isatty() or "COLUMNS" in os.environ:
        return Console(stderr=stderr).width
    return sys.maxsize if stderr else _PROSE_WIDTH


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def lines_of(text: str, *, stderr: bool = False, mark: str = "") -> list[str]:
    """Wrapped between words. The lines hang from `mark`, as in a list."""
    room = _room(stderr=stderr)
    width = room if stderr else min(room, _PROSE_WIDTH)
    return _wrapped(mark + printable(" ".join(text.split())), width, " " * len(mark))


def paragraph(text: str, style: str = "", *, stderr: bool = False, mark: str = "") -> None:
    for line in lines_of(text, stderr=stderr, mark=mark):
        say(line, style, stderr=stderr)


def show_caveats(caveats: Iterable[str], *, stderr: bool = False) -> None:
    for caveat in caveats:
        paragraph(caveat, "yellow", stderr=stderr, mark="! ")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Columns of numbers are set to the right, with thousands marked."""
    rows = list(rows)
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        kinds = {type(row[index]) for row in rows} - {type(None)}
        numeric = not kinds or any(issubclass(kind, int | float) for kind in kinds)
        result.add_column(
            Text(printable(heading)),
            justify="right" if numeric else "left",
            overflow="fold",
            no_wrap=numeric,
        )
    for row in rows:
        result.add_row(*(Text(cell_text(value)) for value in row))
    return result


def show_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    stderr: bool = False,
    wide: bool = False,
) -> None:
    """In a pipe, a `wide` one keeps each row on a line, to be searched."""
    console(stderr=stderr).print(Group(*_fitted(headings, list(rows), stderr, wide)))


def table_height(headings: Sequence[str], rows: Sequence[Sequence[object]], *, stderr: bool) -> int:
    return len(console(stderr=stderr).render_lines(Group(*_fitted(headings, rows, stderr, False))))


def _fitted(
    headings: Sequence[str], rows: Sequence[Sequence[object]], stderr: bool, wide: bool
) -> Iterator[Table | Text]:
    """A table that breaks no word: text wraps, and columns with no room go in a further table."""
    room = min(sys.maxsize if wide else _room(stderr=stderr), console(stderr=stderr).width)
    least, most = [], []
    for index, heading in enumerate(headings):
        cells = [printable(heading), *(cell_text(row[index]) for row in rows)]
        most.append(max(map(cell_len, cells)))
        longest_word = max((cell_len(word) for cell in cells for word in cell.split()), default=1)
        is_text = all(isinstance(row[index], str) for row in rows)
        least.append(min(most[-1], room // 3) if is_text else longest_word)

    parts = [[0]]
    for index in range(1, len(headings)):
        if sum(least[each] + _GAP for each in parts[-1]) + least[index] > room:
            parts.append([0])
        parts[-1].append(index)
    for part in parts:
        fitted = table([headings[i] for i in part], ([row[i] for i in part] for row in rows))
        spare = room + _GAP - sum(least[index] + _GAP for index in part)
        # Text gets the spare room before the headings of numbers do.
        for column, index in sorted(
            zip(fitted.columns, part, strict=True), key=lambda pair: pair[0].no_wrap
        ):
            column.width = least[index] + max(0, min(spare, most[index] - least[index]))
            column.no_wrap = False
            spare -= column.width - least[index]
        if part is not parts[0]:
            yield Text()
        yield fitted


def cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() or abs(value) >= 100 else f"{value:,.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))

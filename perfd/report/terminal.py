"""Documents and lines on a terminal. Nothing that a user wrote is taken for markup or control."""

import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from io import TextIOWrapper

import rich.table
import rich.text
from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType

from perfd.report.document import Block, Document, Table, Text

#: What an answer has, without `--verbose`: in all, in a table, and in a paragraph.
LINES_MAX, _ROWS_MAX, _LENGTH_MAX = 25, 8, 480
_PIPE_WIDTH = 200
_PROSE_WIDTH = 80
_GAP = 2
_STYLES = {
    "heading": "bold",
    "good": "bold green",
    "bad": "bold red",
    "doubt": "bold yellow",
    "caveat": "yellow",
}
_MARKS = {"caveat": "! ", "item": "- "}
# Python calls these unprintable, but emoji and several scripts are spelt with them.
_JOINERS = "\u200c\u200d"


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in _JOINERS else repr(char)[1:-1] for char in text
    )


def cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() or abs(value) >= 100 else f"{value:,.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def say(text: str, style: str = "", *, stderr: bool = False) -> None:
    """Print one line, which is never wrapped."""
    console(stderr=stderr).print(rich.text.Text(printable(text), style), soft_wrap=True)


def show(*blocks: Block, stderr: bool = False, wide: bool = False) -> None:
    """Print blocks. In a pipe, a `wide` table keeps each row on a line, to be searched."""
    out = console(stderr=stderr)
    for before, block in zip([None, *blocks], blocks, strict=False):
        out.print(Group(*_laid_out(block, before, stderr, wide)), crop=False)


def paragraph(text: str) -> None:
    show(Text(text))


def show_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, wide: bool = False
) -> None:
    show(Table("", headings, list(rows)), wide=wide)


def show_answer(document: Document, *, verbose: bool, stderr: bool = False) -> None:
    """Print all of a document, or without `verbose` as much of its lead as fits in `LINES_MAX`."""
    blocks = [*document.lead, *document.detail]
    if not verbose:
        # Kept back: a gap, the hint, and a line for a failure that is repeated on standard error.
        whole, blocks, room = blocks, [], LINES_MAX - 3
        for block in map(_shortened, document.lead):
            lines = _laid_out(block, blocks[-1] if blocks else None, stderr, False)
            if (room := room - len(console(stderr=stderr).render_lines(Group(*lines)))) < 0:
                break
            blocks.append(block)
        if blocks != whole:
            blocks.append(Text("--verbose has the rest."))
    show(*blocks, stderr=stderr)


def _shortened(block: Block) -> Block:
    if isinstance(block, Table):
        return block.cut(_ROWS_MAX)
    if len(block.text) <= _LENGTH_MAX:
        return block
    return block._replace(text=textwrap.shorten(block.text, _LENGTH_MAX, placeholder=" …"))


def _laid_out(
    block: Block, before: Block | None, stderr: bool, wide: bool
) -> Iterator[RenderableType]:
    # Standard error that goes to a log keeps each message on one line, to be searched.
    room = sys.maxsize if stderr else _PROSE_WIDTH
    if (sys.stderr if stderr else sys.stdout).isatty() or "COLUMNS" in os.environ:
        room = Console(stderr=stderr).width
    text = Text(block.title, "heading") if isinstance(block, Table) else block
    if before is not None and (text.tone == "heading" or isinstance(before, Table)):
        yield ""
    mark = _MARKS.get(text.tone, "")
    for line in textwrap.wrap(
        mark + printable(" ".join(text.text.split())),
        room if stderr else min(room, _PROSE_WIDTH),
        subsequent_indent=" " * len(mark),
        break_long_words=False,
        break_on_hyphens=False,
    ):
        yield rich.text.Text(line, _STYLES.get(text.tone, ""), overflow="ignore")
    if isinstance(block, Table):
        width = console(stderr=stderr).width
        yield from _fitted(block.headings, block.rows, width if wide else min(room, width))


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> rich.table.Table:
    """Columns of numbers are set to the right, with thousands marked."""
    result = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for index, heading in enumerate(headings):
        kinds = {type(row[index]) for row in rows} - {type(None)}
        numeric = not kinds or any(issubclass(kind, int | float) for kind in kinds)
        result.add_column(
            rich.text.Text(printable(heading)),
            justify="right" if numeric else "left",
            overflow="fold",
        )
    for row in rows:
        result.add_row(*(rich.text.Text(cell_text(value)) for value in row))
    return result


def _fitted(
    headings: Sequence[str], rows: Sequence[Sequence[object]], room: int
) -> Iterator[RenderableType]:
    """A table that breaks no word: text wraps, and columns with no room go in a further table."""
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
        fitted = table([headings[i] for i in part], [[row[i] for i in part] for row in rows])
        spare = room + _GAP - sum(least[index] + _GAP for index in part)
        # Text gets the spare room before the headings of numbers do.
        columns = zip(fitted.columns, part, strict=True)
        for column, index in sorted(columns, key=lambda pair: pair[0].justify == "right"):
            column.width = least[index] + max(0, min(spare, most[index] - least[index]))
            spare -= column.width - least[index]
        if part is not parts[0]:
            yield ""
        yield fitted

"""A document on a terminal."""

import textwrap
from collections.abc import Sequence

from perfd.report.document import Block, Document, Table, Text
from perfd.report.terminal import lines_of, paragraph, say, show_table, table_height

LINES_MAX = 25
_LENGTH_MAX = 480
_STYLES = {
    "heading": "bold",
    "good": "bold green",
    "bad": "bold red",
    "doubt": "bold yellow",
    "caveat": "yellow",
}
_MARKS = {"caveat": "! ", "item": "- "}
_ROWS_MAX = 8


def show(document: Document, *, verbose: bool = False, stderr: bool = False) -> None:
    """Without `verbose`, only as much of its lead as fits in `LINES_MAX`."""
    blocks = [*document.lead, *document.detail]
    if not verbose:
        # One line is for the hint, and one for a failure that is repeated on standard error.
        whole, blocks, room = blocks, [], LINES_MAX - 2
        for block in map(_shortened, document.lead):
            if (room := room - _height(block, stderr)) < 0:
                break
            blocks.append(block)
        if blocks != whole:
            blocks.append(Text("--verbose has the rest."))
    show_blocks(blocks, stderr=stderr)


def show_blocks(blocks: Sequence[Block], *, stderr: bool = False) -> None:
    for before, block in zip([None, *blocks], blocks, strict=False):
        is_section = isinstance(block, Table) or block.tone == "heading"
        if before is not None and (is_section or isinstance(before, Table)):
            say("", stderr=stderr)
        if isinstance(block, Table):
            paragraph(block.title, "bold", stderr=stderr)
            show_table(block.headings, block.rows, stderr=stderr)
        else:
            style, mark = _STYLES.get(block.tone, ""), _MARKS.get(block.tone, "")
            paragraph(block.text, style, stderr=stderr, mark=mark)


def _shortened(block: Block) -> Block:
    if isinstance(block, Table):
        return block.cut(_ROWS_MAX)
    if len(block.text) <= _LENGTH_MAX:
        return block
    return block._replace(text=textwrap.shorten(block.text, _LENGTH_MAX, placeholder=" …"))


def _height(block: Block, stderr: bool) -> int:
    if isinstance(block, Table):
        title_and_gaps = len(lines_of(block.title, stderr=stderr)) + 2
        return title_and_gaps + table_height(block.headings, block.rows, stderr=stderr)
    mark = _MARKS.get(block.tone, "")
    return len(lines_of(block.text, stderr=stderr, mark=mark)) + (block.tone == "heading")

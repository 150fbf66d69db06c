"""A document as a pull request's comment. Nothing that a user wrote is taken for markup."""

import re

from perfd.report.document import Block, Document, Table
from perfd.report.terminal import cell_text, printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!#]")
# A backslash does not stop GitHub from making mentions, references, links and emoji of these.
_LIVE = re.compile(r"@|#|:(?=\S)|(?<=www)(?=\.)|(?<=\bGH)(?=-\d)", re.IGNORECASE)
_ZERO_WIDTH_SPACE = "&#8203;"
# A comment's length is limited.
_BLOCKS_MAX, _ROWS_MAX, _CELL_LENGTH_MAX, _TEXT_LENGTH_MAX = 50, 30, 160, 800
_MARKS = {"heading": "#### ", "caveat": "> ", "item": "- "}


def as_markdown(document: Document) -> str:
    blocks = [*document.lead, *document.detail]
    more = ["--json has the rest."] * (len(blocks) > _BLOCKS_MAX)
    title = f"### {_escaped(document.title)}"
    return "\n\n".join([title, *map(_block, blocks[:_BLOCKS_MAX]), *more])


def _block(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block.cut(_ROWS_MAX))
    if block.tone in ("good", "bad", "doubt"):
        verdict, stop, rest = _escaped(block.text).partition(".")
        return f"**{verdict}{stop}**{rest}"
    return _MARKS.get(block.tone, "") + _escaped(block.text)


def _table(table: Table) -> str:
    """Columns of numbers are set to the right."""
    rules = [
        "--:" if any(isinstance(row[index], int | float) for row in table.rows) else "---"
        for index in range(len(table.headings))
    ]
    head, *body = (
        [_escaped(cell_text(cell), _CELL_LENGTH_MAX) for cell in row]
        for row in (table.headings, *table.rows)
    )
    lines = (f"| {' | '.join(cells)} |" for cells in (head, rules, *body))
    return "\n".join([f"#### {_escaped(table.title)}", "", *lines])


def _escaped(text: str, length_max: int = _TEXT_LENGTH_MAX) -> str:
    text = text if len(text) <= length_max else text[: length_max - 1] + "…"
    text = _MARKUP.sub(r"\\\g<0>", printable(text))
    return _LIVE.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)

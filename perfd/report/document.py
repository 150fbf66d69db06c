"""What an answer says, as plain data. It is built once, and rendered as text, Markdown or HTML.

Every string may hold a user's text.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from perfd_client.shapes import CpuInfo, LedgerView

Tone = Literal["plain", "heading", "good", "bad", "doubt", "caveat", "item"]


class Text(NamedTuple):
    """A paragraph."""

    text: str
    tone: Tone = "plain"


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""

    def cut(self, rows_max: int) -> "Table":
        if len(self.rows) <= rows_max:
            return self
        title = f"{self.title} (the first {rows_max} rows of {len(self.rows):,})"
        return self._replace(title=title, rows=self.rows[:rows_max])


Block = Text | Table


@dataclass(frozen=True)
class Panel:
    """A ledger to draw: of one scenario, policy or phase."""

    name: str
    cpus: Sequence[CpuInfo]
    ledger: LedgerView
    #: Further estimated times, by label, such as a sweep's length.
    times_ns: Mapping[str, float] = field(default_factory=dict)
    #: Failed expectations, or data given up.
    warnings: Sequence[str] = ()


class Document(NamedTuple):
    title: str
    #: The answer, most important first. A terminal shows as much as fits on a screen.
    lead: Sequence[Block]
    #: What `--verbose` adds.
    detail: Sequence[Block] = ()
    #: A page draws these, and marks the isolated CPUs.
    panels: Sequence[Panel] = ()
    isolated: Sequence[int] = ()


def paragraphs(sentences: Iterable[str], tone: Tone = "plain") -> list[Block]:
    return [Text(sentence, tone) for sentence in dict.fromkeys(sentences)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(passed: Sequence[bool]) -> Text:
    failed = passed.count(False)
    return Text(f"{len(passed) - failed:,} passed, {failed:,} failed", "bad" if failed else "good")

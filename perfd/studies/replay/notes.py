"""What a replay skipped or assumed, in bounded space."""

from dataclasses import dataclass

REASONS_MAX = 100


@dataclass
class Note:
    reason: str
    count: int
    first_line: int


class Notes:
    def __init__(self) -> None:
        #: The line that is being replayed.
        self.line = 0
        self.skipped: dict[str, Note] = {}
        self.assumed: dict[str, Note] = {}

    def skip(self, reason: str) -> None:
        self._count(self.skipped, reason)

    def assume(self, reason: str) -> None:
        self._count(self.assumed, reason)

    def _count(self, notes: dict[str, Note], reason: str) -> None:
        if reason not in notes:
            if len(notes) >= REASONS_MAX:
                reason = "Others, too varied to list."
            notes.setdefault(reason, Note(reason, 0, self.line))
        notes[reason].count += 1

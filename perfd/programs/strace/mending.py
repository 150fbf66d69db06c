"""Finding strace's lines among a program's own output, and joining those that were broken."""

import re
from collections.abc import Collection

PIECES_MAX = 256
_JOINED_LENGTH_MAX = 128 * 1024

#: Its groups are the pid, the time's two parts, the call, its descriptor, a resumed call, a notice.
LINE = re.compile(
    r"""[\s>]*+                                             # quoted in a mail
    (?:(?:\[pid\ ++)?(\d{1,7}+)(?:<[^>]*+>)?\]?\s++)?       # -f, -Y
    (?:(\d\d:\d\d:\d\d|\d{1,12}+)(?:[.,](\d++))?\s++        # -t, -tt, -ttt, -r
       (?:\(\+[\s\d.,]++\)\s++)?)?                          # -r beside another
    (?:\[[\ 0-9a-f?]++\]\ )*                               # -n, -i
    (?:(\w++)\((?=(\d{1,9}+(?!x))?) | <\.\.\.\ (\w++)\ resumed>\ ?
       | (\+\+\+|---)\ (?=SIG|exited|killed|superseded|stopped))""",
    re.VERBOSE | re.ASCII,
)
# Stricter than `LINE`, since the program's text may end in a number.
_PREFIX = re.compile(
    r"""(\[pid\ +\d{1,7}(?:<[^>]*>)?\]\ |(?<=:\ )\d{1,7}\ +(?=\d{10}\.|\d\d:))?
    ((?:\d\d:\d\d:\d\d|\d{10})(?:[.,]\d+)?\ (?:\(\+[\s\d.,]+\)\ )?|\ +\d{1,6}\.\d{6,9}\ )?
    (?:\[[\ 0-9a-f?]+\]\ )*$""",
    re.VERBOSE | re.ASCII,
)
_PREFIX_LENGTH_MAX = 120
_OWN_PREFIX = re.compile(r"\[pid |\d\d:\d\d:\d\d|\d{10}")
_ENDING = re.compile(r"\)\s*+=\s*+(?:[?\d]|-\d++\s*+E\w++\s*+\()|(?:\.\.\.>|---|\+\+\+)\s*+$")
_MARGIN = re.compile(r"[> \t]*")


class Mender:
    """`names` are the calls that are looked for in the middle of a line."""

    def __init__(self, names: Collection[str]) -> None:
        calls = "|".join(map(re.escape, names))
        self._starts = re.compile(
            rf"""perf_event_open\( | <\.\.\.\ \w+\ resumed> | \+\+\+\ (?:exited|killed) | ---\ SIG
            | (?<!\bp)(?<!vm_)(?:{calls})\((?=[\d{{")]|AT_|PR_|child_|\ <unfinished)""",
            re.VERBOSE,
        )
        #: A line whose end is still to come.
        self.held = ""
        self._pieces = 0
        #: The length of the latest piece, and of the longest that a line was broken after.
        self._last = self._width = 0

    def find(self, stray: str, piece: str, in_doubt: bool) -> str | None:
        """A call that starts within `piece`, or within the `stray` line before it, if any."""
        stray = stray[-_PREFIX_LENGTH_MAX:]
        joined = [stray + piece, f"{stray} {piece}"] if stray else []
        if _OWN_PREFIX.search(stray) and (line := next(filter(LINE.match, joined), None)):
            return line
        if not in_doubt:
            return None
        return next(filter(None, map(self._after_other_text, [piece, *joined])), None)

    def _after_other_text(self, line: str) -> str | None:
        """strace's part of a line that something else began. A call in a string is not one."""
        starts = [found.start() for found in self._starts.finditer(line)]
        for start in reversed(starts[-PIECES_MAX:]):
            call = line[start:]
            if call.replace("\\\\", "").replace('\\"', "").count('"') % 2 == 0:
                prefix = _PREFIX.search(line, max(0, start - _PREFIX_LENGTH_MAX), start)
                assert prefix is not None
                return prefix[0] + call
        return None

    def hold(self, line: str, piece: str) -> bool:
        """Keep a line that may go on. `piece` is the last part of it that was read."""
        # A terminal may have cut the result in two.
        fills_row = len(piece) == self._width + 1 and piece[-2:-1].isdigit()
        is_over = _ENDING.search(line) and not fills_row
        if is_over or self._pieces >= PIECES_MAX or len(line) > _JOINED_LENGTH_MAX:
            self._pieces = 0
            return False
        self.held, self._last = line.rstrip("\n"), len(piece.rstrip("\n"))
        return True

    def join(self, piece: str) -> str:
        """A terminal breaks every row at its width. A mail breaks sooner, and takes a space."""
        line, self.held = self.held, ""
        self._pieces += 1
        self._width = max(self._width, self._last)
        margin = _MARGIN.match(line)
        assert margin is not None
        return line + ("" if self._last == self._width else " ") + piece.removeprefix(margin[0])

    def release(self) -> str:
        line, self.held, self._pieces = self.held, "", 0
        return line

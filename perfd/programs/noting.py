"""What a front end assumed, refused or could not see of a program, in bounded space."""

import signal
from collections import Counter
from collections.abc import Iterator

from perfd.notes import Note
from perfd.programs.abi import BPF_LISTING

#: Of each code, so that a flood of one kind hides no other.
TEXTS_MAX = 100
#: Dying of one of these is the usual end of an agent.
STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

NOT_WRITTEN = (
    "It would write to the machine's files ({}), and what that costs is not modelled. Run it with"
    " that part turned off."
)


class Notes:
    def __init__(self) -> None:
        #: The line that is being replayed, and its file if there are several.
        self.line = 0
        self.source: str | None = None
        self._counts: Counter[tuple[str, str]] = Counter()
        self._firsts: dict[tuple[str, str], tuple[str | None, int]] = {}
        self._texts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Note]:
        for (code, text), (source, line) in self._firsts.items():
            if (count := self._counts[code, text]) > 0:
                yield Note(code, f"{text} First in {source}." if source else text, count, line)

    def add(self, code: str, text: str, count: int = 1) -> None:
        """A negative count takes some back."""
        if (code, text) not in self._firsts:
            self._texts[code] += 1
            if self._texts[code] > TEXTS_MAX:
                text = "Others, too varied to list."
            self._firsts.setdefault((code, text), (self.source, self.line))
        self._counts[code, text] += count

    def of_bpf(self, command: int | None = None) -> None:
        """Any use but listing counts: a program that gets no map never tries to load."""
        if command in BPF_LISTING.values():
            self.add("not_served", "It listed BPF objects, which disturbs no CPU.")
        else:
            self.add(
                "bpf",
                "It uses BPF, which perfd does not run, so what that costs was not seen. Run it"
                " with its BPF part turned off.",
            )

    def of_ending(self, status: int, *, used_perf: bool) -> None:
        """`status` is a process's exit code, or minus the signal that killed it."""
        as_a_shell = 128 - status if status < 0 else status
        is_killed = status < 0 and -status != signal.SIGPIPE
        if status and as_a_shell - 128 not in STOPPING and (is_killed or used_perf):
            self.add(
                "crashed",
                f"A process of it failed with status {as_a_shell}, so it may not have done all of"
                " its work. Mend that, or if it was being stopped, stop it with SIGTERM.",
            )

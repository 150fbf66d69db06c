"""What an answer assumed, left out or did not see.

Code acts on a note's code and effect, and never on its sentence. Any effect but `harmless` stops
a pass, unless the user accepts that code.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

Effect = Literal["harmless", "may_cost_more", "collects_less"]
READ_LATER = "Let it run through three readings, and scrape it meanwhile if it waits for that."


class Code(NamedTuple):
    effect: Effect
    meaning: str
    #: The run itself did things that were not counted, so not even a run like it compares with it.
    is_lower_bound: bool = False
    #: The list of a program's JSON that has it too.
    listed_in: Literal["assumed", "skipped", "not_served"] | None = None
    #: It is harmless, but stands beside the answer all the same.
    is_shown: bool = False


def _hidden(meaning: str, listed_in: Literal["skipped", "not_served"] | None = None) -> Code:
    return Code("may_cost_more", meaning, is_lower_bound=True, listed_in=listed_in)


CODES = {
    "statement": Code("harmless", "how the answer was made"),
    "caution": Code("harmless", "a fact about the setting that is easy to overlook", is_shown=True),
    "kernel": Code(
        "harmless", "kernel settings that were assumed, and so are varied", is_shown=True
    ),
    "driver_refusal": Code(
        "harmless", "a PMU's driver refused an event", listed_in="not_served", is_shown=True
    ),
    "assumed": Code("harmless", "a guess about a program's threads", listed_in="assumed"),
    "skipped": Code("harmless", "a logged call that disturbs no CPU", listed_in="skipped"),
    "not_served": Code("harmless", "a service that disturbs no CPU", listed_in="not_served"),
    "no_samples": Code(
        "harmless",
        "the host denies perfd the events that give a program its samples",
        listed_in="not_served",
        is_shown=True,
    ),
    "unsampled": Code("harmless", "blank samples stood in for some", listed_in="not_served"),
    "rough_records": Code("harmless", "its records are not the machine's", listed_in="assumed"),
    "open_assumption": Code("may_cost_more", "the verdict depends on a setting that was not given"),
    "assumed_rate": Code("may_cost_more", "it depends on how often a sampled event occurs"),
    "core_only": Code("may_cost_more", "the machine has no kernel around its perf core"),
    "guessed_machine": Code("may_cost_more", "a part of the machine that is used was guessed"),
    "stand_in": Code(
        "may_cost_more", "an event is not fully modelled, or another stands in", listed_in="assumed"
    ),
    "too_short": Code("may_cost_more", "the run is too short to rate"),
    "unlike_runs": Code("may_cost_more", "the two runs of a diff had different surroundings"),
    "held_up": Code("may_cost_more", "the verdict depends on how far perfd held the program up"),
    "nothing_counted": Code("collects_less", "no event was enabled"),
    "no_counter": Code("collects_less", "an event never got a counter"),
    "refused": Code("collects_less", "the machine refuses an event that the workload needs"),
    "collects_less": Code("collects_less", "the second run of a diff collects less than the first"),
    "stale": Code("collects_less", "a kernel change gives old counts, or acts late or never"),
    "unsettled": _hidden("the run's cost was still rising when it ended"),
    "never_read": _hidden("counters on isolated CPUs were never read"),
    "unseen_calls": _hidden("the program may make calls for samples that it did not get"),
    "busy_thread": _hidden("a thread of the program works on an isolated CPU"),
    "crashed": _hidden("the program, or a child of it, failed"),
    "bpf": _hidden("the program uses BPF, which is not run", "not_served"),
    "unserved": _hidden("the program did something whose cost is not modelled", "not_served"),
    "log_gap": _hidden("the log lacks some of the program's calls", "skipped"),
    "not_replayed": _hidden("the machine refuses a call that worked in the log", "skipped"),
    "ledger_reset": _hidden("another client reset the daemon's ledger"),
}


class Note(Struct, frozen=True):
    code: str
    #: Whole sentences: what happened and, if that stops a pass, what to run instead.
    text: str
    count: int = 1
    #: Of a log, or 0.
    first_line: int = 0
    #: If it concerns only some things: PMUs, by name or context, or keys of the kernel.
    about: tuple[str, ...] = ()

    @property
    def effect(self) -> Effect:
        return CODES[self.code].effect

    @property
    def stops_a_pass(self) -> bool:
        return self.effect != "harmless"

    @property
    def is_caveat(self) -> bool:
        """Whether a reader should see it beside the answer."""
        return self.stops_a_pass or CODES[self.code].is_shown


def texts(notes: Iterable[Note]) -> list[str]:
    return list(dict.fromkeys(note.text for note in notes))


def stopping(notes: Sequence[Note], accept: Collection[str]) -> tuple[list[Note], list[Note]]:
    """The notes that stop a pass, and those that would if they were not accepted."""
    notes = [note for note in dict.fromkeys(notes) if note.stops_a_pass]
    return [n for n in notes if n.code not in accept], [n for n in notes if n.code in accept]

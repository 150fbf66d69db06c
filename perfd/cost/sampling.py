"""Samples whose number perfd can only guess, since it follows how often an event occurs."""

import re

from perfd.cost.groups import SAMPLING

#: Their rates are the machine's own, and not a guess about its work.
_CLOCKS = {"cpu-clock", "task-clock", "cycles", "cpu-cycles", "ref-cycles", "bus-cycles"}
#: No core does anything more often than this in a second.
_OCCURRENCES_MAX = 5e10


def samples_max(event: str) -> float:
    """The most samples a second of a hardware event's string. 0 if its samples are known."""
    term = SAMPLING.search(event)
    if term is None or term[1] == "freq" or _CLOCKS.intersection(re.split(r"[/,:=]", event)):
        return 0
    period = int(term[2]) if term[2].isdigit() else int(term[2], 0)
    return _OCCURRENCES_MAX / period if period else 0

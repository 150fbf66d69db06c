"""Samples whose number perfd can only guess, since it follows how often an event occurs."""

import re

from perfd.cost.groups import SAMPLING

#: Their rates are the machine's own, and not a guess about its work.
_CLOCKS = {"cpu-clock", "task-clock", "cycles", "cpu-cycles", "ref-cycles", "bus-cycles"}
#: The kernel's share of the cycles is a guess, though.
_KERNEL_ONLY = re.compile(r"[/:][a-tv-zA-Z]*k[a-tv-zA-Z]*$")
_LABEL = re.compile(r"\bname\s*=[^,/]*")
#: No core does anything more often than this in a second.
_OCCURRENCES_MAX = 5e10


def samples_max(event: str) -> float:
    """The most samples a second of a hardware event's string. 0 if its samples are known."""
    term = SAMPLING.search(event)
    is_clock = _CLOCKS.intersection(re.split(r"[/,:=]", _LABEL.sub("", event)))
    if term is None or term[1] == "freq" or (is_clock and not _KERNEL_ONLY.search(event)):
        return 0
    period = int(term[2]) if term[2].isdigit() else int(term[2], 0)
    return _OCCURRENCES_MAX / period if period else 0

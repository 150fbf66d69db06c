"""Events that interrupt a CPU as often as its work makes them, which the model can only guess.

Each stops a pass once it can occur on an isolated CPU: at once if it watches others' work, and
otherwise when one of its threads is there.
"""

from collections.abc import Iterator

from perfd.programs.abi import CLOCKS, PAGE_SIZE, Type
from perfd.programs.link import Link
from perfd.programs.process import OpenEvent, Thread

_TRACE = (
    "A trace interrupts as its buffer fills, and how fast it fills is assumed. Keep it off isolated"
    " CPUs, or take snapshots."
)
_SAMPLES = (
    "It samples a software event or tracepoint on isolated CPUs. Their workload decides how often"
    " that occurs, and so how often the ring's wakeup interrupts them. Sample a clock, or count."
)
_RECORDS = (
    "It records switches, forks or mappings on isolated CPUs. Their workload decides how often"
    " the ring's wakeup then interrupts them. Keep those records off isolated CPUs."
)
_HITS = "What a breakpoint's hits cost an isolated CPU is not counted. Run it without them."


class Unrated:
    def __init__(self, link: Link) -> None:
        self._link = link
        #: Those of the program's own threads, none of which has been on an isolated CPU yet.
        self._waiting: dict[OpenEvent, None] = {}
        link.on_isolated = self._arrives

    def consider(self, event: OpenEvent) -> None:
        """It has opened, or has a new ring."""
        isolated = self._link.isolated
        if not (isolated and event.cpu in (None, *isolated) and any(_doubts(event))):
            return
        if event.target is None or event.target.is_foreign:
            self._note(event)
            return
        self._waiting[event] = None
        for thread in self._link.tasks:
            if thread.cpu in isolated:
                self._arrives(thread, thread.cpu)

    def forget(self, event: OpenEvent) -> None:
        self._waiting.pop(event, None)

    def _arrives(self, thread: Thread, cpu: int) -> None:
        for event in list(self._waiting) if thread.is_counted else ():
            may_have_it = thread is event.target or (event.attr.inherit and thread.bequeaths)
            if may_have_it and event.cpu in (None, cpu):
                self._note(event)
                self.forget(event)

    def _note(self, event: OpenEvent) -> None:
        for code, said in _doubts(event):
            self._link.notes.add(code, said)


def _doubts(event: OpenEvent) -> Iterator[tuple[str, str]]:
    """As notes' codes and texts."""
    attr, ring = event.attr, event.ring
    if attr.type == Type.BREAKPOINT and event.target and not event.target.is_foreign:
        yield "unserved", _HITS  # Any other is unserved wherever it is.
    if ring and attr.samples and ring.trace_watermark:
        yield "assumed_rate", _TRACE
    is_software = attr.type == Type.SOFTWARE and attr.config not in CLOCKS
    if attr.samples and (is_software or attr.type == Type.TRACEPOINT) and (ring or attr.sigtrap):
        yield "assumed_rate", _SAMPLES
    if ring and ring.pages:
        # Forks and mappings are rare enough to leave out, unless a few of them wake the ring.
        wakes_soon = (ring.watermark or ring.pages * PAGE_SIZE // 2) <= PAGE_SIZE
        follows_forks = attr.has_side_band or attr.namespaces or attr.cgroup
        if attr.context_switch or (follows_forks and wakes_soon):
            yield "assumed_rate", _RECORDS

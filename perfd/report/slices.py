"""Spans of the timeline, as slices that never overlap on a track, and the arrows between them."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from perfd.model.hardware.ledger import KINDS_OF_TIME, Span

_TIMERS_ROW = 0
# A waiter is told of after the slice that it waited for, which must still be here for the arrow.
_SLICES_KEPT_PER_TRACK = 32
_WAITS_FOR = {"held": "held CPU {}", "mutex": "a mutex held on CPU {}", "queue": "CPU {}'s calls"}
_NAMED_BY_CAUSE = ("call", "local_call", "system_call", "open", "close", "vm_entry")


class Track(NamedTuple):
    cpu: int
    #: From 1. A CPU has as many as it has things going on at once, and one for its timers.
    row: int

    @property
    def name(self) -> str:
        suffix = {_TIMERS_ROW: " timers", 1: ""}.get(self.row, f" ({self.row})")
        return f"CPU {self.cpu}{suffix}"


@dataclass(slots=True)
class Slice:
    start_ns: int
    end_ns: int
    name: str
    category: str
    now: int
    times: int
    arrows_out: list[int] = field(default_factory=list)
    arrows_in: list[int] = field(default_factory=list)


def _slice(span: Span, start_ns: int, length_ns: int, name: str, category: str) -> Slice:
    return Slice(start_ns, start_ns + length_ns, name, category, span.now, span.times)


class Layout:
    """One machine's. `draw` gets each track's slices in order, a little late."""

    def __init__(self, arrow_ids: Iterator[int], draw: Callable[[Track, Slice], None]) -> None:
        self._arrow_ids, self._draw = arrow_ids, draw
        #: By CPU, then by row.
        self._rows: defaultdict[int, list[deque[Slice]]] = defaultdict(lambda: [deque()])
        #: Each hold under way, and what its CPU will take when it ends.
        self._holds: dict[int, tuple[Slice, list[Slice]]] = {}
        self._released_ns: defaultdict[int, int] = defaultdict(int)
        self._end_ns = 0

    def add(self, span: Span) -> None:
        self._end_ns = max(self._end_ns, span.at_ns + span.taken_ns)
        if span.kind == "hold":
            self._holds[span.cpu] = _slice(span, span.at_ns, 0, "held", "hold"), []
            self._place(span.cpu, self._holds[span.cpu][0])
        elif span.kind == "release":
            self._release(span.cpu, span.at_ns)
        elif span.kind in _WAITS_FOR:
            self._wait(span)
        else:
            self._activity(span)

    def finish(self) -> None:
        for cpu in list(self._holds):
            self._release(cpu, self._end_ns)
        for cpu, rows in self._rows.items():
            for row, slices in enumerate(rows):
                for each in slices:
                    self._draw(Track(cpu, row), each)

    def _release(self, cpu: int, at_ns: int) -> None:
        if cpu in self._holds:
            hold, put_off = self._holds.pop(cpu)
            hold.end_ns = self._released_ns[cpu] = at_ns
            for each in put_off:
                self._interrupt(cpu, each)
                self._released_ns[cpu] = each.end_ns

    def _wait(self, span: Span) -> None:
        assert span.source is not None
        earlier = (
            each
            for slices in self._rows[span.cpu][1:]
            for each in slices
            if each.start_ns < span.at_ns and each.category not in _WAITS_FOR
        )
        ahead = min(earlier, key=lambda each: abs(each.end_ns - span.at_ns), default=None)
        name = f"{span.cause}: wait for {_WAITS_FOR[span.kind].format(span.cpu)}"
        waiting = _slice(span, span.since_ns, span.waited_ns, name, span.kind)
        self._place(span.source, waiting)
        if ahead is not None:
            # An arrow runs forward in time.
            waiting.start_ns += waiting.start_ns == ahead.start_ns
            self._join(*sorted((ahead, waiting), key=lambda each: each.start_ns))

    def _activity(self, span: Span) -> None:
        kind, cause = span.kind, span.cause
        name = cause if kind in (*_NAMED_BY_CAUSE, cause) else f"{cause}: {kind}"
        taken = _slice(span, span.at_ns, span.taken_ns, name, kind)
        if kind in KINDS_OF_TIME:
            timers = self._rows[span.cpu][_TIMERS_ROW]
            _put_off(taken, timers[-1].end_ns if timers else 0)
            self._append(Track(span.cpu, _TIMERS_ROW), taken)
        elif kind in ("call", "ipi"):
            if span.source not in (None, span.cpu):
                self._join(self._sender(span), taken)
            self._interrupt(span.cpu, taken)
        elif kind in ("migration", "thread_wakeup"):
            self._visit(span, taken)
        else:
            self._place(span.cpu, taken)

    def _sender(self, span: Span) -> Slice:
        """IPIs to many CPUs go out together, and are one wait."""
        assert span.source is not None
        wait = _slice(span, span.since_ns, span.waited_ns, f"{span.cause}: wait", "wait")
        for slices in self._rows[span.source] if span.kind == "ipi" else ():
            if slices and (slices[-1].start_ns, slices[-1].name) == (wait.start_ns, wait.name):
                slices[-1].end_ns = max(slices[-1].end_ns, wait.end_ns)
                return slices[-1]
        self._place(span.source, wait)
        return wait

    def _visit(self, span: Span, arrival: Slice) -> None:
        if span.at_ns > span.since_ns:
            name = f"{span.cause}: wait for the CPU's task"
            self._place(
                span.cpu, _slice(span, span.since_ns, span.at_ns - span.since_ns, name, "run_queue")
            )
        if span.source is not None:
            leaving = _slice(span, span.since_ns, 0, f"{span.cause}: leave", "leave")
            self._place(span.source, leaving)
            arrival.start_ns += arrival.start_ns == leaving.start_ns < arrival.end_ns
            self._join(leaving, arrival)
        self._interrupt(span.cpu, arrival)

    def _interrupt(self, cpu: int, taken: Slice) -> None:
        """Only a cross-call waits for a hold in the model, but a held CPU takes nothing."""
        if cpu in self._holds:
            self._holds[cpu][1].append(taken)
        else:
            if taken.category != "call":
                _put_off(taken, self._released_ns[cpu])
            self._place(cpu, taken)

    def _join(self, first: Slice, second: Slice) -> None:
        first.arrows_out.append(arrow := next(self._arrow_ids))
        second.arrows_in.append(arrow)

    def _place(self, cpu: int, new: Slice) -> None:
        """Put a slice on the CPU's first row that is free."""
        rows, (hold, _) = self._rows[cpu], self._holds.get(cpu, (None, None))
        for row in range(1, len(rows)):
            if (last := rows[row][-1]) is not hold and last.end_ns <= new.start_ns:
                break
        else:
            row = len(rows)
            rows.append(deque())
        self._append(Track(cpu, row), new)

    def _append(self, track: Track, new: Slice) -> None:
        slices = self._rows[track.cpu][track.row]
        slices.append(new)
        if len(slices) > _SLICES_KEPT_PER_TRACK:
            self._draw(track, slices.popleft())


def _put_off(moved: Slice, until_ns: int) -> None:
    if (late_ns := until_ns - moved.start_ns) > 0:
        moved.start_ns += late_ns
        moved.end_ns += late_ns

"""Start-up, the steady state and shutdown, told apart from a program's calls as they are made.

A log may be a pipe and a run may last hours, so nothing can be gone over again. The ledger is
copied wherever a phase may end, and a copy is dropped when later calls show that it did not.
Whatever is in doubt counts as steady, since that is what a budget is held against.
"""

from collections.abc import Callable
from itertools import pairwise, starmap
from typing import NamedTuple

from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.studies.compare.books import between, went_back
from perfd.studies.program.census import Census, Opened
from perfd.studies.program.rounds import Rounds
from perfd.studies.program.stretches import PAUSE_NS
from perfd_client.shapes import LedgerView

STEADY_MIN_NS = 100 * MILLISECOND
#: Opening or closing that goes on for longer is steady.
PHASE_MAX_NS = 30 * SECOND
# A busy host may hold a program up for this long.
_STALL_MAX_NS = SECOND
# Tools try a few events before they choose. One that closes more than these is reopening.
_PROBES_MAX = 64
# A copy takes about as long as a call for each CPU, so a program must earn more than a few.
_FREE_COPIES = 16
_CALLS_FOR_A_COPY_PER_CPU = 50


class Steady(NamedTuple):
    ledger: LedgerView
    #: The time that its calls stand for. See `Rounds`.
    rounds_ns: int
    jitter_ns: int
    reads: int
    opens: int
    #: The events that were open at its end.
    events: list[Opened]


class Phases(NamedTuple):
    """Each ledger's `now` is its length. The three make up the `whole`."""

    start_up: LedgerView
    steady: Steady | None
    shutdown: LedgerView
    whole: LedgerView
    #: Whether some other client of a daemon emptied the ledger meanwhile.
    was_reset: bool


class _Mark(NamedTuple):
    """Where a phase may end, and what had happened by then."""

    ledger: LedgerView
    reads: int
    opens: int
    #: Of the steady state, from each place where that may have begun.
    rounds_ns: dict[Rounds, int]
    events: list[Opened]


class _Start(NamedTuple):
    mark: _Mark
    rounds: Rounds
    #: If nothing was open, then whatever is closed later was opened in the steady state.
    holds_events: bool


def _since(before: LedgerView, after: LedgerView) -> LedgerView:
    """After a reset, all that is left came since."""
    return between({**before, "entries": []} if went_back(before, after) else before, after)


class PhaseFinder:
    """It hears of each call just before it is made, and of time just before it passes."""

    def __init__(self, ledger: Callable[[], LedgerView], census: Census, cpu_count: int) -> None:
        self._ledger, self._census = ledger, census
        self._beginning = ledger()
        self.now: int = self._beginning["now"]
        self._copy_price = _CALLS_FOR_A_COPY_PER_CPU * cpu_count
        self._reads = self._opens = self._closes = self._copies = 0
        self._first_call_ns: int | None = None
        self._call_ns = self._set_up_ns = self._tear_down_ns = self.now
        #: Where start-up first seemed over and, if it then went on, where it last did.
        self._starts: list[_Start] = []
        self._is_setting_up = self._has_idled = self._is_settled = False
        self._stalled_ns = self._longest_stall_ns = 0
        #: The start of the steady state's first burst, which may prove to be its last.
        self._first_burst: _Mark | None = None
        #: When shutdown seems to have begun, and the mark there if one could be afforded.
        self._stopping_ns: int | None = None
        self._stop: _Mark | None = None
        #: Where it is known to have begun.
        self._told_to_stop: _Mark | None = None
        self._last_events: list[Opened] = []
        #: When each call on each event was first made, since start-up or shutdown seemed to begin.
        self._first_uses_ns: dict[tuple[str, str], int] = {}
        self._comes_back = False

    @property
    def is_in_a_burst(self) -> bool:
        return self._first_call_ns is not None and self.now - self._call_ns < PAUSE_NS

    def gets_told_to_stop(self) -> None:
        """What follows is shutdown, such as one more reading. So far, it was still at work."""
        had_stopped = None if self._census.is_counting else self._stop
        self._told_to_stop = had_stopped or self._mark(self._ledger())

    def time_passes(self, now: int) -> None:
        if self._is_setting_up and now - self._set_up_ns >= PAUSE_NS:
            self._is_setting_up = False
            self._start_up_pauses()
        if self._stopping_ns is not None and self._census.is_counting:
            # A stall is short beside the steady state. Anything longer is more of that.
            steady_ns = self._stopping_ns - self._starts[-1].mark.ledger["now"]
            stall_ns = max(PAUSE_NS, min(_STALL_MAX_NS, steady_ns // 2))
            if now - self._tear_down_ns >= stall_ns or now - self._stopping_ns > PHASE_MAX_NS:
                self._stopping_ns = self._stop = None
        self.now = now

    def sets_up(self, *, opens: bool = False) -> None:
        if self._first_call_ns is None:
            self._first_call_ns = self._set_up_ns = self.now
        if not self._is_settled:
            self._start_up_goes_on(self.now - self._first_call_ns)
        elif len(self._starts) > 1:
            del self._starts[0 if self._were_stalls(self.now - self._set_up_ns) else 1]
        self._set_up_ns = self.now
        self._stopping_ns = self._stop = self._first_burst = None
        self._opens += opens
        self._called()

    def moves(self) -> None:
        """A thread goes to a CPU, most likely to call there."""
        if self._first_burst is None and self._begins_first_burst():
            self._first_burst = self._mark_if_earned()

    def uses(self, event: str, method: str) -> None:
        """Any call on an open event, but for closing it."""
        if self._is_setting_up:
            self._comes_back |= self._repeats(event, method)
        elif (
            self._stopping_ns is not None
            and self._census.is_counting
            and self._repeats(event, method)
        ):
            self._stopping_ns = self._stop = None

    def reads(self) -> None:
        if not self._is_settled and self._starts and not self._is_setting_up:
            self.moves()
            # Start-up cannot go on after the real work has begun.
            self._is_settled = True
        self._reads += 1
        self._called()

    def reads_register(self) -> None:
        """A register is never opened or closed, so its first reading is the start."""
        if self._first_call_ns is None:
            self.sets_up()
        self._stopping_ns = self._stop = None
        self.reads()

    def tears_down(self, *, closes: bool) -> None:
        if self._stopping_ns is None and self._starts:
            self._stopping_ns = self.now
            self._first_uses_ns.clear()
            self._stop = self._last_reading() or self._mark_if_earned()
        self._tear_down_ns = self.now
        self._closes += closes
        self._called()

    def finish(self, end: LedgerView) -> Phases:
        self.now = end["now"]
        stop = self._told_to_stop or self._stop or self._mark(end)
        began, steady = stop.ledger, None
        if self._starts:
            quiet_ns = stop.ledger["now"] - self._set_up_ns
            start, rounds, holds_events = self._starts[-1 if self._were_stalls(quiet_ns) else 0]
            if not (holds_events or self._told_to_stop):
                stop = self._mark(end)
            if (span_ns := stop.ledger["now"] - start.ledger["now"]) >= STEADY_MIN_NS:
                began = start.ledger
                steady = Steady(
                    _since(began, stop.ledger),
                    stop.rounds_ns.get(rounds) or span_ns,
                    rounds.jitter_ns(span_ns),
                    stop.reads - start.reads,
                    stop.opens - start.opens,
                    stop.events,
                )
        return Phases(
            _since(self._beginning, began),
            steady,
            _since(stop.ledger, end),
            _since(self._beginning, end),
            any(starmap(went_back, pairwise([self._beginning, began, stop.ledger, end]))),
        )

    def _repeats(self, event: str, method: str) -> bool:
        """Neither start-up nor shutdown comes back to an event to do the same again."""
        return self.now - self._first_uses_ns.setdefault((event, method), self.now) >= PAUSE_NS

    def _called(self) -> None:
        if self.now - self._call_ns >= PAUSE_NS:
            for start in self._starts:
                start.rounds.begins(self.now)
        self._call_ns = self.now

    def _start_up_pauses(self) -> None:
        if not self._census.is_counting and not self._starts:
            # It waits for its turn to begin. If it does that again, it counts now and then.
            had_idled, self._has_idled = self._has_idled, self._census.has_counted
            if not had_idled:
                return
        if not self._starts:
            self._add_start(self._mark(self._ledger()))
        elif mark := self._mark_if_earned():
            self._add_start(mark)

    def _start_up_goes_on(self, lasted_ns: int) -> None:
        stall_ns = self.now - self._set_up_ns
        if self._starts and stall_ns >= PAUSE_NS:
            if stall_ns > _STALL_MAX_NS and self._were_stalls(quiet_ns=stall_ns):
                del self._starts[0]
                self._is_settled = True
                return
            del self._starts[1:]
            self._stalled_ns += stall_ns
            self._longest_stall_ns = max(self._longest_stall_ns, stall_ns)
        census = self._census
        reopens = self._closes > max(_PROBES_MAX, len(census.open))
        repeats = census.toggles or reopens or (self._comes_back and census.is_counting)
        self._is_settled = repeats or (lasted_ns > PHASE_MAX_NS and census.has_counted)
        self._is_setting_up = not self._is_settled
        if self._is_settled and not self._starts:
            self._add_start(self._mark(self._ledger()))

    def _add_start(self, mark: _Mark) -> None:
        self._starts.append(_Start(mark, Rounds(self.now), bool(self._census.open)))

    def _were_stalls(self, quiet_ns: int) -> bool:
        """Whether start-up's pauses are short beside the quiet after them.

        Opening that comes round again and again never passes for that.
        """
        least_ns = max(self._stalled_ns, 2 * self._longest_stall_ns)
        return len(self._starts) > 1 and quiet_ns >= least_ns

    def _begins_first_burst(self) -> bool:
        return (
            self.now - self._call_ns >= PAUSE_NS
            and bool(self._starts)
            and not self._starts[-1].rounds.count
        )

    def _last_reading(self) -> _Mark | None:
        """A program that only reads each event once, just before it stops, does so to stop."""
        mark, self._first_burst = self._first_burst, None
        if mark is None or self._starts[-1].rounds.count > 1:
            return None
        if reads := self._reads - mark.reads:
            is_last = self.now - self._call_ns < PAUSE_NS and reads <= len(self._census.open)
        else:
            is_last = self.now - mark.ledger["now"] < _STALL_MAX_NS // 2
        return mark if is_last else None

    def _mark_if_earned(self) -> _Mark | None:
        earned = (self._reads + self._opens + self._closes) // self._copy_price
        if self._copies >= _FREE_COPIES + earned:
            return None
        self._copies += 1
        return self._mark(self._ledger())

    def _mark(self, ledger: LedgerView) -> _Mark:
        self._last_events = self._census.in_use() or self._last_events
        rounds_ns = {each.rounds: each.rounds.length_ns(self.now) for each in self._starts}
        return _Mark(ledger, self._reads, self._opens, rounds_ns, self._last_events)

"""Where a program's start-up ends and its shutdown begins, found from its recorded calls.

Whatever is in doubt counts as steady, since that is what a budget is held against.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from perfd.cost.history import PAUSE_NS
from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.workloads.program.events import OpenEvents
from perfd.workloads.program.tape import READS, Run, one_by_one

STEADY_MIN_NS = 100 * MILLISECOND
#: Opening or closing that goes on for longer is steady.
_PHASE_MAX_NS = 30 * SECOND
#: The host that made a log may have held the program up for this long.
_STALL_MAX_NS = SECOND
#: Tools try a few events before they choose. One that closes more than these is reopening.
_PROBES_MAX = 64
_SETS_UP, _TEARS_DOWN = ("event.open", "event.enable"), ("event.disable", "event.close")
_MOVES, _ENDS = "task.visit", "the end"


class _FirstUses(dict[object, int]):
    """Neither start-up nor shutdown comes back to an event to do the same again."""

    def repeats(self, ns: int, method: str, arguments: dict[str, Any]) -> bool:
        if method in ("event.open", "event.close", _MOVES, _ENDS):
            return False
        thing = arguments.get("name") or tuple(arguments.values())
        return ns - self.setdefault((method, thing), ns) >= PAUSE_NS


def steady_state(run: Run) -> tuple[int, int] | None:
    """The calls after the first time and before the second are steady."""
    if (start_ns := _end_of_start_up(run)) is None:
        return None
    stop_ns = _beginning_of_shutdown(run, start_ns)
    return (start_ns, stop_ns) if stop_ns - start_ns >= STEADY_MIN_NS else None


def _steps(run: Run, events: OpenEvents) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Its perf calls and moves until it ends or is stopped. `events` hears of each afterwards."""
    last_ns = run.end_ns if run.stopped_ns is None else run.stopped_ns
    calls = chain(one_by_one(run.calls), [(last_ns + 1, "", {}, False)])
    for ns, method, arguments, was_refused in calls:
        if ns > last_ns:
            yield last_ns, _ENDS, {}
            return
        if method in READS:
            yield ns, method, arguments
        elif not was_refused and (method == _MOVES or method.startswith(("event.", "cpu."))):
            yield ns, method, arguments
            events.note(method, arguments)


def _end_of_start_up(run: Run) -> int | None:
    """Setting up may go on after a pause, if the pauses are short beside the quiet after them."""
    found, stalled_ns, longest_ns = None, 0, 0
    for end_ns, next_ns in _bursts_of_setting_up(run):
        if next_ns - end_ns >= max(stalled_ns, 2 * longest_ns):
            found = end_ns
        stalled_ns, longest_ns = stalled_ns + next_ns - end_ns, max(longest_ns, next_ns - end_ns)
    return found


def _bursts_of_setting_up(run: Run) -> Iterator[tuple[int, int]]:
    """When each ends and the next begins, from when it counts until its real work has begun."""
    events, first_uses, closes = OpenEvents(), _FirstUses(), 0
    began_ns = ended_ns = idled_ns = None
    last_ns = news_ns = 0
    is_setting_up = is_at_work = False
    for ns, method, arguments in _steps(run, events):
        sets_up = method in _SETS_UP or (began_ns is None and method.startswith("cpu."))
        closes += method == "event.close"
        if began_ns is not None and not is_at_work and events.has_counted:
            is_at_work = (
                first_uses.repeats(ns, method, arguments)
                or closes > max(_PROBES_MAX, len(events.open))
                or ns - began_ns > _PHASE_MAX_NS
            )
        if is_setting_up and (is_at_work or ns - news_ns >= PAUSE_NS):
            is_setting_up = False
            if events.is_counting or is_at_work or idled_ns is not None:
                # One that twice pauses with nothing enabled counts now and then.
                is_at_work |= not events.is_counting
                ended_ns = last_ns if events.is_counting or idled_ns is None else idled_ns
            elif events.has_counted:
                idled_ns = last_ns
        if ended_ns is not None:
            is_at_work |= method in READS or method.startswith("cpu.")
            if is_at_work and ns - ended_ns > 2 * _PHASE_MAX_NS:
                sets_up = True  # No more quiet could matter.
            if sets_up or method == _ENDS:
                yield ended_ns, ns
                if is_at_work:
                    return
                ended_ns = None
        if sets_up:
            began_ns = ns if began_ns is None else began_ns
            is_setting_up = True
        last_ns, news_ns = ns, news_ns if method == _MOVES else ns


def _beginning_of_shutdown(run: Run, start_ns: int) -> int:
    """The last disabling and closing, with the one round of reading that may come just before."""
    events, first_uses = OpenEvents(), _FirstUses()
    stop_ns = round_ns = None
    last_ns = torn_down_ns = uses = 0
    for ns, method, arguments in _steps(run, events):
        if ns <= start_ns:
            last_ns = ns
            continue
        if stop_ns is not None and events.is_counting:
            # A stall is short beside the steady state. Anything longer is more of that.
            stall_ns = max(PAUSE_NS, min(_STALL_MAX_NS, (stop_ns - start_ns) // 2))
            goes_on = ns - torn_down_ns >= stall_ns or ns - stop_ns > _PHASE_MAX_NS
            is_stopped = method == _ENDS and run.stopped_ns is not None
            if goes_on or is_stopped or first_uses.repeats(ns, method, arguments):
                stop_ns = round_ns = None
        only_moved = round_ns is not None and not uses and ns - round_ns < _STALL_MAX_NS // 2
        if ns - last_ns >= PAUSE_NS and not only_moved:
            round_ns, uses = ns, 0
        if method in _SETS_UP or (method.startswith("cpu.") and not events.open):
            stop_ns = round_ns = None
        elif method in _TEARS_DOWN:
            if stop_ns is None:
                is_last = round_ns is not None and ns - round_ns < _STALL_MAX_NS
                stop_ns = round_ns if is_last and uses <= len(events.open) else ns
                first_uses.clear()
            torn_down_ns = ns
        elif method != _MOVES:
            uses += 1
        last_ns = ns
    return last_ns + 1 if stop_ns is None else stop_ns

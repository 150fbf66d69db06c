"""Taking a CPU through many ticks of its rotation timers, in time that does not grow with them.

What a tick does depends only on the shape and order of the groups, so it comes round again. The
first CPU to meet a situation lets the real scheduler tick, and writes down each outcome on a
`Track`, until the situation repeats. From then on that CPU, and any other in the same situation,
jumps along the track. A formula would need no track, but it would be a second scheduler, with
every oddity of the first to copy.

Each PMU rotates by itself, with its own period. A track numbers events by where they started,
and a situation names its PMUs, so machines that have the same PMUs can share their tracks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from perfd.model.core import counting, scheduler
from perfd.model.core.event import OFF
from perfd.model.core.operation import MAY_PAUSE, Steps

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext
    from perfd.model.core.driver import Pmu
    from perfd.model.core.event import Event

TRACKS_MAX = 256
TRACK_LENGTH_MAX = 100_000
#: Which counter each event last had can take millions of ticks to repeat. After this many, a lap
#: may close without that, where it decides nothing: only the counters' numbers then differ.
EXACT_TICKS = 512
#: For each track, in leaps times their leaders.
LEAP_CACHE_MAX = 4096

_placement, _ticket = attrgetter("placement"), attrgetter("ticket")
_on, _sent_to_back, _new_placements = map(attrgetter, ("on", "sent_to_back", "new_placements"))


class Outcome(NamedTuple):
    """What one tick did."""

    sent_to_back: tuple[int, ...]
    #: The leaders that it left on, in the order that they went on.
    on: tuple[int, ...]
    wants_turn: tuple[bool, ...]
    new_placements: tuple[tuple[int, Hashable], ...]


class Leap(NamedTuple):
    """What some ticks in a row come to."""

    ticks: int
    position: int
    #: Each leader that went to the back, once, by the last time that it did.
    sent_to_back: list[int]
    #: For how many of the intervals between the ticks each leader was on.
    turns: Counter[int]
    new_placements: dict[int, Hashable]
    last: Outcome


class Track:
    def __init__(self, patience: int) -> None:
        self.outcomes: list[Outcome] = []
        #: Where the outcomes start to repeat, once that is known.
        self.lap_start: int | None = None
        self._leaps: dict[tuple[int, int], Leap] = {}
        #: Set if the next tick would involve other lines, and so belongs to another track.
        self.ended = False
        # Brent's method, which remembers one state: where it was seen, and when to move on.
        self._landmark: tuple[int, object, list[int], list[Hashable]] = (0, None, [], [])
        self._patience = patience

    def extend(
        self,
        outcome: Outcome,
        placements: list[Hashable],
        deciding: object,
        leaders: Sequence[Event],
    ) -> list[Hashable]:
        """Note a tick, and give the placements to go on from."""
        self.outcomes.append(outcome)
        length, (seen_at, seen, seen_order, seen_placements) = len(self.outcomes), self._landmark
        state = outcome.on, outcome.wants_turn, deciding
        if state == seen and _order(leaders) == seen_order:
            self.lap_start = seen_at
            if placements != seen_placements:
                placements = seen_placements
                self.outcomes[-1] = outcome._replace(new_placements=tuple(enumerate(placements)))
        elif length == 1 or length - seen_at == self._patience:
            self._landmark = length, state, _order(leaders), placements
            self._patience *= 1 if length == 1 else 2
        self.ended = self.lap_start is None and length == TRACK_LENGTH_MAX
        return placements

    def leap(self, position: int, ticks: int) -> Leap | None:
        """Over up to `ticks`; None if the next has not been written down yet."""
        if (leap := self._leaps.get((position, ticks))) is not None:
            return leap
        outcomes = self.outcomes[position : position + ticks]
        covered, end = len(outcomes), position + len(outcomes)
        turns = _turns_in(outcomes)
        if self.lap_start is not None and covered < ticks:
            lap = self.outcomes[self.lap_start :]
            laps, rest = divmod(ticks - covered, len(lap))
            if laps:
                # One lap leaves everything where any number of them would.
                outcomes += lap
                turns.update({number: n * laps for number, n in _turns_in(lap).items()})
            outcomes += lap[:rest]
            turns.update(_turns_in(lap[:rest]))
            covered, end = ticks, self.lap_start + rest
        if not outcomes:
            return None
        turns.subtract(outcomes[-1].on)
        latest_first = dict.fromkeys(reversed([*chain(*map(_sent_to_back, outcomes))]))
        placements = dict(chain(*map(_new_placements, outcomes)))
        leap = Leap(covered, end, list(reversed(latest_first)), +turns, placements, outcomes[-1])
        if covered == ticks:
            if len(self._leaps) * (len(turns) or 1) >= LEAP_CACHE_MAX:
                self._leaps.clear()
            self._leaps[position, ticks] = leap
        return leap


def _turns_in(outcomes: Sequence[Outcome]) -> Counter[int]:
    return Counter(chain(*map(_on, outcomes)))


def _order(leaders: Sequence[Event]) -> list[int]:
    tickets = list(map(_ticket, leaders))
    return sorted(range(len(tickets)), key=tickets.__getitem__)


class Bookmark:
    """One CPU's place on a track, and which of its events the track's numbers stand for."""

    def __init__(self, cpu: CpuContext, pmus: Sequence[Pmu]) -> None:
        self.cpu, self.pmus = cpu, pmus
        self.lines = self._turning()
        self.leaders = [leader for line in self.lines for leader in line.involved(cpu)]
        #: The enabled members of each group.
        self.members = [
            [
                each
                for each in (leader, *leader.siblings)
                if each.state > OFF and not each.in_transit
            ]
            for leader in self.leaders
        ]
        #: Remembered until a rate may have changed.
        self.growth_per_turn: dict[Event, int] = {}
        self.is_steady = all(each.pmu.is_steady for group in self.members for each in group)
        rotating = dict.fromkeys(chain(self.leaders, *self.members))
        pmus_used = dict.fromkeys(each.pmu for each in rotating)
        self.rivals_for = [
            pmu for pmu in pmus_used if pmu.counters is not None or pmu.has_registers
        ]
        staying = [
            each
            for pmu in self.rivals_for
            for each in cpu.counting.get(pmu, ())
            if each not in rotating
        ]
        self.events = [*rotating, *staying]
        self._numbers = {event: number for number, event in enumerate(self.events)}
        self.track, self.position = self._find_track(), 0

    def _turning(self) -> list[scheduler.Line]:
        return [line for pmu in self.pmus for line in scheduler.turning(self.cpu, pmu)]

    def _on(self) -> tuple[int, ...]:
        return tuple(self._numbers[leader] for line in self.lines for leader in line.on)

    def _find_track(self) -> Track:
        cpu, numbers = self.cpu, self._numbers
        situation = (
            cpu.system.shows_counters,
            tuple(scheduler.situation(cpu, pmu) for pmu in self.pmus),
            tuple(len(group) for group in self.members),
            self._on(),
            tuple(
                (
                    e.pmu.name,
                    e.scheduled_on.name,
                    e.attr,
                    e.placement,
                    e.state,
                    numbers.get(e.leader),
                )
                for e in self.events
            ),
            tuple(scheduler.standing(leader, cpu) for leader in self.leaders),
        )
        tracks = cpu.system.tracks
        if (track := tracks.get(situation)) is None:
            if len(tracks) >= TRACKS_MAX:
                del tracks[next(iter(tracks))]
            track = tracks[situation] = Track(max(len(self.leaders), 1))
        return track

    @property
    def is_spent(self) -> bool:
        return self.track.ended and self.position == len(self.track.outcomes)

    def follow(self, first: int, ticks: int) -> int:
        """Go through tick number `first` and up to `ticks` in all, and say how many that was."""
        leap = self.track.leap(self.position, ticks if self.is_steady else 1)
        if leap is None:
            self._record(first)
            return 1
        if self.is_steady:
            self._jump(first, leap)
        else:
            _tick(self.cpu, self.pmus, first)
        self.position = leap.position
        return leap.ticks

    def _record(self, tick: int) -> None:
        before = list(map(_placement, self.events))
        sent_to_back = _tick(self.cpu, self.pmus, tick)
        placements = list(map(_placement, self.events))
        changed = () if placements == before else enumerate(zip(placements, before, strict=True))
        outcome = Outcome(
            tuple(self._numbers[leader] for leader in sent_to_back),
            self._on(),
            tuple(line.wants_turn for line in self.lines),
            tuple((number, new) for number, (new, old) in changed if new != old),
        )
        is_exact = self.position < EXACT_TICKS and self.cpu.system.shows_counters
        deciding = placements if is_exact else self._deciding()
        kept = self.track.extend(outcome, placements, deciding, self.leaders)
        if kept is not placements:
            for event, placement in zip(self.events, kept, strict=True):
                event.placement = placement
        self.position += 1
        if self._turning() != self.lines:
            self.track.ended, self.track.lap_start = True, None

    def _deciding(self) -> list[list[Hashable]]:
        return [
            pmu.deciding_placements([event for event in self.events if event.pmu is pmu])
            for pmu in dict.fromkeys(event.pmu for event in self.events)
        ]

    def _jump(self, first: int, leap: Leap) -> None:
        """Take the groups off at the first tick, credit the turns between, and put the last on."""
        cpu, leaders, interval_ns = self.cpu, self.leaders, self.pmus[0].interval_ns
        cpu.now = first * interval_ns
        scheduler.update_clocks(cpu, self.lines)
        for line in self.lines:
            scheduler.step_aside(line, cpu)

        for number in leap.sent_to_back:
            scheduler.send_to_back(leaders[number])
        for number, placement in leap.new_placements.items():
            self.events[number].placement = placement
        cpu.now += (leap.ticks - 1) * interval_ns
        scheduler.update_clocks(cpu, self.lines)
        for number, turns in leap.turns.items():
            for member in self.members[number]:
                if (growth := self.growth_per_turn.get(member)) is None:
                    growth = member.pmu.steady_growth(member, cpu, interval_ns)
                    self.growth_per_turn[member] = growth
                scheduler.credit_running(member, turns * interval_ns)
                counting.credit_turns(member, cpu, turns, growth)

        for number in leap.last.on:
            scheduler.put_on(leaders[number], cpu)
        for line, wants_turn in zip(self.lines, leap.last.wants_turn, strict=True):
            line.wants_turn = wants_turn


def _tick(cpu: CpuContext, pmus: Sequence[Pmu], number: int) -> list[Event]:
    cpu.now = number * pmus[0].interval_ns
    return [leader for pmu in pmus for leader in scheduler.tick(cpu, pmu)]


def _rotations(cpu: CpuContext) -> list[list[Pmu]]:
    """Each armed PMU alone, unless their groups' members share a PMU's counters or registers."""
    armed = list(cpu.schedule.armed)
    if len(armed) == 1:
        return [armed]
    armed.sort(key=attrgetter("rank"))
    rivals = Counter(chain(*(_bookmark(cpu, [pmu]).rivals_for for pmu in armed)))
    if max(rivals.values(), default=0) > 1:
        cpu.bookmarks.clear()
        return [armed]
    return [[pmu] for pmu in armed]


def _bookmark(cpu: CpuContext, pmus: list[Pmu]) -> Bookmark:
    bookmark = cpu.bookmarks.get(pmus[0])
    if bookmark is None or bookmark.is_spent or bookmark.pmus != pmus:
        bookmark = cpu.bookmarks[pmus[0]] = Bookmark(cpu, pmus)
    return bookmark


def rotate_until(cpu: CpuContext, end_ns: int) -> Steps[None]:
    """Fire every armed timer at each multiple of its interval after `cpu.now`, up to `end_ns`."""
    start_ns, armed = cpu.now, cpu.schedule.armed
    for pmus in _rotations(cpu):
        interval_ns, together = pmus[0].interval_ns, len(pmus)
        tick, last, interrupts = start_ns // interval_ns + 1, end_ns // interval_ns, 0
        stamps = scheduler.clock_stamps(cpu) if len(armed) > 1 or cpu.now != start_ns else None
        while tick <= last and (pmus := [pmu for pmu in pmus if pmu in armed]):
            known = cpu.bookmarks.get(pmus[0])
            if known is not None and known.lines and known.pmus == pmus and not known.is_spent:
                ticks = known.follow(tick, last - tick + 1)
            elif all(scheduler.turning(cpu, pmu) for pmu in pmus):
                ticks = _bookmark(cpu, pmus).follow(tick, last - tick + 1)
            else:
                ticks = 1
                _tick(cpu, pmus, tick)
                cpu.bookmarks.pop(pmus[0], None)
            tick += ticks
            interrupts += ticks * len(pmus)
            yield MAY_PAUSE
        if interrupts:
            cpu.system.ledger.timer(cpu, "rotation", interrupts, interval_ns, cpu.now, together)
        if stamps is not None:
            # PMUs share these clocks, and this one may have stopped before an earlier one did.
            scheduler.keep_clocks_from_going_back(stamps)

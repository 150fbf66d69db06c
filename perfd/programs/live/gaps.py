"""The samples that a real machine would have written, and that the host cannot give.

A program may make calls for each wakeup, so their ring wakes as often as they would have woken it.
It may make calls for each sample too. Where no `blanks` can show that, a note stops a pass.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from perfd.model.hardware.clock import MILLISECOND, TIME_MAX_NS
from perfd.programs.abi import Type
from perfd.programs.link import Link
from perfd.programs.live.meters import Meter, Meters
from perfd.programs.process import OpenEvent
from perfd.programs.rings import samples_per_wakeup

#: A probe's timer is not quite in step with its meter, and may be so many periods behind.
_SLACK = 2
#: A CPU's blanks come together, at each wakeup and at least this often.
_BATCH_NS = 25 * MILLISECOND
_BLANKS = (
    "Blank samples, with no addresses, stood in for those that the host cannot give, so that the"
    " calls which they prompt were seen."
)
_NO_BLANKS = (
    "It lacked samples or records, so any calls that it makes for each were not seen. Run it"
    " with --isolated, and blank ones stand in for them."
)
_NO_RATE = (
    "It lacked samples or records whose number perfd cannot tell, so any calls that it makes for"
    " each were not seen. Record it where it gets them all, and use perfd replay."
)


class Lack(NamedTuple):
    event: OpenEvent
    samples: int
    #: If so they are the kernel's, and its probe keeps to its limit without them.
    is_probed: bool
    wakeups: int


@dataclass
class _Gap:
    meter: Meter
    #: It is a task's, and lacks only what its probe cannot see.
    is_probed: bool
    #: The host refused it a probe.
    is_refused: bool
    is_noted: bool = False
    #: How much of its progress has had its samples, or been found to lack them.
    covered: int = 0
    #: Those that lack since the last wakeup, and the machine's time before which none can be due.
    samples: int = 0
    due_ns: int = 0

    @property
    def is_only_spins(self) -> bool:
        return self.is_probed and bool(self.meter.event.attr.exclude_kernel)

    @property
    def is_by_number(self) -> bool:
        """A task's faults and switches go by their real number, and all else by time."""
        meter = self.meter
        return bool(meter.event.target and meter.sources is not None and not meter.event.attr.freq)

    @property
    def has_no_rate(self) -> bool:
        attr = (event := self.meter.event).attr
        if attr.context_switch and event.target is None:
            return True
        is_foreign = event.target and event.target.is_foreign
        if self.is_refused and is_foreign and (attr.inherit or attr.has_side_band):
            return True  # Only the program's own children are seen.
        is_known = attr.type != Type.BREAKPOINT and (self.is_by_number or self.meter.rate)
        return attr.samples and not is_known

    def progress(self) -> tuple[int, int]:
        """How far it has got, and how far apart its samples are, or 0 if none is to come."""
        meter = self.meter
        if self.is_by_number:
            return meter.happened, meter.period * meter.event.attr.samples
        if self.is_only_spins:
            return meter.spun_ns, meter.period_ns
        slack_ns = self.is_probed * _SLACK * meter.period_ns
        return meter.enabled_ns - meter.away_ns - slack_ns, meter.period_ns


class Gaps:
    def __init__(self, link: Link, meters: Meters) -> None:
        self._link, self._meters = link, meters
        self.of: dict[OpenEvent, _Gap] = {}
        self._next_ns = 0

    def add(self, event: OpenEvent, *, is_probed: bool = False, is_refused: bool = False) -> None:
        self.of[event] = _Gap(self._meters.of[event], is_probed, is_refused)

    def remove(self, event: OpenEvent) -> None:
        self.of.pop(event, None)

    def reconsider(self, events: Iterable[OpenEvent]) -> None:
        """Their period, limit or ring may have changed."""
        for gap in filter(None, map(self.of.get, events)):
            gap.due_ns = 0

    def cover(self, event: OpenEvent) -> None:
        """A real sample has come."""
        if (gap := self.of.get(event)) and not gap.is_only_spins:
            gap.covered += gap.progress()[1]

    def find(self) -> Iterator[Lack]:
        """Of each event that has lacked some more."""
        if (now_ns := self._link.time_ns) < self._next_ns:
            return
        self._next_ns = now_ns + MILLISECOND
        due = [event for event, gap in self.of.items() if gap.due_ns <= now_ns]
        self._meters.look_at(due)
        for event in due:
            gap = self.of[event]
            meter, (progress, period) = gap.meter, gap.progress()
            samples = period and max(progress - gap.covered, 0) // period
            # What is past its limit is taken back from its meter, and so is not covered.
            limit = max(meter.limit, 0)
            samples = min(samples, limit or samples)
            gap.covered += samples * period
            if event.ring and event.ring.pages and meter.enabled_ns and not gap.is_noted:
                self._note(gap, samples)
            if gap.is_noted and not period and event.target is None:
                gap.due_ns = TIME_MAX_NS
            if samples and (event.ring or limit):
                most = samples_per_wakeup(event)
                wakeups, gap.samples = divmod(gap.samples + samples, most)
                if event.target is None and not limit:
                    gap.due_ns = now_ns + min((most - gap.samples - 1) * period, _BATCH_NS)
                yield Lack(event, samples, gap.is_probed, wakeups)

    def _note(self, gap: _Gap, samples: int) -> None:
        if gap.has_no_rate:
            self._link.notes.add("unseen_calls", _NO_RATE)
        elif not self._link.isolated:
            self._link.notes.add("unseen_calls", _NO_BLANKS)
        elif samples:
            self._link.notes.add("unsampled", _BLANKS)
        elif gap.meter.event.attr.samples:
            return
        gap.is_noted = True

"""The samples that a real machine would have written, and that perfd cannot get.

None is made up. But their ring wakes as often as they would have woken it, so that the calls which
this prompts are seen, on any host. A note tells the gate that calls for each sample were not.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from perfd.model.hardware.clock import MILLISECOND
from perfd.programs.link import Link
from perfd.programs.live.meters import Meter, Meters
from perfd.programs.process import OpenEvent
from perfd.programs.rings import samples_per_wakeup


@dataclass
class _Gap:
    #: Why samples lack, until that has been noted.
    reason: str | None
    #: How much of its progress has had its samples, or been found to lack them.
    covered: int = 0
    #: Those that lack since the last wakeup, and the machine's time before which none can be due.
    samples: int = 0
    due_ns: int = 0


class Gaps:
    def __init__(self, link: Link, meters: Meters) -> None:
        self._link, self._meters = link, meters
        self.of: dict[OpenEvent, _Gap] = {}
        self._next_ns = 0

    def add(self, event: OpenEvent, reason: str) -> None:
        self.of[event] = _Gap(reason)

    def remove(self, event: OpenEvent) -> None:
        self.of.pop(event, None)

    def reconsider(self, events: Iterable[OpenEvent]) -> None:
        """Their period, limit or ring may have changed."""
        for gap in filter(None, map(self.of.get, events)):
            gap.due_ns = 0

    def cover(self, event: OpenEvent) -> None:
        """A real sample has come."""
        if gap := self.of.get(event):
            gap.covered += _progress(self._meters.of[event])[1]

    def find(self) -> Iterator[tuple[OpenEvent, int, bool]]:
        """Each event that has lacked some more, how many, and whether they wake its ring."""
        if (now_ns := self._link.time_ns) < self._next_ns:
            return
        self._next_ns = now_ns + MILLISECOND
        due = [event for event, gap in self.of.items() if gap.due_ns <= now_ns]
        self._meters.look_at(due)
        for event in due:
            gap, meter = self.of[event], self._meters.of[event]
            if gap.reason and event.ring and meter.enabled_ns:
                self._link.notes.add("no_samples", gap.reason)
                gap.reason = None
            progress, period = _progress(meter)
            if not (samples := period and max(progress - gap.covered, 0) // period):
                continue
            gap.covered += samples * period
            is_there = event.target is None or event.cpu in (None, event.target.cpu)
            if is_there and (event.ring or meter.limit):
                samples, most = min(samples, meter.limit or samples), samples_per_wakeup(event)
                wakeups, gap.samples = divmod(gap.samples + samples, most)
                if event.target is None and not meter.limit:
                    gap.due_ns = now_ns + (most - gap.samples - 1) * period
                yield event, samples, wakeups > 0


def _progress(meter: Meter) -> tuple[int, int]:
    """How far it has got, and how far apart its samples are, or 0 if that is not known.

    A task's faults and switches go by their real number, and all else by time.
    """
    if meter.event.target and meter.sources is not None and not meter.event.attr.freq:
        return meter.happened, meter.period
    return meter.enabled_ns, meter.period_ns

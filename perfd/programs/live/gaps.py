"""The samples that a real machine would have written, and that perfd cannot get.

None is made up. But their ring wakes as often as they would have woken it, so that the calls which
this prompts are seen, on any host. A note tells the gate that calls for each sample were not.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from perfd.model.hardware.clock import MILLISECOND, TIME_MAX_NS
from perfd.programs.link import Link
from perfd.programs.live.meters import Meter, Meters
from perfd.programs.process import OpenEvent
from perfd.programs.rings import samples_per_wakeup

#: A probe's timer is not quite in step with its meter, and may be so many periods behind.
_SLACK = 2
_OF_THE_REST = (
    "Only the program's own work in user mode is sampled: not the kernel, tracepoints, switches,"
    " cgroups, a CPU's other work, or time that was skipped in a spin."
)


@dataclass
class _Gap:
    meter: Meter
    #: It is a task's, and lacks only what its probe cannot see.
    is_probed: bool
    is_noted: bool = False
    #: How much of its progress has had its samples, or been found to lack them.
    covered: int = 0
    #: Those that lack since the last wakeup, and the machine's time before which none can be due.
    samples: int = 0
    due_ns: int = 0

    @property
    def is_only_spins(self) -> bool:
        return self.is_probed and bool(self.meter.event.attr.exclude_kernel)

    def progress(self) -> tuple[int, int]:
        """How far it has got, and how far apart its samples are, or 0 if that is not known.

        A task's faults and switches go by their real number, and all else by time.
        """
        meter = self.meter
        if meter.event.target and meter.sources is not None and not meter.event.attr.freq:
            return meter.happened, meter.period
        if self.is_only_spins:
            return meter.spun_ns, meter.period_ns
        return meter.enabled_ns - self.is_probed * _SLACK * meter.period_ns, meter.period_ns


class Gaps:
    def __init__(self, link: Link, meters: Meters) -> None:
        self._link, self._meters = link, meters
        self.of: dict[OpenEvent, _Gap] = {}
        self._next_ns = 0

    def add(self, event: OpenEvent, *, is_probed: bool = False, is_noted: bool = False) -> None:
        self.of[event] = _Gap(self._meters.of[event], is_probed, is_noted)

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

    def find(self) -> Iterator[tuple[OpenEvent, int, bool]]:
        """Each event that has lacked some more, how many of those count towards its limit, and
        whether they wake its ring. A probe keeps to the limit by itself."""
        if (now_ns := self._link.time_ns) < self._next_ns:
            return
        self._next_ns = now_ns + MILLISECOND
        due = [event for event, gap in self.of.items() if gap.due_ns <= now_ns]
        self._meters.look_at(due)
        for event in due:
            gap = self.of[event]
            meter, (progress, period) = gap.meter, gap.progress()
            samples = period and max(progress - gap.covered, 0) // period
            gap.covered += samples * period
            if event.target and event.cpu not in (None, event.target.cpu):
                continue
            lacks = samples if gap.is_probed else meter.enabled_ns
            if lacks and event.ring and not gap.is_noted:
                self._link.notes.add("unsampled", _OF_THE_REST)
                gap.is_noted = True
            if gap.is_noted and not period and event.target is None:
                gap.due_ns = TIME_MAX_NS
            if samples and (event.ring or meter.limit):
                samples, most = min(samples, meter.limit or samples), samples_per_wakeup(event)
                wakeups, gap.samples = divmod(gap.samples + samples, most)
                if event.target is None and not meter.limit:
                    gap.due_ns = now_ns + (most - gap.samples - 1) * period
                yield event, 0 if gap.is_probed else samples, wakeups > 0

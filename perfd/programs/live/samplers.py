"""Which of the host's probes serves each of a program's events, and when it is on."""

from collections.abc import Iterable, Mapping

from perfd.programs.abi import Ioctl
from perfd.programs.live.meters import Meters
from perfd.programs.live.probes import Probe, Probes, happens_on_the_host
from perfd.programs.process import OpenEvent, Thread


class Samplers:
    def __init__(self, meters: Meters, threads: Mapping[int | None, Thread]) -> None:
        self._meters, self._threads = meters, threads
        self.probes = Probes()
        self.of: dict[OpenEvent, Probe] = {}
        #: Those that events on single CPUs share, by what makes events alike.
        self._shared: dict[tuple[Thread | None, bytes, Probe | None], list[Probe]] = {}

    def add(self, event: OpenEvent) -> str | None:
        """Returns why the host refuses to sample for it, if it does."""
        leader = self.of.get(event.leader or event)
        key = event.target, bytes(event.attr), leader
        like = [] if event.cpu is None else self._shared.get(key, [])
        if (probe := next((each for each in like if event.cpu not in each.events), None)) is None:
            probe = self._start(event, leader)
            if event.cpu is not None:
                self._shared[key] = [*like, probe]
        probe.events[event.cpu], self.of[event] = event, probe
        if event.cpu is not None:
            self._switch(probe)
        return probe.refusal

    def _start(self, event: OpenEvent, leader: Probe | None) -> Probe:
        needed = [self._meters.of[each] for each in (event, event.leader) if each]
        is_on = self._meters.counts(event)
        at_exec = not is_on and all(m.is_on or m.event.attr.enable_on_exec for m in needed)
        probe = Probe(event, needed[0].rate, is_on=is_on, is_on_at_exec=at_exec)
        # Any of the program's threads may come to a CPU.
        ours = (each for each in self._threads.values() if not each.is_foreign)
        self.probes.start(probe, leader, [event.target] if event.target else ours)
        return probe

    def remove(self, event: OpenEvent) -> None:
        if (probe := self.of.pop(event, None)) is not None:
            del probe.events[event.cpu]
            if not probe.events:
                probe.closing.close()
                kept = ((key, [p for p in like if p.events]) for key, like in self._shared.items())
                self._shared = {key: like for key, like in kept if like}

    def signalling(self, event: OpenEvent) -> list[int]:
        """The host's descriptors that can send its signals. Those for a CPU's would send them
        wherever the thread was."""
        return self.of[event].fds if event in self.of and event.target else []

    def switch(self, events: Iterable[OpenEvent]) -> None:
        """They may have been enabled or disabled."""
        for probe in filter(None, map(self.of.get, events)):
            self._switch(probe)

    def follow_moves(self) -> None:
        for like in self._shared.values():
            for probe in like:
                if probe.cpu != probe.target.cpu and not probe.attr.inherit:
                    self._switch(probe)

    def _switch(self, probe: Probe) -> None:
        """It is on if the event for its thread's CPU is. Its heirs may be on any."""
        probe.cpu = probe.target.cpu
        events = probe.events.values() if probe.attr.inherit else [probe.event_for(probe.target)]
        is_on = any(event and self._meters.counts(event) for event in events)
        probe.ioctl(Ioctl.ENABLE if is_on else Ioctl.DISABLE)

    def set_period(self, event: OpenEvent) -> None:
        if probe := self.of.get(event):
            probe.set_period(self._meters.of[event].period)

    def refresh(self, event: OpenEvent, samples: int) -> None:
        if probe := self.of.get(event):
            meter = self._meters.of[event]
            if meter.sources and probe.fds and happens_on_the_host(event.attr):
                # Only the probe's count stops at the very limit.
                meter.sources = ()
                probe.take_hits()
            probe.ioctl(Ioctl.REFRESH, samples)

    def take_hits(self, events: Iterable[OpenEvent]) -> None:
        for probe in filter(None, map(self._counting, events)):
            hits = probe.take_hits()
            if there := probe.event_for(probe.target):
                self._meters.of[there].occurrences += hits

    def reset(self, event: OpenEvent) -> None:
        if (probe := self._counting(event)) and probe.event_for(probe.target) is event:
            probe.reset()

    def _counting(self, event: OpenEvent) -> Probe | None:
        """Its probe, if its count comes from there and not from /proc."""
        is_unmetered = happens_on_the_host(event.attr) and not self._meters.of[event].sources
        return self.of.get(event) if is_unmetered else None

"""Which of the host's probes serves each of a program's events, and when it is on."""

from collections.abc import Iterable, Mapping

from perfd.programs.abi import Ioctl, Type
from perfd.programs.live.meters import Meters
from perfd.programs.live.probes import Probe, Probes, happens_on_the_host
from perfd.programs.live.signals import Signals
from perfd.programs.process import OpenEvent, Thread


class Samplers:
    def __init__(
        self, meters: Meters, signals: Signals, threads: Mapping[int | None, Thread]
    ) -> None:
        self._meters, self._signals, self._threads = meters, signals, threads
        self.probes = Probes()
        self.of: dict[OpenEvent, Probe] = {}
        self.refused: set[Probe] = set()
        #: Those that events on single CPUs share, by what makes events alike.
        self._shared: dict[tuple[Thread | None, bytes, int, Probe | None], list[Probe]] = {}

    def add(self, event: OpenEvent) -> str | None:
        """Returns why the host refuses to sample for it, if it does."""
        leader = self.of.get(event.leader or event)
        key = event.target, bytes(event.attr), self._meters.of[event].period, leader
        like = [] if event.cpu is None else self._shared.get(key, [])
        if (probe := next((each for each in like if event.cpu not in each.events), None)) is None:
            probe = self._start(event, leader)
            if event.cpu is not None:
                self._shared[key] = [*like, probe]
        probe.events[event.cpu], self.of[event] = event, probe
        if event.cpu is None:
            probe.serving = event
        else:
            self._switch(probe)
        if event.attr.exclude_kernel:
            self._count_by_probe(event)  # /proc includes the faults that the kernel takes.
        return probe.refusal

    def _start(self, event: OpenEvent, leader: Probe | None) -> Probe:
        needed = [self._meters.of[each] for each in (event, event.leader) if each]
        is_on = self._meters.counts(event)
        at_exec = any(m.armed for m in needed) and all(m.is_on or m.armed for m in needed)
        probe = Probe(event, needed[0].period, needed[0].rate, is_on=is_on, is_on_at_exec=at_exec)
        # Any of the program's threads may come to a CPU.
        ours = (each for each in self._threads.values() if not each.is_foreign)
        self.probes.start(probe, leader, [event.target] if event.target else ours)
        if probe.refusal:
            self.refused.add(probe)
        return probe

    def remove(self, event: OpenEvent) -> None:
        if (probe := self.of.pop(event, None)) is not None:
            del probe.events[event.cpu]
            if not probe.events:
                probe.closing.close()
                self.refused.discard(probe)
                kept = ((key, [p for p in like if p.events]) for key, like in self._shared.items())
                self._shared = {key: like for key, like in kept if like}

    def aim_signals(self, event: OpenEvent) -> None:
        """Where its signals go has changed."""
        if (probe := self.of.get(event)) is None or probe.serving is not event:
            return
        self._signals.aim(probe.fds, event)
        if probe.period and event in self._signals.numbers and not probe.detuning:
            # Timers in step would fire during each other's signals, and those samples be lost.
            others = {self.of.get(each) for each in self._signals.numbers} - {probe}
            probe.detuning = sum(bool(each and each.target is probe.target) for each in others)
            if probe.detuning:
                self.set_period(event)

    def switch(self, events: Iterable[OpenEvent]) -> None:
        """They may have been enabled or disabled."""
        for probe in filter(None, map(self.of.get, events)):
            self._switch(probe)

    def follow_moves(self) -> None:
        for like in self._shared.values():
            for probe in like:
                if probe.cpu != probe.target.cpu:
                    self._switch(probe)

    def _switch(self, probe: Probe) -> None:
        """It is on if the event for its thread's CPU is. Its heirs may be on any."""
        probe.cpu, there = probe.target.cpu, probe.event_for(probe.target)
        if there and there.target and there is not probe.serving:
            probe.serving = there
            self.aim_signals(there)
        events = probe.events.values() if probe.attr.inherit else [there]
        is_on = any(event and self._meters.counts(event) for event in events)
        probe.ioctl(Ioctl.ENABLE if is_on else Ioctl.DISABLE)

    def set_period(self, event: OpenEvent) -> None:
        if event.target is None and event in self.of:
            # Its probe serves other CPUs too, and threads that no new period would reach.
            self.remove(event)
            self.add(event)
        elif probe := self.of.get(event):
            probe.set_period(self._meters.of[event].period)

    def settle(self, probe: Probe) -> None:
        """Its first samples have been copied."""
        if probe.is_starting and probe.serving:
            probe.is_starting = False
            self.set_period(probe.serving)

    def follow_share(self, event: OpenEvent) -> None:
        share = self._meters.of[event].sampling_share
        if (probe := self.of.get(event)) and probe.period and probe.share != share:
            probe.share = share
            self.set_period(event)

    def refresh(self, event: OpenEvent, samples: int) -> None:
        if (probe := self.of.get(event)) and probe.serving is event:
            self._count_by_probe(event)  # Only its count stops at the very limit.
            probe.ioctl(Ioctl.REFRESH, samples)

    def stop(self, event: OpenEvent) -> None:
        """It has come to its limit. Some hosts never start such a breakpoint again."""
        if event.attr.type == Type.BREAKPOINT and (probe := self.of[event]).fds:
            self.take_hits([event])
            probe.closing.close()
            probe.attr.disabled = 1
            self.probes.start(
                probe, self.of.get(event.leader) if event.leader else None, [probe.target]
            )
            probe.reset()
            self.aim_signals(event)
        self.switch(event.group)

    def _count_by_probe(self, event: OpenEvent) -> None:
        meter, probe = self._meters.of[event], self.of[event]
        if meter.sources and probe.fds and event.target and happens_on_the_host(event.attr):
            meter.sources = ()
            if probe.serving is event:
                probe.take_hits()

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
        if not (event.target and happens_on_the_host(event.attr)) or self._meters.of[event].sources:
            return None
        return self.of.get(event)

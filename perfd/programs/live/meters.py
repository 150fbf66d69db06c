"""The counts of a task's events, from what the host's /proc says that its threads really did.

In the model a counted task runs all the time, so that no cost depends on the host. Here its times
become the CPU time that it used. The model gives each event's rate, and its share of a counter.
Host events could count too, but some hosts deny them, and a user's see no context switches.
A CPU's event has a meter only for its samples' sake, which follows the machine's clock.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any

from perfd.model.hardware.clock import MILLISECOND
from perfd.model.hardware.generic import TRACEPOINT_IDS
from perfd.programs.abi import EventAttr, Software, Type
from perfd.programs.link import Link
from perfd.programs.live import procfs
from perfd.programs.live.probes import timer_period_ns
from perfd.programs.process import OpenEvent, Thread

#: A share of a counter is taken over so many samples, and over several turns.
_SHARE_PERIODS, _SHARE_MIN_NS = 10, 40 * MILLISECOND
_SOURCES: dict[tuple[int, int], tuple[str, ...]] = {
    (Type.SOFTWARE, Software.PAGE_FAULTS): ("minor", "major"),
    (Type.SOFTWARE, Software.PAGE_FAULTS_MIN): ("minor",),
    (Type.SOFTWARE, Software.PAGE_FAULTS_MAJ): ("major",),
    (Type.SOFTWARE, Software.CONTEXT_SWITCHES): ("sleeps",),
    (Type.TRACEPOINT, TRACEPOINT_IDS.start): ("sleeps",),
}


def _sources(attr: EventAttr) -> tuple[str, ...] | None:
    """The figures of a thread that an event sums, or None if it is no count of occurrences."""
    if attr.type == Type.BREAKPOINT:
        return ()
    if (sources := _SOURCES.get((attr.type, attr.config))) is None:
        return None
    return () if (attr.exclude_kernel if "sleeps" in sources else attr.exclude_user) else sources


@dataclass(eq=False)
class Meter:
    event: OpenEvent
    #: What it counts in a millisecond on a counter.
    rate: int
    sources: tuple[str, ...] | None
    #: Its period or frequency.
    period: int
    #: Whether it is enabled, as last set, and in each thread that has it.
    is_on: bool
    on: dict[Thread, bool] = field(default_factory=dict)
    #: The threads whose next exec enables it.
    armed: set[Thread] = field(default_factory=set)
    #: How many more samples it takes before it stops, or 0 for no limit.
    limit: int = 0
    #: The part of its enabled time that its samples stand for.
    sampled_ns: int = 0
    #: For a CPU's, the machine's time at the last look.
    looked_ns: int = 0
    #: Since its last reset, and in all.
    occurrences: int = 0
    happened: int = 0
    #: Its enabled time, the part that was on other CPUs, and the part here that the clock skipped.
    enabled_ns: int = 0
    away_ns: int = 0
    spun_ns: int = 0
    #: For its blank samples' sake, each thread's time here since it last had one.
    busy_ns: Counter[Thread] = field(default_factory=Counter)
    #: Its time on a counter, in all and since its last reset.
    running_ns: int = 0
    counted_ns: int = 0
    #: Its enabled time whose share is not known yet, in all and since its last reset.
    unshared_ns: int = 0
    uncounted_ns: int = 0
    #: The model's running and enabled times at the last read, and their growth before it.
    modelled: tuple[int, int] = (0, 0)
    share: tuple[int, int] = (1, 1)
    #: For its samples' sake: those times when they were last asked for, and its share by them.
    asked: tuple[int, int] | None = (0, 0)
    sampling_share: float = 1
    #: What each child has added since the last reset. No reset clears that of those that ended.
    of_children: dict[Thread, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    of_ended: Counter[str] = field(default_factory=Counter)
    #: Its value in the last sample of each event that reads it.
    sampled: Counter[OpenEvent] = field(default_factory=Counter)

    def take_share(self, running_ns: int, enabled_ns: int) -> None:
        """These are the model's times. While they stand still, the last share holds."""
        if enabled_ns > self.modelled[1]:
            whole = enabled_ns - self.modelled[1]
            self.share = min(max(running_ns - self.modelled[0], 0), whole), whole
            self.modelled = running_ns, enabled_ns

    def value(self, modelled: int = 0) -> int:
        """Also settles `running_ns`. What has no rate, such as a migration, is the model's."""
        part, whole = self.share
        self.running_ns += self.unshared_ns * part // whole
        self.counted_ns += self.uncounted_ns * part // whole
        self.unshared_ns = self.uncounted_ns = 0
        if self.sources is not None:
            return self.occurrences
        return self.counted_ns * self.rate // MILLISECOND % 2**64 if self.rate else modelled

    @property
    def period_ns(self) -> int:
        """The enabled time from one sample to the next, or 0 if none is to come by time."""
        attr = self.event.attr
        if not (attr.samples and self.rate and self.sampling_share):
            return 0
        period_ns = timer_period_ns(self.period, self.rate, is_frequency=bool(attr.freq))
        return int(period_ns / self.sampling_share)

    def take_sampling_share(self, running_ns: int, enabled_ns: int) -> None:
        """These are the model's times. A new share restarts its timer, so it may not come often."""
        if self.asked is not None:
            whole = enabled_ns - self.asked[1]
            if whole < max(_SHARE_PERIODS * self.period_ns, _SHARE_MIN_NS):
                return
            self.sampling_share = (running_ns - self.asked[0]) / whole
        self.asked = running_ns, enabled_ns

    def take_busiest(self) -> Thread | None:
        """None for a CPU's."""
        if not self.busy_ns:
            return self.event.target
        ((thread, _),) = self.busy_ns.most_common(1)
        self.busy_ns[thread] = 0
        return thread

    def refresh(self, samples: int) -> None:
        if self.limit <= 0:
            self.sampled_ns = self.enabled_ns
        self.limit += samples

    def value_in_sample(self, sampler: "Meter", period: int) -> int | None:
        """From one sample to the next is one period, however late they are copied.

        None if its growth does not follow from that.
        """
        if self is not sampler:
            if not (self.rate and sampler.rate and self.sources is sampler.sources is None):
                return None
            period = period * self.rate // sampler.rate * self.is_on
        self.sampled[sampler.event] += period
        return self.sampled[sampler.event] % 2**64

    def add(self, thread: Thread | None, ns: int, occurrences: int) -> None:
        self.enabled_ns += ns
        self.unshared_ns += ns
        self.uncounted_ns += ns
        self.occurrences += occurrences
        self.happened += occurrences
        if thread and thread is not self.event.target:
            self.of_children[thread].update(ns=ns, occurrences=occurrences)

    def take_back(self, ns: int) -> None:
        """As much of that time as has not been read."""
        ns = min(ns, self.unshared_ns, self.uncounted_ns)
        self.add(None, -ns, 0)

    def reset(self) -> None:
        self.occurrences = self.of_ended["occurrences"]
        self.counted_ns, self.uncounted_ns = 0, self.of_ended["ns"]
        self.of_children.clear()
        self.sampled.clear()


@dataclass
class _Account:
    #: An exec changes a thread's pid a little after `Thread.pid` says so.
    tid: int
    meters: dict[Meter, None] = field(default_factory=dict)
    #: The figures that its meters need, as last read.
    figures: dict[str, int] = field(default_factory=dict)
    #: Sleeps that perfd caused, and that have yet to be taken off.
    excused: int = 0
    traps: int = 0


class Meters:
    """`lead_ns` says how much of a thread's work the machine's clock has yet to come to.

    `on_ended` is told of an event that no thread has any more.
    """

    def __init__(
        self, link: Link, lead_ns: Callable[[int], int], on_ended: Callable[[OpenEvent], None]
    ) -> None:
        self._link, self._lead_ns, self._on_ended = link, lead_ns, on_ended
        self.of: dict[OpenEvent, Meter] = {}
        self.accounts: dict[Thread, _Account] = {}
        #: Sleeps that an event wants records of, and how many, until those are written.
        self.switches: list[tuple[OpenEvent, Thread, int]] = []

    def add(self, event: OpenEvent, rate: int, *, is_on: bool) -> None:
        thread, attr = event.target, event.attr
        meter = self.of[event] = Meter(event, rate, _sources(attr), attr.sample_period, is_on)
        if thread is None:
            meter.looked_ns = self._link.time_ns
            return
        self.look([thread])
        meter.on[thread] = meter.is_on
        if attr.enable_on_exec:
            meter.armed.add(thread)
        meter.share = int(event.cpu in (None, thread.cpu)), 1
        account = self.accounts.setdefault(thread, _Account(thread.pid or 0))
        account.meters[meter] = None
        wanted = {"ns", *account.figures, *(meter.sources or ()), *["sleeps"] * attr.context_switch}
        if wanted - account.figures.keys():
            account.figures = (
                _figures(thread, account, wanted, self._lead_ns(account.tid)) | account.figures
            )

    def remove(self, event: OpenEvent) -> None:
        meter = self.of.pop(event)
        for thread in list(meter.on):
            self._detach(meter, thread)

    def reading(self, members: list[OpenEvent], modelled: list[int]) -> dict[str, Any]:
        """As `event.read` or `event.read_group` would give it."""
        first, values = self.of[members[0]], []
        for member, value in zip(members, modelled, strict=True):
            (meter := self.of[member]).share = first.share
            values.append(meter.value(value))
        times = {"enabled": first.enabled_ns, "running": first.running_ns}
        return {"value": values[0], "values": values, **times}

    def counts(self, event: OpenEvent, thread: Thread | None = None) -> bool:
        """Whether it and its leader are enabled: in that thread, or else as last set."""
        meters = (self.of.get(each) for each in (event, event.leader) if each)
        return all(m.on.get(thread, m.is_on) if thread else m.is_on for m in meters if m)

    def switch(self, event: OpenEvent, *, on: bool) -> None:
        """What was done before must have been looked at."""
        meter = self.of[event]
        meter.is_on, meter.on = on, dict.fromkeys(meter.on, on)

    def count_down(self, event: OpenEvent, samples: int) -> bool:
        """Samples have come. Returns whether a refreshed event has thereby reached its limit."""
        meter = self.of[event]
        meter.sampled_ns += samples * meter.period_ns
        if meter.limit <= 0:
            return False
        meter.limit = max(meter.limit - samples, 0)
        if not meter.limit:
            self.keep_to_samples(event, periods_more=0)
            self.switch(event, on=False)
        return not meter.limit

    def keep_to_samples(self, event: OpenEvent, *, periods_more: int) -> None:
        """It and its members give back the time that its samples do not account for."""
        self.look_at(event.group, is_last=True)
        meter = self.of[event]
        excess_ns = meter.enabled_ns - meter.sampled_ns - periods_more * meter.period_ns
        if excess_ns > 0 and meter.period_ns and meter.sources is None:
            for member in filter(self.counts, (event, *event.siblings)):
                self.of[member].take_back(excess_ns)
            meter.sampled_ns = meter.enabled_ns - periods_more * meter.period_ns

    def inherit(self, parent: Thread, child: Thread, *, is_thread: bool) -> None:
        if parent not in self.accounts:
            return
        account = _Account(child.pid or 0, excused=1)  # It starts stopped, for its tracer.
        for meter in self.accounts[parent].meters:
            attr = meter.event.attr
            if attr.is_inherited(by_thread=is_thread):
                meter.on[child], account.meters[meter] = meter.on[parent], None
                if meter.event.target in meter.armed:
                    meter.armed.add(child)
        if account.meters:
            account.figures = dict.fromkeys(self.accounts[parent].figures, 0)
            self.accounts[child] = account

    def move(self, thread: Thread) -> None:
        """It is about to. Time on other CPUs says nothing of a share."""
        self.look([thread])
        for meter in self._meters_of(thread):
            if meter.event.cpu is not None and meter.event.target is thread:
                meter.asked = None

    def exec(self, thread: Thread) -> None:
        self.look([thread])
        for meter in self._meters_of(thread):
            if meter.event.attr.remove_on_exec:
                self._end(meter, thread)
            elif thread in meter.armed:
                meter.armed.remove(thread)
                meter.is_on = meter.on[thread] = True

    def exit(self, thread: Thread) -> None:
        self.look([thread], is_last=True)
        for meter in self._meters_of(thread):
            self._end(meter, thread)

    def trapped(self, thread: Thread) -> bool:
        """Returns whether a sleep was excused. One that perfd has preempted has not slept."""
        if (account := self.accounts.get(thread)) is None:
            return False
        account.traps += 1
        if "sleeps" not in account.figures:
            return False
        try:
            sleeps, is_asleep = procfs.sleeps(account.tid)
        except OSError:
            return False
        account.excused += is_asleep
        self._credit(thread, account, {"sleeps": sleeps})
        return is_asleep

    def excuse(self, thread: Thread, sleeps: int) -> None:
        """So many more of its sleeps are perfd's doing."""
        if (account := self.accounts.get(thread)) and "sleeps" in account.figures:
            account.excused += sleeps

    def slept(self, thread: Thread) -> None:
        """A sleep that is surely its own, and that the host's figure is not asked about."""
        self._spread(thread, self.accounts[thread], {"sleeps": 1})

    def look(self, threads: Iterable[Thread], *, is_last: bool = False) -> None:
        """Enter what they have done since the last look. The last takes in any lead."""
        for thread in threads:
            if account := self.accounts.get(thread):
                lead_ns = 0 if is_last else self._lead_ns(account.tid)
                figures = _figures(thread, account, account.figures, lead_ns)
                self._credit(thread, account, figures)

    def look_at(self, events: Iterable[OpenEvent], *, is_last: bool = False) -> None:
        """The same, for the threads or CPUs of these."""
        threads: dict[Thread, bool] = {}
        for event in events:
            threads |= (meter := self.of[event]).on
            if event.target is None:
                meter.add(None, (self._link.time_ns - meter.looked_ns) * self.counts(event), 0)
                meter.looked_ns = self._link.time_ns
        self.look(threads, is_last=is_last)

    def _meters_of(self, thread: Thread) -> list[Meter]:
        return list(self.accounts[thread].meters) if thread in self.accounts else []

    def _credit(self, thread: Thread, account: _Account, figures: dict[str, int]) -> None:
        grown = {name: n - account.figures.get(name, n) for name, n in figures.items()}
        account.figures |= figures
        if "sleeps" in grown:
            sleeps = grown["sleeps"] - account.excused
            grown["sleeps"], account.excused = max(sleeps, 0), int(sleeps < 0)
        self._spread(thread, account, grown)

    def _spread(self, thread: Thread, account: _Account, grown: dict[str, int]) -> None:
        span_ns, sleeps = grown.get("ns", 0), grown.get("sleeps", 0)
        for meter in account.meters if any(grown.values()) else ():
            if self.counts(meter.event, thread):
                is_here = meter.event.cpu in (None, thread.cpu)
                sources = meter.sources if is_here and meter.sources else ()
                meter.add(thread, span_ns, sum(max(grown.get(each, 0), 0) for each in sources))
                if not is_here:
                    meter.away_ns += span_ns
                    continue
                meter.busy_ns[thread] += span_ns
                meter.spun_ns += grown.get("spun", 0)
                if sleeps and meter.event.attr.context_switch:
                    self.switches.append((meter.event, thread, sleeps))

    def _end(self, meter: Meter, thread: Thread) -> None:
        self._detach(meter, thread)
        meter.of_ended.update(meter.of_children.pop(thread, ()))
        if not meter.on:
            self._on_ended(meter.event)

    def _detach(self, meter: Meter, thread: Thread) -> None:
        if thread is not meter.event.target:
            meter.armed.discard(thread)
        del meter.busy_ns[thread], meter.on[thread], self.accounts[thread].meters[meter]
        if not self.accounts[thread].meters:
            del self.accounts[thread]


def _figures(
    thread: Thread, account: _Account, wanted: Container[str], lead_ns: int
) -> dict[str, int]:
    """Nothing, if it has gone."""
    for tid in dict.fromkeys((account.tid, thread.pid or 0)):
        try:
            # The host's figure lags while a thread runs, and yet a call always takes some time.
            used_ns = procfs.cpu_ns(tid) + account.traps + thread.spun_ns - lead_ns
            figures = {"ns": max(used_ns, account.figures.get("ns", 0)), "spun": thread.spun_ns}
            if "sleeps" in wanted:
                figures["sleeps"] = procfs.sleeps(tid)[0]
            if "minor" in wanted or "major" in wanted:
                figures["minor"], figures["major"] = procfs.faults(tid)
        except OSError:
            continue
        account.tid = tid
        return figures
    return {}

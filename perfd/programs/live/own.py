"""A task's own counts and samples. Nothing here makes a call that costs the machine anything.

Counts come from `meters`, and records from `probes`. The program could have been given a probe's
descriptor, but then its ids, CPUs, times and periods would be the host's, and a ring for each of
the machine's CPUs would pass the limit on locked memory. So each record is rewritten and copied.

Where the host refuses a probe, its ring stays empty. It still wakes as often as it would have, so
that the program makes the same calls, and has the same verdict.
"""

import ctypes
from collections.abc import Mapping
from mmap import mmap
from time import CLOCK_MONOTONIC, monotonic_ns
from typing import Any

from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.programs import abi
from perfd.programs.abi import EventAttr, Ioctl, Sample, Software, Type
from perfd.programs.link import Link
from perfd.programs.live import procfs, records
from perfd.programs.live.buffers import Buffer
from perfd.programs.live.clock import WallClock
from perfd.programs.live.files import EventFiles
from perfd.programs.live.meters import Meters
from perfd.programs.live.notices import Notices
from perfd.programs.live.polls import POLLS
from perfd.programs.live.probes import Probe, Probes, happens_on_the_host, has_side_band
from perfd.programs.live.seccomp import Trap
from perfd.programs.live.signals import Signals
from perfd.programs.live.tracer import BY_SIGTRAP
from perfd.programs.live.wakeups import Wakeups
from perfd.programs.observer import Observer
from perfd.programs.process import OpenEvent, Ring, Thread
from perfd.programs.rings import wakeup_terms
from perfd.programs.syscalls import pack_reading

#: How long a record may wait in the host's ring, unless the program makes a call.
_COPY_NS = 2 * MILLISECOND
#: After these, a thread stops for its tracer.
_TRACED = ("execve", "execveat", "clone", "clone3")
_SILENT = (Software.DUMMY, Software.BPF_OUTPUT)
_OF_A_CPU = "An event on a CPU or a cgroup gets no samples or records. Its interrupts are counted."
_UNSAMPLED = "No samples come of switches, migrations, tracepoints, traces, or the kernel's work."
_UNMEASURED = "This host has no /proc/PID/schedstat, so a task's counts and times stay 0."
_REFUSED = "No samples, records, signals or breakpoints' hits came: the host refused an event ({})."


class OwnEvents(Observer):
    def __init__(
        self, link: Link, threads: Mapping[int | None, Thread], files: EventFiles, clock: WallClock
    ) -> None:
        self._link, self._threads, self._clock = link, threads, clock
        self.notices, self.signals = Notices(), Signals()
        self._meters, self._probes, self._wakeups = (
            Meters(clock.lead_ns, files.event_ended),
            Probes(),
            Wakeups(files, clock),
        )
        self.probe_of: dict[OpenEvent, Probe] = {}
        #: Those that events on single CPUs share, by what makes events alike.
        self._shared: dict[tuple[Thread, bytes, Probe | None], list[Probe]] = {}
        #: The timers that the host refused, and how much of their tasks' time each has covered.
        self._refused: dict[Probe, int] = {}
        self._buffers: dict[Ring, Buffer] = {}
        #: The host's time and the machine's at the last copy, and the last time in a record.
        self._copied, self._stamp_ns = (monotonic_ns(), 0), 0
        #: For each event and thread whose last record is of a switch out, the thread's ids.
        self._asleep: dict[tuple[OpenEvent, Thread], int] = {}
        self._was_excused = False
        self._is_measured = procfs.has_cpu_times()

    def close(self) -> None:
        self._probes.close()
        self.notices.close()
        self.signals.close()

    # What the supervisor tells it.

    def patience_ns(self) -> int:
        return _COPY_NS if self._probes.rings or self._asleep or self._refused else SECOND

    def received(self, trap: Trap) -> None:
        if self._buffers:
            self._wakeups.returned(trap.tid)

    def before(self, thread: Thread) -> None:
        """It is about to be served."""
        self._was_excused = self._meters.trapped(thread)
        self.copy()

    def after(self, trap: Trap, thread: Thread) -> None:
        if self._buffers and trap.name in POLLS:
            self._wakeups.polls(trap)
        if thread in self._meters.accounts:
            self._meters.excuse(thread, trap.gifts + (trap.name in _TRACED))
            if self._clock.holds(trap.tid):
                self._meters.excuse(thread, not self._was_excused)
                self._meters.slept(thread)
        if self._meters.switches:
            self.copy()
        for like in self._shared.values():
            for probe in like:
                if probe.cpu != probe.target.cpu and not probe.attr.inherit:
                    self._switch_probe(probe)

    def look(self) -> None:
        """Nothing tells of the end of a thread that is not traced."""
        self._meters.look(self._meters.accounts)
        self.notices.want(is_wanted=bool(self._meters.of or self.signals.senders))

    def attend(self, tid: int) -> None:
        """To one of `notices`."""
        if thread := self._threads.get(tid):
            self._meters.excuse(thread, 1)
            self._meters.look([thread], is_last=True)
        self.copy()

    def mapped(self, event: OpenEvent, memory: mmap, *, is_writable: bool) -> None:
        assert event.ring is not None
        self._buffers = {ring: each for ring, each in self._buffers.items() if ring.mapped_through}
        buffer = Buffer(event.ring, overwrites=not is_writable)
        self._buffers.setdefault(event.ring, buffer).add(memory)

    # What `SystemCalls` tells it.

    def opened(self, event: OpenEvent) -> None:
        attr, note = event.attr, self._link.notes.add
        samples = attr.sample_period and not (attr.type == Type.SOFTWARE and attr.config in _SILENT)
        if event.target is None:
            if samples or has_side_band(attr) or attr.context_switch:
                note("not_served", _OF_A_CPU)
            return
        rate = self._link.use(event, event.opener, "event.info", rate=True)["rate"]
        if samples and not attr.disabled:
            self._clock.forget_lead(event.target.pid or 0)
        self._meters.add(event, rate)
        if not self._is_measured:
            note("caution", _UNMEASURED)
        self.notices.want(is_wanted=True)
        is_sampled = samples and (rate or happens_on_the_host(attr)) and not attr.exclude_user
        if samples and not is_sampled:
            note("not_served", _UNSAMPLED)
        if is_sampled or has_side_band(attr) or attr.type == Type.BREAKPOINT:
            self._probe(event, event.target, rate)
        if attr.sigtrap:
            self.signals.senders[BY_SIGTRAP].add(event)

    def reading(self, event: OpenEvent, modelled: Mapping[str, Any]) -> Mapping[str, Any]:
        if event.target is None:
            return modelled
        members = event.group if "values" in modelled else [event]
        for member in members:
            self._take_hits(member)
        first = self._meters.of[members[0]]
        self._meters.look(first.on)
        first.take_share(modelled["running"], modelled["enabled"])
        return self._reading(members, modelled.get("values") or [modelled["value"]])

    def controlled(self, event: OpenEvent, request: int, argument: int) -> None:
        if event.target is None:
            return
        probe = self.probe_of.get(event)
        if request == Ioctl.PERIOD:
            if probe:
                probe.set_period(argument)
            return
        threads = self._meters.of[event].on
        if event.attr.sample_period and request in (Ioctl.ENABLE, Ioctl.REFRESH):
            # Work that is done already cannot be sampled. This must not depend on having a probe.
            for thread in threads:
                self._clock.forget_lead(thread.pid or 0)
        self._meters.look(threads)
        is_whole = request != Ioctl.REFRESH and argument & abi.PERF_IOC_FLAG_GROUP
        for member in event.group if is_whole else [event]:
            self._take_hits(member)
            if request == Ioctl.RESET:
                self._reset(member)
            else:
                self._meters.switch(member, on=request != Ioctl.DISABLE)
        if request == Ioctl.REFRESH and probe:
            meter = self._meters.of[event]
            if meter.sources and probe.fds and happens_on_the_host(event.attr):
                # Only the probe's count stops at the very limit.
                meter.sources = ()
                probe.take_hits()
            probe.limit += (more := ctypes.c_int(argument).value)
            probe.ioctl(Ioctl.REFRESH, more)
        if request != Ioctl.RESET:
            self._switch_probes(event)

    def modified(self, event: OpenEvent, wanted: EventAttr) -> None:
        if probe := self.probe_of.get(event):
            probe.move(wanted)

    def closing(self, event: OpenEvent) -> None:
        self.signals.closing(event)
        if event.target is None:
            return
        self._meters.remove(event)
        if (probe := self.probe_of.pop(event, None)) is not None:
            del probe.events[event.cpu]
            if not probe.events:
                probe.closing.close()
                self._refused.pop(probe, None)
                kept = ((key, [p for p in like if p.events]) for key, like in self._shared.items())
                self._shared = {key: like for key, like in kept if like}
        if event.siblings:
            self._switch_probes(event)

    def cloned(self, parent: Thread, child: Thread, *, is_thread: bool) -> None:
        self._meters.inherit(parent, child, is_thread=is_thread)

    def moving(self, thread: Thread) -> None:
        self._meters.look([thread])
        for event in self.probe_of:
            if event.cpu == thread.cpu:
                self._take_hits(event)

    def execing(self, thread: Thread) -> None:
        self._meters.exec(thread)

    def exiting(self, thread: Thread) -> None:
        self._meters.exit(thread)
        self._wakeups.returned(thread.pid or 0)

    # Probes and their records.

    def copy(self) -> None:
        """Bring the program's rings up to date."""
        if self._probes.rings:
            self._copy_from_the_host()
        if self._refused:
            self._wake_without_samples()
        if self._meters.switches or self._asleep:
            self._record_switches()

    def _wake_without_samples(self) -> None:
        for probe, covered_ns in self._refused.items():
            if (event := probe.event_for(probe.target)) is None:
                continue
            self._meters.look((meter := self._meters.of[event]).on)
            samples = max(meter.enabled_ns - covered_ns, 0) // probe.attr.sample_period
            self._refused[probe] += samples * probe.attr.sample_period
            terms = wakeup_terms(event)
            size, buffer = terms["sample_bytes"] + terms["user_bytes"], self._buffer(event)
            for _ in range(min(samples, probe.limit or samples)):
                self._count_down(probe, event)
                if event.ring and buffer and buffer.wakes(event.attr, size, is_sample=True):
                    self._wakeups.wake({event.ring})

    def _count_down(self, probe: Probe, event: OpenEvent) -> None:
        """A sample brings a refreshed event nearer to its limit."""
        if probe.limit > 0:
            probe.limit -= 1
            if not probe.limit:
                self._meters.look(self._meters.of[event].on, is_last=True)
                self._meters.switch(event, on=False)
                self._switch_probes(event)

    def _record_switches(self) -> None:
        """The host's records would show every trap. These are of the sleeps that are counted."""
        switches, self._meters.switches = self._meters.switches, []
        for event, thread, count in switches:
            tid = thread.pid or 0
            if (event, thread) in self._asleep and self._clock.holds(tid):
                continue  # It is the same wait still.
            task = tid << 32 | (status.pid if (status := procfs.status(tid)) else tid)
            for _ in range(count):
                if (event, thread) in self._asleep:
                    self._switch(event, thread, task, is_out=False)
                self._switch(event, thread, task, is_out=True)
                self._asleep[event, thread] = task
        for event, thread in list(self._asleep):
            if not self._clock.holds(thread.pid or 0):
                self._switch(event, thread, self._asleep.pop((event, thread)), is_out=False)

    def _switch(self, event: OpenEvent, thread: Thread, task: int, *, is_out: bool) -> None:
        if (ring := event.ring) and (buffer := self._buffer(event)):
            self._stamp_ns = max(self._link.time_ns, self._stamp_ns + 1)
            origin = self._origin(event, task, thread.cpu)
            if buffer.write(records.switch(event, origin, is_out=is_out), event, origin):
                self._wakeups.wake({ring})
                self.signals.ring(event)

    def _buffer(self, event: OpenEvent) -> Buffer | None:
        return self._buffers.get(event.ring) if event.ring and event.ring.mapped_through else None

    def _origin(self, event: OpenEvent, task: int, cpu: int) -> records.Origin:
        clock = CLOCK_MONOTONIC if event.attr.clock is None else event.attr.clock
        return records.Origin(self._clock.origin_ns(clock) + self._stamp_ns, task, cpu)

    def _copy_from_the_host(self) -> None:
        taken = [record for ring in self._probes.rings.values() for record in ring.take()]
        (host_ns, machine_ns), self._copied = self._copied, (monotonic_ns(), self._link.time_ns)
        if not taken:
            return
        pace = (self._copied[1] - machine_ns) / max(self._copied[0] - host_ns, 1)
        woken = set()
        for (time_ns, task, id_), record in sorted((records.origin_of(r), r) for r in taken):
            # Readers sort by time, so no two records have the same.
            time_ns = machine_ns + int(max(time_ns - host_ns, 0) * pace)
            self._stamp_ns = max(time_ns, self._stamp_ns + 1)
            if (probe := self._probes.by_id.get(id_)) and (ring := self._pass(record, probe, task)):
                woken.add(ring)
        if woken:
            self._wakeups.wake(woken)

    def _pass(self, record: bytes, probe: Probe, task: int) -> Ring | None:
        """Write it to the ring of the event for its thread's CPU. Returns that, if it wakes."""
        thread, kind = self._threads.get(task >> 32), records.kind_of(record)
        event = probe.event_for(thread or probe.target)
        if event is None or not self._meters.counts(event, thread):
            return None
        if kind == records.SAMPLE:
            self._count_down(probe, event)
        if (buffer := self._buffer(event)) is None:
            return None
        origin = self._origin(event, task, (thread or probe.target).cpu)
        if kind == records.SAMPLE:
            reading = self._packed(event, probe) if event.attr.sample_type & Sample.READ else b""
            record = records.sample(record, event, origin, probe.period, reading)
        elif kind in records.SIDE_BAND:
            record = records.side_band(record, event, origin)
        else:
            buffer.lose(event, records.number_lost(record) if kind == records.LOST else 0)
            return None
        if not buffer.write(record, event, origin):
            return None
        if kind != records.SAMPLE:
            self.signals.ring(event)
        return event.ring

    def _packed(self, event: OpenEvent, probe: Probe) -> bytes:
        members = event.group if event.attr.read_format & abi.PERF_FORMAT_GROUP else [event]
        self._meters.look(self._meters.of[event].on)
        for member in members:
            self._take_hits(member)
        reading, meters = self._reading(members, [0] * len(members)), self._meters.of
        if not probe.attr.freq:
            period, values = probe.period or probe.attr.sample_period, reading["values"]
            for place, member in enumerate(members):
                if (value := meters[member].value_in_sample(meters[event], period)) is not None:
                    values[place] = value
            reading["value"] = values[0]
        return pack_reading(event, members, reading)

    def _reading(self, members: list[OpenEvent], modelled: list[int]) -> dict[str, Any]:
        first, values = self._meters.of[members[0]], []
        for member, value in zip(members, modelled, strict=True):
            (meter := self._meters.of[member]).share = first.share
            values.append(meter.value(value))
        times = {"enabled": first.enabled_ns, "running": first.running_ns}
        return {"value": values[0], "values": values, **times}

    def _probe(self, event: OpenEvent, target: Thread, rate: int) -> None:
        leader = self.probe_of.get(event.leader or event)
        key = target, bytes(event.attr), leader
        like = [] if event.cpu is None else self._shared.get(key, [])
        if (probe := next((each for each in like if event.cpu not in each.events), None)) is None:
            needed = [self._meters.of[each] for each in (event, event.leader) if each]
            is_on = self._meters.counts(event)
            at_exec = not is_on and all(m.is_on or m.event.attr.enable_on_exec for m in needed)
            probe = Probe(event, rate, is_on=is_on, is_on_at_exec=at_exec)
            try:
                self._probes.start(probe, leader)
            except OSError as error:
                self._link.notes.add("no_samples", _REFUSED.format(error.strerror))
                if probe.period:
                    self._refused[probe] = 0
            if event.cpu is not None:
                self._shared[key] = [*like, probe]
        probe.events[event.cpu], self.probe_of[event] = event, probe
        if event.cpu is not None:
            self._switch_probe(probe)

    def _switch_probes(self, event: OpenEvent) -> None:
        for probe in filter(None, map(self.probe_of.get, event.group)):
            self._switch_probe(probe)

    def _switch_probe(self, probe: Probe) -> None:
        """It is on if the event for its thread's CPU is. Its heirs may be on any."""
        probe.cpu = probe.target.cpu
        events = probe.events.values() if probe.attr.inherit else [probe.event_for(probe.target)]
        is_on = any(event and self._meters.counts(event) for event in events)
        probe.ioctl(Ioctl.ENABLE if is_on else Ioctl.DISABLE)

    def _counting_probe(self, event: OpenEvent) -> Probe | None:
        """Its probe, if its count comes from there and not from /proc."""
        is_unmetered = happens_on_the_host(event.attr) and not self._meters.of[event].sources
        return self.probe_of.get(event) if is_unmetered else None

    def _take_hits(self, event: OpenEvent) -> None:
        if probe := self._counting_probe(event):
            hits = probe.take_hits()
            if there := probe.event_for(probe.target):
                self._meters.of[there].occurrences += hits

    def _reset(self, event: OpenEvent) -> None:
        self._meters.of[event].reset()
        if (probe := self._counting_probe(event)) and probe.event_for(probe.target) is event:
            probe.reset()

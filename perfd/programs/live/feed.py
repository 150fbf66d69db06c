"""Taking records to a program's rings, and waking it.

The program could have been given a probe's descriptor, but then its ids, CPUs, times and periods
would be the host's, and a ring for each of the machine's CPUs would pass the limit on locked
memory. So each record is rewritten and copied.
"""

from collections.abc import Mapping
from mmap import mmap
from time import CLOCK_MONOTONIC, monotonic_ns

from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.programs import abi
from perfd.programs.abi import Sample
from perfd.programs.link import Link
from perfd.programs.live import blanks, records
from perfd.programs.live.buffers import Buffer
from perfd.programs.live.clock import WallClock
from perfd.programs.live.files import EventFiles
from perfd.programs.live.gaps import Gaps, Lack
from perfd.programs.live.meters import Meters
from perfd.programs.live.polls import POLLS
from perfd.programs.live.probes import Probe
from perfd.programs.live.samplers import Samplers
from perfd.programs.live.seccomp import Trap
from perfd.programs.live.signals import Signals
from perfd.programs.live.wakeups import Wakeups
from perfd.programs.process import OpenEvent, Ring, Thread
from perfd.programs.rings import mapped_ring
from perfd.programs.syscalls import pack_reading

#: How long a record may wait in the host's ring, unless the program makes a call.
_COPY_NS = 2 * MILLISECOND
#: The host brings a running thread's CPU time up to date at each tick, at least this often.
_STEP_NS = 10 * MILLISECOND


class Feed:
    def __init__(
        self,
        link: Link,
        threads: Mapping[int | None, Thread],
        files: EventFiles,
        clock: WallClock,
        meters: Meters,
        samplers: Samplers,
        signals: Signals,
    ) -> None:
        self._link, self._threads, self._clock = link, threads, clock
        self._meters, self._samplers, self._signals = meters, samplers, signals
        self._probes, self._wakeups = samplers.probes, Wakeups(link, files, clock)
        self.gaps = Gaps(link, meters)
        self._trials = blanks.Trials()
        self._buffers: dict[Ring, Buffer] = {}
        #: The host's time and the machine's at the last copy, and the last time in a record.
        self._copied, self._stamp_ns = (monotonic_ns(), 0), 0
        #: When the last call was served, and when each timer's next sample of each task is due.
        self._served_ns = 0
        self._due: dict[tuple[Probe, int], int] = {}
        #: Those that are to send a signal, once its record is there.
        self._signalled: list[OpenEvent] = []
        #: Each event and thread whose last record is of a switch out.
        self._asleep: dict[tuple[OpenEvent, Thread], None] = {}

    def patience_ns(self) -> int:
        return _COPY_NS if self._probes.rings or self._asleep or self.gaps.of else SECOND

    def mapped(self, event: OpenEvent, memory: mmap, *, is_writable: bool) -> None:
        assert event.ring is not None
        self._buffers = {ring: each for ring, each in self._buffers.items() if ring.mapped_through}
        buffer = Buffer(event.ring, overwrites=not is_writable)
        self._buffers.setdefault(event.ring, buffer).add(memory)
        self.gaps.reconsider([event])
        if self._link.isolated:
            self._trials.begin(self._link.time_ns)

    def served(self, trap: Trap) -> None:
        self._served_ns = self._link.time_ns
        if self._buffers and trap.name in POLLS:
            self._wakeups.polls(trap)

    def returned(self, tid: int) -> None:
        """The thread's last call is over."""
        if self._buffers:
            self._wakeups.returned(tid)

    def copy(self) -> None:
        """Bring the program's rings up to date."""
        if self._probes.rings:
            self._copy_from_the_host()
        if self.gaps.of:
            self._fill_gaps()
        if self._trials.is_due(self._link.time_ns):
            self._try_out()
        if self._meters.switches or self._asleep:
            self._record_switches()

    def write(self, record: bytes, probe: Probe, thread: Thread) -> None:
        """One that the probe would have written just now."""
        self._stamp_now()
        if ring := self._pass(record, probe, records.task_of(thread)):
            self._wakeups.wake({ring})
        self._send_signals()

    def _copy_from_the_host(self) -> None:
        taken = [record for ring in self._probes.rings.values() for record in ring.take()]
        (host_ns, machine_ns), self._copied = self._copied, (monotonic_ns(), self._link.time_ns)
        if not taken:
            return
        pace = (self._copied[1] - machine_ns) / max(self._copied[0] - host_ns, 1)
        self._due = {key: ns for key, ns in self._due.items() if ns > machine_ns - _STEP_NS}
        woken, sampled = set(), set()
        for (time_ns, task, id_), record in sorted((records.origin_of(r), r) for r in taken):
            if probe := self._probes.by_id.get(id_):
                time_ns = machine_ns + int(max(time_ns - host_ns, 0) * pace)
                if is_sample := records.kind_of(record) == records.SAMPLE:
                    sampled.add(probe)
                self._stamp(time_ns, probe, task, is_sample=is_sample)
                if ring := self._pass(record, probe, task):
                    woken.add(ring)
        if woken:
            self._wakeups.wake(woken)
        for probe in sampled:
            self._samplers.settle(probe)
        self._send_signals()

    def _send_signals(self) -> None:
        while self._signalled:
            self._signals.ring(self._signalled.pop())

    def _stamp_now(self) -> None:
        self._stamp_ns = max(self._link.time_ns, self._stamp_ns + 1)

    def _stamp(self, time_ns: int, probe: Probe, task: int, *, is_sample: bool) -> None:
        """A running thread moves the clock in steps, and yet its samples come a period apart."""
        is_timed = is_sample and probe.period
        if is_timed and (due_ns := self._due.get((probe, task))):
            time_ns = min(time_ns, max(due_ns, time_ns - _STEP_NS, self._served_ns))
        # Readers sort by time, so no two records have the same.
        self._stamp_ns = max(time_ns, self._stamp_ns + 1)
        if is_timed:
            self._due[probe, task] = self._stamp_ns + probe.attr.sample_period

    def _pass(self, record: bytes, probe: Probe, task: int) -> Ring | None:
        """Write it to the ring of the event for its thread's CPU. Returns that, if it wakes."""
        thread, kind = self._threads.get(task >> 32), records.kind_of(record)
        event = probe.event_for(thread or probe.target)
        # A probe that serves several CPUs is on for more than one event.
        if event is None or not (event.cpu is None or self._meters.counts(event, thread)):
            return None
        if kind == records.SAMPLE:
            self.gaps.cover(event)
            self._count_down(event, 1)
            period = 0 if probe.attr.freq else probe.period or probe.attr.sample_period
            reading = self._reading(event, period)
            if event.target is None:  # A task's probe has sent the signal itself.
                self._signalled.append(event)
        if (buffer := self._buffer(event)) is None:
            return None
        origin = self._origin(event, task, (thread or probe.target).cpu)
        if kind == records.SAMPLE:
            record = records.sample(record, event, origin, probe.period, reading)
        elif kind in records.SIDE_BAND:
            record = records.side_band(record, event, origin)
        else:
            buffer.lose(event, records.number_lost(record) if kind == records.LOST else 0)
            return None
        if not buffer.write(record, event, origin):
            return None
        self._wakeups.count(1)
        if kind != records.SAMPLE:
            self._signalled.append(event)
        return event.ring

    def _reading(self, event: OpenEvent, period: int) -> bytes:
        """For a sample that stands for so much, or for 0 if that varies."""
        if not event.attr.sample_type & Sample.READ:
            return b""
        members = event.group if event.attr.read_format & abi.PERF_FORMAT_GROUP else [event]
        self._samplers.take_hits(members)
        self._meters.look_at(members)
        reading, meters = self._meters.reading(members, [0] * len(members)), self._meters.of
        if period:
            values = reading["values"]
            for place, member in enumerate(members):
                if (value := meters[member].value_in_sample(meters[event], period)) is not None:
                    values[place] = value
            reading["value"] = values[0]
        return pack_reading(event, members, reading)

    def _fill_gaps(self) -> None:
        woken = set()
        for lack in self.gaps.find():
            self._count_down(event := lack.event, 0 if lack.is_probed else lack.samples)
            if event.ring and (buffer := self._buffer(event)):
                if self._link.isolated:
                    self._write_blanks(lack, buffer)
                if lack.wakeups:
                    self._wakeups.count(lack.wakeups)
                    woken.add(event.ring)
        if woken:
            self._wakeups.wake(woken)

    def _write_blanks(self, lack: Lack, buffer: Buffer) -> None:
        """They are all alike, since a large machine has millions a second."""
        event, meter = lack.event, self._meters.of[lack.event]
        origin, period = self._now(event, meter.take_busiest()), blanks.period_of(meter)
        reading = self._reading(event, period * lack.samples)
        record = records.sample(blanks.sample(lack), event, origin, period, reading)
        buffer.put(record, lack.samples, event, origin)

    def _try_out(self) -> None:
        for event in self._meters.of:
            is_due = event.target is None and event.attr.has_side_band
            if is_due and self._meters.counts(event) and (buffer := self._buffer(event)):
                for record in blanks.life(event):
                    origin = self._now(event, None)
                    buffer.put(records.side_band(record, event, origin), 1, event, origin)
        woken = {ring for ring, each in self._buffers.items() if each.has_unread()}
        self._wakeups.wake(woken)
        # A sampler's signal would be taken for an overflow, and one that asks for it cannot pass.
        for event in self._meters.of:
            if event.ring in woken and not event.attr.samples:
                self._signals.ring(event)

    def _count_down(self, event: OpenEvent, samples: int) -> None:
        if self._meters.count_down(event, samples):
            self._samplers.stop(event)

    def _record_switches(self) -> None:
        """The host's records would show every trap. These are of the sleeps that are counted."""
        switches, self._meters.switches = self._meters.switches, []
        for event, thread, count in switches:
            if (event, thread) in self._asleep and self._clock.holds(thread.pid or 0):
                continue  # It is the same wait still.
            for _ in range(count):
                if (event, thread) in self._asleep:
                    self._switch(event, thread, is_out=False)
                self._switch(event, thread, is_out=True)
                self._asleep[event, thread] = None
        for event, thread in list(self._asleep):
            if not self._clock.holds(thread.pid or 0):
                del self._asleep[event, thread]
                self._switch(event, thread, is_out=False)

    def _switch(self, event: OpenEvent, thread: Thread, *, is_out: bool) -> None:
        if (ring := event.ring) and (buffer := self._buffer(event)):
            origin = self._now(event, thread)
            if buffer.write(records.switch(event, origin, is_out=is_out), event, origin):
                self._wakeups.count(1)
                self._wakeups.wake({ring})
                self._signals.ring(event)

    def _buffer(self, event: OpenEvent) -> Buffer | None:
        return self._buffers.get(ring) if (ring := mapped_ring(event)) else None

    def _now(self, event: OpenEvent, thread: Thread | None) -> records.Origin:
        self._stamp_now()
        thread = thread or blanks.stranger()
        cpu = thread.cpu if event.cpu is None else event.cpu
        return self._origin(event, records.task_of(thread), cpu)

    def _origin(self, event: OpenEvent, task: int, cpu: int) -> records.Origin:
        clock = CLOCK_MONOTONIC if event.attr.clock is None else event.attr.clock
        return records.Origin(self._clock.origin_ns(clock) + self._stamp_ns, task, cpu)

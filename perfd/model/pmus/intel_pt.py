"""Intel Processor Trace, as far as its output position goes.

There are no packets. An event's count is the bytes that it has traced, which is also its position
in its buffer. Starting it puts that position in the registers, whatever was written to them since.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from perfd.errors import Refusal
from perfd.model.core.context import CpuContext, Task
from perfd.model.core.control import disable_here, enable_here
from perfd.model.core.driver import Pmu
from perfd.model.core.event import Event
from perfd.model.hardware.clock import MILLISECOND
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.hardware.workload import NOTHING, occurrences

OUTPUT_BASE, OUTPUT_MASK, CTL, STATUS = 0x560, 0x561, 0x570, 0x571
TRACE_EN, _OS, _USER = 1 << 0, 1 << 2, 1 << 3

_BUFFER_ADDRESS = 0x1_0000_0000
_BUFFER_BYTES = 4 * 1024 * 1024
# Assumed: a byte of trace for every four branches.
_BRANCHES_PER_BYTE = 4
_ENTRY_FAULT = "the host is tracing and the guest is not, and the change pt_local is absent"


@dataclass(slots=True)
class _Unit:
    """One CPU's tracing hardware."""

    ctl: int = 0
    base: int = 0
    status: int = 0
    #: OUTPUT_MASK is the buffer's mask below, and the offset within it above.
    mask: int = 0
    position: int = 0
    stamp: int = 0


@dataclass(slots=True)
class _Guest:
    msrs: dict[int, int] = field(default_factory=dict)
    #: The host's event that entry stopped, and how often it had been disabled by then.
    stopped: tuple[Event, int] | None = None


def _bytes_per_ms(cpu: CpuContext) -> tuple[int, int]:
    user, kernel = cpu.rates.get("branches", NOTHING)
    return user // _BRANCHES_PER_BYTE, kernel // _BRANCHES_PER_BYTE


class IntelPt(Pmu):
    """With the change `pt_local`, corrected: VM entry and exit stop and start the host's event."""

    has_registers = True
    guest_msrs = (OUTPUT_BASE, OUTPUT_MASK, CTL, STATUS)

    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        self._units: defaultdict[CpuContext, _Unit] = defaultdict(_Unit)

    def rates(self, event: Event, cpu: CpuContext) -> tuple[int, int]:
        return _bytes_per_ms(cpu)

    def _loaded(self, cpu: CpuContext) -> _Unit:
        return self._units[cpu]

    def sync(self, cpu: CpuContext) -> None:
        if cpu not in self._units:
            return
        unit = self._loaded(cpu)
        if unit.ctl & TRACE_EN:
            for mode, rate in zip((_USER, _OS), _bytes_per_ms(cpu), strict=True):
                if unit.ctl & mode:
                    unit.position += occurrences(rate, unit.stamp, cpu.now)
        unit.stamp = cpu.now

    def growth(self, event: Event, cpu: CpuContext, start_ns: int, end_ns: int) -> int:
        self.sync(cpu)
        return self._units[cpu].position - event.progress

    def is_throttled(self, event: Event) -> bool:
        """It takes no samples, so it never needs the tick."""
        return not self.system.counts_every_interrupt

    def grew(self, event: Event, cpu: CpuContext, growth: int) -> None:
        """At each watermark it interrupts, and then wakes its reader (`intel_pt_interrupt`)."""
        if (ring := (event.parent or event).ring) is None or not (step := ring.trace_wakeup_bytes):
            return
        if count := event.progress // step - (event.progress - growth) // step:
            every_ns = step * MILLISECOND // (sum(_bytes_per_ms(cpu)) or 1)
            self.system.ledger.overflow_interrupts(cpu, "overflow", count, every_ns)
            self.system.ledger.irq_works(cpu, "ring_wakeup", count, every_ns)

    def started(self, event: Event, cpu: CpuContext) -> None:
        unit, attr = self._units[cpu], event.attr
        self.sync(cpu)
        unit.base, unit.mask, unit.position = _BUFFER_ADDRESS, _BUFFER_BYTES - 1, event.progress
        modes = (0 if attr.exclude_user else _USER) | (0 if attr.exclude_kernel else _OS)
        unit.ctl = attr.config & 0xFFFFFFFF & ~(_USER | _OS) | modes | TRACE_EN

    def stopped(self, event: Event, cpu: CpuContext) -> None:
        self._units[cpu].ctl &= ~TRACE_EN

    def entering_guest(self, task: Task) -> None:
        cpu, guest = task.cpu, task.guest_state.setdefault(self, _Guest())
        for event in list(cpu.counting.get(self, ())):
            # perf_event_disable_local(): the driver saves its own state.
            disable_here(event, cpu)
            self.system.ledger.local_call(cpu, "event.disable_local")
            guest.stopped = event, event.disable_requests
        for msr in self.guest_msrs:
            self.guest_writes(cpu, msr, guest.msrs.get(msr, 0))

    def left_guest(self, task: Task) -> None:
        cpu, guest = task.cpu, task.guest_state[self]
        # The guest's other values stay loaded, until the host's driver restores its own.
        guest.msrs = dict(self.msrs(cpu))
        self.guest_writes(cpu, CTL, 0)
        if guest.stopped is not None:
            (event, requests), guest.stopped = guest.stopped, None
            if self._restarts(event, requests):
                enable_here(event, cpu)
                self.system.ledger.local_call(cpu, "event.enable_local")

    def _restarts(self, event: Event, requests: int) -> bool:
        """A user's disable in guest mode saw the event off, and did nothing but get counted."""
        return event.disable_requests == requests

    def guest_writes(self, cpu: CpuContext, msr: int, value: int) -> None:
        unit = self._loaded(cpu)
        self.sync(cpu)
        if msr == OUTPUT_MASK:
            unit.position, unit.mask = divmod(value, 2**32)
        else:
            setattr(unit, {OUTPUT_BASE: "base", CTL: "ctl", STATUS: "status"}[msr], value)

    def msrs(self, cpu: CpuContext) -> Iterator[tuple[int, int]]:
        self.sync(cpu)
        unit = self._loaded(cpu)
        yield OUTPUT_BASE, unit.base
        yield OUTPUT_MASK, (unit.position & unit.mask) << 32 | unit.mask
        yield CTL, unit.ctl
        yield STATUS, unit.status


class PostedPt(IntelPt):
    def _restarts(self, event: Event, requests: int) -> bool:
        return True


class MainlinePt(IntelPt):
    """Without the change, KVM never tells perf, so the host's event stays active.

    In KVM's system mode the host's trace runs on through the guest. Only host-guest mode gives a
    guest the registers, so we take a vCPU to be in that mode from its first write to one.
    """

    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        #: Guests' registers, while they stand in for the host's.
        self._swapped_in: dict[CpuContext, _Unit] = {}

    def _loaded(self, cpu: CpuContext) -> _Unit:
        host = self._units[cpu]
        return self._swapped_in.get(cpu, host)

    def _cannot_enter(self, cpu: CpuContext, guest: _Unit | None) -> bool:
        """KVM stops the host's trace only for a guest that traces, but entry needs it stopped."""
        return guest is not None and bool(self._units[cpu].ctl & ~guest.ctl & TRACE_EN)

    def check_entry(self, task: Task) -> None:
        if self._cannot_enter(task.cpu, task.guest_state.get(self)):
            raise Refusal("EBUSY", f"VM entry fails: {_ENTRY_FAULT}")

    def entering_guest(self, task: Task) -> None:
        if (guest := task.guest_state.get(self)) is not None:
            self.sync(task.cpu)
            self._swapped_in[task.cpu], guest.stamp = guest, task.cpu.now

    def left_guest(self, task: Task) -> None:
        if self._swapped_in.pop(task.cpu, None) is not None:
            self._units[task.cpu].stamp = task.cpu.now

    def guest_writes(self, cpu: CpuContext, msr: int, value: int) -> None:
        assert cpu.current is not None
        if self not in cpu.current.guest_state:
            cpu.current.guest_state[self] = _Unit()
            self.entering_guest(cpu.current)
        super().guest_writes(cpu, msr, value)

    def audit(self, cpu: CpuContext, present: Collection[Event]) -> Iterator[str]:
        yield from super().audit(cpu, present)
        # An interrupt's exit and entry cannot be refused, so that one is reported here.
        if self._cannot_enter(cpu, self._swapped_in.get(cpu)):
            yield f"would fail its next VM entry: {_ENTRY_FAULT}"

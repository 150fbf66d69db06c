"""Intel's core PMU: what it counts, and its registers."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from perfd.model.core.context import CpuContext
from perfd.model.core.driver import SwitchedMsr
from perfd.model.core.event import OFF, Attr, Event
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.hardware.workload import NOTHING, Rates
from perfd.model.pmus.intel_events import ANY, IntelEvents
from perfd.model.pmus.placement import FIXED, METRICS
from perfd.model.pmus.x86 import CODE, EN, INT, NO_COUNTER, OS, USR, WORD, Facts, seats_of


@lru_cache(256)
def _breakdown(slots: int, cycles: int, instructions: int) -> dict[str, int]:
    """Assumed: an instruction takes one slot, and the others are lost in fixed proportions."""
    retiring = min(instructions, slots)
    lost = slots - retiring
    speculation, frontend = lost // 10, lost * 3 // 10
    backend = lost - speculation - frontend
    return {
        "slots": slots,
        "topdown-retiring": retiring,
        "topdown-bad-spec": speculation,
        "topdown-fe-bound": frontend,
        "topdown-be-bound": backend,
        "topdown-heavy-ops": retiring // 8,
        "topdown-br-mispredict": speculation * 7 // 8,
        "topdown-fetch-lat": frontend // 2,
        "topdown-mem-bound": backend * 2 // 3,
        # Older cores' names. sysfs gives the first a scale that turns it into slots.
        "topdown-total-slots": cycles,
        "topdown-slots-retired": retiring,
        "topdown-slots-issued": retiring + speculation,
        "topdown-fetch-bubbles": frontend,
    }


_TOPDOWN = frozenset(_breakdown(0, 0, 0))


def _topdown_rates(signal: str, rates: Rates, slots_per_cycle: int) -> tuple[int, int]:
    cycles, instructions = rates.get("cycles", NOTHING), rates.get("instructions", NOTHING)
    slots = rates.get("slots") or [each * slots_per_cycle for each in cycles]
    user, kernel = (_breakdown(*mode) for mode in zip(slots, cycles, instructions, strict=True))
    return user[signal], kernel[signal]


FIXED_CTR_CTRL, GLOBAL_CTRL, PEBS_ENABLE = 0x38D, 0x38F, 0x3F1
#: PEBS's buffer, and a record of the last format that was not adaptive.
_PEBS_BUFFER_BYTES, _FIXED_RECORD_BYTES = 65_536, 200


class _IntelPmu(IntelEvents):
    selector_msr, counter_msr, fixed_msr = 0x186, 0xC1, 0x309

    def __init__(self, spec: PmuSpec, facts: Facts) -> None:
        super().__init__(spec, facts)
        if facts.version >= 6 and facts.validates_as_linux:
            self.selector_msr, self.counter_msr, self.fixed_msr = 0x1901, 0x1900, 0x1980
            self.msr_stride = 4
        if facts.version >= 4:
            # Each selector and counter, three global registers, and the APIC's entry.
            self.mediated_msrs = 2 * self.general + self.fixed + 4
        self.debug_buffers = 2 * bool(facts.precise_max)
        #: How many records wait in each CPU's PEBS buffer.
        self._records: Counter[CpuContext] = Counter()

    def samples_per_interrupt(self, event: Event) -> int:
        """Large PEBS interrupts when its buffer has room for just one more record a counter."""
        ring, attr = (event.parent or event).ring, event.attr
        if ring is None or not ring.pebs_bytes or attr.freq or not self.is_pebs(attr):
            return 1
        if self.facts.adaptive_pebs:
            return max(_PEBS_BUFFER_BYTES // ring.pebs_bytes - self.general - self.fixed, 1)
        room = _PEBS_BUFFER_BYTES // _FIXED_RECORD_BYTES - min(self.general, 4)
        return 1 if attr.branch_stack else room

    def interrupts_for(self, event: Event, cpu: CpuContext, samples: int) -> int:
        """A CPU's precise events share the buffer, and it is large only if all of them allow it."""
        if (room := self.samples_per_interrupt(event)) == 1:
            return samples
        for other in (*cpu.ctx.events, *(cpu.current.ctx.events if cpu.current else ())):
            is_here = other.pmu is self and other.cpu in (None, cpu)
            if is_here and other.state > OFF and self.is_pebs(other.attr):
                room = min(room, self.samples_per_interrupt(other))
        interrupts, self._records[cpu] = divmod(min(self._records[cpu], room - 1) + samples, room)
        return interrupts

    def rates(self, event: Event, cpu: CpuContext) -> tuple[int, int]:
        signal = self.signal(event)
        if signal in _TOPDOWN and signal not in cpu.rates:
            return _topdown_rates(signal, cpu.rates, self.facts.slots_per_cycle)
        return super().rates(event, cpu)

    def modes(self, event: Event, cpu: CpuContext) -> tuple[bool, bool]:
        # A metric is a share of its leader's slots, so has its leader's filters.
        is_metric = self.metric_codes and event.attr.config in self.metric_codes
        return super().modes(event.leader if is_metric else event, cpu)

    def selector(self, event: Event, *, in_guest: bool) -> int:
        attr = event.attr
        selector = super().selector(event, in_guest=in_guest) & (USR | OS | INT | EN)
        selector |= self.programmed(attr)
        for register in self.facts.offcore:
            if register.msr == seats_of([event])[0].register:
                selector = selector & ~CODE | register.code
        # PEBS interrupts when its buffer fills, not when the counter wraps.
        return selector & ~INT if self.is_pebs(attr) else selector

    def msrs(self, cpu: CpuContext) -> Iterator[tuple[int, int]]:
        yield from super().msrs(cpu)
        facts, present = self.facts, cpu.counting.get(self, ())
        if facts.extra_registers_reachable:
            seated = zip(seats_of(present), present, strict=True)
            held = {seat.register: event.attr.config >> 64 & WORD for seat, event in seated}
            for msr in dict.fromkeys(each.msr for each in facts.offcore + facts.extra_registers):
                yield msr, held.get(msr, 0)


class IntelV1Pmu(_IntelPmu):
    """No global control, so VM entry switches each selector."""

    def counts_there(self, attr: Attr, *, in_guest: bool) -> bool:
        # exclude_host wins, so an event that excludes both still counts in the guest.
        return in_guest if attr.exclude_host else not (attr.exclude_guest and in_guest)

    def caveat(self, attr: Attr) -> str:
        if attr.exclude_host and self.extra_registers(attr):
            return (
                "On version 1, Linux never writes a guest-only event's extra register, so it "
                "counts whatever was last chosen there. Here it counts what it asks for."
            )
        return super().caveat(attr)

    def selector(self, event: Event, *, in_guest: bool) -> int:
        selector = super().selector(event, in_guest=in_guest)
        return selector if self.counts_there(event.attr, in_guest=in_guest) else selector & ~EN

    def guest_get_msrs(self, cpu: CpuContext) -> list[SwitchedMsr]:
        assigned, msrs = self.assigned(cpu), []
        for counter in range(self.general):
            event = assigned.get(counter)
            sides = (self.selector(event, in_guest=s) if event else 0 for s in (False, True))
            msrs.append(SwitchedMsr(self.selector_msr + counter, *sides))
        return msrs


class IntelPmu(_IntelPmu):
    """Version 2 and later: VM entry switches GLOBAL_CTRL, and no selector."""

    def counts_there(self, attr: Attr, *, in_guest: bool) -> bool:
        # PEBS would write through the host's addresses.
        return not (attr.exclude_guest or attr.precise if in_guest else attr.exclude_host)

    def _global_ctrl(self, cpu: CpuContext, *, in_guest: bool) -> int:
        control = self.all_counters | bool(self.metric_codes) << METRICS
        for counter, event in self.assigned(cpu).items():
            if counter < NO_COUNTER and not self.counts_there(event.attr, in_guest=in_guest):
                control &= ~(1 << counter)
        return control

    def guest_get_msrs(self, cpu: CpuContext) -> list[SwitchedMsr]:
        host, guest = (self._global_ctrl(cpu, in_guest=side) for side in (False, True))
        msrs = [SwitchedMsr(GLOBAL_CTRL, host, guest)]
        if self.facts.pebs_outlasts_entry:
            precise = (at for at, event in self.assigned(cpu).items() if self.is_pebs(event.attr))
            msrs.append(SwitchedMsr(PEBS_ENABLE, sum(1 << at for at in precise), 0))
        return msrs

    def _fixed_control(self, attr: Attr) -> int:
        """Its field of FIXED_CTR_CTRL, as if it were the first."""
        modes = (not attr.exclude_kernel) | (not attr.exclude_user) << 1
        modes |= bool(attr.config & ANY) << 2
        return modes | (self.facts.adaptive_pebs << 32 if self.is_pebs(attr) else 0b1000)

    def msrs(self, cpu: CpuContext) -> Iterator[tuple[int, int]]:
        yield from super().msrs(cpu)
        assigned, control = self.assigned(cpu), 0
        for index in self.fixed_counters:
            event = assigned.get(FIXED + index)
            yield self.fixed_msr + index * self.msr_stride, self.counter_value(event)
            if event is not None:
                control |= self._fixed_control(event.attr) << 4 * index
        yield FIXED_CTR_CTRL, control
        yield GLOBAL_CTRL, self._global_ctrl(cpu, in_guest=cpu.in_guest)

"""AMD's core PMU, whose selectors filter host and guest themselves."""

from collections.abc import Iterator

from perfd.errors import Refusal
from perfd.model.core.context import CpuContext
from perfd.model.core.event import Attr, Event
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.pmus.placement import Need
from perfd.model.pmus.samplers import IBS_PERIOD_STEP
from perfd.model.pmus.x86 import EN, NO_COUNTER, OS, USR, Facts, X86Pmu

GUEST_ONLY, HOST_ONLY = 1 << 40, 1 << 41
GLOBAL_CTL = 0xC0000301
#: The selector and the count of the upper counter of a pair.
_MERGE = (0xF_0000_00FF | EN, 0xFFFF)
#: Cycles and retired micro-ops, the two events that IBS can stand in for.
_IBS_CODES = (0x76, 0xC1)


class AmdPmu(X86Pmu):
    selector_msr, counter_msr, msr_stride = 0xC0010200, 0xC0010201, 2
    code_mask = X86Pmu.code_mask | 0xF << 32

    def __init__(self, spec: PmuSpec, facts: Facts, *, svm: bool) -> None:
        super().__init__(spec, facts)
        self._svm = svm
        if facts.version >= 2:
            # Each selector and counter, the APIC's entry, and PerfMonV2's control and status.
            self.mediated_msrs = 2 * self.general + 3

    def check_attr(self, event: Event) -> None:
        attr = event.attr
        if attr.precise and attr.config not in _IBS_CODES:
            raise Refusal("EOPNOTSUPP", "on AMD only cycles and r00c1 can be precise, through IBS")
        super().check_attr(event)
        if attr.precise and (attr.period % IBS_PERIOD_STEP or attr.excludes_any):
            raise Refusal(
                "EINVAL",
                f"IBS excludes nothing, and its period is a multiple of {IBS_PERIOD_STEP}",
            )

    def need(self, attr: Attr) -> Need:
        if attr.precise and self.facts.precise_max:
            return Need(1 << NO_COUNTER)
        if attr.config & 0xFF | attr.config >> 24 & 0xF00 in self.facts.paired_events:
            return Need(sum(1 << even for even in range(0, self.general - 1, 2)), width=2)
        return super().need(attr)

    def selector(self, event: Event, *, in_guest: bool) -> int:
        attr, selector = event.attr, super().selector(event, in_guest=in_guest)
        if attr.exclude_host and attr.exclude_guest:
            # With both bits set the hardware would count everywhere.
            return selector & ~(USR | OS)
        if attr.exclude_host:
            return selector | GUEST_ONLY
        # With SVM off, HO would stop the counter altogether.
        return selector | HOST_ONLY if attr.exclude_guest and self._svm else selector

    def msrs(self, cpu: CpuContext) -> Iterator[tuple[int, int]]:
        values = dict(super().msrs(cpu))
        for counter, event in self.assigned(cpu).items():
            if self.need(event.attr).width == 2:
                offset = (counter + 1) * self.msr_stride
                values[self.selector_msr + offset], values[self.counter_msr + offset] = _MERGE
        yield from values.items()
        if self.facts.version >= 2:
            yield GLOBAL_CTL, (1 << self.general) - 1

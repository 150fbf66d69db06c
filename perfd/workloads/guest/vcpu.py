"""A vPMU with what a trace and a shared clock need, beyond what users have."""

from collections.abc import Mapping
from typing import Any

from perfd_client.vpmu import Msr, Vpmu, msrs
from perfd_client.vpmu.blocking import Operation
from perfd_client.vpmu.counter import Counter as GuestCounter
from perfd_client.vpmu.msrs import Shape, numbered
from perfd_client.vpmu.vcpu import Vcpu

_CYCLES = {"intel": 0x3C, "amd": 0x76}
_SAMPLING = msrs.USR | msrs.OS | msrs.INT | msrs.EN


class ReplayedVpmu(Vpmu):
    #: Overflows of a trace that no running counter could account for.
    overflows_missed = 0
    begin_span = Operation(Vcpu.begin_span)
    end_span = Operation(Vcpu.end_span)

    @property
    def shape(self) -> Shape:
        return self._vcpu.shape

    @property
    def has_every_counter(self) -> bool:
        return self._vcpu.registers.has_every_counter

    @property
    def is_running(self) -> bool:
        return self._vcpu.thread.running

    @property
    def pmis(self) -> int:
        return self._vcpu.thread.stats.pmis

    def overhead_in(self, read: Mapping[str, Any]) -> int:
        """How much of what this read would give is the guest's own accesses and exits."""
        counter = self._vcpu.registers.counter_at(read.get("msr"), read.get("index"))
        return 0 if counter is None else counter.overhead

    def trap(self, *, instruction: bool, fast: bool) -> None:
        """Access an MSR that is not the PMU's."""
        self._run(self._vcpu.exit_and_enter(instruction=instruction, fast=fast, msr_trap=True))

    def overflow(self, counters: int, unseen: int) -> None:
        """Work until each of these has overflowed. `unseen` ones were set up before the trace."""
        registers = self._vcpu.registers
        # The real guest had its PMI, but an unmasking that the APIC handled alone is not traced.
        self._run(registers.write(Msr.LVTPC, msrs.LVT_NMI, self.cpu, by_guest=False))
        for counter in registers.counters:
            if counter.mask & unseen:
                self._assume_sampling(counter)
            if counter.mask & counters:
                kernel = not counter.counts_in(kernel=False)
                code = counter.selector & msrs.RAW_EVENT_BITS
                is_counting = registers.allows(counter) and counter.counts_in(kernel=kernel)
                left = {f"r{code:x}": msrs.COUNTER_RANGE} if is_counting else {}
                while left and not registers.has_status(counter):
                    left = dict(self._run(self._vcpu.work_until_overflow(left, kernel=kernel)))
                self.overflows_missed += not registers.has_status(counter)

    def _assume_sampling(self, counter: GuestCounter) -> None:
        def set_bits(msr: int, bits: int) -> None:
            self.wrmsr(msr, self.rdmsr(msr, caller=self.cpu) | bits, caller=self.cpu)

        number, vendor = counter.mask.bit_length() - 1, self.shape.vendor
        if (fixed := number - msrs.FIXED_BIT) >= 0:
            set_bits(Msr.FIXED_CTR_CTRL, sum(msrs.FIXED_FIELD) << 4 * fixed)
        else:
            selectors = numbered(Msr.PERF_CTL0 if vendor == "amd" else Msr.PERFEVTSEL0)
            set_bits(selectors[number], _CYCLES[vendor] | _SAMPLING)
        set_bits(Msr.PERF_CNTR_GLOBAL_CTL if vendor == "amd" else Msr.GLOBAL_CTRL, counter.mask)
        self._run(counter.write(-1, self.cpu))

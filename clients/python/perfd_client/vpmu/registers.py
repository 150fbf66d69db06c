"""What reading and writing each MSR does. A control write only marks counters for reprogramming.

On Intel, setting a reserved bit is a fault. AMD drops most, and its PMI does not mask the next.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

from perfd_client.vpmu import msrs
from perfd_client.vpmu.counter import Counter
from perfd_client.vpmu.host import Thread
from perfd_client.vpmu.msrs import GeneralProtection, Msr, Shape, numbered
from perfd_client.vpmu.steps import Steps

# Guests probe these without asking CPUID, so KVM lets them pass when they are absent.
_ALWAYS_TOLERATED = {
    *numbered(Msr.PMC0)[:2],
    *numbered(Msr.PERFEVTSEL0)[:2],
    *numbered(Msr.PERF_LEGACY_CTL0),
    *numbered(Msr.PERF_LEGACY_CTR0),
}


def by_msr(first: Msr, counters: list[Counter]) -> dict[int, Counter]:
    return dict(zip(numbered(first), counters, strict=False))


def allow_only(allowed: int, msr: int, value: int) -> None:
    if reserved := value & ~allowed:
        raise GeneralProtection(f"bits {reserved:#x} of MSR {msr:#x} are reserved")


class Registers(ABC):
    #: The code of the event that counts branches.
    branches: ClassVar[int]
    #: The global control and status, and then the others that came with them in version 2.
    _globals: ClassVar[tuple[Msr, ...]]

    def __init__(self, thread: Thread, shape: Shape) -> None:
        self._general = [Counter(thread, number) for number in range(shape.general)]
        self._fixed = [
            Counter(thread, msrs.FIXED_BIT + number, msrs.FIXED_EVENTS[number])
            for number in range(shape.fixed)
        ]
        self.counters = self._general + self._fixed
        self._counter_bits = sum(counter.mask for counter in self.counters)
        self._control, self._status = self._globals[:2]
        self._selectors: dict[int, Counter] = {}
        self._values: dict[int, Counter] = {}
        self._rdpmc = dict(enumerate(self._general)) | dict(
            enumerate(self._fixed, msrs.FIXED_RDPMC)
        )
        #: The registers that belong to no one counter. Version 1 has the global ones only inside.
        self._shared: dict[int, int] = dict.fromkeys(
            (*self._globals, Msr.DEBUGCTL, *msrs.LAST_BRANCH_MSRS), 0
        )
        self._shared[Msr.LVTPC] = msrs.LVT_NMI
        self._shared[self._control] = sum(counter.mask for counter in self._general)
        self._hidden: set[int] = set(self._globals if shape.version < 2 else ())
        self._tolerated = _ALWAYS_TOLERATED
        #: If not, a mediated guest must be kept from the counters that it was not given.
        self.has_every_counter = shape == thread.host.shape

    def is_direct(self, msr: int) -> bool:
        """Whether a mediated guest reaches this register without an exit."""
        is_global = msr in self._globals and msr not in self._hidden
        return msr in self._values or (is_global and self.has_every_counter)

    def allows(self, counter: Counter) -> bool:
        return counter.enabled and bool(self._shared[self._control] & counter.mask)

    def set_status(self, counter: Counter) -> None:
        self._shared[self._status] |= counter.mask

    def has_status(self, counter: Counter) -> bool:
        return bool(self._shared[self._status] & counter.mask)

    def accept_pmi(self) -> bool:
        """Whether the APIC lets a PMI through."""
        return not self._shared[Msr.LVTPC] & msrs.LVT_MASKED

    def counter_at(self, msr: int | None, index: int | None) -> Counter | None:
        """The one that RDMSR or RDPMC would read."""
        return self._rdpmc.get(index) if index is not None else self._values.get(msr or 0)

    def rdpmc(self, index: int, caller: int) -> Steps[int]:
        if index not in self._rdpmc:
            raise GeneralProtection(f"RDPMC has no counter {index:#x}")
        return (yield from self._rdpmc[index].read(caller))

    def read(self, msr: int, caller: int) -> Steps[int]:
        if msr in self._values:
            return (yield from self._values[msr].read(caller))
        if msr in self._selectors:
            return self._selectors[msr].selector
        if msr in self._shared and msr not in self._hidden:
            return self._shared[msr]
        if msr in self._tolerated:
            return 0
        raise GeneralProtection(f"there is no MSR {msr:#x}")

    def write(self, msr: int, value: int, caller: int, *, by_guest: bool) -> Steps[None]:
        if msr in self._values:
            value = self._value_written(msr, value, by_guest=by_guest)
            yield from self._values[msr].write(value, caller)
        elif msr in self._selectors:
            self._selectors[msr].in_use = True  # Even if the write faults.
            self._selectors[msr].select(self._selector_written(msr, value))
        elif msr == Msr.LVTPC:
            allow_only(2**32 - 1, msr, value)
            self._shared[msr] = value & msrs.LVT_BITS
        elif msr in self._shared and msr not in self._hidden:
            self._shared[msr] = self._write_shared(msr, value, by_guest=by_guest)
        elif msr not in self._tolerated:
            raise GeneralProtection(f"there is no MSR {msr:#x}")

    def _value_written(self, msr: int, value: int, *, by_guest: bool) -> int:
        self._values[msr].in_use = True
        return value

    def _mark_switched(self, control: int) -> None:
        for counter in self.counters:
            counter.needs_reprogram |= bool((control ^ self._shared[self._control]) & counter.mask)

    @abstractmethod
    def _selector_written(self, msr: int, value: int) -> int: ...

    @abstractmethod
    def _write_shared(self, msr: int, value: int, *, by_guest: bool) -> int:
        """Act on the write, and give what the register reads from now on."""


def _sign_extended(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


class IntelRegisters(Registers):
    branches = msrs.BRANCHES
    _globals = (Msr.GLOBAL_CTRL, Msr.GLOBAL_STATUS, Msr.GLOBAL_OVF_CTRL, Msr.FIXED_CTR_CTRL)

    def __init__(self, thread: Thread, shape: Shape, *, full_width_writes: bool) -> None:
        super().__init__(thread, shape)
        self._has_tsx = thread.host.has_tsx
        self._selectors = by_msr(Msr.PERFEVTSEL0, self._general)
        self._values = by_msr(Msr.PMC0, self._general) | by_msr(Msr.FIXED_CTR0, self._fixed)
        if full_width_writes:
            self._values |= by_msr(Msr.A_PMC0, self._general)
        self._shared[Msr.PERF_CAPABILITIES] = msrs.FULL_WIDTH_WRITES * full_width_writes
        self._shared[Msr.MISC_ENABLE] = (
            msrs.MISC_FAST_STRINGS | msrs.MISC_HAS_PMU | msrs.MISC_NO_BTS_OR_PEBS
        )

    def is_direct(self, msr: int) -> bool:
        # It chooses events, as a selector does.
        return msr != Msr.FIXED_CTR_CTRL and super().is_direct(msr)

    def accept_pmi(self) -> bool:
        """Intel's APIC then masks itself, until the guest unmasks it."""
        accepted = super().accept_pmi()
        self._shared[Msr.LVTPC] |= msrs.LVT_MASKED
        return accepted

    def _value_written(self, msr: int, value: int, *, by_guest: bool) -> int:
        if msr in numbered(Msr.A_PMC0):
            # KVM does not take a write through this alias as a sign of use.
            allow_only(msrs.COUNTER_RANGE - 1, msr, value)
            return value
        self._values[msr].in_use = True
        return _sign_extended(value) if by_guest and msr in numbered(Msr.PMC0) else value

    def _selector_written(self, msr: int, value: int) -> int:
        checkpoints = msr == Msr.PERFEVTSEL0 + msrs.CHECKPOINTED_COUNTER
        tsx_bits = msrs.IN_TX | msrs.IN_TX_CP * checkpoints
        allow_only(msrs.SELECTOR_BITS | tsx_bits * self._has_tsx, msr, value)
        return value

    def _write_shared(self, msr: int, value: int, *, by_guest: bool) -> int:
        status_bits = self._counter_bits | msrs.STATUS_FLAGS
        match msr:
            case Msr.FIXED_CTR_CTRL:
                self._control_fixed(value)
            case Msr.GLOBAL_CTRL:
                allow_only(self._counter_bits, msr, value)
                self._mark_switched(value)
            case Msr.GLOBAL_OVF_CTRL:
                allow_only(status_bits, msr, value)
                if by_guest:
                    self._shared[Msr.GLOBAL_STATUS] &= ~value
                return 0
            case Msr.DEBUGCTL:
                # The guest has no branch records, but KVM drops these two bits without a fault.
                allow_only(msrs.DEBUG_LBR | msrs.DEBUG_BTF, msr, value)
                return 0
            case Msr.MISC_ENABLE if by_guest:
                changed = value ^ self._shared[msr]
                if changed & msrs.MISC_NO_BTS_OR_PEBS:
                    raise GeneralProtection(f"bits 11 and 12 of MSR {msr:#x} are read-only")
                return value ^ changed & msrs.MISC_HAS_PMU
            # The host writes the rest when it restores a saved guest.
            case Msr.MISC_ENABLE:
                pass
            case Msr.GLOBAL_STATUS if not by_guest:
                allow_only(status_bits, msr, value)
            case Msr.PERF_CAPABILITIES if not by_guest and value == self._shared[msr]:
                pass
            case _:
                raise GeneralProtection(f"MSR {msr:#x} is read-only")
        return value

    def _control_fixed(self, value: int) -> None:
        allowed = sum(sum(msrs.FIXED_FIELD) << 4 * number for number in range(len(self._fixed)))
        allow_only(allowed, Msr.FIXED_CTR_CTRL, value)
        for number, counter in enumerate(self._fixed):
            field = value >> 4 * number
            flags = sum(flag for bit, flag in msrs.FIXED_FIELD.items() if field & bit)
            enable = msrs.EN if flags & (msrs.OS | msrs.USR) else 0
            if (selector := msrs.FIXED_EVENTS[number] | flags | enable) != counter.selector:
                counter.select(selector)


class AmdRegisters(Registers):
    branches = msrs.AMD_BRANCHES
    _globals = (
        Msr.PERF_CNTR_GLOBAL_CTL,
        Msr.PERF_CNTR_GLOBAL_STATUS,
        Msr.PERF_CNTR_GLOBAL_STATUS_CLR,
        Msr.PERF_CNTR_GLOBAL_STATUS_SET,
    )

    def __init__(self, thread: Thread, shape: Shape) -> None:
        super().__init__(thread, shape)
        general = self._general
        self._tolerated = {*numbered(Msr.PMC0)[:2], *numbered(Msr.PERFEVTSEL0)[:2]}
        # The legacy registers are other names for the first four core ones.
        self._selectors = by_msr(Msr.PERF_CTL0, general) | by_msr(Msr.PERF_LEGACY_CTL0, general)
        self._values = by_msr(Msr.PERF_CTR0, general) | by_msr(Msr.PERF_LEGACY_CTR0, general)

    def _selector_written(self, msr: int, value: int) -> int:
        return value & msrs.AMD_SELECTOR_BITS

    def _write_shared(self, msr: int, value: int, *, by_guest: bool) -> int:
        counters = value & self._counter_bits
        match msr:
            case Msr.PERF_CNTR_GLOBAL_CTL:
                self._mark_switched(counters)
                return counters
            case Msr.PERF_CNTR_GLOBAL_STATUS:
                if by_guest:
                    return self._shared[msr]
                allow_only(self._counter_bits, msr, value)
                return value
            case Msr.PERF_CNTR_GLOBAL_STATUS_CLR:
                self._shared[self._status] &= ~(counters * by_guest)
                return 0
            case Msr.PERF_CNTR_GLOBAL_STATUS_SET:
                self._shared[self._status] |= counters * by_guest
                return 0
            case Msr.DEBUGCTL:
                allow_only(msrs.DEBUG_LBR | msrs.DEBUG_BTF | msrs.AMD_DEBUG_PINS, msr, value)
                return value & msrs.DEBUG_LBR
        raise GeneralProtection(f"MSR {msr:#x} is read-only")

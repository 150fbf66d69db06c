"""What reading and writing each MSR does. A control write only marks counters for reprogramming."""

from perfd_client.vpmu import msrs
from perfd_client.vpmu.counter import Counter
from perfd_client.vpmu.host import Thread
from perfd_client.vpmu.msrs import GeneralProtection, Msr, Shape

# Guests probe these without asking CPUID, so KVM lets them pass when they are absent.
_ALWAYS_TOLERATED = (Msr.PMC0, Msr.PMC0 + 1, Msr.PERFEVTSEL0, Msr.PERFEVTSEL0 + 1)


def _numbered(first: int, counters: list[Counter]) -> dict[int, Counter]:
    return dict(enumerate(counters, first))


def _allow_only(allowed: int, msr: int, value: int) -> None:
    if reserved := value & ~allowed:
        raise GeneralProtection(f"bits {reserved:#x} of MSR {msr:#x} are reserved")


def _sign_extended(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


class Registers:
    def __init__(self, thread: Thread, shape: Shape, *, full_width_writes: bool) -> None:
        general = [Counter(thread, number) for number in range(shape.general)]
        self._fixed = [
            Counter(thread, msrs.FIXED_BIT + number, msrs.FIXED_EVENTS[number])
            for number in range(shape.fixed)
        ]
        self.counters = general + self._fixed
        self._counter_bits = sum(counter.mask for counter in self.counters)
        self._selectors = _numbered(Msr.PERFEVTSEL0, general)
        self._narrow = _numbered(Msr.PMC0, general)
        self._full_width = _numbered(Msr.A_PMC0, general if full_width_writes else [])
        self._values = self._narrow | self._full_width | _numbered(Msr.FIXED_CTR0, self._fixed)
        self._rdpmc = _numbered(0, general) | _numbered(msrs.FIXED_RDPMC, self._fixed)
        #: The registers that belong to no one counter. Version 1 has the global ones only inside.
        self._shared: dict[int, int] = {
            Msr.PERF_CAPABILITIES: msrs.FULL_WIDTH_WRITES * full_width_writes,
            Msr.LVTPC: msrs.LVT_NMI,
            Msr.FIXED_CTR_CTRL: 0,
            Msr.GLOBAL_STATUS: 0,
            Msr.GLOBAL_CTRL: sum(counter.mask for counter in general),
            Msr.GLOBAL_OVF_CTRL: 0,
        }
        self._visible = {Msr.PERF_CAPABILITIES, Msr.LVTPC} if shape.version < 2 else {*self._shared}

    def allows(self, counter: Counter) -> bool:
        return counter.enabled and bool(self._shared[Msr.GLOBAL_CTRL] & counter.mask)

    def set_status(self, counter: Counter) -> None:
        self._shared[Msr.GLOBAL_STATUS] |= counter.mask

    def accept_pmi(self) -> bool:
        """Whether the APIC lets a PMI through. It then masks itself, until the guest unmasks it."""
        masked = self._shared[Msr.LVTPC] & msrs.LVT_MASKED
        self._shared[Msr.LVTPC] |= msrs.LVT_MASKED
        return not masked

    def rdpmc(self, index: int, caller: int) -> int:
        if index not in self._rdpmc:
            raise GeneralProtection(f"RDPMC has no counter {index:#x}")
        return self._rdpmc[index].read(caller)

    def read(self, msr: int, caller: int) -> int:
        if msr in self._values:
            return self._values[msr].read(caller)
        if msr in self._selectors:
            return self._selectors[msr].selector
        if msr in self._visible:
            return self._shared[msr]
        if msr in _ALWAYS_TOLERATED:
            return 0
        raise GeneralProtection(f"there is no MSR {msr:#x}")

    def write(self, msr: int, value: int, caller: int, *, by_guest: bool) -> None:
        if msr in self._full_width:
            # KVM does not take a write through this alias as a sign of use.
            _allow_only(msrs.COUNTER_RANGE - 1, msr, value)
            self._full_width[msr].write(value, caller)
        elif msr in self._values:
            counter = self._values[msr]
            counter.in_use = True
            narrow = by_guest and msr in self._narrow
            counter.write(_sign_extended(value) if narrow else value, caller)
        elif msr in self._selectors:
            _allow_only(msrs.SELECTOR_BITS, msr, value)
            self._selectors[msr].select(value)
        elif msr in self._visible:
            self._shared[msr] = self._write_shared(msr, value, by_guest=by_guest)
        elif msr not in _ALWAYS_TOLERATED:
            raise GeneralProtection(f"there is no MSR {msr:#x}")

    def _write_shared(self, msr: int, value: int, *, by_guest: bool) -> int:
        """Act on the write, and give what the register reads from now on."""
        status_bits = self._counter_bits | msrs.STATUS_FLAGS
        match msr:
            case Msr.FIXED_CTR_CTRL:
                self._control_fixed(value)
            case Msr.GLOBAL_CTRL:
                _allow_only(self._counter_bits, msr, value)
                for counter in self.counters:
                    counter.needs_reprogram |= bool((value ^ self._shared[msr]) & counter.mask)
            case Msr.GLOBAL_OVF_CTRL:
                _allow_only(status_bits, msr, value)
                if by_guest:
                    self._shared[Msr.GLOBAL_STATUS] &= ~value
                return 0
            case Msr.LVTPC:
                _allow_only(2**32 - 1, msr, value)
                return value & msrs.LVT_BITS
            # The host writes these two when it restores a saved guest.
            case Msr.GLOBAL_STATUS if not by_guest:
                _allow_only(status_bits, msr, value)
            case Msr.PERF_CAPABILITIES if not by_guest and value == self._shared[msr]:
                pass
            case _:
                raise GeneralProtection(f"MSR {msr:#x} is read-only")
        return value

    def _control_fixed(self, value: int) -> None:
        allowed = sum(sum(msrs.FIXED_FIELD) << 4 * number for number in range(len(self._fixed)))
        _allow_only(allowed, Msr.FIXED_CTR_CTRL, value)
        for number, counter in enumerate(self._fixed):
            field = value >> 4 * number
            flags = sum(flag for bit, flag in msrs.FIXED_FIELD.items() if field & bit)
            enable = msrs.EN if flags & (msrs.OS | msrs.USR) else 0
            if (selector := msrs.FIXED_EVENTS[number] | flags | enable) != counter.selector:
                counter.select(selector)

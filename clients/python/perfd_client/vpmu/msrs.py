"""Intel's and AMD's performance monitoring registers, and their bits."""

from enum import IntEnum
from typing import Literal, NamedTuple


class Msr(IntEnum):
    """The vendors' names. For counter n add n to one that ends in 0, or 2n to AMD's core pair."""

    PMC0 = 0xC1
    PERFEVTSEL0 = 0x186
    MISC_ENABLE = 0x1A0
    DEBUGCTL = 0x1D9
    FIXED_CTR0 = 0x309
    PERF_CAPABILITIES = 0x345
    FIXED_CTR_CTRL = 0x38D
    GLOBAL_STATUS = 0x38E
    GLOBAL_CTRL = 0x38F
    GLOBAL_OVF_CTRL = 0x390
    #: PMC0's alias, for full-width writes.
    A_PMC0 = 0x4C1
    #: The x2APIC's entry for the PMI.
    LVTPC = 0x834
    # The rest are AMD's: the four legacy counters, the six core ones, and PerfMonV2's registers.
    PERF_LEGACY_CTL0 = 0xC0010000
    PERF_LEGACY_CTR0 = 0xC0010004
    PERF_CTL0 = 0xC0010200
    PERF_CTR0 = 0xC0010201
    PERF_CNTR_GLOBAL_STATUS = 0xC0000300
    PERF_CNTR_GLOBAL_CTL = 0xC0000301
    PERF_CNTR_GLOBAL_STATUS_CLR = 0xC0000302
    PERF_CNTR_GLOBAL_STATUS_SET = 0xC0000303


class GeneralProtection(Exception):
    """The access raises #GP in the guest."""


Vendor = Literal["intel", "amd"]


class Shape(NamedTuple):
    """What CPUID says of a PMU. AMD's version 2 is PerfMonV2."""

    vendor: Vendor
    version: int
    general: int
    fixed: int


#: The most counters that KVM offers.
GENERAL_MAX, FIXED_MAX, AMD_CORE_MAX, AMD_LEGACY_MAX = 8, 3, 6, 4
COUNTER_RANGE = 2**48
REGISTER_RANGE = 2**64

USR, OS, INT, EN = 1 << 16, 1 << 17, 1 << 20, 1 << 22
#: A selector's event and umask; and those with edge, inv and cmask. Bits 32 to 35 are AMD's.
EVENT_BITS, RAW_EVENT_BITS = 0xF_0000_FFFF, 0xF_FF84_FFFF
SELECTOR_BITS, AMD_SELECTOR_BITS = 0xFFDF_FFFF, 0xF_FFD7_FFFF
#: With TSX: only in transactions, and not in aborted ones, which just one counter can do.
IN_TX, IN_TX_CP, CHECKPOINTED_COUNTER = 1 << 32, 1 << 33, 2

#: A fixed counter's four bits of FIXED_CTR_CTRL → the selector bits that mean the same.
FIXED_FIELD = {0b0001: OS, 0b0010: USR, 0b1000: INT}
#: Fixed counter 0's bit in the global registers, and its index for RDPMC.
FIXED_BIT, FIXED_RDPMC = 32, 1 << 30

INSTRUCTIONS, BRANCHES, AMD_BRANCHES = 0x00C0, 0x00C4, 0x00C2
#: Instructions, cycles and reference cycles.
FIXED_EVENTS = (INSTRUCTIONS, 0x003C, 0x0300)

FULL_WIDTH_WRITES = 1 << 13
#: OVF_BUF and COND_CHGD, which a guest may clear although nothing here sets them.
STATUS_FLAGS = 0b11 << 62
LVT_NMI, LVT_MASKED, LVT_BITS = 0x400, 1 << 16, 0x107FF

DEBUG_LBR, DEBUG_BTF, AMD_DEBUG_PINS = 0b1, 0b10, 0b11_1100
#: The last branch and exception records of the first processors that had any.
LAST_BRANCH_MSRS = range(0x1DB, 0x1DF)
#: In MISC_ENABLE: that there is a PMU, and that there is neither BTS nor PEBS.
MISC_FAST_STRINGS, MISC_HAS_PMU, MISC_NO_BTS_OR_PEBS = 1, 1 << 7, 0b11 << 11


def numbered(first: Msr) -> range:
    """The register of each counter, from counter 0's."""
    if first in (Msr.PERF_CTL0, Msr.PERF_CTR0):
        return range(first, first + 2 * AMD_CORE_MAX, 2)
    if first in (Msr.PERF_LEGACY_CTL0, Msr.PERF_LEGACY_CTR0):
        return range(first, first + AMD_LEGACY_MAX)
    return range(first, first + (FIXED_MAX if first is Msr.FIXED_CTR0 else GENERAL_MAX))

"""Intel's architectural performance monitoring: its registers and their bits."""

from enum import IntEnum
from typing import NamedTuple


class Msr(IntEnum):
    """The SDM's names. Add n to one that ends in 0 for counter n."""

    PMC0 = 0xC1
    PERFEVTSEL0 = 0x186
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


class GeneralProtection(Exception):
    """The access raises #GP in the guest."""


class Shape(NamedTuple):
    """What CPUID leaf 0xA says of a PMU."""

    version: int
    general: int
    fixed: int


GENERAL_MAX, FIXED_MAX = 8, 3
COUNTER_RANGE = 2**48
REGISTER_RANGE = 2**64

USR, OS, INT, EN = 1 << 16, 1 << 17, 1 << 20, 1 << 22
#: A selector's event and umask; and those with edge, inv and cmask.
EVENT_BITS, RAW_EVENT_BITS = 0xFFFF, 0xFF84FFFF
SELECTOR_BITS = 0xFFDFFFFF

#: A fixed counter's four bits of FIXED_CTR_CTRL → the selector bits that mean the same.
FIXED_FIELD = {0b0001: OS, 0b0010: USR, 0b1000: INT}
#: Fixed counter 0's bit in the global registers, and its index for RDPMC.
FIXED_BIT, FIXED_RDPMC = 32, 1 << 30

INSTRUCTIONS, BRANCHES = 0x00C0, 0x00C4
#: Instructions, cycles and reference cycles.
FIXED_EVENTS = (INSTRUCTIONS, 0x003C, 0x0300)

FULL_WIDTH_WRITES = 1 << 13
#: OVF_BUF and COND_CHGD, which a guest may clear although nothing here sets them.
STATUS_FLAGS = 0b11 << 62
LVT_NMI, LVT_MASKED, LVT_BITS = 0x400, 1 << 16, 0x107FF

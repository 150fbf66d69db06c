"""Bits from the SDM, written out again so that a slip in the vPMU's own cannot hide."""

import pytest

from perfd_client.vpmu import GeneralProtection

CPU = 3
USR, OS, INT, EN = 0x10000, 0x20000, 0x100000, 0x400000
INSTRUCTIONS, BRANCHES = 0xC0, 0xC4
# In user mode alone: in its kernel, a guest's own accesses would count too.
COUNT_INSTRUCTIONS = EN | USR | INSTRUCTIONS
COUNT_BRANCHES = EN | USR | OS | BRANCHES


def faults(access, *arguments, **options):
    with pytest.raises(GeneralProtection):
        access(*arguments, **options)
    return True


def total(host, figure):
    return host.stats_ledger()["total"][figure]

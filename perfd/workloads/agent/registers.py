"""The events that are free-running x86 registers, which /dev/cpu/N/msr reads with nothing open."""

from collections.abc import Sequence

from perfd.cost.groups import Group
from perfd.formats.agent import Agent

#: Where AMD's number differs, this is Intel's. A read costs the same whatever the number.
MSRS = {
    "msr/tsc/": 0x10,
    "msr/smi/": 0x34,
    "msr/mperf/": 0xE7,
    "msr/aperf/": 0xE8,
    "msr/cpu_thermal_margin/": 0x19C,
    "msr/pperf/": 0x64E,
    "msr/irperf/": 0xC00000E9,
    "power/energy-pkg/": 0x611,
    "power/energy-ram/": 0x619,
    "power/energy-cores/": 0x639,
    "power/energy-gpu/": 0x641,
    "power/energy-psys/": 0x64D,
    "cstate_core/c1-residency/": 0x660,
    "cstate_core/c3-residency/": 0x3FC,
    "cstate_core/c6-residency/": 0x3FD,
    "cstate_core/c7-residency/": 0x3FE,
    "cstate_pkg/c2-residency/": 0x60D,
    "cstate_pkg/c3-residency/": 0x3F8,
    "cstate_pkg/c6-residency/": 0x3F9,
    "cstate_pkg/c7-residency/": 0x3FA,
    "cstate_pkg/c8-residency/": 0x630,
    "cstate_pkg/c9-residency/": 0x631,
    "cstate_pkg/c10-residency/": 0x632,
}


def why_not_by_msr(groups: Sequence[Group], agent: Agent) -> str | None:
    if agent.per == "container":
        return "a register counts for a CPU, and not for a container"
    if others := [each for group in groups for each in group.members if each not in MSRS]:
        return f"{others[0]} is not a free-running register, as msr/tsc/ is"
    return None

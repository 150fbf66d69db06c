"""The checks of `perf_event_open` that the machine does not make, in Linux's order.

Which errno wins matters, since perf chooses its next try by it. The machine's own checks, of the
PMU and the group, come between `check_before_pmu` and `check_after_pmu`.
"""

from collections.abc import Iterator, Mapping

from perfd.programs import abi
from perfd.programs.abi import EventAttr, Sample, Type
from perfd.programs.attrs import refuse
from perfd.programs.process import OpenEvent, Thread
from perfd_client.shapes import PmuInfo

_READ_BYTES_MAX = 16 * 1024
_STACK_FRAMES_MAX = 127
_PROBES = ("kprobe", "uprobe")
_AUX_PMUS = ("intel_pt", "intel_bts", "arm_spe", "cs_etm")
# CLOCK_MONOTONIC and its raw form can be read in an NMI. REALTIME, BOOTTIME and TAI cannot.
_NMI_SAFE_CLOCKS, _OTHER_CLOCKS = (1, 4), (0, 7, 11)
_DEBUG_REGISTERS = 4
#: Those in the kernel, and in the hypervisor.
_PRIVILEGED_BRANCHES = 0b110
_BREAK_ON_DATA, _BREAK_ON_CODE = (2, 3), 4


def has_aux(pmu: PmuInfo | None) -> bool:
    """Whether it writes a trace, to a second ring."""
    return pmu is not None and pmu["name"].startswith(_AUX_PMUS)


def is_probe(pmu: PmuInfo | None) -> bool:
    return pmu is not None and pmu["name"] in _PROBES


def check_rights(attr: EventAttr, paranoid: int | None) -> None:
    """What a user with no privilege may not ask for. Levels above 2 are Debian's."""
    if paranoid is None:
        return
    branches = attr.branch_sample_type * attr.has_branch_stack
    sees_kernel = not attr.exclude_kernel or attr.sample_type & Sample.PHYS_ADDR
    refuse(
        "EACCES",
        {
            "perf_event_paranoid allows no event": paranoid > 2,
            "perf_event_paranoid hides the kernel": paranoid > 1
            and (sees_kernel or branches & _PRIVILEGED_BRANCHES),
            "records of namespaces need CAP_PERFMON": attr.namespaces,
        },
    )


def check_target(
    attr: EventAttr, pmu: PmuInfo | None, paranoid: int, target: Thread | None, *, is_own: bool
) -> None:
    """What a user with no privilege may not count."""
    refuse("EACCES", {"a probe needs CAP_PERFMON": is_probe(pmu)})
    in_kernel = attr.type == Type.BREAKPOINT and attr.config1 >> 63
    refuse("EPERM", {"a breakpoint in the kernel needs CAP_SYS_ADMIN": in_kernel})
    is_raw = attr.type == Type.TRACEPOINT and attr.sample_type & Sample.RAW
    refuse(
        "EPERM",
        {"perf_event_paranoid hides a CPU's tracepoints": is_raw and not target and paranoid > -1},
    )
    refuse(
        "EACCES",
        {
            "the task is another user's": target and not is_own,
            "perf_event_paranoid allows no event on a CPU": not target and paranoid > 0,
        },
    )


def check_rate(attr: EventAttr, frequency_max: int) -> None:
    most = frequency_max if attr.freq else 2**63 - 1
    refuse("EINVAL", {"the period or frequency is too large": attr.sample_period > most})


def check_before_pmu(
    attr: EventAttr, cpu: int, cpu_count: int, target: Thread | None, leader: OpenEvent | None
) -> None:
    reads_children = attr.inherit and attr.sample_type & Sample.READ
    refuse(
        "EINVAL",
        {
            "a member inherits as its leader does": target
            and leader
            and leader.attr.inherit != attr.inherit,
            "there is no such CPU": not (0 <= cpu < cpu_count or (target and cpu == -1)),
            "sigtrap needs a task": attr.sigtrap and not target,
            "inherited counts in samples need a tid": reads_children
            and not attr.sample_type & Sample.TID,
        },
    )


def check_as_driver(attr: EventAttr, pmu: PmuInfo | None) -> None:
    """For the PMUs whose events never happen here, and so have no driver of their own."""
    if pmu is None:
        return
    if attr.type in (Type.SOFTWARE, Type.TRACEPOINT, Type.BREAKPOINT) or is_probe(pmu):
        refuse("EOPNOTSUPP", {"only a core has a branch stack": attr.has_branch_stack})
    if attr.type == Type.BREAKPOINT:
        address, length = attr.config1, attr.config2
        is_data = attr.bp_type in _BREAK_ON_DATA and length in (1, 2, 4, 8) and not address % length
        is_code = attr.bp_type == _BREAK_ON_CODE and length == 8
        in_kernel = address >> 63 and attr.exclude_kernel
        refuse("EINVAL", {"x86 has no such breakpoint": in_kernel or not (is_data or is_code)})
    elif is_probe(pmu):
        has_place = attr.config1 or (pmu["name"] == "kprobe" and attr.config2)
        refuse("EINVAL", {"a probe needs a place": not has_place})


def check_debug_registers(
    others: Mapping[OpenEvent, set[Thread | None]], cpu: int | None, target: Thread | None
) -> None:
    """Breakpoints never take turns, so each needs a register wherever it could meet the others."""
    rivals = sum(
        (None in (each.cpu, cpu) or each.cpu == cpu)
        and (None in (each.target, target) or target in holders)
        for each, holders in others.items()
    )
    refuse("ENOSPC", {"all debug registers are in use": rivals >= _DEBUG_REGISTERS})


def check_after_pmu(attr: EventAttr, pmu: PmuInfo | None) -> None:
    is_core = pmu is None or pmu["type"] == Type.RAW or pmu["name"].startswith("cpu_")
    pauses, resumes = attr.aux_action & 2, attr.aux_action & 4
    vector_registers = (attr.sample_regs_user | attr.sample_regs_intr) >> 32
    refuse(
        "EOPNOTSUPP",
        {
            "only precise events sample vector registers": vector_registers
            and not (is_core and attr.precise_ip),
            "it cannot write to a trace": attr.aux_output and (not is_core or pauses or resumes),
        },
    )
    refuse("EINVAL", {"it cannot both pause and resume a trace": pauses and resumes})
    refuse("EOPNOTSUPP", {"it has no trace to pause": attr.aux_action & 1 and not has_aux(pmu)})


def check_sampling(attr: EventAttr, *, in_software: bool) -> None:
    too_deep = attr.sample_type & Sample.CALLCHAIN and attr.sample_max_stack > _STACK_FRAMES_MAX
    refuse("EOVERFLOW", {"sample_max_stack is over perf_event_max_stack": too_deep})
    clocks = (None, *_NMI_SAFE_CLOCKS, *(_OTHER_CLOCKS if in_software else ()))
    refuse("EINVAL", {"its samples cannot use that clock": attr.clock not in clocks})


def check_group(attr: EventAttr, leader: OpenEvent | None, leader_s_pmu: PmuInfo | None) -> None:
    if leader is not None:
        refuse("EINVAL", {"a member has its leader's clock": attr.clock != leader.attr.clock})
        formats = {attr.read_format, *(each.attr.read_format for each in leader.group)}
        size = max(abi.read_size(each, len(leader.siblings) + 2) for each in formats)
        refuse("E2BIG", {"the group would be too large to read": size > _READ_BYTES_MAX})
    needs_trace = attr.aux_output or attr.aux_sample_size or attr.aux_action & 6
    refuse("EINVAL", {"it needs a trace for its leader": needs_trace and not has_aux(leader_s_pmu)})


def unserved(event: OpenEvent, pmu: PmuInfo | None) -> Iterator[tuple[str, str]]:
    """What an event that has opened will not do, as a note's code and text."""
    attr = event.attr
    if is_probe(pmu):
        said = "A probe watches nothing, and the cost of setting it is not counted."
        yield "unserved", f"{said} Run it without them."
    if attr.type == Type.BREAKPOINT and (event.target is None or event.target.is_foreign):
        said = "What a breakpoint's hits cost a CPU, or another program, is not counted."
        yield "unserved", f"{said} Run it without them."
    if attr.inherit and attr.remove_on_exec:
        yield "not_served", "An inherited event costs as much after a child's exec removes it."

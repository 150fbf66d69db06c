"""The functions of the core that a kernel change can replace. These are Linux 6.12's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from perfd.model.core import calls, control, read

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext
    from perfd.model.core.driver import Pmu, SwitchedMsr
    from perfd.model.core.event import Attr, Event
    from perfd.model.core.operation import Operation, Steps


def _as_asked(pmu: Pmu, attr: Attr) -> Attr:
    return attr


def _guest_get_msrs(cpu: CpuContext) -> list[SwitchedMsr]:
    pmus = (pmu for pmu in cpu.system.core_pmus if pmu.exists_on(cpu))
    return [each for pmu in pmus for each in pmu.guest_get_msrs(cpu)]


class Rules(NamedTuple):
    #: How enable, disable and a new period reach an event.
    event_function_call: Callable[[Operation, Event, calls.EventFunction], Steps[None]] = (
        calls.event_function_call
    )
    group_ioctl: Callable[[Operation, Event, control.Action], Steps[None]] = control.each_member
    read_local: Callable[[CpuContext, Event], tuple[int, int, int]] = read.read_local
    #: What a driver heeds of what an opener asks for.
    heeded: Callable[[Pmu, Attr], Attr] = _as_asked
    #: What VM entry should switch (`perf_guest_get_msrs`).
    guest_get_msrs: Callable[[CpuContext], list[SwitchedMsr]] = _guest_get_msrs

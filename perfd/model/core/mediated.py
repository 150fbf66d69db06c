"""The mediated vPMU: a guest that has the core PMU to itself while it runs.

Linux 6.12 has none of this. It follows the 2025 series' `perf_create_mediated_pmu`,
`perf_load_guest_context` and `perf_put_guest_context`. The guest's own counters are not kept here:
whoever runs the guest describes them with each piece of work.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfd.errors import Refusal, quoted
from perfd.model.core import scheduler
from perfd.model.core.catch_up import before_change

if TYPE_CHECKING:
    from collections.abc import Iterable

    from perfd.model.core.context import CpuContext, Task
    from perfd.model.core.event import Event


def mediate(task: Task, opened: Iterable[Event]) -> None:
    """`opened` are the users' events, of which one may have to be named."""
    system = task.cpu.system
    if len(system.core_pmus) != 1 or not (pmu := system.core_pmus[0]).mediated_msrs:
        problem = "a mediated vPMU needs one kind of core, with PerfMonV2 or Intel's version 4"
        raise Refusal("EOPNOTSUPP", problem)
    if pmu.users_in_guests:
        if any(cpu.watchdog for cpu in system.cpus):
            problem = "the NMI watchdog counts in guests; set the kernel's nmi_watchdog to false"
        else:
            names = (e.name for e in opened if e.pmu is pmu and not e.attr.exclude_guest)
            problem = f"event {quoted(next(names, '?'))} counts in guests; give it exclude_guest"
        raise Refusal("EBUSY", f"a mediated guest cannot start while {problem}")
    system.mediated[task] = None


def check_event(event: Event) -> None:
    if event.pmu.system.mediated and event.pmu.spec.is_core and not event.attr.exclude_guest:
        raise Refusal(
            "EOPNOTSUPP",
            "a mediated guest exists, so an event of the core PMU needs exclude_guest (:H)",
        )


def load_guest_context(cpu: CpuContext) -> None:
    """Take the host's events off. The ledger is charged for this and for the way back."""
    before_change(cpu)
    (pmu,) = cpu.system.core_pmus
    events = len(cpu.counting.get(pmu, ()))
    scheduler.lend(pmu, cpu)
    cpu.system.ledger.pmu_lent(cpu, pmu.mediated_msrs, events)


def put_guest_context(cpu: CpuContext) -> None:
    before_change(cpu)
    scheduler.take_back(cpu.system.core_pmus[0], cpu)

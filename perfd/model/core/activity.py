"""What a CPU is doing: idle, running a task, or running that task's guest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

from perfd.model.core import counting, mediated
from perfd.model.core.catch_up import catch_up
from perfd.model.hardware.workload import IDLE

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext, Task
    from perfd.model.core.driver import SwitchedMsr
    from perfd.model.core.overflow import Overflow

T = TypeVar("T")


def set_activity(cpu: CpuContext, task: Task | None, *, in_guest: bool = False) -> None:
    """Every count whose rate this may change is first brought up to date."""
    catch_up(cpu)
    counting.update_all(cpu)
    if change := (task is not None) - cpu.busy:
        for domain in cpu.domains.values():
            for watcher in domain.watchers:
                catch_up(watcher)
                counting.update_all(watcher)
        for domain in cpu.domains.values():
            domain.busy += change
    cpu.idle_since = cpu.now
    cpu.current, cpu.busy, cpu.in_guest = task, task is not None, in_guest
    cpu.rates = IDLE if task is None else task.workload.guest if in_guest else task.workload.host


def msrs_to_switch(task: Task) -> list[SwitchedMsr]:
    """What perf offers VM entry. A mediated guest takes the whole PMU instead."""
    system = task.cpu.system
    if task in system.mediated or not system.kernel.filters_guests:
        return []
    pmus = (pmu for pmu in system.core_pmus if pmu.exists_on(task.cpu))
    return [each for pmu in pmus for each in pmu.guest_get_msrs(task.cpu)]


def enter_guest(task: Task) -> None:
    catch_up(task.cpu)
    task.cpu.entries += 1
    for pmu in task.cpu.system.pmus_with_registers:
        pmu.entering_guest(task)
    if task in task.cpu.system.mediated:
        mediated.load_guest_context(task.cpu)
    set_activity(task.cpu, task, in_guest=True)


def leave_guest(task: Task) -> None:
    set_activity(task.cpu, task)
    if task in task.cpu.system.mediated:
        mediated.put_guest_context(task.cpu)
    for pmu in task.cpu.system.pmus_with_registers:
        pmu.left_guest(task)
    task.cpu.system.dispatcher.enters_kernel(task.cpu)


def run_in_host(cpu: CpuContext, function: Callable[[CpuContext], T]) -> T:
    """Run host code on a CPU. A guest exits for it, and is entered again afterwards."""
    if not cpu.in_guest or (task := cpu.current) is None:
        return function(cpu)
    leave_guest(task)
    try:
        return function(cpu)
    finally:
        enter_guest(task)


def run_work(
    cpu: CpuContext, work: Mapping[str, int], limits: Iterable[tuple[str, int]], *, kernel: bool
) -> tuple[dict[str, int], list[Overflow]]:
    """Do `work`, a count for each signal, in no time, up to and including the first overflow.

    The signals are spread evenly over the instructions, or without any, over the largest count.
    `limits` are a mediated guest's counters: each one's signal, and how far it is from overflow.
    """
    catch_up(cpu)
    steps = length = work.get("instructions") or max(work.values(), default=0)
    for event in cpu.samplers:
        count = work.get(event.pmu.signal(event) or "")
        if count and event is not cpu.watchdog and event.pmu.modes(event, cpu)[kernel]:
            left = event.next_overflow - event.progress
            steps = min(steps, -(-left * length // count))
    for signal, left in limits:
        if count := work.get(signal):
            steps = min(steps, -(-left * length // count))
    done = {signal: count * steps // (length or 1) for signal, count in work.items()}
    return done, counting.occur(cpu, done, kernel=kernel)

"""Guests that run side by side on the machine's clock, until one of their counters overflows."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from perfd.model.core.activity import set_activity
from perfd.model.core.catch_up import catch_up, move_clock, refuse_overflow
from perfd.model.hardware.workload import REAL_WORKLOAD, TYPICAL_WORKLOAD, occurrences

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext, Task


class OwnCounter(NamedTuple):
    """A mediated guest's, which no event stands behind."""

    signal: str
    code: int
    user: bool
    kernel: bool
    #: If it interrupts, how far it is from that.
    left: int | None

    def growth(self, cpu: CpuContext, start_ns: int, end_ns: int) -> int:
        user, kernel = cpu.system.core_pmus[0].rates_of(self.signal, self.code, cpu.rates)
        in_user = occurrences(user * self.user, start_ns, end_ns)
        return in_user + occurrences(kernel * self.kernel, start_ns, end_ns)


class Span(NamedTuple):
    overflows: list[str]
    counting: list[str]
    counted: list[int]
    #: Whether one of its own counters is due.
    interrupts: bool


def run_guests(
    tasks: Sequence[Task], own: Sequence[Sequence[OwnCounter]], ns: int
) -> tuple[int, list[Span]]:
    """Each task is in guest mode. Gives the time that passed, and what each guest counted."""
    system = tasks[0].cpu.system
    typical = (TYPICAL_WORKLOAD if system.kernel.core_only else REAL_WORKLOAD).guest
    start_ns = system.clock.now
    refuse_overflow(system, ns)
    due = {}
    goals: list[tuple[Callable[[int], int], int]] = []
    for task, counters in zip(tasks, own, strict=True):
        set_activity(cpu := task.cpu, task, in_guest=True)
        cpu.rates = cpu.rates or typical
        for event in task.ctx.events:
            if event.oncpu and event.period and not event.attr.freq:
                # KVM sets a new period after each overflow, which ends any throttling.
                due[event], event.throttle = event.next_overflow, (0, 0)
                growth = partial(event.pmu.growth, event, cpu, start_ns)
                goals.append((growth, event.next_overflow - event.progress))
        goals += [(partial(c.growth, cpu, start_ns), c.left) for c in counters if c.left]
    end_ns = _first_reached(goals, start_ns, start_ns + ns)
    move_clock(system, end_ns - start_ns)
    spans = []
    for task, counters in zip(tasks, own, strict=True):
        catch_up(cpu := task.cpu)
        counted = [each.growth(cpu, start_ns, end_ns) for each in counters]
        set_activity(cpu, task, in_guest=True)
        events = task.ctx.events
        spans.append(
            Span(
                [each.name for each in events if each in due and each.next_overflow > due[each]],
                [each.name for each in events if each.oncpu],
                counted,
                any(c.left and n >= c.left for c, n in zip(counters, counted, strict=True)),
            )
        )
    return end_ns - start_ns, spans


def _first_reached(
    goals: Sequence[tuple[Callable[[int], int], int]], start_ns: int, end_ns: int
) -> int:
    """When some count has first grown by its amount, or `end_ns` if that is sooner."""
    near = [
        (left / grown, growth, left)
        for growth, left in goals
        if (grown := growth(end_ns)) >= left and grown
    ]
    # With the likeliest first, the others seldom need a search.
    for _, growth, left in sorted(near, key=itemgetter(0)):
        if growth(end_ns - 1) >= left:
            end_ns = start_ns + bisect_left(range(start_ns, end_ns), left, key=growth)
    return end_ns

"""Events on counters: putting them there, and keeping their counts.

Nothing ticks. A count grows by its driver's rate, and is brought up to its CPU's time when
somebody looks, or before that rate can change.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from perfd.model.core import overflow

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext
    from perfd.model.core.driver import Pmu
    from perfd.model.core.event import Event

_DEALS_KEPT_MAX = 1024
_attr_and_placement = attrgetter("attr", "placement")


def place(members: Sequence[Event], cpu: CpuContext) -> bool:
    """Whether the drivers have room for all of these at once. If so, `start` each of them."""
    if len(members) == 1:
        return _fits(members[0].pmu, members, cpu)
    by_pmu: dict[Pmu, list[Event]] = {}
    for member in members:
        by_pmu.setdefault(member.pmu, []).append(member)
    return all(_fits(pmu, each, cpu) for pmu, each in by_pmu.items())


def _fits(pmu: Pmu, arriving: Sequence[Event], cpu: CpuContext) -> bool:
    """A core's driver is slow to answer, and CPU after CPU asks it the same."""
    present = cpu.counting.get(pmu, ())
    if pmu.counters is None:
        return True
    if not pmu.spec.is_core:
        return pmu.place(arriving, present)
    events = [*present, *arriving]
    question = len(present), *map(_attr_and_placement, events)
    if (answer := pmu.deals.get(question)) is None:
        if len(pmu.deals) >= _DEALS_KEPT_MAX:
            pmu.deals.clear()
        answer = pmu.place(arriving, present), [event.placement for event in events]
        pmu.deals[question] = answer
    for event, placement in zip(events, answer[1]):  # noqa: B905
        event.placement = placement
    return answer[0]


def end_pass(cpu: CpuContext) -> None:
    """Every group that is to go on now has been tried (`pmu_enable`)."""
    for pmu in cpu.system.core_pmus:
        if pmu.remembers_placement and (present := cpu.counting.get(pmu)):
            pmu.pass_ended(present)


def start(event: Event, cpu: CpuContext) -> None:
    pmu = event.pmu
    event.oncpu, event.counted_until, event.read_ns = cpu, cpu.now, cpu.now
    if pmu in cpu.counting:
        cpu.counting[pmu][event] = None
    else:
        cpu.counting[pmu] = {event: None}
    if event.period:
        cpu.samplers[event] = None
    if pmu.has_registers:
        pmu.started(event, cpu)


def stop(event: Event, cpu: CpuContext) -> None:
    read(event, cpu)
    pmu = event.pmu
    event.oncpu = None
    del cpu.counting[pmu][event]
    if event.period:
        del cpu.samplers[event]
        cpu.watchdog_due_ns = 0
    if pmu.has_registers:
        pmu.stopped(event, cpu)


def read(event: Event, cpu: CpuContext) -> None:
    """Bring the count of an event that is on `cpu` up to that CPU's time."""
    event.read_ns = now = cpu.now
    if event.counted_until != now or event.pmu.has_registers:
        update(event, cpu)
    if event.progress != event.progress_read:
        _take_progress(event)


def _take_progress(event: Event) -> None:
    event.count += event.progress - event.progress_read
    event.progress_read = event.progress


def update(event: Event, cpu: CpuContext) -> None:
    """Move its counter on, but not its count: a stale read must not depend on who has looked."""
    then, now, pmu = event.counted_until, cpu.now, event.pmu
    if then == now and not pmu.has_registers:
        return
    event.counted_until = now
    if event.attr.freq:
        overflow.sample_by_frequency(event, cpu, pmu.growth(event, cpu, then, now), now - then)
    elif event.period:
        overflow.sample(event, cpu, then, now)
    elif (growth := pmu.growth(event, cpu, then, now)) or pmu.has_registers:
        overflow.credit(event, cpu, growth, 0)


def update_all(cpu: CpuContext) -> None:
    """Bring every counter of a CPU up to date. Call it before a rate changes."""
    cpu.watchdog_due_ns = 0
    for bookmark in cpu.bookmarks.values():
        bookmark.growth_per_turn.clear()
    for pmu, events in cpu.counting.items():
        if not pmu.has_registers:
            for event in events:
                update(event, cpu)
    for pmu in cpu.system.pmus_with_registers:
        pmu.sync(cpu)


def find_wraps(cpu: CpuContext) -> None:
    """Update the counters that can wrap, so that the ledger has their interrupts."""
    for pmu, events in cpu.counting.items():
        for event in events if pmu.period_max < overflow.UNLIMITED else ():
            update(event, cpu)


def credit_turns(event: Event, cpu: CpuContext, turns: int, growth_per_turn: int) -> None:
    """Count for whole intervals of its rotation, which the CPU has skipped. The event is off."""
    growth = growth_per_turn * turns
    if event.attr.freq:
        overflow.sample_by_frequency(event, cpu, growth, event.scheduled_on.interval_ns * turns)
    else:
        overflow.credit(event, cpu, growth, event.period and overflow.allowance(event) * turns)
    _take_progress(event)


def occur(cpu: CpuContext, counts: Mapping[str, int], *, kernel: bool) -> list[overflow.Overflow]:
    """Count signals that happen at this instant. They take no time, so none is throttled."""
    cpu.watchdog_due_ns = 0
    for pmu, events in cpu.counting.items():
        for event in events:
            if (signal := pmu.signal(event)) and signal in counts and pmu.modes(event, cpu)[kernel]:
                update(event, cpu)
                overflow.credit(event, cpu, counts[signal], overflow.UNLIMITED)
                _take_progress(event)
    for pmu in cpu.system.pmus_with_registers:
        pmu.occur(cpu, counts)
    return overflow.deliver(cpu) if cpu.overflowed else []

"""Taking turns: one tick of a PMU's timer, and what a tick depends on."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from perfd.model.core import counting
from perfd.model.core.scheduler.clocks import update_clocks
from perfd.model.core.scheduler.dealing import offer, step_aside
from perfd.model.core.scheduler.lines import Line, line_of, may_count_on, send_to_back

if TYPE_CHECKING:
    from perfd.model.core.context import Context, CpuContext
    from perfd.model.core.driver import Pmu
    from perfd.model.core.event import Event


def _taking_part(cpu: CpuContext, pmu: Pmu) -> dict[Line, Context]:
    """The flexible lines that a tick looks at, in rank order."""
    found = {}
    if (lines := cpu.ctx.schedule.lines.get(pmu)) is not None:
        found[lines.flexible] = cpu.ctx
    if (task := cpu.current) is not None:
        lines = task.ctx.schedule.lines.get(pmu)
        if lines is not None and lines.was_considered:  # R2
            found[lines.flexible] = task.ctx
    return found


def _picks(lines: dict[Line, Context], cpu: CpuContext) -> dict[Line, Event | None]:
    """R3: each line that wants a turn, and the group that would yield, if it finds one."""
    return {
        line: next(iter(line.on or line.lowest(cpu)), None) for line in lines if line.wants_turn
    }


def _stepping_aside(lines: dict[Line, Context], picks: dict[Line, Event | None]) -> list[Line]:
    """R4: the task's line for either line's turn, and the CPU's only for its own."""
    if not any(picks.values()):
        return []
    return [line for line in lines if line.is_tasks or picks.get(line)]


def tick(cpu: CpuContext, pmu: Pmu) -> list[Event]:
    """Fire a PMU's timer, and return the leaders that were sent to the back."""
    lines = _taking_part(cpu, pmu)
    if not (picks := _picks(lines, cpu)):
        for event in cpu.samplers:
            if event.scheduled_on is pmu:  # How it is throttled depends on this timer.
                counting.update(event, cpu)
        del cpu.schedule.armed[pmu]  # R1
        return []
    for line in picks:
        line.wants_turn = False  # R3
    aside = _stepping_aside(lines, picks)
    update_clocks(cpu, aside)
    for line in aside:
        step_aside(line, cpu)
    yielding = [leader for leader in picks.values() if leader is not None]
    for leader in yielding:
        send_to_back(leader)
    for line in aside:
        offer(lines[line], pmu, cpu, pinned=False)
    counting.end_pass(cpu)
    return yielding


def turning(cpu: CpuContext, pmu: Pmu) -> list[Line]:
    """The lines that the next tick would step aside, in rank order.

    It is empty if a line would find no group to yield: such a tick happens once, so is no cycle.
    """
    lines = _taking_part(cpu, pmu)
    picks = _picks(lines, cpu)
    return _stepping_aside(lines, picks) if all(picks.values()) else []


def situation(cpu: CpuContext, pmu: Pmu) -> Hashable:
    """All that ticks depend on besides the groups involved. It is equal on CPUs that are alike."""
    turns = tuple((line.is_tasks, line.wants_turn) for line in turning(cpu, pmu))
    return pmu.name, pmu in cpu.schedule.held, turns


def standing(leader: Event, cpu: CpuContext) -> Hashable:
    """Likewise, all that ticks depend on in the place of one group that is involved."""
    line = line_of(leader)
    return line.is_tasks, leader.group_caps, may_count_on(leader, cpu), leader in line.lowest(cpu)

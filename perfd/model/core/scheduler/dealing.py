"""Who gets a counter, and when they are dealt again: besides rotation, only here (D1)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfd.model.core import counting
from perfd.model.core.event import ACTIVE, ERROR, INACTIVE, SOFTWARE, Event
from perfd.model.core.scheduler import clocks
from perfd.model.core.scheduler.clocks import is_live, set_state, settle
from perfd.model.core.scheduler.lines import UNFILTERED, Line, in_line_order, line_of

if TYPE_CHECKING:
    from perfd.model.core.context import Context, CpuContext
    from perfd.model.core.driver import Pmu
    from perfd.model.core.scheduler.lines import PmuLines


def offer(ctx: Context, pmu: Pmu, cpu: CpuContext, *, pinned: bool) -> None:
    """C1: offer a PMU to one of a context's lines, from the front."""
    if (lines := ctx.schedule.lines.get(pmu)) is None:
        return
    if not pmu.exists_on(cpu):  # C9
        return
    line = lines.pinned if pinned else lines.flexible
    if not line.queues or not (queues := line.considered(cpu)):
        return
    lines.was_considered = True  # R2
    blocked = False
    for leader in in_line_order(queues):
        if leader.state is not INACTIVE:
            continue
        is_tried = not blocked or leader.group_caps & SOFTWARE  # C3
        if is_tried and _try_to_put_on(leader, line, cpu):
            continue
        blocked = True
        if pinned:
            set_state(leader, ERROR)  # C4
        else:
            line.wants_turn = True  # C5
            cpu.schedule.armed[pmu] = None
            if not line.software_groups:
                return


def _try_to_put_on(leader: Event, line: Line, cpu: CpuContext) -> bool:
    """Put a group on its counters whole, or not at all (C2)."""
    is_kept_off = leader.scheduled_on in cpu.schedule.held or (leader.attr.exclusive and line.on)
    if is_kept_off and not leader.group_caps & SOFTWARE:  # C6
        return False
    members = _enabled_members(leader)
    if not counting.place(members, cpu):
        return False
    _start(members, line, cpu)
    return True


def put_on(leader: Event, cpu: CpuContext) -> None:
    """Put on a group that is known to fit, without asking the drivers."""
    _start(_enabled_members(leader), line_of(leader), cpu)


def _enabled_members(leader: Event) -> list[Event]:
    if not leader.siblings:
        return [leader]
    return [leader, *(e for e in leader.siblings if e.state is INACTIVE and not e.in_transit)]


def _start(members: list[Event], line: Line, cpu: CpuContext) -> None:
    for member in members:
        settle(member)
        member.state = ACTIVE
        counting.start(member, cpu)
    leader = members[0]
    line.on[leader] = None
    if leader.attr.exclusive:
        cpu.schedule.held[leader.scheduled_on] = None  # C6


def take_off(event: Event) -> None:
    """Take one event off, if it is on."""
    if (cpu := event.oncpu) is None:
        return
    counting.stop(event, cpu)
    settle(event)
    event.state = INACTIVE
    if event.leader is event:
        del line_of(event).on[event]
    pmu = event.scheduled_on
    if pmu in cpu.schedule.held:  # C6
        only_software_is_on = pmu.event_caps & SOFTWARE or not cpu.counting.get(pmu)
        if event.attr.exclusive or only_software_is_on:
            del cpu.schedule.held[pmu]


def step_aside(line: Line, cpu: CpuContext) -> None:
    """Take all of a line's groups off, so that it wants no turn (C8)."""
    line.wants_turn = False
    for leader in list(line.on):
        take_off(leader)
        for sibling in leader.siblings:
            take_off(sibling)


def _ranking(cpu_ctx: Context, task_ctx: Context | None) -> list[tuple[Context, bool]]:
    """C7: the context of each of a PMU's lines, and whether it is pinned, highest first."""
    if task_ctx is None:
        return [(cpu_ctx, True), (cpu_ctx, False)]
    return [(cpu_ctx, True), (task_ctx, True), (cpu_ctx, False), (task_ctx, False)]


def _both_step_aside(lines: PmuLines, cpu: CpuContext) -> None:
    step_aside(lines.pinned, cpu)
    step_aside(lines.flexible, cpu)


def _changes_nobody_else(event: Event, cpu: CpuContext, task_ctx: Context | None) -> bool:
    """Whether its line holds only software groups that are on, and would go straight back on.

    Without this, opening many of them would take quadratic time.
    """
    pmu = event.scheduled_on
    if pmu.counters is not None or not event.attached or event.state is not INACTIVE:
        return False
    line = event.ctx.schedule.lines[pmu].flexible
    queue = line.queues.get(UNFILTERED, ())
    is_lowest = task_ctx is None or task_ctx is event.ctx or pmu not in task_ctx.schedule.lines
    return (
        is_lowest
        and 0 < len(line.on) == len(queue) - 1
        and event in queue
        and len(line.queues) == 1
        and line.software_groups == len(queue)
        and pmu not in cpu.schedule.held
        and is_live(cpu.ctx)
        and is_live(event.ctx)
        # A deal would also put on any sibling that has been left off.
        and _count_leaders(event.ctx) == len(event.ctx.events)
    )


def _count_leaders(ctx: Context) -> int:
    every = (line for each in ctx.schedule.lines.values() for line in (each.pinned, each.flexible))
    return sum(len(queue) for line in every for queue in line.queues.values())


def deal_for(event: Event, cpu: CpuContext) -> None:
    """D3: on its PMU only, its leader's line and all that rank lower make way and start again."""
    pmu, is_pinned = event.scheduled_on, event.leader.attr.pinned
    task_ctx: Context | None = None
    if event.ctx is not cpu.ctx:
        task_ctx = event.ctx
        if is_pinned:
            clocks.update_and_stop_cgroup_clocks(cpu)
    elif cpu.current is not None and is_live(cpu.current.ctx):
        task_ctx = cpu.current.ctx
        clocks.full_update(task_ctx, cpu)
        if is_pinned:
            clocks.start_cgroup_clocks(cpu)

    if _changes_nobody_else(event, cpu, task_ctx):
        put_on(event, cpu)
        counting.end_pass(cpu)
        return

    ranking = _ranking(cpu.ctx, task_ctx)
    making_way = ranking[ranking.index((event.ctx, is_pinned)) :]
    for ctx, pinned in making_way:
        if (lines := ctx.schedule.lines.get(pmu)) is not None:
            step_aside(lines.pinned if pinned else lines.flexible, cpu)
    newly_live = [ctx for ctx in (cpu.ctx, event.ctx) if clocks.make_live(ctx, cpu)]  # D4
    for ctx, pinned in ranking:
        if (ctx, pinned) in making_way or ctx in newly_live:
            offer(ctx, pmu, cpu, pinned=pinned)
    counting.end_pass(cpu)


def task_arrives(cpu: CpuContext) -> None:
    """D8. The CPU already follows the task's cgroup (K3)."""
    assert cpu.current is not None
    task_ctx = cpu.current.ctx
    if not task_ctx.events:
        return
    has_pinned = any(lines.pinned.queues for lines in task_ctx.schedule.lines.values())
    if has_pinned:
        clocks.update_and_stop_cgroup_clocks(cpu)
        for lines in cpu.ctx.schedule.lines.values():
            step_aside(lines.flexible, cpu)
    cpu_is_newly_live = clocks.make_live(cpu.ctx, cpu)
    clocks.make_live(task_ctx, cpu)
    for ctx, pinned in _ranking(cpu.ctx, task_ctx):
        if ctx is task_ctx or cpu_is_newly_live or (has_pinned and not pinned):
            for pmu in ctx.schedule.lines:
                offer(ctx, pmu, cpu, pinned=pinned)
    counting.end_pass(cpu)


def task_leaves(cpu: CpuContext) -> None:
    """Take the current task's events off, as it leaves its CPU (D9)."""
    assert cpu.current is not None
    ctx = cpu.current.ctx
    if is_live(ctx):
        clocks.full_update(ctx, cpu)
        _withdraw(ctx, cpu)


def go_offline(cpu: CpuContext) -> None:
    """H1, up to the removal of its events."""
    clocks.update_and_stop_cgroup_clocks(cpu)
    _withdraw(cpu.ctx, cpu)


def _withdraw(ctx: Context, cpu: CpuContext) -> None:
    for lines in ctx.schedule.lines.values():
        _both_step_aside(lines, cpu)
        lines.was_considered = False  # R2
    if ctx.mutex.holder is not None:
        # A leader may be in transit, and have left siblings on that no line knows of (D7).
        for event in ctx.events:
            take_off(event)
    clocks.end_live(ctx)  # D6


def lend(pmu: Pmu, cpu: CpuContext) -> None:
    """D11: the current task's mediated guest takes the PMU."""
    for ctx in _stop_or_start_times(pmu, cpu, is_lent=True):
        _both_step_aside(ctx.schedule.lines[pmu], cpu)


def take_back(pmu: Pmu, cpu: CpuContext) -> None:
    """Give the host's events the PMU again, once a mediated guest has exited (D11)."""
    contexts = _stop_or_start_times(pmu, cpu, is_lent=False)
    for pinned in (True, False):
        for ctx in contexts:
            offer(ctx, pmu, cpu, pinned=pinned)
    counting.end_pass(cpu)


def _stop_or_start_times(pmu: Pmu, cpu: CpuContext, *, is_lent: bool) -> list[Context]:
    """Give the live contexts that have events on the PMU, the CPU's first."""
    assert cpu.current is not None
    contexts = [c for c in (cpu.ctx, cpu.current.ctx) if is_live(c) and pmu in c.schedule.lines]
    for ctx in contexts:
        clocks.full_update(ctx, cpu)
        for event in ctx.events:
            if event.scheduled_on is pmu:
                settle(event)
                event.waits_for_guest = is_lent
    return contexts


def follow_cgroup(cpu: CpuContext) -> None:
    """K2, if the CPU follows a cgroup and is now in another."""
    schedule, ctx = cpu.schedule, cpu.ctx
    if schedule.cgroup is None or schedule.cgroup is cpu.current_cgroup:
        return
    pmus = [pmu for pmu in ctx.schedule.lines if pmu in schedule.cgroup_events]
    clocks.update_and_stop_cgroup_clocks(cpu)
    for pmu in pmus:
        _both_step_aside(ctx.schedule.lines[pmu], cpu)
    schedule.follow(cpu.current_cgroup)
    clocks.make_live(ctx, cpu)
    clocks.start_cgroup_clocks(cpu)
    for pmu in pmus:
        offer(ctx, pmu, cpu, pinned=True)
    for pmu in pmus:
        # Its last enabled cgroup event may just have gone into error.
        if pmu in schedule.cgroup_events:
            offer(ctx, pmu, cpu, pinned=False)
    counting.end_pass(cpu)

"""What can be done to one event: install, remove, enable and disable, in a group or alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfd.model.core.event import ACTIVE, ERROR, INACTIVE, OFF, SOFTWARE, Event, State
from perfd.model.core.scheduler import clocks
from perfd.model.core.scheduler.clocks import count_cgroup_event, set_state
from perfd.model.core.scheduler.dealing import deal_for, take_off
from perfd.model.core.scheduler.lines import line_of, may_count_on, queue_key

if TYPE_CHECKING:
    from perfd.model.core.context import Context, CpuContext


def join(event: Event) -> None:
    """Attach an event to its context, and deal nothing."""
    ctx = event.ctx
    ctx.events[event] = None
    ctx.schedule.count_in(event)
    if event.leader is event:
        event.group_caps = event.caps  # G2
        line_of(event).add(event)
    elif not event.in_transit:
        add_sibling(event)
    event.attached, event.in_transit = True, False

    if event.cgroup is None:  # T1
        event.timeline = ctx.schedule.clock
    else:
        assert ctx.cpu is not None
        event.timeline = ctx.cpu.schedule.cgroup_clocks[event.cgroup.id]
    event.stamp = event.timeline.reading
    if event.state > OFF:
        count_cgroup_event(event, 1)


def install(event: Event, cpu: CpuContext) -> None:
    """Attach an event by a call to its CPU, or to its running task's."""
    is_outside = event.cgroup is not None and event.cgroup not in cpu.current_cgroup.lineage
    if is_outside and event.state > OFF:
        join(event)  # D5
        return
    clocks.full_update(event.ctx, cpu)
    join(event)
    deal_for(event, cpu)  # D2


def remove(event: Event, cpu: CpuContext, state: State, *, ungroup: bool) -> None:
    """Detach an event, if it is not already. Left `OFF` in its group, it is in transit (D10)."""
    ctx = event.ctx
    clocks.full_update(ctx, cpu)
    take_off(event)  # D7
    set_state(event, min(event.state, state))  # H3
    if event.attached:
        if event.leader is event:
            line_of(event).remove(event)
        ctx.schedule.count_out(event)
        del ctx.events[event]
    if ungroup:
        take_out_of_group(event)
    event.attached, event.in_transit = False, state is OFF and not ungroup
    if not ctx.events:
        if ctx.cpu is not None:
            clocks.update_and_stop_cgroup_clocks(ctx.cpu)  # T6
        clocks.end_live(ctx)  # D6


def enable(event: Event, cpu: CpuContext) -> None:
    """A detached event is treated like any other, but is in no line, so never goes on (H2)."""
    if event.state is not OFF:
        return
    if event.in_transit:  # D10
        set_state(event, INACTIVE)
        return
    clocks.full_update(event.ctx, cpu)
    set_state(event, INACTIVE)
    leader_allows = event.leader is event or event.leader.oncpu is not None
    if clocks.is_live(event.ctx) and may_count_on(event, cpu) and leader_allows:
        deal_for(event, cpu)  # D2


def disable(event: Event, cpu: CpuContext) -> None:
    if event.state > OFF:
        clocks.update_own_clocks(event, cpu, cpu.now)
        for member in (event, *event.siblings):  # D7
            take_off(member)
        set_state(event, OFF)


def clear_error(event: Event) -> None:
    """C4: the first half of enabling."""
    if event.state is ERROR and not (event.leader is event and event.pmu.needs_its_leader(event)):
        set_state(event, OFF)


def add_sibling(sibling: Event) -> None:
    leader = sibling.leader
    leader.siblings += (sibling,)
    leader.generation += 1  # G4
    if leader.group_caps & ~sibling.caps & SOFTWARE:
        line_of(leader).software_groups -= 1
    leader.group_caps &= sibling.caps  # G2


def _fail_if_it_needs_its_leader(member: Event) -> None:
    if member.pmu.needs_its_leader(member):
        take_off(member)
        set_state(member, min(member.state, ERROR))


def take_out_of_group(event: Event) -> None:
    """G3. Those that become leaders are not settled (T3)."""
    leader = event.leader
    if leader is not event:
        leader.siblings = tuple(each for each in leader.siblings if each is not event)
        leader.generation += 1  # G4
        _fail_if_it_needs_its_leader(event)
        event.leader, event.group_caps = event, event.caps
        return
    siblings, leader.siblings = leader.siblings, ()
    for sibling in siblings:
        _fail_if_it_needs_its_leader(sibling)
        sibling.leader, sibling.group_caps = sibling, leader.group_caps
        if sibling.attached:
            line = line_of(sibling)
            line.add(sibling)
            if sibling.state is ACTIVE:
                line.on[sibling] = None


def groups_to_inherit(ctx: Context) -> list[Event]:
    """G5: the leaders that a fork copies, in the order that it does."""
    return sorted(
        (event for event in ctx.events if event.leader is event and event.attr.inherit),
        key=lambda e: (not e.attr.pinned, queue_key(e), e.scheduled_on.rank, e.ticket),
    )

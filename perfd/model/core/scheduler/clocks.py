"""The clocks of contexts and cgroups, and the states and times of the events that follow them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from perfd.model.core.event import ACTIVE, OFF, Event, State

if TYPE_CHECKING:
    from perfd.model.core.context import Context, CpuContext
    from perfd.model.core.scheduler.lines import Line


class Timeline:
    """A clock. Its reading was taken at its stamp, and is stale until somebody updates it."""

    __slots__ = ("reading", "runs", "stamp")

    def __init__(self) -> None:
        self.reading = self.stamp = 0
        self.runs = False

    def update(self, now: int) -> None:
        self.reading += now - self.stamp
        self.stamp = now

    def start(self, stamp: int) -> None:
        self.stamp, self.runs = stamp, True


def is_live(ctx: Context) -> bool:
    """A context is live exactly while its clock runs (T4), so one flag serves for both."""
    return ctx.schedule.clock.runs


def make_live(ctx: Context, cpu: CpuContext) -> bool:
    """Make a context live if it has events and was not, and say whether that happened."""
    if is_live(ctx) or not ctx.events:
        return False
    ctx.schedule.clock.start(cpu.now)
    start_cgroup_clocks(cpu)
    return True


def end_live(ctx: Context) -> None:
    ctx.schedule.clock.runs = False


def full_update(ctx: Context, cpu: CpuContext) -> None:
    """Update a live context's clock, and those of the cgroups that its CPU follows (T5)."""
    if is_live(ctx):
        ctx.schedule.clock.update(cpu.now)
        for clock in cpu.schedule.followed.values():
            clock.update(cpu.now)


def update_and_stop_cgroup_clocks(cpu: CpuContext) -> None:
    """T6: a full update of the CPU's context, which also stops the followed cgroups' clocks."""
    if is_live(cpu.ctx):
        full_update(cpu.ctx, cpu)
        for clock in cpu.schedule.followed.values():
            clock.runs = False


def start_cgroup_clocks(cpu: CpuContext) -> None:
    """T7: from the stamp of the CPU context's clock, however stale."""
    for clock in cpu.schedule.followed.values():
        clock.start(cpu.ctx.schedule.clock.stamp)


def update_own_clocks(event: Event, cpu: CpuContext, now: int) -> None:
    """T8. The cgroup's clock is the one for `cpu`, which need not be the event's."""
    clock = event.ctx.schedule.clock
    if clock.runs:
        clock.update(now)
        if event.cgroup is not None:
            cgroup_clock = cpu.schedule.cgroup_clocks.get(event.cgroup.id)
            if cgroup_clock is not None and cgroup_clock.runs:
                cgroup_clock.update(now)


def update_clocks(cpu: CpuContext, lines: Iterable[Line]) -> None:
    """T9: what a tick updates as these lines step aside."""
    for line in lines:
        if line.is_tasks:
            assert cpu.current is not None
            cpu.current.ctx.schedule.clock.update(cpu.now)
        else:
            full_update(cpu.ctx, cpu)


def clock_stamps(cpu: CpuContext) -> dict[Timeline, int]:
    """The stamps of all the clocks that a tick on this CPU can update."""
    clocks = [cpu.ctx.schedule.clock, *cpu.schedule.followed.values()]
    if cpu.current is not None:
        clocks.append(cpu.current.ctx.schedule.clock)
    return {clock: clock.stamp for clock in clocks}


def keep_clocks_from_going_back(stamps: dict[Timeline, int]) -> None:
    """PMUs are taken through a span one after another, so a later one can rewind a clock."""
    for clock, stamp in stamps.items():
        if clock.stamp < stamp:
            clock.update(stamp)


def set_state(event: Event, state: State) -> None:
    """T3: settle whatever the change concerns, and then make it."""
    settle(event)
    if (state > OFF) != (event.state > OFF):
        for sibling in event.siblings:
            settle(sibling)
        if not event.in_transit:  # D10
            count_cgroup_event(event, 1 if state > OFF else -1)
    event.state = state


def set_state_in_transit(event: Event, state: State) -> None:
    """Give it the state that it will be installed in. Not even its siblings are settled (T3)."""
    event.state = state


def count_cgroup_event(event: Event, change: int) -> None:
    """K1: a CPU follows a cgroup from its first enabled cgroup event to its last."""
    if event.cgroup is None:
        return
    cpu, pmu = event.ctx.cpu, event.scheduled_on
    assert cpu is not None
    counts = cpu.schedule.cgroup_events
    if not counts:
        cpu.schedule.follow(cpu.current_cgroup)
    counts[pmu] = counts.get(pmu, 0) + change
    if not counts[pmu]:
        del counts[pmu]
    if not counts:
        cpu.schedule.follow(None)


def _gains_time(event: Event) -> bool:
    """Whether its enabled time runs: not in transit, nor behind a mediated guest (T2, D10, D11)."""
    is_enabled = event.state > OFF and event.leader.state > OFF
    return is_enabled and not event.in_transit and not event.waits_for_guest


def settle(event: Event) -> None:
    """T2: credit it with what its clock's reading has gained."""
    if (reading := event.timeline.reading) != event.stamp:
        gain, event.stamp = reading - event.stamp, reading
        if _gains_time(event):
            event.enabled += gain
            if event.state is ACTIVE:
                event.running += gain


def refresh_times(event: Event, cpu: CpuContext, now: int, with_siblings: bool) -> None:
    """Bring an event's times, and perhaps its siblings', up to date for a read (T8)."""
    if event.ctx.schedule.clock.stamp != now or event.cgroup is not None:
        update_own_clocks(event, cpu, now)
    if event.stamp != event.timeline.reading:
        settle(event)
    if with_siblings:
        for sibling in event.siblings:
            settle(sibling)


def peek_times(event: Event, now: int) -> tuple[int, int]:
    """T10: its enabled and running time, with nothing changed."""
    if not _gains_time(event):
        return event.enabled, event.running
    clock = event.timeline
    gain = clock.reading - event.stamp + (now - clock.stamp if clock.runs else 0)
    return event.enabled + gain, event.running + (gain if event.state is ACTIVE else 0)


def credit_running(event: Event, ns: int) -> None:
    """For the turns that an event, now off, had in ticks that were skipped."""
    settle(event)
    event.running += ns

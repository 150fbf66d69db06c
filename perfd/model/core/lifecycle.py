"""`perf_event_open(2)` and the last `close(2)`. Refusals come in Linux's order."""

from perfd.errors import Refusal
from perfd.model.core import debug_store, mediated, scheduler
from perfd.model.core.calls import (
    event_function_call,
    lock_children,
    lock_context,
    lock_context_of,
    smp_call,
    task_function_call,
)
from perfd.model.core.catch_up import before_change, catch_up, look_at
from perfd.model.core.context import Context, CpuContext, Task
from perfd.model.core.driver import Pmu
from perfd.model.core.event import DEAD, EXIT, OFF, SOFTWARE, Event, State
from perfd.model.core.operation import MAY_PAUSE, Operation, Steps

# A group's read must fit 16 KiB: three header words, and one for each member.
GROUP_MEMBERS_MAX = 16 * 1024 // 8 - 3


def open_event(op: Operation, event: Event, task: Task | None) -> Steps[None]:
    ctx = _check_target(event, task)
    leader = event.leader
    if event.cpu is not None:
        _check_pmu_is_on(event.pmu, event.cpu)
    if leader is not event and not event.caps & SOFTWARE:
        # The driver looks at the group, which must hold still.
        with (yield from lock_context_of(op, leader)):
            look_at(leader.ctx)
            event.pmu.event_init(event)
    else:
        event.pmu.event_init(event)
    _check_pmu_suits_target(event, task)
    account(op, event, +1, of_task=task is not None)
    try:
        yield from _add_to_context(op, event, ctx)
    except Refusal:
        account(op, event, -1, of_task=task is not None)
        raise
    open_ns = op.dispatcher.ledger.opened(op.cpu, op.cause)
    op.dispatcher.timeline.work(op, op.cpu, "open", op.cause, open_ns)


def _add_to_context(op: Operation, event: Event, ctx: Context) -> Steps[None]:
    leader = event.leader
    with (yield from lock_context(op, ctx)):
        _check_target_remains(ctx)
        pmu = event.pmu.scheduler_of(event) if leader is event else _check_joining(event, ctx)
        mediated.check_event(event)
        if event.pmu.spec.exclusive:
            _check_exclusive(event, ctx)
        if leader.group_caps & leader.caps & SOFTWARE and not event.caps & SOFTWARE:
            yield from _move_group(op, leader, pmu)
        ctx.adopt(event, pmu)
        yield from install(op, event)


def _check_target(event: Event, task: Task | None) -> Context:
    if event.cgroup is not None and (event.cpu is None or task is not None):
        raise Refusal("EINVAL", "an event for a cgroup needs a cpu, and no task")
    if event.leader.state <= EXIT:
        raise Refusal("ENODEV", "the task of the group's leader has exited")
    if task is None:
        if event.cpu is None:
            raise Refusal("EINVAL", "an event needs a cpu, a task, or both")
        return event.cpu.ctx
    _check_target_remains(task.ctx)
    if event.attr.inherit != event.leader.attr.inherit:
        raise Refusal("EINVAL", "inherit must be the same for a member as for its leader")
    return task.ctx


def _check_pmu_is_on(pmu: Pmu, cpu: CpuContext) -> None:
    if not pmu.exists_on(cpu):
        problem = f"PMU {pmu.name!r} is on CPUs {pmu.spec.cpus} only, not on {cpu.number}"
        raise Refusal("ENOENT" if pmu.spec.is_core else "EINVAL", problem)
    if pmu.spec.core_kind is not None and not cpu.online:
        raise Refusal("ENOENT", f"cpu {cpu.number} is offline, and so is no kind of core")


def _check_target_remains(ctx: Context) -> None:
    if ctx.task is not None and ctx.task.exited:
        raise Refusal("ESRCH", "the task has exited")
    if ctx.cpu is not None and not ctx.cpu.online:
        raise Refusal("ENODEV", f"cpu {ctx.cpu.number} is offline")


def _check_pmu_suits_target(event: Event, task: Task | None) -> None:
    pmu = event.pmu
    if pmu.spec.no_exclude and event.attr.excludes_any:
        raise Refusal("EINVAL", f"PMU {pmu.name!r} counts in every mode, and takes no exclusion")
    if pmu.scope and event.cpu:
        _check_target_remains(event.cpu.ctx)
    if pmu.context == "none" and (task or event.cgroup):
        raise Refusal("EINVAL", f"PMU {pmu.name!r} counts for a cpu only, not a task or cgroup")
    if event.cgroup is not None and event.cgroup is not event.leader.cgroup:
        raise Refusal("EINVAL", "a member's cgroup must be its leader's")
    if pmu.spec.no_interrupt and event.period:
        raise Refusal("EOPNOTSUPP", f"PMU {pmu.name!r} cannot sample: it has no interrupt")


def _check_exclusive(event: Event, ctx: Context) -> None:
    """No two events of an exclusive PMU may ever want one CPU (`exclusive_event_installable`)."""
    pmu = event.pmu
    if pmu.users[ctx.task is None]:
        raise Refusal("EBUSY", f"PMU {pmu.name!r} cannot have events for CPUs and tasks at once")
    for other in ctx.events:
        if other.pmu is pmu and (other.cpu is event.cpu or None in (other.cpu, event.cpu)):
            raise Refusal(
                "EBUSY", f"PMU {pmu.name!r} is exclusive, and {other.name!r} has it there"
            )


def _check_joining(event: Event, ctx: Context) -> Pmu:
    """Check a new member against its leader, and say which PMU it will be scheduled on."""
    leader = event.leader
    if leader.closed:
        raise Refusal("ENOENT", "the group's leader was closed while this call waited")
    if leader.leader is not leader:
        raise Refusal("EINVAL", "group must name a leader, not a member of another group")
    if leader.cpu is not event.cpu or leader.ctx is not ctx:
        raise Refusal("EINVAL", "a member needs the same cpu and task as its group's leader")
    if event.attr.pinned or event.attr.exclusive:
        raise Refusal("EINVAL", "only a group's leader can be pinned or exclusive")
    if not leader.attached:
        # Linux accepts this, and later uses freed memory.
        raise Refusal("ENODEV", "the group's leader was detached when its CPU went offline")
    group_pmu = leader.scheduled_on
    pmu = event.pmu.scheduler_of(event)
    if group_pmu.context != "software" and group_pmu is not pmu:
        if not event.caps & SOFTWARE:
            raise Refusal(
                "EINVAL", f"a group cannot span the PMUs {group_pmu.name!r} and {pmu.name!r}"
            )
        pmu = group_pmu
    if len(leader.siblings) + 1 >= GROUP_MEMBERS_MAX:
        raise Refusal("E2BIG", f"a group has at most {GROUP_MEMBERS_MAX} members")
    return pmu


def _move_group(op: Operation, leader: Event, pmu: Pmu) -> Steps[None]:
    """Move a software group to the PMU of its first hardware member.

    Each event comes back in the state that it was opened with, whatever was done to it since.
    """
    for member in (leader, *leader.siblings):
        yield from remove(op, member, ungroup=False)
    for member in (*leader.siblings, leader):
        yield from reinstall(op, member, None, pmu, member.attr.initial_state)


def close_event(op: Operation, event: Event) -> Steps[None]:
    """Remove an event and its inherited copies, and free them (`perf_event_release_kernel`)."""
    with (yield from lock_context_of(op, event)):
        event.closed = True
        yield from remove(op, event, DEAD, ungroup=True)
        event.ctx.disown(event)
    while event.children:
        child = next(iter(event.children))
        with (yield from lock_context(op, child.ctx)), (yield from lock_children(op, event)):
            # Its task may have exited while we waited.
            if child in event.children:
                yield from remove(op, child, ungroup=True)
                child.ctx.disown(child)
                del event.children[child]
                child.retire()
        yield MAY_PAUSE
    account(op, event, -1, of_task=event.ctx.task is not None)
    close_ns = op.dispatcher.ledger.costs.close_ns
    op.dispatcher.timeline.work(op, op.cpu, "close", op.cause, close_ns)
    event.retire()


def account(op: Operation, event: Event, change: int, *, of_task: bool) -> None:
    """Count a user's event in (1) or out (-1) of what patches code or forces ticks."""
    system = op.cpu.system
    if system.kernel.core_only:
        return
    system.timeline.turn_to(op)
    if event.pmu.debug_buffers:
        debug_store.count_user(op, change)
    system.static_keys.count(op, event, change, of_task=of_task)
    if event.attr.freq:
        is_first, is_last = not system.frequency_events, not system.frequency_events + change
        for cpu in system.cpus if is_first or is_last else ():
            if cpu.is_tickless and cpu.online:
                catch_up(cpu)
                # It is kicked, so that it starts its tick.
                if is_first and cpu is not op.cpu:
                    system.ledger.ipis(op.cpu, cpu, "forced_tick", 1)
        system.frequency_events += change


def install(op: Operation, event: Event) -> Steps[None]:
    """Attach an event to its context, whose mutex the caller holds."""
    ctx = event.ctx

    def install_there(cpu: CpuContext) -> None:
        before_change(cpu)
        scheduler.install(event, cpu)

    is_off = event.leader.state is OFF or (event.state is OFF and event.leader.state > OFF)
    if is_off and ctx.events and event.cgroup is None:
        # It has nothing to schedule, and no context to start.
        before_change(ctx.home)
        scheduler.join(event)
    elif ctx.task is None:
        assert ctx.cpu is not None
        yield from smp_call(op, ctx.cpu, install_there)
    else:
        while not (yield from task_function_call(op, ctx.task, install_there)):
            if not ctx.task.running:
                scheduler.join(event)
                return


def remove(op: Operation, event: Event, state: State = OFF, *, ungroup: bool) -> Steps[None]:
    """Take an event out of its context. One that is not live needs no cross-call."""

    def remove_there(event: Event, cpu: CpuContext) -> None:
        before_change(event.ctx.home)
        scheduler.remove(event, cpu, state, ungroup=ungroup)

    if scheduler.is_live(event.ctx):
        yield from event_function_call(op, event, remove_there)
    else:
        op.local_calls += 1
        remove_there(event, op.cpu)


def reinstall(
    op: Operation, event: Event, cpu: CpuContext | None, pmu: Pmu, state: State
) -> Steps[None]:
    """Land an event that is in transit: on another CPU if one is given, scheduled on `pmu`."""
    event.ctx.disown(event)
    if cpu is not None:
        event.cpu = cpu
    (event.ctx if cpu is None else cpu.ctx).adopt(event, pmu)
    scheduler.set_state_in_transit(event, state)
    yield from install(op, event)

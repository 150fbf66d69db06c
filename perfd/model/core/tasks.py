"""Context switches, fork, exit, and moves between cgroups.

Every switch goes through idle, so Linux's swapping of cloned contexts never applies.
"""

from perfd.errors import Refusal
from perfd.model.core import counting, scheduler, visiting
from perfd.model.core.activity import enter_guest, leave_guest, run_in_host, set_activity
from perfd.model.core.calls import lock_children, lock_context, task_function_call
from perfd.model.core.catch_up import before_change, catch_up, look_at
from perfd.model.core.context import Cgroup, Context, CpuContext, Task
from perfd.model.core.control import enable_here
from perfd.model.core.event import DEAD, EXIT, INACTIVE, OFF, Event
from perfd.model.core.operation import MAY_PAUSE, Operation, Steps

_SWITCH, _MIGRATION = {"context-switches": 1}, {"cpu-migrations": 1}


def _go_idle(cpu: CpuContext) -> None:
    if (task := cpu.current) is None:
        return
    if cpu.in_guest:
        leave_guest(task)
    cpu.system.dispatcher.enters_kernel(cpu)
    before_change(cpu)
    counting.occur(cpu, _SWITCH, kernel=True)
    scheduler.task_leaves(cpu)
    set_activity(cpu, None)
    scheduler.follow_cgroup(cpu)


def _switch_in(task: Task, cpu: CpuContext) -> None:
    cpu.system.dispatcher.enters_kernel(cpu)
    migrated, task.cpu = task.cpu is not cpu, cpu
    before_change(cpu)
    counting.occur(cpu, _SWITCH, kernel=True)
    set_activity(cpu, task)
    scheduler.follow_cgroup(cpu)
    scheduler.task_arrives(cpu)
    if migrated:
        counting.occur(cpu, _MIGRATION, kernel=True)


def sleep(task: Task) -> None:
    cpu = task.cpu
    if not task.running:
        if task in cpu.preempted:
            catch_up(cpu)
            del cpu.preempted[task]
        return
    _go_idle(cpu)
    if cpu.preempted:
        resumed, was_in_guest = cpu.preempted.popitem()
        _switch_in(resumed, cpu)
        cpu.slice_ends_ns = cpu.now + visiting.SLICE_NS
        if was_in_guest:
            enter_guest(resumed)


def run(task: Task, cpu: CpuContext) -> None:
    if cpu.current is not task:
        catch_up(cpu)
        cpu.preempted.clear()
        _go_idle(cpu)
        sleep(task)
        _switch_in(task, cpu)
        task.is_visiting = False


def visit(op: Operation, task: Task, cpu: CpuContext, *, wakes_itself: bool = False) -> None:
    """Run a task on a CPU for a moment. What it displaces goes on when it leaves."""
    if cpu.current is task:
        return
    catch_up(cpu)
    source = task.cpu if task.running else None
    visiting.arrives(op, cpu, source, wakes_itself=wakes_itself)
    sleep(task)
    if cpu.current is not None:
        if not cpu.preempted:
            cpu.visited_ns = cpu.now
        cpu.preempted[cpu.current] = cpu.in_guest
        _go_idle(cpu)
    _switch_in(task, cpu)
    task.is_visiting = True


def move(op: Operation, task: Task, cgroup: Cgroup) -> Steps[None]:
    """Move a task to a cgroup (`perf_cgroup_attach`)."""

    def follow(cpu: CpuContext) -> None:
        before_change(cpu)
        scheduler.follow_cgroup(cpu)

    if task.cgroup is not cgroup:
        task.cgroup = cgroup
        yield from task_function_call(op, task, follow)


def exec_task(task: Task) -> None:
    """`enable_on_exec` acts once, where the task runs, and so costs no cross-call."""

    def enable_events(cpu: CpuContext) -> None:
        for event in task.ctx.events:
            if event.attr.enable_on_exec:
                event.attr = event.attr._replace(enable_on_exec=False)
                enable_here(event, cpu)

    run_in_host(task.cpu, enable_events)


def fork(op: Operation, parent: Task, child: Task) -> Steps[None]:
    """Copy the parent's inherited groups into a new task (`perf_event_init_task`)."""
    if not parent.ctx.events:
        return
    with (yield from lock_context(op, parent.ctx)):
        if parent.exited:
            raise Refusal("ESRCH", "the parent exited while this call waited")
        look_at(parent.ctx)
        for leader in scheduler.groups_to_inherit(parent.ctx):
            new_leader = yield from _inherit(op, leader, child.ctx, None)
            for sibling in leader.siblings:
                yield from _inherit(op, sibling, child.ctx, new_leader)
            if new_leader is not None:
                new_leader.generation = leader.generation
            yield MAY_PAUSE


def _inherit(
    op: Operation, source: Event, ctx: Context, leader: Event | None
) -> Steps[Event | None]:
    """The family is flat: a grandchild hangs off the user's event, but has its parent's state."""
    root = source.parent or source
    state = INACTIVE if source.state >= INACTIVE else OFF
    with (yield from lock_children(op, root)):
        if root.state is DEAD:
            return None
        copy = Event(root.name, root.pmu, root.attr, root.cpu, joins=leader, inherited_state=state)
        copy.parent = root
        copy.period = root.period
        if root.period and not root.attr.freq:
            copy.next_overflow = root.period
        copy.attr = source.attr
        ctx.adopt(copy, root.scheduled_on)
        scheduler.join(copy)
        root.children[copy] = None
        return copy


def exit_task(op: Operation, task: Task) -> Steps[None]:
    """`perf_event_exit_task`: children hand their counts to their parents, and go."""
    ctx = task.ctx
    op.locks += bool(ctx.events)
    with (yield from ctx.mutex.acquire(op)):
        sleep(task)
        task.exited = True
        task.guest_state.clear()
        task.cpu.system.mediated.pop(task, None)
        for event in reversed(list(ctx.events)):
            root = event.parent
            if root is None:
                scheduler.remove(event, op.cpu, EXIT, ungroup=False)
            else:
                with (yield from lock_children(op, root)):
                    scheduler.remove(event, op.cpu, EXIT, ungroup=True)
                    ctx.disown(event)
                    del root.children[event]
                    count, enabled, running = root.exited_totals
                    root.exited_totals = (
                        count + event.count,
                        enabled + event.enabled,
                        running + event.running,
                    )
                    event.retire()
            yield MAY_PAUSE

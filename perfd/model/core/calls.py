"""Getting a function to run where an event lives, and the locks taken on the way."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from functools import partial
from typing import TypeVar

from perfd.errors import Refusal
from perfd.model.core import scheduler
from perfd.model.core.activity import run_in_host
from perfd.model.core.catch_up import catch_up_in_slices, is_behind
from perfd.model.core.context import Context, CpuContext, Task
from perfd.model.core.event import Event
from perfd.model.core.operation import CallMany, CrossCall, Mutex, Operation, Steps

T = TypeVar("T")
EventFunction = Callable[[Event, CpuContext], None]


def smp_call(
    op: Operation, target: CpuContext, function: Callable[[CpuContext], T]
) -> Steps[T | None]:
    """`smp_call_function_single`. None if the target is offline."""
    if target is op.cpu:
        op.local_calls += 1
        return run_in_host(target, function)
    if not target.online:
        return None
    result: T | None = yield CrossCall(target, function)
    return result


def smp_call_many(op: Operation, calls: Iterable[CrossCall]) -> Steps[None]:
    """`on_each_cpu_mask`: one call to each CPU that is online, and one wait for them all."""

    def run(own: list[CrossCall], cpu: CpuContext) -> None:
        for call in own:
            call.function(cpu)

    by_cpu: dict[CpuContext, list[CrossCall]] = {}
    for call in calls:
        by_cpu.setdefault(call.target, []).append(call)
    if here := by_cpu.pop(op.cpu, None):
        yield from smp_call(op, op.cpu, partial(run, here))
    if targets := [cpu for cpu in by_cpu if cpu.online]:
        yield CallMany(targets[0], id, {cpu: partial(run, by_cpu[cpu]) for cpu in targets})


class _Found(Enum):
    RUNNING = auto()
    ASLEEP = auto()
    MOVED = auto()


def task_function_call(
    op: Operation, task: Task, function: Callable[[CpuContext], None]
) -> Steps[bool]:
    """Run a function on a task's CPU if the task is current there, and say whether it was.

    The call goes to the task's last CPU even if the task sleeps, and chases it if it moves.
    """

    def if_current(cpu: CpuContext) -> _Found:
        if task.cpu is not cpu:
            return _Found.MOVED
        if cpu.current is not task:
            return _Found.ASLEEP
        function(cpu)
        return _Found.RUNNING

    if task.cpu is op.cpu and not task.running:
        # No event function runs, so this is no local call.
        return run_in_host(op.cpu, if_current) is _Found.RUNNING
    while (found := (yield from smp_call(op, task.cpu, if_current))) is _Found.MOVED:
        pass
    return found is _Found.RUNNING


def event_function_call(op: Operation, event: Event, function: EventFunction) -> Steps[None]:
    """Run a function where the event's context is active, or here if a task's is not."""
    ctx = event.ctx

    def bound(cpu: CpuContext) -> None:
        function(event, cpu)

    if ctx.cpu is not None:
        yield from smp_call(op, ctx.cpu, bound)
        return
    assert ctx.task is not None
    while not ctx.task.exited:
        if (yield from task_function_call(op, ctx.task, bound)) or ctx.task.exited:
            return
        if not scheduler.is_live(ctx):
            op.local_calls += 1
            function(event, op.cpu)
            return


def event_function_local(
    cpu: CpuContext, event: Event, function: EventFunction, cause: str
) -> None:
    """Run a function on this CPU, which must be the event's. Linux only warns; we refuse."""
    ctx = event.ctx
    if ctx.task is not None and ctx.task.exited:
        return
    home = ctx.home if ctx.task is None or scheduler.is_live(ctx) else cpu
    assert home is not None
    if home is not cpu:
        raise Refusal(
            "EINVAL",
            f"a _local call must be made on the event's own CPU: caller is {cpu.number}, "
            f"and would have to be {home.number}",
        )
    run_in_host(cpu, lambda cpu: function(event, cpu))
    cpu.system.ledger.local_call(cpu, cause)


def lock_context(op: Operation, ctx: Context) -> Steps[Mutex]:
    op.locks += 1
    return ctx.mutex.acquire(op)


def lock_context_of(op: Operation, event: Event) -> Steps[Mutex]:
    """`perf_event_ctx_lock`: hotplug can move the event to another context while we wait."""
    while True:
        ctx = event.ctx
        mutex = ctx.mutex
        op.locks += 1
        if mutex.holder is None:
            mutex.holder = op
            if mutex.free_ns > op.began_ns:
                mutex.delay(op)
        else:
            yield from mutex.acquire(op)
        if event.ctx is ctx and not event.closed:
            # Here it can be done in slices, and whoever looks next finds nothing left to do.
            if (home := ctx.cpu or ctx.home) is not None and is_behind(home):
                yield from catch_up_in_slices(home)
            return mutex
        mutex.release()
        if event.closed:
            raise Refusal("ENOENT", "the event was closed while this call waited for it")


def lock_children(op: Operation, event: Event) -> Steps[AbstractContextManager[None]]:
    if event.child_mutex is None:
        return nullcontext()
    return (yield from event.child_mutex.acquire(op))

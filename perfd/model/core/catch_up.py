"""Lazy time. Moving the clock touches no CPU; each one catches up when something looks at it.

Between two calls only a CPU's own timers and counters do anything, so it can be taken through
any span by itself. Whatever reads a CPU's events or its rows in the ledger calls `catch_up` first,
and whatever changes what is scheduled there calls `before_change`.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from perfd.errors import Refusal
from perfd.model.core import counting, overflow
from perfd.model.core.cycles import rotate_until
from perfd.model.core.event import OFF
from perfd.model.core.operation import MAY_PAUSE, Steps
from perfd.model.core.scheduler.lines import may_count_on
from perfd.model.hardware.clock import MILLISECOND, SECOND, TIME_MAX_NS

if TYPE_CHECKING:
    from perfd.model.core.context import Context, CpuContext
    from perfd.model.core.event import Event
    from perfd.model.core.system import System


def refuse_overflow(system: System, ns: int) -> None:
    if ns > (left := TIME_MAX_NS - system.clock.now):
        raise Refusal("EOVERFLOW", f"ns can be at most {left}: the clock is 63 bits")


def move_clock(system: System, ns: int) -> None:
    refuse_overflow(system, ns)
    end_ns = system.clock.now + ns
    # The one timer that reaches beyond its own CPU.
    if (due := system.static_keys.sched_off_due) is not None and due[0] <= end_ns:
        _set_clock(system, due[0])
        system.static_keys.run_worker(due[1])
    _set_clock(system, end_ns)


def moves_only_the_clock(system: System, ns: int) -> bool:
    """Whether an advance has nothing to refuse, no timer to run and nobody to tell."""
    return (
        0 <= ns <= TIME_MAX_NS - system.clock.now
        and system.static_keys.sched_off_due is None
        and not system.dispatcher.deferred
        and not (system.ledger.is_watched or system.overflow_listeners)
    )


def _set_clock(system: System, now: int) -> None:
    """It stops at the next tick, if a CPU has work that waits for it to enter the kernel."""
    dispatcher = system.dispatcher
    if dispatcher.deferred:
        tick_ns = SECOND // system.kernel.hz
        if (next_ns := system.clock.now - system.clock.now % tick_ns + tick_ns) <= now:
            _jump(system, next_ns)
            for cpu in list(dispatcher.deferred):
                if cpu.busy and not cpu.is_tickless and cpu not in dispatcher.held:
                    dispatcher.enters_kernel(cpu)
    _jump(system, now)


def _jump(system: System, now: int) -> None:
    ns, is_held = now - system.clock.now, bool(system.dispatcher.held)
    system.timeline.clock_moves(ns, during_a_hold=is_held)
    system.clock.now = now


def catch_up_in_slices(cpu: CpuContext) -> Steps[None]:
    """With thousands of events in rotation this is long work, so it offers to pause."""
    now = cpu.system.clock.now
    if cpu.online and (cpu.polled or cpu.is_tickless):
        fire_timers(cpu, now)
    if cpu.online and cpu.schedule.armed:
        yield from rotate_until(cpu, now)
    cpu.now = now
    for event in cpu.samplers:
        counting.update(event, cpu)
    if cpu.overflowed:
        overflow.deliver(cpu)
    if cpu.watchdog in cpu.samplers and now >= cpu.watchdog_due_ns:
        cpu.watchdog_due_ns = overflow.earliest_ns(cpu.watchdog, cpu)


def is_behind(cpu: CpuContext) -> bool:
    """Whether catching up has any work to do. If not, this is all of catching up."""
    now = cpu.system.clock.now
    if cpu.now == now:
        return False
    # Until the watchdog is due, it can be left behind as an event that only counts is.
    if len(cpu.samplers) > (now < cpu.watchdog_due_ns) or cpu.polled or cpu.is_tickless:
        return True
    for pmu in cpu.schedule.armed if cpu.online else ():
        if cpu.now // pmu.interval_ns != now // pmu.interval_ns:
            return True
    cpu.now = now
    return False


def catch_up(cpu: CpuContext) -> None:
    if cpu.now != cpu.system.clock.now and is_behind(cpu):
        for _ in catch_up_in_slices(cpu):
            pass


def before_change(cpu: CpuContext | None) -> None:
    if cpu is not None:
        catch_up(cpu)
        cpu.bookmarks.clear()


def look_at(ctx: Context) -> None:
    if (cpu := ctx.cpu or ctx.home) is not None and cpu.now != cpu.system.clock.now:
        catch_up(cpu)


def look_at_everything(system: System, *, counts_too: bool = True) -> Steps[None]:
    """For a view of the whole ledger. A counter's wrap shows only when its count is updated."""
    for cpu in system.cpus:
        if is_behind(cpu):
            yield from catch_up_in_slices(cpu)
            yield MAY_PAUSE
        if counts_too and cpu.counting:
            counting.find_wraps(cpu)
            yield MAY_PAUSE


def tell_listeners(system: System) -> Steps[None]:
    """Whoever waits for notifications is looking at every CPU."""
    if system.ledger.is_watched or system.overflow_listeners:
        yield from look_at_everything(system, counts_too=system.ledger.is_watched)


def fire_timers(cpu: CpuContext, end_ns: int) -> None:
    """A real kernel's besides rotation's, from `cpu.now`, at multiples of their interval.

    Rotation changes none of what they depend on.
    """
    ledger, start_ns = cpu.system.ledger, cpu.now
    if cpu.is_tickless and cpu.busy:
        _force_ticks(cpu, start_ns, end_ns)
    for pmu in cpu.polled:
        interval_ns = pmu.spec.poll_interval_ms * MILLISECOND
        polls = end_ns // interval_ns - start_ns // interval_ns
        if polls and any(event.pmu is pmu for event in _enabled(cpu)):
            ledger.timer(cpu, "uncore_polling", polls, interval_ns, end_ns - end_ns % interval_ns)


def _enabled(cpu: CpuContext) -> Iterator[Event]:
    events = chain(cpu.ctx.events, cpu.current.ctx.events if cpu.current else ())
    return (event for event in events if event.state > OFF and event.leader.state > OFF)


def _force_ticks(cpu: CpuContext, start_ns: int, end_ns: int) -> None:
    """The tick adjusts the period of a frequency event, and lets a throttled one go on.

    Linux does not track where frequency events are, so one anywhere brings back every tick. An
    event that is throttled asks for one tick, by IRQ work. A visitor needs it while it stays.
    """
    system, tick_ns = cpu.system, SECOND // cpu.system.kernel.hz
    if cpu.preempted and system.counts_every_interrupt and not system.frequency_events:
        # From its arrival, so that the cost of a short visit does not depend on when it came.
        since_ns = cpu.visited_ns
        if count := (end_ns - since_ns) // tick_ns - (start_ns - since_ns) // tick_ns:
            system.ledger.ticks(cpu, "forced_tick", count, tick_ns)
        return
    if end_ns // tick_ns == start_ns // tick_ns:
        return
    samplers = (each for each in _enabled(cpu) if each.period and may_count_on(each, cpu))
    paces = (overflow.ticks_until_throttled(each, cpu) for each in samplers)
    throttle_ns = min(filter(None, paces), default=0) * tick_ns
    for record, every_ns in (
        (system.ledger.ticks, tick_ns if system.frequency_events else throttle_ns),
        (system.ledger.irq_works, throttle_ns * system.counts_every_interrupt),
    ):
        if every_ns and (count := end_ns // every_ns - start_ns // every_ns):
            record(cpu, "forced_tick", count, every_ns)

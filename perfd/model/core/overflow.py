"""Overflows. They are found by arithmetic after time has passed, so a tiny period costs nothing.

Linux allows each event so many samples between two ticks, and so do we. That stretch is a *window*:
one tick long, or longer where the tick has stopped. The result is the same however a span is cut
up: whole windows are alike, and an event remembers what it took of the last.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from perfd.model.hardware.clock import MILLISECOND, SECOND

if TYPE_CHECKING:
    from perfd.model.core.context import CpuContext
    from perfd.model.core.event import Event

UNLIMITED = 2**192


class Overflow(NamedTuple):
    event: Event
    cpu: CpuContext
    #: Periods that ended and were delivered, and those that throttling dropped.
    delivered: int
    lost: int


def allowance(event: Event) -> int:
    """How many samples it may take in one tick."""
    if not event.pmu.is_throttled(event):
        return UNLIMITED
    rate, pmu = event.pmu.system.kernel.max_sample_rate, event.pmu
    return -(-rate * event.scheduled_on.interval_ns // SECOND) * pmu.samples_per_interrupt(event)


def _waits_for_a_tick(event: Event, cpu: CpuContext) -> bool:
    """Whether its samples add up to a throttle however slowly they come, as no tick clears them."""
    system = cpu.system
    return (
        cpu.is_tickless
        and system.counts_every_interrupt
        and not (cpu.busy and (system.frequency_events or cpu.preempted))
        and event.pmu.overflow_interrupts(event)
        and event.pmu.keeps_samples(event, cpu)
    )


def ticks_until_throttled(event: Event, cpu: CpuContext) -> int | None:
    """From a tick to the one that lifts its throttle, while it is on a counter here."""
    growth = event.pmu.steady_growth(event, cpu, event.scheduled_on.interval_ns)
    if event.attr.freq or not growth:
        return None
    allowed = event.period * allowance(event)
    if growth > allowed:
        return 1
    return allowed // growth + 1 if _waits_for_a_tick(event, cpu) else None


def _window_ns(event: Event, cpu: CpuContext) -> int:
    """An idle CPU does not restart its tick for a throttle, so there the window has no end.

    Rotation is skipped a tick at a time, so while it lasts a window is one tick.
    """
    tick_ns = event.scheduled_on.interval_ns
    if event.scheduled_on in cpu.schedule.armed or not _waits_for_a_tick(event, cpu):
        return tick_ns
    return tick_ns * (ticks_until_throttled(event, cpu) or 1) if cpu.busy else UNLIMITED


def sample_by_frequency(event: Event, cpu: CpuContext, growth: int, ns: int) -> None:
    """Linux keeps adjusting the period, so samples come evenly while there is enough to count."""
    event.progress += growth
    most = 0 if event.pmu.has_registers else event.pmu.steady_growth(event, cpu, SECOND)
    frequency = min(event.period, most)
    ended, event.phase = divmod(event.phase + frequency * ns, SECOND)
    if ended:
        cpu.overflowed[event] = cpu.overflowed.get(event, (0, 0))[0] + ended, 0
        if event.oncpu is not None and event.pmu.overflow_interrupts(event):
            cpu.idle_since = max(cpu.idle_since, cpu.now - event.phase // frequency)


def sample(event: Event, cpu: CpuContext, start_ns: int, end_ns: int) -> None:
    """Count a sampling event over a span: a part of a window, whole windows, and a part again."""
    window_ns, allowed = _window_ns(event, cpu), allowance(event)
    overflow_was_at = event.next_overflow
    while start_ns < end_ns:
        into = start_ns % window_ns
        if whole := 0 if into else (end_ns - start_ns) // window_ns:
            until = start_ns + whole * window_ns
            credit(event, cpu, event.pmu.growth(event, cpu, start_ns, until), allowed * whole)
            event.throttle = until, 0
        else:
            closes_ns = start_ns - into + window_ns
            until = min(end_ns, closes_ns)
            taken = event.throttle[1] if event.throttle[0] == closes_ns else 0
            growth = event.pmu.growth(event, cpu, start_ns, until)
            event.throttle = closes_ns, taken + credit(event, cpu, growth, allowed - taken)
        start_ns = until
    if (
        not cpu.busy
        and event.next_overflow != overflow_was_at
        and event.pmu.overflow_interrupts(event)
    ):
        cpu.idle_since = max(cpu.idle_since, _last_overflow_ns(event, cpu, end_ns))


def credit(event: Event, cpu: CpuContext, growth: int, allowed: int) -> int:
    """Add to an event's progress, and say how many samples that delivered."""
    event.progress += growth
    if event.pmu.has_registers:
        event.pmu.grew(event, cpu, growth)
        return 0
    if event.progress < event.next_overflow:
        return 0
    if not event.period:
        _note_wraps(event, cpu)
        return 0
    ended = _end_periods(event, event.period)
    delivered = min(ended, allowed)
    before = cpu.overflowed.get(event, (0, 0))
    cpu.overflowed[event] = before[0] + delivered, before[1] + ended - delivered
    return delivered


def _note_wraps(event: Event, cpu: CpuContext) -> None:
    """Even an event that only counts interrupts, so that its counter's wrap is not missed."""
    period = event.pmu.period_max
    spacing_ns = period * MILLISECOND // _rate(event, cpu)
    cpu.system.ledger.overflow_interrupts(cpu, "overflow", _end_periods(event, period), spacing_ns)


def deliver(cpu: CpuContext) -> list[Overflow]:
    """Tell the ledger and the listeners of a CPU's samples, with one record for each event."""
    overflows = [Overflow(event, cpu, *counts) for event, counts in cpu.overflowed.items()]
    cpu.overflowed.clear()
    for overflow in overflows:
        event = overflow.event
        if not overflow.delivered:
            continue
        spacing_ns, now_ns = _spacing_ns(event, cpu), cpu.now
        if overflow.lost and _window_ns(event, cpu) == UNLIMITED:
            # It has stopped for good, so its samples came at the start of the span.
            cpu.now = max(0, now_ns - overflow.lost * spacing_ns)
        pmu = event.pmu
        if pmu.overflow_interrupts(event) and (
            count := pmu.interrupts_for(event, cpu, overflow.delivered)
        ):
            cause = "watchdog" if event is cpu.watchdog else "overflow"
            every_ns = spacing_ns * pmu.samples_per_interrupt(event)
            cpu.system.ledger.overflow_interrupts(cpu, cause, count, every_ns)
        # An inherited copy writes to the ring of the event that the user opened.
        if (ring := (event.parent or event).ring) is not None:
            ring.write(event, cpu, overflow.delivered, spacing_ns)
        cpu.now = now_ns
    overflows = [each for each in overflows if each.event is not cpu.watchdog]
    for overflow in overflows:
        for listener in cpu.system.overflow_listeners:
            listener(overflow)
    return overflows


def _spacing_ns(event: Event, cpu: CpuContext) -> int:
    """About how far apart its samples are, or 0 if they do not come with time."""
    if not (event.pmu.overflow_interrupts(event) or any(event.pmu.rates(event, cpu))):
        return 0
    if event.attr.freq:
        return SECOND // event.period
    window_ns = _window_ns(event, cpu) % UNLIMITED
    return max(event.period * MILLISECOND // _rate(event, cpu), window_ns // allowance(event))


def earliest_ns(event: Event, cpu: CpuContext) -> int:
    """A time before which a sampler that is up to date cannot overflow, at its present rates."""
    # Each mode's count is rounded by itself.
    left = event.next_overflow - event.progress - 2
    return cpu.now + left * MILLISECOND // _rate(event, cpu)


def _end_periods(event: Event, period: int) -> int:
    ended = (event.progress - event.next_overflow) // period + 1
    event.next_overflow += ended * period
    return ended


def _rate(event: Event, cpu: CpuContext) -> int:
    return sum(event.pmu.rates(event, cpu)) or 1


def _last_overflow_ns(event: Event, cpu: CpuContext, now_ns: int) -> int:
    """When it last woke an idle CPU, whose rates are all of one mode."""
    rate, since = _rate(event, cpu), event.progress - (event.next_overflow - event.period)
    return -(-(rate * now_ns // MILLISECOND - since) * MILLISECOND // rate)

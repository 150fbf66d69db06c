"""The `event.*` methods."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import compress, islice
from operator import attrgetter
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from perfd.api.explanation import Explain, Explained
from perfd.api.request import Request
from perfd.api.table import method
from perfd.errors import Refusal, quoted
from perfd.model.core import control, lifecycle, read
from perfd.model.core.catch_up import catch_up_in_slices, is_behind, look_at
from perfd.model.core.context import CpuContext
from perfd.model.core.event import Attr, Event
from perfd.model.core.operation import MAY_PAUSE, Steps
from perfd.model.core.ring import Ring
from perfd.model.core.scheduler import peek_times
from perfd.model.hardware.clock import MILLISECOND
from perfd.model.hardware.cpulist import CPUS_MAX
from perfd.model.machine.description import INT64_MAX, Name, Natural, Strict, doc
from perfd.model.pmus.resolve import Resolved, resolve_numbers
from perfd.model.pmus.x86 import X86Pmu

COUNTER_MASK = 2**64 - 1
EVENT_STRING_LENGTH_MAX = 1024
# Either the event string or an argument can set these.
_FLAGS = (
    "pinned",
    "exclusive",
    "exclude_user",
    "exclude_kernel",
    "exclude_host",
    "exclude_guest",
    "enable_on_exec",
    "context_switch",
    "exclude_idle",
    "branch_stack",
)
_flags_of = attrgetter(*_FLAGS)

Caller = Annotated[int | None, doc("The CPU that the calling code runs on; by default CPU 0.")]
IrqsOff = Annotated[
    bool, doc("The caller has interrupts off. A call that may sleep or wait gives `EDEADLK`.")
]
_Stale = Annotated[int, doc("If a kernel change gave an old count: its age, in nanoseconds.")]
Keep = Annotated[bool, doc("Outlive the connection that made it.")]
XCalls = Annotated[list[int], doc("The CPUs that this call sent a cross-call to, in order.")]
_Word = Annotated[int, Meta(ge=0), doc("With `type`: as in `perf_event_attr`.")]
_Enabled = Annotated[int, doc("Nanoseconds enabled.")]
_Running = Annotated[int, doc("Nanoseconds on a counter.")]


class OpenArguments(Strict):
    name: Annotated[Name, doc("Your name for it, unique in the machine.")]
    event: Annotated[
        Annotated[str, Meta(max_length=EVENT_STRING_LENGTH_MAX)] | None,
        doc("As perf names it: `hw/a/`, `cycles:G`, `r01c2`, `{cycles,instructions}`."),
        Meta(extra={"positional": True}),
    ] = None
    cpu: Annotated[int | None, doc("Count on this CPU; with `task`, only there.")] = None
    task: Annotated[Name | None, doc("Count while this task runs.")] = None
    cgroup: Annotated[Name | None, doc("With `cpu`: count while its tasks run there.")] = None
    group: Annotated[Name | None, doc("The leader of the group to join.")] = None
    disabled: Annotated[bool, doc("Start off.")] = False
    pinned: Annotated[bool, doc("Always have a counter, or go into error.")] = False
    exclusive: Annotated[bool, doc("Do not share the PMU with other groups.")] = False
    inherit: Annotated[bool, doc("Count in the task's future children too.")] = False
    period: Annotated[Natural, doc("Sample every so many occurrences; 0 only counts.")] = 0
    exclude_user: Annotated[bool, doc("Do not count in user mode.")] = False
    exclude_kernel: Annotated[bool, doc("Do not count in the kernel.")] = False
    exclude_host: Annotated[bool, doc("Do not count in the host.")] = False
    exclude_guest: Annotated[bool, doc("Do not count in guests.")] = False
    keep: Keep = False
    caller: Caller = None
    type: Annotated[Natural | None, doc("Instead of `event`: `perf_event_attr.type`.")] = None
    config: _Word = 0
    config1: _Word = 0
    config2: _Word = 0
    freq: Annotated[Natural, doc("Instead of `period`: sample so many times a second.")] = 0
    enable_on_exec: Annotated[bool, doc("Be enabled by the task's next `task.exec`.")] = False
    context_switch: Annotated[bool, doc("Ask for records of switches, which patches code.")] = False
    branch_stack: Annotated[bool, doc("Ask for branch records, which patches code.")] = False
    precise_ip: Annotated[int, Meta(ge=0, le=3), doc("How precise its samples must be.")] = 0
    exclude_hv: Annotated[bool, doc("Changes no count, but a PMU may refuse it.")] = False
    exclude_idle: Annotated[bool, doc("Changes no count, but a PMU may refuse it.")] = False
    explain: Explain = False
    irqs_off: IrqsOff = False


class EventArguments(Strict, gc=False):
    name: Annotated[Name, doc("The event.")]
    caller: Caller = None
    explain: Explain = False
    irqs_off: IrqsOff = False


class IoctlArguments(EventArguments):
    group: Annotated[bool, doc("Act on its whole group (`PERF_IOC_FLAG_GROUP`).")] = False
    also: Annotated[
        Annotated[list[Name], Meta(max_length=CPUS_MAX)] | None,
        doc("More events to act on in turn, as `prctl` does. A change may reach all at once."),
    ] = None


class InfoArguments(EventArguments):
    count: Annotated[
        bool, doc("Also give its own count as of its last read or stop, even if it is in error.")
    ] = False
    times: Annotated[bool, doc("Also give its own enabled and running time, as of now.")] = False
    rate: Annotated[
        bool, doc("Also give what it would count in a millisecond of the caller's task.")
    ] = False


class PauseArguments(EventArguments):
    reset: Annotated[bool, doc("Zero the count afterwards.")] = False


class PeriodArguments(EventArguments, kw_only=True):
    period: Annotated[
        int, Meta(ge=1, le=INT64_MAX), doc("The new sample period, or frequency if it has one.")
    ]


class MmapArguments(EventArguments, kw_only=True):
    size: Annotated[Natural, doc("The ring's bytes of data. With 0 the event has no ring.")]
    sample_bytes: Annotated[Natural, doc("The size of a sample, besides `user_bytes`.")]
    user_bytes: Annotated[Natural, doc("A task's registers and stack, unless the CPU idles.")] = 0
    wakeup_bytes: Annotated[Natural, doc("The watermark; by default half of the ring.")] = 0
    wakeup_samples: Annotated[Natural, doc("Also wake after so many: `wakeup_events`.")] = 0
    pebs_bytes: Annotated[
        Natural, doc("If its samples' fields allow large PEBS, the size of an adaptive record.")
    ] = 0
    trace_wakeup_bytes: Annotated[Natural, doc("A trace's watermark; 0 for a snapshot.")] = 0


class Called(Struct, omit_defaults=True):
    xcalls: XCalls
    explanation: Explained = None


class Opened(Struct, omit_defaults=True):
    name: Annotated[str, doc("As given.")]
    xcalls: XCalls
    members: Annotated[list[str], doc("The other events' names, if it opened several.")] = []
    pmus: Annotated[list[str], doc("If they are on several PMUs, each event's, in order.")] = []
    assumptions: Annotated[list[str], doc("What was guessed, or is not modelled.")] = []
    explanation: Explained = None


class Paused(Struct, omit_defaults=True):
    value: Annotated[int, doc("The count when it stopped.")]
    xcalls: XCalls
    explanation: Explained = None
    stale_ns: _Stale = 0


class Reading(Struct, gc=False, omit_defaults=True):
    value: Annotated[int, doc("The count, modulo 2⁶⁴.")]
    enabled: _Enabled
    running: _Running
    xcalls: XCalls
    explanation: Explained = None
    stale_ns: _Stale = 0


class GroupReading(Struct, omit_defaults=True):
    values: Annotated[list[int], doc("The counts, leader first.")]
    enabled: _Enabled
    running: _Running
    xcalls: XCalls
    explanation: Explained = None
    stale_ns: _Stale = 0


class EventInfo(Struct, omit_defaults=True):
    state: Annotated[Literal["active", "inactive", "off", "error", "exit"], doc("Its state.")]
    oncpu: Annotated[int | None, doc("The CPU that it is counting on.")]
    xcalls: XCalls
    count: Annotated[int | None, doc("If it was asked for.")] = None
    enabled: Annotated[int | None, doc("If `times` was asked for.")] = None
    running: Annotated[int | None, doc("Likewise.")] = None
    rate: Annotated[int | None, doc("If it was asked for; 0 if it has no steady rate.")] = None
    explanation: Explained = None


NEVER_WAIT = ("event.read_local", "event.enable_local", "event.disable_local", "event.info")
_WITH_IRQS_OFF = {
    "event.read": "event.read_local",
    "event.read_group": "event.read_local on each member",
    "event.reset": "event.read_local, and subtract its count from later ones",
    "event.enable": "event.enable_local",
    "event.disable": "event.disable_local",
    "event.pause": "event.disable_local and then event.read_local",
}


def _refuse_if_it_may_wait(method: str) -> None:
    if method not in NEVER_WAIT:
        legal = _WITH_IRQS_OFF.get(method)
        instead = f"use {legal}" if legal else "it has no _local form, so call it once they are on"
        problem = f"{method} may take a mutex or make a cross-call, and interrupts are off"
        raise Refusal("EDEADLK", f"{problem}; {instead}")


def _targets(request: Request, args: IoctlArguments) -> list[Event]:
    events = [_target(request, args)]
    for name in args.also or ():
        if (event := request.machine.events.items.get(name)) is None or event.closed:
            raise _not_open(request, name, "also")
        events.append(event)
    return events


def _target(request: Request, args: EventArguments, in_host: bool = False) -> Event:
    if args.irqs_off:
        _refuse_if_it_may_wait(request.cause)
    request.call_from(args.caller, in_host)
    event = request.machine.events.items.get(args.name)
    if event is None or event.closed:
        raise _not_open(request, args.name, "name")
    return event


def _not_open(request: Request, name: str, argument: str) -> Refusal:
    request.machine.events.find(name, argument)
    return Refusal("ENOENT", f"{argument}: event {quoted(name)} is being closed")


@method(
    "event.open",
    EEXIST="the name is in use",
    ENOENT="the machine has no such PMU or event",
    EINVAL="no target; a target that the PMU cannot count; a member that does not suit its group",
    ESRCH="the task has exited",
    ENODEV="the CPU is offline, or the leader's task or CPU has gone",
    EBUSY="the PMU is exclusive, and another event has it",
    EOPNOTSUPP="the PMU cannot sample",
    ENXIO="the event needs a register that a guest lacks",
    E2BIG="the group is too large to read",
)
def open_(request: Request, args: OpenArguments) -> Steps[Opened]:
    """Open an event on a CPU, a task, or a cgroup on a CPU: `perf_event_open(2)`.

    A group in braces opens whole or not at all; its other members are `NAME/1`, `NAME/2` and so on.
    So does a name that stands for several PMUs, as a group on each. `cpu` or `group` narrows those.
    """
    machine = request.machine
    if args.irqs_off:
        _refuse_if_it_may_wait(request.cause)
    request.call_from(args.caller)
    groups = _resolve(request, args)
    joined = None if args.group is None else machine.events.items.get(args.group)
    if args.group is not None and (joined is None or joined.closed):
        raise _not_open(request, args.group, "group")
    if len(groups) > 1:
        groups = _narrowed(groups, None if args.cpu is None else machine.cpu(args.cpu), joined)
    opened: list[Event] = []
    try:
        for group in groups:
            leader, own = joined, args
            for member in group:
                if member is not group[0]:
                    own = replace(
                        args, disabled=False, pinned=False, exclusive=False, period=0, freq=0
                    )
                name = f"{args.name}/{len(opened)}" if opened else args.name
                opened.append((yield from _open_one(request, own, name, member, leader)))
                leader = leader or opened[-1]
    except Refusal:
        for event in reversed(opened):
            yield from close_if_open(request, event)
        raise
    reply = Opened(args.name, request.xcalls, [event.name for event in opened[1:]])
    said = [each.assumption for group in groups for each in group]
    said += [event.pmu.caveat(event.attr) for event in opened]
    reply.assumptions = list(dict.fromkeys(filter(None, said)))
    if len(groups) > 1:
        reply.pmus = [event.pmu.name for event in opened]
        reply.assumptions.append(
            f"{quoted(args.event or '')} opened on {len(groups)} PMUs. A call on its name reaches"
            f" only {groups[0][0].pmu.name}'s; the others are NAME/{len(groups[0])} onwards."
        )
    return reply


def _narrowed(
    groups: list[list[Resolved]], cpu: CpuContext | None, leader: Event | None
) -> list[list[Resolved]]:
    """If nothing suits, the first is left for the core to refuse."""
    if cpu is not None:
        groups = [g for g in groups if all(each.pmu.exists_on(cpu) for each in g)] or groups[:1]
    if leader is not None:
        return [g for g in groups if any(each.pmu is leader.scheduled_on for each in g)] or groups
    return groups


def _resolve(request: Request, args: OpenArguments) -> list[list[Resolved]]:
    machine = request.machine
    config = args.config | args.config1 << 64 | args.config2 << 128
    if args.type is not None and args.event is None:
        if max(args.config, args.config1, args.config2) > COUNTER_MASK:
            raise Refusal("EINVAL", "config, config1 and config2 have 64 bits each")
        cpu = None if args.cpu is None else machine.cpu(args.cpu)
        return [[resolve_numbers(args.type, config, machine.system.pmus, cpu)]]
    if args.event is None or args.type is not None or config:
        raise Refusal("EINVAL", "give either event, or type and config")
    try:
        groups = machine.resolve(args.event)
    except Refusal as refusal:
        raise Refusal(refusal.errno, f"event: {refusal.message}") from None
    if groups[-1][0].origin[0]:
        raise Refusal("EINVAL", "event: open one event, or one {group}, at a time")
    return groups


@lru_cache(1024)
def _with_arguments(
    attr: Attr, disabled: bool, inherit: bool, period: int, freq: int, *flags: bool
) -> Attr:
    """Cached, so that like events share one."""
    wanted = dict.fromkeys(compress(_FLAGS, flags), True)
    if period or freq:
        attr = attr._replace(period=period, freq=freq)
    return attr._replace(disabled=disabled, inherit=inherit, **wanted)


def _open_one(
    request: Request, args: OpenArguments, name: str, resolved: Resolved, leader: Event | None
) -> Steps[Event]:
    machine, pmu, written = request.machine, resolved.pmu, resolved.attr
    with machine.events.reserving(name):
        machine.check_room_for(1)
        attr = _with_arguments(
            written, args.disabled, args.inherit, args.period, args.freq, *_flags_of(args)
        )
        if args.precise_ip:
            attr = attr._replace(precise=args.precise_ip)
        if args.exclude_hv or args.exclude_idle:
            attr = attr._replace(exclude_other=True)
        if not machine.system.kernel.filters_guests and isinstance(pmu, X86Pmu):
            attr = attr._replace(exclude_host=False, exclude_guest=False)
        if attr.freq:
            if args.period:
                raise Refusal("EINVAL", "give either period or freq")
            control.check_frequency(request, attr.freq)
            attr = pmu.by_frequency(attr)
        task = None if args.task is None else machine.tasks.find(args.task, "task")
        cpu = None if args.cpu is None else machine.system.home_of(pmu, machine.cpu(args.cpu))
        cgroup = None if args.cgroup is None else machine.cgroup(args.cgroup)
        while True:
            event = Event(name, pmu, attr, cpu, cgroup, leader)
            try:
                yield from lifecycle.open_event(request, event, task)
                break
            except Refusal:
                # `P` asks for the most precision that there is, which perf finds by trying.
                if not attr.precise or "P" not in resolved.written.modifiers:
                    raise
                attr = attr._replace(precise=attr.precise - 1)
        machine.events.add(name, event, None if args.keep else request.owner)
    return event


def close_if_open(request: Request, event: Event) -> Steps[None]:
    """For cleaning up, when another connection may have closed it first."""
    with suppress(Refusal):
        if not event.closed:
            yield from lifecycle.close_event(request, event)
            request.machine.events.remove(event.name)


@method("event.close")
def close(request: Request, args: EventArguments) -> Steps[Called]:
    """Close an event: the last `close(2)`. A leader's siblings go on, each by itself."""
    yield from lifecycle.close_event(request, _target(request, args))
    request.machine.events.remove(args.name)
    return Called(request.xcalls)


@method("event.enable")
def enable(request: Request, args: IoctlArguments) -> Steps[Called]:
    """Enable an event and its inherited copies, clearing any error: `PERF_EVENT_IOC_ENABLE`."""
    yield from control.ioctl(request, _targets(request, args), "enable", args.group)
    return Called(request.xcalls)


@method("event.disable")
def disable(request: Request, args: IoctlArguments) -> Steps[Called]:
    """Disable an event and its inherited copies: `PERF_EVENT_IOC_DISABLE`."""
    yield from control.ioctl(request, _targets(request, args), "disable", args.group)
    return Called(request.xcalls)


@method("event.reset")
def reset(request: Request, args: IoctlArguments) -> Steps[Called]:
    """Zero the count, but not the times: `PERF_EVENT_IOC_RESET`."""
    yield from control.ioctl(request, _targets(request, args), "reset", args.group)
    return Called(request.xcalls)


_WRONG_CPU = "the event lives on another CPU than the caller's"


@method("event.enable_local", EINVAL=_WRONG_CPU)
def enable_local(request: Request, args: EventArguments) -> Called:
    """Enable an event from its own CPU, with no lock and no cross-call: `event_function_local`."""
    event = _target(request, args)
    control.enable_local(request.cpu, event)
    return Called([])


@method("event.disable_local", EINVAL=_WRONG_CPU)
def disable_local(request: Request, args: EventArguments) -> Called:
    """Disable an event from its own CPU, with no lock and no cross-call."""
    event = _target(request, args)
    control.disable_local(request.cpu, event)
    return Called([])


@method("event.pause", EINVAL="the event is inherited")
def pause(request: Request, args: PauseArguments) -> Steps[Paused]:
    """Disable, read and optionally reset under one hold of the mutex: `perf_event_pause`."""
    value = yield from control.pause(request, _target(request, args), reset=args.reset)
    return Paused(value & COUNTER_MASK, request.xcalls, None, request.stale_ns)


@method("event.period", EINVAL="the event was opened without a period")
def period(request: Request, args: PeriodArguments) -> Steps[Called]:
    """Change the sample period: `perf_event_period`."""
    yield from control.set_period(request, _target(request, args), args.period)
    return Called(request.xcalls)


@method("event.mmap")
def mmap(request: Request, args: MmapArguments) -> Called:
    """Give a sampling event a ring buffer. It holds nothing, but its wakeups are counted."""
    event = _target(request, args)
    for each in (event, *event.children):
        look_at(each.ctx)
    watermark = min(args.wakeup_bytes, args.size) or -(-args.size // 2)
    ring = Ring(args.size, watermark, args.wakeup_samples, args.sample_bytes, args.user_bytes)
    ring.pebs_bytes, ring.trace_wakeup_bytes = args.pebs_bytes, args.trace_wakeup_bytes
    event.ring = ring if args.size else None
    return Called([])


_IN_ERROR = "the event is in error, where Linux returns end-of-file"


@method("event.read", ENODATA=_IN_ERROR)
def read_(request: Request, args: EventArguments) -> Steps[Reading]:
    """Read an event, summed over its inherited copies: `read(2)`."""
    event = _target(request, args)
    found = read.read_at_once(request, event) or (yield from read.read(request, event))
    if type(found) is not tuple:
        yield found  # type: ignore[misc]
        found = read.finish_read(event)
    value, enabled, running = found
    if value > COUNTER_MASK or enabled > COUNTER_MASK:
        value, enabled, running = (each & COUNTER_MASK for each in found)
    return Reading(value, enabled, running, request.xcalls, None, request.stale_ns)


@method("event.read_group", ENODATA=_IN_ERROR, ECHILD="a child has an older shape of the group")
def read_group(request: Request, args: EventArguments) -> Steps[GroupReading]:
    """Read the event's whole group at once: `read(2)` with `PERF_FORMAT_GROUP`."""
    counts, enabled, running = yield from read.read_group(request, _target(request, args))
    values = [count & COUNTER_MASK for count in counts]
    times = enabled & COUNTER_MASK, running & COUNTER_MASK
    return GroupReading(values, *times, request.xcalls, None, request.stale_ns)


@method(
    "event.read_local",
    EINVAL="the counter is out of the caller's reach, or the event's task is not current there",
    EBUSY="the event is pinned and not on a counter",
    EOPNOTSUPP="the event is inherited",
)
def read_local(request: Request, args: EventArguments) -> Reading:
    """Read with no lock and no cross-call, as BPF does: `perf_event_read_local`."""
    machine = request.machine
    from_bpf = machine.last_bpf_run.get(args.caller or 0) == machine.system.clock.now
    event = _target(request, args, in_host=from_bpf)
    found = read.read_local(request.cpu, event)
    value, enabled, running = (each & COUNTER_MASK for each in found)
    return Reading(value, enabled, running, [])


@method("event.info")
def info(request: Request, args: InfoArguments) -> EventInfo:
    """Look at an event's state, without disturbing anything."""
    event = _target(request, args, in_host=True)
    look_at(event.ctx)
    oncpu = None if event.oncpu is None else event.oncpu.number
    count = event.count & COUNTER_MASK if args.count else None
    times = peek_times(event, request.machine.system.clock.now) if args.times else ()
    reply = EventInfo(event.state.name.lower(), oncpu, [], count, *times)  # type: ignore[arg-type]
    if args.rate:
        reply.rate = event.pmu.steady_growth(event, request.cpu, MILLISECOND)
    return reply


T = TypeVar("T")
PAGE_MAX = 1000


class ListArguments(Strict):
    start: Annotated[Natural, doc("How many to pass over. A close moves the later ones up.")] = 0
    limit: Annotated[int, Meta(ge=1, le=PAGE_MAX), doc("The most to list; up to 1,000.")] = 100
    irqs_off: IrqsOff = False


class ListedEvent(Struct, gc=False):
    """An open event."""

    name: Annotated[str, doc("Its name.")]
    pmu: Annotated[str, doc("Its PMU.")]
    state: Annotated[Literal["active", "inactive", "off", "error", "exit"], doc("Its state.")]
    cpu: Annotated[int | None, doc("The CPU that it lives on, if it has one.")]
    task: Annotated[str | None, doc("Its task, if it has one and that still has its name.")]
    cgroup: Annotated[str | None, doc("Its cgroup, if it has one.")]
    group: Annotated[str | None, doc("Its leader, if it is another's sibling.")]
    oncpu: Annotated[int | None, doc("The CPU that it is counting on.")]


class EventList(Struct):
    events: Annotated[list[ListedEvent], doc("Oldest first. One that is closing is left out.")]
    total: Annotated[int, doc("How many are open.")]
    next: Annotated[int | None, doc("The `start` of the next page; nil after the last.")]


def _names(named: Mapping[str, T], wanted: Collection[T | None]) -> dict[T | None, str]:
    return {item: name for name, item in named.items() if item in wanted} if any(wanted) else {}


@method("event.list")
def list_events(request: Request, args: ListArguments) -> Steps[EventList]:
    """List the open events, a page at a time, without disturbing anything."""
    machine = request.machine
    total, end = len(machine.events.items), args.start + args.limit
    page = list(islice(machine.events.items.values(), min(args.start, total), min(end, total)))
    yield MAY_PAUSE
    tasks = _names(machine.tasks.items, {event.ctx.task for event in page})
    cgroups = _names(machine.cgroups.items, {event.cgroup for event in page})
    listed = []
    for event in page:
        if event.closed:
            continue
        if (home := event.ctx.home) is not None and is_behind(home):
            yield from catch_up_in_slices(home)
            yield MAY_PAUSE
        listed.append(
            ListedEvent(
                event.name,
                event.pmu.name,
                event.state.name.lower(),  # type: ignore[arg-type]
                None if event.cpu is None else event.cpu.number,
                tasks.get(event.ctx.task),
                cgroups.get(event.cgroup),
                None if event.leader is event else event.leader.name,
                None if event.oncpu is None else event.oncpu.number,
            )
        )
    return EventList(listed, total, end if end < total else None)

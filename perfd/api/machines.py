"""The `machine.*` methods."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Annotated, Literal

from msgspec import Struct

from perfd.api.request import Request
from perfd.api.table import Done, NoArguments, connection_method, method
from perfd.model.core.driver import Pmu
from perfd.model.core.event import READ_ACTIVE_PKG, READ_ANY_CPU
from perfd.model.core.overflow import Overflow
from perfd.model.hardware.ledger import Disturbance, Span
from perfd.model.hardware.sysfs import ContextKind
from perfd.model.machine.description import INT64_MAX, Description, Name, Strict, doc
from perfd.model.machine.machine import Machine

_SPAN_TIMES = ("taken_ns", "waited_ns", "at_ns", "since_ns")


class CreateArguments(Description):
    name: Annotated[Name | None, doc("Without one, it is private to this connection.")] = None


class MachineArguments(Strict):
    name: Annotated[Name, doc("The machine.")]


class SubscribeArguments(Strict):
    topics: Annotated[
        list[Literal["overflow", "disturbance", "timeline"]] | None,
        doc("All that are wanted from now on. By default, `overflow` alone."),
    ] = None


class LoginArguments(Strict):
    token: Annotated[str, doc("The daemon's token.")]


class Created(Struct):
    cpus: Annotated[int, doc("How many CPUs it has.")]


class MachineNames(Struct):
    machines: Annotated[list[str], doc("Private machines are not listed.")]


class DaemonArguments(Strict):
    memory: Annotated[
        bool, doc("Measure `memory` too. It collects garbage first, which stops every machine.")
    ] = False


class Memory(Struct):
    blocks: Annotated[int, doc("Python's allocations, of any size.")]
    rss_bytes: Annotated[int, doc("0 off Linux.")]


class DaemonInfo(Struct, omit_defaults=True):
    connections: Annotated[int, doc("How many are open, this one included.")]
    machines: Annotated[int, doc("How many exist, private ones included.")]
    tasks: Annotated[int, doc("How many trio tasks are alive.")]
    events: Annotated[int, doc("Over all machines, with inherited copies and those being made.")]
    log_lines_dropped: Annotated[int, doc("How many the log could not take.")]
    journals_failed: Annotated[int, doc("How many could not be made, or written to their end.")]
    memory: Annotated[Memory | None, doc("If it was asked for.")] = None


class OverflowNotice(Struct):
    event: str
    cpu: int
    now: int
    count: int
    lost: int


class MissedNotice(Struct):
    notifications: int


class CpuInfo(Struct, gc=False):
    """A CPU's place and state."""

    cpu: Annotated[int, doc("Its number.")]
    package: Annotated[int, doc("Its package; −1 if the description left it out.")]
    core: Annotated[int, doc("Its core.")]
    online: Annotated[bool, doc("Whether it is plugged in.")]
    busy: Annotated[bool, doc("Whether a task is running on it.")]
    in_guest: Annotated[bool, doc("Whether that task is in guest mode.")]
    die: Annotated[int, doc("Its die within the package.")]
    cluster: Annotated[int, doc("Its cluster; its core, where each core is one.")]
    task: Annotated[str | None, doc("The task that is running on it.")]


class PmuInfo(Struct):
    """A PMU, and the events that it has names for."""

    name: Annotated[str, doc("Its name.")]
    context: Annotated[ContextKind, doc("`none` has no per-task events.")]
    counters: Annotated[int | None, doc("On each CPU; nil for no limit.")]
    reach: Annotated[str, doc("Whence a read is free: `cpu`, a scope, `package` or `any`.")]
    events: Annotated[list[str], doc("Its events' names.")]
    cpumask: Annotated[list[int] | None, doc("For a counter that CPUs share, where to open it.")]
    type: Annotated[int, doc("Its number, for `event.open`.")]
    formats: Annotated[dict[str, str], doc("As in sysfs: `umask` → `config:8-15`.")]
    cpus: Annotated[str | None, doc("A CPU list, if it is not on every CPU.")]


class MachineInfo(Struct):
    cpus: Annotated[list[CpuInfo], doc("By CPU number.")]
    pmus: Annotated[list[PmuInfo], doc("In the order that they are scheduled.")]
    events: Annotated[int, doc("How many are open.")]
    tasks: Annotated[int, doc("How many have names.")]
    now: Annotated[int, doc("The clock, in nanoseconds.")]
    max_sample_rate: Annotated[int, doc("The highest `freq` that an event may have.")]
    changes: Annotated[dict[str, str], doc("Each kernel change → its form here.")]
    virtualization: Annotated[bool, doc("Whether it can run guests.")]
    core_only: Annotated[bool, doc("Whether it lacks a kernel around its perf core.")]
    isolcpus: Annotated[list[int], doc("The CPUs outside a program's first affinity.")]


connection_method(
    "machine.create",
    CreateArguments,
    Created,
    "Build a machine and point this connection at it. A private one ends with the connection, "
    "or when the connection turns to another; a named one lasts until `machine.destroy`.",
    EEXIST="the name is in use",
    ENODEV="one of `drivers` does not load on the `platform`",
)
connection_method(
    "machine.use", MachineArguments, Done, "Point this connection at a named machine."
)
connection_method(
    "machine.destroy",
    MachineArguments,
    Done,
    "End a named machine and all that is in it. Calls on it get `ENODEV` from then on.",
)
connection_method(
    "connection.login",
    LoginArguments,
    Done,
    "Show the token. Over TCP, a daemon that has one answers nothing else first.",
    EACCES="the token is wrong. The connection is closed",
)
connection_method(
    "daemon.info",
    DaemonArguments,
    DaemonInfo,
    "Count what the daemon holds.",
    EBUSY="memory was measured a moment ago",
)
connection_method("machine.list", NoArguments, MachineNames, "List the named machines.")
connection_method(
    "machine.subscribe",
    SubscribeArguments,
    Done,
    "Get notifications from this machine, until the connection turns to another.",
)


def subscribe(
    machine: Machine, args: SubscribeArguments, notify: Callable[[str, object], None]
) -> Callable[[], None]:
    """Send each (topic, notice) to `notify`. Returns the function that ends the subscription."""

    def on_overflow(overflow: Overflow) -> None:
        event, cpu, delivered, lost = overflow
        lost = min(lost, INT64_MAX)
        notify("overflow", OverflowNotice(event.name, cpu.number, cpu.now, delivered, lost))

    def on_disturbance(disturbance: Disturbance) -> None:
        taken_ns = min(disturbance.taken_ns, INT64_MAX)
        notify("disturbance", disturbance._replace(taken_ns=taken_ns)._asdict())

    def on_span(span: Span) -> None:
        times = {key: min(getattr(span, key), INT64_MAX) for key in _SPAN_TIMES}
        notify("timeline", span._asdict() | times)

    system, subscription = machine.system, ExitStack()
    if args.topics is None or "overflow" in args.topics:
        system.overflow_listeners.append(on_overflow)
        subscription.callback(system.overflow_listeners.remove, on_overflow)
    if "disturbance" in (args.topics or ()):
        system.ledger.listeners.append(on_disturbance)
        subscription.callback(system.ledger.listeners.remove, on_disturbance)
    if "timeline" in (args.topics or ()):
        subscription.callback(system.timeline.watch(on_span))
    return subscription.close


def _reach(machine: Machine, pmu: Pmu) -> str:
    if pmu.event_caps & READ_ANY_CPU and machine.changes["read_any_cpu"] != "absent":
        return "any"
    return "package" if pmu.event_caps & READ_ACTIVE_PKG else pmu.scope or "cpu"


@method("machine.info")
def info(request: Request, args: NoArguments) -> MachineInfo:
    """Describe the machine that this connection points at."""
    machine, system = request.machine, request.machine.system
    running = {task.cpu: name for name, task in machine.tasks.items.items() if task.running}
    return MachineInfo(
        [
            CpuInfo(
                cpu.number,
                cpu.package,
                cpu.core,
                cpu.online,
                cpu.busy,
                cpu.in_guest,
                cpu.place.die,
                cpu.core if cpu.place.cluster is None else cpu.place.cluster,
                running.get(cpu),
            )
            for cpu in system.cpus
        ],
        [
            PmuInfo(
                pmu.name,
                pmu.context,
                pmu.counters,
                _reach(machine, pmu),
                list(pmu.events),
                system.cpumask(pmu),
                pmu.type,
                pmu.spec.formats,
                pmu.spec.cpus,
            )
            for pmu in system.pmus.values()
        ],
        len(machine.events.items),
        len(machine.tasks.items),
        system.clock.now,
        system.kernel.max_sample_rate,
        dict(machine.changes),
        machine.description.virtualization is not False,
        system.kernel.core_only,
        sorted(system.kernel.isolcpus),
    )

"""The shapes of replies and of nested arguments.

Generated from perfd/api by `make proto`. Do not edit.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict


class Call(TypedDict):
    method: str
    arguments: NotRequired[dict[str, Any]]


class CallEffect(TypedDict):
    cpu: int
    ipi: bool
    wakeup: bool
    exit: bool


class CallEstimates(TypedDict):
    elapsed_ns: int


class CallOutcome(TypedDict):
    reply: NotRequired[Any]
    error: NotRequired[str | None]


class Called(TypedDict):
    xcalls: list[int]
    explanation: NotRequired[Explanation | None]


class CapturedPmu(TypedDict):
    name: str
    type: NotRequired[int | None]
    cpus: NotRequired[str | int | None]
    cpumask: NotRequired[str | int | None]
    mux_interval_ms: NotRequired[int | None]
    formats: NotRequired[dict[str, str]]
    events: NotRequired[dict[str, str]]


class Checked(TypedDict):
    violations: list[str]
    calls_served: int


class CorePmuDescription(TypedDict):
    version: NotRequired[int | None]
    general: NotRequired[int | None]
    fixed: NotRequired[int | None]
    fewest: NotRequired[int | None]
    extra_registers: NotRequired[bool | None]


class Cost(TypedDict):
    ns: int
    source: str


class Counts(TypedDict):
    xcalls: int
    ipis: int
    wakeups: int
    avoided: int
    locks: int


class CpuDescription(TypedDict):
    cpu: int
    package: int
    core: int
    online: NotRequired[bool]
    die: NotRequired[int]
    cluster: NotRequired[int | None]
    efficient: NotRequired[bool]


class CpuInfo(TypedDict):
    cpu: int
    package: int
    core: int
    online: bool
    busy: bool
    in_guest: bool
    die: int
    cluster: int
    task: str | None


class Created(TypedDict):
    cpus: int


class DaemonInfo(TypedDict):
    connections: int
    machines: int
    tasks: int
    events: int
    log_lines_dropped: int
    journals_failed: int
    memory: NotRequired[Memory | None]


class Done(TypedDict):
    pass


class Entered(TypedDict):
    listed: list[SwitchedMsr]
    switched: list[SwitchedMsr]


class Entry(TypedDict):
    cpu: int
    cause: str
    figures: Figures
    estimates: Estimates


class Estimates(TypedDict):
    taken_ns: int
    calling_ns: int


class EventInfo(TypedDict):
    state: Literal["active", "error", "exit", "inactive", "off"]
    oncpu: int | None
    xcalls: list[int]
    count: NotRequired[int | None]
    enabled: NotRequired[int | None]
    running: NotRequired[int | None]
    rate: NotRequired[int | None]
    explanation: NotRequired[Explanation | None]


class EventList(TypedDict):
    events: list[ListedEvent]
    total: int
    next: int | None


class Explanation(TypedDict):
    calls: list[CallEffect]
    estimates: CallEstimates


class Figures(TypedDict):
    xcalls: int
    ipis: int
    wakeups: int
    avoided: int
    locks: int
    timers: int
    overflows: int
    exits: int
    migrations: int
    thread_wakeups: int
    disturbances: int
    ticks: int
    irq_works: int
    local_calls: int
    opens: int
    vm_entries: int
    switched_msrs: int
    msr_lists: int
    msr_traps: int
    stale_reads: int
    stale_ns: int
    late_calls: int


class FileText(TypedDict):
    text: str
    xcalls: list[int]


class GroupReading(TypedDict):
    values: list[int]
    enabled: int
    running: int
    xcalls: list[int]
    explanation: NotRequired[Explanation | None]
    stale_ns: NotRequired[int]


class GuestCounter(TypedDict):
    config: int
    left: NotRequired[int | None]


class IdleStateDescription(TypedDict):
    name: str
    exit_ns: int
    residency_ns: int
    source: str


class Interleaved(TypedDict):
    outcomes: list[list[CallOutcome]]
    order: str


class Kernel(TypedDict):
    hz: NotRequired[int | None]
    nmi_watchdog: NotRequired[bool | None]
    nohz_full: NotRequired[str | int | None]
    max_sample_rate: NotRequired[int | None]
    changes: NotRequired[dict[str, Literal["absent", "as_posted", "corrected"]] | None]
    isolcpus: NotRequired[str | int | None]


class LedgerView(TypedDict):
    entries: list[Entry]
    total: Figures
    estimates: Estimates
    now: int


class ListedEvent(TypedDict):
    name: str
    pmu: str
    state: Literal["active", "error", "exit", "inactive", "off"]
    cpu: int | None
    task: str | None
    cgroup: str | None
    group: str | None
    oncpu: int | None


class MachineInfo(TypedDict):
    cpus: list[CpuInfo]
    pmus: list[PmuInfo]
    events: int
    tasks: int
    now: int
    max_sample_rate: int
    changes: dict[str, str]
    virtualization: bool
    core_only: bool
    isolcpus: list[int]


class MachineNames(TypedDict):
    machines: list[str]


class Memory(TypedDict):
    blocks: int
    rss_bytes: int


class Msr(TypedDict):
    msr: int
    value: int


class MsrReading(TypedDict):
    value: int
    xcalls: list[int]
    explanation: NotRequired[Explanation | None]


class Msrs(TypedDict):
    msrs: list[Msr]


class Opened(TypedDict):
    name: str
    xcalls: list[int]
    members: NotRequired[list[str]]
    pmus: NotRequired[list[str]]
    assumptions: NotRequired[list[str]]
    explanation: NotRequired[Explanation | None]


class Paused(TypedDict):
    value: int
    xcalls: list[int]
    explanation: NotRequired[Explanation | None]
    stale_ns: NotRequired[int]


class PmuDescription(TypedDict):
    name: str
    events: dict[str, int]
    context: NotRequired[Literal["hardware", "none", "software"]]
    counters: NotRequired[int | None]
    read: NotRequired[Literal["any", "cpu", "package"]]
    scope: NotRequired[Literal["cluster", "core", "die", "package", "system"] | None]
    readable_on_cpus: NotRequired[str | int | None]
    cpumask: NotRequired[str | int | None]


class PmuInfo(TypedDict):
    name: str
    context: Literal["hardware", "none", "software"]
    counters: int | None
    reach: str
    events: list[str]
    cpumask: list[int] | None
    type: int
    formats: dict[str, str]
    cpus: str | None


class ProcessorInfo(TypedDict):
    name: str
    vendor: str
    family: NotRequired[int]
    model: NotRequired[int]
    libpfm: NotRequired[str | None]
    cluster_cache: NotRequired[Literal["l2", "l3"] | None]


class Profile(TypedDict):
    version: NotRequired[Literal[1]]
    name: NotRequired[str]
    base: NotRequired[str | None]
    idle_states: NotRequired[list[IdleStateDescription] | None]
    call: NotRequired[Cost | None]
    round_trip: NotRequired[Cost | None]
    cross_package: NotRequired[Cost | None]
    interrupt: NotRequired[Cost | None]
    guest_exit: NotRequired[Cost | None]
    migration: NotRequired[Cost | None]
    thread_wakeup: NotRequired[Cost | None]
    run_queue: NotRequired[Cost | None]
    revisit: NotRequired[Cost | None]
    open: NotRequired[Cost | None]
    close: NotRequired[Cost | None]
    local_call: NotRequired[Cost | None]
    msr_list: NotRequired[Cost | None]
    msr_switch: NotRequired[Cost | None]
    msr_trap: NotRequired[Cost | None]
    event_switch: NotRequired[Cost | None]


class Ran(TypedDict):
    ns: int
    vcpus: list[RunnerOutcome]


class Reading(TypedDict):
    value: int
    enabled: int
    running: int
    xcalls: list[int]
    explanation: NotRequired[Explanation | None]
    stale_ns: NotRequired[int]


class Runner(TypedDict):
    name: str
    counters: NotRequired[list[RunningCounter]]


class RunnerOutcome(TypedDict):
    overflows: list[str]
    counting: list[str]
    counted: NotRequired[list[int]]
    displaced: NotRequired[bool]


class Running(TypedDict):
    name: str
    cpus: str | int
    guest: NotRequired[bool]
    workload: NotRequired[WorkloadDescription | None]


class RunningCounter(TypedDict):
    config: int
    left: NotRequired[int | None]
    user: NotRequired[bool]
    kernel: NotRequired[bool]


class Stats(TypedDict):
    cpus: list[Counts]
    total: Counts


class SwitchedMsr(TypedDict):
    msr: int
    host: int
    guest: int


class Sysfs(TypedDict):
    processor: ProcessorInfo
    virtual: bool
    idle: Literal["halting", "polling"]
    efficient: str
    nohz_full: str
    nmi_watchdog: bool
    max_sample_rate: int
    pmus: dict[str, dict[str, str]]
    tracepoints: dict[str, int]


class Time(TypedDict):
    now: int


class Traced(TypedDict):
    exits: int
    l1_to_l2_lat: int
    l2_to_l1_lat: int
    l2_runtime_agg: int


class Worked(TypedDict):
    remaining: dict[str, int]
    overflows: list[str]
    counted: NotRequired[list[int]]


class WorkloadDescription(TypedDict):
    host_user: NotRequired[dict[str, float] | None]
    host_kernel: NotRequired[dict[str, float] | None]
    guest_user: NotRequired[dict[str, float] | None]
    guest_kernel: NotRequired[dict[str, float] | None]

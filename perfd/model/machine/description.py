"""What a user writes to describe a machine."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from perfd.model.hardware.cpu import UNKNOWN, Scope
from perfd.model.hardware.cpulist import CPUS_MAX
from perfd.model.hardware.sysfs import NAME_LENGTH_MAX, ContextKind, ReadFrom
from perfd.model.pmus.catalogue import Module

PMUS_MAX = 64
CAPTURED_PMUS_MAX = 2048
CAPTURED_ENTRIES_MAX = 50_000
INT64_MAX = 2**63 - 1

Name = Annotated[str, Meta(min_length=1, max_length=NAME_LENGTH_MAX)]
Natural = Annotated[int, Meta(ge=0, le=INT64_MAX)]
_Position = Annotated[int, Meta(ge=UNKNOWN, le=INT64_MAX)]
_CpuList = str | int
_Count = Annotated[int, Meta(ge=1, le=CPUS_MAX)]


def doc(description: str) -> Meta:
    return Meta(description=description)


class Strict(Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class PmuDescription(Strict):
    """A simple PMU: any event fits any counter, and counts at a fixed rate."""

    name: Annotated[Name, doc("The `hw` of `hw/a/`.")]
    events: Annotated[dict[Name, Natural], doc("Name → occurrences per nanosecond.")]
    context: Annotated[ContextKind, doc("`task_ctx_nr`; `none` has no per-task events.")] = (
        "hardware"
    )
    counters: Annotated[Natural | None, doc("How many fit on one CPU; no limit if absent.")] = None
    read: Annotated[ReadFrom, doc("Who may read an active event without a cross-call.")] = "cpu"
    scope: Annotated[Scope | None, doc("`pmu->scope`, instead of `read`.")] = None
    readable_on_cpus: Annotated[_CpuList | None, doc("Others that may read without one.")] = None
    cpumask: Annotated[
        _CpuList | None, doc("For a shared counter: each event moves to the nearest of these.")
    ] = None


_Files = Annotated[
    dict[Name, Annotated[str, Meta(min_length=1, max_length=1024)]], Meta(max_length=8192)
]


class CapturedPmu(Strict):
    """A PMU's folder in /sys/bus/event_source/devices. The processor gives what is left out."""

    name: Annotated[Name, doc("The folder's name.")]
    type: Annotated[
        Annotated[int, Meta(ge=0, le=2**31 - 1)] | None, doc("For `perf_event_attr.type`.")
    ] = None
    cpus: Annotated[_CpuList | None, doc("Where it exists, if not on every CPU.")] = None
    cpumask: Annotated[_CpuList | None, doc("Where the events of a shared one live.")] = None
    mux_interval_ms: Annotated[
        Annotated[int, Meta(ge=1, le=2**31 - 1)] | None, doc("By default, one tick.")
    ] = None
    formats: Annotated[_Files, doc("The files in `format/`: `umask` → `config:8-15`.")] = {}
    events: Annotated[_Files, doc("The files in `events/`: `slots` → `event=0,umask=4`.")] = {}


_Rates = Annotated[dict[Name, Annotated[float, Meta(ge=0, le=1000)]], Meta(max_length=256)]


class WorkloadDescription(Strict):
    """Event name → occurrences per nanosecond that the task runs, in each of four modes."""

    host_user: Annotated[_Rates | None, doc("In the host, in user mode.")] = None
    host_kernel: Annotated[_Rates | None, doc("In the host, in the kernel.")] = None
    guest_user: Annotated[_Rates | None, doc("In its guest, in user mode.")] = None
    guest_kernel: Annotated[_Rates | None, doc("In its guest, in the kernel.")] = None


class Running(Strict):
    """Tasks that run from the start, one on each of some CPUs."""

    name: Annotated[Name, doc("Each task is called this, followed by its CPU's number.")]
    cpus: Annotated[str | int, doc("A CPU list, such as `2-31` or `all`.")]
    guest: Annotated[bool, doc("They are vCPUs, in guest mode.")] = False
    workload: Annotated[WorkloadDescription | None, doc("By default, a typical one.")] = None


class CorePmuDescription(Strict):
    """The shape of a core PMU, where it is not the processor's own."""

    version: Annotated[
        Annotated[int, Meta(ge=1, le=6)] | None, doc("Intel's. 1 has no global or fixed MSRs.")
    ] = None
    general: Annotated[
        Annotated[int, Meta(ge=1, le=16)] | None,
        doc("General counters: if core-only, 4 on Intel, 2 on version 1, and 6 on AMD."),
    ] = None
    fixed: Annotated[
        Annotated[int, Meta(ge=0, le=7)] | None,
        doc("Fixed counters, from Intel version 2: if core-only, 3."),
    ] = None
    fewest: Annotated[
        Annotated[int, Meta(ge=1, le=16)] | None,
        doc("If the number of general counters is only assumed, the fewest that there may be."),
    ] = None
    extra_registers: Annotated[
        bool | None, doc("Whether Intel's off-core and front-end MSRs are there. Not in a guest.")
    ] = None


Form = Literal["absent", "as_posted", "corrected"]
Changes = Annotated[dict[Name, Form], Meta(max_length=64)]


class Kernel(Strict):
    """Settings of the kernel. A machine with none, and with no `processor`, is core-only."""

    hz: Annotated[
        Annotated[int, Meta(ge=1, le=1000)] | None, doc("`CONFIG_HZ`; by default 250.")
    ] = None
    nmi_watchdog: Annotated[
        bool | None, doc("It takes a counter on each CPU. By default on, but in a guest.")
    ] = None
    nohz_full: Annotated[_CpuList | None, doc("CPUs with no tick or watchdog, or `none`.")] = None
    max_sample_rate: Annotated[
        Annotated[int, Meta(ge=1, le=2**31 - 1)] | None,
        doc("Samples a second for each event; by default 100,000."),
    ] = None
    changes: Annotated[Changes | None, doc("Name → form; see `perfd list changes`.")] = None
    isolcpus: Annotated[_CpuList | None, doc("CPUs outside a program's first affinity.")] = None


class CpuDescription(Strict):
    """One CPU of an irregular machine."""

    cpu: Annotated[
        int, Meta(ge=0, lt=CPUS_MAX), doc("Its number. Any that is left out is offline.")
    ]
    package: Annotated[
        _Position, doc("Its package; −1 if unknown, as only an offline CPU's can be.")
    ]
    core: Annotated[_Position, doc("Its core; unique at least within the package.")]
    online: Annotated[bool, doc("Whether it is plugged in.")] = True
    die: Annotated[_Position, doc("Its die within the package.")] = 0
    cluster: Annotated[_Position | None, doc("By default each core is a cluster.")] = None
    efficient: Annotated[bool, doc("On a hybrid processor, the smaller kind of core.")] = False


_Nanoseconds = Annotated[int, Meta(ge=0, le=10**9)]
_Source = Annotated[
    str, Meta(min_length=1, max_length=1024), doc("Where it is from, or `assumed`.")
]


class Cost(Strict):
    """One estimated time."""

    ns: Annotated[_Nanoseconds, doc("Nanoseconds.")]
    source: _Source


class IdleStateDescription(Strict):
    """An idle state."""

    name: Annotated[Name, doc("Such as `C6`.")]
    exit_ns: Annotated[_Nanoseconds, doc("How long leaving it takes.")]
    residency_ns: Annotated[_Nanoseconds, doc("How long a CPU must have slept to be in it.")]
    source: _Source


class Profile(Strict):
    """Estimated costs. No figure here can change a count."""

    version: Annotated[Literal[1], doc("The profile's format.")] = 1
    name: Annotated[Name, doc("For reports.")] = "custom"
    base: Annotated[Name | None, doc("The built-in profile that fills in the rest.")] = None
    idle_states: Annotated[
        Annotated[list[IdleStateDescription], Meta(max_length=32)] | None, doc("In any order.")
    ] = None
    call: Annotated[Cost | None, doc("A system call that stays on its CPU.")] = None
    round_trip: Annotated[Cost | None, doc("A caller's wait for a busy CPU in its package.")] = None
    cross_package: Annotated[Cost | None, doc("The extra wait for another package.")] = None
    interrupt: Annotated[Cost | None, doc("What one interrupt takes from its CPU.")] = None
    guest_exit: Annotated[Cost | None, doc("A VM exit, and the entry after it.")] = None
    migration: Annotated[Cost | None, doc("Moving a running thread to another CPU.")] = None
    thread_wakeup: Annotated[Cost | None, doc("Waking a thread, and switching to it.")] = None
    run_queue: Annotated[
        Cost | None, doc("On a real machine, a visitor's wait behind a busy CPU's task.")
    ] = None
    revisit: Annotated[
        Cost | None, doc("Its extra wait if that task has not had its slice since the last visit.")
    ] = None
    open: Annotated[Cost | None, doc("Opening an event, besides `call` and any wait.")] = None
    close: Annotated[Cost | None, doc("Closing one, likewise.")] = None
    local_call: Annotated[Cost | None, doc("A `_local` call, which is no system call.")] = None
    msr_list: Annotated[Cost | None, doc("Working out one MSR of VM entry's list.")] = None
    msr_switch: Annotated[Cost | None, doc("Switching one MSR at an entry, and back.")] = None
    msr_trap: Annotated[Cost | None, doc("Decoding a guest's trapped MSR access.")] = None
    event_switch: Annotated[
        Cost | None, doc("Taking a host event off for a mediated guest, and putting it back.")
    ] = None


class Description(Strict):
    """A machine. With no layout at all it has 2 packages × 2 cores × 2 threads."""

    version: Annotated[Literal[1], doc("The description's format.")] = 1
    preset: Annotated[Name | None, doc("A machine to start from; see `perfd list presets`.")] = None
    packages: Annotated[_Count | None, doc("1 if only `cores` or `threads` is given.")] = None
    cores: Annotated[_Count | None, doc("Per package.")] = None
    threads: Annotated[_Count | None, doc("Per core.")] = None
    cpus: Annotated[
        Annotated[list[CpuDescription], Meta(max_length=CPUS_MAX)] | None,
        doc("Each CPU by itself, instead of those three."),
    ] = None
    pmus: Annotated[
        Annotated[list[PmuDescription], Meta(max_length=PMUS_MAX)] | None,
        doc("With neither this nor `drivers`: `hw`, `sw`, `unc`, `pkg` and `any`."),
    ] = None
    drivers: Annotated[list[Module] | None, doc("The built-in drivers to load.")] = None
    platform: Annotated[
        Literal["intel", "amd", "powervm", "power-kvm-guest", "powernv"] | None,
        doc("Decides which drivers load, and in what form. By default `intel`."),
    ] = None
    core_pmu: Annotated[CorePmuDescription | None, doc("For the `cpu` driver on x86 or Arm.")] = (
        None
    )
    virtualization: Annotated[bool | None, doc("False turns VMX or SVM off.")] = None
    running: Annotated[
        Annotated[list[Running], Meta(max_length=64)] | None, doc("By default every CPU is idle.")
    ] = None
    idle: Annotated[
        Literal["halting", "polling"] | None,
        doc("A `polling` idle CPU wakes for a call without an IPI. By default `halting`."),
    ] = None
    costs: Annotated[Name | Profile | None, doc("A cost profile, or a built-in one's name.")] = None
    read_anywhere: Annotated[
        list[Name] | None, doc("Shared PMUs to give `READ_ANY_CPU`, to see what that would save.")
    ] = None
    clock: Annotated[
        Literal["manual", "real"],
        doc("`manual` moves only on `clock.advance`; `real` follows the daemon's wall clock."),
    ] = "manual"
    processor: Annotated[
        Name | None, doc("Instead of `platform`: a real one; see `perfd list processors`.")
    ] = None
    kernel: Annotated[Kernel | None, doc("Each key overrides the preset's.")] = None
    dies: Annotated[_Count | None, doc("Per package.")] = None
    cores_per_cluster: Annotated[_Count | None, doc("By default 1.")] = None
    efficient_cores: Annotated[
        Annotated[int, Meta(ge=0, le=CPUS_MAX)] | None,
        doc("Per package of a hybrid processor, besides `cores`. Each has one thread."),
    ] = None
    captured: Annotated[
        Annotated[list[CapturedPmu], Meta(max_length=CAPTURED_PMUS_MAX)] | None,
        doc("The PMUs that the machine really has, instead of all of its processor's."),
    ] = None
    changes: Annotated[
        Changes | None, doc("Overrides `kernel.changes`, and gives a core-only machine no kernel.")
    ] = None
    plugins: Annotated[
        Annotated[list[Name], Meta(max_length=PMUS_MAX)] | None,
        doc("Installed drivers to add to the rest; see `perfd list plugins`."),
    ] = None
    msr_list: Annotated[
        Literal["at_entry", "ahead"] | None,
        doc("When VM entry's list of MSRs is worked out. By default `at_entry`, as in Linux."),
    ] = None


LAYOUT_KEYS = ("packages", "cores", "threads", "dies", "cores_per_cluster", "efficient_cores")


_RATES = {"a": 1, "b": 2, "c": 5}
DEFAULT_PMUS = [
    PmuDescription("hw", _RATES, "hardware", counters=4),
    PmuDescription("sw", _RATES, "software"),
    PmuDescription("unc", _RATES, "none", counters=4),
    PmuDescription("pkg", _RATES, "none", counters=4, read="package"),
    PmuDescription("any", _RATES, "none", counters=4, read="any"),
]


def declared_pmus(description: Description) -> list[PmuDescription]:
    """The PMUs that a description declares, or the default ones. Fill its preset in first."""
    sources = (description.pmus, description.drivers, description.processor, description.captured)
    return DEFAULT_PMUS if all(each is None for each in sources) else description.pmus or []

"""Views of the ledger."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Annotated

from msgspec import Struct

from perfd.api.request import Request
from perfd.api.table import Done, NoArguments, method
from perfd.model.core.catch_up import look_at_everything
from perfd.model.core.operation import MAY_PAUSE, Steps
from perfd.model.core.system import System
from perfd.model.hardware.ledger import ESTIMATES, FIGURES, Tally
from perfd.model.machine.description import INT64_MAX, doc


class Counts(Struct, gc=False):
    """Each is counted at the CPU that is, or would have been, disturbed."""

    xcalls: Annotated[int, doc("Functions that another CPU queued for it.")]
    ipis: Annotated[int, doc("Interrupts for them: none if the queue was not empty, or it polled.")]
    wakeups: Annotated[int, doc("Times that such a call pulled it out of idle.")]
    avoided: Annotated[int, doc("Cross-calls that a read capability or scope spared it.")]
    locks: Annotated[int, doc("Holds of a context's mutex, counted at the caller.")]


class Figures(Counts):
    """All that the ledger counts."""

    timers: Annotated[int, doc("Interrupts of a timer: rotation's, a driver's or a visitor's.")]
    overflows: Annotated[int, doc("Overflow interrupts.")]
    exits: Annotated[int, doc("VM exits forced by these interrupts, a visitor or its own calls.")]
    migrations: Annotated[int, doc("Visiting threads that moved onto it.")]
    thread_wakeups: Annotated[int, doc("Visiting threads that woke on it.")]
    disturbances: Annotated[int, doc("Times that any of these interrupted or woke it.")]
    ticks: Annotated[
        int, doc("Scheduler ticks that perf or a visitor forced on a `nohz_full` CPU.")
    ]
    irq_works: Annotated[int, doc("Interrupts that it sent itself: `IWI` in /proc/interrupts.")]
    local_calls: Annotated[int, doc("Event functions that ran on the caller's own CPU.")]
    opens: Annotated[int, doc("Events opened, counted at the caller.")]
    vm_entries: Annotated[int, doc("Entries by `vcpu.enter`, and after each of `exits`.")]
    switched_msrs: Annotated[int, doc("MSRs that those entries switched.")]
    msr_lists: Annotated[int, doc("Times that their list of MSRs was worked out.")]
    msr_traps: Annotated[int, doc("A guest's MSR accesses that trapped. They are not `exits`.")]
    stale_reads: Annotated[int, doc("Counts of its events that a kernel change gave out of date.")]
    stale_ns: Annotated[int, doc("The sum of their ages.")]
    late_calls: Annotated[int, doc("Switches and new periods that returned before taking effect.")]


class Estimates(Struct, gc=False):
    """Times from the cost profile, in nanoseconds."""

    taken_ns: Annotated[int, doc("Spent on its disturbances, leaving idle or a guest included.")]
    calling_ns: Annotated[int, doc("Spent in calls that were made from it, waiting included.")]


class Entry(Struct, gc=False):
    """What one cause did to one CPU."""

    cpu: Annotated[int, doc("The CPU.")]
    cause: Annotated[str, doc("A method's name, or another cause, such as `rotation`.")]
    figures: Annotated[Figures, doc("The exact counts.")]
    estimates: Annotated[Estimates, doc("The estimated times.")]


class Stats(Struct):
    cpus: Annotated[list[Counts], doc("By CPU number.")]
    total: Annotated[Counts, doc("Summed over the CPUs.")]


class LedgerView(Struct):
    entries: Annotated[list[Entry], doc("By CPU, then by cause. Untouched CPUs have none.")]
    total: Annotated[Figures, doc("Summed over the entries.")]
    estimates: Annotated[Estimates, doc("Summed over the entries.")]
    now: Annotated[int, doc("The machine's clock, in nanoseconds.")]


_counts_of = attrgetter(*Counts.__struct_fields__)
_figures_of = attrgetter(*FIGURES)


def _summed(rows: Sequence[tuple[int, ...]], width: int) -> list[int]:
    return [min(sum(column), INT64_MAX) for column in zip(*rows, strict=True)] or [0] * width


def _tallies_by_cpu(system: System) -> Steps[dict[int, dict[str, Tally]]]:
    yield from look_at_everything(system)
    by_cpu: defaultdict[int, dict[str, Tally]] = defaultdict(dict)
    for number, cause, tally in system.ledger.entries():
        by_cpu[number][cause] = tally
        yield MAY_PAUSE
    return by_cpu


@method("stats.get")
def get_stats(request: Request, args: NoArguments) -> Steps[Stats]:
    """The cross-calls that each CPU took and was spared."""
    system = request.machine.system
    width = len(Counts.__struct_fields__)
    cpus = [Counts(*_summed([], width))] * len(system.cpus)
    for number, tallies in (yield from _tallies_by_cpu(system)).items():
        cpus[number] = Counts(*_summed([_counts_of(each) for each in tallies.values()], width))
        yield MAY_PAUSE
    return Stats(cpus, Counts(*_summed([_counts_of(each) for each in cpus], width)))


@method("stats.ledger")
def get_ledger(request: Request, args: NoArguments) -> Steps[LedgerView]:
    """Every kind of disturbance, for each CPU and each cause."""
    system = request.machine.system
    by_cpu = yield from _tallies_by_cpu(system)
    entries, figures, estimates = [], [], []
    for cpu in sorted(by_cpu):
        for cause, tally in sorted(by_cpu[cpu].items()):
            figures.append(_figures_of(tally))
            estimates.append((min(tally.taken_ns, INT64_MAX), min(tally.calling_ns, INT64_MAX)))
            entries.append(Entry(cpu, cause, Figures(*figures[-1]), Estimates(*estimates[-1])))
        yield MAY_PAUSE
    return LedgerView(
        entries,
        Figures(*_summed(figures, len(FIGURES))),
        Estimates(*_summed(estimates, len(ESTIMATES))),
        system.clock.now,
    )


@method("stats.reset")
def reset_stats(request: Request, args: NoArguments) -> Steps[Done]:
    """Empty the ledger, so that what follows is counted apart from its set-up."""
    yield from look_at_everything(request.machine.system)
    request.machine.system.ledger.reset()
    return Done()

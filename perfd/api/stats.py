"""Views of the ledger."""

from operator import attrgetter, itemgetter
from typing import Annotated

from msgspec import Struct

from perfd.api.request import Request
from perfd.api.table import Done, NoArguments, method
from perfd.hardware.ledger import ESTIMATES, FIGURES
from perfd.machine.description import INT64_MAX, doc


class Counts(Struct, gc=False):
    """Each is counted at the CPU that is, or would have been, disturbed."""

    xcalls: Annotated[int, doc("Functions that another CPU queued for it.")]
    ipis: Annotated[int, doc("Interrupts for them: none if the queue was not empty, or it polled.")]
    wakeups: Annotated[int, doc("Times that such a call pulled it out of idle.")]
    avoided: Annotated[int, doc("Cross-calls that a read capability or scope spared it.")]
    locks: Annotated[int, doc("Holds of a context's mutex, counted at the caller.")]


class Figures(Counts):
    """All that the ledger counts."""

    timers: Annotated[int, doc("Interrupts of the multiplexing timer.")]
    overflows: Annotated[int, doc("Overflow interrupts.")]
    exits: Annotated[int, doc("VM exits that any of these interrupts, or a visitor, forced.")]
    migrations: Annotated[int, doc("Visiting threads that moved onto it.")]
    thread_wakeups: Annotated[int, doc("Visiting threads that woke on it.")]
    disturbances: Annotated[int, doc("Times that any of these interrupted or woke it.")]


class Estimates(Struct, gc=False):
    """Times from the cost profile, in nanoseconds."""

    taken_ns: Annotated[int, doc("Spent on its disturbances, leaving idle or a guest included.")]
    calling_ns: Annotated[int, doc("Spent in calls that were made from it, waiting included.")]


class Entry(Struct):
    """What one cause did to one CPU."""

    cpu: Annotated[int, doc("The CPU.")]
    cause: Annotated[str, doc("A method's name, `rotation`, `overflow` or `disconnect`.")]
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
_estimates_of = attrgetter(*ESTIMATES)


def _summed(rows: list[tuple[int, ...]], width: int) -> list[int]:
    return [min(sum(column), INT64_MAX) for column in zip(*rows, strict=True)] or [0] * width


@method("stats.get")
def get_stats(request: Request, args: NoArguments) -> Stats:
    """The cross-calls that each CPU took and was spared."""
    system = request.machine.system
    by_cpu: list[list[tuple[int, ...]]] = [[] for _ in system.cpus]
    for number, _, tally in system.ledger.entries():
        by_cpu[number].append(_counts_of(tally))
    width = len(Counts.__struct_fields__)
    cpus = [Counts(*_summed(rows, width)) for rows in by_cpu]
    return Stats(cpus, Counts(*_summed([_counts_of(each) for each in cpus], width)))


@method("stats.ledger")
def get_ledger(request: Request, args: NoArguments) -> LedgerView:
    """Every kind of disturbance, for each CPU and each cause."""
    system = request.machine.system
    entries = []
    for cpu, cause, tally in sorted(system.ledger.entries(), key=itemgetter(0, 1)):
        estimates = Estimates(min(tally.taken_ns, INT64_MAX), min(tally.calling_ns, INT64_MAX))
        entries.append(Entry(cpu, cause, Figures(*_figures_of(tally)), estimates))
    return LedgerView(
        entries,
        Figures(*_summed([_figures_of(each.figures) for each in entries], len(FIGURES))),
        Estimates(*_summed([_estimates_of(each.estimates) for each in entries], len(ESTIMATES))),
        system.clock.now,
    )


@method("stats.reset")
def reset_stats(request: Request, args: NoArguments) -> Done:
    """Empty the ledger, so that what follows is counted apart from its set-up."""
    request.machine.system.ledger.reset()
    return Done()

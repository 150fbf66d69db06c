"""Views of the ledger."""

from operator import attrgetter
from typing import Annotated

from msgspec import Struct

from perfd.api.request import Request
from perfd.api.table import Done, NoArguments, method
from perfd.hardware.ledger import FIGURES
from perfd.machine.description import doc


class Counts(Struct, gc=False):
    """Each is counted at the CPU that is, or would have been, disturbed."""

    xcalls: Annotated[int, doc("Functions that another CPU queued for it.")]
    ipis: Annotated[int, doc("Interrupts for them: none if the queue was not empty.")]
    wakeups: Annotated[int, doc("Times that such a call pulled it out of idle.")]
    avoided: Annotated[int, doc("Cross-calls that a read capability or scope spared it.")]
    locks: Annotated[int, doc("Holds of a context's mutex, counted at the caller.")]


class Figures(Counts):
    """All that the ledger counts."""

    timers: Annotated[int, doc("Interrupts of the multiplexing timer.")]
    overflows: Annotated[int, doc("Overflow interrupts.")]
    exits: Annotated[int, doc("VM exits that any of these interrupts forced.")]


class Entry(Struct):
    """What one cause did to one CPU."""

    cpu: Annotated[int, doc("The CPU.")]
    cause: Annotated[str, doc("A method's name, `rotation`, `overflow` or `disconnect`.")]
    figures: Annotated[Figures, doc("The counts.")]


class Stats(Struct):
    cpus: Annotated[list[Counts], doc("By CPU number.")]
    total: Annotated[Counts, doc("Summed over the CPUs.")]


class LedgerView(Struct):
    entries: Annotated[list[Entry], doc("By CPU, then by cause. Untouched CPUs have none.")]
    total: Annotated[Figures, doc("Summed over the entries.")]
    now: Annotated[int, doc("The machine's clock, in nanoseconds.")]


_counts_of = attrgetter(*Counts.__struct_fields__)
_figures_of = attrgetter(*FIGURES)


def _summed(rows: list[tuple[int, ...]], width: int) -> list[int]:
    return [sum(column) for column in zip(*rows, strict=True)] or [0] * width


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
    rows = sorted((cpu, cause, _figures_of(tally)) for cpu, cause, tally in system.ledger.entries())
    return LedgerView(
        [Entry(cpu, cause, Figures(*figures)) for cpu, cause, figures in rows],
        Figures(*_summed([figures for _, _, figures in rows], len(FIGURES))),
        system.clock.now,
    )


@method("stats.reset")
def reset_stats(request: Request, args: NoArguments) -> Done:
    """Empty the ledger, so that what follows is counted apart from its set-up."""
    request.machine.system.ledger.reset()
    return Done()

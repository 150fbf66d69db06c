"""The ledger as tables: who was disturbed, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, cast

from perfd.cost.causes import cause_name
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.hardware.ledger import OWN_WORK
from perfd.report.document import Block, Table, Text
from perfd_client.shapes import Figures, LedgerView

ALWAYS_SHOWN = ("xcalls", "ipis", "wakeups", "avoided", "locks")
_FIGURE_NAMES = {
    "xcalls": "cross-calls",
    "ipis": "IPIs",
    "wakeups": "idle wakeups",
    "avoided": "calls avoided",
    "locks": "mutex holds",
    "exits": "VM exits",
    "migrations": "thread moves",
    "thread_wakeups": "thread wakeups",
    "ticks": "forced ticks",
    "irq_works": "IRQ works",
    "local_calls": "local calls",
    "vm_entries": "VM entries",
    "switched_msrs": "MSRs switched",
    "msr_lists": "MSR lists",
    "msr_traps": "MSR traps",
    "stale_reads": "stale reads",
    "stale_ns": "their ages, ns",
    "late_calls": "late calls",
}
# Past this many CPUs, those with equal figures share a row.
_ROWS_UNFOLDED_MAX = 16


def as_counts(figures: Mapping[str, object]) -> Mapping[str, int]:
    return cast(Mapping[str, int], figures)


def summed(ledger: LedgerView, by: Literal["cpu", "cause"]) -> defaultdict[Any, Counter[str]]:
    """Every figure and estimate, for each CPU or each cause."""
    sums: defaultdict[Any, Counter[str]] = defaultdict(Counter)
    for entry in ledger["entries"]:
        sums[entry[by]].update({**as_counts(entry["figures"]), **as_counts(entry["estimates"])})
    return sums


def figure_name(figure: str) -> str:
    return _FIGURE_NAMES.get(figure, figure)


def disturbances(ledger: LedgerView, by: Literal["cpu", "cause"]) -> Counter[Any]:
    """Count the disturbances of each CPU or cause that had any, the watchdog's included."""
    return +Counter({key: sums["disturbances"] for key, sums in summed(ledger, by).items()})


def columns_for(totals: Sequence[Figures], *, own_work: bool = False) -> list[str]:
    """The five fixed figures, and any other kind of disturbance, or of own work, that there was."""
    apart = ("disturbances", *(() if own_work else OWN_WORK))
    return [
        name
        for name in (totals[0] if totals else ())
        if name in ALWAYS_SHOWN
        or (name not in apart and any(as_counts(total)[name] for total in totals))
    ]


def per_cpu(title: str, ledger: LedgerView, cpu_count: int) -> Iterator[Block]:
    columns, sums = columns_for([ledger["total"]]), summed(ledger, "cpu")
    causes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for entry in ledger["entries"]:
        causes[entry["cpu"]][entry["cause"]] += entry["figures"]["disturbances"]

    alike: dict[tuple[object, ...], list[int]] = {}
    for cpu in range(cpu_count):
        why = ", ".join(f"{cause_name(c)} ×{n:,}" for c, n in (+causes[cpu]).most_common())
        apart = cpu if cpu_count <= _ROWS_UNFOLDED_MAX else None
        alike.setdefault((apart, *(sums[cpu][name] for name in columns), why), []).append(cpu)
    rows = [
        (format_cpu_list(cpus).replace(",", ", ") + (" each" if len(cpus) > 1 else ""), *row[1:])
        for row, cpus in alike.items()
    ]
    counts = as_counts(ledger["total"])
    total = ("total", *(counts[name] for name in columns), "")
    yield Table(title, ["cpu", *map(figure_name, columns), "disturbed by"], [*rows, total])
    if own := [f"{figure_name(name)} {counts[name]:,}" for name in OWN_WORK if counts.get(name)]:
        yield Text(f"The CPUs' own work: {', '.join(own)}.")

"""What one workload cost in one setting. The gate and the diff read nothing else."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from perfd.model.hardware.clock import format_duration
from perfd.model.hardware.ledger import GIVEN_UP
from perfd.notes import Note
from perfd_client.shapes import LedgerView

#: CPU → cause → disturbances a second.
Rates = Mapping[int, Mapping[str, float]]

# Rotation's phase moves the share a little even between runs that open the same events.
_SHARE_TOLERANCE = 0.01
# Beyond these, 0.1 and 0.2 would be over a budget of 0.3.
_DIGITS = 9


class Collected(NamedTuple):
    """What a workload gets for its cost. The greatest is the fullest. None is not known."""

    #: The (event, CPU, cgroup) counters that it gets values for.
    counters: float | None = None
    #: The mean share of their enabled time that they spend on a counter.
    counted_share: float | None = None
    #: The values that it reads and the samples that it takes, in a second.
    values_per_second: float | None = None
    #: The events that never got a counter.
    never_counted: tuple[str, ...] = ()

    def lacks(self, other: "Collected", tolerance: float = 0) -> str | None:
        """How it collects less than the other, if it does. Rates may differ by a share."""
        if starved := sorted({*self.never_counted} - {*other.never_counted}):
            return f"{', '.join(starved)} never got a counter"
        for own, theirs, margin, words in (
            (self.counters, other.counters, 0, "{:,.0f} of {:,.0f} counters"),
            (
                self.counted_share,
                other.counted_share,
                _SHARE_TOLERANCE,
                "its events count {:.0%} of the time, against {:.0%}",
            ),
            (
                self.values_per_second,
                other.values_per_second,
                (other.values_per_second or 0) * (tolerance + 10**-_DIGITS),
                "it gets {:,.4g} values a second, against {:,.4g}",
            ),
        ):
            if own is not None and theirs is not None and own < theirs - margin:
                return words.format(own, theirs)
        return None


@dataclass(frozen=True)
class Result:
    """Each ledger's `now` is its length. One that a workload does not have is None."""

    #: Of the program, policy, scenario or guest.
    name: str
    notes: Sequence[Note] = ()
    whole: LedgerView | None = None
    start_up: LedgerView | None = None
    steady: LedgerView | None = None
    shutdown: LedgerView | None = None
    #: Of the steady state. They leave the watchdog out, and count what is too rare for its ledger.
    rates: Rates = field(default_factory=dict)
    #: The most that each watched CPU took in any one second of the whole run.
    worst_second: Mapping[int, int] = field(default_factory=dict)
    #: For each CPU that samples an event whose rate is a guess: the most samples a second.
    samples_max: Mapping[int, float] = field(default_factory=dict)
    collected: Collected = field(default_factory=Collected)
    #: Its events' PMUs and their contexts, and `target` if it counts another program's task.
    uses: Collection[str] = ()
    #: What else may differ between two runs, by its name in words.
    facts: Mapping[str, float | str] = field(default_factory=dict)
    #: If perfd held it up: the least and the most to multiply the rates of its calls by.
    pace: tuple[float, float] = (1, 1)
    #: Of a saved result: the rates with each open assumption at its costly extreme.
    harshest_rates: Rates | None = None

    def __post_init__(self) -> None:
        """Whatever made it, what its ledger shows was given up is among its notes."""
        ledger = self.whole or self.steady
        if ledger is not None and not any(note.code == "stale" for note in self.notes):
            object.__setattr__(self, "notes", [*self.notes, *given_up(ledger)])

    def rate(self, cpu: int) -> float:
        return round(sum(self.rates.get(cpu, {}).values()), _DIGITS)

    def load(self, watched: Iterable[int]) -> "Load":
        total = round(sum(map(self.rate, self.rates)), _DIGITS)
        return Load(float(total), float(max(map(self.rate, watched), default=0)))

    def by_cause(self, cpus: Iterable[int]) -> dict[str, float]:
        """Summed over these CPUs, greatest first."""
        sums: defaultdict[str, float] = defaultdict(float)
        for cpu in cpus:
            for cause, rate in self.rates.get(cpu, {}).items():
                sums[cause] += rate
        return dict(sorted(sums.items(), key=lambda pair: -pair[1]))


class Load(NamedTuple):
    """A steady state's disturbances."""

    per_second: float
    #: Of the watched CPUs.
    worst_cpu_per_second: float


def given_up(ledger: LedgerView) -> Iterator[Note]:
    """An earlier release's ledger lacks these figures."""
    rows = [cast(Mapping[str, int], entry["figures"]) for entry in ledger["entries"]]
    reads, ns, late = (round(sum(row.get(key, 0) for row in rows)) for key in GIVEN_UP)
    if reads:
        age = format_duration(int(float(f"{ns / reads:.3g}")))
        yield Note("stale", f"Stale counts were read: {reads:,}, on average {age} old.")
    if late:
        said = "Enables, disables or new periods returned before they took effect, if they ever did"
        yield Note("stale", f"{said}: {late:,}.")


def own_counts(ledger: LedgerView) -> dict[tuple[int, str], int]:
    """(CPU, cause) → disturbances. The watchdog's come with or without a workload."""
    return {
        (entry["cpu"], entry["cause"]): count
        for entry in ledger["entries"]
        if (count := entry["figures"]["disturbances"]) and is_own(entry["cause"])
    }


def is_own(cause: str) -> bool:
    return cause != "watchdog"


def by_cpu(ledger: LedgerView) -> Counter[int]:
    counts: Counter[int] = Counter()
    for (cpu, _), count in own_counts(ledger).items():
        counts[cpu] += count
    return counts


def by_cause(ledger: LedgerView) -> Counter[str]:
    counts: Counter[str] = Counter()
    for (_, cause), count in own_counts(ledger).items():
        counts[cause] += count
    return counts


def most_on_one(ledger: LedgerView, cpus: Iterable[int]) -> int:
    return max(map(by_cpu(ledger).__getitem__, cpus), default=0)


def as_rates(per_second: Mapping[tuple[int, str], float]) -> Rates:
    rates: defaultdict[int, dict[str, float]] = defaultdict(dict)
    for (cpu, cause), rate in per_second.items():
        rates[cpu][cause] = rate
    return dict(rates)

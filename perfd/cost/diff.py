"""Whether a second run is worse than a first. One that collects less is never better."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from perfd.cost.result import Collected, Result, by_cause, is_own
from perfd.errors import BadInput, quoted
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.cpulist import CPUS_MAX, format_cpu_list, parse_cpu_list
from perfd.notes import CODES, Note, stopping, texts

Finding = Literal["worse", "unknown", "better", "same"]
Basis = Literal["steady", "rate", "total"]
Kind = Literal["replay or exec", "compare", "run", "vpmu"]
#: (CPU, cause) → one figure.
Counts = Mapping[tuple[int, str], float]

#: The name of a program's one result, and those of facts that are judged.
PROGRAM, FAILED_STEPS, READINGS = "the program", "failed steps", "counter readings a second"
_READS = ("event.read", "event.read_group", "event.read_local", "cpu.read_msr", "cpu.read_file")
_GRAVEST_FIRST: tuple[Finding, ...] = ("worse", "unknown", "better", "same")
_TIMED = {"replay or exec", "compare"}
_STEADY_ENOUGH_NS = 2 * SECOND
#: Runs whose lengths are closer than this share are compared by their totals.
_SAME_LENGTH = 0.02
#: However wide the tolerance is, a better run gets no fewer values than this share allows.
_NOISE = 0.05
_ROUNDING = 1e-9
#: A machine's description, or another option, can set these too.
_OPTIONS_IN_WORDS = {"idle": "the idle CPUs", "guest": "the CPUs in a guest", "costs": "the costs"}


@dataclass(frozen=True)
class Side:
    """What one command gave: a result for each program, policy, scenario or guest."""

    kind: Kind
    results: Sequence[Result]
    isolated: Sequence[int] = ()
    machine: str | None = None
    cpu_count: int | None = None
    #: What else was on the machine, by the name of the option that says so.
    options: Mapping[str, str | None] = field(default_factory=dict)
    #: The policy that the agent itself uses. With none, each result is judged.
    own: str | None = None
    accept: Collection[str] = ()

    @property
    def named(self) -> dict[str, Result]:
        named: dict[str, Result] = {}
        for each in self.results:
            named[f"{each.name} ({len(named) + 1})" if each.name in named else each.name] = each
        return named


class Shift(NamedTuple):
    before: float
    after: float

    def direction(self, tolerance: float = 0) -> int:
        """1 for a rise by more than this share, -1 for such a fall, or else 0."""
        margin = self.before * (tolerance + _ROUNDING)
        return (self.after > self.before + margin) - (self.after < self.before - margin)


class Pair(NamedTuple):
    """One result, before and after."""

    name: str
    verdict: Finding
    #: A second of the steady state, a second of the whole run, or all of it.
    basis: Basis
    #: On the CPUs that are judged, without the watchdog's.
    disturbances: Shift
    #: The CPU that makes it worse, if the sum does not.
    worse_cpu: tuple[int, Shift] | None
    #: Why it cannot pass even if it is no worse: what no user can waive, and what one can or did.
    obstacles: list[str]
    doubts: list[Note]
    accepted: list[Note]
    figures: Mapping[str, tuple[Counts, Counts]]
    #: Only those that differ.
    facts: dict[str, tuple[object, object]]
    #: The whole run's figures, where those above are only of its steady state.
    whole: Mapping[str, tuple[Counts, Counts]] = {}


class Difference(NamedTuple):
    #: The CPUs that are judged. With none, all are.
    isolated: Sequence[int]
    tolerance: float
    #: Those that decide the verdict, and the policies that the agent does not use.
    pairs: Sequence[Pair] = ()
    others: Sequence[Pair] = ()
    #: What leaves the verdict open, whatever the pairs show.
    obstacles: Sequence[str] = ()
    #: How the runs are unlike, and what each warned of.
    unlike: Sequence[str] = ()
    caveats: Sequence[str] = ()

    @property
    def verdict(self) -> Finding:
        found = {pair.verdict for pair in self.pairs} | ({"unknown"} if self.obstacles else set())
        return next(each for each in _GRAVEST_FIRST if each in found)


def diff(
    before: Side,
    after: Side,
    *,
    isolated: str | None = None,
    tolerance: float = 0,
    accept: Collection[str] = (),
    labels: Sequence[str] = ("before", "after"),
) -> Difference:
    """`tolerance` is a share."""
    if before.kind != after.kind and {before.kind, after.kind} != _TIMED:
        raise BadInput(f"a result of {before.kind} cannot be set beside one of {after.kind}")
    judged = sorted({*before.isolated, *after.isolated})
    unlike = list(_unlike(before, after, labels))
    if isolated is not None:
        last = min(each.cpu_count or CPUS_MAX for each in (before, after)) - 1
        if not (judged := parse_cpu_list(isolated, last)):
            raise BadInput("--isolated names no CPU")
    elif before.isolated != after.isolated:
        each = ", and then ".join(format_cpu_list(s.isolated) or "none" for s in (before, after))
        unlike.append(f"The isolated CPUs differ: {each}. All of those are judged.")

    old, new = before.named, after.named
    shared = [(name, name) for name in old if name in new]
    first, second = _judged_alone(before), _judged_alone(after)
    obstacles: list[str] = []
    if first in old and second in new:
        names = [(first, second)]
    elif not (names := shared):
        has, other = (_listed(each) for each in (old, new))
        raise BadInput(f"there is nothing in common to compare: one has {has}, the other {other}")
    elif lost := [name for name in old if name not in new]:
        obstacles.append(f"The second run lacks {_listed(lost)}.")

    waived = {*accept, *after.accept}
    if "collects_less" in waived:
        waived |= {code for code, kind in CODES.items() if kind.effect == "collects_less"}
    unfair = [Note("unlike_runs", said) for said in _unfair(before, after)]
    judge = _Judge(judged, tolerance, waived, before.kind in _TIMED, obstacles, unfair)
    pairs = [judge.pair(a if a == b else f"{a} → {b}", old[a], new[b]) for a, b in names]
    others = [judge.pair(a, old[a], new[b]) for a, b in shared if (a, b) not in names]
    caveats = _caveats([old[a] for a, _ in names], [new[b] for _, b in names], labels)
    return Difference(judged, tolerance, pairs, others, obstacles, unlike, list(caveats))


def _judged_alone(side: Side) -> str | None:
    return side.results[0].name if len(side.results) == 1 else side.own


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(quoted, list(names)[:8])) + " and more" * (len(names) > 8) or "none"


def _unfair(before: Side, after: Side) -> Iterator[str]:
    """The differences that could hide a rise."""
    if before.cpu_count and after.cpu_count and after.cpu_count < before.cpu_count:
        yield "The second run's machine has fewer CPUs."
    # A cost profile changes only times, which are not judged.
    yield from (said for name, said in _unlike_options(before, after) if name != "costs")


def _unlike_options(before: Side, after: Side) -> Iterator[tuple[str, str]]:
    for name, old in before.options.items():
        if old and (new := after.options.get(name)) and new != old:
            what = _OPTIONS_IN_WORDS.get(name, f"--{name}")
            yield name, f"The runs differ in {what}: {old}, and then {new}."


def _unlike(before: Side, after: Side, labels: Sequence[str]) -> Iterator[str]:
    if before.kind != after.kind:
        yield f"These are different kinds of result: {before.kind}, and then {after.kind}."
    counts, machines = {before.cpu_count, after.cpu_count}, {before.machine, after.machine}
    if len(counts - {None}) > 1 or len(machines - {None}) > 1:
        yield "The machines differ." + "".join(
            f" {label.capitalize()}: {side.machine or 'not named.'}"
            + (f" {side.cpu_count:,} CPUs." if side.cpu_count else "")
            for label, side in zip(labels, (before, after), strict=True)
        )
    elif before.kind in _TIMED and None in machines:
        yield "A result of release 0.1.0 does not name its machine, so the machines may differ."
    yield from (said for name, said in _unlike_options(before, after) if name == "costs")


def _caveats(old: Sequence[Result], new: Sequence[Result], labels: Sequence[str]) -> Iterator[str]:
    spans = [each.steady["now"] for each in (*old, *new) if each.whole and each.steady]
    if (shortest := min(spans, default=_STEADY_ENOUGH_NS)) < _STEADY_ENOUGH_NS:
        yield f"A steady state of only {shortest / SECOND:.2f} s gives rough rates. Run for longer."
    first, second = (texts(n for r in side for n in r.notes if n.is_caveat) for side in (old, new))
    both = {*first} & {*second}
    for label, said in zip(labels, (first, second), strict=True):
        yield from (f"{label.capitalize()}: {each}" for each in said if each not in both)
    yield from (f"Both: {each}" for each in first if each in both)


class _Judge(NamedTuple):
    isolated: Sequence[int]
    tolerance: float
    accept: set[str]
    #: Scenarios and guests make the same steps, however long those take.
    is_timed: bool
    obstacles: Sequence[str]
    unfair: Sequence[Note]

    def pair(self, name: str, old: Result, new: Result) -> Pair:
        basis = self._basis(old, new)
        before, after = _figures(old, basis), _figures(new, basis)
        was, now = self._by_cpu(before["disturbances"]), self._by_cpu(after["disturbances"])
        total = Shift(sum(was.values()), sum(now.values()))
        direction = total.direction(self.tolerance)
        worse_cpu = None if direction > 0 else self._worse_cpu(was, now)

        had, has = old.collected, new.collected
        lack = has.lacks(had, self.tolerance)
        is_unmeasured = None in (had.values_per_second, has.values_per_second)
        if direction < 0 and is_unmeasured and self.is_timed:
            had, has = _roughly(old, basis), _roughly(new, basis)
            lack = lack or has.lacks(had, self.tolerance)
        notes = [Note("collects_less", f"The second run collects less: {lack}.")] if lack else []
        if any(most > least * (1 + self.tolerance) for least, most in (old.pace, new.pace)):
            notes.append(Note("held_up", "perfd held a run up by more than the tolerance."))
        if direction <= 0 and not worse_cpu:
            notes += self._hidden_rise(old, new)
        doubts, accepted = stopping([*self.unfair, *notes, *_uncancelled(old, new)], self.accept)
        collects_less = has.lacks(had, _NOISE) or any(n.effect == "collects_less" for n in accepted)

        failed = Shift(*(float(each.facts.get(FAILED_STEPS, 0)) for each in (old, new)))
        which = "More" if failed.direction() > 0 else "Some"
        obstacles = [f"{which} steps fail, so the two runs may not do the same work."] * any(failed)
        if _has(old, "refused") and not _has(new, "refused"):
            obstacles.append("The first run was refused what the second does.")
        verdict: Finding = "better" if direction < 0 and not collects_less else "same"
        if failed.direction() > 0 or ((direction > 0 or worse_cpu) and not obstacles):
            verdict = "worse"
        elif doubts or obstacles or self.obstacles:
            verdict = "unknown"

        # An earlier release kept fewer figures.
        kept = [figure for figure in {**after, **before} if _keeps(before, after, figure)]
        figures = {figure: (before[figure], after[figure]) for figure in kept}
        facts = _differing_facts(old, new)
        pair = Pair(
            name, verdict, basis, total, worse_cpu, obstacles, doubts, accepted, figures, facts
        )
        if basis != "steady" or not (old.whole and new.whole):
            return pair
        before, after = _figures(old, "total"), _figures(new, "total")
        return pair._replace(whole={key: (before[key], after[key]) for key in {**before, **after}})

    def _hidden_rise(self, old: Result, new: Result) -> Iterator[Note]:
        if old.harshest_rates is None or new.harshest_rates is None:
            return
        was, now = (
            sum(sum(rates.get(cpu, {}).values()) for cpu in self.isolated)
            for rates in (old.harshest_rates, new.harshest_rates)
        )
        if Shift(was, now).direction(self.tolerance) > 0:
            yield Note(
                "open_assumption",
                f"With the open assumptions at their worst, it goes from {was:,.4g} to {now:,.4g}"
                " a second. Run both on a capture, or with --nohz-full, --hz and the watchdog"
                " given, and with --target if they count another program.",
            )

    def _basis(self, old: Result, new: Result) -> Basis:
        if old.steady and new.steady:
            return "steady"
        if not (old.whole and new.whole):
            return "rate"
        lengths = Shift(old.whole["now"], new.whole["now"])
        is_unequal = min(lengths) >= SECOND and lengths.direction(_SAME_LENGTH)
        return "rate" if self.is_timed and is_unequal else "total"

    def _by_cpu(self, counts: Counts) -> Mapping[int, float]:
        judged, by_cpu = set(self.isolated), defaultdict[int, float](float)
        for (cpu, cause), count in counts.items():
            if is_own(cause) and (cpu in judged or not judged):
                by_cpu[cpu] += count
        return by_cpu

    def _worse_cpu(
        self, was: Mapping[int, float], now: Mapping[int, float]
    ) -> tuple[int, Shift] | None:
        """Each isolated CPU is held to its own past. Others may trade places, up to the worst's."""
        worst, margin = max(was.values(), default=0), self.tolerance
        risen = [
            (cpu, Shift(was.get(cpu, 0), count))
            for cpu, count in sorted(now.items())
            if Shift(was.get(cpu, 0) if self.isolated else worst, count).direction(margin) > 0
        ]
        return max(risen, key=lambda each: each[1].after - each[1].before, default=None)


def _has(result: Result, code: str) -> bool:
    return any(note.code == code for note in result.notes)


def _uncancelled(old: Result, new: Result) -> Iterable[Note]:
    """The second run's notes that the first lacks.

    Two lower bounds say nothing of each other, and nor do two runs that counted nothing.
    """
    more = Counter(n.code for n in set(new.notes)) - Counter(n.code for n in set(old.notes))
    # An earlier release's results have sentences, and no codes.
    said = set(texts(old.notes))
    return (
        note
        for note in new.notes
        if CODES[note.code].is_lower_bound
        or note.code == "nothing_counted"
        or ((note.code in more or note.code == "stale") and note.text not in said)
    )


def _figures(result: Result, basis: Basis) -> defaultdict[str, dict[tuple[int, str], float]]:
    ledger: Any = result.steady if basis == "steady" else result.whole or result.steady
    rates = result.rates if ledger is result.steady else {}
    usual = 1 if basis == "total" else SECOND / (ledger["now"] or SECOND)
    figures: defaultdict[str, dict[tuple[int, str], float]] = defaultdict(dict)
    for entry in ledger["entries"]:
        cpu, cause, count = entry["cpu"], entry["cause"], entry["figures"]["disturbances"]
        rate = rates.get(cpu, {}).get(cause)
        for name, n in (entry["figures"] | entry["estimates"]).items():
            figures[name][cpu, cause] = n * (rate / count if rate and count else usual)
    for cpu, causes in rates.items():
        figures["disturbances"] |= {(cpu, cause): rate for cause, rate in causes.items()}
    return figures


def _keeps(before: Mapping[str, Counts], after: Mapping[str, Counts], figure: str) -> bool:
    return all(side.get(figure) or not side["disturbances"] for side in (before, after))


def _roughly(result: Result, basis: Basis) -> Collected:
    """By its calls, for a run with no steady state or of an earlier release."""
    facts: Any = result.facts
    if result.whole is None:
        return Collected(values_per_second=facts.get(READINGS))
    values = sum(facts.get(f"{read} calls", 0) for read in _READS)
    opens = facts.get("event.open calls", 0)
    seconds = 1 if basis == "total" else (result.whole["now"] or SECOND) / SECOND
    return Collected(opens, None, (values + by_cause(result.whole)["overflow"]) / seconds)


def _differing_facts(old: Result, new: Result) -> dict[str, tuple[object, object]]:
    before, after = _facts(old), _facts(new)
    facts = {name: (before.get(name, 0), after.get(name, 0)) for name in before | after}
    return {name: both for name, both in facts.items() if None not in both and both[0] != both[1]}


def _facts(result: Result) -> dict[str, object]:
    counters, share, values, starved = result.collected
    return {
        "counters": counters,
        "time on a counter": None if share is None else f"{share:.1%}",
        "values a second": values,
        "never counted": ", ".join(starved) or "none",
        **result.facts,
    }

"""Two results: which of their parts go together, and what makes them hard to compare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from perfd.cost.pair import Pair, Shift, Verdict, pair_up
from perfd.cost.transcript import Disagreement
from perfd.errors import BadInput, quoted
from perfd.formats.results import Result
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.cpulist import CPUS_MAX, format_cpu_list, parse_cpu_list

_KINDS = {"program": "replay or exec"}
_GRAVEST_FIRST: tuple[Verdict, ...] = ("worse", "unknown", "better", "same")
_STEADY_ENOUGH_NS = 2 * SECOND
_ABOUT_AN_AGENT = {"program", "compare"}
#: A machine's description, or another option, can set these too.
_OPTIONS_IN_WORDS = {"idle": "the idle CPUs", "guest": "the CPUs in a guest", "costs": "the costs"}


@dataclass(frozen=True)
class Difference:
    before: Result
    after: Result
    #: What a heading calls each.
    labels: tuple[str, str]
    #: The CPUs that are judged. With none, all are.
    isolated: list[int]
    tolerance: float
    caveats: list[str]
    #: Those that decide the verdict, and the policies that the agent does not use.
    pairs: list[Pair]
    others: list[Pair]
    #: What leaves the verdict open, besides the pairs' own doubts.
    doubts: list[str]
    steps: Sequence[Disagreement] = ()

    @property
    def verdict(self) -> Verdict:
        verdicts = {pair.verdict for pair in self.pairs} | ({"unknown"} if self.doubts else set())
        return next(each for each in _GRAVEST_FIRST if each in verdicts)

    @property
    def passes(self) -> bool:
        return self.verdict in ("better", "same")


def compare_results(
    before: Result,
    after: Result,
    *,
    isolated: str | None = None,
    tolerance: float = 0,
    labels: tuple[str, str] = ("before", "after"),
    judges_all: bool = False,
) -> Difference:
    """`tolerance` is a share. Without `judges_all`, an agent's own policy is judged alone."""
    judged = sorted({*before.isolated, *after.isolated})
    if isolated is not None:
        last = min(each.cpu_count or CPUS_MAX for each in (before, after)) - 1
        if not (judged := parse_cpu_list(isolated, last)):
            raise BadInput("--isolated names no CPU")
    names, others = _matched(before, after, judges_all)
    doubts = list(_doubts(before, after))
    if lost := [] if others or len(names) == len(before.parts) else _only_in(before, after):
        doubts.append(f"the second run lacks {', '.join(lost)}")

    def pair(old: str, new: str) -> Pair:
        name = old if old == new else f"{old} → {new}"
        return pair_up(name, before.parts[old], after.parts[new], judged, tolerance, doubts)

    pairs = [pair(*each) for each in names]
    caveats = [
        *_unlike(before, after, labels, says_isolated=isolated is None),
        *_less_data(before, after, names, tolerance),
        *_too_short(before, after),
        *_their_own(before, after, labels),
    ]
    unjudged = [pair(name, name) for name in others]
    return Difference(before, after, labels, judged, tolerance, caveats, pairs, unjudged, doubts)


def _matched(
    before: Result, after: Result, judges_all: bool
) -> tuple[list[tuple[str, str]], list[str]]:
    if before.failure or after.failure:
        return [], []
    if before.kind != after.kind and {before.kind, after.kind} != _ABOUT_AN_AGENT:
        raise BadInput(f"a result of {_kind(before)} cannot be set beside one of {_kind(after)}")
    shared = [name for name in before.parts if name in after.parts]
    old, new = _own(before), _own(after)
    if old and new and not (judges_all and shared):
        return [(old, new)], [name for name in shared if not name == old == new]
    if not shared:
        raise BadInput(
            f"{before.name} and {after.name} have nothing in common to compare: one has"
            f" {_listed(list(before.parts))}, and the other {_listed(list(after.parts))}"
        )
    return [(name, name) for name in shared], []


def _own(result: Result) -> str | None:
    if len(result.parts) == 1:
        return next(iter(result.parts))
    return result.own if result.own in result.parts else None


def _kind(result: Result) -> str:
    return _KINDS.get(result.kind, result.kind)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:8])) + (" and more" if names[8:] else "") or "none"


def _only_in(one: Result, other: Result) -> list[str]:
    return [name for name in one.parts if name not in other.parts and not other.failure]


def _doubts(before: Result, after: Result) -> Iterator[str]:
    for result in (before, after):
        if result.failure:
            yield f"with {result.name}, it does not run: {result.failure.rstrip('.')}"
        elif result.status:
            yield f"with {result.name}, the program exits with status {result.status}"
    if after.lower_bound:
        yield "the second run's figures are only a lower bound"
    if before.cpu_count and after.cpu_count and after.cpu_count < before.cpu_count:
        yield "the second run's machine has fewer CPUs"
    # A cost profile changes only times, which are not judged.
    if names := [_in_words(name) for name in _unlike_options(before, after) if name != "costs"]:
        yield f"the runs differ in {' and '.join(names)}"


def _in_words(option: str) -> str:
    return _OPTIONS_IN_WORDS.get(option, f"--{option}")


def _unlike_options(before: Result, after: Result) -> list[str]:
    theirs = after.options
    return [
        name for name, own in before.options.items() if own and (theirs.get(name) or own) != own
    ]


def _unlike(
    before: Result, after: Result, labels: tuple[str, str], *, says_isolated: bool
) -> Iterator[str]:
    if before.failure or after.failure:
        return
    sides = tuple(zip((label.capitalize() for label in labels), (before, after), strict=True))
    if before.kind != after.kind:
        yield f"These are different kinds of result: {_kind(before)}, and then {_kind(after)}."
    counts = {before.cpu_count, after.cpu_count} - {None}
    if len(counts) > 1 or len({before.machine, after.machine} - {None}) > 1:
        each = " ".join(f"{label}: {_machine(result)}" for label, result in sides)
        yield f"The machines differ. {each}"
    elif before.kind in _ABOUT_AN_AGENT and None in (before.machine, after.machine):
        yield "A result of release 0.1.0 does not name its machine, so the machines may differ."
    for name in _unlike_options(before, after):
        old, new = before.options[name], after.options[name]
        yield f"The runs differ in {_in_words(name)}: {old}, and then {new}."
    for label, result in sides:
        if result.lower_bound:
            yield f"{label}: this is a lower bound, so the real cost may be far higher."
    if says_isolated and before.isolated != after.isolated:
        each = ", and then ".join(format_cpu_list(r.isolated) or "none" for r in (before, after))
        yield f"The isolated CPUs differ: {each}. All of those are judged."
    if before.kind == after.kind and len(before.parts) + len(after.parts) > 2:
        for (label, one), other in zip(sides, (after, before), strict=True):
            if names := _only_in(one, other):
                yield f"{label}: only this run has {_listed(names)}."


def _machine(result: Result) -> str:
    size = [f"{result.cpu_count:,} CPUs."] if result.cpu_count else []
    return " ".join(filter(None, (result.machine, *size)))


def _less_data(
    before: Result, after: Result, names: Sequence[tuple[str, str]], tolerance: float
) -> Iterator[str]:
    for old, new in names:
        shift = Shift(before.parts[old].counters or 0, after.parts[new].counters or 0)
        if before.kind == after.kind and shift.direction(tolerance) < 0:
            yield (
                f"The second run may collect less: {new} opens {shift.after:,.0f}"
                f" counter{'s' * (shift.after != 1)},"
                f" where the first opened {shift.before:,.0f}."
            )
            return


def _too_short(before: Result, after: Result) -> Iterator[str]:
    spans = [part.steady_ns for each in (before, after) for part in each.parts.values()]
    if (shortest := min(filter(None, spans), default=_STEADY_ENOUGH_NS)) < _STEADY_ENOUGH_NS:
        yield f"A steady state of only {shortest / SECOND:.2f} s gives rough rates. Run for longer."


def _their_own(before: Result, after: Result, labels: tuple[str, str]) -> Iterator[str]:
    for label, one, other in ((labels[0], before, after), (labels[1], after, before)):
        theirs = set(other.caveats)
        yield from (f"{label.capitalize()}: {each}" for each in one.caveats if each not in theirs)
    theirs = set(after.caveats)
    yield from (f"Both: {each}" for each in before.caveats if each in theirs)

"""The difference between two results, as a document and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from perfd.cost.causes import cause_name
from perfd.cost.diff import FAILED_STEPS, PROGRAM, Counts, Difference, Pair, Shift
from perfd.cost.transcript import Disagreement
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.report.document import Block, Document, Table, Text, Tone, paragraphs
from perfd.report.ledger import figure_name
from perfd.report.terminal import cell_text

_PAIRS_IN_FULL_MAX = 4
_CPU_LIST_LENGTH_MAX = 20
_VERDICTS: dict[str, tuple[str, Tone]] = {
    "worse": ("Worse", "bad"),
    "unknown": ("Cannot tell", "doubt"),
    "better": ("Better", "good"),
    "same": ("No worse", "good"),
}
_UNITS = {
    "steady": " a second in the steady state",
    "rate": " a second over the whole run",
    "total": "",
}
_TIMES = {
    "taken_ns": "µs taken (est.)",
    "calling_ns": "µs calling (est.)",
    "stale_ns": "µs stale, summed",
}
_ALWAYS_SHOWN = ("xcalls", "local_calls", "locks", "exits")
# Each of these goes with another figure, so rows of their own would say it twice.
_IMPLIED = ("disturbances", "ipis", "avoided")
_AVOIDED = ("xcalls", "ipis", "wakeups", "calling_ns")


class Report(NamedTuple):
    difference: Difference
    #: What the title calls each run, and what a column does.
    names: Sequence[str]
    labels: Sequence[str] = ("before", "after")
    steps: Sequence[Disagreement] = ()
    shows_avoided: bool = False


class _Row(NamedTuple):
    """The CPUs on which one cause's figure moved the same way, and its sum over them."""

    figure: str
    cause: str
    cpus: list[int]
    is_isolated: bool
    shift: Shift

    @property
    def cells(self) -> tuple[object, ...]:
        cpus = _cpus(self.cpus) + " (isolated)" * self.is_isolated
        return cause_name(self.cause), cpus, *_columns(self.figure, self.shift)


def _rows(pair: Pair, difference: Difference) -> Iterator[_Row]:
    isolated = set(difference.isolated)
    for figure, (was, now) in pair.figures.items():
        alike: defaultdict[tuple[str, bool, int], list[int]] = defaultdict(list)
        for cpu, cause in sorted(was.keys() | now.keys()):
            if any(shift := Shift(was.get((cpu, cause), 0), now.get((cpu, cause), 0))):
                alike[cause, cpu in isolated, shift.direction(difference.tolerance)].append(cpu)
        rows = []
        for (cause, is_isolated, _), cpus in alike.items():
            sums = (sum(side.get((cpu, cause), 0) for cpu in cpus) for side in (was, now))
            rows.append(_Row(figure, cause, cpus, is_isolated, Shift(*sums)))
        yield from sorted(rows, key=lambda r: (not r.is_isolated, -abs(r.shift[1] - r.shift[0])))


def _total(sides: tuple[Counts, Counts]) -> Shift:
    return Shift(*(sum(side.values()) for side in sides))


def _avoided(figures: Mapping[str, tuple[Counts, Counts]]) -> dict[str, dict[str, float]]:
    """Cause → figure → how many fewer the second run has."""
    saved: defaultdict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_AVOIDED, 0.0))
    for figure in _AVOIDED:
        for sign, side in zip((1, -1), figures.get(figure, ()), strict=False):
            for (_, cause), count in side.items():
                saved[cause][figure] += sign * count
    rows = {cause: {k: round(n, 6) for k, n in row.items()} for cause, row in sorted(saved.items())}
    return {cause: row for cause, row in rows.items() if any(row.values())}


def _avoided_at_ends(pair: Pair) -> dict[str, dict[str, float]]:
    """What is avoided of the causes that differ only in start-up or shutdown, such as enabling."""
    steady = _avoided(pair.figures)
    return {cause: row for cause, row in _avoided(pair.whole).items() if cause not in steady}


def _avoided_table(report: Report, of: str, saved: Mapping[str, Mapping[str, float]]) -> Table:
    rows = [
        (cause_name(cause), *(n / 1000 if key in _TIMES else n for key, n in row.items()))
        for cause, row in saved.items()
    ]
    return Table(f"Avoided{of}", ["cause", *map(_figure, _AVOIDED)], rows * report.shows_avoided)


def _differs(pair: Pair, difference: Difference) -> bool:
    return bool(pair.facts) or any(row.shift.direction() for row in _rows(pair, difference))


def _cpus(cpus: Sequence[int]) -> str:
    if len(text := format_cpu_list(cpus)) <= _CPU_LIST_LENGTH_MAX:
        return text
    return f"{len(cpus):,} of {cpus[0]}-{cpus[-1]}"


def _change(shift: Shift) -> str:
    if not shift.direction():
        return ""
    if not shift.before:
        return "new"
    ratio = shift.after / shift.before
    return f"×{ratio:,.0f}" if ratio >= 10 else f"{ratio - 1:+.1%}".replace(".0%", "%")


def _from_to(shift: Shift) -> str:
    before, after = (cell_text(float(each)) for each in shift)
    change = f" ({_change(shift)})" if shift.before else ""
    return f"go from {before} to {after}{change}" if shift.direction() else f"stay at {before}"


def _columns(figure: str, shift: Shift) -> tuple[float, float, str]:
    scale = 1e-3 if figure in _TIMES else 1.0
    return round(shift.before * scale, 6), round(shift.after * scale, 6), _change(shift)


def _figure(figure: str) -> str:
    return _TIMES.get(figure) or figure_name(figure)


def _sentences(report: Report) -> Iterator[str]:
    """What the verdict rests on."""
    difference, pairs = report.difference, report.difference.pairs
    deciding = [pair for pair in pairs if pair.verdict == difference.verdict] or pairs
    for pair in sorted(deciding, key=lambda pair: not _differs(pair, difference))[:1]:
        who = "all CPUs"
        if isolated := difference.isolated:
            who = f"isolated CPU{'s' * (len(isolated) > 1)} {_cpus(isolated)}"
        start = "Disturbances" if pair.name == PROGRAM else f"For “{pair.name}”, disturbances"
        failed: Any = pair.facts.get(FAILED_STEPS)
        if failed:
            yield f"For “{pair.name}”, steps that fail their `expect` {_from_to(Shift(*failed))}."
            start = "Disturbances"
        yield f"{start} of {who} {_from_to(pair.disturbances)}{_UNITS[pair.basis]}."
        if pair.worse_cpu:
            yield f"But CPU {pair.worse_cpu[0]}'s {_from_to(pair.worse_cpu[1])}."
        if pair.verdict == "same" and pair.disturbances.direction():
            is_small = not pair.disturbances.direction(difference.tolerance)
            within = f"That is within the tolerance of {difference.tolerance * 100:g}%."
            yield within if is_small else "That is no better, since it collects less."
    if difference.verdict == "same" and not any(p.disturbances.direction() for p in pairs):
        others = report.steps or any(_differs(p, difference) for p in (*pairs, *difference.others))
        others = others or (report.shows_avoided and any(map(_avoided_at_ends, pairs)))
        yield "Other things differ." if others else "No figure differs."


def _doubts(difference: Difference) -> list[str]:
    """Why it cannot tell, and what was waived."""
    said, pairs = list(difference.obstacles), difference.pairs
    said += [each for pair in pairs for each in pair.obstacles]
    said += [f"{note.text} [{note.code}]" for pair in pairs for note in pair.doubts]
    said += [f"{note.text} [{note.code}, accepted]" for pair in pairs for note in pair.accepted]
    return list(dict.fromkeys(said))


def _tables(report: Report, pair: Pair) -> tuple[list[Table], list[Table]]:
    """Build one pair's tables: the chief ones, and those for `--verbose`."""
    difference, labels = report.difference, report.labels
    of = _UNITS[pair.basis] and f",{_UNITS[pair.basis]}"
    of += f": {pair.name}" * (len(difference.pairs) + len(difference.others) > 1)
    rows, shifts = list(_rows(pair, difference)), [*labels, "change"]
    judged = [row for row in rows if row.figure == "disturbances"]
    causes = [row.cells for row in judged] * any(row.shift.direction() for row in judged)
    totals = [
        (_figure(figure), *_columns(figure, shift))
        for figure, sides in pair.figures.items()
        if (shift := _total(sides)).direction() or (shift.after and figure in _ALWAYS_SHOWN)
    ]
    moved = [
        (_figure(row.figure), *row.cells)
        for row in rows
        if row.figure not in _IMPLIED and row.shift.direction()
    ]
    return [
        _avoided_table(report, of, _avoided(pair.figures)),
        Table(f"Disturbances by cause and CPU{of}", ["cause", "CPUs", *shifts], causes),
        Table(f"On all CPUs{of}", ["", *shifts], totals),
    ], [
        Table(f"Other figures by cause and CPU{of}", ["", "cause", "CPUs", *shifts], moved),
        Table(f"Other differences{of}", ["", *labels], [(k, *v) for k, v in pair.facts.items()]),
    ]


def as_document(report: Report) -> Document:
    difference, labels = report.difference, report.labels
    word, tone = _VERDICTS[difference.verdict]
    answers = [
        row
        for step in report.steps
        for row in (
            (f"{step.step} at {step.where}", labels[0], step.before),
            (f"({step.times:,} times)" * (step.times > 1), labels[1], step.after),
        )
    ]
    lead: list[Block] = [
        Text(" ".join([f"{word}.", *_sentences(report)]), tone),
        *paragraphs([*_doubts(difference), *difference.unlike], "caveat"),
        Table("Steps that answer differently", ["step", "form", "answer"], answers),
    ]
    detail: list[Block] = []
    if len(difference.pairs) + len(difference.others) > 1:
        rows: list[Sequence[object]]
        rows = [(p.name, *_columns("", p.disturbances), p.verdict) for p in difference.pairs]
        rows += [(p.name, *_columns("", p.disturbances), "not judged") for p in difference.others]
        where = " of isolated CPUs" * bool(difference.isolated)
        title = f"Disturbances{where}{_UNITS[difference.pairs[0].basis]}"
        detail.append(Table(title, ["", *labels, "change", "verdict"], rows))
    differing = [pair for pair in difference.pairs if _differs(pair, difference)]
    differing.sort(key=lambda pair: pair.verdict != difference.verdict)
    for pair in differing[:_PAIRS_IN_FULL_MAX]:
        chief, rest = _tables(report, pair)
        (lead if pair is differing[0] else detail).extend(chief)
        detail += rest
    for pair in difference.pairs:
        of = " in start-up and shutdown" + f": {pair.name}" * (len(difference.pairs) > 1)
        lead.append(_avoided_table(report, of, _avoided_at_ends(pair)))
    unshown = [(pair.name,) for pair in differing[_PAIRS_IN_FULL_MAX:]]
    detail.append(Table("These differ too; --json has them all", [""], unshown))
    said = {note.text for pair in difference.pairs for note in (*pair.doubts, *pair.accepted)}
    lead += paragraphs(
        (c for c in difference.caveats if c.partition(": ")[2] not in said), "caveat"
    )
    lead, detail = ([b for b in each if isinstance(b, Text) or b.rows] for each in (lead, detail))
    return Document(f"perfd: {' → '.join(report.names)}", lead, detail)


def as_json(report: Report) -> dict[str, Any]:
    difference, pairs = report.difference, report.difference.pairs
    return {
        "before": report.names[0],
        "after": report.names[1],
        "caveats": [*difference.unlike, *difference.caveats],
        "verdict": difference.verdict,
        "codes": list(dict.fromkeys(note.code for pair in pairs for note in pair.doubts)),
        "accepted": list(dict.fromkeys(note.code for pair in pairs for note in pair.accepted)),
        "sentences": [*_sentences(report), *_doubts(difference)],
        "isolated": difference.isolated,
        "tolerance_percent": round(difference.tolerance * 100, 9),
        "steps": [step._asdict() for step in report.steps],
        "parts": [
            *(_pair_json(pair, difference, judged=True) for pair in pairs),
            *(_pair_json(pair, difference, judged=False) for pair in difference.others),
        ],
    }


def _pair_json(pair: Pair, difference: Difference, *, judged: bool) -> dict[str, Any]:
    return {
        "name": pair.name,
        "judged": judged,
        "verdict": pair.verdict,
        "basis": pair.basis,
        **pair.disturbances._asdict(),
        "totals": [
            {"figure": name, **_total(both)._asdict()} for name, both in pair.figures.items()
        ],
        "avoided": _avoided(pair.figures),
        "avoided_at_ends": _avoided_at_ends(pair),
        "rows": [
            {"figure": row.figure, "cause": row.cause, "cpus": row.cpus, **row.shift._asdict()}
            for row in _rows(pair, difference)
        ],
        "facts": [{"name": k, "before": old, "after": new} for k, (old, new) in pair.facts.items()],
    }

"""The difference between two results: for a terminal, as Markdown, and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from perfd.cost.causes import cause_name
from perfd.cost.diff import Difference
from perfd.cost.pair import Pair, Row, Shift
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.report import markdown
from perfd.report.ledger import figure_name
from perfd.report.terminal import cell_text, paragraph, say, show_caveats, show_fitted

ROWS_MAX = 30
_PAIRS_IN_FULL_MAX = 4
_CPU_LIST_LENGTH_MAX = 20
_CELL_LENGTH_MAX = 160
_SENTENCE_LENGTH_MAX = 800
_VERDICTS = {
    "worse": ("Worse", "red"),
    "unknown": ("Cannot tell", "yellow"),
    "better": ("Better", "green"),
    "same": ("No worse", "green"),
}
_UNITS = {
    "steady": " a second in the steady state",
    "rate": " a second over the whole run",
    "total": "",
}
_TIMES = {"taken_ns": "µs taken (est.)", "calling_ns": "µs calling (est.)"}
_ALWAYS_SHOWN = ("xcalls", "local_calls", "locks", "exits")
# Each of these goes with another figure, so rows of their own would say it twice.
_IMPLIED = ("disturbances", "ipis", "avoided")


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


def _short(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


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


def sentences(difference: Difference) -> list[str]:
    """What the verdict rests on."""
    pairs, said = difference.pairs, []
    deciding = [pair for pair in pairs if pair.verdict == difference.verdict] or pairs
    for pair in sorted(deciding, key=lambda pair: not pair.differs)[:1]:
        who = "all CPUs"
        if isolated := difference.isolated:
            who = f"isolated CPU{'s' * (len(isolated) > 1)} {_cpus(isolated)}"
        is_plain = len(pairs) == 1 and difference.after.kind != "compare"
        start = "Disturbances" if is_plain else f"For “{pair.name}”, disturbances"
        said.append(f"{start} of {who} {_from_to(pair.disturbances)}{_UNITS[pair.basis]}.")
        if pair.worse_cpu:
            said.append(f"But CPU {pair.worse_cpu[0]}'s {_from_to(pair.worse_cpu[1])}.")
        if pair.has_new_failures:
            said.append("More steps fail.")
        if pair.verdict == "same" and pair.disturbances.direction():
            said.append(f"That is within the tolerance of {difference.tolerance * 100:g}%.")
    doubts = [*difference.doubts, *(doubt for pair in pairs for doubt in pair.doubts)]
    said += [f"{doubt[0].upper()}{doubt[1:]}." for doubt in dict.fromkeys(doubts)]
    if pairs and not difference.steps and not any(p.differs for p in (*pairs, *difference.others)):
        said.append("No figure differs.")
    elif difference.verdict == "same" and not any(p.disturbances.direction() for p in pairs):
        said.append("Other things differ.")
    return [_short(sentence, _SENTENCE_LENGTH_MAX) for sentence in said]


def _tables(difference: Difference, every_figure: bool) -> Iterator[Table]:
    labels = difference.labels
    yield Table(
        "Steps that answer differently",
        ["step", "form", "answer"],
        [
            row
            for s in difference.steps
            for row in (
                (f"{s.step} at {s.where}", labels[0], s.before),
                (f"({s.times:,} times)" if s.times > 1 else "", labels[1], s.after),
            )
        ],
    )
    pairs = [*difference.pairs, *difference.others]
    if len(pairs) > 1:
        unjudged = {id(pair) for pair in difference.others}
        rows = [
            (
                p.name,
                *_columns("", p.disturbances),
                "not judged" if id(p) in unjudged else p.verdict,
            )
            for p in pairs
        ]
        where = " of isolated CPUs" if difference.isolated else ""
        title = f"Disturbances{where}{_UNITS[pairs[0].basis]}"
        yield Table(title, ["", *labels, "change", "verdict"], rows)
    differing = [pair for pair in difference.pairs if pair.differs]
    differing.sort(key=lambda pair: pair.verdict != "worse")
    for pair in differing[:_PAIRS_IN_FULL_MAX]:
        for each in _in_full(pair, labels, every_figure):
            yield each._replace(title=f"{each.title}: {pair.name}") if len(pairs) > 1 else each
    if rest := differing[_PAIRS_IN_FULL_MAX:]:
        yield Table("These differ too; --json has them all", [""], [(pair.name,) for pair in rest])


def _in_full(pair: Pair, labels: tuple[str, str], every_figure: bool) -> Iterator[Table]:
    unit = _UNITS[pair.basis] and f",{_UNITS[pair.basis]}"
    totals = [
        (_figure(figure), *_columns(figure, shift))
        for figure, shift in pair.totals.items()
        if shift.direction() or (shift.after and figure in _ALWAYS_SHOWN)
    ]
    yield Table(f"On all CPUs{unit}", ["", *labels, "change"], totals)
    if every_figure:
        moved = [row for row in pair.rows if row.figure not in _IMPLIED and row.shift.direction()]
        rows = [(_figure(row.figure), *_row(row)) for row in moved]
        yield Table(f"By cause and CPU{unit}", ["", "cause", "CPUs", *labels, "change"], rows)
    else:
        rows = [_row(row) for row in pair.rows if row.figure == "disturbances"]
        title = f"Disturbances by cause and CPU{unit}"
        yield Table(title, ["cause", "CPUs", *labels, "change"], rows)
    yield Table("Other differences", ["", *labels], [(k, *v) for k, v in pair.facts.items()])


def _row(row: Row) -> tuple[object, ...]:
    cpus = _cpus(row.cpus) + (" (isolated)" if row.isolated else "")
    return cause_name(row.cause), cpus, *_columns(row.figure, row.shift)


def _shortened(difference: Difference, every_figure: bool) -> Iterator[Table]:
    for title, headings, rows in _tables(difference, every_figure):
        if rows:
            more = f" (the first {ROWS_MAX} rows of {len(rows):,})" if rows[ROWS_MAX:] else ""
            cut = [
                [_short(cell, _CELL_LENGTH_MAX) if isinstance(cell, str) else cell for cell in row]
                for row in rows[:ROWS_MAX]
            ]
            yield Table(_short(title, _CELL_LENGTH_MAX) + more, headings, cut)


def _caveats(difference: Difference) -> list[str]:
    said = [_short(each, _SENTENCE_LENGTH_MAX) for each in difference.caveats[:ROWS_MAX]]
    more = len(difference.caveats) - len(said)
    return [*said, f"--json has {more:,} more caveats."] if more else said


def show_difference(difference: Difference, *, every_figure: bool) -> None:
    show_caveats(_caveats(difference))
    word, colour = _VERDICTS[difference.verdict]
    paragraph(" ".join([f"{word}.", *sentences(difference)]), colour)
    for title, headings, rows in _shortened(difference, every_figure):
        say("")
        paragraph(title, "bold")
        show_fitted(headings, rows)


def as_markdown(difference: Difference, *, every_figure: bool) -> str:
    escape = markdown.escape
    blocks = [
        f"### perfd: {escape(difference.before.name)} → {escape(difference.after.name)}",
        "\n".join(f"> - {escape(caveat)}" for caveat in _caveats(difference)),
        f"**{_VERDICTS[difference.verdict][0]}.** {escape(' '.join(sentences(difference)))}",
    ]
    for title, headings, rows in _shortened(difference, every_figure):
        blocks += [f"#### {escape(title)}", markdown.table(headings, rows)]
    return "\n\n".join(filter(None, blocks))


def as_json(difference: Difference) -> dict[str, Any]:
    return {
        "before": difference.before.name,
        "after": difference.after.name,
        "caveats": difference.caveats,
        "verdict": difference.verdict,
        "sentences": sentences(difference),
        "isolated": difference.isolated,
        "tolerance_percent": round(difference.tolerance * 100, 9),
        "steps": [asdict(step) for step in difference.steps],
        "parts": [
            *(_pair_json(pair, judged=True) for pair in difference.pairs),
            *(_pair_json(pair, judged=False) for pair in difference.others),
        ],
    }


def _pair_json(pair: Pair, *, judged: bool) -> dict[str, Any]:
    return {
        "name": pair.name,
        "judged": judged,
        "verdict": pair.verdict,
        "basis": pair.basis,
        **pair.disturbances._asdict(),
        "totals": [{"figure": name, **shift._asdict()} for name, shift in pair.totals.items()],
        "rows": [
            {"figure": row.figure, "cause": row.cause, "cpus": row.cpus, **row.shift._asdict()}
            for row in pair.rows
        ],
        "facts": [{"name": k, "before": old, "after": new} for k, (old, new) in pair.facts.items()],
    }

"""perf stat's three layouts, as perf 6.1 prints them, and what the measuring cost."""

import json
import locale
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from perfd.cost.causes import cause_name
from perfd.errors import BadInput, quoted
from perfd.model.hardware.clock import SECOND
from perfd.report.document import Table, paragraphs
from perfd.report.ledger import ALWAYS_SHOWN, as_counts, figure_name, summed
from perfd.report.terminal import console, printable, say, show
from perfd.studies.stat.counting import Interval, is_supported
from perfd.studies.stat.rows import Metric, Row, rows_of
from perfd_client.shapes import LedgerView

_METRIC_WIDTH = 35
_INTERVALS_PER_HEADING = 25
_FORMULA_STARTS = ("=", "+", "-", "@")
_COSTS_ALWAYS_SHOWN = (*ALWAYS_SHOWN, "timers", "overflows", "exits")


@dataclass(frozen=True)
class Layout:
    #: What the heading says was measured: `system wide` or `CPU(s) 0,2`.
    target: str
    per_cpu: bool
    timestamps: bool
    separator: str | None
    as_json: bool

    @property
    def for_programs(self) -> bool:
        return self.as_json or self.separator is not None


def parse_separator(text: str) -> str:
    separator = "\t" if text == r"\t" else text
    if not separator or '"' in separator or not separator.replace("\t", "").isprintable():
        raise BadInput(f"-x: {quoted(text)} cannot separate fields; use one like , or ; or \\t")
    return separator


def show_counts(intervals: Iterable[Interval], layout: Layout) -> None:
    out = console().file
    with _users_locale():
        for number, interval in enumerate(intervals):
            rows = rows_of(interval, per_cpu=layout.per_cpu)
            stamp = _seconds(interval.end_ns) if layout.timestamps else None
            if layout.as_json:
                lines = [_json_line(row, stamp) for row in rows]
            elif layout.separator is not None:
                lines = [_separated_line(row, stamp, layout.separator) for row in rows]
            else:
                lines = _plain_lines(rows, interval, number, layout)
            print(*lines, sep="\n", file=out, flush=True)


def show_cost(ledger: LedgerView, notes: Sequence[str], layout: Layout) -> None:
    stderr = layout.for_programs
    total = as_counts(ledger["total"])
    # Programs get the ledger's own names, and columns that do not come and go.
    always = _COSTS_ALWAYS_SHOWN if stderr else ("xcalls", "ipis")
    columns = [name for name in total if name in always or total[name]]
    rows = [
        (cause if stderr else cause_name(cause), *(figures[name] for name in columns))
        for cause, figures in (*sorted(summed(ledger, "cause").items()), ("total", total))
    ]
    if layout.timestamps and not stderr:
        say("")
    headings = ["cause", *(columns if stderr else map(figure_name, columns))]
    show(Table("What the measuring cost", headings, rows), stderr=stderr)
    show(*paragraphs(notes), stderr=stderr)


@contextmanager
def _users_locale() -> Iterator[None]:
    before = locale.setlocale(locale.LC_NUMERIC)
    # As in C, a locale that is not installed changes nothing.
    with suppress(locale.Error):
        locale.setlocale(locale.LC_NUMERIC, "")
    try:
        yield
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


def _seconds(ns: int) -> str:
    return f"{ns // SECOND}.{ns % SECOND:09}"


def _percent_running(row: Row) -> float:
    return 100 if row.running == row.enabled else 100 * row.running / row.enabled


def _no_count(row: Row) -> str:
    return "<not counted>" if is_supported(row.counter) else "<not supported>"


def _decimals(row: Row) -> int:
    return 0 if row.counter.scale.is_integer() else 2


def _plain_lines(rows: list[Row], interval: Interval, number: int, layout: Layout) -> list[str]:
    unit_width = max(len("unit"), *(len(row.counter.unit) for row in rows))
    lines = [_plain_line(row, unit_width) for row in rows]
    seconds = _seconds(interval.end_ns)
    if not layout.timestamps:
        title = f" Performance counter stats for '{printable(layout.target)}':"
        elapsed = seconds.replace(".", str(locale.localeconv()["decimal_point"]))
        return ["", title, "", *lines, "", f"{elapsed:>18} seconds time elapsed", ""]
    cpu = f"{'CPU':<11}" if layout.per_cpu else ""
    heading = f"#{'time':>15} {cpu}{'counts':>18} {'unit':>{unit_width}} events"
    stamped = [f"{seconds:>16} {line}" for line in lines]
    return stamped if number % _INTERVALS_PER_HEADING else [heading, *stamped]


def _plain_line(row: Row, unit_width: int) -> str:
    counter = row.counter
    if row.occurrences is None:
        count, label_width = _no_count(row), 25
    else:
        value = row.occurrences * counter.scale
        count, label_width = locale.format_string(f"%.{_decimals(row)}f", value, grouping=True), 32
    line = "" if row.cpu is None else f"CPU{row.cpu:<7} "
    line += f"{count:>18} {counter.unit:<{unit_width}} {printable(counter.label):<{label_width}}"
    line += _plain_metric(row.metric).ljust(_METRIC_WIDTH)
    if row.running != row.enabled:
        line += locale.format_string("  (%.2f%%)", _percent_running(row))
    return line


def _plain_metric(metric: Metric | None) -> str:
    if metric is None:
        return ""
    # A metric with two decimals lines its point up with those that have three.
    value = locale.format_string(f"%{5 + metric.decimals}.{metric.decimals}f", metric.value)
    return f" # {value + '%' * metric.percent:<8} {metric.unit}"


def _separated_line(row: Row, stamp: str | None, separator: str) -> str:
    counter, metric = row.counter, row.metric
    label = printable(counter.label)
    fields = [] if stamp is None else [f"{stamp:>16}"]
    if row.cpu is not None:
        fields.append(f"CPU{row.cpu}")
    fields += [
        _count(row, _decimals(row)),
        counter.unit,
        f"'{label}" if label.lstrip().startswith(_FORMULA_STARTS) else label,
        str(row.running),
        f"{_percent_running(row):.2f}",
        "" if metric is None else f"{metric.value:.{metric.decimals}f}",
        "" if metric is None else metric.unit,
    ]
    return separator.join(_field(field, separator) for field in fields)


def _count(row: Row, decimals: int) -> str:
    if row.occurrences is None:
        return _no_count(row)
    return f"{row.occurrences * row.counter.scale:.{decimals}f}"


def _field(text: str, separator: str) -> str:
    """perf quotes nothing, so that a comma between an event's terms breaks its row."""
    if any(char in text for char in f'"{separator}'):
        return '"' + text.replace('"', '""') + '"'
    return text


def _json_line(row: Row, stamp: str | None) -> str:
    metric = row.metric or Metric(0, "")
    members = {
        "interval": stamp,
        "cpu": None if row.cpu is None else f'"{row.cpu}"',
        "counter-value": f'"{_count(row, 6)}"',
        "unit": json.dumps(row.counter.unit),
        "event": json.dumps(row.counter.label),
        "event-runtime": str(row.running),
        "pcnt-running": f"{_percent_running(row):.2f}",
        "metric-value": f"{metric.value:.6f}",
        "metric-unit": json.dumps(metric.unit),
    }
    return "{" + ", ".join(f'"{key}" : {text}' for key, text in members.items() if text) + "}"

"""A real program's cost, as a document and as JSON."""

from typing import Any

from perfd.cost.causes import cause_name
from perfd.cost.result import by_cause, most_on_one
from perfd.model.hardware.clock import SECOND, format_duration
from perfd.notes import texts
from perfd.report import answer as shared
from perfd.report.document import Document, Panel, Table, Text, counted, paragraphs
from perfd.report.ledger import ALWAYS_SHOWN, summed
from perfd.studies.answer import Answer
from perfd.workloads.program.tape import Run
from perfd_client.shapes import LedgerView


def _length(ledger: LedgerView) -> str:
    return format_duration(int(float(f"{ledger['now']:.3g}"))) if ledger["now"] else "no time"


def _ledgers(answer: Answer) -> tuple[LedgerView, LedgerView, LedgerView]:
    """The whole run, start-up and shutdown, which every program has."""
    result = answer.result
    assert result.whole and result.start_up and result.shutdown
    return result.whole, result.start_up, result.shutdown


def _whole_run(ledger: LedgerView, run: Run) -> str:
    total, estimates = ledger["total"], ledger["estimates"]
    called = len({entry["cpu"] for entry in ledger["entries"] if entry["figures"]["xcalls"]})
    calls = counted(run.counts.total(), "perf call")
    said = f"In all, {calls} made {counted(total['xcalls'], 'cross-call')}"
    if called:
        said += f" to {counted(called, 'CPU')}, with {counted(total['ipis'], 'IPI')}"
    if total["migrations"]:
        said += f", and threads moved {counted(total['migrations'], 'time')}"
    return (
        f"{said}. Estimated: {estimates['taken_ns'] / 1e3:,.0f} µs taken from the CPUs disturbed,"
        f" and {estimates['calling_ns'] / 1e3:,.0f} µs spent calling"
        f"{', besides the moves' if total['migrations'] else ''}."
    )


def _phases_table(answer: Answer) -> Table:
    result, setting, ends = answer.result, answer.setting, _ledgers(answer)[1:]
    first, last = map(by_cause, ends)
    most = [most_on_one(each, setting.watched) for each in ends]
    rates, is_rated = result.by_cause(setting.online), result.steady is not None
    total, worst = result.load(setting.watched) if is_rated else (None, None)
    causes = dict.fromkeys([*rates, *(cause for cause, _ in (first + last).most_common())])
    steady = f"steady, {_length(result.steady)}" if result.steady else "steady"
    return Table(
        "Start-up, steady state and shutdown",
        ["", "start-up", f"a second when {steady}", "shutdown"],
        [
            ("disturbances", first.total(), total, last.total()),
            *(
                (f"  {cause_name(c)}", first[c], rates.get(c, 0) if is_rated else None, last[c])
                for c in causes
            ),
            (shared.worst_cpu(setting), most[0], worst, most[1]),
        ],
        "Start-up and shutdown are counts, and the steady state is a rate.",
    )


def as_document(answer: Answer, run: Run) -> Document:
    setting, (whole, start_up, shutdown) = answer.setting, _ledgers(answer)
    title = f"{run.name} on {counted(len(setting.online), 'CPU')}"
    title += f", for {_length(whole)}" if whole["now"] else ""
    cost = shared.cost_sentences(answer) or [_whole_run(whole, run)]
    verdict = [*shared.headline(answer), *paragraphs(cost), *shared.best_cure(answer)]
    phases = {"steady state": answer.result.steady, "start-up": start_up, "shutdown": shutdown}
    return Document(
        title,
        [*verdict, *shared.context(answer, title)],
        shared.detail_of(answer, [_phases_table(answer), Text(_whole_run(whole, run))], []),
        [
            Panel(f"{name} ({_length(ledger)})", setting.cpus, ledger)
            for name, ledger in phases.items()
            if ledger is not None
        ],
        setting.isolated,
    )


def _stats_json(ledger: LedgerView, cpu_count: int) -> dict[str, Any]:
    """As `stats.get` gives them."""
    sums = summed(ledger, "cpu")
    cpus = [{name: sums[cpu][name] for name in ALWAYS_SHOWN} for cpu in range(cpu_count)]
    return {"cpus": cpus, "total": {name: sum(cpu[name] for cpu in cpus) for name in ALWAYS_SHOWN}}


def _steady_json(answer: Answer) -> dict[str, Any] | None:
    result, setting = answer.result, answer.setting
    if (steady := result.steady) is None:
        return None
    entries = []
    for entry in steady["entries"]:
        mean = entry["figures"]["disturbances"] * SECOND / (steady["now"] or 1)
        rate = result.rates.get(entry["cpu"], {}).get(entry["cause"], mean)
        entries.append({**entry, "per_second": rate})
    load = result.load(setting.watched)
    return {**shared.phase_json(steady, setting), **load._asdict(), "entries": entries}


def as_json(answer: Answer, run: Run) -> dict[str, Any]:
    result, setting, (whole, start_up, shutdown) = answer.result, answer.setting, _ledgers(answer)
    return {
        "program": run.name,
        "status": run.status,
        **shared.result_json(result),
        **shared.answer_json(answer, shared.cost_sentences(answer)),
        **shared.lists_json(result),
        **_stats_json(whole, len(setting.cpus)),
        "harshest_rates": shared.harshest_json(answer),
        "ledger": whole,
        "calls": run.counts,
        "assumptions": texts(note for note in result.notes if note.code == "statement"),
        "lower_bound": shared.is_lower_bound(result.notes),
        "start_up": shared.phase_json(start_up, setting),
        "steady": _steady_json(answer),
        "shutdown": shared.phase_json(shutdown, setting),
    }

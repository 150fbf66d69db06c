"""A real program's cost: for a terminal, as JSON, and as a page."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from perfd.model.hardware.duration import format_duration
from perfd.programs.strace.caveats import Caveat
from perfd.report import cures as words
from perfd.report.ledger import show_per_cpu
from perfd.report.opening import by_cause, most_on_one
from perfd.report.page import Page, Panel, Table
from perfd.report.setting import machine_json
from perfd.report.terminal import cell_text, paragraph, say, show_caveats, show_fitted
from perfd.studies.causes import cause_name
from perfd.studies.caveats import the_rest, watchdog_cpus
from perfd.studies.compare.diagnosis import watched_cpus
from perfd.studies.program.answer import Answer
from perfd.studies.program.verdict import per_second
from perfd_client.shapes import LedgerView


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _length(ledger: LedgerView) -> str:
    return format_duration(int(float(f"{ledger['now']:.3g}"))) if ledger["now"] else "no time"


def _title(answer: Answer) -> str:
    whole = answer.phases.whole
    span = f", for {_length(whole)}" if whole["now"] else ""
    return f"{answer.name} on {_counted(len(answer.stage.online), 'CPU')}{span}"


def _headlines(answer: Answer) -> list[str]:
    if isinstance(verdict := answer.verdict, str):
        return [] if verdict in answer.caveats else [verdict]
    load, least = verdict.cures.before, "at least " * answer.is_lower_bound
    if verdict.diagnosis is None:
        spared = "the isolated CPUs" if answer.stage.isolated else "every CPU but its own"
        seen = "As far as can be seen, its" if answer.is_lower_bound else "Its"
        sentences = [f"{seen} steady state leaves {spared} alone."]
    else:
        total, worst = map(cell_text, load)
        sentences = [
            f"Its steady state makes {least}{total} disturbances a second, and {worst} on the "
            f"{words.watched_cpu(verdict.cures)}.",
            verdict.diagnosis.sentence,
        ]
    if verdict.never_counted:
        sentences.append(f"Data is lost: {', '.join(verdict.never_counted)} never got a counter.")
    return [*sentences, *filter(None, [verdict.uncured])]


def _whole_run(answer: Answer) -> list[str]:
    ledger = answer.phases.whole
    total, estimates = ledger["total"], ledger["estimates"]
    called = sum(1 for cpu in answer.stats["cpus"] if cpu["xcalls"])
    calls = _counted(sum(answer.calls.values()), "perf call")
    said = f"In all, {calls} made {_counted(total['xcalls'], 'cross-call')}"
    if called:
        said += f" to {_counted(called, 'CPU')}, with {_counted(total['ipis'], 'IPI')}"
    if total["migrations"]:
        said += f", and threads moved {_counted(total['migrations'], 'time')}"
    return [
        f"{said}.",
        f"Estimated: {estimates['taken_ns'] / 1e3:,.0f} µs taken from the CPUs disturbed,"
        f" and {estimates['calling_ns'] / 1e3:,.0f} µs spent calling"
        f"{', besides the moves' if total['migrations'] else ''}.",
    ]


def _phases_table(answer: Answer) -> Table:
    """The watchdog is left out, as it is from the verdict."""
    phases, verdict, stage = answer.phases, answer.verdict, answer.stage
    first, last = by_cause(phases.start_up), by_cause(phases.shutdown)
    del first["watchdog"], last["watchdog"]
    rates: dict[str, float] = {}
    total = worst = None
    if not isinstance(verdict, str):
        total, worst = verdict.cures.before
        for causes in verdict.rates.values():
            for cause, rate in causes.items():
                rates[cause] = rates.get(cause, 0) + rate
    once = first + last
    causes_seen = sorted({*rates, *once}, key=lambda c: (-rates.get(c, 0), -once[c], c))
    most = [most_on_one(each, watched_cpus(stage)) for each in (phases.start_up, phases.shutdown)]
    steady = f"steady, {_length(phases.steady.ledger)}" if phases.steady else "steady"
    return Table(
        "Start-up, steady state and shutdown",
        "Start-up and shutdown are counts, and the steady state is a rate.",
        ["", "start-up", f"a second when {steady}", "shutdown"],
        [
            ("disturbances", first.total(), total, last.total()),
            *(
                (
                    f"  {cause_name(c)}",
                    first[c],
                    None if total is None else rates.get(c, 0),
                    last[c],
                )
                for c in causes_seen
            ),
            (f"worst {'isolated' if stage.isolated else 'other'} CPU", most[0], worst, most[1]),
        ],
    )


def _budget_sentences(answer: Answer) -> list[str]:
    if (budget := answer.stage.options.budget) is None or answer.breaches:
        return answer.breaches
    return [words.within_budget(answer.name, budget)]


def _outside_the_budget(answer: Answer) -> list[str]:
    """What a pass leaves out, and what it rests on."""
    stage, phases = answer.stage, answer.phases
    if stage.options.budget is None or answer.breaches:
        return []
    first, last = (most_on_one(each, stage.isolated) for each in (phases.start_up, phases.shutdown))
    sentences = ["Start-up and shutdown leave the isolated CPUs alone."]
    if first or last:
        sentences = [
            "The budget is for the steady state's mean. An isolated CPU also takes up to "
            f"{_counted(first, 'disturbance')} at start-up, and {last:,} at shutdown."
        ]
    if stage.description is not None:
        watched = watchdog_cpus(stage.description, stage.isolated)
        sentences += words.about_the_watchdog(watched, "program")
    return [*sentences, *[words.PASS_IS_CONDITIONAL] * bool(answer.caveats)]


def _lists(answer: Answer) -> dict[str, Sequence[Caveat]]:
    notes = answer.notes
    return {"skipped": notes.skipped, "not_served": notes.not_served, "assumed": notes.assumed}


def _notes_tables(answer: Answer) -> list[Table]:
    tables = []
    for key, notes in _lists(answer).items():
        heading, width = key.replace("_", " "), 3 if any(n.first_line for n in notes) else 2
        rows = [(note.reason, note.count, note.first_line)[:width] for note in notes]
        title = "Guesses about its calls" if key == "assumed" else heading.capitalize()
        tables.append(Table(title, "", [heading, "times", "first line"][:width], rows))
    return [table for table in tables if table.rows]


def show_answer(answer: Answer, *, stderr: bool) -> None:
    write, gap = partial(paragraph, stderr=stderr), partial(say, "", stderr=stderr)
    show_caveats(answer.caveats, stderr=stderr)
    write(_title(answer), "bold")
    write(answer.machine)
    if headlines := _headlines(answer):
        gap()
    for number, sentence in enumerate(headlines):
        write(sentence, "" if number else "bold")
    if not isinstance(answer.verdict, str):
        words.show_cures(answer.verdict.cures, stderr=stderr)
    if answer.calls:
        table = _phases_table(answer)
        gap()
        show_fitted(table.headings, table.rows, stderr=stderr)
        gap()
        write(" ".join(_whole_run(answer)))
        # A program's own output comes first, and its summary must not push that away.
        if not stderr:
            gap()
            show_per_cpu(answer.phases.whole, len(answer.stage.cpus), if_short=True)
    for table in _notes_tables(answer):
        gap()
        show_fitted(table.headings, table.rows, stderr=stderr)
    gap()
    for sentence in the_rest(answer.assumptions, answer.caveats):
        write(sentence)


def show_budget(answer: Answer) -> None:
    for sentence in _budget_sentences(answer):
        paragraph(sentence, "red" if answer.breaches else "green", stderr=True)
    for sentence in _outside_the_budget(answer):
        paragraph(sentence, stderr=True)


def _phase_json(ledger: LedgerView, isolated: Sequence[int]) -> dict[str, Any]:
    return {
        "span_ns": ledger["now"],
        "counts": ledger["total"],
        "estimates": ledger["estimates"],
        "worst_isolated_cpu": most_on_one(ledger, isolated) if isolated else None,
        "entries": ledger["entries"],
    }


def _steady_json(answer: Answer) -> dict[str, Any] | None:
    if (steady := answer.phases.steady) is None or isinstance(answer.verdict, str):
        return None
    return {
        **_phase_json(steady.ledger, answer.stage.isolated),
        **answer.verdict.cures.before._asdict(),
        "entries": [
            {**each, "per_second": per_second(steady, each)} for each in steady.ledger["entries"]
        ],
    }


def _verdict_json(answer: Answer) -> dict[str, Any]:
    if isinstance(verdict := answer.verdict, str):
        return {"sentences": [verdict], "cause": None, "cures": [], "never_counted": []}
    diagnosis = verdict.diagnosis
    return {
        "sentences": _headlines(answer),
        "cause": diagnosis and {**diagnosis._asdict(), "sentence": diagnosis.sentence},
        "cures": words.cures_json(verdict.cures),
        "never_counted": verdict.never_counted,
    }


def as_json(answer: Answer) -> dict[str, object]:
    phases, stage = answer.phases, answer.stage
    return {
        **answer.stats,
        "ledger": phases.whole,
        "calls": answer.calls,
        **{key: [asdict(note) for note in notes] for key, notes in _lists(answer).items()},
        "assumptions": answer.assumptions,
        "caveats": answer.caveats,
        "program": answer.name,
        "machine": machine_json(answer.machine, stage.description, stage.cpus, stage.already),
        "isolated": stage.isolated,
        "lower_bound": answer.is_lower_bound,
        "start_up": _phase_json(phases.start_up, stage.isolated),
        "steady": _steady_json(answer),
        "shutdown": _phase_json(phases.shutdown, stage.isolated),
        "verdict": _verdict_json(answer),
        "over_budget": answer.breaches,
        "outside_the_budget": _outside_the_budget(answer),
    }


def as_page(answer: Answer) -> Page:
    phases, verdict = answer.phases, answer.verdict
    ledgers = {"start-up": phases.start_up, "shutdown": phases.shutdown}
    if phases.steady is not None:
        ledgers = {"steady state": phases.steady.ledger, **ledgers}
    table = _phases_table(answer)
    return Page(
        _title(answer),
        [
            *_headlines(answer),
            *_budget_sentences(answer),
            *_outside_the_budget(answer),
            " ".join(_whole_run(answer)),
        ],
        [
            Panel(f"{name} ({_length(ledger)})", answer.stage.cpus, ledger)
            for name, ledger in ledgers.items()
        ],
        the_rest(answer.assumptions, answer.caveats),
        answer.stage.isolated,
        answer.caveats,
        answer.machine,
        [
            *(() if isinstance(verdict, str) else words.cures_tables(verdict.cures)),
            table,
            *_notes_tables(answer),
        ],
    )

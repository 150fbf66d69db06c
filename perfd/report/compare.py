"""A comparison of read policies, as a document and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from perfd.cost.causes import cause_name
from perfd.cost.result import by_cause, by_cpu, most_on_one
from perfd.model.hardware.clock import format_duration
from perfd.model.machine.costs import complete_profile
from perfd.notes import texts
from perfd.report import answer as shared
from perfd.report.document import Block, Document, Panel, Table, paragraphs
from perfd.report.ledger import as_counts, figure_name
from perfd.studies.compare import Comparison, collected_by
from perfd.studies.cures.trying import SAVING_MIN, aimed_at
from perfd.workloads.agent.outcome import Outcome
from perfd.workloads.agent.policies import POLICIES
from perfd_client.shapes import LedgerView

_FIGURES = ("xcalls", "ipis", "wakeups", "migrations", "thread_wakeups", "exits", "avoided")
_BEST = {
    "disturbances": "Fewest disturbances",
    "time": "Least time taken from other CPUs (estimated)",
    "sweep": "Shortest sweep (estimated)",
}
_Row = Sequence[object]


def _described(comparison: Comparison, outcome: Outcome) -> str:
    question, isolated = comparison.question, comparison.question.setting.isolated
    span, counts = format_duration(question.span_ns), by_cpu(outcome.ledger)
    figure = {
        "sweep": f"{format_duration(outcome.sweep_ns)} a sweep",
        "time": f"{format_duration(outcome.taken_ns)} in {span}",
        "disturbances": f"{counts.total():,} in {span}"
        + f", {sum(counts[cpu] for cpu in isolated):,} on isolated CPUs" * bool(isolated),
    }[comparison.aim]
    return f"{outcome.policy} ({POLICIES[outcome.policy].summary}): {figure}."


def _is_recommended(outcome: Outcome) -> bool:
    return bool(outcome.result.collected.counters) and not outcome.never_counted


def _ranking(comparison: Comparison) -> Iterator[str]:
    question, aim, outcomes, _, winner, complete, _ = comparison
    if not _is_recommended(winner):
        yield "No policy is recommended: under each that was run, events never run."
    best = _BEST[aim] + " of isolated CPUs" * (
        aim == "disturbances" and bool(question.setting.isolated)
    )
    yield f"{best}: " * (len(outcomes) > 1) + _described(comparison, winner)
    if winner is not complete:
        shortfall = [collected_by(winner).lacks(collected_by(complete)), *winner.given_up()]
        yield f"But it collects less: {'; '.join(filter(None, shortfall))}."
        fullest = "that loses least" if complete.given_up() else "without losing data"
        yield f"Cheapest {fullest}: {_described(comparison, complete)}"
    if losses := complete.given_up():
        yield f"Under {complete.policy}, data is lost: {'; '.join(losses)}."
    for today in outcomes:
        if today.policy == question.agent.policy and today not in (winner, complete):
            yield f"Today it uses {_described(comparison, today)}"
            if today.never_counted and not complete.never_counted:
                yield f"That loses data: {'; '.join(today.given_up())}."


def _lead(comparison: Comparison, title: str) -> list[Block]:
    """Build the opening. The ranking leads, unless there is a budget or the best saves little."""
    answer, setting = comparison.answer, comparison.question.setting
    ranking = paragraphs([" ".join(_ranking(comparison))])
    cost = shared.cost_sentences(answer, f"The {answer.result.name} policy's")
    now, best = (aimed_at(each.result, setting) for each in (answer, comparison.winner))
    saves_little = comparison.aim == "disturbances" and 0 <= now - best < now * SAVING_MIN
    cause, rest = [*paragraphs(cost), *shared.best_cure(answer)], shared.context(answer, title)
    if answer.ruling or (saves_little and _is_recommended(comparison.winner)):
        return [*shared.headline(answer), *cause, *ranking, *rest]
    return [*ranking, *cause, *rest]


def _by_cause(name: str, ledgers: Sequence[LedgerView]) -> Iterator[_Row]:
    causes = list(map(by_cause, ledgers))
    yield name, *(each.total() for each in causes)
    for cause, _ in sum(causes, Counter[str]()).most_common():
        yield f"  {cause_name(cause)}", *(each[cause] for each in causes)


def _steady_rows(comparison: Comparison) -> Iterator[_Row]:
    setting, results = comparison.question.setting, [each.result for each in comparison.outcomes]
    yield from _by_cause("disturbances", [each.ledger for each in comparison.outcomes])
    totals = [as_counts(each.ledger["total"]) for each in comparison.outcomes]
    for key in _FIGURES:
        if key in ("xcalls", "ipis") or any(total[key] for total in totals):
            yield figure_name(key), *(total[key] for total in totals)
    yield f"{shared.worst_cpu(setting)}/s", *(r.load(setting.watched)[1] for r in results)
    yield "  in its worst second", *(max(r.worst_second.values(), default=0) for r in results)
    yield "counters collected", *(r.collected.counters for r in results)
    yield "% of time counting", *(round(100 * (r.collected.counted_share or 0)) for r in results)


def _once_rows(comparison: Comparison) -> Iterator[_Row]:
    isolated = comparison.question.setting.isolated
    ends = zip(*(_ends(each) for each in comparison.outcomes), strict=True)
    for name, ledgers in zip(("opening", "closing"), ends, strict=True):
        yield from _by_cause(name, ledgers)
        if isolated:
            yield "  worst isolated CPU", *(most_on_one(each, isolated) for each in ledgers)


def _ends(outcome: Outcome) -> tuple[LedgerView, LedgerView]:
    assert outcome.result.start_up and outcome.result.shutdown
    return outcome.result.start_up, outcome.result.shutdown


def _reopening_rows(comparison: Comparison) -> Iterator[_Row]:
    if not any(found := [each.reopening for each in comparison.outcomes]):
        return
    yield "disturbances", *(each and each.disturbances for each in found)
    peaks = {"in its worst second": [each and each.worst_second for each in found]}
    if comparison.question.jitter_ns:
        peaks["that, with no jitter"] = [
            each and each.worst_second_without_jitter for each in found
        ]
    for label, row in peaks.items():
        yield label, *(each and each.total for each in row)
        yield "  on one CPU", *(each and each.on_one_cpu for each in row)


def _time_rows(comparison: Comparison) -> Iterator[_Row]:
    outcomes = comparison.outcomes
    sweeps = [each.sweep_ns for each in outcomes]
    for label, times in {
        "taken from other CPUs": [each.taken_ns for each in outcomes],
        "one sweep": sweeps,
        "  readers together": [each.together_ns for each in outcomes],
        "  readers in turn": [each.in_turn_ns for each in outcomes],
        "skew within it": [each.skew_ns for each in outcomes],
    }.items():
        if not (label.startswith(" ") and times == sweeps):
            yield label, *(round(ns / 1000) for ns in times)
    for key in ("p50", "p90", "p99", "max"):
        yield f"one read, {key}", *(round(each.latency_ns[key] / 1000, 1) for each in outcomes)


def _assumptions(comparison: Comparison) -> list[str]:
    question = comparison.question
    notes = (note for each in comparison.outcomes for note in each.result.notes)
    profile = complete_profile(question.setting.spare.description.costs).name
    said = texts(note for note in notes if note.code in ("stand_in", "statement", "caution"))
    said.append(f"Times are estimates from the cost profile {profile}.")
    if run := sorted({each.sweeps_run for each in comparison.outcomes} - {question.sweeps}):
        said.append(
            f"{' or '.join(map(str, run))} sweeps were run, and their costs scaled to the "
            f"{question.sweeps:,} in {format_duration(question.span_ns)}. --full runs them all."
        )
    return said


def as_document(comparison: Comparison) -> Document:
    question, outcomes = comparison.question, comparison.outcomes
    setting, names = question.setting, ["", *(each.policy for each in outcomes)]
    every = format_duration(question.interval_ns)
    doing = "sampling" if question.only_samples else f"reading every {every}"
    title = (
        f"{question.agent.name} on {len(setting.online):,} CPUs, {doing} for "
        f"{format_duration(question.span_ns)}"
    )
    tables = [
        Table(heading, names, rows)
        for heading, find_rows in (
            ("Steady state", _steady_rows),
            ("Reopening, which is part of the steady state", _reopening_rows),
            ("Opening and closing, once only", _once_rows),
            ("Estimated times, µs", _time_rows),
        )
        if (rows := list(find_rows(comparison)))
    ]
    losses = [
        f"{each.policy} gives up data: {'; '.join(each.given_up())}."
        for each in outcomes
        if each.given_up()
    ]
    losses += [f"{policy} was not run: {why}." for policy, why in comparison.skipped.items()]
    panels = [
        Panel(
            each.policy,
            setting.cpus,
            each.ledger,
            {
                "taken from other CPUs, readers included": each.taken_ns,
                "one sweep": each.sweep_ns,
                "skew": each.skew_ns,
                "one read, p99": each.latency_ns["p99"],
            },
            each.given_up(),
        )
        for each in outcomes
    ]
    own = [*tables, *paragraphs(losses)]
    detail = shared.detail_of(comparison.answer, own, _assumptions(comparison))
    return Document(title, _lead(comparison, title), detail, panels, setting.isolated)


def _policy_json(outcome: Outcome, comparison: Comparison) -> dict[str, Any]:
    setting, result, reopening = comparison.question.setting, outcome.result, outcome.reopening
    opening, closing = (shared.phase_json(each, setting) for each in _ends(outcome))
    return {
        "sweeps_run": outcome.sweeps_run,
        "counts": outcome.ledger["total"],
        "worst_cpu_per_second": result.load(setting.watched).worst_cpu_per_second,
        **shared.result_json(result),
        "estimates": {
            "taken_ns": outcome.taken_ns,
            "sweep_ns": outcome.sweep_ns,
            "skew_ns": outcome.skew_ns,
            "sweep_together_ns": outcome.together_ns,
            "sweep_in_turn_ns": outcome.in_turn_ns,
            "latency_ns": outcome.latency_ns,
        },
        "data": {
            "counters": result.collected.counters,
            "counted_share": result.collected.counted_share,
            "masked_cpus": outcome.masked_cpus,
            "never_counted": outcome.never_counted,
            "guest_counters_lost": outcome.guest_counters_lost,
            "unread_cpus": outcome.unread_cpus,
            "stale_ns": outcome.stale_ns,
        },
        "entries": outcome.ledger["entries"],
        "opening": opening,
        "closing": closing,
        "reopening": reopening
        and {
            **reopening._asdict(),
            "worst_second": reopening.worst_second._asdict(),
            "worst_second_without_jitter": reopening.worst_second_without_jitter._asdict(),
        },
    }


def as_json(comparison: Comparison) -> dict[str, Any]:
    question = comparison.question
    common = shared.answer_json(comparison.answer, [*_ranking(comparison)], question.guest_groups)
    common["verdict"] |= {
        "aim": comparison.aim,
        "winner": comparison.winner.policy,
        "best_complete": comparison.best_complete.policy,
        "recommended": _is_recommended(comparison.winner),
    }
    return {
        "agent": question.agent.name,
        "harshest_rates": {comparison.answer.result.name: shared.harshest_json(comparison.answer)},
        "own_policy": question.agent.policy,
        **common,
        "interval_ns": question.interval_ns,
        "span_ns": question.span_ns,
        "sweeps": question.sweeps,
        "policies": {each.policy: _policy_json(each, comparison) for each in comparison.outcomes},
        "skipped": comparison.skipped,
        "assumptions": _assumptions(comparison),
    }

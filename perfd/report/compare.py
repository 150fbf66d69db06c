"""A comparison of read policies, for a terminal, as JSON, and as a page."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from perfd.model.hardware.duration import format_duration
from perfd.report.cures import cures_json, cures_tables, show_cures, watched_cpu
from perfd.report.ledger import as_counts
from perfd.report.opening import opening_json, opening_table, reopening_table
from perfd.report.page import Page, Panel, Table
from perfd.report.setting import machine_json
from perfd.report.terminal import paragraph, say, show_caveats, show_fitted
from perfd.report.verdict import answer, budget_sentences, outside_the_budget
from perfd.studies.causes import cause_name
from perfd.studies.caveats import the_rest
from perfd.studies.compare.comparison import Comparison
from perfd.studies.compare.diagnosis import watched_cpus
from perfd.studies.compare.outcome import Outcome

_COUNTS = {
    "xcalls": "cross-calls",
    "ipis": "IPIs",
    "wakeups": "idle wakeups",
    "migrations": "reader moves",
    "thread_wakeups": "thread wakeups",
    "exits": "VM exits forced",
    "avoided": "cross-calls avoided",
}


def _title(comparison: Comparison) -> str:
    question = comparison.question
    every = format_duration(question.interval_ns)
    doing = "sampling" if question.only_samples else f"reading every {every}"
    return (
        f"{question.agent.name} on {len(question.online):,} CPUs, {doing} for "
        f"{format_duration(question.span_ns)}"
    )


def _worst_rate(comparison: Comparison, outcome: Outcome) -> float:
    return max(outcome.rates(watched_cpus(comparison.question)).values(), default=0.0)


def _counts(comparison: Comparison) -> list[Sequence[object]]:
    """A row for each cause, and for each figure that any policy has."""
    outcomes = comparison.outcomes
    causes = [sum(each.disturbances().values(), Counter[str]()) for each in outcomes]
    totals = [as_counts(each.ledger["total"]) for each in outcomes]
    return [
        ("disturbances", *(total["disturbances"] for total in totals)),
        *(
            (f"  {cause_name(cause)}", *(counts[cause] for counts in causes))
            for cause, _ in sum(causes, Counter[str]()).most_common()
        ),
        *(
            (label, *(total[key] for total in totals))
            for key, label in _COUNTS.items()
            if key in ("xcalls", "ipis") or any(total[key] for total in totals)
        ),
        (
            f"{watched_cpu(comparison.cures)}/s",
            *(_worst_rate(comparison, each) for each in outcomes),
        ),
        ("counters collected", *(each.series for each in outcomes)),
        ("% of time counting", *(round(100 * each.counted_share) for each in outcomes)),
    ]


def _times(outcomes: Sequence[Outcome]) -> list[Sequence[object]]:
    rows = {
        "taken from other CPUs": [each.taken_ns for each in outcomes],
        "one sweep": [each.sweep_ns for each in outcomes],
        "  readers together": [each.together_ns for each in outcomes],
        "  readers in turn": [each.in_turn_ns for each in outcomes],
        "skew within it": [each.skew_ns for each in outcomes],
    }
    for label in ("  readers together", "  readers in turn"):
        if rows[label] == rows["one sweep"]:
            del rows[label]
    return [
        *((label, *(round(ns / 1000) for ns in times)) for label, times in rows.items()),
        *(
            (f"one read, {key}", *(round(each.latency_ns[key] / 1000, 1) for each in outcomes))
            for key in ("p50", "p90", "p99", "max")
        ),
    ]


def _not_run(comparison: Comparison) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for policy, reason in comparison.skipped.items():
        by_reason.setdefault(reason, []).append(policy)
    return [
        f"{', '.join(names)} {'was' if len(names) == 1 else 'were'} not run: {reason}."
        for reason, names in by_reason.items()
    ]


def _apart(comparison: Comparison) -> list[Table]:
    return [each for each in (reopening_table(comparison), opening_table(comparison)) if each]


def show_comparison(comparison: Comparison) -> None:
    outcomes = comparison.outcomes
    names = [outcome.policy for outcome in outcomes]
    paragraph(_title(comparison), "bold")
    paragraph(comparison.machine)
    show_caveats(comparison.caveats)
    say("")
    for number, sentence in enumerate(answer(comparison)):
        paragraph(sentence, "" if number else "bold")
    show_cures(comparison.cures)
    say("")
    show_fitted(["steady state", *names], _counts(comparison))
    say("")
    for table in _apart(comparison):
        show_fitted(table.headings, table.rows)
        say("")
    show_fitted(["estimated times, µs", *names], _times(outcomes))
    say("")
    for outcome in outcomes:
        if losses := outcome.given_up():
            paragraph(f"{outcome.policy} gives up data: {'; '.join(losses)}.")
    for sentence in (*_not_run(comparison), *the_rest(comparison.assumptions, comparison.caveats)):
        paragraph(sentence)


def show_budget(comparison: Comparison) -> None:
    for sentence in budget_sentences(comparison):
        paragraph(sentence, "red" if comparison.breaches else "green", stderr=True)
    for sentence in outside_the_budget(comparison):
        paragraph(sentence, stderr=True)


def as_json(comparison: Comparison) -> dict[str, Any]:
    question, verdict, diagnosis = comparison.question, comparison.verdict, comparison.diagnosis
    return {
        "caveats": comparison.caveats,
        "machine": machine_json(
            comparison.machine,
            question.description,
            question.cpus,
            question.already,
            question.guest_groups,
        ),
        "agent": question.agent.name,
        "own_policy": question.agent.policy,
        "interval_ns": question.interval_ns,
        "span_ns": question.span_ns,
        "sweeps": question.sweeps,
        "isolated": question.isolated,
        "verdict": {
            "aim": comparison.aim,
            "winner": verdict.winner.policy,
            "best_complete": verdict.best_complete.policy,
            "recommended": verdict.is_recommended,
            "sentences": verdict.sentences,
            "cause": diagnosis and {**diagnosis._asdict(), "sentence": diagnosis.sentence},
            "cures": cures_json(comparison.cures),
        },
        "policies": {
            each.policy: {
                "sweeps_run": each.sweeps_run,
                "counts": each.ledger["total"],
                "worst_cpu_per_second": _worst_rate(comparison, each),
                "estimates": {
                    "taken_ns": each.taken_ns,
                    "sweep_ns": each.sweep_ns,
                    "skew_ns": each.skew_ns,
                    "sweep_together_ns": each.together_ns,
                    "sweep_in_turn_ns": each.in_turn_ns,
                    "latency_ns": each.latency_ns,
                },
                "data": {
                    "counters": each.series,
                    "counted_share": each.counted_share,
                    "masked_cpus": each.masked_cpus,
                    "never_counted": each.never_counted,
                    "guest_counters_lost": each.guest_counters_lost,
                    "unread_cpus": each.unread_cpus,
                    "stale_ns": each.stale_ns,
                },
                "entries": each.ledger["entries"],
                **opening_json(each, question.isolated),
            }
            for each in comparison.outcomes
        },
        "skipped": comparison.skipped,
        "over_budget": comparison.breaches,
        "outside_the_budget": outside_the_budget(comparison),
        "assumptions": comparison.assumptions,
    }


def as_page(comparison: Comparison) -> Page:
    panels = [
        Panel(
            each.policy,
            comparison.question.cpus,
            each.ledger,
            {
                "taken from other CPUs, readers included": each.taken_ns,
                "one sweep": each.sweep_ns,
                "skew": each.skew_ns,
                "one read, p99": each.latency_ns["p99"],
            },
            each.given_up(),
        )
        for each in comparison.outcomes
    ]
    return Page(
        _title(comparison),
        [*answer(comparison), *budget_sentences(comparison), *outside_the_budget(comparison)],
        panels,
        [*the_rest(comparison.assumptions, comparison.caveats), *_not_run(comparison)],
        comparison.question.isolated,
        comparison.caveats,
        comparison.machine,
        cures_tables(comparison.cures) + _apart(comparison),
    )

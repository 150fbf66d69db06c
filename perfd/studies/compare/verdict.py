"""Which policy wins, and whether a budget holds."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from perfd.errors import BadInput
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.hardware.duration import format_duration
from perfd.studies.causes import cause_name
from perfd.studies.compare.diagnosis import Rates
from perfd.studies.compare.outcome import Outcome
from perfd.studies.compare.policies import POLICIES
from perfd.studies.compare.question import Question

Aim = Literal["disturbances", "time", "sweep"]

_BEST: Mapping[Aim, str] = {
    "disturbances": "Fewest disturbances",
    "time": "Least time taken from other CPUs (estimated)",
    "sweep": "Shortest sweep (estimated)",
}
# Rotation's phase moves the share a little even between policies that open the same events.
_SHARE_TOLERANCE = 0.01
_BREACHES_MAX = 4
# Beyond these, 0.1 and 0.2 would be over a budget of 0.3.
_DIGITS = 9


class Collected(NamedTuple):
    """What a policy collects. The greatest is the fullest."""

    series: int
    counted_share: float

    def is_less_than(self, fullest: "Collected") -> bool:
        return (
            self.series < fullest.series
            or self.counted_share < fullest.counted_share - _SHARE_TOLERANCE
        )


class Verdict(NamedTuple):
    winner: Outcome
    #: The best of those that collect as much as any does; often the winner itself.
    best_complete: Outcome
    sentences: list[str]
    #: False if even the winner has events that never run.
    is_recommended: bool


def score(question: Question, outcome: Outcome, aim: Aim) -> tuple[float, ...]:
    """Lower is better. Isolated CPUs come before the rest, and the other aims break ties."""
    on_isolated = sum(outcome.rates(question.isolated).values())
    # Events that are open on a CPU and never read there are worse than a mask that says so.
    disturbances = (on_isolated, bool(outcome.unread_cpus), outcome.ledger["total"]["disturbances"])
    if aim == "disturbances":
        return (*disturbances, outcome.taken_ns, outcome.sweep_ns)
    return (outcome.taken_ns if aim == "time" else outcome.sweep_ns, *disturbances)


def _figure(question: Question, outcome: Outcome, aim: Aim) -> str:
    span = format_duration(question.span_ns)
    if aim == "sweep":
        return f"{format_duration(outcome.sweep_ns)} a sweep"
    if aim == "time":
        return f"{format_duration(outcome.taken_ns)} in {span}"
    figure = f"{outcome.ledger['total']['disturbances']:,} in {span}"
    if question.isolated:
        by_cpu = outcome.disturbances()
        figure += f", {sum(by_cpu[cpu].total() for cpu in question.isolated):,} on isolated CPUs"
    return figure


def _shortfall(outcome: Outcome, fullest: Collected) -> str:
    if outcome.series < fullest.series:
        return "; ".join(
            [f"{outcome.series:,} of {fullest.series:,} counters", *outcome.given_up()]
        )
    return (
        f"its events count {outcome.counted_share:.0%} of the time, "
        f"against {fullest.counted_share:.0%}"
    )


def decide(question: Question, outcomes: Sequence[Outcome], aim: Aim) -> Verdict:
    # An event that never runs is always cheapest, and is no answer.
    ranked = sorted(
        outcomes,
        key=lambda each: (not each.series, bool(each.never_counted), score(question, each, aim)),
    )
    winner = ranked[0]
    collected = {each.policy: Collected(each.series, each.counted_share) for each in ranked}
    fullest = max(collected.values())
    best_complete = next(
        each for each in ranked if not collected[each.policy].is_less_than(fullest)
    )

    def described(outcome: Outcome) -> str:
        summary = POLICIES[outcome.policy].summary
        return f"{outcome.policy} ({summary}): {_figure(question, outcome, aim)}."

    best = _BEST[aim] + (" of isolated CPUs" if aim == "disturbances" and question.isolated else "")
    sentences = [f"{best}: {described(winner)}" if len(ranked) > 1 else described(winner)]
    is_recommended = bool(winner.series) and not winner.never_counted
    if not is_recommended:
        sentences.insert(0, "No policy is recommended: under each that was run, events never run.")
    if winner is not best_complete:
        sentences.append(f"But it collects less: {_shortfall(winner, fullest)}.")
        fullest_is = "that loses least" if best_complete.given_up() else "without losing data"
        sentences.append(f"Cheapest {fullest_is}: {described(best_complete)}")
    if losses := best_complete.given_up():
        sentences.append(f"Under {best_complete.policy}, data is lost: {'; '.join(losses)}.")
    for today in ranked:
        if today.policy == question.agent.policy and today not in (winner, best_complete):
            sentences.append(f"Today it uses {described(today)}")
            if today.never_counted and not best_complete.never_counted:
                sentences.append(f"That loses data: {'; '.join(today.given_up())}.")
    return Verdict(winner, best_complete, sentences, is_recommended)


def check_budget(budget: float | None, isolated: Sequence[int]) -> None:
    if budget is not None and not isolated:
        raise BadInput("--budget needs --isolated, to say which CPUs it protects")
    if budget is not None and not math.isfinite(budget):
        raise BadInput(f"--budget must be a number, and {budget} is not one")


def _beside(budget: float, rate: float) -> str:
    """Three digits, unless it takes more to tell the rate from the budget."""
    short = round(rate) if rate >= 100 else float(f"{rate:.3g}")
    return f"{short if (short > budget) == (rate > budget) else rate:,.12g}"


def over_budget(
    who: str, by_cpu: Rates, isolated: Sequence[int], budget: float, span_ns: int = SECOND
) -> list[str]:
    """A sentence for each set of isolated CPUs that are over it for the same reasons."""
    rates = {cpu: sum(by_cpu[cpu].values()) * SECOND / span_ns for cpu in isolated}
    over = [cpu for cpu in isolated if round(rates[cpu], _DIGITS) > budget]

    def saying(cpu: int) -> str:
        causes = ", ".join(
            f"{cause_name(cause)} {_beside(budget, count * SECOND / span_ns)}"
            for cause, count in sorted(by_cpu[cpu].items(), key=lambda pair: -pair[1])
        )
        rate = _beside(budget, rates[cpu])
        return f"{rate} times a second, over the budget of {budget:g} ({causes})"

    alike: dict[str, list[int]] = {}
    for cpu in over:
        alike.setdefault(saying(cpu), []).append(cpu)
    if len(alike) > _BREACHES_MAX:
        # A real program reaches each CPU at a different moment, so no two are quite alike.
        alike = {f"up to {saying(max(over, key=rates.__getitem__))}": over}
    return [
        f"{who}: isolated "
        + (f"CPU {cpus[0]} is" if len(cpus) == 1 else f"CPUs {format_cpu_list(cpus)} are each")
        + f" disturbed {said}."
        for said, cpus in alike.items()
    ]


def never_ran(outcome: Outcome) -> list[str]:
    """An event that never runs disturbs nobody, so its figures say nothing of a working agent."""
    if not outcome.never_counted:
        nothing = f"{outcome.policy}: its figures prove nothing, as it collects no counter."
        return [] if outcome.series else [nothing]
    return [got_no_counter(outcome.policy, list(outcome.never_counted))]


def got_no_counter(who: str, events: Sequence[str]) -> str:
    return f"{who}: its figures prove nothing, as {', '.join(events)} never got a counter."

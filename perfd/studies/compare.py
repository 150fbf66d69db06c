"""One agent under several read policies: which wins, and whether its own keeps a budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Literal, NamedTuple, cast

from perfd.cost.gate import Budget, Ruling, gate
from perfd.cost.result import Collected, Result
from perfd.cost.setting import Setting
from perfd.errors import BadInput
from perfd.formats.agent import PolicyName
from perfd.studies.answer import Answer, answer
from perfd.studies.cures.remedies import remedies
from perfd.studies.cures.trying import Cure, try_cures
from perfd.workloads.agent.outcome import Outcome, evaluate
from perfd.workloads.agent.policies import POLICIES, DoesNotApply
from perfd.workloads.agent.question import Question
from perfd.workloads.agent.quick import quick_result
from perfd.workloads.agent.set_up import set_up_each
from perfd.workloads.agent.timetable import check_size
from perfd.workloads.tracing import Tracer

Aim = Literal["disturbances", "time", "sweep"]
_GRAVEST_FIRST = ("over", "cannot_tell", "pass")


class Comparison(NamedTuple):
    question: Question
    aim: Aim
    outcomes: list[Outcome]
    #: Policy → why it was not run.
    skipped: dict[PolicyName, str]
    winner: Outcome
    #: The best of those that collect as much as any does; often the winner itself.
    best_complete: Outcome
    #: Of a policy that breaks the budget, or else the agent's own.
    answer: Answer


def run_policies(
    question: Question,
    policies: Sequence[PolicyName],
    needed: Sequence[PolicyName] = (),
    *,
    in_full: bool = False,
    emit: bool = False,
    tracer: Tracer | None = None,
    on_progress: Callable[[Fraction], None] = lambda share: None,
) -> tuple[list[Outcome], dict[PolicyName, str]]:
    """Run each policy that applies, and say why the others do not. Those `needed` must apply."""
    plans, skipped = {}, {}
    for policy in policies:
        try:
            plans[policy] = POLICIES[policy].plan(question)
        except DoesNotApply as reason:
            if policy in needed or len(policies) == 1:
                raise BadInput(f"the policy {policy} does not apply: {reason}") from None
            skipped[policy] = str(reason)
    if not plans:
        raise BadInput("no policy applies: " + "; ".join(skipped.values()))
    check_size(question, plans.values(), in_full=in_full, emit=emit)
    set_ups = set_up_each(question, list(plans.values()), keep_steps=emit)
    outcomes = []

    def advance(share: Fraction) -> None:
        on_progress(share / len(plans))

    for policy, plan in plans.items():
        if tracer is not None:
            tracer.begin(policy, len(question.setting.cpus))
        on_span = None if tracer is None else tracer.record
        outcomes.append(
            evaluate(
                question,
                policy,
                plan,
                next(set_ups),
                in_full=in_full,
                emit=emit,
                on_span=on_span,
                on_progress=advance,
            )
        )
    return outcomes, skipped


def compare(
    question: Question,
    outcomes: list[Outcome],
    skipped: dict[PolicyName, str],
    gated: Sequence[PolicyName],
    aim: Aim,
    budget: Budget,
    *,
    in_full: bool = False,
) -> Comparison:
    """Rank the outcomes, and hold the budget against each of the `gated` policies."""
    # An event that never runs is always cheapest, and is no answer.
    ranked = sorted(
        outcomes,
        key=lambda each: (
            not each.result.collected.counters,
            bool(each.never_counted),
            _score(question.setting, each, aim),
        ),
    )
    fullest = max(map(collected_by, ranked))
    best_complete = next(each for each in ranked if not collected_by(each).lacks(fullest))

    held = [each for each in outcomes if each.policy in gated]
    todays = [each for each in held if each.policy == question.agent.policy]
    diagnosed, ruling = [*todays, best_complete][0], None
    if budget.is_set:
        rulings = [_gate(question, each, budget, in_full) for each in held]
        ruling = min(rulings, key=lambda each: _GRAVEST_FIRST.index(each.verdict))
        diagnosed = held[rulings.index(ruling)]
        ruling = ruling._replace(breaches=[said for each in rulings for said in each.breaches])

    def cure(worst: Result, where: Setting, cause: str | None) -> list[Cure]:
        starved = bool(worst.collected.never_counted)
        proposed = remedies(replace(question, setting=where), cause, starved=starved)
        return try_cures(proposed, cast(PolicyName, worst.name), worst, budget, in_full=in_full)

    found = answer(diagnosed.result, question.setting, budget, ruling, cure, diagnosed.policy)
    found = found._replace(run_in=partial(_run_in, question, diagnosed.policy, in_full))
    return Comparison(question, aim, outcomes, skipped, ranked[0], best_complete, found)


def collected_by(outcome: Outcome) -> Collected:
    """What policies are compared by: their counters, and the share of time that those count."""
    return Collected(*outcome.result.collected[:2])


def _run_in(question: Question, policy: PolicyName, in_full: bool, setting: Setting) -> Result:
    return quick_result(replace(question, setting=setting), policy, None, in_full=in_full)


def _gate(question: Question, outcome: Outcome, budget: Budget, in_full: bool) -> Ruling:
    run_in = partial(_run_in, question, outcome.policy, in_full)
    return gate(outcome.result, question.setting, budget, run_in)


def _score(setting: Setting, outcome: Outcome, aim: Aim) -> tuple[float, ...]:
    """Lower is better. Isolated CPUs come before the rest, and the other aims break ties."""
    on_isolated = sum(map(outcome.result.rate, setting.isolated))
    # Events that are open on a CPU and never read there are worse than a mask that says so.
    disturbances = (on_isolated, bool(outcome.unread_cpus), outcome.ledger["total"]["disturbances"])
    if aim == "disturbances":
        return (*disturbances, outcome.taken_ns, outcome.sweep_ns)
    return (outcome.taken_ns if aim == "time" else outcome.sweep_ns, *disturbances)

"""Running each remedy on the model, to see what it leaves."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from perfd.cost.gate import Budget, gate, rule
from perfd.cost.result import Load, Result
from perfd.cost.setting import Setting
from perfd.formats.agent import PolicyName
from perfd.studies.cures.remedies import Remedy
from perfd.workloads.agent.policies import DoesNotApply
from perfd.workloads.agent.quick import quick_result

#: A change that saves less than this share does not help.
SAVING_MIN = 0.1


class Cure(NamedTuple):
    name: str
    action: str
    gives_up: str
    load: Load
    #: Events that get no counter with it. It is then no cure, whatever its figure.
    never_counted: tuple[str, ...]
    helps: bool
    #: None with no budget, or if the gate cannot tell.
    within_budget: bool | None


def aimed_at(result: Result, setting: Setting) -> float:
    load = result.load(setting.watched)
    return load.worst_cpu_per_second if setting.isolated else load.per_second


def try_cures(
    proposed: Iterable[Remedy],
    policy: PolicyName,
    before: Result,
    budget: Budget,
    *,
    in_full: bool = False,
    as_the_workloads: Callable[[Result], Result] = lambda result: result,
) -> list[Cure]:
    """Run each remedy alone under this policy. Those that pass come first, then those that help."""

    def tried(remedy: Remedy) -> Iterator[Cure]:
        def run_in(setting: Setting) -> Result:
            question = replace(remedy.question, setting=setting)
            return as_the_workloads(quick_result(question, policy, remedy.cpus, in_full=in_full))

        setting = remedy.question.setting
        try:
            result = run_in(setting)
        except DoesNotApply:
            return
        if any(note.code == "refused" for note in result.notes):
            return
        starved = result.collected.never_counted
        # A cure for events that never run helps by running them, whatever that costs.
        helps = not starved and bool(
            before.collected.never_counted
            or aimed_at(result, setting) < aimed_at(before, setting) * (1 - SAVING_MIN)
        )
        is_within = None
        if budget.is_set:
            verdict = rule(result, setting, budget).verdict
            if verdict == "pass":
                verdict = gate(result, setting, budget, run_in).verdict
            is_within = False if starved or verdict == "over" else verdict == "pass" or None
        load = result.load(setting.watched)
        yield Cure(remedy.name, remedy.action, remedy.gives_up, load, starved, helps, is_within)

    cures = [cure for remedy in proposed if remedy.name != policy for cure in tried(remedy)]
    return sorted(cures, key=lambda cure: (not cure.within_budget, not cure.helps))

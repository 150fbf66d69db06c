"""An agent's result, found cheaply: CPUs that are alike are disturbed alike.

So events are opened on one of each kind. That keeps cures and open assumptions far cheaper than
the policy that they start from.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from perfd.cost.caveats import tickless_cpus
from perfd.cost.result import Result
from perfd.errors import BadInput
from perfd.formats.agent import PolicyName
from perfd.notes import Note
from perfd.workloads.agent.outcome import evaluate
from perfd.workloads.agent.policies import POLICIES, Plan
from perfd.workloads.agent.question import Question
from perfd.workloads.agent.set_up import SetUp

_Figure = TypeVar("_Figure")


def quick_result(
    question: Question, policy: PolicyName, cpus: Sequence[int] | None, *, in_full: bool = False
) -> Result:
    """Run a policy on `cpus`, or on its own. The ledgers hold only one CPU of each kind."""
    try:
        plan = POLICIES[policy].plan(question)
        plan = plan if cpus is None else plan._replace(cpus=cpus)
        # Jitter gives each CPU a timetable of its own.
        kinds = [] if in_full or question.jitter_ns else _kinds_of_cpu(question, plan)
        few = sorted({kind[0] for kind in kinds}.intersection(plan.cpus))
        if kinds and _reach_every_shared_counter(question, plan, few):
            plan = plan._replace(cpus=few)
        else:
            kinds = []
        result = evaluate(question, policy, plan, SetUp(question, plan, keep_steps=False)).result
    except BadInput as refusal:
        return Result(policy, [Note("refused", f"Its events are refused ({refusal}).")])

    def spread(by_cpu: Mapping[int, _Figure]) -> dict[int, _Figure]:
        copies = {cpu: by_cpu[first] for first, *rest in kinds if first in by_cpu for cpu in rest}
        return {**by_cpu, **copies}

    return replace(
        result,
        rates=spread(result.rates),
        worst_second=spread(result.worst_second),
        samples_max=spread(result.samples_max),
    )


def _kinds_of_cpu(question: Question, plan: Plan) -> list[list[int]]:
    groups = (*plan.groups, *question.setting.already, *question.guest_groups)
    shared = {cpu for g in groups if g.anchor.context == "none" for cpu in g.anchor.cpus}
    readers = {plan.reader_of(cpu) for cpu in question.setting.online if plan.reader_of(cpu) != cpu}
    traits = [
        set(plan.cpus),
        set(question.setting.isolated),
        tickless_cpus(plan.description),
        *{group.anchor.cpus for group in groups},
    ]
    container_of = {cpu: name for name, cpus in question.containers.items() for cpu in cpus}
    kinds: defaultdict[object, list[int]] = defaultdict(list)
    unique = shared | readers | {question.setting.home}
    for cpu in question.setting.online:
        info = question.setting.cpus[cpu]
        kind = (
            *(cpu in trait for trait in traits),
            *(info["busy"], info["in_guest"], info["package"], container_of.get(cpu)),
            cpu in question.switch_rates,
        )
        kinds[cpu if cpu in unique else kind].append(cpu)
    return list(kinds.values())


def _reach_every_shared_counter(question: Question, plan: Plan, cpus: list[int]) -> bool:
    """One may live on a masked CPU, and be opened there for a neighbour that is not."""
    return all(
        group.homes(question.setting.spare, cpus) == group.homes(question.setting.spare, plan.cpus)
        for group in plan.groups
        if group.anchor.context == "none"
    )

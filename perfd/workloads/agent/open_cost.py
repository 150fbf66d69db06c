"""What opening and closing cost, for an agent with too many events to do that under each policy.

It is done on a machine of its own. Threads go to every CPU, but events are opened on only one CPU
of each kind, whose rows then stand for the others'.
"""

from collections import Counter, defaultdict
from typing import Any

from perfd.cost.ledgers import sum_up
from perfd.model.hardware.clock import SECOND
from perfd.workloads.agent.policies import Plan
from perfd.workloads.agent.question import Question
from perfd.workloads.agent.set_up import Handle, SetUp
from perfd_client.shapes import LedgerView

_OF_THE_CALLER = (
    ("figures", "locks"),
    ("figures", "opens"),
    ("estimates", "calling_ns"),
)


def rehearse(
    question: Question, plan: Plan, handles: list[Handle]
) -> tuple[LedgerView, LedgerView]:
    """The ledgers of opening, and of closing."""
    handles = [each for each in handles if each.arguments is not None]
    kinds = _kinds(question, handles)
    set_up = SetUp(question, plan, keep_steps=False, only=set(kinds))
    assert set_up.opening is not None
    set_up.client.clock_advance(min(question.interval_ns, SECOND))
    ledgers = set_up.opening, set_up.close_all()
    asked: Counter[int] = Counter()
    run: Counter[int] = Counter()
    for each in handles:
        asked[each.opener] += len(each.names)
        if each.cpu in kinds:
            run[each.opener] += len(each.names)
    for ledger in ledgers:
        _fill_in(ledger, kinds, asked, run)
    return ledgers


def _kinds(question: Question, handles: list[Handle]) -> dict[int, list[int]]:
    """The first CPU of each kind, and the others. One that opens for others is like no other."""
    groups: defaultdict[tuple[int, int], set[int | None]] = defaultdict(set)
    for each in handles:
        groups[each.cpu, each.opener].add(each.group)
    unique = {question.setting.home, *(opener for cpu, opener in groups if opener != cpu)}
    # Whichever closes an event last patches the others' code.
    unique.update(
        {each.group: each.cpu for each in handles if each.cpu != question.setting.home}.values()
    )
    kinds: defaultdict[object, list[int]] = defaultdict(list)
    for (cpu, opener), opened in groups.items():
        info = question.setting.cpus[cpu]
        afar = None if opener == cpu else (opener, info["package"])
        kind = frozenset(opened), info["busy"], info["in_guest"], afar
        kinds[cpu if cpu in unique else kind].append(cpu)
    return {first: others for first, *others in kinds.values()}


def _fill_in(
    ledger: Any, kinds: dict[int, list[int]], asked: Counter[int], run: Counter[int]
) -> None:
    for entry in list(ledger["entries"]):
        if entry["cause"] in ("event.open", "event.close"):
            cpu = entry["cpu"]
            ledger["entries"] += [entry | {"cpu": each} for each in kinds.get(cpu, ())]
            if run[cpu]:
                for part, key in _OF_THE_CALLER:
                    entry[part][key] = entry[part][key] * asked[cpu] // run[cpu]
    ledger["entries"].sort(key=lambda entry: (entry["cpu"], entry["cause"]))
    sum_up(ledger)

"""Cures for a real program, by way of an agent with the same events and interval.

The program itself cannot be changed. So a cure changes each of its rates in the proportion in
which it changes that agent's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from perfd.cost.gate import Budget
from perfd.cost.groups import Group, packed, usable_groups
from perfd.cost.result import Result
from perfd.cost.setting import Setting
from perfd.errors import BadInput
from perfd.formats.agent import Agent, PolicyName, Reading, Sampler
from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.studies.cures.remedies import Remedy, remedies
from perfd.studies.cures.trying import Cure, try_cures
from perfd.workloads.agent.question import Question
from perfd.workloads.agent.quick import quick_result
from perfd.workloads.program.events import Opened
from perfd.workloads.program.habits import Habits

_GROUPS_MAX = 256
_INTERVAL_MIN_NS = MILLISECOND
#: The agent must be disturbed by the main cause on CPUs that have this much of it.
_LIKENESS_MIN = 0.9
_READING = ("event.read", "event.read_group")
_MOVING = ("task.visit", "stopper")

#: Event strings, leader first; whether it is pinned; and how it is read.
_Shape = tuple[tuple[str, ...], bool, str | None]


def cure_program(
    own: Result, habits: Habits, setting: Setting, cause: str | None, budget: Budget
) -> list[Cure]:
    """Raises `BadInput` if the program's events cannot be an agent's."""
    question = _question(own, habits, setting)
    elsewhere = own.by_cause(set(setting.online) - {setting.home})
    moves, reads = (sum(elsewhere.get(c, 0) for c in causes) for causes in (_MOVING, _READING))
    policy: PolicyName = "move" if moves > reads and not question.only_samples else "remote"
    before = quick_result(question, policy, None).rates
    cpus = setting.isolated or setting.online
    alike = own.by_cause(cpu for cpu in cpus if cause in before.get(cpu, ()))
    if cause and alike.get(cause, 0) < _LIKENESS_MIN * own.by_cause(cpus)[cause]:
        cause = None

    def scaled(after: Result) -> Result:
        rates: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for cpu in setting.online:
            real, was, left = (each.get(cpu, {}) for each in (own.rates, before, after.rates))
            for name in {*real, *left}:
                rate, now = real.get(name, 0), left.get(name, 0)
                rates[cpu][name] = rate * now / was[name] if name in was else rate + now
        # What was not seen of the program is not seen with a cure either.
        notes = [note for note in own.notes if note.code != "no_counter"]
        return replace(after, rates=rates, notes=[*notes, *after.notes])

    proposed = [*remedies(question, cause, starved=bool(own.collected.never_counted))]
    proposed += _grouping(question) if cause in _READING else ()
    cures = try_cures(proposed, policy, own, budget, as_the_workloads=scaled)
    return [cure._replace(action=cure.action.removesuffix(" (--interval)")) for cure in cures]


def _question(own: Result, habits: Habits, setting: Setting) -> Question:
    groups = _groups(setting, habits.events, own)
    reads = sum(
        len(each.anchor.cpus) * (len(each.members) if each.read == "each" else 1)
        for each in groups
        if not each.is_sampled
    )
    opens = sum(len(each.anchor.cpus) * len(each.members) for each in groups)
    interval_ns = _every(reads, habits.per_second.get("reads")) or SECOND
    reopen_ns = _every(opens, habits.per_second.get("opens"))
    if "reads" not in habits.per_second:
        groups = [each._replace(is_sampled=True) for each in groups]
    return Question(
        Agent(),
        setting,
        [each._replace(interval_ns=interval_ns) for each in groups],
        interval_ns,
        sweeps=-(-max(SECOND, reopen_ns) // interval_ns),
        mask=setting.housekeeping if setting.isolated and setting.housekeeping else None,
        reopen_ns=reopen_ns,
    )


def _grouping(question: Question) -> Iterator[Remedy]:
    whole = [each._replace(read="group") for each in question.groups]
    groups = packed(question.setting.spare, whole, question.setting.already)
    if groups != question.groups and any(len(each.members) > 1 for each in groups):
        yield Remedy(
            "grouped",
            "Join the events into as few groups as fit, and read each in one call",
            "counting an event when the rest of its group has no room",
            replace(question, groups=groups),
        )


def _every(in_a_round: int, per_second: float | None) -> int:
    """How often a round of so many calls comes, to two figures; 0 for never."""
    if not (in_a_round and per_second):
        return 0
    return max(int(float(f"{SECOND * in_a_round / per_second:.2g}")), _INTERVAL_MIN_NS)


def _groups(setting: Setting, events: list[Opened], own: Result) -> list[Group]:
    """One task's or cgroup's events stand for them all, on each CPU that is disturbed."""
    members: defaultdict[Opened, list[Opened]] = defaultdict(list)
    for event in events:
        members[event.leader or event].append(event)
    owners = Counter(owner for leader in members if (owner := leader.owner))
    kept = {None, *(owner for owner, _ in owners.most_common(1))}
    disturbed = sorted(own.rates) or [setting.home]

    # perf leaves guests out unasked. With none there, saying so only lengthens each name.
    overridden = {} if any(cpu["in_guest"] for cpu in setting.cpus) else {"exclude_guest": False}
    cpus_of: defaultdict[tuple[_Shape, int], set[int]] = defaultdict(set)
    copies: Counter[tuple[_Shape, int]] = Counter()
    for leader, group in members.items():
        if leader.owner not in kept:
            continue
        read_by = next((each.read_by for each in group if each.read_by), None)
        texts = tuple(setting.spare.spelling({**each.arguments, **overridden}) for each in group)
        shape = texts, bool(leader.arguments.get("pinned")), read_by
        for cpu in disturbed if (home := leader.arguments.get("cpu")) is None else [home]:
            copies[shape, cpu] += 1
            cpus_of[shape, copies[shape, cpu]].add(cpu)
    if len(cpus_of) > _GROUPS_MAX:
        raise BadInput(f"it has more than {_GROUPS_MAX} different groups of events")

    groups = []
    for ((texts, pinned, read_by), _), cpus in cpus_of.items():
        read: Reading = "group" if read_by == "event.read_group" else "each"
        sampler = Sampler("{" + ",".join(texts) + "}", pinned=pinned, read=read)
        usable = usable_groups(setting.spare, sampler, sorted(cpus))[0]
        groups += [each._replace(is_sampled=read_by is None) for each in usable]
    if not groups:
        raise BadInput("it has no event open")
    return groups

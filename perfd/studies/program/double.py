"""A double for the program: an agent with the same events, on which `compare`'s cures are run.

The program itself cannot be changed, or run again. So a cure changes each of its rates in the
proportion in which it changes the double's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfd.api.client import LocalClient
from perfd.errors import BadInput
from perfd.formats.agent import Agent, PolicyName, Reading, Sampler
from perfd.model.hardware.clock import MILLISECOND, SECOND
from perfd.studies.compare.cures import Cure, load_in, run_remedy
from perfd.studies.compare.diagnosis import Rates
from perfd.studies.compare.groups import Group, packed, usable_groups
from perfd.studies.compare.policies import DoesNotApply
from perfd.studies.compare.question import Question
from perfd.studies.compare.remedies import Remedy, remedies
from perfd.studies.program.census import Opened
from perfd.studies.program.phases import Steady
from perfd.studies.program.stage import Stage

_GROUPS_MAX = 256
_INTERVAL_MIN_NS = MILLISECOND
#: The double must be disturbed by the main cause on CPUs that have this much of it.
_LIKENESS_MIN = 0.9
_READING = ("event.read", "event.read_group")
_MOVING = ("task.visit", "stopper")

#: Event strings, leader first; whether it is pinned; and how it is read.
_Shape = tuple[tuple[str, ...], bool, str | None]


class Double:
    """Raises `BadInput` if the program's events cannot be an agent's."""

    def __init__(self, stage: Stage, steady: Steady, rates: Rates) -> None:
        assert stage.description is not None
        self._rates = rates
        spare = LocalClient(stage.description)
        groups = _groups(spare, stage, steady.events, rates)
        reads = sum(
            len(each.anchor.cpus) * (len(each.members) if each.read == "each" else 1)
            for each in groups
            if not each.is_sampled
        )
        opens = sum(len(each.anchor.cpus) * len(each.members) for each in groups)
        interval_ns = _every(steady, reads, steady.reads) or SECOND
        reopen_ns = _every(steady, opens, steady.opens)
        if not steady.reads:
            groups = [each._replace(is_sampled=True) for each in groups]
        is_read = not all(each.is_sampled for each in groups)
        self._policy: PolicyName = "move" if is_read and _visits(stage, rates) else "remote"
        housekeeping = sorted(set(stage.online).difference(stage.isolated))
        self._question = Question(
            Agent(),
            stage.description,
            spare,
            stage.cpus,
            [each._replace(interval_ns=interval_ns) for each in groups],
            interval_ns,
            sweeps=-(-max(SECOND, reopen_ns) // interval_ns),
            home=stage.home,
            isolated=stage.isolated,
            mask=housekeeping if stage.isolated and housekeeping else None,
            containers={},
            already=stage.already,
            guest_groups=[],
            reopen_ns=reopen_ns,
        )
        #: What the double costs as it is, and the events that get no counter.
        self.rates, self.never_counted = self._run(Remedy("", "", "", self._question))

    def cures(self, cause: str | None) -> list[Cure]:
        """None at all, if the double is not disturbed as the program is."""
        if cause is not None and not self._reproduces(cause):
            cause = None
        question, cures = self._question, []
        proposed = [*remedies(question, cause, starved=bool(self.never_counted))]
        for remedy in (*proposed, *(self._grouping() if cause in _READING else ())):
            try:
                after, never_counted = self._run(remedy)
            except DoesNotApply:
                continue
            load = load_in(self._scaled(after), question)
            action = remedy.action.removesuffix(" (--interval)")
            cures.append(Cure(remedy.name, action, remedy.gives_up, load, never_counted))
        return cures

    def _run(self, remedy: Remedy) -> tuple[Rates, list[str]]:
        counts, never_counted = run_remedy(remedy, self._policy, in_full=False)
        seconds = remedy.question.span_ns / SECOND
        rates: Rates = defaultdict(dict)
        for cpu, causes in counts.items():
            rates[cpu] = {cause: count / seconds for cause, count in causes.items()}
        return rates, never_counted

    def _grouping(self) -> Iterator[Remedy]:
        question = self._question
        whole = [each._replace(read="group") for each in question.groups]
        groups = packed(question.spare, whole, question.already)
        if groups != question.groups and any(len(each.members) > 1 for each in groups):
            yield Remedy(
                "grouped",
                "Join the events into as few groups as fit, and read each in one call",
                "counting an event when the rest of its group has no room",
                replace(question, groups=groups),
            )

    def _reproduces(self, cause: str) -> bool:
        cpus = self._question.isolated or self._question.online
        own = {cpu: self._rates[cpu].get(cause, 0) for cpu in cpus}
        shared = sum(rate for cpu, rate in own.items() if self.rates[cpu].get(cause))
        return shared >= _LIKENESS_MIN * sum(own.values())

    def _scaled(self, after: Rates) -> Rates:
        scaled: Rates = defaultdict(dict)
        for cpu in self._question.online:
            own, before = self._rates[cpu], self.rates[cpu]
            for cause in own.keys() | after[cpu].keys():
                rate, left = own.get(cause, 0), after[cpu].get(cause, 0)
                scaled[cpu][cause] = rate * left / before[cause] if cause in before else rate + left
        return scaled


def _every(steady: Steady, in_a_round: int, in_all: int) -> int:
    """How often a round of so many calls comes, to two figures; 0 for never."""
    if not (in_a_round and in_all):
        return 0
    return max(int(float(f"{steady.rounds_ns * in_a_round / in_all:.2g}")), _INTERVAL_MIN_NS)


def _visits(stage: Stage, rates: Rates) -> bool:
    """Whether it mostly goes to the CPUs that it reads."""
    totals: defaultdict[str, float] = defaultdict(float)
    for cpu in set(stage.online) - {stage.home}:
        for cause, rate in rates[cpu].items():
            totals[cause] += rate
    return sum(totals[each] for each in _MOVING) > sum(totals[each] for each in _READING)


def _groups(
    spare: LocalClient, stage: Stage, events: Sequence[Opened], rates: Rates
) -> list[Group]:
    """One task's or cgroup's events stand for them all, on each CPU that is disturbed."""
    members: defaultdict[Opened, list[Opened]] = defaultdict(list)
    for event in events:
        members[event.leader or event].append(event)
    owners = Counter(owner for leader in members if (owner := owner_of(leader)))
    kept = {None, *(owner for owner, _ in owners.most_common(1))}
    disturbed = [cpu for cpu in stage.online if rates[cpu]] or [stage.home]

    # perf leaves guests out unasked. With none there, saying so only lengthens each name.
    overridden = {} if any(cpu["in_guest"] for cpu in stage.cpus) else {"exclude_guest": False}
    cpus_of: defaultdict[tuple[_Shape, int], set[int]] = defaultdict(set)
    copies: Counter[tuple[_Shape, int]] = Counter()
    for leader, group in members.items():
        if owner_of(leader) not in kept:
            continue
        read_by = next((each.read_by for each in group if each.read_by), None)
        texts = tuple(spare.spelling({**each.arguments, **overridden}) for each in group)
        shape = texts, bool(leader.arguments.get("pinned")), read_by
        for cpu in disturbed if (own := leader.arguments.get("cpu")) is None else [own]:
            copies[shape, cpu] += 1
            cpus_of[shape, copies[shape, cpu]].add(cpu)
    if len(cpus_of) > _GROUPS_MAX:
        raise BadInput(f"it has more than {_GROUPS_MAX} different groups of events")

    groups = []
    for ((texts, pinned, read_by), _), cpus in cpus_of.items():
        read: Reading = "group" if read_by == "event.read_group" else "each"
        sampler = Sampler("{" + ",".join(texts) + "}", pinned=pinned, read=read)
        usable = usable_groups(spare, sampler, sorted(cpus))[0]
        groups += [each._replace(is_sampled=read_by is None) for each in usable]
    if not groups:
        raise BadInput("it has no event open")
    return groups


def owner_of(event: Opened) -> str | None:
    return event.arguments.get("task") or event.arguments.get("cgroup")

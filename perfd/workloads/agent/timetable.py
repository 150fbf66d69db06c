"""When an agent sweeps and reopens, how much of that is run, and whether that is too much."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from operator import attrgetter
from random import Random
from typing import NamedTuple

from perfd.model.hardware.clock import SECOND
from perfd.workloads.agent.policies import Plan
from perfd.workloads.agent.question import Question
from perfd.workloads.agent.set_up import Handle, cgroups_opened
from perfd.workloads.effort import check_calls, check_events

# Enough rounds to average over rotation's phases, unless that would take more calls than this.
_SWEEPS_MIN, _ROUNDS_MAX = 2, 24
_CALLS_MAX = 12_000


class Rounds(NamedTuple):
    """Something that the agent does again and again."""

    every_ns: int
    in_span: int
    run: int

    @property
    def factor(self) -> Fraction:
        return Fraction(self.in_span, self.run)


class Act(NamedTuple):
    at_ns: int
    rounds: Rounds
    #: The samplers that sweep, or else what is reopened.
    samplers: Sequence[int] = ()
    reopened: Sequence[Handle] = ()


def _rounds(question: Question, every_ns: int, calls: int, least: int, in_full: bool) -> Rounds:
    in_span = question.span_ns // every_ns
    affordable = min(max(_CALLS_MAX // max(calls, 1), least), _ROUNDS_MAX)
    return Rounds(every_ns, in_span, in_span if in_full else min(affordable, in_span))


def sweep_rounds(question: Question, plan: Plan, reads: int, *, in_full: bool) -> dict[int, Rounds]:
    """Decide how many sweeps to run, for each sampler that reads."""
    every = {g.sampler: question.interval_of(g) for g in plan.groups if not g.is_sampled}
    return {
        sampler: _rounds(question, every_ns, reads, _SWEEPS_MIN, in_full)
        for sampler, every_ns in sorted(every.items())
        if every_ns <= question.span_ns
    }


def reopen_rounds(question: Question, events: int, *, in_full: bool) -> Rounds | None:
    if not (events and 0 < question.reopen_ns <= question.span_ns):
        return None
    return _rounds(question, question.reopen_ns, 2 * events, 1, in_full)


def is_jittered(question: Question, rounds: Rounds) -> bool:
    """What repeats faster than the jitter keeps its beat."""
    return 0 < question.jitter_ns <= rounds.every_ns


def _repeated(question: Question, rounds: Rounds, acts: list[Act], label: str) -> Iterator[Act]:
    """Jitter makes each act early, so that every round ends on time and the span holds them all."""
    random = Random(f"{question.agent.seed} {label}")
    spread_ns = question.jitter_ns if is_jittered(question, rounds) else 1
    for number in range(1, rounds.run + 1):
        due_ns = number * rounds.every_ns
        timed = [act._replace(at_ns=due_ns - int(random.random() * spread_ns)) for act in acts]
        yield from sorted(timed, key=attrgetter("at_ns"))


def timetable(
    question: Question, sweeps: dict[int, Rounds], reopens: Rounds | None, handles: list[Handle]
) -> Iterator[Act]:
    """Yield the sweeps and reopenings in order. Of two that are due at once, the sweep is first."""
    alike: defaultdict[Rounds, list[int]] = defaultdict(list)
    for sampler, rounds in sweeps.items():
        alike[rounds].append(sampler)
    streams = []
    for rounds, samplers in alike.items():
        parts = [[each] for each in samplers] if is_jittered(question, rounds) else [samplers]
        acts = [Act(0, rounds, samplers=part) for part in parts]
        streams.append(_repeated(question, rounds, acts, f"sweep {rounds.every_ns}"))
    if reopens is not None:
        # With jitter each cgroup, or failing those each CPU, has a moment of its own.
        units: defaultdict[object, list[Handle]] = defaultdict(list)
        for handle in handles:
            units[is_jittered(question, reopens) and (handle.cgroup or handle.cpu)].append(handle)
        acts = [Act(0, reopens, reopened=unit) for unit in units.values()]
        streams.append(_repeated(question, reopens, acts, "reopen"))
    return heapq.merge(*streams, key=attrgetter("at_ns"))


# The clock's advance, and the reader's waking, return and sleep.
_CALLS_BESIDES_READS = 4
# Looking at the ledger before and after a reopening is as much work, for each CPU.
_CALLS_TO_MEASURE = 4


def check_size(question: Question, plans: Iterable[Plan], *, in_full: bool, emit: bool) -> None:
    """Refuse what would not fit on a machine, or would not end."""
    in_full = in_full or emit
    fewer = "events (-e) or CPUs"
    if question.cgroups:
        fewer = f"--containers, {'--ancestors, ' * bool(question.ancestors)}events or CPUs"
    others = _others_events(question)
    sweeping = reopening = 0
    for plan in plans:
        copies = len(cgroups_opened(question, plan))
        events = len(plan.cpus) if plan.way == "switch" else 0
        reads: Counter[int] = Counter()
        for group in plan.groups:
            opens = copies * len(group.homes(question.setting.spare, plan.cpus))
            events += 0 if group.read == "msr" else opens * len(group.members)
            reads[group.sampler] += opens * (1 if group.read == "group" else len(group.members))
        check_events(events + others, f"give fewer {fewer} (--machine)")
        stops = len(plan.cpus if plan.way == "bpf" else set(map(plan.reader_of, plan.cpus)))
        for sampler, rounds in sweep_rounds(question, plan, reads.total(), in_full=in_full).items():
            each = reads[sampler] + min(stops - 1, reads[sampler]) + _CALLS_BESIDES_READS
            sweeping += rounds.run * each
        if reopens := reopen_rounds(question, events, in_full=in_full):
            units = len(plan.cpus) if copies == 1 else copies
            seconds = question.jitter_ns // SECOND + 1 if is_jittered(question, reopens) else 1
            measuring = min(units, seconds) * len(question.setting.online) * _CALLS_TO_MEASURE
            reopening += reopens.run * (2 * events + measuring)
    if in_full:
        longer = "--reopen" if reopening > sweeping else "--interval"
        what = "every reopening" if reopening > sweeping else f"all {question.sweeps:,} sweeps"
        check_calls(
            sweeping + reopening,
            f"{'--emit-scenario' if emit else '--full'} runs {what}, so"
            f" leave it out, shorten --span, lengthen {longer}, or choose one --policy",
        )
    check_calls(reopening, f"leave out --reopen, shorten --jitter, or give fewer {fewer}")


def _others_events(question: Question) -> int:
    guests = sum(cpu["in_guest"] for cpu in question.setting.cpus)
    return sum(guests * len(group.members) for group in question.guest_groups) + sum(
        len(group.anchor.cpus) * len(group.members) for group in question.setting.already
    )

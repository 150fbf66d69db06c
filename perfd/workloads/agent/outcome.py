"""What a policy costs over the span asked for, and what it gives up."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from statistics import fmean
from typing import Any

from perfd.cost.groups import samples_max
from perfd.cost.result import Collected, Rates, Result, as_rates, by_cpu, own_counts
from perfd.formats.agent import PolicyName
from perfd.model.hardware.clock import SECOND, format_duration
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.hardware.ledger import CAUSES_OF_TIME, OnSpan
from perfd.model.machine.costs import complete_profile
from perfd.notes import Note
from perfd.workloads.agent.policies import Plan
from perfd.workloads.agent.question import Question
from perfd.workloads.agent.set_up import SetUp, estimate_open_cost
from perfd.workloads.agent.steady import Reopening, SteadyState
from perfd.workloads.agent.trial import Read, Trial
from perfd_client.percentiles import percentiles
from perfd_client.shapes import Entry, LedgerView

LONG_RUN_NS = 3600 * SECOND
_MAY_BE_RARE = ("overflow", "uncore_polling")
#: With more in a span, one more or fewer does not matter.
_RARE_MAX = 100


@dataclass(frozen=True)
class Outcome:
    policy: PolicyName
    result: Result
    sweeps_run: int
    #: The steady state, scaled to the whole span. Reopening is part of it.
    ledger: LedgerView
    #: Estimates. Time is taken from a CPU by interrupts, and by readers that run on it.
    taken_ns: int
    sweep_ns: int
    skew_ns: int
    #: A sweep, if its readers start together, and if they take turns.
    together_ns: int
    in_turn_ns: int
    #: Percentiles of how long one read keeps its reader.
    latency_ns: dict[str, int]
    masked_cpus: list[int]
    #: Event string → CPUs.
    never_counted: dict[str, list[int]]
    guest_counters_lost: dict[str, list[int]]
    scenario: dict[str, Any] | None
    reopening: Reopening | None
    #: Reading at context switches: the CPUs that have none, and the mean time between them on the
    #: slowest of the rest.
    unread_cpus: list[int]
    stale_ns: int

    def given_up(self) -> list[str]:
        losses = []
        if self.masked_cpus:
            losses.append(f"nothing is counted on CPUs {format_cpu_list(self.masked_cpus)}")
        if self.unread_cpus:
            unread = format_cpu_list(self.unread_cpus)
            losses.append(f"CPUs {unread} never switch tasks, so they are never read")
        if self.stale_ns:
            age = format_duration(self.stale_ns)
            losses.append(f"a count is as old as its CPU's last switch, about {age}")
        for events, saying in (
            (self.never_counted, "{} never got a counter on CPUs {}"),
            (self.guest_counters_lost, "the guest's {} never got a counter on CPUs {}"),
        ):
            by_cpus: defaultdict[str, list[str]] = defaultdict(list)
            for event, cpus in events.items():
                by_cpus[format_cpu_list(cpus)].append(event)
            losses += [saying.format(", ".join(names), cpus) for cpus, names in by_cpus.items()]
        return losses


def rare_rates(
    long_run: LedgerView, seen: Mapping[tuple[int, str], float], span_ns: int
) -> dict[tuple[int, str], float]:
    """An hour's rates of what comes too seldom for a span to tell, unless more was `seen`."""
    one_more = 1.5 * SECOND / span_ns
    return {
        row: float(f"{rate:.4g}")
        for row, count in own_counts(long_run).items()
        if row[1] in _MAY_BE_RARE
        and seen.get(row, 0) - one_more < (rate := count * SECOND / LONG_RUN_NS)
        and rate * span_ns < _RARE_MAX * SECOND
    }


def _rates(question: Question, plan: Plan, trial: Trial, ledger: LedgerView) -> Rates:
    """Lets an hour pass, for the timers and periods that are longer than the span."""
    span_ns = question.span_ns
    rates = {row: count * SECOND / span_ns for row, count in own_counts(ledger).items()}
    may_be_rare = any(g.sampling_members or g.anchor.context == "none" for g in plan.groups)
    # Reopening starts them afresh, and the span holds that.
    if may_be_rare and question.setting.isolated and not question.reopen_ns:
        trial.client.stats_reset()
        trial.wait_for(LONG_RUN_NS)
        rates |= rare_rates(trial.client.stats_ledger(), rates, span_ns)
    return as_rates(rates)


def no_counter(events: Collection[str]) -> list[Note]:
    """An event that never runs disturbs nobody, so its figures say nothing of a working one."""
    said = (
        f"{', '.join(events)} never got a counter, so the figures prove nothing. Ask for fewer"
        " events at once, or free a counter."
    )
    return [Note("no_counter", said)] if events else []


def _cpus_by_event(pairs: Iterable[tuple[str, int]]) -> dict[str, list[int]]:
    cpus: defaultdict[str, set[int]] = defaultdict(set)
    for event, cpu in pairs:
        cpus[event].add(cpu)
    return {event: sorted(numbers) for event, numbers in cpus.items()}


def evaluate(
    question: Question,
    policy: PolicyName,
    plan: Plan,
    set_up: SetUp,
    *,
    in_full: bool = False,
    emit: bool = False,
    on_span: OnSpan | None = None,
    on_progress: Callable[[Fraction], None] = lambda share: None,
) -> Outcome:
    """An emitted scenario is the whole span, so that is then run in full."""
    trial = Trial(question, plan, set_up, on_span)
    steady = SteadyState(
        question, plan, trial, set_up.handles, in_full=in_full or emit, on_progress=on_progress
    )
    ledger, reads = steady.ledger, trial.reads
    scenario = trial.scenario(f"{question.agent.name}, {policy}", ledger) if emit else None
    trial.look_again()
    guest_counters_lost = _cpus_by_event(trial.lost_guest_counters())
    rates = _rates(question, plan, trial, ledger)
    reopening = steady.reopening()
    if set_up.opening is None:
        opening, closing = estimate_open_cost(question, plan, set_up.handles)
    else:
        opening, closing = set_up.opening, set_up.close_all()

    taken_ns = sum(_taken_ns(entry, question.setting.home) for entry in ledger["entries"])
    stale_ns, assumptions, copies = 0, [], 1
    if plan.way == "switch":
        copies = len(question.cgroups) or 1
        switching_ns, stale_ns, assumption = _at_switches(question, reads)
        taken_ns += switching_ns
        assumptions.append(assumption)
    elif policy == "concurrent":
        assumptions.append(
            "concurrent: its threads run on every CPU that is not isolated, and not on the one "
            "that they read."
        )
    if reopening and question.jitter_ns and reopening.times_run < reopening.times:
        assumptions.append(
            f"Reopening's worst second is that of the first {reopening.times_run} of "
            f"{reopening.times:,} rounds, and a later one may be worse. --full runs them all."
        )
    never_counted = _cpus_by_event(
        (event, read.cpu) for read in reads if read.starved for event in read.members
    )
    collected = _collected(reads, copies, rates)._replace(never_counted=tuple(never_counted))
    notes = [*no_counter(never_counted), *question.notes]
    notes += [Note("statement", each) for each in assumptions]
    if not (collected.counters or never_counted):
        notes.append(Note("nothing_counted", f"Under {policy}, it collects no counter."))

    worst, once = steady.worst_seconds(), by_cpu(opening) | by_cpu(closing)
    for cpu, causes in rates.items():
        worst[cpu] += ceil(sum(causes.get(cause, 0) for cause in CAUSES_OF_TIME))
    worst += once
    most: defaultdict[int, float] = defaultdict(float)
    limits = {
        text: 0 if group.anchor.context == "software" else samples_max(text)
        for group in plan.groups
        for text in group.members
    }
    for read in reads if any(limits.values()) else ():
        if count := sum(limits[each] for each in read.members):
            most[read.cpu] += count
    result = Result(
        policy,
        notes,
        None,
        opening,
        ledger,
        closing,
        rates,
        {cpu: worst[cpu] for cpu in question.setting.watched if worst[cpu]},
        dict(most),
        collected,
        question.uses,
    )
    times = steady.sweep_times
    return Outcome(
        policy=policy,
        result=result,
        sweeps_run=steady.sweeps_run,
        ledger=ledger,
        taken_ns=taken_ns,
        sweep_ns=times.length_ns,
        skew_ns=max(times.skew_ns, stale_ns),
        together_ns=times.together_ns,
        in_turn_ns=times.in_turn_ns,
        latency_ns=percentiles(trial.latencies),
        masked_cpus=sorted(set(question.setting.online) - set(plan.cpus)),
        never_counted=never_counted,
        guest_counters_lost=guest_counters_lost,
        scenario=scenario,
        reopening=reopening,
        unread_cpus=sorted(trial.unread_cpus),
        stale_ns=stale_ns,
    )


def _collected(reads: list[Read], copies: int, rates: Rates) -> Collected:
    working = [read for read in reads if not read.starved]
    shares = [r.running / r.enabled for r in working if r.enabled for _ in r.members]
    values = sum(len(r.members) * SECOND / r.interval_ns for r in working if r.method) * copies
    if any(read.method is None for read in working):
        values += sum(causes.get("overflow", 0) for causes in rates.values())
    counters = copies * sum(len(read.members) for read in working)
    return Collected(counters, fmean(shares) if shares else 0.0, values)


def _at_switches(question: Question, reads: list[Read]) -> tuple[int, int, str]:
    """The time that reading at switches takes from other CPUs, a count's age, and what is assumed.

    The switches would happen anyway, so they are not run and are no disturbance.
    """
    rates = {
        cpu: rate for cpu, rate in question.switch_rates.items() if cpu != question.setting.home
    }
    each_second = sum(rates.get(read.cpu, 0) for read in reads if read.method is not None)
    call = complete_profile(question.setting.spare.description.costs).call
    assert call is not None
    by_rate: defaultdict[float, list[int]] = defaultdict(list)
    for cpu, rate in sorted(question.switch_rates.items()):
        by_rate[rate].append(cpu)
    said = [f"{rate:,.7g} on CPUs {format_cpu_list(cpus)}" for rate, cpus in by_rate.items()]
    return (
        round(each_second * call.ns * question.span_ns / SECOND),
        round(SECOND / min(rates.values())) if rates else 0,
        f"switch: context switches a second are {', '.join(said) or 'none'}, and each read in one "
        "takes as long as a system call. Say otherwise with --switch-rate.",
    )


def _taken_ns(entry: Entry, home: int) -> int:
    """A visitor's wait takes nothing more from the CPU, whose own task runs meanwhile."""
    estimates = entry["estimates"]
    calling_ns = 0 if entry["cause"] == "task.visit" else estimates["calling_ns"]
    return 0 if entry["cpu"] == home else estimates["taken_ns"] + calling_ns

"""What a policy costs over the span asked for, and what it gives up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from statistics import fmean
from typing import Any

from perfd.formats.agent import PolicyName
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.hardware.duration import format_duration
from perfd.model.hardware.span import OnSpan
from perfd.model.machine.costs import complete_profile
from perfd.studies.causes import cause_name
from perfd.studies.compare.policies import Plan
from perfd.studies.compare.question import Question
from perfd.studies.compare.rehearsal import rehearse
from perfd.studies.compare.set_up import SetUp
from perfd.studies.compare.steady import Reopening, SteadyState
from perfd.studies.compare.trial import Read, Trial
from perfd_client.percentiles import percentiles
from perfd_client.shapes import Entry, LedgerView

_LONG_RUN_NS = 3600 * SECOND
MAY_BE_RARE = ("overflow", "uncore_polling")
#: With more in a span, one more or fewer does not matter.
_RARE_MAX = 100


@dataclass(frozen=True)
class Outcome:
    policy: PolicyName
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
    #: How many (event, CPU, container) counters it gets values for.
    series: int
    #: The mean share of their enabled time that they spend on a counter.
    counted_share: float
    masked_cpus: list[int]
    #: Event string → CPUs.
    never_counted: dict[str, list[int]]
    guest_counters_lost: dict[str, list[int]]
    scenario: dict[str, Any] | None
    #: What starting and stopping the agent cost, once each.
    opening: LedgerView
    closing: LedgerView
    reopening: Reopening | None
    #: Reading at context switches: the CPUs that have none, and the mean time between them on the
    #: slowest of the rest.
    unread_cpus: list[int]
    stale_ns: int
    #: What was assumed for this policy alone.
    assumptions: list[str]
    #: (CPU, cause) → how many an average span holds, of what comes too seldom for one to tell.
    rare: dict[tuple[int, str], float]

    def disturbances(self) -> dict[int, Counter[str]]:
        """For each CPU, by cause."""
        by_cpu: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for entry in self.ledger["entries"]:
            if count := entry["figures"]["disturbances"]:
                by_cpu[entry["cpu"]][entry["cause"]] = count
        return by_cpu

    def agents_counts(self) -> dict[int, dict[str, float]]:
        """What a budget is held against. The watchdog interrupts with or without the agent."""
        by_cpu: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for (cpu, cause), count in (_counts(self.ledger) | self.rare).items():
            if cause != "watchdog":
                by_cpu[cpu][cause] = count
        return by_cpu

    def rates(self, cpus: Iterable[int]) -> dict[int, float]:
        """Each CPU's disturbances a second."""
        by_cpu = self.disturbances()
        return {cpu: by_cpu[cpu].total() * SECOND / self.ledger["now"] for cpu in cpus}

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


def _counts(ledger: LedgerView) -> dict[tuple[int, str], float]:
    return {
        (entry["cpu"], entry["cause"]): count
        for entry in ledger["entries"]
        if (count := entry["figures"]["disturbances"])
    }


def _rare(
    question: Question, plan: Plan, trial: Trial, ledger: LedgerView
) -> dict[tuple[int, str], float]:
    """Lets an hour pass, for the timers and periods that are longer than the span."""
    # Only a real machine polls its uncore.
    may_be_rare = any(
        g.sampling_members or (g.anchor.context == "none" and question.is_real) for g in plan.groups
    )
    # Reopening starts them afresh, and the span holds that.
    if question.reopen_ns or not (may_be_rare and question.isolated):
        return {}
    if question.span_ns >= _LONG_RUN_NS:
        return {}
    trial.wait_until(_LONG_RUN_NS)
    seen = _counts(ledger)
    return {
        row: mean
        for row, count in _counts(trial.client.stats_ledger()).items()
        if row[1] in MAY_BE_RARE
        and seen.get(row, 0) < (mean := count * question.span_ns / _LONG_RUN_NS) < _RARE_MAX
    }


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
    rare = _rare(question, plan, trial, ledger)
    reopening = steady.reopening()
    if set_up.opening is None:
        opening, closing = rehearse(question, plan, set_up.handles)
    else:
        opening, closing = set_up.opening, set_up.close_all()

    taken_ns = sum(_taken_ns(entry, question.home) for entry in ledger["entries"])
    series = sum(len(read.members) for read in reads if not read.starved)
    stale_ns, assumptions = 0, []
    if plan.way == "switch":
        series *= len(question.cgroups) or 1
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
    if causes := sorted({cause_name(cause) for cpu, cause in rare if cpu in question.isolated}):
        assumptions.append(
            f"The span is too short to show all of the isolated CPUs' {' and '.join(causes)}. "
            "A comparison's cause, cures and budget count it at its rate over an hour, as the "
            "tables do with --span 1h. perfd diff sees only what falls in the span."
        )

    shares = [
        read.running / read.enabled
        for read in reads
        if read.enabled and not read.starved
        for _ in read.members
    ]
    times = steady.sweep_times
    return Outcome(
        policy=policy,
        sweeps_run=steady.sweeps_run,
        ledger=ledger,
        taken_ns=taken_ns,
        sweep_ns=times.length_ns,
        skew_ns=max(times.skew_ns, stale_ns),
        together_ns=times.together_ns,
        in_turn_ns=times.in_turn_ns,
        latency_ns=percentiles(trial.latencies),
        series=series,
        counted_share=fmean(shares) if shares else 0.0,
        masked_cpus=sorted(set(question.online) - set(plan.cpus)),
        never_counted=_cpus_by_event(
            (event, read.cpu) for read in reads if read.starved for event in read.members
        ),
        guest_counters_lost=guest_counters_lost,
        scenario=scenario,
        opening=opening,
        closing=closing,
        reopening=reopening,
        unread_cpus=sorted(trial.unread_cpus),
        stale_ns=stale_ns,
        assumptions=assumptions,
        rare=rare,
    )


def _at_switches(question: Question, reads: list[Read]) -> tuple[int, int, str]:
    """The time that reading at switches takes from other CPUs, a count's age, and what is assumed.

    The switches would happen anyway, so they are not run and are no disturbance.
    """
    rates = {cpu: rate for cpu, rate in question.switch_rates.items() if cpu != question.home}
    each_second = sum(rates.get(read.cpu, 0) for read in reads if read.method is not None)
    call = complete_profile(question.spare.description.costs).call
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

"""The steady state: a trial's sweeps and reopenings, scaled to the span."""

from collections import Counter, defaultdict
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from itertools import groupby
from math import ceil
from operator import or_
from typing import NamedTuple

from perfd.cost.ledgers import Arrears, added, calls_in, disturbed
from perfd.model.hardware.clock import SECOND
from perfd.workloads.agent.policies import Plan
from perfd.workloads.agent.question import Question
from perfd.workloads.agent.set_up import Handle
from perfd.workloads.agent.timetable import (
    Act,
    Rounds,
    is_jittered,
    reopen_rounds,
    sweep_rounds,
    timetable,
)
from perfd.workloads.agent.trial import SweepTimes, Trial
from perfd_client.shapes import LedgerView


class Peak(NamedTuple):
    """The disturbances of reopening's worst second."""

    total: int
    #: The most that one CPU other than the agent's took in any second.
    on_one_cpu: int


class Reopening(NamedTuple):
    """Its share of the steady state."""

    times: int
    times_run: int
    disturbances: int
    worst_second: Peak
    #: The same, if it has none.
    worst_second_without_jitter: Peak


class SteadyState:
    """Building one runs it."""

    def __init__(
        self,
        question: Question,
        plan: Plan,
        trial: Trial,
        handles: list[Handle],
        *,
        in_full: bool,
        on_progress: Callable[[Fraction], None],
    ) -> None:
        self._question, self._trial = question, trial
        self._handles = [each for each in handles if each.arguments is not None]
        sweeps = sweep_rounds(question, plan, len(trial.reads), in_full=in_full)
        events = sum(len(each.names) for each in self._handles)
        self._reopens = reopen_rounds(question, events, in_full=in_full)
        self.sweeps_run = max((each.run for each in sweeps.values()), default=question.sweeps)
        #: By the samplers that swept together.
        self._times: defaultdict[tuple[int, ...], list[SweepTimes]] = defaultdict(list)
        #: What reopening did to each CPU, in each second.
        self._seconds: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self._on_progress, self._progress = on_progress, Fraction(0)
        self._last_ns = max(
            (each.run * each.every_ns for each in (*sweeps.values(), self._reopens) if each),
            default=1,
        )

        arrears, ledger_now = Arrears(), trial.client.stats_ledger
        acts = timetable(question, sweeps, self._reopens, self._handles)
        #: What all the sweeps of each interval did to each CPU.
        swept: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self._sweeps = {each.every_ns: each for each in sweeps.values()}
        is_mixed = len(self._sweeps) > 1 or self._reopens is not None
        for (factor, every_ns, second), stretch in groupby(acts, _account):
            is_measured, before = factor != 1 or is_mixed, None
            for act in stretch:
                trial.wait_until(act.at_ns)
                if is_measured and before is None:
                    before = ledger_now()
                self._perform(act)
            if before is not None:
                rows = added(before, ledger_now())
                arrears.note(rows, factor)
                if second is not None:
                    self._seconds[second] += disturbed(rows)
                else:
                    swept[every_ns] += disturbed(rows)
        # The rest passes with no calls, so that even a rare interrupt is counted.
        trial.wait_until(question.span_ns)
        on_progress(1 - self._progress)
        self.ledger: LedgerView = ledger_now()
        if not swept and self._sweeps:
            swept[min(self._sweeps)] = disturbed(calls_in(self.ledger))
        self._swept = swept
        arrears.pay(self.ledger)

    def worst_seconds(self) -> Counter[int]:
        """The most that its calls can do to each CPU in a second: all that fit in one at once."""
        worst: Counter[int] = Counter()
        for every_ns, counts in self._swept.items():
            share = Fraction(-(-SECOND // every_ns), self._sweeps[every_ns].run)
            worst.update({cpu: ceil(count * share) for cpu, count in counts.items()})
        if (rounds := self._reopens) is not None:
            factor = _to_a_second(rounds, rounds.run)
            peaks = reduce(or_, self._seconds.values(), Counter[int]())
            worst.update({cpu: ceil(count * factor) for cpu, count in peaks.items()})
        return worst

    def _perform(self, act: Act) -> None:
        if act.reopened:
            self._trial.reopen(act.reopened)
        else:
            times = self._trial.sweep(act.samplers, float(act.rounds.factor))
            self._times[tuple(act.samplers)].append(times)
        progress = Fraction(act.at_ns, self._last_ns)
        self._on_progress(progress - self._progress)
        self._progress = progress

    @property
    def sweep_times(self) -> SweepTimes:
        """The mean. Of samplers that sweep at different times, it is the slowest's."""
        means = (
            SweepTimes(*(sum(column) // len(times) for column in zip(*times, strict=True)))
            for times in self._times.values()
        )
        return max(means, default=SweepTimes(0, 0, 0, 0))

    def reopening(self) -> Reopening | None:
        """With jitter this reopens once more, all at once, to show what the jitter saves."""
        if (rounds := self._reopens) is None:
            return None
        seconds = list(self._seconds.values())
        total = round(sum(each.total() for each in seconds) * rounds.factor)
        peak = at_once = self._peak(seconds, rounds, rounds.run)
        if is_jittered(self._question, rounds):
            before = self._trial.client.stats_ledger()
            self._trial.reopen(self._handles)
            once = disturbed(added(before, self._trial.client.stats_ledger()))
            at_once = self._peak([once], rounds, 1)
        return Reopening(rounds.in_span, rounds.run, total, peak, at_once)

    def _peak(self, seconds: list[Counter[int]], rounds: Rounds, run: int) -> Peak:
        factor, home = _to_a_second(rounds, run), self._question.setting.home
        others = (n for each in seconds for cpu, n in each.items() if cpu != home)
        return Peak(
            round(max(each.total() for each in seconds) * factor),
            round(max(others, default=0) * factor),
        )


def _to_a_second(rounds: Rounds, run: int) -> Fraction:
    """A second may hold more rounds than were run."""
    in_a_second = min(-(-SECOND // rounds.every_ns), rounds.in_span)
    return Fraction(max(in_a_second, run), run)


def _account(act: Act) -> tuple[Fraction, int, int | None]:
    """Acts that share this are measured together: scale, interval, and a reopening's second."""
    second = (act.at_ns - 1) // SECOND if act.reopened else None
    return act.rounds.factor, act.rounds.every_ns, second

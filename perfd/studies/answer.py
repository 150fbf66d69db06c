"""The one answer of `exec`, `replay` and `compare`: a verdict, its cause, and its cures."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from perfd.cost.causes import explained
from perfd.cost.gate import Budget, Ruling, Runner, gate
from perfd.cost.result import Result
from perfd.cost.setting import Setting
from perfd.errors import BadInput
from perfd.studies.cures.equivalent_agent import cure_program
from perfd.studies.cures.trying import Cure
from perfd.workloads.program.habits import Habits
from perfd.workloads.program.play import play
from perfd.workloads.program.tape import Run


class Diagnosis(NamedTuple):
    #: None for a real program.
    policy: str | None
    cause: str
    share: float
    #: Whether the share is of the isolated CPUs' disturbances, or of all.
    on_isolated: bool

    @property
    def sentence(self) -> str:
        # Rounding must not make a part look like the whole.
        share = "all" if self.share == 1 else f"{min(self.share, 0.999):.1%}"
        where = " of isolated CPUs" if self.on_isolated else ""
        lead = f"Under {self.policy}, {share}" if self.policy else share.capitalize()
        return f"{lead} of the disturbance{where} is {explained(self.cause)}."


class Answer(NamedTuple):
    setting: Setting
    result: Result
    budget: Budget
    #: None with no budget.
    ruling: Ruling | None
    #: These are of the ruling's result, which may be in another setting.
    diagnosis: Diagnosis | None
    cures: Sequence[Cure]
    #: Why no cure was tried, if one was wanted.
    uncured: str | None
    #: Runs the same workload in another setting.
    run_in: Runner | None = None

    @property
    def diagnosed(self) -> Result:
        return self.ruling.result if self.ruling else self.result

    @property
    def passes(self) -> bool:
        return self.ruling is None or self.ruling.verdict == "pass"


def answer(
    result: Result,
    setting: Setting,
    budget: Budget,
    ruling: Ruling | None,
    cure: Callable[[Result, Setting, str | None], Sequence[Cure]],
    policy: str | None = None,
) -> Answer:
    worst, where = (ruling.result, ruling.setting) if ruling else (result, setting)
    diagnosis, uncured = None, None
    cures: Sequence[Cure] = ()
    if any(map(worst.rate, where.watched)):
        causes = worst.by_cause(where.isolated or where.online)
        cause = next(iter(causes))
        share = causes[cause] / sum(causes.values())
        diagnosis = Diagnosis(policy, cause, share, bool(where.isolated))
    if diagnosis or worst.collected.never_counted:
        obstacle = "perfd knows none for this"
        try:
            cures = cure(worst, where, diagnosis and diagnosis.cause)
        except BadInput as reason:
            obstacle = str(reason)
        except Exception as fault:  # The workload has run, and its answer must not be lost.
            obstacle = f"perfd's model of it failed ({fault!r})"
        uncured = None if cures else f"No cure was tried: {obstacle}."
    return Answer(setting, result, budget, ruling, diagnosis, cures, uncured)


def programs_answer(
    run: Run, habits: Habits, result: Result, setting: Setting, budget: Budget
) -> Answer:
    def cure(worst: Result, where: Setting, cause: str | None) -> Sequence[Cure]:
        if where.description is None:
            raise BadInput("the machine is a daemon's")
        return cure_program(worst, habits, where, cause, budget)

    run_in = partial(play, run, habits)
    ruling = gate(result, setting, budget, run_in) if budget.is_set else None
    return answer(result, setting, budget, ruling, cure)._replace(run_in=run_in)

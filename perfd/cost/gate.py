"""Whether a budget holds: pass, over, or cannot tell.

A pass must hold under every open assumption, so the workload is judged in each setting that its
user has not ruled out. What was guessed, not modelled or not seen stops a pass.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from perfd.cost.causes import cause_name
from perfd.cost.result import Result
from perfd.cost.setting import Setting
from perfd.errors import BadInput
from perfd.model.hardware.cpulist import name_cpus
from perfd.model.hardware.ledger import CAUSES_OF_TIME
from perfd.notes import Note, stopping

Verdict = Literal["pass", "over", "cannot_tell"]
#: Runs the same workload in another setting.
Runner = Callable[[Setting], Result]

_BREACHES_MAX = 4
#: All that HZ can change comes with one of these.
_FIGURES_OF_HZ = ("timers", "ticks", "overflows", "migrations", "thread_wakeups")


class Budget(NamedTuple):
    """What each isolated CPU may take."""

    per_second: float | None = None
    burst: int | None = None
    #: The codes of the notes that the user waives.
    accept: Collection[str] = ()

    @property
    def is_set(self) -> bool:
        return self.per_second is not None or self.burst is not None

    def check(self, setting: Setting) -> None:
        if self.is_set and not setting.isolated:
            option = "--budget" if self.burst is None else "--burst"
            raise BadInput(f"{option} needs --isolated, to say which CPUs it protects")
        if not math.isfinite(self.per_second or 0):
            raise BadInput(f"--budget must be a number, and {self.per_second} is not one")


class Ruling(NamedTuple):
    verdict: Verdict
    #: The setting that is furthest from a pass, and the workload's result there.
    setting: Setting
    result: Result
    #: How that result breaks the budget, in sentences.
    breaches: list[str]
    #: What else stops a pass, and what would have but for `accept`.
    doubts: list[Note]
    accepted: list[Note]
    #: The one to give, if an open assumption decides.
    option: str | None = None


def gate(result: Result, setting: Setting, budget: Budget, run_in: Runner) -> Ruling:
    own = rule(result, setting, budget)
    if own.verdict == "cannot_tell":
        return own
    for other in _otherwise(own, budget, run_in):
        if other.verdict == own.verdict or (own.verdict == "over" and other.breaches):
            continue
        option = other.setting.stated[-1].split()[0].replace("--no-", "--")
        stated = " ".join(other.setting.stated[len(setting.stated) :])
        said = (
            f"It is over as assumed, but not with {stated}."
            if own.verdict == "over"
            else f"It passes as assumed, but not with {stated}."
        )
        note = Note("open_assumption", f"{said} Say which is yours with {option}.")
        if note.code in budget.accept:
            return own._replace(accepted=[*own.accepted, note])
        worse = other if own.verdict == "pass" else own
        return worse._replace(verdict="cannot_tell", doubts=[note, *worse.doubts], option=option)
    return own


def _otherwise(first: Ruling, budget: Budget, run_in: Runner) -> Iterator[Ruling]:
    """A ruling for each mix of the open assumptions that could matter, the simplest first."""
    waiting = deque([(first, first.setting.open)])
    while waiting:
        known, keys = waiting.popleft()
        for place, key in enumerate(keys):
            if _may_matter(key, known):
                busiest = max(known.setting.isolated, key=known.result.rate)
                setting = known.setting.otherwise(key, busiest)
                yield (other := rule(run_in(setting), setting, budget))
                waiting.append((other, keys[place + 1 :]))


def _may_matter(key: str, known: Ruling) -> bool:
    result = known.result
    if key == "hz":
        ledger, isolated = result.whole or result.steady, set(known.setting.isolated)
        return ledger is None or any(
            entry["cpu"] in isolated and any(map(dict(entry["figures"]).get, _FIGURES_OF_HZ))
            for entry in ledger["entries"]
        )
    if key == "nmi_watchdog" and "machine.set calls" in result.facts:
        return True  # It may switch the watchdog, which calls CPUs only if that is a change.
    needs = {"nmi_watchdog": "hardware", "counters": "hardware", "target": "target"}
    return key not in needs or needs[key] in result.uses


def rule(result: Result, setting: Setting, budget: Budget) -> Ruling:
    """In this one setting."""
    isolated, notes = setting.isolated, list(result.notes)
    over = [cpu for cpu in isolated if _is_over(result.rate(cpu), budget.per_second)]
    bursting = [cpu for cpu in isolated if _is_over(result.worst_second.get(cpu, 0), budget.burst)]
    surely = {*over, *bursting}
    if guessed := _rest_on_a_rate(result, budget, isolated):
        said = (
            f"The samples on isolated {name_cpus(guessed)} follow how often their event occurs,"
            " which perfd can only guess. Sample by frequency, or sample cycles."
        )
        notes.append(Note("assumed_rate", said))
    if paced := _rest_on_the_pace(result, budget, isolated):
        notes.append(Note("held_up", _held_up(*result.pace)))
    doubts, accepted = stopping(notes, budget.accept)
    codes = {note.code for note in doubts}
    if "assumed_rate" in codes:
        surely.difference_update(guessed)
    if "held_up" in codes:
        surely.difference_update(paced)
    if "unsettled" in codes:
        surely.intersection_update(bursting)
    verdict: Verdict = "over" if surely else "cannot_tell" if doubts else "pass"
    breaches = [*_over_budget(result, over, budget), *_over_burst(result, bursting, budget)]
    return Ruling(verdict, setting, result, breaches, doubts, accepted)


def _is_over(figure: float, limit: float | None) -> bool:
    return limit is not None and figure > limit


def _is_over_with(more: float, result: Result, budget: Budget, cpu: int) -> bool:
    """Whether `more` disturbances a second would break the budget or the burst."""
    return _is_over(result.rate(cpu) + more, budget.per_second) or _is_over(
        result.worst_second.get(cpu, 0) + more, budget.burst
    )


def _rest_on_a_rate(result: Result, budget: Budget, isolated: Sequence[int]) -> list[int]:
    """The CPUs that are within the budget with few samples, and over it with many."""
    return [
        cpu
        for cpu in isolated
        if cpu in result.samples_max
        and _is_over_with(result.samples_max[cpu], result, budget, cpu)
        and not _is_over_with(-result.rates.get(cpu, {}).get("overflow", 0), result, budget, cpu)
    ]


def _rest_on_the_pace(result: Result, budget: Budget, isolated: Sequence[int]) -> list[int]:
    """The CPUs that are within the budget if it calls as slowly as it might, and else over it."""

    def is_over(cpu: int, pace: float) -> bool:
        rates = result.rates.get(cpu, {}).items()
        more = (pace - 1) * sum(rate for cause, rate in rates if cause not in CAUSES_OF_TIME)
        return _is_over_with(more, result, budget, cpu)

    least, most = result.pace
    return [cpu for cpu in isolated if least < most and is_over(cpu, most) > is_over(cpu, least)]


def _held_up(least: float, most: float) -> str:
    if most > 1:
        return (
            f"perfd held it up for {1 - 1 / most:.0%} of the time, and could not keep its clock."
            " Run it on a machine of its own, where ptrace and pidfd_getfd are allowed."
        )
    return (
        f"Something outside exec sets its pace, so its rates may be {1 - least:.0%} lower."
        " Start whatever prompts it inside exec too."
    )


def _over_budget(result: Result, cpus: Sequence[int], budget: Budget) -> list[str]:
    """A sentence for each set of CPUs that are over it for the same reasons."""
    limit = budget.per_second or 0

    def figure(rate: float) -> str:
        """Three digits, unless it takes more to tell the rate from the budget."""
        short = round(rate) if rate >= 100 else float(f"{rate:.3g}")
        return f"{short if (short > limit) == (rate > limit) else rate:,.12g}"

    def saying(cpu: int) -> str:
        causes = (f"{cause_name(c)} {figure(rate)}" for c, rate in result.by_cause([cpu]).items())
        rate = figure(result.rate(cpu))
        return f"{rate} times a second, over the budget of {limit:g} ({', '.join(causes)})"

    alike: dict[str, list[int]] = {}
    for cpu in cpus:
        alike.setdefault(saying(cpu), []).append(cpu)
    if len(alike) > _BREACHES_MAX:
        # A real program reaches each CPU at a different moment, so no two are quite alike.
        alike = {f"up to {saying(max(cpus, key=result.rate))}": list(cpus)}
    return [f"{_are_disturbed(result, each)} {said}." for said, each in alike.items()]


def _over_burst(result: Result, cpus: Sequence[int], budget: Budget) -> list[str]:
    if not cpus:
        return []
    worst = max(result.worst_second[cpu] for cpu in cpus)
    times = f"up to {worst:,} times in one second, over the burst of {budget.burst:,}"
    return [f"{_are_disturbed(result, cpus)} {times}."]


def _are_disturbed(result: Result, cpus: Sequence[int]) -> str:
    who = f"{name_cpus(cpus)} {'is' if len(cpus) == 1 else 'are each'}"
    return f"{result.name}: isolated {who} disturbed"

"""Cures and budgets in words, for an agent that `compare` models and for a real program."""

from collections.abc import Collection
from typing import Any

from perfd.model.hardware.cpulist import format_cpu_list
from perfd.report.page import Table
from perfd.report.terminal import cell_text, paragraph, say
from perfd.studies.compare.cures import Cure, Cures, Load

#: A change that saves less than this share does not help.
SAVING_MIN = 0.1
PASS_IS_CONDITIONAL = "The pass holds only if what was assumed above is true."


def watched_cpu(cures: Cures) -> str:
    return f"worst {'isolated' if cures.on_isolated else 'other'} CPU"


def aimed_at(cures: Cures, load: Load) -> float:
    return load.worst_cpu_per_second if cures.on_isolated else load.per_second


def _helps(cures: Cures, cure: Cure) -> bool:
    """A cure for events that never run helps by running them, whatever that costs."""
    if cure.never_counted or cures.is_starved:
        return not cure.never_counted
    return aimed_at(cures, cure.load) < aimed_at(cures, cures.before) * (1 - SAVING_MIN)


def _within_budget(cures: Cures, cure: Cure) -> bool | None:
    if cures.budget is None:
        return None
    fits = not cure.never_counted and cure.load.worst_cpu_per_second <= cures.budget
    return None if fits and cures.is_lower_bound else fits


def _judgement(cures: Cures, cure: Cure) -> str:
    if cure.never_counted:
        return f"No cure: {', '.join(cure.never_counted)} would never run"
    if _within_budget(cures, cure):
        return "Within the budget"
    if not _helps(cures, cure):
        return "Not enough"
    return "It helps" if _within_budget(cures, cure) is None else "Still over the budget"


def _ranked(cures: Cures) -> list[Cure]:
    return sorted(cures.tried, key=lambda cure: not _helps(cures, cure))


def show_cures(cures: Cures, *, stderr: bool = False) -> None:
    if not cures.tried:
        return
    heading = "Cures, each run by itself on the model:"
    if cures.policy is not None:
        heading = (
            f"Cures, each run by itself under {cures.policy}. Disturbances now: "
            f"{cell_text(cures.before.per_second)} a second, and "
            f"{cell_text(cures.before.worst_cpu_per_second)} on the {watched_cpu(cures)}."
        )
    say("", stderr=stderr)
    paragraph(heading, stderr=stderr)
    for cure in _ranked(cures):
        sentence = (
            f"{cure.action}: {cell_text(cure.load.per_second)} a second, and "
            f"{cell_text(cure.load.worst_cpu_per_second)} on the worst. "
            f"{_judgement(cures, cure)}. It gives up {cure.gives_up}."
        )
        paragraph(sentence, stderr=stderr, mark="- ")


def cures_tables(cures: Cures) -> list[Table]:
    """One, or none."""
    where, whose = f"under {cures.policy}", "agent"
    if cures.policy is None:
        where, whose = "on the model", "program"
    table = Table(
        "Cures",
        f"Each was run by itself {where}. Figures are the {whose}'s disturbances a second.",
        ["change", "all CPUs", watched_cpu(cures), "result", "gives up"],
        [
            ("No change", *cures.before, "", ""),
            *(
                (cure.action, *cure.load, _judgement(cures, cure), cure.gives_up)
                for cure in _ranked(cures)
            ),
        ],
        leads=True,
    )
    return [table] if cures.tried else []


def cures_json(cures: Cures) -> list[dict[str, Any]]:
    return [
        {
            "name": cure.name,
            "policy": cures.policy,
            "action": cure.action,
            **cure.load._asdict(),
            "before": cures.before._asdict(),
            "helps": _helps(cures, cure),
            "within_budget": _within_budget(cures, cure),
            "gives_up": cure.gives_up,
            "never_counted": cure.never_counted,
        }
        for cure in _ranked(cures)
    ]


def within_budget(who: str, budget: float) -> str:
    return f"{who}: within the budget of {budget:g} a second."


def about_the_watchdog(cpus: Collection[int], without: str) -> list[str]:
    said = (
        f"The NMI watchdog also interrupts isolated CPUs {format_cpu_list(cpus)} about every 8 s "
        f"while they are busy. It does so without the {without} too, so the budget leaves it out."
    )
    return [said] if cpus else []

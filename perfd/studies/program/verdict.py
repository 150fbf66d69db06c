"""What a program's steady state costs, why, what would cure it, and whether a budget holds."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from perfd.errors import BadInput
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.ledger import CAUSES_OF_TIME
from perfd.studies.causes import cause_name
from perfd.studies.compare.cures import Cures, load_in
from perfd.studies.compare.diagnosis import Diagnosis, Rates, diagnose
from perfd.studies.compare.outcome import MAY_BE_RARE
from perfd.studies.program.double import Double, owner_of
from perfd.studies.program.phases import Steady
from perfd.studies.program.stage import Stage
from perfd_client.shapes import Entry

_NOT_PROJECTED = (
    "A timer or period that is longer than the run may disturb the isolated CPUs. Beside task or "
    "cgroup events that is not counted: let it run for longer than its longest period."
)


class Verdict(NamedTuple):
    rates: Rates
    diagnosis: Diagnosis | None
    cures: Cures
    never_counted: list[str]
    #: What could change it.
    caveats: list[str]
    #: Why no cure was tried, if one was wanted.
    uncured: str | None


def per_second(steady: Steady, entry: Entry) -> float:
    span_ns = steady.ledger["now"] if entry["cause"] in CAUSES_OF_TIME else steady.rounds_ns
    return entry["figures"]["disturbances"] * SECOND / span_ns


def judge(stage: Stage, steady: Steady, *, is_lower_bound: bool) -> Verdict:
    rates: Rates = defaultdict(dict)
    for entry in steady.ledger["entries"]:
        # The watchdog interrupts with or without the program.
        if entry["cause"] != "watchdog" and (rate := per_second(steady, entry)):
            rates[entry["cpu"]][entry["cause"]] = rate

    double, obstacle, caveats = None, "the machine is a daemon's", []
    if stage.description is not None and (stage.isolated or diagnose(rates, stage)):
        try:
            double = Double(stage, steady, rates)
            obstacle = "perfd knows none for what this program does"
            caveats = _add_what_is_rare(stage, steady, rates, double)
        except Exception as fault:  # The program has run, and its answer must not be lost.
            double, obstacle = None, _in_words(fault)
    if double is None and stage.isolated and steady.events:
        caveats.append(
            "perfd did not check for events that never get a counter, or for timers and periods "
            f"that are longer than the run, as {obstacle}."
        )
    diagnosis, load = diagnose(rates, stage), load_in(rates, stage)
    try:
        tried = [] if double is None else double.cures(diagnosis and diagnosis.cause)
    except Exception as fault:
        tried, obstacle = [], _in_words(fault)
    never_counted = [] if double is None else double.never_counted
    cures = Cures(
        tried,
        load,
        bool(stage.isolated),
        stage.options.budget,
        bool(never_counted),
        is_lower_bound=is_lower_bound,
    )
    uncured = f"No cure was tried: {obstacle}." if diagnosis and not tried else None
    return Verdict(rates, diagnosis, cures, never_counted, caveats, uncured)


def _in_words(fault: Exception) -> str:
    return str(fault) if isinstance(fault, BadInput) else f"perfd's model of it failed ({fault!r})"


def surely_over(steady: Steady, rates: Rates, cpus: Iterable[int], budget: float) -> list[int]:
    """A rate of calls is known only as well as their times are, and may equal the budget."""
    least = steady.rounds_ns / (steady.rounds_ns + steady.jitter_ns)
    return [
        cpu
        for cpu in cpus
        if sum(n if cause in CAUSES_OF_TIME else n * least for cause, n in rates[cpu].items())
        > budget
    ]


def _even_out_timers(stage: Stage, steady: Steady, rates: Rates, double: Double) -> None:
    """A run may hold one more tick of a timer than its rate gives. The double's rate is whole."""
    one_tick = SECOND / steady.ledger["now"]
    for cpu in stage.isolated:
        for cause in rates[cpu].keys() & double.rates[cpu].keys() & set(CAUSES_OF_TIME):
            if abs(rates[cpu][cause] - double.rates[cpu][cause]) < one_tick:
                rates[cpu][cause] = double.rates[cpu][cause]


def _add_what_is_rare(stage: Stage, steady: Steady, rates: Rates, double: Double) -> list[str]:
    """A timer or period that is longer than the run would look free."""
    rare = {
        (cpu, cause): rate
        for cpu in stage.isolated
        for cause, rate in double.rates[cpu].items()
        if cause in MAY_BE_RARE and rate * steady.ledger["now"] < SECOND and cause not in rates[cpu]
    }
    # The double does not know where or for how long a task runs, so its rates cannot be counted.
    if roaming := [each for each in steady.events if owner_of(each)]:
        has_period = any(each.arguments.get("period") for each in roaming)
        return [_NOT_PROJECTED] if rare or (has_period and stage.isolated) else []
    _even_out_timers(stage, steady, rates, double)
    if not rare:
        return []
    for (cpu, cause), rate in rare.items():
        rates[cpu][cause] = rate
    missed = {cause_name(cause) for _, cause in rare}
    return [
        f"The run is too short to show the isolated CPUs' {' and '.join(sorted(missed))}. "
        "The cause, the cures and any budget count it at its rate over an hour."
    ]

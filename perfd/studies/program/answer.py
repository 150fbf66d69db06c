"""What a program cost, once it has ended."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from perfd.api.client import LocalClient
from perfd.model.hardware.cpulist import name_cpus
from perfd.model.hardware.duration import format_duration
from perfd.programs.strace.caveats import Caveat
from perfd.studies.caveats import caveats, machine_in_words
from perfd.studies.compare.caveats import about_idle, about_rates
from perfd.studies.compare.verdict import got_no_counter, over_budget
from perfd.studies.program.phases import STEADY_MIN_NS, Phases, Steady
from perfd.studies.program.stage import Stage
from perfd.studies.program.verdict import Verdict, judge, surely_over
from perfd_client.shapes import LedgerView, Stats

_SHARED = (
    "The figures are the whole machine's while the program ran, so they hold what the daemon's "
    "other clients did too. Leave out --connect to see the program alone."
)
_DAEMONS_RATES = (
    "Its samples follow the workloads on the daemon's machine, whose rates are assumed."
)
_RESET = "Another client reset the machine's ledger during the run, so part of the cost is lost."
_READ_LATER = (
    "If it reads at intervals or when scraped, that is not counted: let it run through three "
    "readings."
)
_LIVES_THERE = (
    "A thread of it stays on isolated {}, and perfd cannot see how often it runs there, so this is "
    "a lower bound. Keep it on the other CPUs."
)


@dataclass(frozen=True)
class Notes:
    """What a front end knows, and the machine does not. All are whole sentences."""

    #: A `first_line` of 0 says that there are no lines.
    skipped: Sequence[Caveat] = ()
    assumed: Sequence[Caveat] = ()
    not_served: Sequence[Caveat] = ()
    #: Assumptions about the whole run.
    statements: Sequence[str] = ()
    #: What could change the answer. It is said first.
    doubts: Sequence[str] = ()
    #: Why the real cost may be higher, and what to do. With any, no budget is passed.
    lower_bound: Sequence[str] = ()
    #: How many of each call the program made, if not as many as the machine took.
    calls: Mapping[str, int] | None = None


@dataclass(frozen=True)
class Answer:
    name: str
    stage: Stage
    notes: Notes
    machine: str
    caveats: list[str]
    assumptions: list[str]
    calls: Mapping[str, int]
    stats: Stats
    phases: Phases
    #: Of the steady state; or else why there is none, and what to do.
    verdict: Verdict | str
    is_lower_bound: bool
    #: Why the budget is not passed.
    breaches: list[str]


def conclude(name: str, stage: Stage, notes: Notes) -> Answer:
    """Call it when the program's last call is made, and the clock shows the time of its end."""
    phases = stage.client.finish()
    steady, budget = phases.steady, stage.options.budget
    ledger, lower_bound = phases.whole, [*notes.lower_bound, *[_RESET] * phases.was_reset]

    if lived_on := stage.client.presence.lived_on.intersection(stage.isolated):
        lower_bound.append(_LIVES_THERE.format(name_cpus(lived_on)))

    machine, said = f"{stage.source}: a daemon's machine.", [_SHARED]
    if stage.loaded is not None:
        samples = any(entry["cause"] == "overflow" for entry in ledger["entries"])
        samples |= steady is not None and any(_samples(each.arguments) for each in steady.events)
        machine = machine_in_words(stage.source, stage.loaded.description)
        stand_ins = [said for group in stage.already for said in group.assumptions]
        said = caveats(stage.loaded, isolated=stage.isolated, stand_ins=stand_ins, samples=samples)
    said += notes.doubts

    verdict: Verdict | str
    unread = []
    if steady is None or not stage.client.has_counted:
        verdict = _why_no_verdict(stage, ledger)
        failures = ["no steady state was modelled"]
        if budget is not None:
            said.insert(0, verdict)
    else:
        verdict, failures = judge(stage, steady, is_lower_bound=bool(lower_bound)), []
        said += [*verdict.caveats, *_about_work(stage, steady, verdict)]
        unread = [*_unseen(stage, steady)]
    if lower_bound:
        failures.append("its figures are only a lower bound")

    over = []
    if budget is not None:
        if steady is not None and not isinstance(verdict, str):
            cpus = surely_over(steady, verdict.rates, stage.isolated, budget)
            over = over_budget(name, verdict.rates, cpus, budget)
            over += [got_no_counter(name, verdict.never_counted)] * bool(verdict.never_counted)
        over += [f"{name}: it cannot pass the budget, as {each}." for each in failures]
    # Only an all-clear could be overturned by it.
    is_clear = not over if budget is not None else not getattr(verdict, "diagnosis", None)
    return Answer(
        name,
        stage,
        notes,
        machine,
        [*lower_bound, *said, *unread * is_clear],
        [*stage.assumptions, *notes.statements, *unread],
        dict(stage.client.calls if notes.calls is None else notes.calls),
        _stats(stage, was_reset=phases.was_reset),
        phases,
        verdict,
        bool(lower_bound),
        over,
    )


def _why_no_verdict(stage: Stage, ledger: LedgerView) -> str:
    if not stage.client.calls:
        return (
            "It made no perf call that this machine took, so there is nothing to judge. If it "
            "should have, check that its perf collector is on, and that the machine has its events."
        )
    if not stage.client.has_counted:
        return "It never enabled an event, so it has no steady state. Let it run until it counts."
    if not ledger["now"]:
        remedy = "Record it with strace -ttt" if stage.description else "Give it a real clock"
        return f"No time passed on the machine, so it has no steady state. {remedy}."
    return (
        "The run is too short to have a steady state. Let it go on counting for at least "
        f"{format_duration(STEADY_MIN_NS)} after it has opened its events."
    )


def _about_work(stage: Stage, steady: Steady, verdict: Verdict) -> Iterator[str]:
    """What the answer owes to the machine's workloads, which are not the user's."""
    opened = [each.arguments for each in steady.events]
    sampling = [*filter(_samples, opened)]
    if isinstance(stage.machine, LocalClient):
        yield from about_rates(map(stage.machine.spelling, sampling))
    elif sampling:
        yield _DAEMONS_RATES
    if sampling or any(each.get("cgroup") for each in opened):
        # A CPU that was idle at first may have run one of the program's own tasks since.
        unsampled = [cpu for cpu in stage.isolated if "overflow" not in verdict.rates[cpu]]
        yield from about_idle(unsampled, stage.cpus, on_a_daemon=stage.description is None)


def _unseen(stage: Stage, steady: Steady) -> Iterator[str]:
    """What the program may do that this run did not show."""
    counting = [each for each in steady.events if not _samples(each.arguments)]
    unread = {
        each.arguments["cpu"]
        for each in counting
        if not (each.read_by or (each.leader and each.leader.read_by))
    }
    if counting and not steady.reads:
        yield f"It read no counter in its steady state. {_READ_LATER}"
    elif cpus := unread.intersection(stage.isolated):
        yield f"It has counters on isolated {name_cpus(cpus)} that it never read. {_READ_LATER}"
    presence, isolated = stage.client.presence, set(stage.isolated)
    if cpus := isolated & presence.only_visited:
        yield (
            f"A thread of it went to isolated {name_cpus(cpus)}, and made no perf call there. "
            "Whatever else it does there is not counted."
        )
    if cpus := (isolated & presence.stayed_on) - presence.only_visited - presence.lived_on:
        yield (
            f"A thread of it remained on isolated {name_cpus(cpus)}, and is taken to sleep "
            "between its perf calls. Whatever else it does there is not counted."
        )


def _samples(arguments: Mapping[str, Any]) -> bool:
    return bool(arguments.get("freq") or arguments.get("period"))


def _stats(stage: Stage, *, was_reset: bool) -> Stats:
    """A daemon's machine did not start from nothing."""

    def since(before: Any, after: Any) -> Any:
        return {key: n - before[key] for key, n in after.items()}

    first, last = stage.stats_at_first, stage.machine.stats_get()
    if was_reset:
        return last
    return {
        "cpus": list(map(since, first["cpus"], last["cpus"])),
        "total": since(first["total"], last["total"]),
    }

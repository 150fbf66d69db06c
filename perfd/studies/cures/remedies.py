"""Changes that bear on each cause of disturbance. `trying` runs them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from perfd.api.client import LocalClient
from perfd.cost.groups import SAMPLING, Group, gets_counters
from perfd.model.hardware.clock import SECOND, TIME_MAX_NS, format_duration
from perfd.model.hardware.cpulist import name_cpus
from perfd.model.machine.overview import kernel_of
from perfd.workloads.agent.question import Question

_SLOWER = 10
_FREQUENCY = re.compile(r"\bfreq=(\w+)")


class Remedy(NamedTuple):
    name: str
    action: str
    gives_up: str
    question: Question
    #: The CPUs to count on, if not the policy's own.
    cpus: Sequence[int] | None = None


def _texts(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(member for group in groups for member in group.members))


def _events_that_fit(question: Question) -> Iterator[Remedy]:
    """Propose dropping the events that do not fit. Earlier ones are taken to matter more."""
    kept: list[Group] = []
    for group in question.groups:
        alike = [each for each in kept if each.anchor.pmu == group.anchor.pmu]
        # A container's task counts for each cgroup above it too.
        rivals = ([*alike, group] * (len(question.ancestors) + 1))[:-1]
        if group.anchor.context == "software" or gets_counters(
            question.setting.spare, group, [*question.setting.already, *rivals]
        ):
            kept.append(group)
    fitting = _texts([group for group in kept if group.anchor.context != "software"])
    dropped = _texts([group for group in question.groups if group not in kept])
    if kept and dropped:
        action = f"Keep only the hardware events that fit ({', '.join(fitting) or 'none do'})"
        lost = ", ".join(f"a duplicate of {each}" if each in fitting else each for each in dropped)
        yield Remedy("fit", action, lost, replace(question, groups=kept))


def _watchdog_off(question: Question) -> Iterator[Remedy]:
    if kernel_of(question.description)["nmi_watchdog"]:
        yield Remedy(
            "watchdog_off",
            "Turn the NMI watchdog off, to free its counter (--no-nmi-watchdog)",
            "the detection of hard lockups",
            replace(question, setting=question.setting.stating("nmi_watchdog", False)),
        )


def _mask(question: Question) -> Iterator[Remedy]:
    if question.mask is not None and (left := set(question.setting.online) - set(question.mask)):
        action = f"Count only on {name_cpus(question.mask)}"
        lost = f"every count of {name_cpus(left)}"
        yield Remedy("mask", action, lost, question, question.mask)


def _longer_interval(question: Question) -> Iterator[Remedy]:
    interval_ns = question.interval_ns * _SLOWER
    groups = [each._replace(interval_ns=each.interval_ns * _SLOWER) for each in question.groups]
    if question.sweeps * interval_ns <= TIME_MAX_NS and not question.only_samples:
        yield Remedy(
            "longer_interval",
            f"Read a tenth as often, every {format_duration(interval_ns)} (--interval)",
            "nine readings in ten",
            replace(question, interval_ns=interval_ns, groups=groups),
        )


def _kept_open(question: Question) -> Iterator[Remedy]:
    if question.reopen_ns:
        lost = "the fresh start that reopening gives"
        yield Remedy("keep_open", "Keep the events open", lost, replace(question, reopen_ns=0))


def _no_ancestors(question: Question) -> Iterator[Remedy]:
    if question.ancestors and question.containers:
        yield Remedy(
            "no_ancestors",
            "Count on the containers only (--ancestors 0)",
            "the counts of the cgroups above them, and of tasks in no container",
            replace(question, agent=structs.replace(question.agent, ancestors=0)),
        )


def _rewritten(question: Question, rewrite: Callable[[Group, str], str]) -> Question:
    groups = [
        group._replace(members=tuple(rewrite(group, text) for text in group.members))
        for group in question.groups
    ]
    return replace(question, groups=groups)


def _new_texts(before: Question, after: Question) -> str:
    old = _texts(before.groups)
    return ", ".join(text for text in _texts(after.groups) if text not in old)


def _number(text: str) -> int:
    return int(text) if text.isdigit() else int(text, 0)


def _fewer_samples(question: Question) -> Iterator[Remedy]:
    def slower(term: re.Match[str]) -> str:
        given = _number(term[2])
        value = math.ceil(given / _SLOWER) if term[1] == "freq" else min(given * _SLOWER, 2**63 - 1)
        return f"{term[1]}={value}"

    # perf gives `dummy` a period, but it never samples.
    changed = _rewritten(
        question, lambda _, text: text if text.startswith("dummy/") else SAMPLING.sub(slower, text)
    )
    if texts := _new_texts(question, changed):
        yield Remedy("fewer_samples", f"Sample less often ({texts})", "most samples", changed)


def _period_for_frequency(question: Question) -> Iterator[Remedy]:
    busy = {cpu["cpu"] for cpu in question.setting.cpus if cpu["busy"]}

    def with_period(group: Group, text: str) -> str:
        """The period that gives as many samples on a busy CPU."""
        if not ((term := _FREQUENCY.search(text)) and _number(term[1])):
            return text
        client = LocalClient(question.description)
        client.event_open("rate", text, cpu=min(busy & group.anchor.cpus or group.anchor.cpus))
        client.clock_advance(SECOND)
        period = max(client.event_read("rate")["value"] // _number(term[1]), 1)
        return _FREQUENCY.sub(f"period={period}", text)

    changed = _rewritten(question, with_period)
    if texts := _new_texts(question, changed):
        action = f"Sample by period, not by frequency ({texts})"
        lost = "a steady rate of samples"
        yield Remedy("period", action, lost, changed)
        # A mask alone leaves the tick, and a period alone leaves the samples.
        for mask in _mask(changed):
            both = f"{mask.action}, and sample by period"
            yield Remedy(
                "period_and_mask", both, f"{lost}, and {mask.gives_up}", changed, mask.cpus
            )


def _no_shared_counters(question: Question) -> Iterator[Remedy]:
    kept = [group for group in question.groups if group.anchor.context != "none"]
    dropped = _texts([group for group in question.groups if group not in kept])
    if kept and dropped:
        action = "Leave out the shared counters"
        yield Remedy("no_shared", action, ", ".join(dropped), replace(question, groups=kept))


_Proposer = Callable[[Question], Iterator[Remedy]]
_OF_READING: Sequence[_Proposer] = (_mask, _longer_interval)
_BY_CAUSE: dict[str, Sequence[_Proposer]] = {
    "rotation": (_no_ancestors, _events_that_fit, _watchdog_off, _mask),
    **dict.fromkeys(("overflow", "ring_wakeup"), (_fewer_samples, _mask)),
    "forced_tick": (_period_for_frequency, _mask),
    "uncore_polling": (_no_shared_counters,),
    **dict.fromkeys(("event.open", "event.close", "code_patching"), (_kept_open, _mask)),
}


def remedies(question: Question, cause: str | None, *, starved: bool) -> Iterator[Remedy]:
    """Propose remedies for a cause, and, if some events never run (`starved`), for that too."""
    proposers = [] if cause is None else [*_BY_CAUSE.get(cause, _OF_READING)]
    if starved:
        proposers += [_events_that_fit, _watchdog_off]
    for propose in dict.fromkeys(proposers):
        yield from propose(question)

"""A guest's costs under each vPMU policy."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from perfd.model.hardware.clock import format_duration
from perfd.report.document import Block, Table, Text, paragraphs
from perfd.report.terminal import say
from perfd.workloads.guest.outcome import Failure, GuestRun, HostCount, PolicyRun

_ROWS = {
    "creations": "host events created",
    "reuses": "host events reused",
    "releases": "host events released",
    "perf_calls": "perf calls",
    "locks": "mutex holds",
    "msr_traps": "trapped accesses",
    "vm_entries": "VM entries",
    "switched_msrs": "MSRs switched at entry",
    "exits": "exits forced by interrupts",
    "xcalls": "cross-calls",
    "ipis": "IPIs",
    "wakeups": "idle CPUs woken",
    "pmis": "PMIs",
    "losses": "counters lost to the host",
}
#: Each rate's heading, what it is divided by, and its decimals.
_RATES = {
    "exits": ("exits", 1, None),
    "perf_calls": ("perf calls", 1, None),
    "ipis": ("IPIs", 1, 1),
    "pmis": ("PMIs", 1, None),
    "time_ns": ("estimated CPU time, ms", 1e6, 2),
    "lost_percent": ("counts lost, %", 1, 1),
}
_DIFFERENCES_SHOWN_MAX = 3


def costs(guest: GuestRun) -> Iterator[Block]:
    vcpus = f", {guest.vcpus:,} vCPUs" if guest.vcpus > 1 else ""
    yield from paragraphs([*_differences(guest), *guest.assumptions], "caveat")
    yield Text(f"{guest.name} ({guest.file}){vcpus}", "heading")
    yield Text(guest.machine)
    outcomes = guest.policies.values()
    rows: list[Sequence[object]] = [
        (words, *(None if each.refused else each.figures[name] for each in outcomes))
        for name, words in _ROWS.items()
    ]
    rows.append(("estimated CPU time, µs", *(_microseconds(each) for each in outcomes)))
    yield Table("", ["", *guest.policies], rows)
    if (reusing := guest.policies["reuse"]).rates:
        ran, elapsed = map(format_duration, (reusing.figures["ran_ns"], reusing.elapsed_ns))
        title = f"The guest's vCPUs ran for {ran} in all, within {elapsed}."
        rates = [
            (words, *(each.rates and round(each.rates[name] / unit, digits) for each in outcomes))
            for name, (words, unit, digits) in _RATES.items()
        ]
        yield Table(title, ["for each second of guest", *guest.policies], rates)
    if names := guest.policies["reuse"].host_events:
        counts = [
            (f"{name} ({event.event})", *(_counted(each, name) for each in outcomes))
            for name, event in names.items()
        ]
        yield Table("", ["host event", *guest.policies], counts)
    yield from paragraphs([*_savings(guest), *_mediation(guest)])


def _microseconds(outcome: PolicyRun) -> int | None:
    return None if outcome.refused else round(outcome.time_ns / 1000)


def _counted(outcome: PolicyRun, name: str) -> str:
    count = outcome.host_events.get(name, HostCount(""))
    if count.refused or outcome.refused:
        return count.refused or "-"
    if count.value is None:
        return "closed"
    return f"{count.value:,}" + (f" in {format_duration(count.running)}" if count.running else "")


def _savings(guest: GuestRun) -> Iterator[str]:
    creations, time = guest.creations_saved_percent, guest.time_saved_percent or 0
    if creations == time == 0:
        yield "Reuse saves nothing here."
    elif creations is not None:
        of_time = f"and {time:.1f}% of the time" if time >= 0 else f"but takes {-time:.1f}% longer"
        yield f"Reuse saves {creations:.1f}% of the creations, {of_time}."


def _mediation(guest: GuestRun) -> Iterator[str]:
    mediated, reusing = guest.policies["mediated"], guest.policies["reuse"]
    if mediated.refused:
        yield f"The mediated guest was refused. {mediated.refused}."
        return
    change = 100 * (mediated.time_ns - reusing.time_ns) / (reusing.time_ns or 1)
    yield (
        f"Mediated takes {abs(change):,.1f}% {'more' if change > 0 else 'less'} time than reuse. "
        f"Switching the PMU takes {format_duration(mediated.lending_ns)} in all, at every exit "
        "that does not take KVM's fast path."
    )
    refused = [name for name, each in mediated.host_events.items() if each.refused == "EOPNOTSUPP"]
    yield (
        "While a mediated guest exists, the host cannot count what any guest does: on every CPU, "
        "core events need exclude_guest (:H), and they stop while that guest runs there."
        + (f" Refused for that: {', '.join(refused)}." if refused else "")
    )


def _differences(guest: GuestRun) -> Iterator[str]:
    """Name the steps that went otherwise than the file says: each once, and no failure again."""
    said = {each for outcome in guest.policies.values() for each in outcome.failures}
    for policy in ("reuse", "mediated"):
        outcome = guest.policies[policy]
        fresh = [each for each in outcome.differences if each not in said]
        said.update(fresh)
        under = " under mediated" * (policy == "mediated")
        for each in fresh[:_DIFFERENCES_SHOWN_MAX]:
            yield f"Line {each.line} differs{under}. {_problem(guest, each)}."
        if len(fresh) > _DIFFERENCES_SHOWN_MAX:
            yield f"In all, {outcome.differing_steps:,} steps differ{under}."


def _problem(guest: GuestRun, failure: Failure) -> str:
    where = f" on vCPU {failure.vcpu}" * (guest.vcpus > 1)
    return f"{failure.action}{where}: expected {failure.expected}, got {failure.actual}"


def show_failures(guest: GuestRun) -> None:
    for policy, outcome in guest.policies.items():
        for each in outcome.failures:
            problem = _problem(guest, each)
            say(f"{guest.file}:{each.line}: {problem} (under {policy})", "red", stderr=True)
        if unshown := outcome.failed_steps - len(outcome.failures):
            say(f"… and {unshown:,} more failed steps under {policy}", "red", stderr=True)


def as_json(guest_runs: Sequence[GuestRun]) -> dict[str, Any]:
    failed = sum(not each.passed for each in guest_runs)
    guests = [
        {
            "passed": each.passed,
            "creations_saved_percent": each.creations_saved_percent,
            "time_saved_percent": each.time_saved_percent,
            "rates": {policy: outcome.rates for policy, outcome in each.policies.items()},
            **asdict(each),
        }
        for each in guest_runs
    ]
    return {"passed": len(guest_runs) - failed, "failed": failed, "guests": guests}

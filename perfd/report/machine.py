"""A machine as a summary, as JSON, and as a description."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from perfd.api.client import LocalClient
from perfd.formats.machine import LoadedMachine
from perfd.model.hardware.cpu import UNKNOWN
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.machine.changes import unusual_forms
from perfd.model.machine.costs import FIGURE_NAMES, complete_profile
from perfd.model.machine.overview import folded, overview_of
from perfd.model.machine.presets import processor_summaries, with_preset
from perfd.report.document import Block, Table, Text, counted, paragraphs
from perfd.report.terminal import printable, say

_IDLE = {
    "polling": "Idle CPUs poll: a call wakes one without an IPI.",
    "halting": "Idle CPUs halt: a call needs an IPI to wake one.",
}


def say_assumptions(assumptions: Iterable[str]) -> None:
    """On stderr, for a command whose output is about something else."""
    for assumption in assumptions:
        say(f"perfd: {assumption}", stderr=True)


def machine_facts(loaded: LoadedMachine) -> dict[str, Any]:
    client = LocalClient(loaded.description)
    info = client.machine_info()
    profile = complete_profile(client.description.costs)
    overview = overview_of(loaded.description)
    return {
        "cpus": [
            {
                "cpu": cpu["cpu"],
                "package": None if cpu["package"] == UNKNOWN else cpu["package"],
                "core": None if cpu["core"] == UNKNOWN else cpu["core"],
                "online": cpu["online"],
            }
            for cpu in info["cpus"]
        ],
        "preset": client.description.preset,
        "processor": client.description.processor,
        "core_counters": overview.counters,
        "fewest_counters": client.description.core_pmu and client.description.core_pmu.fewest,
        "kernel": None if client.description.kernel is None else overview.kernel,
        "changes": info["changes"],
        "dies": _groups(info["cpus"], "package", "die"),
        "clusters": _groups(info["cpus"], "package", "die", "cluster"),
        "pmus": info["pmus"],
        "idle": client.description.idle or "halting",
        "costs": {"name": profile.name, **msgspec.to_builtins(profile)},
        "assumptions": loaded.assumptions,
    }


def _groups(cpus: Iterable[Any], *keys: str) -> list[str]:
    """A CPU list for each set of online CPUs that agree on these keys."""
    groups = defaultdict(list)
    for cpu in cpus:
        if cpu["online"]:
            groups[tuple(cpu[key] for key in keys)].append(cpu["cpu"])
    return [format_cpu_list(members) for members in groups.values()]


def by_family(pmus: Sequence[Any]) -> list[tuple[str, Any]]:
    """A label for each set of boxes that are alike, and the first of them."""
    named = {pmu["name"]: pmu for pmu in pmus}
    rows = []
    for boxes in folded(named).values():
        alike = defaultdict(list)
        for pmu in map(named.__getitem__, boxes):
            alike[pmu["counters"], pmu["reach"], *pmu["events"]].append(pmu["name"])
        rows += [(next(iter(folded(names))), named[names[0]]) for names in alike.values()]
    return rows


def machine_yaml(loaded: LoadedMachine) -> str:
    from perfd.formats.yaml_documents import yaml_text  # It is slow to import.

    data = {"version": loaded.description.version, **msgspec.to_builtins(loaded.description)}
    comments = "".join(f"# {printable(assumption)}\n" for assumption in loaded.assumptions)
    return comments + yaml_text([data])


def machine_summary(loaded: LoadedMachine) -> Iterator[Block]:
    facts = machine_facts(loaded)
    if processor := facts["processor"]:
        yield Text(f"{processor}: {processor_summaries()[processor]}", "heading")
    yield _cpus_table(facts["cpus"])
    for level, plain in (("dies", ["package"]), ("clusters", ["package", "core"])):
        if (groups := facts[level]) != _groups(facts["cpus"], *plain):
            listed = "; ".join(groups[:4]) + "; …" * (len(groups) > 4)
            yield Text(f"{counted(len(groups), level[:-1])}: {listed}")
    yield _pmus_table(facts["pmus"])
    yield from paragraphs(f"{name} has {what}." for name, what in facts["core_counters"].items())
    changes = unusual_forms(with_preset(loaded.description))
    yield from paragraphs([_kernel_sentence(facts["kernel"]), *changes, _IDLE[facts["idle"]]])
    yield _costs_table(facts["costs"])
    if loaded.assumptions:
        yield Text("Assumptions", "heading")
        yield from paragraphs(loaded.assumptions, "item")


def _kernel_sentence(kernel: dict[str, Any] | None) -> str:
    if kernel is None:
        return "This machine is core-only: the perf core alone, with no watchdog."
    isolcpus = f"isolcpus {kernel['isolcpus']}, " if "isolcpus" in kernel else ""
    return (
        f"Kernel: hz {kernel['hz']}, nmi_watchdog {'on' if kernel['nmi_watchdog'] else 'off'}, "
        f"nohz_full {kernel['nohz_full']}, {isolcpus}max_sample_rate {kernel['max_sample_rate']}."
    )


def _pmus_table(pmus: list[dict[str, Any]]) -> Table:
    def place(pmu: dict[str, Any]) -> str:
        mask = pmu["cpumask"]
        if mask is None:
            return str(pmu["cpus"] or "all")
        listed = format_cpu_list(mask)
        return listed if len(listed) <= 16 else f"{len(mask)} from {mask[0]} to {mask[-1]}"

    rows = [
        (label, pmu["type"], pmu["counters"], place(pmu), pmu["reach"])
        for label, pmu in by_family(pmus)
    ]
    return Table("", ["PMU (first box)", "type", "counters", "on CPUs", "free to read from"], rows)


def _cpus_table(cpus: list[dict[str, Any]]) -> Table:
    packages: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for cpu in cpus:
        if cpu["online"]:
            packages[cpu["package"]][cpu["core"]].append(cpu["cpu"])
    offline = [cpu["cpu"] for cpu in cpus if not cpu["online"]]
    counts = len(packages), sum(map(len, packages.values())), len(cpus) - len(offline)
    title = ", ".join(map(counted, counts, ("package", "core", "online CPU")))
    title += f"; offline: {format_cpu_list(offline)}" if offline else ""
    rows = []
    for package, cores in sorted(packages.items()):
        sizes = Counter(map(len, cores.values()))
        shape = " + ".join(f"{count} × {threads}" for threads, count in sizes.items())
        members = format_cpu_list(cpu for threads in cores.values() for cpu in threads)
        rows.append((package, shape, members, format_cpu_list(next(iter(cores.values())))))
    return Table(title, ["package", "cores × threads", "CPUs", "first core"], rows)


def _costs_table(profile: dict[str, Any]) -> Table:
    rows = [(name, profile[name]["ns"], profile[name]["source"]) for name in FIGURE_NAMES]
    rows += [
        (f"leaving {state['name']}", state["exit_ns"], state["source"])
        for state in profile["idle_states"]
    ]
    return Table("", [f"estimated cost ({profile['name']})", "ns", "source"], rows)

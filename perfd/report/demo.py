"""A section of the demo: a question, a table, and an answer whose figures come from the run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from perfd.formats.examples import Example
from perfd.report.document import Block, Table, Text
from perfd.report.ledger import figure_name
from perfd.studies.demo import Design

Figures = Mapping[str, Any]


class Section(NamedTuple):
    #: Each is a figure, or a figure and its heading.
    columns: Sequence[str | tuple[str, str]]
    #: It gets the designs' figures, in the file's order.
    answer: Callable[..., str] | None = None


def _reads(
    _: Figures, near: Figures, far: Figures, anywhere: Figures, before: Figures, after: Figures
) -> str:
    return (
        f"The package capability leaves {near['xcalls']} cross-calls for a reader in the same"
        f" package, but {far['xcalls']} for one in the other. The any-CPU capability leaves"
        f" {anywhere['xcalls']}. With it, read_local works from there too: its failures go from"
        f" {before['refused']} to {after['refused']}, with {after['locks']} mutex holds."
    )


def _shared_caches(mesh: Figures, mesh_after: Figures, dsu: Figures, dsu_after: Figures) -> str:
    return (
        f"Wakeups of an idle CPU go from {mesh['wakeups']} to {mesh_after['wakeups']} for the mesh,"
        f" and from {dsu['wakeups']} to {dsu_after['wakeups']} for the DSU."
    )


def _pause(before: Figures, after: Figures) -> str:
    return (
        f"Pause saves {before['locks'] - after['locks']} of {before['locks']} mutex holds, and"
        f" {before['ipis'] - after['ipis']} of {before['ipis']} IPIs: a disabled event is read and"
        " reset with no cross-call anyway. It also lets nobody in between the read and the reset."
    )


def _local(remote: Figures, here: Figures, local: Figures) -> str:
    return (
        f"They replace {remote['xcalls']} cross-calls from another CPU, or {here['locks']} mutex"
        f" holds on the event's own, with {local['local_calls']} local calls that take"
        f" {local['locks']} mutex holds. It is being on the event's CPU that saves the IPIs."
    )


def _filters(before: Figures, v1: Figures, v2: Figures, ahead: Figures, amd: Figures) -> str:
    def each_entry(design: Figures) -> str:
        switched = design["switched_msrs"] // design["vm_entries"]
        extra_ns = design["entry_ns"] - before["entry_ns"]
        return f"about {extra_ns} ns more ({switched} MSR{'s' * (switched != 1)})"

    return (
        f"Without the filter, the guest's count is {before['value'] - v2['value']:,} too high."
        f" With it, an entry costs {each_entry(v1)} on Intel's version 1, {each_entry(v2)} on"
        f" version 2, and {amd['entry_ns'] - before['entry_ns']} on AMD. Making the list ahead of"
        f" time cuts {v2['msr_lists']} lists to {ahead['msr_lists']}, and saves about"
        f" {v2['entry_ns'] - ahead['entry_ns']} ns an entry."
    )


def _intel_pt(before: Figures, posted: Figures, corrected: Figures) -> str:
    return (
        f"Failed entries go from {before['refused']} to {corrected['refused']}, for"
        f" {corrected['local_calls']} local calls and {corrected['ipis']} IPIs. As posted, the exit"
        f" undoes the user's disable, so the event ends up {posted['state']}, and not"
        f" {corrected['state']}."
    )


def _vpa(shared: Figures, counted: Figures, reread: Figures, right: Figures) -> str:
    lost, whole = counted["value"] - shared["value"], counted["value"]
    return (
        f"It loses {lost:,} of {whole:,} ns ({lost / whole:.0%}), which is all that came after the"
        " tracepoint stopped. The posted read has a second fault: it counts the past again, and"
        f" gives {reread['value']:,} ns for {right['value']:,}."
    )


def _vpmu(*designs: Figures) -> str:
    (recreate, reuse, _), (_, counting, _), (_, saved, _) = designs[:3], designs[3:6], designs[6:]
    return (
        f"Reuse cuts the events created from {recreate['creations']} to {reuse['creations']}, and"
        f" saves {recreate['ipis'] - reuse['ipis']} IPIs, since a vCPU's calls on its own events"
        f" are local. Counting instructions takes its perf calls from {reuse['perf_calls']} to"
        f" {counting['perf_calls']}: each one that KVM runs costs a pause, a period and an enable."
        f" Cross-calls take another thread, which makes {saved['xcalls']} here, and only while the"
        " vCPU is out of its guest."
    )


_FOR_A_SCENARIO = Section(("xcalls", "ipis", "wakeups", "locks"))
_FOR_A_GUEST = Section(
    (("creations", "events created"), ("perf_calls", "perf calls"), *_FOR_A_SCENARIO.columns)
)
#: By the file's name.
_SECTIONS = {
    "1-reads": Section(("xcalls", "wakeups", "locks", ("refused", "failed reads")), _reads),
    "1-shared-caches": Section(("xcalls", "ipis", "wakeups"), _shared_caches),
    "2-pause": Section(("xcalls", "ipis", "locks"), _pause),
    "3-local": Section(("xcalls", "ipis", "local_calls", "locks"), _local),
    "4-filters": Section(
        (
            ("msr_lists", "lists made"),
            "switched_msrs",
            ("entry_ns", "ns per entry"),
            ("value", "counted"),
        ),
        _filters,
    ),
    "5-intel-pt": Section(
        (("refused", "failed entries"), "local_calls", "ipis", ("state", "final state")), _intel_pt
    ),
    "6-vpa": Section((("value", "nanoseconds counted"),), _vpa),
    "demo": _FOR_A_GUEST._replace(answer=_vpmu),
}


def section_of(example: Example, designs: Sequence[Design], *, is_guest: bool) -> list[Block]:
    section = _SECTIONS.get(example.path.stem, _FOR_A_GUEST if is_guest else _FOR_A_SCENARIO)
    columns = [(c, figure_name(c)) if isinstance(c, str) else c for c in section.columns]
    rows = [(each.name, *(each.figures[figure] for figure, _ in columns)) for each in designs]
    table = Table("", ["", *(heading for _, heading in columns)], rows)
    blocks: list[Block] = [Text(example.title, "heading"), Text(example.lesson), table]
    if section.answer is not None:
        blocks.append(Text(f"Answer: {section.answer(*(d.figures for d in designs))}", "good"))
    return blocks

"""What an event string means on a machine: which events, on which CPUs, shown how.

This is the work of the `perf` tool, not of the kernel, so it is no method of the protocol.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from perfd.errors import Refusal
from perfd.model.core.driver import Pmu
from perfd.model.hardware.generic import SOFTWARE, SPELLINGS
from perfd.model.hardware.sysfs import ContextKind
from perfd.model.machine.machine import Machine
from perfd.model.pmus.eventstring import EventSpec, parse_events, spelt
from perfd.model.pmus.resolve import resolve_numbers

_SLOTS = ("slots", "topdown.slots")
_Member = TypeVar("_Member")


@dataclass(frozen=True, eq=False)
class Counter:
    """One event of one PMU. Two that are spelt alike are still two."""

    #: It names this PMU alone.
    spec: EventSpec
    pmu: str
    context: ContextKind
    label: str
    scale: float
    unit: str
    #: Where to open it.
    cpus: frozenset[int]
    #: What the user called it, before any slash or modifier.
    name: str
    #: Counters that share this, as one event's boxes do, are shown as one.
    row: object
    assumptions: tuple[str, ...]

    @property
    def for_counting(self) -> str:
        """Its event string with no period, which perf stat clears, and no name."""
        text = self.spec.head
        if self.spec.terms is not None:
            terms = (
                f"{name}={value:#x}" if isinstance(value, int) else name
                for name, value in self.spec.terms
                if value is None or name not in ("name", "period", "freq")
            )
            text += f"/{','.join(terms)}/"
        return f"{text}:{self.spec.modifiers}" if self.spec.modifiers else text


def find_counters(machine: Machine, text: str, cpus: Sequence[int]) -> list[list[Counter]]:
    """The groups to open, leaders first, so as to count `text` on `cpus`."""
    rows: defaultdict[object, object] = defaultdict(object)
    groups = []
    for members in machine.resolve(text):
        # Software events in a group with one kind of core count on its CPUs only.
        cores = [each.pmu for each in members if each.pmu.spec.is_core][:1]
        near = _among(cores[0], cpus) if cores else cpus
        groups.append(
            [
                Counter(
                    each.exact,
                    each.pmu.name,
                    each.pmu.context,
                    each.label,
                    each.scale,
                    each.unit,
                    _homes(machine, each.pmu, near if each.pmu.context == "software" else cpus),
                    each.written.head,
                    rows[each.origin, each.label, each.pmu.spec.is_core and each.pmu.name],
                    (*filter(None, (each.assumption, each.pmu.caveat(each.attr))),),
                )
                for each in members
            ]
        )
    return groups


def spell(machine: Machine, opened: Mapping[str, Any]) -> str:
    """An event string for arguments of `event.open`, with the event's name if it has one."""
    if (text := opened.get("event")) is not None:
        spec = parse_events(text)[0][0]
        head, modifiers = spec.head, spec.modifiers
        terms = "".join(text.split("/")[1:2])
    else:
        words = [opened.get(key, 0) for key in ("config", "config1", "config2")]
        cpu = None if opened.get("cpu") is None else machine.cpu(opened["cpu"])
        config = sum(word << 64 * place for place, word in enumerate(words))
        found = resolve_numbers(opened["type"], config, machine.system.pmus, cpu)
        pmu, modifiers = found.pmu, ""
        name = found.label if found.label in SPELLINGS else pmu.signals.get(found.attr.config)
        cores = sum(each.spec.is_core for each in machine.system.pmus.values())
        if name and (pmu.type == SOFTWARE or (name in SPELLINGS and cores == 1)):
            head, terms = name, ""
        else:
            numbers = (
                f"config{place or ''}={n:#x}" for place, n in enumerate(words) if n or not place
            )
            head, terms = pmu.name, name or ",".join(numbers)
    sampling = [f"{key}={opened[key]}" for key in ("freq", "period") if opened.get(key)]
    terms = ",".join(filter(None, [terms, *sampling]))
    for letters, sides in (("uk", ("user", "kernel")), ("HG", ("host", "guest"))):
        kept = [
            c for c, side in zip(letters, sides, strict=True) if not opened.get(f"exclude_{side}")
        ]
        modifiers += kept[0] if len(kept) == 1 else ""
    modifiers += "e" if opened.get("exclusive") else ""
    return f"{head}/{terms}/{modifiers}" if terms else f"{head}:{modifiers}".removesuffix(":")


def assumptions_of(counters: Iterable[Counter]) -> list[str]:
    return list(dict.fromkeys(said for each in counters for said in each.assumptions))


def _among(pmu: Pmu, cpus: Sequence[int]) -> Sequence[int]:
    return cpus if pmu.cpus is None else [cpu for cpu in cpus if cpu in pmu.cpus]


def _homes(machine: Machine, pmu: Pmu, cpus: Sequence[int]) -> frozenset[int]:
    """A shared counter opens once in each domain that has a chosen CPU, on its `cpumask`."""
    chosen = _among(pmu, cpus)
    if pmu.shared_within is None:
        return frozenset(chosen)
    readers = (machine.cpu(cpu).domains[pmu.shared_within].reader for cpu in chosen)
    return frozenset(reader.number for reader in readers if reader is not None)


def behind_slots(
    groups: Iterable[Sequence[_Member]], about: Callable[[_Member], tuple[str, EventSpec]]
) -> list[list[_Member]]:
    """Topdown metrics open only in a group that `slots` leads, so perf arranges them that way.

    `about` gives a member's PMU and how it is written.
    """

    def name(member: _Member) -> str:
        _, spec = about(member)
        return (spec.terms[0][0] if spec.terms else spec.head).lower()

    def is_metric(member: _Member) -> bool:
        return name(member).startswith("topdown-")

    result = [
        sorted(group, key=lambda each: name(each) not in _SLOTS)
        if any(map(is_metric, group))
        else list(group)
        for group in groups
    ]
    led = {about(group[0])[0]: group for group in result if name(group[0]) in _SLOTS}
    for group in result:
        if len(group) == 1 and is_metric(group[0]) and (pmu := about(group[0])[0]) in led:
            led[pmu].append(group.pop())
    return [group for group in result if group]


def written_groups(text: str) -> list[tuple[list[str], bool]]:
    """Each group's members, without the modifier that pins, and whether it had that."""
    groups = behind_slots(parse_events(text), lambda spec: (spec.head if spec.terms else "", spec))
    return [([_unpinned(spec) for spec in specs], "D" in specs[0].modifiers) for specs in groups]


def _unpinned(spec: EventSpec) -> str:
    own = parse_events(spec.text)[0][0].modifiers
    bare = spec.head if spec.terms is None else spec.text.removesuffix(own).rstrip(": ")
    modifiers = spec.modifiers.replace("D", "")
    return bare + ("" if bare.endswith("/") or not modifiers else ":") + modifiers


def counters_and_lacked(
    machine: Machine, text: str, cpus: Sequence[int]
) -> Iterator[list[Counter]]:
    """As in perf, an event that the machine lacks is kept, with no PMU, unless it leads a group."""
    groups = parse_events(text)
    lacked = [
        spec
        for leader, *members in groups
        for spec in members or [leader]
        if _is_lacked(machine, spec)
    ]
    if not lacked:
        yield from find_counters(machine, text, cpus)
        return
    for specs in groups:
        if len(specs) == 1 and specs[0] not in lacked:
            yield from find_counters(machine, specs[0].text, cpus)
        elif rest := [_with_modifiers(spec) for spec in specs if spec not in lacked]:
            yield from find_counters(machine, f"{{{','.join(rest)}}}", cpus)
        for spec in filter(lacked.__contains__, specs):
            yield [Counter(spec, "", "none", spec.text, 1.0, "", frozenset(cpus), "", object(), ())]


def _with_modifiers(spec: EventSpec) -> str:
    """A member's text, with what its group gave it."""
    if spec.terms is not None:
        return spelt(spec.head, spec.terms, spec.modifiers).text
    return f"{spec.head}:{spec.modifiers}" if spec.modifiers else spec.head


def _is_lacked(machine: Machine, spec: EventSpec) -> bool:
    """perf knows generic and raw events on any machine. Another name that fails is a mistake."""
    if spec.head not in SPELLINGS and not re.fullmatch("r[0-9a-fA-F]{1,16}", spec.head):
        return False
    try:
        machine.resolve(spec.head)
    except Refusal as refusal:
        return "ambiguous" not in refusal.message
    return False

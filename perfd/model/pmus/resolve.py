"""From an event as perf names it to this machine's PMUs, and a `perf_event_attr` for each."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from perfd.errors import Refusal, no_such, quoted
from perfd.model.core.context import CpuContext
from perfd.model.core.driver import Pmu
from perfd.model.core.event import Attr
from perfd.model.hardware import generic
from perfd.model.hardware.generic import SPELLINGS
from perfd.model.hardware.sysfs import WHOLE_WORDS, deposit
from perfd.model.pmus.core_pmu import PowerPmu
from perfd.model.pmus.event_names import EventNames
from perfd.model.pmus.eventstring import EventSpec, Term, parse_events, spelt
from perfd.model.pmus.pmu_names import family, matching
from perfd.model.pmus.software import TracepointPmu
from perfd.model.pmus.vendor import Code

_OTHER_TERMS = ("name", "period", "freq", "branch_type")
_PRECISE_MAX = 3
_NO_SPEC = EventSpec("", "", None, "")


class Resolved(NamedTuple):
    pmu: Pmu
    attr: Attr
    #: What perf would print for it, and how it would scale the count.
    label: str
    scale: float = 1.0
    unit: str = ""
    assumption: str = ""
    #: As it was written, and written so that it means this PMU alone.
    written: EventSpec = _NO_SPEC
    exact: EventSpec = _NO_SPEC
    #: Which of the string's groups it came from, and which member.
    origin: tuple[int, int] = (0, 0)


def resolve_events(text: str, names: EventNames) -> list[list[Resolved]]:
    """The groups to open. One that is written for several PMUs becomes a group on each."""
    return [
        group
        for number, specs in enumerate(parse_events(text))
        for group in _regrouped(
            [
                [each._replace(origin=(number, position)) for each in _expanded(spec, names)]
                for position, spec in enumerate(specs)
            ]
        )
    ]


def resolve_numbers(
    type: int, config: int, pmus: Mapping[str, Pmu], cpu: CpuContext | None = None
) -> Resolved:
    """As `perf_event_open` takes an event. `config` has `config1` and `config2` above it."""
    by_type = {pmu.type: pmu for pmu in pmus.values()}
    label, pmu = f"type {type}, config {config:#x}", by_type.get(type)
    if type in (generic.HARDWARE, generic.HW_CACHE):
        # The high half of a generic config may say which core PMU is meant.
        extended, number = config >> 32 & 0xFFFFFFFF, config & 0xFFFFFFFF
        if type == generic.HW_CACHE:
            # Only the cache, the operation and the result are looked at, a byte each.
            number &= 0xFFFFFF
        label = generic.GENERIC_NAMES.get((type, number), label)
        cores = [by_type.get(extended)] if extended else _cores_for(cpu, pmus)
        pmu = next((p for p in cores if p and p.spec.is_core and label in p.events), None)
        if pmu is None:
            core = next((p for p in cores if p and p.spec.is_core), None)
            if core and (type, number) not in generic.GENERIC_NAMES:
                is_power = isinstance(core, PowerPmu) and type == generic.HARDWARE
                problem = f"{label} is past the end of the generic events"
                raise Refusal("EOPNOTSUPP" if is_power else "EINVAL", problem)
            errno = cores[0].spec.errno_for_lacking(label) if cores and cores[0] else "ENOENT"
            raise Refusal(errno, f"this machine has no generic event {label}")
        config = pmu.events[label]
    elif type == generic.RAW:
        pmu = pmu or next(iter(_cores_for(cpu, pmus)), None)
    if pmu is None or (type == generic.SOFTWARE and config not in pmu.signals):
        types = ", ".join(f"{each.name} = {each.type}" for each in list(pmus.values())[:48])
        raise Refusal("ENOENT", f"this machine has no event of {label} (types: {types})")
    # Whoever has a stock tracepoint's id has it from tracefs, and its cost is known.
    said = ""
    if isinstance(pmu, TracepointPmu) and config not in pmu.stock:
        said = pmu.assumption(config, f"Number {config}")
    return Resolved(pmu, Attr(config), label, assumption=said)


def _cores_for(cpu: CpuContext | None, pmus: Mapping[str, Pmu]) -> list[Pmu]:
    """In the order that Linux offers them an event: the raw type's PMU first."""
    cores = (pmu for pmu in pmus.values() if pmu.spec.is_core)
    there = (pmu for pmu in cores if cpu is None or pmu.exists_on(cpu))
    return sorted(there, key=lambda pmu: pmu.type != generic.RAW)


def _regrouped(choices: list[list[Resolved]]) -> Iterator[list[Resolved]]:
    """Software members go with each kind of core, since those are on different CPUs."""
    members = [each for member in choices for each in member]
    if len(members) == len(choices):
        yield members
        return
    pmus = list(dict.fromkeys(each.pmu for each in members if each.pmu.context != "software"))
    software = [each for each in members if each.pmu.context == "software"]
    groups = [
        [e for e in members if e.pmu is pmu or (pmu.spec.is_core and e.pmu.context == "software")]
        for pmu in pmus
    ]
    if software and not any(pmu.spec.is_core for pmu in pmus):
        groups.append(software)
    first = members[0]
    for leader, *siblings in groups:
        attr = leader.attr._replace(pinned=first.attr.pinned, exclusive=first.attr.exclusive)
        gained = "".join(
            sorted(set(first.exact.modifiers) & {"D", "e"} - set(leader.exact.modifiers))
        )
        exact = leader.exact._replace(modifiers=leader.exact.modifiers + gained)
        yield [leader._replace(attr=attr, exact=exact), *siblings]


def _expanded(spec: EventSpec, names: EventNames) -> list[Resolved]:
    if spec.terms is not None and (pmus := matching(spec.head, names.pmus)):
        found = _on_those_that_take_it(spec, pmus, names)
        leading: dict[Pmu, tuple[Term, ...]] = dict.fromkeys(pmus, ())
    else:
        # The head is an event, as in `cycles` or `cycles/period=1000/`.
        codes = _head_codes(spec, names)
        found = [_encoded(spec, pmu, names, code) for pmu, code in codes.items()]
        leading = {pmu: _as_terms(spec.head, code) for pmu, code in codes.items()}
    hybrid = len(names.cores) > 1 and spec.head not in names.pmus
    if len(found) == 1 and not (hybrid and found[0].pmu.spec.is_core):
        return found
    # perf merges the rows of boxes, and keeps those of different kinds of PMU apart.
    several_kinds = len({family(each.pmu.name) for each in found}) > 1
    expanded = []
    for each in found:
        pmu, label = each.pmu, each.label
        terms = (*leading[pmu], *(spec.terms or ()))
        if label == spec.text and (pmu.spec.is_core or (several_kinds and leading[pmu])):
            shown = ((spec.head, None), *(spec.terms or ())) if leading[pmu] else terms
            own = parse_events(spec.text)[0][0].modifiers
            label = spelt(pmu.name if pmu.spec.is_core else family(pmu.name), shown, own).text
        expanded.append(each._replace(label=label, exact=spelt(pmu.name, terms, spec.modifiers)))
    return expanded


def _head_codes(spec: EventSpec, names: EventNames) -> dict[Pmu, Code]:
    if spec.terms is None:
        return names.codes(spec.head)
    is_dotted = "." in spec.head
    try:
        codes = names.codes(spec.head)
    except Refusal as refusal:
        if is_dotted or refusal.errno != "ENOENT" or spec.head in generic.SPELLINGS:
            raise
    else:
        # A PMU that the machine lacks is no vendor's event.
        if is_dotted or not all(code.assumption for code in codes.values()):
            return codes
    # A real machine has dozens of boxes, and a family's name stands for all of its own.
    choices = dict.fromkeys(map(family, names.pmus)) if names.real else names.pmus
    raise Refusal("ENOENT", no_such("PMU", spec.head, choices))


def _as_terms(name: str, code: Code) -> tuple[Term, ...]:
    if "=" not in name:
        return ((name, None),)
    # libpfm's `:c=1` cannot stand between slashes.
    return ("config", code.config % 2**64), ("config1", code.config >> 64), ("name", name)


def _on_those_that_take_it(spec: EventSpec, pmus: list[Pmu], names: EventNames) -> list[Resolved]:
    found, refusals = [], []
    for pmu in pmus:
        try:
            found.append(_encoded(spec, pmu, names))
        except Refusal as refusal:
            refusals.append(refusal)
    if not found:
        raise refusals[0]
    return found


def _encoded(spec: EventSpec, pmu: Pmu, names: EventNames, head: Code | None = None) -> Resolved:
    formats = {**pmu.formats, **WHOLE_WORDS}
    config, assumption = head or Code(0)
    event = "" if head is None else spec.head
    sampling, branch_stack, label = {"period": 0, "freq": 0}, False, spec.text
    # A whole code goes in first, so that it does not erase a field written before it.
    for name, value in sorted(spec.terms or (), key=lambda term: term[0] in formats):
        if name in formats and (value is not None or name not in pmu.events):
            config = deposit(config, formats[name], name, _number(name, value))
        elif name == "name" and value is not None:
            label = str(value)
        elif name in sampling and value is not None:
            # As in perf, the later of the two wins.
            sampling = {
                "period": 0,
                "freq": 0,
                name: deposit(0, range(63), name, _number(name, value)),
            }
        elif name == "branch_type":
            branch_stack = True
        elif value is None:
            event, (config, assumption) = name, names.code_on(name, pmu)
        else:
            raise Refusal("EINVAL", no_such(f"{pmu.name} term", name, [*formats, *_OTHER_TERMS]))
    attr = _attr(spec.modifiers)._replace(
        config=config, period=sampling["period"], freq=sampling["freq"], branch_stack=branch_stack
    )
    scale, unit = pmu.spec.unit_of(names.listed(event, pmu) or "")
    return Resolved(pmu, attr, label, scale, unit, assumption, spec, spec)


def _number(term: str, value: int | str | None) -> int:
    if isinstance(value, str):
        raise Refusal("EINVAL", f"{term} must be a number, not {quoted(value)}")
    return 1 if value is None else value


def _attr(modifiers: str) -> Attr:
    """Naming one mode of a set excludes the others: `u` excludes the kernel, `G` the host."""
    if modifiers.count("p") > _PRECISE_MAX:
        raise Refusal("EINVAL", f"an event takes at most {_PRECISE_MAX} p modifiers")

    def excluded(letter: str, among: str) -> bool:
        return letter not in modifiers and any(each in modifiers for each in among)

    return Attr(
        config=0,
        pinned="D" in modifiers,
        exclusive="e" in modifiers,
        exclude_user=excluded("u", "ukh"),
        exclude_kernel=excluded("k", "ukh"),
        exclude_host=excluded("H", "GH"),
        exclude_guest=excluded("G", "GH"),
        exclude_other=excluded("h", "ukh") or "I" in modifiers,
        exclude_idle="I" in modifiers,
        precise=_PRECISE_MAX if "P" in modifiers else modifiers.count("p"),
    )


def signals_named(name: str, names: EventNames) -> list[str]:
    """Two kinds of core may give one name two codes, and so two signals."""
    pmus = names.pmus.values()
    signals = [pmu.signal_named(name) or pmu.signal_named(SPELLINGS.get(name, "")) for pmu in pmus]
    if not any(signals) and names.real:
        events = [each for group in resolve_events(name, names) for each in group]
        if all(each.origin == (0, 0) and not each.written.modifiers for each in events):
            signals = [_signal(each) for each in events]
    if not any(signals):
        known = [each for pmu in pmus for each in pmu.events if pmu.signal_named(each)]
        raise Refusal("ENOENT", no_such("workload event", name, dict.fromkeys(known)))
    return list(dict.fromkeys(filter(None, signals)))


def _signal(event: Resolved) -> str | None:
    pmu, config = event.pmu, event.attr.config
    if isinstance(pmu, TracepointPmu):
        # Those that are modelled follow from what the machine does.
        return None if config in pmu.signals else pmu.signal_of(config)
    return pmu.signal_named(f"r{config:x}")

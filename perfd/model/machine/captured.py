"""A machine's own PMUs, as sysfs showed them, over what its processor's file knows of them.

sysfs gives names, types, masks, formats and events. It does not give the counters, the context or
who may read, so those come from the PMU of the same name, or from another box of its family.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from perfd.errors import BadInput, Refusal, quoted
from perfd.model.hardware.cpulist import format_cpu_list, parse_cpu_list
from perfd.model.hardware.generic import SOFTWARE, TRACEPOINT
from perfd.model.hardware.sysfs import (
    NOT_EVENTS,
    WHOLE_WORDS,
    PmuSpec,
    config_of,
    fault_in_name,
    format_bits,
)
from perfd.model.machine.checking import Invalid
from perfd.model.machine.description import CAPTURED_ENTRIES_MAX, CapturedPmu
from perfd.model.pmus.catalogue import if_captured
from perfd.model.pmus.pmu_names import family

#: What is taken for a PMU that no processor's file has.
UNKNOWN_COUNTERS = 4
_UNKNOWN_RATE = {"base": 1000}
UNKNOWN_MODULE = "unknown"

_CORE_NAME = re.compile(r"cpu|cpu_(core|atom|lowpower)|cpum_cf|armv\d_.*")
_EFFICIENT = ("cpu_atom", "cpu_lowpower")


def merge_captured(
    captured: Sequence[CapturedPmu], known: Mapping[str, PmuSpec], cpu_count: int
) -> dict[str, PmuSpec]:
    """The captured PMUs and no others, but for `software` and `tracepoint`.

    Every distribution's kernel has those two, and a capture is often cut down to the hardware's.
    """
    if sum(len(pmu.formats) + len(pmu.events) for pmu in captured) > CAPTURED_ENTRIES_MAX:
        raise Invalid(["captured"], f"the limit is {CAPTURED_ENTRIES_MAX} formats and events")
    families = {family(spec.name): spec for spec in reversed([*known.values(), *if_captured()])}
    cores = [spec for spec in known.values() if spec.is_core]
    # As in perf, `cpus` marks a core PMU, though here only if none has a core's name.
    core_names = {pmu.name for pmu in captured if _CORE_NAME.fullmatch(pmu.name)} or {
        pmu.name for pmu in captured if pmu.cpus is not None and pmu.cpumask is None
    }
    types: dict[int, str] = {}
    specs: dict[str, PmuSpec] = {}
    for index, pmu in enumerate(captured):
        with _at(index, "name"):
            _check_name(pmu.name)
            if pmu.name in specs:
                raise BadInput(f"two PMUs are named {quoted(pmu.name)}")
        if pmu.type is not None and types.setdefault(pmu.type, pmu.name) != pmu.name:
            problem = f"{pmu.name} and {types[pmu.type]} both have type {pmu.type}"
            raise Invalid(["captured", index, "type"], problem)
        base = known.get(pmu.name)
        if base is None and pmu.name in core_names and cores:
            base = replace(cores[-1 if pmu.name in _EFFICIENT else 0], type=-1)
        elif base is None and (box := families.get(family(pmu.name))) and not box.is_core:
            base = replace(box, type=-1)
        specs[pmu.name] = _merged(index, pmu, base or _unknown(pmu), cpu_count)
    everywhere = {name: spec for name, spec in known.items() if spec.type in (SOFTWARE, TRACEPOINT)}
    specs |= {name: spec for name, spec in everywhere.items() if name not in specs}
    # A captured number wins over one that the processor's file gave to another PMU.
    return {
        name: spec if types.get(spec.type, name) == name else replace(spec, type=-1)
        for name, spec in sorted(specs.items(), key=lambda item: not item[1].is_core)
    }


def _unknown(pmu: CapturedPmu) -> PmuSpec:
    is_shared, is_placed = pmu.cpumask is not None, pmu.cpus is not None
    return PmuSpec(
        name=pmu.name,
        driver="shared",
        module=UNKNOWN_MODULE,
        context="none" if is_shared else "hardware" if is_placed else "software",
        counters=UNKNOWN_COUNTERS if is_shared or is_placed else None,
        programmable=True,
        no_interrupt=is_shared,
        options={"other_rate": _UNKNOWN_RATE},
    )


def _merged(index: int, pmu: CapturedPmu, base: PmuSpec, cpu_count: int) -> PmuSpec:
    lists = {}
    for key in ("cpus", "cpumask"):
        if (written := getattr(pmu, key)) is not None:
            with _at(index, key):
                if not (cpus := parse_cpu_list(str(written), cpu_count - 1)):
                    raise BadInput("it lists no CPUs")
                lists[key] = format_cpu_list(cpus)
    if base.one_for_each is not None and lists:
        # Its number may stand for another cluster here.
        lists = {"cpus": None, "cpumask": None, **lists}  # type: ignore[dict-item]
    formats = {**base.formats, **pmu.formats}
    terms = dict(WHOLE_WORDS)
    for term, text in formats.items():
        with _at(index, "formats", term):
            _check_name(term)
            terms[term] = bits = format_bits(text)
            if not bits or len(bits) > 64 or re.search(r"6[4-9]|[7-9]\d", text):
                raise BadInput(f"the bits of {quoted(text)} must rise, and be from 0 to 63")
    for name, text in pmu.events.items():
        with _at(index, "events", name):
            _check_name(name)
            if name.endswith(".scale"):
                _check_scale(text)
            elif not name.endswith(NOT_EVENTS):
                config_of(text, terms)
    spec = replace(
        base,
        name=pmu.name,
        type=base.type if pmu.type is None else pmu.type,
        mux_interval_ms=pmu.mux_interval_ms or base.mux_interval_ms,
        formats=formats,
        events=pmu.events or base.events,
        **lists,
    )
    with _at(index, "formats"):
        spec.decode()
    return spec


def _check_name(name: str) -> None:
    if fault := fault_in_name(name):
        raise BadInput(fault)


def _check_scale(text: str) -> None:
    try:
        scale = float(text)
    except ValueError:
        scale = math.nan
    if not 0 < scale < 1e30:
        raise BadInput(f"a scale is a number above 0, such as 6.1e-5, not {quoted(text)}")


@contextmanager
def _at(*path: str | int) -> Iterator[None]:
    try:
        yield
    except (BadInput, Refusal) as error:
        problem = error.message if isinstance(error, Refusal) else str(error)
        raise Invalid(["captured", *path], problem) from None

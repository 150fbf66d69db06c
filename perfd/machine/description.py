"""What a user writes to describe a machine."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from perfd.core.driver import ContextKind
from perfd.hardware.cpu import Scope
from perfd.hardware.cpulist import CPUS_MAX
from perfd.pmus.declared import ReadFrom

NAME_LENGTH_MAX = 255
PMUS_MAX = 64
INT64_MAX = 2**63 - 1

Name = Annotated[str, Meta(min_length=1, max_length=NAME_LENGTH_MAX)]
Natural = Annotated[int, Meta(ge=0, le=INT64_MAX)]
_Count = Annotated[int, Meta(ge=1, le=CPUS_MAX)]


def doc(description: str) -> Meta:
    return Meta(description=description)


class Strict(Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class PmuDescription(Strict):
    """A plain PMU: any event fits any counter, and counts at a fixed rate."""

    name: Annotated[Name, doc("The `hw` of `hw/a/`.")]
    events: Annotated[dict[Name, Natural], doc("Name → occurrences per nanosecond.")]
    context: Annotated[ContextKind, doc("`task_ctx_nr`; `none` has no per-task events.")] = (
        "hardware"
    )
    counters: Annotated[Natural | None, doc("How many fit on one CPU; no limit if absent.")] = None
    read: Annotated[ReadFrom, doc("Who may read an active event without a cross-call.")] = "cpu"
    scope: Annotated[Scope | None, doc("`pmu->scope`, instead of `read`.")] = None


class Description(Strict):
    """A machine. With no layout at all it has 2 packages × 2 cores × 2 threads."""

    version: Annotated[Literal[1], doc("The description's format.")] = 1
    packages: Annotated[_Count | None, doc("1 if only `cores` or `threads` is given.")] = None
    cores: Annotated[_Count | None, doc("Per package.")] = None
    threads: Annotated[_Count | None, doc("Per core.")] = None
    pmus: Annotated[
        Annotated[list[PmuDescription], Meta(max_length=PMUS_MAX)] | None,
        doc("If absent: `hw`, `sw`, `unc`, `pkg` and `any`, each with events `a`, `b` and `c`."),
    ] = None
    clock: Annotated[
        Literal["manual", "real"],
        doc("`manual` moves only on `clock.advance`; `real` follows the daemon's wall clock."),
    ] = "manual"


_RATES = {"a": 1, "b": 2, "c": 5}
DEFAULT_PMUS = [
    PmuDescription("hw", _RATES, "hardware", counters=4),
    PmuDescription("sw", _RATES, "software"),
    PmuDescription("unc", _RATES, "none", counters=4),
    PmuDescription("pkg", _RATES, "none", counters=4, read="package"),
    PmuDescription("any", _RATES, "none", counters=4, read="any"),
]

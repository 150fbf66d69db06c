"""Processors and their PMUs, from the files in `processors/`, and which one a machine has."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct, convert

from perfd.errors import Refusal, no_such
from perfd.model.hardware.sysfs import PmuSpec

#: What a machine's `drivers` can name: the `module` of one or more PMUs.
Module = Literal["cpu", "software", "msr", "uncore", "power", "cstate", "intel_pt", "vpa_pmu"]

_FOLDER = Path(__file__).with_name("processors")


class Match(Struct, kw_only=True, forbid_unknown_fields=True):
    """Some models of one vendor. On Arm the vendor is the implementer, and a model is a part."""

    vendor: str
    family: int = 0
    #: Each is a number, or the first and last of a range.
    models: list[int | tuple[int, int]]
    #: These are not this processor, but it is the nearest to them.
    near: bool = False


class Processor(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str
    summary: str
    #: Its cost profile, and whether it polls while idle.
    costs: str
    idle: Literal["halting", "polling"]
    pmus: list[PmuSpec]
    nmi_watchdog: bool = True
    #: How many IPIs each other CPU takes when the kernel patches its code.
    ipis_per_patch: int = 3
    matches: list[Match] = []
    #: For a source with no model number: a pattern for model names, and for `caps/pmu_name`.
    names: str = ""
    #: An unknown server gets the nearest server, where its vendor makes both kinds.
    server: bool = False
    #: The cache that a cluster's cores share, and how many do if the source does not say.
    cluster_cache: Literal["l2", "l3"] | None = None
    cores_per_cluster: int = 1
    #: A hybrid's cores → how many are usually efficient, where that is not half.
    efficient_of: dict[str, int] = {}

    @property
    def is_hybrid(self) -> bool:
        return any(pmu.core_kind for pmu in self.pmus)


def _merged(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge. A key that is set to `false` in place of text or a table is taken out."""
    merged = dict(base)
    for key, value in own.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value)
        elif value is False and isinstance(base.get(key), str | dict):
            del merged[key]
        else:
            merged[key] = value
    return merged


@cache
def _file(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8"))


@cache
def _table(name: str) -> dict[str, Any]:
    """A file adds to, and overrides, those that it includes. Its preset is not passed on."""
    table: dict[str, Any] = {}
    for each in (*map(_table, _file(name).get("include", ())), _file(name)):
        table = _merged(table, each)
    return {key: value for key, value in table.items() if key not in ("include", "preset")}


def _specs(file: str) -> list[dict[str, Any]]:
    table = _table(file)

    def filled_in(own: dict[str, Any]) -> dict[str, Any]:
        """It adds to, and overrides, what it is `like`: a template, or a part's `cpu`."""
        if (like := own.get("like", "")).startswith("parts/"):
            template = _table(like)["pmus"]["cpu"]
        else:
            template = filled_in(table["templates"][like]) if like else {}
        return _merged(template, {key: value for key, value in own.items() if key != "like"})

    return [{"name": name, "module": name, **filled_in(own)} for name, own in table["pmus"].items()]


@cache
def processor_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


@cache
def processor(name: str) -> Processor:
    if name not in processor_names():
        raise Refusal("EINVAL", "processor: " + no_such("processor", name, processor_names()))
    facts = {key: value for key, value in _table(name).items() if key != "templates"}
    return convert({**facts, "name": name, "pmus": _specs(name)}, Processor)


@cache
def platform(name: str) -> list[PmuSpec]:
    """The PMUs of a core-only machine."""
    return convert(_specs(f"core-only/{name}"), list[PmuSpec])


@cache
def if_captured() -> list[PmuSpec]:
    """The PMUs that no processor is taken to have, but that a capture may show."""
    return convert(_specs("parts/if-captured"), list[PmuSpec])


def ipis_per_patch(name: str | None, platform: str | None) -> int:
    """How many IPIs each CPU takes when code is patched. On POWER there are none."""
    if name is not None:
        return processor(name).ipis_per_patch
    return 3 if platform in (None, "intel", "amd") else 0


def presets() -> dict[str, dict[str, Any]]:
    """Each one's `summary`, and the keys of its description. A processor's is its `[preset]`."""
    files = {name: _file(name) for name in processor_names()}
    return _file("core-only/presets") | {
        name: {"summary": own["summary"], "processor": name, "kernel": {}, **own["preset"]}
        for name, own in files.items()
        if "preset" in own
    }


class Found(NamedTuple):
    processor: Processor
    by: Literal["model", "name", "nearness"]


def _processors() -> list[Processor]:
    return [processor(name) for name in processor_names()]


def _distance(match: Match, family: int, model: int) -> int:
    """0 for one of its own models. A later family comes after every model of an earlier one."""
    at = model + (family - match.family) * 0x100
    spans = (each if isinstance(each, tuple) else (each, each) for each in match.models)
    return min(max(first - at, at - last, 0) for first, last in spans)


def by_model(vendor: str, family: int, model: int, *, server: bool, hybrid: bool) -> Found | None:
    """None for an unknown vendor. `server` and `hybrid` steer the choice for an unknown model."""

    def rank(candidate: tuple[Processor, Match]) -> tuple[bool, bool, bool, int]:
        each, match = candidate
        distance = _distance(match, family, model)
        return distance > 0, hybrid and not each.is_hybrid, server != each.server, distance

    candidates = [
        (p, match) for p in _processors() for match in p.matches if match.vendor == vendor
    ]
    if not candidates:
        return None
    best, match = min(candidates, key=rank)
    return Found(best, "nearness" if match.near or _distance(match, family, model) else "model")


def by_name(names: str) -> Found | None:
    named = (p for p in _processors() if p.names and re.search(p.names, names, re.IGNORECASE))
    return next((Found(each, "name") for each in named), None)

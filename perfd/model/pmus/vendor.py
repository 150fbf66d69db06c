"""The events that a processor's maker names, such as `MEM_LOAD_RETIRED.L3_MISS`."""

import re
import zlib
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher, get_close_matches
from itertools import takewhile
from typing import NamedTuple

from perfd.errors import QUOTED_LENGTH_MAX, Refusal, quoted
from perfd.model.core.driver import Pmu
from perfd.model.pmus import libpfm
from perfd.model.pmus.pmu_names import family

# libpfm4 lacks these, or gives them codes that Linux places otherwise. perf maps them by name too.
_FIXED = {
    "INST_RETIRED.ANY": "instructions",
    "CPU_CLK_UNHALTED.THREAD": "cycles",
    "CPU_CLK_UNHALTED.CORE": "cycles",
    "CPU_CLK_UNHALTED.REF_TSC": "ref-cycles",
    "TOPDOWN.SLOTS": "slots",
}
# USR, OS, INT and EN, and AMD's guest and host bits, are the kernel's to set.
_KERNELS_BITS = 0x53_0000 | 0b11 << 40
# An event select that no x86 core constrains, and that is no Arm core's common event.
_STAND_IN = 0xFE
_TOPDOWN_SELECT = 0xA4
_INTEL_SERVERS = ("skx", "icx", "spr")

_WELL_FORMED = re.compile(r"[A-Za-z]\w*(?:[.:]\w+(?:=\w+)?)*", re.ASCII)
_INTEL_SHAPE = re.compile(r"[A-Z0-9]+_[A-Z0-9_]+|\w\w+[.:]\w\w.*")
_OTHER_SHAPE = re.compile(r"(?!(duration|user|system)_time$)[A-Za-z0-9]{2,}[_.]\w.*")
# perf's names for AMD's events, and for some of Intel's with a second register, are not libpfm4's.
_BEYOND_LIBPFM = re.compile(
    r"(?i:(ocr|offcore_response)\..+\..+|frontend_retired\.latency_ge_\d.*|.+\.thread(_p)?_any"
    r"|l2_rqsts\.hwpf_miss|uops_retired\.all)"
    r"|(all|bp|de|ex|fpu?|ic|l[12s]|macro|op|sse)_\w+(\.\w+)*"
)
# Where libpfm4's name is so near Intel's that Intel's would pass for a typo.
_RESPELT = {
    r"\.ABORTED_TIMER$": ".ABORTED_TMR",
    r"_UOP_DELIV_": "_UOPS_DELIV_",
    r"\.USELESS_PREF$": ".USELESS_HWPREF",
    r"_CACHE\.REFERENCE$": "_CACHE.REFERENCES",
    r"^RS_EMPTY\.COUNT$": "RS.EMPTY_COUNT",
    r"^BR_MISP_RETIRED\.RETURN$": "BR_MISP_RETIRED.RET",
}
_WORD_BREAK = re.compile(r"[-_.:]")


class Code(NamedTuple):
    config: int
    #: What was guessed, if anything.
    assumption: str = ""


def vendor_codes(name: str, pmus: Collection[Pmu]) -> dict[Pmu, Code]:
    """The PMUs that libpfm4, or a fixed counter, gives this name to."""
    cores = [pmu for pmu in pmus if pmu.spec.is_core]
    if not _WELL_FORMED.fullmatch(name):
        return {}
    if _is_uncore(name):
        return {pmu: code for pmu in pmus if (code := _box_code(name, pmu, cores))}
    return {core: code for core in cores if (code := _core_code(name, core))}


def with_stand_ins(name: str, pmus: Collection[Pmu]) -> dict[Pmu, Code]:
    """`vendor_codes`, and a stand-in on each core PMU that may have the event for all we know."""
    known = vendor_codes(name, pmus)
    if _is_uncore(name) or not _WELL_FORMED.fullmatch(name) or _dotted(name) in _FIXED:
        return known
    cores = (pmu for pmu in pmus if pmu.spec.is_core and pmu not in known)
    unsure = [core for core in cores if _may_have(name, core, on_other_cores=bool(known))]
    if unsure and not known and not _BEYOND_LIBPFM.fullmatch(name):
        refuse_typo(name, known_names(pmus))
        _refuse_near_miss(name, unsure)
    codes = known | {core: _stand_in(name, core) for core in unsure}
    return {pmu: codes[pmu] for pmu in pmus if pmu in codes}


def known_names(pmus: Collection[Pmu]) -> list[str]:
    names = [name for pmu in pmus for name in pmu.events]
    for core in (pmu for pmu in pmus if pmu.spec.is_core):
        names += (name for name in _FIXED if _fixed_code(name, core))
        names += table.names() if (table := _table(core)) else ()
    return list(dict.fromkeys(names))


def nearest(name: str, names: Iterable[str], cutoff: float) -> list[str]:
    by_capitals = {each.upper(): each for each in names}
    close = get_close_matches(_dotted(name)[:QUOTED_LENGTH_MAX], by_capitals, cutoff=cutoff)
    return [by_capitals[each] for each in close]


def refuse_typo(name: str, names: Iterable[str]) -> None:
    for known in nearest(name, (each for each in names if "." in each or "." not in name), 0.8):
        if _is_slip(_WORD_BREAK.split(name.upper()), _WORD_BREAK.split(known.upper())):
            raise Refusal("ENOENT", f"unknown event {quoted(name)}; did you mean {quoted(known)}?")


def _refuse_near_miss(name: str, cores: list[Pmu]) -> None:
    """With a processor's own table, a name one key away or lacking its unit mask is a mistake."""
    if _is_on_intels_servers(name):
        return
    typed = _dotted(name)
    tables = (libpfm.tables().get(core.spec.libpfm[0]) for core in cores if core.spec.libpfm)
    for known in (known for table in tables if table for known in table.names()):
        if _is_one_key_apart(typed, known.upper()) or known.upper().startswith(f"{typed}."):
            raise Refusal(
                "ENOENT",
                f"unknown event {quoted(name)}; did you mean {quoted(known)}?"
                " If not, give its code as PMU/event=…,umask=…/",
            )


def _is_one_key_apart(typed: str, known: str) -> bool:
    at = sum(takewhile(bool, map(str.__eq__, typed, known)))
    return typed[at + 1 :] in (known[at + 1 :], known[at:]) or typed[at:] == known[at + 1 :]


def _is_on_intels_servers(name: str) -> bool:
    return any(table and _encode(name, table) for table in map(libpfm.tables().get, _INTEL_SERVERS))


def _is_slip(typed: list[str], known: list[str]) -> bool:
    """Real names are often near each other too, but by a whole word or by a number."""
    if "".join(typed) == "".join(known):
        return True
    return len(typed) == len(known) and all(
        ours == theirs or (theirs.isalpha() and SequenceMatcher(a=ours, b=theirs).ratio() > 0.65)
        for ours, theirs in zip(typed, known, strict=True)
    )


def _dotted(name: str) -> str:
    return name.upper().replace(":", ".")


def _is_uncore(name: str) -> bool:
    return name.upper().startswith("UNC_")


def _is_intel(core: Pmu) -> bool:
    return core.spec.driver.startswith("intel")


def _table(core: Pmu) -> libpfm.Table | None:
    return next(filter(None, (libpfm.tables().get(name) for name in core.spec.libpfm)), None)


def _fixed_code(name: str, core: Pmu) -> Code | None:
    event = _FIXED.get(_dotted(name), "")
    return Code(core.events[event]) if _is_intel(core) and event in core.events else None


def _spellings(name: str) -> list[str]:
    """Where Intel puts a dot or a threshold in a unit mask, libpfm4 has its own form."""
    name = re.sub(r"(?i)(?<=LOAD_LATENCY)_GT_(\d+)", r":ldlat=\1", name)
    name = re.sub(r":([cei])(\d+)\b", r":\1=\2", name)
    event, dot, mask = name.partition(".")
    respelt = flat = (event + dot + mask.replace(".", "_")).upper()
    for intels, libpfms in _RESPELT.items():
        respelt = re.sub(intels, libpfms, respelt)
    return [name, flat, respelt]


def _encode(name: str, table: libpfm.Table) -> list[int]:
    return next(filter(None, map(table.encode, _spellings(name))), [])


def _core_code(name: str, core: Pmu) -> Code | None:
    if _dotted(name) in _FIXED:
        return _fixed_code(name, core)
    if (table := _table(core)) is None or not (codes := _encode(name, table)):
        return None
    selector, extra, *_ = *codes, 0
    config = selector & ~_KERNELS_BITS | extra << 64
    # libpfm4 4.13 leaves out these events' select, which makes them fixed counters' codes.
    if _dotted(name).startswith("TOPDOWN.") and not config & 0x80FF:
        config |= _TOPDOWN_SELECT
    if table.name == core.spec.libpfm[0]:
        return Code(config)
    return Code(
        config,
        f"libpfm4 has no table for this processor's {core.name}, so {quoted(name)} has the code"
        f" from the nearest one, {table.name}.",
    )


def _box_code(name: str, box: Pmu, cores: list[Pmu]) -> Code | None:
    kind = family(box.name).removeprefix("uncore_")
    for prefix in (f"{core.spec.libpfm[0]}_unc_{kind}" for core in cores if core.spec.libpfm):
        table = libpfm.tables().get(f"{prefix}0") or libpfm.tables().get(prefix)
        # On Skylake, libpfm4 calls a CHA's events by the names of the older C-box.
        for spelling in (name, re.sub("(?i)^UNC_CHA_", "UNC_C_", name)):
            if table and (codes := _encode(spelling, table)):
                selector, low_filter, high_filter, *_ = *codes, 0, 0
                return Code(selector | (low_filter | high_filter << 32) << 64)
    return None


def _may_have(name: str, core: Pmu, *, on_other_cores: bool) -> bool:
    shape = _INTEL_SHAPE if _is_intel(core) else _OTHER_SHAPE
    if not shape.fullmatch(name):
        return False
    if _BEYOND_LIBPFM.fullmatch(name) or not _table(core):
        return True
    # Its tables lag behind the vendors' lists, so a name that they lack may still be real.
    if _is_intel(core):
        return not on_other_cores
    return not ("." in _dotted(name) and _is_on_intels_servers(name))


def _stand_in(name: str, core: Pmu) -> Code:
    if not libpfm.tables():
        reason = "libpfm4 is not installed"
    else:
        reason = "libpfm4 lacks that name" if _table(core) else "libpfm4 has no table for it"
    # Each name gets a unit mask and a counter mask of its own, so a workload can give it a rate.
    digest = zlib.crc32(_dotted(name).encode())
    return Code(
        _STAND_IN | digest & 0xFF00FF00,
        f"{quoted(name)} is not known on {core.name} ({reason}), so a stand-in takes any general"
        " counter, and counts at a guessed rate. The real event may fit fewer counters.",
    )

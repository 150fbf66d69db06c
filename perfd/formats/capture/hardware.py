"""A capture's hardware: where each CPU is, and its PMUs as `captured` would have them."""

import re
from collections import Counter
from collections.abc import Hashable
from typing import Any

from perfd.formats.capture.files import CPU, Files
from perfd.formats.located import Located
from perfd.formats.survey import Identity, Survey, numbered
from perfd.model.hardware.cpu import UNKNOWN, Place
from perfd.model.hardware.cpulist import CPUS_MAX, format_cpu_list
from perfd.model.machine.overview import folded

_OF_A_CPU = re.compile(rf"{CPU}/cpu(\d+)/")
# What older kernels show for a level that the machine lacks.
_NO_ID = (-1, 0xFFFF)


def read_topology(files: Files) -> Survey:
    assumptions: list[str] = []
    online = _online(files, assumptions)

    def level(*names: str) -> dict[int, Hashable]:
        """From whichever file places the most CPUs. Lists come first, since ids can repeat."""
        return max((_keys(files, online, name) for name in names), key=len)

    def note_gaps(keys: dict[int, Hashable], what: str, taken: str) -> None:
        if gaps := format_cpu_list(cpu for cpu in online if cpu not in keys):
            assumptions.append(f"No {what} is given for CPUs {gaps}, so they are {taken}.")

    in_package = level("package_cpus_list", "core_siblings_list", "physical_package_id")
    in_core = level("thread_siblings_list", "core_cpus_list", "core_id")
    note_gaps(in_package, "package", "taken to be in the first")
    note_gaps(in_core, "core", "each taken for a core")
    first = in_package[min(in_package)] if in_package else None
    packages = numbered({cpu: in_package.get(cpu, first) for cpu in online})
    in_die = level("die_id")
    die_numbers: dict[int, dict[Hashable, int]] = {package: {} for package in packages.values()}
    dies = dict.fromkeys(online, 0)
    for cpu, die in in_die.items():
        seen = die_numbers[packages[cpu]]
        dies[cpu] = seen.setdefault(die, len(seen))

    def within_dies(keys: dict[int, Hashable]) -> dict[int, int]:
        return numbered({c: (packages[c], dies[c], keys.get(c, ("alone", c))) for c in online})

    cores = within_dies(in_core)
    shared = {
        "cluster": level("cluster_cpus_list", "cluster_id"),
        "l3": level("cache/index3/shared_cpu_list"),
    }
    places = [
        Place(cpu, packages[cpu], cores[cpu], die=dies[cpu])
        if cpu in cores
        else Place(cpu, UNKNOWN, UNKNOWN, online=False)
        for cpu in sorted({*files.cpus(f"{CPU}/present"), *online})
    ]
    sharing = {name: within_dies(keys) for name, keys in shared.items() if keys}
    return Survey(places, Identity(), assumptions, sharing)


def _online(files: Files, assumptions: list[str]) -> list[int]:
    described = set()
    for path in files:
        if match := _OF_A_CPU.match(path):
            if int(match[1]) >= CPUS_MAX:
                raise files.fault(path, f"it is past the limit of {CPUS_MAX} CPUs")
            described.add(int(match[1]))
    if online := files.cpus(f"{CPU}/online"):
        return online
    masks = [path for path in files if path.endswith(("/cpus", "/cpumask", "/associated_cpus"))]
    last = max((cpu for path in masks for cpu in files.cpus(path)), default=0)
    online = (
        sorted(described)
        or files.cpus(f"{CPU}/present")
        or files.cpus(f"{CPU}/possible")
        or list(range(last + 1))
    )
    assumptions.append(f"Online CPUs are not given, and are taken to be {format_cpu_list(online)}.")
    return online


def _keys(files: Files, online: list[int], name: str) -> dict[int, Hashable]:
    """CPU → something that those which share this level have in common."""
    keys: dict[int, Hashable] = {}
    for cpu in online:
        path = f"{CPU}/cpu{cpu}/{name if '/' in name else f'topology/{name}'}"
        if path not in files or cpu in keys:
            continue
        if name.endswith("_list"):
            # One CPU's list places the others in it.
            keys.update(dict.fromkeys([cpu, *files.cpus(path)], cpu))
        elif (number := files.number(path, least=-1)) not in _NO_ID:
            keys[cpu] = number
    return {cpu: keys[cpu] for cpu in online if cpu in keys}


#: A PMU rotates once a tick, in whole milliseconds, unless someone has changed it.
_HZ = {1: 1000, 3: 300, 4: 250, 10: 100}
_LISTS = {"cpus": "cpus", "associated_cpus": "cpus", "cpumask": "cpumask"}
_FOLDERS = {"format": "formats", "events": "events"}
_LATER_WORD = re.compile(r"config[4-9]:")


def _in_order(path: str) -> list[Any]:
    """Box 2 comes before box 10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def read_pmus(files: Files, assumptions: list[str]) -> list[Located]:
    pmus: dict[str, Located] = {}

    def put(into: Located, key: str, value: object, line: int) -> None:
        into[key], into.key_lines[key] = value, line

    for path in sorted((path for path in files if path.startswith("pmu/")), key=_in_order):
        _, name, file, *entry = path.split("/")
        line, text = files[path][0] or 1, files.text(path)
        pmu = pmus.setdefault(name, Located({"name": name}, line))
        if file == "type":
            put(pmu, "type", files.number(path), line)
        elif file == "perf_event_mux_interval_ms":
            # Older kernels show 0 for a PMU that shares another's timer.
            put(pmu, "mux_interval_ms", files.number(path) or None, line)
        elif file in _LISTS:
            put(pmu, _LISTS[file], text, line)
        elif file == "format" and _LATER_WORD.match(text):
            assumptions.append(f"{name}'s {entry[0]} is left out: only config to config3 exist.")
        elif file in _FOLDERS:
            put(pmu.setdefault(_FOLDERS[file], Located({}, line)), entry[0], text, line)
    if untyped := [name for name, pmu in pmus.items() if "type" not in pmu]:
        assumptions.append(f"No type is given for {', '.join(folded(untyped))}, so one is made up.")
    lacking = {
        "formats are": [n for n, pmu in pmus.items() if _is_hardware(n) and "formats" not in pmu],
        "events are": [n for n, pmu in pmus.items() if _has_events(n) and "events" not in pmu],
        "cpumask is": [n for n, pmu in pmus.items() if _is_shared(n) and "cpumask" not in pmu],
    }
    for what, names in lacking.items():
        if names:
            assumptions.append(
                f"No {what} given for {', '.join(folded(names))}; the processor's usual "
                f"{what} taken."
            )
    return list(pmus.values())


def _is_shared(name: str) -> bool:
    return name.startswith(("uncore_", "amd_", "arm_", "power", "cstate_"))


def _has_events(name: str) -> bool:
    return name.startswith(("cpu", "armv", "msr", "power", "cstate_", "uncore_imc", "arm_dsu"))


def _is_hardware(name: str) -> bool:
    return _is_shared(name) or name.startswith(("cpu", "armv"))


def hz_of(pmus: list[Located]) -> int | None:
    """From the commonest interval. In a tie the core's loses, as the likeliest to be changed."""
    ordered = sorted(pmus, key=lambda pmu: pmu["name"].startswith(("cpu", "armv")))
    rates = Counter(_HZ[ms] for pmu in ordered if (ms := pmu.get("mux_interval_ms")) in _HZ)
    return rates.most_common(1)[0][0] if rates else None

"""The folders of the drivers in `FILES`, with the plain files by which a program finds those."""

import struct
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.hardware.files import ENERGY_RANGE_UJ, FILES, INTEL, PREFERENCES, File
from perfd.programs.sysfs.proc import STEPPING
from perfd.programs.sysfs.topology import Topology
from perfd.programs.sysfs.tree import DriverFile, Folder, Link, Node, nested

_CPU, _RAPL = "/sys/devices/system/cpu", "/sys/devices/virtual/powercap/intel-rapl"
#: coretemp numbers its sensors from 1, and the package's comes before core 0's.
_FIRST_CORE_SENSOR = 2


def places(topology: Topology, row: File) -> Iterator[tuple[int, dict[str, str]]]:
    """The first CPU of each thing that has such a file, and the numbers in its path."""
    level = topology.l3_level if row.scope == "l3" else row.scope
    firsts = (n for n in topology.online if level == "cpu" or topology.sharing(n, level)[0] == n)
    packages = sorted({topology.cpus[cpu]["package"] for cpu in topology.online})
    for index, cpu in enumerate(firsts):
        place = topology.cpus[cpu]
        numbers = {
            "cpu": cpu,
            "package": packages.index(place["package"]),
            "sensor": place["core"] + _FIRST_CORE_SENSOR,
            "cache": f"{index:02}",
        }
        yield cpu, {key: str(number) for key, number in numbers.items()}


def cpuid(processor: Mapping[str, Any], leaf: int) -> bytes:
    """The registers that name the processor. Every other leaf is zeros."""
    vendor, family, model = processor["vendor"].encode(), processor["family"], processor["model"]
    if leaf == 0:
        return struct.pack("I4s4s4s", 1, vendor[:4], vendor[8:], vendor[4:8])
    low = min(family, 15) << 8 | (model & 15) << 4 | STEPPING
    signature = max(family - 15, 0) << 20 | model >> 4 << 16 | low
    return struct.pack("I12x", signature * (leaf == 1))


class Drivers:
    """A guest, and a machine that is not x86, has none of these but the devices."""

    def __init__(self, topology: Topology, facts: Mapping[str, Any]) -> None:
        self._topology, self._facts = topology, facts
        self._vendor = facts["processor"]["vendor"]

    def folder(self, path: str) -> Callable[[], Folder]:
        """Its content, which is empty if the machine has no such driver."""

        def make() -> Folder:
            node: Node | None = self._root
            for name in path.split("/")[1:]:
                node = node.entry(name) if isinstance(node, Folder) else None
            return node if isinstance(node, Folder) else Folder()

        return make

    @cached_property
    def _root(self) -> Folder:
        files: dict[str, Node] = {}
        tickless = frozenset(parse_cpu_list(self._facts["nohz_full"]))
        for name, row in FILES.items():
            is_hidden = self._facts["virtual"] and not row.word_bytes
            if row.is_setting or is_hidden or self._vendor not in row.vendors:
                continue
            for cpu, numbers in places(self._topology, row):
                if row.cause == "coretemp" and tickless.issuperset(
                    self._topology.sharing(cpu, row.scope)
                ):
                    continue
                files[path := row.path.format_map(numbers)] = DriverFile(name, cpu)
                files |= self._beside(name, path, cpu, numbers["package"])
        return nested({path[1:]: node for path, node in files.items()})

    def _beside(self, name: str, path: str, cpu: int, package: str) -> dict[str, Node]:
        folder, is_intel = path.rpartition("/")[0], self._vendor == INTEL
        own = folder.rpartition("/")[2]
        class_link = Link(f"../..{folder.removeprefix('/sys')}")
        files: dict[str, Node] = {}
        if name.endswith("temp_input"):
            core = f"Core {self._topology.cpus[cpu]['core']}"
            label = core if name.startswith("core") else f"Package id {package}"
            return {
                path.replace("_input", "_label"): label,
                f"{folder}/name": "coretemp",
                f"{folder}/device": Link(f"../../../coretemp.{package}"),
                f"/sys/class/hwmon/{own}": class_link,
            }
        if name.endswith("energy_uj"):
            subzone = "dram" if is_intel else "core"
            return {
                f"{folder}/name": f"package-{package}" if name == "energy_uj" else subzone,
                f"{folder}/max_energy_range_uj": ENERGY_RANGE_UJ,
                f"/sys/class/powercap/{own}": class_link,
                "/sys/class/powercap/intel-rapl": Link(f"../..{_RAPL.removeprefix('/sys')}"),
            }
        if name in ("base_frequency", "cpuinfo_cur_freq"):
            files = {
                **dict.fromkeys(("affected_cpus", "related_cpus"), cpu),
                **dict.fromkeys(("cpuinfo_min_freq", "scaling_min_freq"), 1_000_000),
                **dict.fromkeys(("cpuinfo_max_freq", "scaling_max_freq"), FILES[name].text),
                "scaling_cur_freq": FILES[name].text,
                "cpuinfo_transition_latency": 0,
                "scaling_driver": "intel_pstate" if is_intel else "acpi-cpufreq",
                "scaling_governor": "powersave" if is_intel else "performance",
                "scaling_available_governors": "performance powersave",
                "scaling_setspeed": "<unsupported>",
            }
            if is_intel:
                files["energy_performance_available_preferences"] = " ".join(PREFERENCES)
            link = {f"{_CPU}/cpu{cpu}/cpufreq": Link(f"../cpufreq/{own}")}
            return {f"{folder}/{key}": node for key, node in files.items()} | link
        if FILES[name].cause == "resctrl":
            features = "\n".join(key for key, row in FILES.items() if row.cause == "resctrl")
            files["/sys/fs/resctrl/info/L3_MON/mon_features"] = features
            files["/sys/fs/resctrl/mon_groups"] = Folder()
        return files

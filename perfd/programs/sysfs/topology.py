"""/sys/devices/system/cpu and node: where each CPU is, and what it shares with others."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from perfd.model.hardware.cpulist import CPUS_MAX, format_cpu_list, parse_cpu_list
from perfd.programs.sysfs.tree import Folder, Link

_LEVELS = {
    "package": ("package",),
    "die": ("package", "die"),
    "cluster": ("package", "die", "cluster"),
    "core": ("package", "die", "core"),
}
#: Level, type, KiB and ways. Caches are not modelled, so every machine shows these sizes.
_CACHES = (
    (1, "Data", 32, 8),
    (1, "Instruction", 32, 8),
    (2, "Unified", 1024, 16),
    (3, "Unified", 32768, 16),
)
_LINE_BYTES = 64


def format_mask(cpus: Collection[int], width: int) -> str:
    """As the kernel prints a mask of `width` CPUs: in hex, with a comma after each 32."""
    digits = f"{sum(1 << cpu for cpu in cpus):0{-(-width // 4)}x}"
    ends = range(len(digits), 0, -8)
    return ",".join(digits[max(0, end - 8) : end] for end in reversed(ends))


class Topology:
    """From the `cpus` of `machine.info`, and the reply to `machine.sysfs`."""

    def __init__(self, cpus: Sequence[Mapping[str, Any]], facts: Mapping[str, Any]) -> None:
        self.cpus, self._facts = cpus, facts
        self.online = [cpu["cpu"] for cpu in cpus if cpu["online"]]
        self._efficient = frozenset(parse_cpu_list(facts["efficient"]))
        self._groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for number in self.online:
            for level in _LEVELS:
                self._groups[self._key(number, level)].append(number)
        #: Each package is one NUMA node. This has its first CPU.
        self._nodes = [group[0] for key, group in self._groups.items() if key[0] == "package"]
        self.node_names = [f"node{number}" for number in range(len(self._nodes))]
        self.l3_level = "cluster" if facts["processor"]["cluster_cache"] == "l3" else "die"
        self._cores = Counter(key[1] for key in self._groups if key[0] == "core")

    def _key(self, cpu: int, level: str) -> tuple[object, ...]:
        return (level, *(self.cpus[cpu][key] for key in _LEVELS[level]))

    def sharing(self, cpu: int, level: str) -> list[int]:
        """The online CPUs of its core, cluster, die or package."""
        return self._groups[self._key(cpu, level)]

    def cores_in_package(self, cpu: int) -> int:
        return self._cores[self.cpus[cpu]["package"]]

    def cpu_folder(self, isolated: Collection[int], of_drivers: Callable[[], Folder]) -> Folder:
        drivers = of_drivers()
        everyone = format_cpu_list(range(len(self.cpus)))
        has_smt = any(len(self.sharing(cpu, "core")) > 1 for cpu in self.online)
        polls = self._facts["idle"] == "polling"
        return Folder(
            drivers | {f"cpu{n}": partial(self._cpu, n, drivers) for n in range(len(self.cpus))},
            possible=everyone,
            present=everyone,
            online=format_cpu_list(self.online),
            offline=format_cpu_list(cpu["cpu"] for cpu in self.cpus if not cpu["online"]),
            isolated=format_cpu_list(isolated),
            nohz_full=self._facts["nohz_full"],
            kernel_max=CPUS_MAX - 1,
            smt=Folder(active=int(has_smt), control="on" if has_smt else "notsupported"),
            cpuidle=Folder(current_driver="intel_idle" if polls else "none"),
        )

    def node_folder(self) -> Folder:
        numbers = range(len(self._nodes))
        lists = ("possible", "online", "has_cpu", "has_memory", "has_normal_memory")
        return Folder(
            {self.node_names[number]: partial(self._node, number) for number in numbers},
            **dict.fromkeys(lists, format_cpu_list(numbers)),
        )

    def _cpu(self, cpu: int, drivers: Folder) -> Folder:
        if not self.cpus[cpu]["online"]:
            return Folder(online=0)
        node = self.node_names[self._nodes.index(self.sharing(cpu, "package")[0])]
        folder = Folder(
            {node: Link(f"../../node/{node}")},
            topology=partial(self._place, cpu),
            cache=Folder({f"index{i}": partial(self._cache, cpu, i) for i in range(len(_CACHES))}),
            cpu_capacity=512 if cpu in self._efficient else 1024,
        )
        if isinstance(more := drivers.get(f"cpu{cpu}"), Folder):
            folder |= more
        if cpu != self.online[0]:  # The boot CPU cannot be unplugged.
            folder["online"] = 1
        processor = self._facts["processor"]
        if processor["vendor"].startswith("0x"):
            midr = int(processor["vendor"], 16) << 24 | 0xF << 16 | processor["model"] << 4
            folder["regs"] = Folder(identification=Folder(midr_el1=f"{midr:#018x}"))
        return folder

    def _place(self, cpu: int) -> Folder:
        # Where perfd's clusters are L3 caches, Linux's are cores.
        cluster = "core" if self._facts["processor"]["cluster_cache"] == "l3" else "cluster"
        place = self.cpus[cpu]
        folder = Folder(
            physical_package_id=place["package"],
            die_id=place["die"],
            cluster_id=place[cluster],
            core_id=place["core"],
        )
        for name, level in {
            "package_cpus": "package",
            "core_siblings": "package",
            "die_cpus": "die",
            "cluster_cpus": cluster,
            "core_cpus": "core",
            "thread_siblings": "core",
        }.items():
            folder[name] = format_mask(self.sharing(cpu, level), len(self.cpus))
            folder[f"{name}_list"] = format_cpu_list(self.sharing(cpu, level))
        return folder

    def _cache(self, cpu: int, index: int) -> Folder:
        level, kind, kib, ways = _CACHES[index]
        is_clusters = self._facts["processor"]["cluster_cache"] == f"l{level}"
        cpus = self.sharing(cpu, "cluster" if is_clusters else "die" if level == 3 else "core")
        return Folder(
            id=cpus[0],
            level=level,
            type=kind,
            size=f"{kib}K",
            ways_of_associativity=ways,
            coherency_line_size=_LINE_BYTES,
            physical_line_partition=1,
            number_of_sets=kib * 1024 // ways // _LINE_BYTES,
            shared_cpu_map=format_mask(cpus, len(self.cpus)),
            shared_cpu_list=format_cpu_list(cpus),
        )

    def _node(self, node: int) -> Folder:
        cpus, count = self.sharing(self._nodes[node], "package"), len(self._nodes)
        total, free = (
            os.sysconf(pages) * os.sysconf("SC_PAGE_SIZE") // 1024 // count
            for pages in ("SC_PHYS_PAGES", "SC_AVPHYS_PAGES")
        )
        memory = {"MemTotal": total, "MemFree": free, "MemUsed": total - free}
        return Folder(
            {f"cpu{cpu}": Link(f"../../cpu/cpu{cpu}") for cpu in cpus},
            cpulist=format_cpu_list(cpus),
            cpumap=format_mask(cpus, len(self.cpus)),
            distance=" ".join("10" if other == node else "21" for other in range(count)),
            meminfo="\n".join(f"Node {node} {key}: {kib:>14} kB" for key, kib in memory.items()),
        )

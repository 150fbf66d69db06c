"""A machine from plain lscpu, which counts CPUs, cores and sockets but does not place them.

Linux numbers CPUs in the order that firmware lists them. Two choices cover nearly every machine:
a core's threads are adjacent or a round apart, and packages come in blocks or take turns.
"""

import re
from collections import defaultdict
from itertools import product
from math import prod
from typing import NamedTuple

from perfd.errors import BadInput, quoted
from perfd.formats.lscpu.text import ANY_LANGUAGE, Fault, Field, whole_number
from perfd.formats.survey import Identity, Survey, numbered
from perfd.model.hardware.cpu import UNKNOWN, Place
from perfd.model.hardware.cpulist import CPUS_MAX, format_cpu_list, parse_cpu_list

#: For each package, how many threads each of its cores has.
Shape = list[list[int]]


class Order(NamedTuple):
    threads_apart: bool
    packages_alternate: bool


def shared_out(total: int, parts: int) -> list[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]


def number_cpus(
    cpus: list[int], shape: Shape, nodes: list[list[int]], threads_apart: bool
) -> tuple[list[Place], str]:
    """The places, and a sentence on how they were chosen. `threads_apart` is tried first."""
    orders = [Order(*each) for each in product((threads_apart, not threads_apart), (False, True))]
    candidates = [_in_order(cpus, shape, order) for order in orders]
    if len(nodes) == len(shape) and sorted(cpu for node in nodes for cpu in node) == cpus:
        candidates.append(_by_node(nodes, max(map(max, shape)), threads_apart))
    fitting = next((places for places in candidates if _fits(places, nodes)), None)
    if len(nodes) < 2:
        basis = "a common order is assumed"
    elif fitting is None:
        basis = "a common order is assumed, though the NUMA lines do not fit it"
    else:
        basis = "an order that fits the NUMA lines is assumed"
    places = fitting or candidates[0]
    first = places[0]
    package = format_cpu_list(p.cpu for p in places if p.package == first.package)
    core = format_cpu_list(p.cpu for p in places if p.core == first.core)
    return places, (
        f"Plain lscpu does not give the CPU numbering, so {basis}: the first package has CPUs "
        f"{package}, and its first core has {core}. `lscpu -p` gives the real numbering."
    )


def _in_order(cpus: list[int], shape: Shape, order: Order) -> list[Place]:
    def rank(slot: tuple[int, int, int]) -> tuple[int, ...]:
        package, core, thread = slot
        position = (core, package) if order.packages_alternate else (package, core)
        return (thread, *position) if order.threads_apart else (*position, thread)

    slots = [
        (package, core, thread)
        for package, cores in enumerate(shape)
        for core, threads in enumerate(cores)
        for thread in range(threads)
    ]
    ranked = zip(cpus, sorted(slots, key=rank), strict=True)
    return _places({cpu: (package, core) for cpu, (package, core, _) in ranked})


def _by_node(nodes: list[list[int]], threads: int, threads_apart: bool) -> list[Place]:
    cores = {}
    for package, node in enumerate(nodes):
        shape = [shared_out(len(node), -(-len(node) // threads))]
        for place in _in_order(node, shape, Order(threads_apart, packages_alternate=False)):
            cores[place.cpu] = (package, place.core)
    return _places(dict(sorted(cores.items())))


def _places(cores: dict[int, tuple[int, int]]) -> list[Place]:
    return [Place(cpu, cores[cpu][0], core) for cpu, core in numbered(cores).items()]


def _fits(places: list[Place], nodes: list[list[int]]) -> bool:
    """A core is in one node, and a package either lies within a node or is made of whole nodes."""
    node_of = {cpu: index for index, node in enumerate(nodes) for cpu in node}
    core_nodes, package_nodes, node_packages = (defaultdict[int, set[int]](set) for _ in range(3))
    for place in places:
        if (node := node_of.get(place.cpu)) is not None:
            core_nodes[place.core].add(node)
            package_nodes[place.package].add(node)
            node_packages[node].add(place.package)
    return all(len(each) == 1 for each in core_nodes.values()) and all(
        len(spanned) == 1 or all(len(node_packages[node]) == 1 for node in spanned)
        for spanned in package_nodes.values()
    )


_THREADS = ("thread(s) per core",)
_CORES = ("core(s) per socket", "core(s) per cluster")
_SOCKETS = ("socket(s)", "cpu socket(s)", "cluster(s)", "socket(s) per book")
_BOOKS = ("book(s)", "book(s) per drawer", "drawer(s)")
_NAMES = ("architecture", "vendor id", "model name")
# A summary with any of these is whole enough to have named its hypervisor.
_NEAR_HYPERVISOR = ("flags", "virtualization", "l1d cache", "l1d", "numa node(s)")
_NODE = re.compile(r"numa node\d+ cpu\(s\)")


class _CoreType(NamedTuple):
    line: int
    sockets: int
    cores: int
    threads: int

    @property
    def cpus(self) -> int:
        return self.sockets * self.cores * self.threads


class Summary:
    def __init__(self, fields: list[Field]) -> None:
        self._fields = [field for field in fields if field.value not in ("", "-")]
        self._last_line = fields[-1].line if fields else None
        self._assumptions: list[str] = []

    def identity(self) -> Identity:
        names = " ".join(field.value for field in self._all(*_NAMES))
        flags = [flag for field in self._all("flags") for flag in field.value.split()]
        if self._all("hypervisor vendor") or "hypervisor" in flags:
            return Identity(names, is_virtual=True, model=self._model())
        if Identity(names).is_arm:
            # Arm has no flag for a hypervisor, so no summary shows bare metal.
            firmware = " ".join(f.value for f in self._all("bios vendor id", "bios model name"))
            is_guest = re.search(r"QEMU|KVM|VMware|\bvirt\b", firmware)
            return Identity(names, True if is_guest else None, firmware=firmware)
        is_virtual = False if self._all(*_NEAR_HYPERVISOR) else None
        return Identity(names, is_virtual, model=self._model())

    def _model(self) -> tuple[str, int, int] | None:
        """x86's alone: on Arm, `Model` is a revision and the part is in `Model name`."""
        found = [self._all(label) for label in ("vendor id", "cpu family", "model")]
        if not all(found):
            return None
        vendor, *numbers = (fields[0] for fields in found)
        family, model = (whole_number(each.value, each.line, each.label) for each in numbers)
        return vendor.value, family, model

    def _instances(self) -> dict[str, int]:
        texts = " ".join(field.value for field in self._all("l3", "l3 cache"))
        match = re.search(r"\(([1-9][0-9]{0,3}) instances?\)", texts)
        return {"l3": int(match[1])} if match else {}

    def listed(self, state: str) -> list[int] | None:
        field = self._one(f"{state} cpu(s) list", f"{state} cpu(s) mask")
        return None if field is None else self._cpus(field)

    def survey(self) -> Survey:
        types = self._core_types()
        capacity = sum(each.cpus for each in types)
        present, online = self._present_and_online(capacity)
        # lscpu counts the cores and threads that are online; offline ones may or may not add up.
        placed = present if capacity == len(present) else sorted(online)
        shape = self._shape(types, len(placed))
        identity = self.identity()
        is_uniform = len({threads for cores in shape for threads in cores}) == 1
        threads_apart = identity.is_x86 and not identity.is_virtual and is_uniform
        places, sentence = number_cpus(placed, shape, self._nodes(online), threads_apart)
        places = [place._replace(online=place.cpu in online) for place in places]
        places += [Place(cpu, UNKNOWN, UNKNOWN, False) for cpu in set(present) - set(placed)]
        return Survey(places, identity, [sentence, *self._assumptions], instances=self._instances())

    def _all(self, *labels: str) -> list[Field]:
        return [field for field in self._fields if field.label in labels]

    def _one(self, *labels: str) -> Field | None:
        fields = self._all(*labels)
        if len(fields) > 1:
            raise Fault(fields[1].line, f"this repeats line {fields[0].line}; keep one summary")
        return fields[0] if fields else None

    def _cpus(self, field: Field) -> list[int]:
        if self._all("on-line cpu(s) mask"):
            digits = field.value.removeprefix("0x").replace(",", "")
            if not re.fullmatch(rf"[0-9a-f]{{1,{CPUS_MAX // 4}}}", digits):
                raise Fault(field.line, f"{quoted(field.value)} is not a CPU mask")
            mask = int(digits, 16)
            return [cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1]
        total = self._one("cpu(s)")
        last = _count(total) - 1 if total and re.search("N|all", field.value) else CPUS_MAX - 1
        try:
            return parse_cpu_list(field.value, last)
        except BadInput as error:
            raise Fault(field.line, str(error)) from None

    def _nodes(self, online: set[int]) -> list[list[int]]:
        nodes = [self._cpus(field) for field in self._fields if _NODE.fullmatch(field.label)]
        # Lines that leave CPUs out were cut short, and are no evidence.
        is_whole = online <= {cpu for node in nodes for cpu in node}
        return [node for node in nodes if node] if is_whole else []

    def _core_types(self) -> list[_CoreType]:
        """Arm repeats the three counts for each type of core."""
        threads, cores, sockets = self._all(*_THREADS), self._all(*_CORES), self._all(*_SOCKETS)
        if len(sockets) > len(cores):
            sockets = [field for field in sockets if field.label != "cluster(s)"]
        if filled_in := self._counts_filled_in(threads, cores, sockets):
            return [filled_in]
        counts = {"Thread(s) per core": threads, "Core(s) per socket": cores, "Socket(s)": sockets}
        for label, fields in counts.items():
            if len(fields) < max(1, *map(len, counts.values())):
                raise Fault(
                    self._last_line,
                    f"a `{label}` line is missing. Is the output cut short, or not in English? "
                    + ANY_LANGUAGE,
                )
        books = prod(_count(field) for field in self._all(*_BOOKS)[:2])
        has_books = sockets[0].label == "socket(s) per book"
        return [
            _CoreType(t.line, _count(s) * (books if has_books else 1), _count(c), _count(t))
            for s, c, t in zip(sockets, cores, threads, strict=True)
        ]

    def _counts_filled_in(self, *counts: list[Field]) -> _CoreType | None:
        """Where the kernel shows no topology, lscpu leaves counts out, or prints a dash or 0."""
        given = [fields[0] if fields and fields[0].value != "0" else None for fields in counts]
        identity = self.identity()
        if all(given) or max(map(len, counts)) > 1 or identity.is_x86:
            return None
        # Nothing need follow the counts' place on RISC-V. Elsewhere that means it was cut.
        is_whole = self._all(*_NEAR_HYPERVISOR) or ("riscv" in identity.names and not any(counts))
        if not is_whole or not (online := self.listed("on-line")):
            return None
        threads, cores, sockets = (_count(field) if field else 0 for field in given)
        threads = threads or (max(len(online) // (cores * sockets), 1) if cores and sockets else 1)
        sockets = sockets or (max(len(online) // (cores * threads), 1) if cores else 1)
        cores = cores or max(len(online) // (sockets * threads), 1)
        self._assumptions.append(
            f"Sockets × cores × threads is not given in full, and is taken to be "
            f"{sockets} × {cores} × {threads}."
        )
        return _CoreType(self._fields[-1].line, sockets, cores, threads)

    def _present_and_online(self, capacity: int) -> tuple[list[int], set[int]]:
        total = self._one("cpu(s)")
        line = self._last_line if total is None else total.line
        online, offline = self.listed("on-line"), self.listed("off-line")
        implied = capacity if online is None else len(online) + len(offline or ())
        count = implied if total is None else _count(total)
        if count > CPUS_MAX:
            raise Fault(line, f"{count} CPUs is past the limit of {CPUS_MAX}")
        if online is None:
            online = sorted(set(range(count)) - set(offline or ()))
            self._assumptions.append(f"Online CPUs are taken to be {format_cpu_list(online)}.")
        elif offline is None and len(online) < count and max(online, default=0) < count:
            offline = sorted(set(range(count)) - set(online))
            self._assumptions.append(f"Offline CPUs are taken to be {format_cpu_list(offline)}.")
        present = sorted({*online, *(offline or ())})
        if not online:
            raise Fault(line, "no CPU is online")
        if both := set(online) & set(offline or ()):
            raise Fault(line, f"CPUs {format_cpu_list(both)} are listed as both on- and off-line")
        if len(present) != count:
            raise Fault(line, f"there are {count} CPUs, but the lists name {len(present)}")
        return present, set(online)

    def _shape(self, types: list[_CoreType], count: int) -> Shape:
        if sum(each.cpus for each in types) == count:
            if len(types) > 1:
                self._assumptions.append("The types of core are taken to share their packages.")
            return [
                [t.threads for t in types if package < t.sockets for _ in range(t.cores)]
                for package in range(max(each.sockets for each in types))
            ]
        sums = " + ".join(f"{t.sockets} × {t.cores} × {t.threads}" for t in types)
        mismatch = f"sockets × cores × threads is {sums}, but {count} CPUs are online"
        shape = self._uneven_shape(types[0], count) if len(types) == 1 else None
        if shape is None:
            raise Fault(types[0].line, f"{mismatch}; `lscpu -p` places each CPU")
        self._assumptions.append(
            f"The machine is uneven: {mismatch}. The first packages are taken to have the most "
            "cores, and the first cores the most threads."
        )
        return shape

    def _uneven_shape(self, counts: _CoreType, count: int) -> Shape | None:
        _, sockets, per_socket, threads = counts
        if self._all("socket(s) per book") and count < counts.cpus:
            # s390 describes the whole mainframe, of which a partition has a part.
            cores = shared_out(count, -(-count // threads))
            return [cores[at : at + per_socket] for at in range(0, len(cores), per_socket)]
        # lscpu rounds down the cores in a socket, and older ones the threads in a core too.
        if sockets == 1 and threads == 1 and count < 2 * per_socket and self.identity().is_intel:
            threads = 2
        core_count = max(sockets * per_socket, -(-count // threads))
        if core_count > count or core_count // sockets != per_socket:
            return None
        sizes = iter(shared_out(count, core_count))
        return [[next(sizes) for _ in range(each)] for each in shared_out(core_count, sockets)]


def _count(field: Field) -> int:
    count = whole_number(field.value, field.line, field.label)
    if not 1 <= count <= CPUS_MAX:
        raise Fault(field.line, f"{field.label} should be from 1 to {CPUS_MAX}, not {count}")
    return count

"""Seeded random guest files. init.c takes each step's arguments in the order written here."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from perfd_client.vpmu import Msr
from tests.oracle.recorder.scenario import Json

_USR, _OS, _INT, _EN = 1 << 16, 1 << 17, 1 << 20, 1 << 22
_CPUS = {"packages": 1, "cores": 3, "threads": 1}
_NO_WATCHDOG = {"kernel": {"nmi_watchdog": False}}
_FORMATS = {"event": "0-7", "umask": "8-15", "edge": "18", "inv": "23", "cmask": "24-31"}
_FORMATS = {k: f"config:{v}" for k, v in {**_FORMATS, "in_tx": "32", "in_tx_cp": "33"}.items()}
_WITH_TSX = {"processor": "skylake-x", **_CPUS, **_NO_WATCHDOG}
_WITH_TSX["captured"] = [{"name": "cpu", "type": 4, "formats": _FORMATS}]


class Host(NamedTuple):
    machine: Json
    is_intel: bool
    general: int
    fixed: int = 0
    version: int = 2
    has_tsx: bool = False


def _intel(general: int, fixed: int = 3) -> Host:
    machine = {"preset": "intel-server", **_CPUS, "core_pmu": {"general": general, "fixed": fixed}}
    return Host(machine, True, general, fixed)


HOSTS = {
    "intel-2": _intel(2, fixed=2),
    "intel-4": _intel(4),
    "intel-8": _intel(8),
    "tsx": Host(_WITH_TSX, True, 8, 3, has_tsx=True),
    "amd": Host({"preset": "amd-server", **_CPUS}, False, 6, version=1),
    "zen4": Host({"processor": "zen4", **_CPUS, **_NO_WATCHDOG}, False, 6),
}


def generate(seed: int, count: int) -> list[Json]:
    return [_Writer(Random(f"{seed}-{n}")).guest(f"kvm-{seed}-{n}") for n in range(count)]


class _Writer:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.host_name = random.choice([*HOSTS, "zen4"])
        self.host = host = HOSTS[self.host_name]
        self.version = random.choice([1, host.version, host.version, host.version])
        is_chosen = (host.is_intel or self.version > 1) and self.chance(0.4)
        self.general = random.randint(1, host.general) if is_chosen else host.general
        self.fixed = min(random.choice([0, 1, 2, 3, 3, 3]), host.fixed) * (self.version > 1)
        self.codes = (0xC0, 0x3C, 0xC4, 0x300) if host.is_intel else (0xC0, 0x76, 0xC2, 0xC3)
        if host.has_tsx:
            # Skylake's driver gives branches with a period of 1 to a trace store, which ours lacks.
            self.codes = (0xC0, 0x3C, 0xC5, 0x300)
        self.cpu = random.choice([1, 2])
        #: A few counters and selectors get most of the writes, so that events are reused.
        self.favourites = [random.randrange(self.general) for _ in range(3)]
        self.favourites[1:2] = [2] if host.has_tsx and self.general > 2 else self.favourites[1:2]
        self.selectors = [self.new_selector() for _ in range(3)]
        self.host_events: set[int] = set()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def guest(self, name: str) -> Json:
        vcpu = {"cpu": self.cpu, "version": self.version, "general": self.general}
        vcpu |= {"fixed": self.fixed, "full_width_writes": self.chance(0.7)}
        moves = {
            self.select: 8,
            self.write: 6,
            self.read: 6,
            self.rdpmc: 3,
            self.control: 6,
            self.work: 8,
            self.emulate: 3,
            self.sleep: 4,
            self.migrate: 1,
            self.save_and_restore: 1,
            self.host_access: 2,
            self.compete: 2,
            self.stray: 2,
        }
        chosen = self.random.choices(list(moves), list(moves.values()), k=40)
        return {
            "name": name,
            "description": self.host_name,
            "machine": self.host.machine,
            "vcpu": {**vcpu, "cr4_pce": self.chance(0.5)},
            "on_pmi": [step for step in self.handler() if self.chance(0.8)],
            "steps": [step for move in chosen for step in move()],
        }

    def number(self) -> int:
        """Of a general counter, which now and then does not exist."""
        if self.chance(0.8):
            return self.random.choice(self.favourites)
        return self.random.randrange(self.general + self.chance(0.3))

    def selector_msr(self, n: int) -> int:
        if self.host.is_intel:
            return Msr.PERFEVTSEL0 + n
        return Msr.PERF_LEGACY_CTL0 + n if n < 4 and self.chance(0.3) else Msr.PERF_CTL0 + 2 * n

    def counter_msr(self, n: int) -> int:
        if self.host.is_intel:
            return Msr.PMC0 + n
        return Msr.PERF_LEGACY_CTR0 + n if n < 4 and self.chance(0.3) else Msr.PERF_CTR0 + 2 * n

    def any_counter(self) -> int:
        if self.host.is_intel and self.chance(0.3):
            return Msr.FIXED_CTR0 + self.random.randrange(self.fixed + 1)
        if self.host.is_intel and self.chance(0.3):
            return Msr.A_PMC0 + self.number()
        return self.counter_msr(self.number())

    @property
    def globals(self) -> list[int]:
        """Control, status, clearing the status, and the vendor's fourth."""
        if self.host.is_intel:
            return [Msr.GLOBAL_CTRL, Msr.GLOBAL_STATUS, Msr.GLOBAL_OVF_CTRL, Msr.FIXED_CTR_CTRL]
        names = ("CTL", "STATUS", "STATUS_CLR", "STATUS_SET")
        return [Msr[f"PERF_CNTR_GLOBAL_{name}"] for name in names]

    @property
    def all_bits(self) -> int:
        return 2**self.general - 1 | 2**self.fixed - 1 << 32

    def new_selector(self) -> int:
        modes = self.random.choice([_USR, _OS, _USR | _OS, _USR | _OS, _USR | _OS, 0])
        code = self.random.choice([0xC0, *self.codes[:3]])
        if self.host.fixed == 2 and self.chance(0.2):
            code = 0x300  # perf refuses it, as no counter here has it.
        return code | modes | _INT * self.chance(0.6) | _EN

    def flawed(self, value: int) -> int:
        return value | 1 << self.random.randrange(64) if self.chance(0.08) else value

    def wrmsr(self, msr: int, value: int) -> Json:
        return {"wrmsr": {"msr": int(msr), "value": value}}

    def handler(self) -> Iterator[Json]:
        control, status, clear, _ = self.globals
        if self.version > 1:
            yield self.wrmsr(control, 0)
            yield {"rdmsr": {"msr": int(status)}}
            yield self.wrmsr(clear, self.all_bits)
        for msr in (self.counter_msr(self.favourites[0]), self.any_counter()):
            yield self.wrmsr(msr, -self.random.randint(200, 900))
        yield self.wrmsr(Msr.LVTPC, 0x400)
        if self.version > 1:
            yield self.wrmsr(control, self.all_bits)

    def selector(self) -> int:
        selector = self.random.choice(self.selectors) if self.chance(0.85) else self.new_selector()
        if self.chance(0.1):
            selector |= 1 << self.random.choice([18, 19, 21, 23, 24, 32, 33, 36, 40, 41, 63])
        if self.host.has_tsx and self.chance(0.3):
            selector |= self.random.choice([1, 2, 2, 3]) << 32
        return selector & ~_EN if self.chance(0.3) else selector

    def count(self) -> int:
        near = [-self.random.randint(1, 4), -self.random.randint(1, 900), 0]
        wide = [2**48 - self.random.randint(1, 900), 2**32 - 50, self.random.getrandbits(50)]
        return self.random.choice(near * 2 + wide)

    def select(self) -> Iterator[Json]:
        yield self.wrmsr(self.selector_msr(self.number()), self.selector())

    def write(self) -> Iterator[Json]:
        yield self.wrmsr(self.any_counter(), self.count())

    def read(self) -> Iterator[Json]:
        others = [self.selector_msr(self.number()), *self.globals, Msr.LVTPC]
        msr = self.any_counter() if self.chance(0.6) else self.random.choice(others)
        yield {"rdmsr": {"msr": int(msr)}}

    def rdpmc(self) -> Iterator[Json]:
        fixed = 1 << 30 | self.random.randrange(self.fixed + 1)
        index = self.random.choice([self.number()] * 5 + [fixed] * 2 + [1 << 31, 1 << 29])
        yield {"rdpmc": {"index": index, "kernel": self.chance(0.7)}}

    def control(self) -> Iterator[Json]:
        msr = self.random.choices(self.globals, [5, 1, 1, 3])[0]
        if msr == Msr.FIXED_CTR_CTRL:
            fields = (self.random.choice([0, 0, 1, 2, 3, 8, 11, 11]) for _ in range(self.fixed))
            value = sum(field << 4 * n for n, field in enumerate(fields))
        else:
            value = self.all_bits & self.random.choice([0, -1, -1, self.random.getrandbits(64)])
        yield self.wrmsr(msr, self.flawed(value))

    def stray(self) -> Iterator[Json]:
        """The other vendor's registers, and the APIC's mask."""
        firsts = [Msr.PMC0, Msr.PERFEVTSEL0, Msr.PERF_LEGACY_CTL0, Msr.PERF_LEGACY_CTR0]
        msr = self.random.choice([*firsts, Msr.PERF_CTL0, Msr.GLOBAL_STATUS])
        msr += self.random.randrange(3)
        mask = self.wrmsr(Msr.LVTPC, 0x400 | self.chance(0.3) << 16)
        yield self.random.choice([{"rdmsr": {"msr": msr}}, self.wrmsr(msr, 0), mask])

    def work(self) -> Iterator[Json]:
        length = self.random.randint(1, 1500)
        counts = [length, *(self.random.randint(0, length) for _ in self.codes[1:])]
        named = {f"r{code:x}": count for code, count in zip(self.codes, counts, strict=True)}
        yield {"work": {"counts": named, "kernel": self.chance(0.4)}}

    def emulate(self) -> Iterator[Json]:
        emulated = {"emulate": {"branch": self.chance(0.5), "kernel": self.chance(0.5)}}
        yield emulated if self.chance(0.6) else {"exit": {"instruction": self.chance(0.6)}}

    def sleep(self) -> Iterator[Json]:
        yield {"sleep": {"user_space": self.chance(0.3)}}
        if self.chance(0.4):
            yield from self.random.choice([self.host_access, self.compete, self.migrate])()

    def migrate(self) -> Iterator[Json]:
        self.cpu = 3 - self.cpu
        yield {"migrate": {"cpu": self.cpu}}

    def host_access(self) -> Iterator[Json]:
        """Only to registers that exist: for the others, KVM's answer depends on the real CPU."""
        n = self.random.choice(self.favourites)
        choices = [(self.counter_msr(n), self.count()), (self.selector_msr(n), self.selector())]
        if self.version > 1:
            bits = self.flawed(self.all_bits & self.random.getrandbits(64))
            choices.append((self.random.choice(self.globals[:3]), bits))
        msr, value = self.random.choice(choices)
        if self.chance(0.5):
            yield {"rdmsr": {"msr": int(msr), "caller": 0}}
        else:
            yield {"wrmsr": {"msr": int(msr), "value": value, "caller": 0}}

    def save_and_restore(self) -> Iterator[Json]:
        """As QEMU does: stop the counters, write each, and start them again."""
        saved = [(self.counter_msr(n), self.count()) for n in sorted(set(self.favourites))]
        saved += [(Msr.FIXED_CTR0 + n, self.count()) for n in range(self.fixed)]
        yield from ({"rdmsr": {"msr": int(msr), "caller": 0}} for msr, _ in saved)
        if self.version > 1:
            saved = [(self.globals[0], 0), *saved, (self.globals[0], self.all_bits)]
        for msr, value in saved:
            yield {"wrmsr": {"msr": int(msr), "value": value, "caller": 0}}

    def compete(self) -> Iterator[Json]:
        """Pinned host events, of which there are never too many for a CPU."""
        if self.host_events and self.chance(0.6):
            name = self.random.choice(sorted(self.host_events))
            yield {"host.read": {"name": str(name), "caller": 0}}
            if self.chance(0.7):
                self.host_events.remove(name)
                yield {"host.close": {"name": str(name), "caller": 0}}
            return
        for name in sorted({*range(self.host.general)} - self.host_events):
            if self.chance(0.85):
                self.host_events.add(name)
                opened = {"name": str(name), "event": f"r{self.codes[2]:x}", "cpu": self.cpu}
                yield {"host.open": {**opened, "pinned": True, "caller": 0}}

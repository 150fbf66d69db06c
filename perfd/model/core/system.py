"""Everything that the core knows about one machine."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, get_args

from perfd.model.core import scheduler
from perfd.model.core.context import Cgroup, CpuContext, Task
from perfd.model.core.cycles import Track
from perfd.model.core.dispatch import Dispatcher
from perfd.model.core.driver import Pmu
from perfd.model.core.event import Attr, Event
from perfd.model.core.operation import Mutex
from perfd.model.core.overflow import Overflow
from perfd.model.core.patching import StaticKeys
from perfd.model.core.routing import Series
from perfd.model.core.timeline import Timeline
from perfd.model.hardware.clock import Clock
from perfd.model.hardware.cpu import Place, Scope
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.hardware.ledger import Costs, Ledger

SCOPES: tuple[Scope, ...] = get_args(Scope)


class KernelSettings(NamedTuple):
    """By default those of a core-only machine, which has no kernel around its perf core."""

    hz: int = 250
    nmi_watchdog: bool = False
    nohz_full: frozenset[int] = frozenset()
    max_sample_rate: int = 100_000
    #: Whether it lacks code patching, forced ticks and the scheduler's IPIs.
    core_only: bool = True
    ipis_per_patch: int = 0
    isolcpus: frozenset[int] = frozenset()
    #: Whether x86 counters can tell guest from host.
    filters_guests: bool = True
    #: The capabilities whose `read_local` calls the driver even for an event that is off.
    reads_when_off: int = 0


class Domain:
    """The CPUs of one core, cluster, die or package, the whole system, or one entry of a mask."""

    __slots__ = ("busy", "cpus", "reader", "watchers")

    def __init__(self) -> None:
        self.cpus: list[CpuContext] = []
        self.busy = 0
        #: The one in the `cpumask` of a PMU that they share.
        self.reader: CpuContext | None = None
        #: Those that have had an event whose rate depends on how many are busy.
        self.watchers: dict[CpuContext, None] = {}


class System:
    def __init__(
        self,
        places: Iterable[Place],
        pmus: Sequence[Pmu],
        costs: Costs,
        kernel: KernelSettings,
        series: Series,
        *,
        idle_polls: bool,
    ) -> None:
        """`places` holds CPUs 0 to N, in order, and at least one is online."""
        self.clock = Clock()
        self.kernel = kernel
        self.series = series
        self.ledger = Ledger(costs, idle_polls=idle_polls)
        self.root_cgroup = Cgroup(0, None)
        self.cpus = [CpuContext(place, self) for place in places]
        self.boot_cpu = next(cpu for cpu in self.cpus if cpu.online)
        self.timeline = Timeline(self.clock, self.ledger)
        self.dispatcher = Dispatcher(self.cpus, self.ledger, self.timeline)
        self.static_keys = StaticKeys()
        #: Off only to replay a journal from before any rate was guessed.
        self.guesses_rates = True
        #: Likewise, from before a stock kernel's interrupts were recorded.
        self.counts_every_interrupt = True
        self.live_events = self.frequency_events = 0
        #: The tasks whose guests have a mediated vPMU.
        self.mediated: dict[Task, None] = {}
        self.debug_store_users = int(kernel.nmi_watchdog)
        self.hotplug_mutex = Mutex()
        #: By a file's name or a register's number, and a CPU's: what was written there, and until
        #: when its driver keeps its last reading.
        self.written_files: dict[tuple[str, int], str] = {}
        self.written_msrs: dict[tuple[int, int], int] = {}
        self.fresh_until_ns: dict[tuple[str, int], int] = {}
        self.overflow_listeners: list[Callable[[Overflow], None]] = []
        #: Rotations that some CPU has been through, by how they began.
        self.tracks: dict[Hashable, Track] = {}
        #: Whether anybody may ask which counter an event has. If not, rotations repeat sooner.
        self.shows_counters = True

        self.domains: dict[Hashable, dict[Hashable, Domain]] = {}
        self.pmus = {pmu.name: pmu for pmu in pmus if pmu.is_registered}
        # Only the levels that a PMU uses, since they are most of a large machine's objects.
        levels = {"package", *(pmu.shared_within or "package" for pmu in self.pmus.values())}
        has_masks = not levels <= set(SCOPES)
        for scope in SCOPES:
            if scope in levels or has_masks:
                self._add_domains(scope, {cpu: cpu.place.domain(scope) for cpu in self.cpus})
        for rank, pmu in enumerate(pmus):
            pmu.system, pmu.rank = self, rank
            if pmu.shared_within is not None and pmu.shared_within not in self.domains:
                self._add_mask(pmu)
        self.pmus_with_registers = [pmu for pmu in pmus if pmu.has_registers]
        self.core_pmus = [pmu for pmu in self.pmus.values() if pmu.spec.is_core]
        for cpu in self.cpus:
            if cpu.online:
                self.bring_up(cpu)

    def _add_domains(self, level: Hashable, keys: dict[CpuContext, Hashable]) -> None:
        domains = self.domains[level] = {}
        for cpu, key in keys.items():
            cpu.domains[level] = domains.get(key) or domains.setdefault(key, Domain())
            cpu.domains[level].cpus.append(cpu)

    def _add_mask(self, pmu: Pmu) -> None:
        """sysfs does not say which CPUs an entry of a `cpumask` stands for. We take the entry that
        shares the most with a CPU, and of several, the nearest at or below it."""
        mask = [self.cpus[number] for number in parse_cpu_list(pmu.spec.cpumask or "")]
        entries: dict[Domain, list[CpuContext]] = {}
        for entry in mask:
            for scope in SCOPES:
                entries.setdefault(entry.domains[scope], []).append(entry)

        def entry_for(cpu: CpuContext) -> CpuContext | None:
            # A core's threads may be numbered far apart, and must agree.
            first = cpu.domains["core"].cpus[0].number
            near = next(filter(None, (entries.get(cpu.domains[scope]) for scope in SCOPES)), [])
            if cpu in near or not near:
                return cpu if near else None
            return next((each for each in reversed(near) if each.number <= first), near[0])

        cpus = self.cpus if pmu.cpus is None else [self.cpus[each] for each in sorted(pmu.cpus)]
        sharers = {cpu: entry_for(cpu) for cpu in cpus}
        self._add_domains(pmu.shared_within, dict(sharers))
        for entry in mask:
            if entry.online and entry in sharers:
                entry.domains[pmu.shared_within].reader = entry

    def bring_up(self, cpu: CpuContext) -> None:
        """Start a newly online CPU's watchdog, and make it the reader of domains with none."""
        for domain in cpu.domains.values():
            domain.reader = domain.reader or cpu
        start_watchdog(cpu)

    def home_of(self, pmu: Pmu, cpu: CpuContext) -> CpuContext:
        """Where an event that is opened on `cpu` will live. A `scope` does not move it."""
        domain = None if pmu.scope else cpu.domains.get(pmu.shared_within)
        return cpu if domain is None else domain.reader or cpu

    def cpumask(self, pmu: Pmu) -> list[int] | None:
        """The CPUs that tools should open a shared counter on; None if each CPU has its own."""
        if (domains := self.domains.get(pmu.shared_within)) is None:
            return None
        return sorted(each.reader.number for each in domains.values() if each.reader)


# watchdog_thresh, 10 s, of the assumed 2.1 GHz base clock.
_WATCHDOG_PERIOD = 21_000_000_000


def start_watchdog(cpu: CpuContext) -> None:
    """A pinned, sampling `cycles` event. A CPU with no core PMU, or `nohz_full`, has none."""
    kernel = cpu.system.kernel
    if not kernel.nmi_watchdog or cpu.number in kernel.nohz_full:
        return
    for pmu in cpu.system.core_pmus:
        if pmu.exists_on(cpu) and "cycles" in pmu.events:
            attr = Attr(pmu.events["cycles"], pinned=True, period=_WATCHDOG_PERIOD)
            cpu.watchdog = Event("the NMI watchdog", pmu, attr, cpu)
            cpu.ctx.adopt(cpu.watchdog, pmu)
            scheduler.install(cpu.watchdog, cpu)
            return


def forget_watchdog(cpu: CpuContext) -> None:
    """Drop a CPU's watchdog event, which is already detached."""
    if cpu.watchdog is not None:
        cpu.ctx.disown(cpu.watchdog)
        cpu.watchdog = None

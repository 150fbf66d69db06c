"""A built machine, the names that clients give to things in it, and whom each ends with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Generic, TypeVar

from perfd.errors import Refusal, no_such, quoted
from perfd.model.core.activity import enter_guest, msrs_to_switch, set_activity
from perfd.model.core.context import Cgroup, CpuContext, Task
from perfd.model.core.event import Event
from perfd.model.core.tasks import run
from perfd.model.hardware.workload import Rates, Workload, per_millisecond
from perfd.model.machine.build import build_system, listed_cpus
from perfd.model.machine.changes import asked_forms, forms_of
from perfd.model.machine.description import Description, Running, WorkloadDescription
from perfd.model.machine.presets import with_preset
from perfd.model.pmus.event_names import EventNames
from perfd.model.pmus.resolve import Resolved, resolve_events, signals_named

T = TypeVar("T")

#: A connection's number.
Owner = int


class Registry(Generic[T]):
    def __init__(self, kind: str, limit: int) -> None:
        self.kind = kind
        self.limit = limit
        self.items: dict[str, T] = {}
        self._reserved: set[str] = set()
        self._owners: dict[str, Owner] = {}
        self._owned: defaultdict[Owner, dict[str, None]] = defaultdict(dict)

    def find(self, name: str, argument: str = "name") -> T:
        try:
            return self.items[name]
        except KeyError:
            problem = no_such(self.kind, name, self.items)
            if name in self._reserved:
                problem = f"{self.kind} {quoted(name)} is still being made"
            raise Refusal("ENOENT", f"{argument}: {problem}") from None

    @contextmanager
    def reserving(self, name: str) -> Iterator[None]:
        """Hold a name while its thing is made, which may take several cross-calls."""
        if name in self.items or name in self._reserved:
            raise Refusal("EEXIST", f"name: {self.kind} {quoted(name)} exists already")
        if len(self.items) + len(self._reserved) >= self.limit:
            raise Refusal("ENOSPC", f"the limit is {self.limit} {self.kind}s")
        self._reserved.add(name)
        try:
            yield
        finally:
            self._reserved.remove(name)

    def add(self, name: str, item: T, owner: Owner | None) -> None:
        self.items[name] = item
        if owner is not None:
            self._owners[name] = owner
            self._owned[owner][name] = None

    def remove(self, name: str) -> None:
        del self.items[name]
        if (owner := self._owners.pop(name, None)) is not None:
            del self._owned[owner][name]
            if not self._owned[owner]:
                del self._owned[owner]

    def owned_by(self, owner: Owner) -> Iterator[tuple[str, T]]:
        """Things may come and go meanwhile. Those that have gone are passed over."""
        for name in list(self._owned.get(owner, ())):
            if self._owners.get(name) == owner:
                yield name, self.items[name]


EVENTS_MAX = 1_000_000
TASKS_MAX = 100_000
CGROUPS_MAX = 100_000
CGROUP_DEPTH_MAX = 64
# A long string can name hundreds of events, so only a few of those are kept.
_CACHED_LENGTH_MAX = 100


class Machine:
    def __init__(self, description: Description) -> None:
        self.description = with_preset(description)
        self.system = build_system(description)
        self.changes = forms_of(self.description)
        self.asked_changes = asked_forms(self.description)
        self.system.ledger.lists_ahead = self.description.msr_list == "ahead"
        #: CPU number → when a BPF program last ran there.
        self.last_bpf_run: dict[int, int] = {}
        self.events = Registry[Event]("event", EVENTS_MAX)
        self.tasks = Registry[Task]("task", TASKS_MAX)
        self.cgroups = Registry[Cgroup]("cgroup", CGROUPS_MAX)
        self.names = EventNames(self.system.pmus, real=not self.system.kernel.core_only)
        # Agents repeat a few strings many times.
        self._resolve_cached = lru_cache(1024)(partial(resolve_events, names=self.names))
        self._resolve_long = lru_cache(2)(partial(resolve_events, names=self.names))
        for running in self.description.running or ():
            self._start(running)

    @property
    def live_events(self) -> int:
        """Those that are open, and their inherited copies."""
        return self.system.live_events

    def copies_in_a_fork(self, parent: Task) -> int:
        return sum(event.attr.inherit for event in parent.ctx.events)

    def check_room_for(self, events: int) -> None:
        if events and self.live_events + events > self.events.limit:
            problem = f"the limit is {self.events.limit} events, inherited copies included"
            raise Refusal("ENOSPC", problem)

    def cpu(self, number: int, argument: str = "cpu") -> CpuContext:
        cpus = self.system.cpus
        if not 0 <= number < len(cpus):
            raise Refusal(
                "EINVAL", f"{argument}: there is no CPU {number} (choices: 0-{len(cpus) - 1})"
            )
        return cpus[number]

    def online_cpu(self, number: int, argument: str = "cpu") -> CpuContext:
        cpus = self.system.cpus
        cpu = cpus[number] if 0 <= number < len(cpus) else self.cpu(number, argument)
        if not cpu.online or cpu.dying:
            raise Refusal("EINVAL", f"{argument}: CPU {number} is offline")
        return cpu

    def live_task(self, name: str, argument: str = "name") -> Task:
        task = self.tasks.find(name, argument)
        if task.exited:
            raise Refusal("ESRCH", f"{argument}: task {quoted(name)} has exited")
        return task

    def cgroup(self, name: str | None, argument: str = "cgroup") -> Cgroup:
        return self.system.root_cgroup if name is None else self.cgroups.find(name, argument)

    def resolve(self, text: str) -> list[list[Resolved]]:
        """The groups that an event string names."""
        if len(text) <= _CACHED_LENGTH_MAX:
            return self._resolve_cached(text)
        return self._resolve_long(text)

    def signals(self, names: Iterable[str], argument: str) -> dict[str, str]:
        """The signal that each event name stands for → that name."""
        signals: dict[str, str] = {}
        unregistered = [pmu for pmu in self.system.pmus_with_registers if not pmu.is_registered]
        for name in names:
            try:
                meant = [signal for pmu in unregistered if (signal := pmu.signal_named(name))]
                meant = meant or signals_named(name, self.names)
            except Refusal as refusal:
                raise Refusal(refusal.errno, f"{argument}: {refusal.message}") from None
            for signal in meant:
                if signal in signals:
                    both = f"{quoted(signals[signal])} and {quoted(name)}"
                    raise Refusal("EINVAL", f"{argument}: {both} are the same event here")
                signals[signal] = name
        return signals

    def _workload(self, written: WorkloadDescription) -> Workload:
        def rates(argument: str) -> dict[str, int]:
            given = getattr(written, argument) or {}
            names = self.signals(given, argument)
            return {signal: per_millisecond(given[name]) for signal, name in names.items()}

        def side(prefix: str) -> Rates:
            user, kernel = rates(f"{prefix}_user"), rates(f"{prefix}_kernel")
            return {each: (user.get(each, 0), kernel.get(each, 0)) for each in user | kernel}

        return Workload(side("host"), side("guest"))

    def set_workload(self, task: Task, written: WorkloadDescription) -> None:
        task.workload = self._workload(written)
        if task.running:
            set_activity(task.cpu, task, in_guest=task.cpu.in_guest)

    def check_virtualization(self) -> None:
        if self.description.virtualization is False:
            raise Refusal("ENODEV", "this machine cannot run guests: its virtualization is off")

    def enter_guest(self, task: Task) -> None:
        self.check_virtualization()
        for pmu in self.system.pmus_with_registers:
            pmu.check_entry(task)
        enter_guest(task)

    def _start(self, running: Running) -> None:
        cpus = self.system.cpus
        numbers = listed_cpus("running", running.cpus, len(cpus))
        workload = None if running.workload is None else self._workload(running.workload)
        for cpu in (cpus[number] for number in numbers if cpus[number].online):
            name = f"{running.name}{cpu.number}"
            if cpu.busy:
                raise Refusal("EINVAL", f"running: CPU {cpu.number} is listed twice")
            with self.tasks.reserving(name):
                task = Task(cpu, self.system.root_cgroup)
                self.tasks.add(name, task, None)
            if workload is not None:
                task.workload = workload
            run(task, cpu)
            if running.guest:
                self.enter_guest(task)
                cpu.msr_list = msrs_to_switch(task)

"""Actors that behave: agents, guests, and a host that moves time, tasks and CPUs under them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple

from perfd_client.mix import Part, Step
from perfd_client.soak.stage import CGROUPS, Actor, Stage, tolerating, unless_offline
from perfd_client.vpmu import Msr, Vpmu, msrs

_SLOTS = 10
#: Each is opened where the machine lists the name on its right.
_BUILT_IN_EVENTS = {
    "cycles": "cycles",
    "cache-misses": "cache-misses",
    "branch-misses": "branch-misses",
    "cpu-clock": "cpu-clock",
    "context-switches": "context-switches",
    "power/energy-pkg/": "energy-pkg",
}


class _Opened(NamedTuple):
    members: list[str]
    #: For the leader and then each member; empty if the values cannot be predicted.
    rates: list[int]


class Agent(Actor):
    """Opens events on every kind of target, reads and switches them, and closes them."""

    def __init__(self, stage: Stage, name: str, random: Random) -> None:
        super().__init__(stage, name, random)
        self._opened: dict[str, _Opened] = {}

    def events_held(self) -> int:
        return sum(1 + len(each.members) for each in self._opened.values())

    def step(self) -> None:
        name = f"{self.name}/e{self.random.randrange(_SLOTS)}"
        with unless_offline():
            if name not in self._opened:
                self._open(name)
            self._read(name)
            roll = self.random.random()
            if roll < 0.1:
                self.client.event_disable(name, caller=self.any_cpu())
            elif roll < 0.4:
                self.client.event_enable(name, caller=self.any_cpu())
            elif roll < 0.5:
                for each in (*self._opened.pop(name).members, name):
                    self.client.event_close(each, caller=self.steady_cpu())

    def _open(self, name: str) -> None:
        choice, a, b = self.random.choice, self.stage.rates["a"], self.stage.rates["b"]
        cpu, task = {"cpu": self.any_cpu()}, {"task": choice(self.stage.tasks)}
        # A group that hotplug cuts short is refused, and a refusal lists no cross-calls.
        lasting: dict[str, Any] = choice([{"cpu": self.steady_cpu()}, task])
        menu: list[tuple[str, dict[str, Any], list[int]]] = [
            ("scarce/a/", cpu, [a]),
            ("scarce/b/", {"cpu": self.stage.fault_cpu}, [b]),
            ("scarce/b/", task, [b]),
            ("scarce/a/", {**task, "inherit": True}, [a]),
            # Opened running, its leader would count before its member arrived.
            ("{scarce/a/,scarce/b/}", {**lasting, "disabled": True}, [a, b]),
            ("near/b/", cpu, [b]),
            ("box/b/", cpu, [b]),
            # A cgroup event's times can be stale, as in Linux.
            ("scarce/a/", {**cpu, "cgroup": choice(CGROUPS)}, []),
        ]
        if built_in := [
            each for each, name in _BUILT_IN_EVENTS.items() if name in self.stage.events
        ]:
            menu.append((choice(built_in), cpu, []))
        event, target, rates = choice(menu)
        reply = self.client.event_open(name, event, caller=self.any_cpu(), **target)
        self._opened[name] = _Opened(reply.get("members", []), rates)

    def _read(self, name: str) -> None:
        members, rates = self._opened[name]
        method = "event.read_group" if members else "event.read"
        reading = self.client.call(method, name=name, caller=self.any_cpu())
        values = reading["values"] if members else [reading["value"]]
        enabled, running = reading["enabled"], reading["running"]
        self.checks.require("times", running <= enabled, f"{name} ran {running} ns of {enabled}")
        if rates:
            for each, value, rate in zip((name, *members), values, rates, strict=True):
                self.checks.counts(each, value, rate, running)


class Poster(Actor):
    """Reads and switches events by the routes that only a plug-in takes, and sees each call arrive.

    An event's name ends in the route that the soak's kernel change gives it.
    """

    def step(self) -> None:
        steady = self.stage.steady
        route = self.random.choice(["NO_WAIT", "LATER", "MANY"])
        caller, *cpus = self.random.sample(steady, self.random.randint(2, min(4, len(steady))))
        events = {f"{next(self.names)}:{route}": cpu for cpu in cpus}
        for name, cpu in events.items():
            self.client.event_open(name, "roomy/a/", cpu=cpu, disabled=True, caller=caller)
        self._switch("event.enable", events, route, caller)
        self._require_state("active", events, caller)
        self._read_twice(*self.random.choice(list(events.items())), caller)
        self._switch("event.disable", events, route, caller)
        # Otherwise they are closed under calls that may still be on their way.
        if self.random.random() < 0.5:
            self._require_state("off", events, caller)
        for name in events:
            self.client.event_close(name, caller=caller)

    def _switch(self, method: str, events: dict[str, int], route: str, caller: int) -> None:
        first, *others = events
        called = self.client.call(method, name=first, also=others, caller=caller)["xcalls"]
        expected = [] if route == "LATER" else sorted(events.values())
        self.checks.equal("routes", f"the CPUs of an {method} by {route}", sorted(called), expected)
        self.tally.count("work", f"calls that a plug-in routed: {route}", len(events))

    def _require_state(self, state: str, events: dict[str, int], caller: int) -> None:
        for name, cpu in events.items():
            self._flush(cpu, caller)
            found = self.client.event_info(name)["state"]
            self.checks.equal("arrivals", f"{name}'s state", found, state)

    def _read_twice(self, name: str, cpu: int, caller: int) -> None:
        """The second read may be stale, but no older than the count that the first asked for."""
        start_ns = self._flush(cpu, caller)
        self.client.event_read(name, caller=caller)
        self._flush(cpu, caller)
        age_ns = self.client.event_read(name, caller=caller).get("stale_ns", 0)
        span_ns = self._flush(cpu, caller) - start_ns
        problem = f"{name}'s count is {age_ns} ns old, within {span_ns} ns of asking for it"
        self.checks.require("arrivals", age_ns <= span_ns, problem)

    def _flush(self, cpu: int, caller: int) -> int:
        """Have a CPU run all that was sent to it, by waiting for one more call. Gives the time."""
        return self.client.event_read(self.stage.witness(cpu), caller=caller)["enabled"]


class Player(Actor):
    """Plays the user's scenario."""

    def __init__(self, stage: Stage, name: str, random: Random, steps: Sequence[Step]) -> None:
        super().__init__(stage, name, random)
        self._part = Part(steps, f"{name}/")

    def step(self) -> None:
        calls = self._part.one_pass()
        with suppress(StopIteration):
            call = next(calls)
            while True:
                call = calls.send(self.client.pipeline([call])[0])
        while self._part.refusals:
            self.tally.count("refusals", *self._part.refusals.popitem())


class Harvester(Actor):
    """Takes the counts of shared events by pause with reset, racing the other harvesters."""

    def __init__(self, stage: Stage, name: str, random: Random) -> None:
        super().__init__(stage, name, random)
        self.harvested: Counter[str] = Counter()

    def step(self) -> None:
        crop = self.random.choice(self.stage.crops)
        with unless_offline():
            paused = self.client.event_pause(crop, reset=True, caller=self.any_cpu())
            self.harvested[crop] += paused["value"]
        self.client.event_enable(crop, caller=self.steady_cpu())


_COUNT_BRANCHES = msrs.BRANCHES | msrs.USR
_SAMPLE_INSTRUCTIONS = msrs.INSTRUCTIONS | msrs.USR | msrs.INT | msrs.EN
_FIXED0_IN_USER_MODE = 0b0010


class Guest(Actor):
    """PMC0 samples instructions, fixed counter 0 counts them, and PMC1 counts some branches."""

    def __init__(self, stage: Stage, name: str, random: Random) -> None:
        super().__init__(stage, name, random)
        self._vpmu: Vpmu | None = None
        self._period = self._instructions = self._branches = 0
        self._counting_branches = False

    def events_held(self) -> int:
        if self._vpmu is None:
            return 0
        stats = self._vpmu.stats()
        return stats.creations - stats.releases

    def tasks_held(self) -> int:
        return int(self._vpmu is not None)

    def step(self) -> None:
        vpmu, roll = self._vpmu or self._boot(), self.random.random()
        if roll < 0.01:
            vpmu.close(caller=self.steady_cpu())
            vpmu = self._boot()
        elif roll < 0.25:
            vpmu.migrate(self.steady_cpu())
        elif roll < 0.4:
            vpmu.sleep()
        elif roll < 0.7:
            self._counting_branches = not self._counting_branches
            vpmu.wrmsr(Msr.PERFEVTSEL0 + 1, _COUNT_BRANCHES | msrs.EN * self._counting_branches)
        elif roll < 0.8:
            vpmu.emulate(branch=True)
            self._worked(1, 1)
        elif roll < 0.95 and not self.stage.has_real_clock:
            self._run_in_time(vpmu)
        instructions = self.random.randint(1, self._period)
        branches = self.random.randint(1, instructions)
        vpmu.work({"instructions": instructions, "branches": branches})
        self._worked(instructions, branches)
        self._audit(vpmu)

    def _run_in_time(self, vpmu: Vpmu) -> None:
        """Its workload would count in anybody's time, so nobody else moves the clock meanwhile."""
        ns, pmis = self.random.randint(1, 3 * self._period), vpmu.stats().pmis
        with self.stage.clock:
            vpmu.run(ns, workload={"user": {"instructions": 1, "branches": 1}})
            self.stage.elapsed_ns += ns
        self._worked(ns, ns)
        self.tally.count("work", "guests' runs in time")
        self.tally.count("work", "PMIs in those runs", vpmu.stats().pmis - pmis)

    def _boot(self) -> Vpmu:
        self._period = round(10 ** self.random.uniform(2, 6))
        self._instructions = self._branches = 0
        self._counting_branches = False
        self._vpmu = vpmu = Vpmu(
            self.client,
            self.steady_cpu(),
            policy="reuse" if self.random.random() < 0.7 else "recreate",
            on_pmi=self._rearm,
            name=self.name,
        )
        self._rearm(vpmu)
        vpmu.wrmsr(Msr.PERFEVTSEL0, _SAMPLE_INSTRUCTIONS)
        vpmu.wrmsr(Msr.FIXED_CTR_CTRL, _FIXED0_IN_USER_MODE)
        vpmu.wrmsr(Msr.GLOBAL_CTRL, 0b11 | 1 << msrs.FIXED_BIT)
        return vpmu

    def _rearm(self, vpmu: Vpmu) -> None:
        vpmu.wrmsr(Msr.PMC0, -self._period)
        vpmu.wrmsr(Msr.GLOBAL_OVF_CTRL, 1)
        vpmu.wrmsr(Msr.LVTPC, msrs.LVT_NMI)

    def _worked(self, instructions: int, branches: int) -> None:
        self._instructions += instructions
        self._branches += branches * self._counting_branches

    def _audit(self, vpmu: Vpmu) -> None:
        samples, since = divmod(self._instructions, self._period)
        # Now and then a host thread looks instead, which takes a cross-call.
        caller = self.random.choice([None, self.steady_cpu()])
        for what, msr, worked in (
            ("PMC0", Msr.PMC0, msrs.COUNTER_RANGE - self._period + since),
            ("PMC1", Msr.PMC0 + 1, self._branches),
            ("FIXED_CTR0", Msr.FIXED_CTR0, self._instructions),
        ):
            seen = vpmu.rdmsr(msr, caller=caller)
            self.checks.equal("guests", f"{self.name}'s {what}", seen, worked)
        self.checks.equal("guests", f"{self.name}'s number of PMIs", vpmu.stats().pmis, samples)


_CHILDREN = 3


class Timekeeper(Actor):
    """Moves a manual clock, and has the model check itself while others' calls are half done."""

    def step(self) -> None:
        if self.stage.has_real_clock:
            self.client.stats_get()
        else:
            ns = self.random.randint(1, self.random.choice([1000, 1_000_000, 10_000_000]))
            with self.stage.clock:
                self.client.clock_advance(ns)
                self.stage.elapsed_ns += ns
        if self.random.random() < 0.1:
            self.checks.invariants(self.client.machine_check()["violations"])


class Migrator(Actor):
    """Moves the shared tasks between CPUs and cgroups, displacing guests, and forks them."""

    def __init__(self, stage: Stage, name: str, random: Random) -> None:
        super().__init__(stage, name, random)
        self._living: list[str] = []
        #: An exited task keeps its name.
        self._named: set[str] = set()

    def tasks_held(self) -> int:
        return len(self._named)

    def step(self) -> None:
        task, roll = self.random.choice(self.stage.tasks + self._living), self.random.random()
        with unless_offline():
            if roll < 0.5:
                self.client.task_run(task, self.any_cpu())
            elif roll < 0.6:
                self.client.task_visit(task, self.any_cpu())
            elif roll < 0.75:
                self.client.task_sleep(task)
            elif roll < 0.85:
                self.client.task_move(task, cgroup=self.random.choice(CGROUPS))
            else:
                self._fork_or_exit(task, f"{self.name}/child{self.random.randrange(_CHILDREN)}")

    def _fork_or_exit(self, parent: str, child: str) -> None:
        if child in self._living:
            self.client.task_exit(child)
            self._living.remove(child)
            return
        self.client.task_run(parent, self.steady_cpu())
        # Another task may take the parent's CPU first.
        with tolerating("EINVAL"):
            self.client.task_create(child, parent=parent)
            self._living.append(child)
            self._named.add(child)


class Hotplugger(Actor):
    def __init__(self, stage: Stage, name: str, random: Random) -> None:
        super().__init__(stage, name, random)
        self._offline: set[int] = set()

    def step(self) -> None:
        cpu = self.random.choice(self.stage.unpluggable)
        if cpu in self._offline:
            self.client.cpu_online(cpu)
            self._offline.remove(cpu)
        # One stays, or the package's counters would move to a steady CPU for good.
        elif len(self._offline) < len(self.stage.unpluggable) - 1:
            with tolerating("EBUSY"):
                self.client.cpu_offline(cpu)
                self._offline.add(cpu)
                self.tally.count("faults", "CPU unplugged")

"""A program's threads and events as calls on a machine, through any blocking client."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from perfd.model.hardware.clock import MILLISECOND
from perfd.programs import cgroups
from perfd.programs.abi import EventAttr
from perfd.programs.noting import Notes
from perfd.programs.process import OpenEvent, Thread
from perfd_client.shapes import PmuInfo
from perfd_client.typed import Blocking
from perfd_client.wire import PerfdError

ENDLESS_PERIOD = 2**62
#: How the names of a running program begin on a shared machine. Its threads are no residents.
PROGRAMS_PREFIX = "exec "
#: How the names of other programs' threads begin. Where they run is an open assumption.
TARGETS_PREFIX = "target "
#: A thread that is silent for longer was asleep. Calls in a row are closer, even under strace.
PAUSE_NS = 5 * MILLISECOND
#: A thread that calls in so many rounds, this far apart, did not just come to make its calls.
_ROUNDS_OF_A_STAY, _ROUND_NS = 3, 100 * MILLISECOND
_SWITCHES = ("disabled", "inherit", "pinned", "exclusive", "enable_on_exec", "context_switch")
EXCLUSIONS = ("exclude_user", "exclude_kernel", "exclude_host", "exclude_guest")


class Link:
    """`prefix` keeps a program's names apart from others'. Refusals are `PerfdError`s.

    The front end sets `time_ns`. The machine's clock follows it.
    """

    def __init__(self, client: Blocking, prefix: str = "") -> None:
        self._client = client
        self.prefix = prefix
        #: Others use the machine too, and may take a CPU from our threads without our knowing.
        self.is_shared = bool(prefix)
        #: Since the program started. The machine's time follows only when something happens.
        self.time_ns = self._machine_ns = 0
        info = client.call("machine.info")
        self.cpu_count = len(info["cpus"])
        self.online = frozenset(cpu["cpu"] for cpu in info["cpus"] if cpu["online"])
        self.first_affinity = self.online.difference(info.get("isolcpus", ()))
        self.frequency_max: int = info["max_sample_rate"]
        self.pmus: dict[int, PmuInfo] = {pmu["type"]: pmu for pmu in info["pmus"]}
        self.has_core_pmu = any("instructions" in pmu["events"] for pmu in info["pmus"])
        #: Where counted tasks should run; and where threads go only if they have no choice.
        self.targets: frozenset[int] = frozenset()
        self.isolated: frozenset[int] = frozenset()
        #: The isolated CPUs that were not named as the workload's, where its threads disturb.
        self.guarded: frozenset[int] = frozenset()
        #: Told of each thread that comes to an isolated CPU.
        self.on_isolated: Callable[[Thread, int], None] = lambda _thread, _cpu: None
        self.notes = Notes()
        self._held_ns = 0
        self._worker: str | None = None
        self._cgroups = cgroups.Cgroups(self.call)
        #: When each thread that is awake last called, earliest first.
        self._awake: dict[Thread, int] = {}
        self._asleep: set[Thread] = set()
        #: The program's threads on each CPU that has had any.
        self._threads_on: defaultdict[int, dict[str, Thread]] = defaultdict(dict)
        #: Most threads never touch an event, and the machine is not told of those.
        self.tasks: dict[Thread, str] = {}
        #: The machine keeps an exited task until its name is used again, so names are recycled.
        #: Its own threads' and other programs' are kept apart.
        self._spare_names: dict[bool, list[str]] = {False: [], True: []}
        self._numbers = count()
        self._cpu_of: dict[str, int] = {}
        #: Who would run on each CPU, and whether in a guest. The last one does.
        self._queues: defaultdict[int, dict[str, bool]] = defaultdict(dict)
        for cpu in info["cpus"]:
            if cpu["task"] is not None and not cpu["task"].startswith(PROGRAMS_PREFIX):
                self._queues[cpu["cpu"]][cpu["task"]] = cpu["in_guest"]
        #: Those that the machine will resume by itself, since a `task.visit` displaced them.
        self._preempted: defaultdict[int, set[str | None]] = defaultdict(set)

    def call(self, method: str, /, **arguments: object) -> Mapping[str, Any]:
        return self._client.call(method, **arguments)

    def catch_up(self) -> None:
        """Let the time pass. A thread that makes no call in it sleeps, unless it is counted."""
        if self.time_ns <= self._machine_ns:
            return
        while self._awake:
            thread, called_ns = next(iter(self._awake.items()))
            if self.time_ns - called_ns <= PAUSE_NS:
                break
            self._put_to_sleep(thread)
        self._client.call("clock.advance", ns=self.time_ns - self._machine_ns)
        self._machine_ns = self.time_ns

    def sleep(self, thread: Thread) -> None:
        """The front end knows that the thread sleeps, however short its silence will be."""
        if thread in self._awake:
            self.catch_up()
        if thread in self._awake:
            self._put_to_sleep(thread)

    def _put_to_sleep(self, thread: Thread) -> None:
        del self._awake[thread]
        if not thread.is_counted:
            self.call("task.sleep", name=self.tasks[thread])
            self._leave(self.tasks[thread])
            self._asleep.add(thread)

    def held_up(self, span_ns: int) -> None:
        """The front end kept the threads waiting this long, which is no pause of theirs."""
        self._held_ns += span_ns
        if span_ns > MILLISECOND:
            self._awake = {thread: ns + span_ns for thread, ns in self._awake.items()}

    def confined_to(self, thread: Thread) -> int | None:
        """The guarded CPU that one of the program's threads is on, if it has only isolated ones."""
        if thread.cpu not in self.guarded or thread.exited or thread.is_foreign:
            return None
        if thread.affinity is None:
            return None if thread.is_counted and thread.cpu in self.targets else thread.cpu
        return thread.cpu if thread.affinity <= self.isolated else None

    def note_busy(self, cpu: int, how: str) -> None:
        advice = "Keep it off that CPU or, if it is the workload, name the CPU in --target."
        self.notes.add("busy_thread", f"A thread stays on isolated CPU {cpu}, {how}. {advice}")

    def preempt(self, cpu: int, times: int) -> None:
        """A thread takes a CPU so many times. A task with no events stands in for it."""
        self.catch_up()
        if self._worker is None:
            self.call("task.create", name=(name := f"{self.prefix}thread at work"))
            self._worker = name
        for _ in range(times):
            self.call("task.visit", name=self._worker, cpu=cpu, by_timer=True)
            self.call("task.sleep", name=self._worker)

    def is_running(self, thread: Thread) -> bool:
        """Or would be, but for another thread on its CPU."""
        return self.tasks.get(thread) in self._cpu_of

    def run(self, thread: Thread) -> None:
        """The thread is on its CPU. How it got there is a cost only if it is pinned there."""
        if thread not in self.tasks:
            self._create(thread)
        if thread in self._asleep:
            self._asleep.remove(thread)
            if thread.affinity is not None and len(thread.affinity) == 1:
                self.wake(thread, thread.cpu)
        self._put(thread, thread.cpu, "task.run")
        self._awake.pop(thread, None)
        self._awake[thread] = self.time_ns

    def wake(self, thread: Thread, cpu: int) -> None:
        """A thread that is alone can only have been woken by its own timer, which needs no IPI."""
        self.notes.add(
            "assumed",
            f"A pinned thread that makes no call for {PAUSE_NS // MILLISECOND} ms is asleep.",
        )
        self._put(thread, cpu, "task.visit", by_timer=len(self.tasks) == 1)

    def calling(self, thread: Thread) -> None:
        """The thread is about to act on an open event."""
        self.catch_up()
        self._run_caller(thread)
        if thread.cpu in self.guarded:
            now_ns = self.time_ns - self._held_ns
            if not thread.rounds or now_ns - thread.round_ns >= _ROUND_NS:
                thread.rounds, thread.round_ns = thread.rounds + 1, now_ns
                if thread.rounds == _ROUNDS_OF_A_STAY:
                    self.note_busy(thread.cpu, "and calls with no wakeup that can be counted")

    def _run_caller(self, thread: Thread) -> None:
        here = self._threads_on[thread.cpu].values()
        if len(here) == 1 and thread in here:
            # Alone and running, as at most calls.
            self._awake.pop(thread, None)
            self._awake[thread] = self.time_ns
            return
        if any(each is not thread and (each.is_counted or thread.is_counted) for each in here):
            thread.cpu = self._emptiest(thread, frozenset())
        self.run(thread)

    def place(self, thread: Thread) -> None:
        """A thread that another counts runs beside it. On the same CPU, reads would be free."""
        self.notes.add(
            "assumed",
            "A counted task runs all the time, on a CPU of its own if it can have one."
            " Say where with --target.",
        )
        thread.cpu = self._emptiest(thread, self.targets)
        self.run(thread)

    def settle(self, thread: Thread) -> None:
        """Another now counts it. On a target CPU it is the workload, even if it came to visit."""
        if thread.cpu in self.targets and self._preempted[thread.cpu]:
            self.switch(thread)

    def place_process(self, child: Thread) -> None:
        """Most parents wait, as a shell does. One that calls meanwhile finds another CPU."""
        self.notes.add("assumed", "A counted process hands its CPU to the child that it forks.")
        self.run(child)

    def _emptiest(self, thread: Thread, preferred: frozenset[int]) -> int:
        """Only a running thread's events count, so threads spread out."""

        def drawbacks(cpu: int) -> tuple[int, ...]:
            others = sum(each is not thread for each in self._threads_on.get(cpu, {}).values())
            return cpu not in preferred, cpu in self.isolated, others, cpu != thread.cpu, cpu

        return min(thread.affinity or self.online, key=drawbacks)

    def switch(self, thread: Thread) -> None:
        """It leaves its CPU and is back, as a real one soon would. Some events start only then."""
        name = self.tasks.get(thread, "")
        if name == next(reversed(self._queues[thread.cpu]), None):
            self.call("task.sleep", name=name)
            self._leave(name)
            self._put(thread, thread.cpu, "task.run")

    def move(self, thread: Thread, cpu: int) -> None:
        """The program moves a running thread."""
        self._put(thread, cpu, "task.visit")

    def fork(self, parent: Thread, child: Thread, *, is_thread: bool) -> None:
        self._run_surely(parent)
        self._create(child, self.tasks[parent])
        if is_thread:
            self.place(child)
        else:
            self.place_process(child)

    def exec(self, thread: Thread) -> None:
        self._run_surely(thread)
        self.call("task.exec", name=self.tasks[thread])

    def exit(self, thread: Thread) -> None:
        if (name := self.tasks.pop(thread, None)) is not None:
            self.call("task.exit", name=name)
            self._spare_names[TARGETS_PREFIX in name].append(name)
            self._leave(name)
            self._awake.pop(thread, None)
            self._asleep.discard(thread)

    def open(self, event: OpenEvent, thread: Thread) -> None:
        attr = event.attr
        self._call_open(
            **self._selectors(attr),
            **self.open_arguments(event, thread),
            exclude_hv=bool(attr.exclude_hv),
            exclude_idle=bool(attr.exclude_idle),
            precise_ip=attr.precise_ip,
        )

    def _call_open(self, **arguments: object) -> None:
        for reason in self.call("event.open", **arguments).get("assumptions", ()):
            self.notes.add("stand_in", f"{reason} To be sure, run it without that event.")

    def _run_surely(self, thread: Thread) -> None:
        self.run(thread)
        if self.is_shared:
            self.call("task.run", name=self.tasks[thread], cpu=thread.cpu)

    def _selectors(self, attr: EventAttr) -> dict[str, int]:
        """A driver ignores the words of the config that it has no format for."""
        formats = self.pmus[attr.type]["formats"].values() if attr.type in self.pmus else ()
        words = {"config", *(each.partition(":")[0] for each in formats)} - {"config3"}
        return {name: getattr(attr, name) for name in ("type", *words)}

    def open_arguments(self, event: OpenEvent, thread: Thread) -> dict[str, object]:
        attr = event.attr
        return {
            "name": event.name,
            "cpu": event.cpu,
            "task": event.target and self.tasks[event.target],
            "cgroup": self._enter_cgroup(event),
            "group": event.leader and event.leader.name,
            "freq" if attr.freq else "period": min(attr.sample_period, ENDLESS_PERIOD),
            "caller": thread.cpu,
            "branch_stack": attr.has_branch_stack,
            **{name: True for name in (*_SWITCHES, *EXCLUSIONS) if getattr(attr, name)},
        }

    def use(self, event: OpenEvent, thread: Thread, method: str, **more: Any) -> Mapping[str, Any]:
        return self._client.call(method, name=event.name, caller=thread.cpu, **more)

    def use_cpu(self, thread: Thread, cpu: int, method: str, **more: object) -> Mapping[str, Any]:
        """A call on one of a CPU's registers or files."""
        return self.call(method, cpu=cpu, **more, caller=thread.cpu)

    def _enter_cgroup(self, event: OpenEvent) -> str | None:
        if event.cgroup is None or event.cpu is None:
            return None
        self.notes.add("assumed", cgroups.ASSUMPTION)
        name, resident = self._cgroups.made(event.cgroup), next(iter(self._queues[event.cpu]), None)
        if resident is not None and resident not in self._cpu_of:
            self._cgroups.offer(event, event.cpu, resident)
        return name

    def _create(self, thread: Thread, parent: str | None = None) -> str:
        spare = self._spare_names[thread.is_foreign]
        kind = TARGETS_PREFIX if thread.is_foreign else "thread "
        name = spare.pop() if spare else f"{self.prefix}{kind}{next(self._numbers)}"
        self.call("task.create", name=name, parent=parent)
        self.tasks[thread] = name
        return name

    def _put(self, thread: Thread, cpu: int, method: str, **more: bool) -> None:
        name, queue, preempted = self.tasks[thread], self._queues[cpu], self._preempted[cpu]
        if (displaced := next(reversed(queue), None)) == name:
            return
        self.call(method, name=name, cpu=cpu, **more)
        self._leave(name)
        if method == "task.visit":
            preempted.add(displaced)
            thread.visits, thread.rounds = thread.visits + 1, 0
        else:
            preempted.clear()
        queue[name], self._cpu_of[name] = False, cpu
        self._threads_on[cpu][name] = thread
        if cpu in self.isolated:
            self.on_isolated(thread, cpu)

    def _leave(self, name: str) -> None:
        """Unlike `task.visit`, `task.run` does not bring back what it displaced."""
        if (cpu := self._cpu_of.pop(name, None)) is None:
            return
        del self._threads_on[cpu][name]
        queue, preempted = self._queues[cpu], self._preempted[cpu]
        was_running = next(reversed(queue)) == name
        del queue[name]
        preempted.discard(name)
        if was_running and queue:
            resumed, in_guest = next(reversed(queue.items()))
            if resumed not in preempted:
                with suppress(PerfdError):  # Another client's task may have ended.
                    self.call("task.run", name=resumed, cpu=cpu)
                    if in_guest:
                        self.call("vcpu.enter", name=resumed)
            preempted.discard(resumed)

"""A machine with everybody's events open, and what opening and closing the agent's costs."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from perfd.api.client import LocalClient
from perfd.api.snapshot import snapshot
from perfd.cost.ledgers import sum_up, without_time
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.machine.description import Description
from perfd.workloads.agent.policies import SWITCH_HOOK, Plan
from perfd.workloads.agent.question import Question
from perfd_client import PerfdError
from perfd_client.shapes import LedgerView
from perfd_client.wire import Reply

ScenarioStep = dict[str, Any]

# Copying a machine briefly takes more memory than the machine does.
_EVENTS_COPIED_MAX = 100_000
#: With more, what opening and closing cost is found by `estimate_open_cost`.
EVENTS_OPENED_AS_THE_AGENT_MAX = 1000


class Handle(Struct, gc=False):
    """One of the agent's groups, on one CPU, for one cgroup or none."""

    #: Its members', leader first. With none, it only brings its thread to the opener.
    names: list[str]
    #: Its place among the plan's groups; None for the hook of the policy `switch`.
    group: int | None
    cpu: int
    cgroup: str | None
    #: The CPU that opens and closes it, and the sampler whose thread does.
    opener: int
    sampler: int
    #: For `event.open`, besides the CPU; None for registers, which are not opened.
    arguments: dict[str, Any] | None


class _Scribe(LocalClient):
    """Writes its calls down, as a scenario's steps."""

    def __init__(self, description: Description, steps: list[ScenarioStep]) -> None:
        super().__init__(description)
        self._steps = steps

    def call(self, method: str, /, **arguments: Any) -> Reply:
        if method != "stats.ledger":
            self._steps.append({method: arguments})
        try:
            return super().call(method, **arguments)
        except PerfdError as error:
            self._steps[-1]["expect"] = {"error": error.code}
            raise


def cgroups_opened(question: Question, plan: Plan) -> Sequence[str | None]:
    """A program at context switches shares a CPU's counts out among cgroups by itself."""
    return [None] if plan.way == "switch" else question.cgroups or [None]


def _handles(question: Question, plan: Plan) -> Iterator[Handle]:
    homes = [group.homes(question.setting.spare, plan.cpus) for group in plan.groups]
    openers = {
        cpu: plan.reader_of(cpu) if plan.readers_open else question.setting.home
        for cpu in question.setting.online
    }
    for number, cgroup in enumerate(cgroups_opened(question, plan)):
        for index, group in enumerate(plan.groups):
            target = {} if cgroup is None else {"cgroup": cgroup}
            flags = {"pinned": True} if group.pinned else {}
            arguments = None if group.read == "msr" else {"event": group.text, **target, **flags}
            stem, siblings = f"g{index}.{number}@", range(1, len(group.members))
            for cpu in homes[index]:
                names = [f"{stem}{cpu}"]
                if siblings:
                    names += [f"{names[0]}/{n}" for n in siblings]
                yield Handle(names, index, cpu, cgroup, openers[cpu], group.sampler, arguments)
    for cpu in plan.cpus if plan.way == "switch" else ():
        hook = {"event": SWITCH_HOOK}
        yield Handle(
            [f"hook@{cpu}"], None, cpu, None, question.setting.home, plan.groups[0].sampler, hook
        )


class SetUp:
    def __init__(
        self, question: Question, plan: Plan, *, keep_steps: bool, sample: Sequence[Handle] = ()
    ) -> None:
        """With a `sample` of the plan's handles, only those are opened."""
        #: The client's calls, if they are kept.
        self.steps: list[ScenarioStep] = []
        self.client = (
            _Scribe(plan.description, self.steps) if keep_steps else LocalClient(plan.description)
        )
        self.follow(question, plan, sample)
        #: Name → (event string, CPU).
        self.guest_counters: dict[str, tuple[str, int]] = {}
        self._home = question.setting.home
        self._root = {"cgroup": "/"} if question.ancestors else {}
        self._threads: set[str] = set()
        self._start_containers(question)
        question.setting.open_others_events(self.client)
        #: None if that is left to `estimate_open_cost`.
        self.opening: LedgerView | None = None
        events = sum(len(each.names) for each in self.handles if each.arguments is not None)
        if not sample and events > EVENTS_OPENED_AS_THE_AGENT_MAX and not keep_steps:
            self.open_cheaply(self.handles)
        else:
            self.client.stats_reset()
            self.open(self.handles)
            self.opening = self.client.stats_ledger()
        self._open_guests_events(question)

    def follow(self, question: Question, plan: Plan, sample: Sequence[Handle] = ()) -> None:
        """Take up a plan that has the same events."""
        self.handles = list(sample or _handles(question, plan))
        self._one_thread = plan.one_thread

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"handles": []}

    def thread(self, sampler: int, cpu: int) -> str:
        """The name of a sampler's thread that lives on a CPU."""
        name = f"reader{cpu}.{sampler}" if sampler else f"reader{cpu}"
        if name not in self._threads:
            self._threads.add(name)
            self.client.call("task.create", name=name, **self._root)
        return name

    def tour(self, thread: str, stops: Sequence[int], *, by_timer: bool) -> Iterator[int]:
        """Wake a thread on the first CPU, move it to each other and back, and put it to sleep.

        Each CPU is yielded as the thread gets there.
        """
        for cpu in (*stops, stops[0]) if len(stops) > 1 else stops:
            self.client.call(
                "task.visit", name=thread, cpu=cpu, **{"by_timer": True} if by_timer else {}
            )
            by_timer = False
            yield cpu
        self.client.task_sleep(thread)

    def _as_the_agent(self, handles: Iterable[Handle]) -> Iterator[Handle]:
        """Each one, while the thread that opens it is running where it does that."""
        home = self._home
        work: defaultdict[int, dict[int, list[Handle]]] = defaultdict(lambda: {home: []})
        for handle in handles:
            if handle.arguments is not None:
                work[handle.sampler].setdefault(handle.opener, []).append(handle)
        for sampler, by_cpu in work.items():
            for stops in [list(by_cpu)] if self._one_thread else [[cpu] for cpu in by_cpu]:
                thread = self.thread(sampler, stops[0])
                for cpu in self.tour(thread, stops, by_timer=stops[0] == home):
                    yield from by_cpu.pop(cpu, ())

    def _open(self, handle: Handle, caller: int) -> None:
        if handle.arguments is not None and handle.names:
            self.client.call(
                "event.open",
                name=handle.names[0],
                cpu=handle.cpu,
                caller=caller,
                **handle.arguments,
            )

    def open(self, handles: Iterable[Handle]) -> None:
        for each in self._as_the_agent(handles):
            self._open(each, each.opener)

    def open_cheaply(self, handles: Iterable[Handle]) -> None:
        """Open them CPU by CPU, each from its own, where what that costs is not wanted."""
        for each in sorted(handles, key=lambda handle: handle.cpu):
            self._open(each, each.cpu)

    def close(self, handles: Iterable[Handle]) -> None:
        call = self.client.call
        for each in self._as_the_agent(handles):
            for name in reversed(each.names):
                call("event.close", name=name, caller=each.opener)

    def close_all(self) -> LedgerView:
        """What closing costs. The kernel takes one of its hooks out a second later."""
        self.client.stats_reset()
        self.close(self.handles)
        # The clock may be at its end.
        with suppress(PerfdError):
            self.client.clock_advance(SECOND)
        return without_time(self.client.stats_ledger())

    def _running_tasks(self, question: Question) -> dict[int, str]:
        """The names that the description gives them."""
        cpus = question.setting.cpus
        return {
            cpu: f"{running.name}{cpu}"
            for running in self.client.description.running or ()
            for cpu in parse_cpu_list(str(running.cpus), len(cpus) - 1)
            if cpus[cpu]["online"]
        }

    def _start_containers(self, question: Question) -> None:
        """Events cannot name the model's own root, so the cgroup `/` stands for it."""
        tasks = self._running_tasks(question)
        within: dict[str, str] = {}
        for name in question.ancestors:
            self.client.call("cgroup.create", name=name, **within)
            within = {"parent": name}
        for name, cpus in question.containers.items():
            self.client.call("cgroup.create", name=name, **within)
            for cpu in cpus:
                self.client.task_move(tasks.pop(cpu), cgroup=name)
        for task in tasks.values() if question.ancestors else ():
            self.client.task_move(task, cgroup="/")

    def _open_guests_events(self, question: Question) -> None:
        """As KVM backs a guest's counters: pinned, on the vCPU's thread, and guest-only."""
        for cpu, task in self._running_tasks(question).items():
            if question.setting.cpus[cpu]["in_guest"]:
                for index, group in enumerate(question.guest_groups):
                    if cpu not in group.anchor.cpus and group.anchor.context == "hardware":
                        continue
                    name = f"guest{index}@{cpu}"
                    self.client.event_open(
                        name, group.text, task=task, pinned=True, exclude_host=True
                    )
                    self.guest_counters[name] = group.text, cpu


def _what_it_opens(question: Question, plan: Plan) -> object:
    """Besides any hooks."""
    groups = [(group.text, group.pinned, group.read == "msr") for group in plan.groups]
    return plan.description, groups, plan.cpus, cgroups_opened(question, plan)


def set_up_each(question: Question, plans: Sequence[Plan], *, keep_steps: bool) -> Iterator[SetUp]:
    """Set up each plan. Those that open the same events get copies, which are ten times as fast."""
    kinds = [_what_it_opens(question, plan) for plan in plans]
    saved: dict[int, bytes] = {}
    for plan, kind in zip(plans, kinds, strict=True):
        if (first := kinds.index(kind)) in saved:
            set_up: SetUp = pickle.loads(saved[first])
            set_up.follow(question, plan)
            set_up.open_cheaply(each for each in set_up.handles if each.group is None)
            yield set_up
            continue
        set_up = SetUp(question, plan, keep_steps=keep_steps)
        events = sum(len(handle.names) for handle in set_up.handles)
        is_wanted = set_up.opening is None and kinds.count(kind) > 1 and plan.way != "switch"
        if is_wanted and events <= _EVENTS_COPIED_MAX:
            # Somebody's own driver may hold what cannot be copied.
            with suppress(pickle.PicklingError, TypeError):
                saved[first] = snapshot(set_up)
        yield set_up


_OF_THE_CALLER = (("figures", "locks"), ("figures", "opens"), ("estimates", "calling_ns"))


def estimate_open_cost(
    question: Question, plan: Plan, handles: list[Handle]
) -> tuple[LedgerView, LedgerView]:
    """The ledgers of opening and closing, for too many events to do that under each policy.

    On a machine of its own, threads go to every CPU. But events are opened on only one CPU of each
    kind, whose rows then stand for the others'.
    """
    handles = [each for each in handles if each.arguments is not None]
    kinds = _kinds(question, handles)
    asked: Counter[int] = Counter()
    run: Counter[int] = Counter()
    sample, stops = [], set()
    for each in handles:
        asked[each.opener] += len(each.names)
        if each.cpu in kinds:
            run[each.opener] += len(each.names)
            sample.append(each)
        elif (each.sampler, each.opener) not in stops:
            stops.add((each.sampler, each.opener))
            sample.append(replace(each, names=[]))
    set_up = SetUp(question, plan, keep_steps=False, sample=sample)
    assert set_up.opening is not None
    set_up.client.share_tracks(question.setting.tracks)
    set_up.client.clock_advance(min(question.interval_ns, SECOND))
    ledgers = set_up.opening, set_up.close_all()
    for ledger in ledgers:
        _fill_in(ledger, kinds, asked, run)
    return ledgers


def _kinds(question: Question, handles: list[Handle]) -> dict[int, list[int]]:
    """The first CPU of each kind, and the others. One that opens for others is like no other."""
    groups: defaultdict[tuple[int, int], set[int | None]] = defaultdict(set)
    for each in handles:
        groups[each.cpu, each.opener].add(each.group)
    unique = {question.setting.home, *(opener for cpu, opener in groups if opener != cpu)}
    # Whichever closes an event last patches the others' code.
    unique.update(
        {each.group: each.cpu for each in handles if each.cpu != question.setting.home}.values()
    )
    kinds: defaultdict[object, list[int]] = defaultdict(list)
    for (cpu, opener), opened in groups.items():
        info = question.setting.cpus[cpu]
        afar = None if opener == cpu else (opener, info["package"])
        kind = frozenset(opened), info["busy"], info["in_guest"], afar
        kinds[cpu if cpu in unique else kind].append(cpu)
    return {first: others for first, *others in kinds.values()}


def _fill_in(
    ledger: Any, kinds: dict[int, list[int]], asked: Counter[int], run: Counter[int]
) -> None:
    for entry in list(ledger["entries"]):
        if entry["cause"] in ("event.open", "event.close"):
            cpu = entry["cpu"]
            ledger["entries"] += [entry | {"cpu": each} for each in kinds.get(cpu, ())]
            if run[cpu]:
                for part, key in _OF_THE_CALLER:
                    entry[part][key] = entry[part][key] * asked[cpu] // run[cpu]
    ledger["entries"].sort(key=lambda entry: (entry["cpu"], entry["cause"]))
    sum_up(ledger)

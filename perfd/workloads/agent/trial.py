"""Running one plan on the model: real reader tasks, and real reads."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from perfd.model.hardware.clock import TIME_MAX_NS
from perfd.model.hardware.ledger import OnSpan
from perfd.workloads.agent.policies import Plan
from perfd.workloads.agent.question import MSRS, Question
from perfd.workloads.agent.set_up import Handle, ScenarioStep, SetUp
from perfd.workloads.tracing import hand_on
from perfd_client import PerfdError
from perfd_client.shapes import LedgerView


class Read(Struct, gc=False):
    """One call of each sweep, and what it last found."""

    #: None if the event is sampled instead.
    method: str | None
    name: str
    cpu: int
    #: The event strings that it fetches.
    members: tuple[str, ...]
    interval_ns: int
    leader: "Read | None" = None
    in_error: bool = False
    enabled: int = 0
    running: int = 0

    @property
    def starved(self) -> bool:
        """A leader in error stops its siblings, whose own reads still succeed."""
        if self.leader is not None and self.leader.in_error:
            return True
        return self.in_error or (self.enabled > 0 and self.running == 0)


class SweepTimes(NamedTuple):
    length_ns: int
    #: From the first sample to the last.
    skew_ns: int
    #: Its length if the readers start together, and if each waits for the one before.
    together_ns: int
    in_turn_ns: int


def _reads_of(handle: Handle, plan: Plan) -> list[Read]:
    if handle.group is None:
        return []
    group, cpu = plan.groups[handle.group], handle.cpu
    every_ns = group.interval_ns
    if group.is_sampled:
        return [Read(None, handle.names[0], cpu, group.members, every_ns)]
    if group.read == "msr":
        return [
            Read("cpu.read_msr", "", cpu, (text,), every_ns, enabled=1, running=1)
            for text in group.members
        ]
    if group.read == "group" and len(group.members) > 1:
        return [Read("event.read_group", handle.names[0], cpu, group.members, every_ns)]
    method = "event.read" if plan.way == "call" else "event.read_local"
    reads: list[Read] = []
    for name, text in zip(handle.names, group.members, strict=True):
        reads.append(Read(method, name, cpu, (text,), every_ns, reads[0] if reads else None))
    return reads


class Trial:
    """Building one makes the readers, and empties the ledger."""

    def __init__(
        self, question: Question, plan: Plan, set_up: SetUp, on_span: OnSpan | None
    ) -> None:
        self._question, self._plan, self._set_up = question, plan, set_up
        self._on_span = on_span
        self.client, self._steps = set_up.client, set_up.steps
        self.client.share_tracks(question.setting.tracks)
        self._now = 0
        self._filed: list[ScenarioStep] = []
        #: The CPUs where a program at context switches never runs.
        self.unread_cpus = set(plan.cpus if plan.way == "switch" else ())
        self.unread_cpus -= {question.setting.home, *question.switch_rates}
        self.reads: list[Read] = []
        #: How long a read kept its reader → how many in the span did.
        self.latencies: defaultdict[int, float] = defaultdict(float)
        #: By sampler, and then by the CPU that makes them. The agent's own comes first.
        self._sweeps: defaultdict[int, dict[int, list[Read]]] = defaultdict(
            lambda: {question.setting.home: []}
        )
        for handle in set_up.handles:
            for read in _reads_of(handle, plan):
                if read.method is None or read.cpu not in self.unread_cpus:
                    self.reads.append(read)
                    if read.method is not None:
                        by_cpu = self._sweeps[handle.sampler]
                        by_cpu.setdefault(plan.reader_of(read.cpu), []).append(read)
        for sampler, by_cpu in self._sweeps.items():
            for cpu in [question.setting.home] if plan.one_thread else by_cpu:
                set_up.thread(sampler, cpu)
            if plan.way == "bpf":
                by_cpu[question.setting.home].sort(key=lambda read: read.cpu)
        self.client.stats_reset()
        self._first_steps = self._steps.copy()
        if on_span is not None:
            self.client.machine_subscribe(topics=["timeline"])
        self._steps.clear()

    def _read(self, read: Read, method: str, caller: int) -> int:
        client = self.client
        if method == "cpu.read_msr":
            client.call(method, cpu=read.cpu, msr=MSRS[read.members[0]], caller=caller)
            return client.elapsed_ns
        try:
            reply = client.call(method, name=read.name, caller=caller)
            read.in_error = False
            # One that has only just been reopened has nothing to tell.
            if reply["enabled"]:
                read.enabled, read.running = reply["enabled"], reply["running"]
        except PerfdError:
            read.in_error = True
        return client.elapsed_ns

    def _read_each(self, reads: Iterable[Read], caller: int) -> Iterator[int]:
        """How long each keeps the reader."""
        way, triggered = self._plan.way, None
        for read in reads:
            assert read.method is not None
            if way == "call":
                yield self._read(read, read.method, caller)
                continue
            waited_ns = 0
            if way == "bpf" and read.cpu != triggered:
                self.client.call("cpu.run_bpf", cpu=read.cpu, caller=caller)
                triggered, waited_ns = read.cpu, self.client.elapsed_ns
            yield waited_ns + self._read(read, read.method, read.cpu)

    def sweep(self, samplers: Sequence[int], stands_for: float) -> SweepTimes:
        """Have these samplers read everything once, on behalf of so many sweeps."""
        home, plan = self._question.setting.home, self._plan
        in_turn = self._question.agent.readers == "in_turn"
        client, began_ns = self.client, self.client.timeline.frontier_ns
        # By CPU: how long its threads have run. They run beside those of other CPUs.
        spent: Counter[int] = Counter()
        total_ns = 0
        sampled_at: list[int] = []
        latencies: list[int] = []
        for sampler in samplers:
            unread = dict(self._sweeps[sampler])
            for stops in [list(unread)] if plan.one_thread else [[cpu] for cpu in unread]:
                elapsed_ns = from_ns = total_ns if in_turn else spent[stops[0]]
                client.thread_ns = None if in_turn or plan.one_thread else began_ns + from_ns
                thread = self._set_up.thread(sampler, stops[0])
                by_timer = stops[0] == home or plan.way == "rdpmc"
                for cpu in self._set_up.tour(thread, stops, by_timer=by_timer):
                    elapsed_ns += client.elapsed_ns
                    if waits := list(self._read_each(unread.pop(cpu, ()), cpu)):
                        latencies += waits
                        sampled_at.append(elapsed_ns + waits[0])
                        sampled_at.append(elapsed_ns := elapsed_ns + sum(waits))
                spent[stops[0]] += elapsed_ns - from_ns
                total_ns += elapsed_ns - from_ns
        client.thread_ns = None
        for ns, reads in Counter(latencies).items():
            # A refused read takes no time.
            self.latencies[ns] += reads * stands_for if ns else 0
        skew_ns = max(sampled_at, default=0) - min(sampled_at, default=0)
        lengths = max(spent.values()), total_ns
        return SweepTimes(lengths[in_turn], skew_ns, *lengths)

    def reopen(self, handles: Sequence[Handle]) -> None:
        self._set_up.close(handles)
        self._set_up.open(handles)

    def wait_until(self, ns: int) -> None:
        """Let time pass, and hand on the disturbances so far."""
        self._file_steps()
        if (ns := min(ns, TIME_MAX_NS)) > self._now:
            self.client.clock_advance(ns - self._now)
            self._now = ns
        if self._on_span is not None:
            hand_on(self.client.take_notifications(), self._on_span)

    def wait_for(self, ns: int) -> None:
        self.wait_until(self._now + ns)

    def _file_steps(self) -> None:
        if not (steps := self._steps.copy()):
            return
        self._steps.clear()
        if self._filed and self._filed[-1]["steps"] == steps:
            self._filed[-1]["repeat"] += 1
        else:
            self._filed.append({"repeat": 1, "steps": steps})

    def scenario(self, name: str, ledger: LedgerView) -> dict[str, Any]:
        self._file_steps()
        check = {"stats.ledger": {}, "expect": {"total": ledger["total"]}}
        return {
            "version": 1,
            "name": name,
            "machine": msgspec.to_builtins(self._plan.description),
            "steps": [*self._first_steps, *self._filed, check],
        }

    def look_again(self) -> None:
        """A few sweeps can end before an event's first turn, and none reads a sampled event."""
        self._on_span = None
        if self._question.reopen_ns:
            self.wait_for(self._question.reopen_ns)
        for read in self.reads:
            if read.starved or read.method is None:
                self._read(read, "event.read", read.cpu)

    def lost_guest_counters(self) -> Iterator[tuple[str, int]]:
        """Each (event string, CPU)."""
        for name, counter in self._set_up.guest_counters.items():
            if self.client.event_info(name)["state"] == "error":
                yield counter

"""Repeating what a program does to one CPU on the CPUs that a bigger machine adds."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from perfd.errors import BadInput
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.hardware.files import FILES
from perfd.programs.abi import Software, Type
from perfd.programs.process import OpenEvent, Thread
from perfd.programs.strace.lenient import NO_READING, LenientLink, LogOptions

Kind = tuple[int, int]


def _kind(event: OpenEvent) -> Kind:
    return event.attr.type, event.attr.config


def _may_patch(kind: Kind) -> bool:
    is_clock = kind[1] in (Software.CPU_CLOCK, Software.TASK_CLOCK)
    return kind[0] == Type.TRACEPOINT or (kind[0] == Type.SOFTWARE and not is_clock)


class Pattern(NamedTuple):
    template: int
    copies: Sequence[int]
    #: What the copies will cost: the most events that are open at once, and the calls.
    events: int
    calls: int
    #: The kinds of event that patch code, and that the log has on one CPU after another.
    in_turn: frozenset[Kind]
    #: For the type of a PMU that CPUs share, where each logged CPU's events go on this machine.
    shared: Mapping[int, Mapping[int, Sequence[int]]]
    #: The types of PMU that are not repeated, since the log does not say what shares them.
    left_alone: Sequence[int]

    @property
    def statement(self) -> str:
        shared = " A counter that CPUs share is repeated on each CPU of its PMU's cpumask."
        return self._for_each_cpu + (shared if self.shared else "")

    @property
    def _for_each_cpu(self) -> str:
        if not self.copies:
            return "No CPU is left to repeat a CPU's own events on."
        return (
            f"What the log does to CPU {self.template} is repeated on CPU"
            f" {format_cpu_list(self.copies)}. A thread that moves to CPU {self.template} to make"
            " a call moves to each of them; any other calls from where it is."
        )


_SENSORS_NOT_REPEATED = (
    "--scale-to does not repeat the files of a core, a cache or a package, so this is a lower"
    " bound. Run the program under `perfd exec`."
)


def _scope(arguments: Mapping[str, object]) -> str:
    return FILES[str(arguments.get("file", "msr"))].scope


class Survey(LenientLink):
    """For a first pass, which finds a typical CPU and leaves the machine alone."""

    def __init__(self, options: LogOptions) -> None:
        super().__init__(options)
        self._opens: Counter[int] = Counter()
        #: Calls on a CPU's events from elsewhere, less those from the CPU itself.
        self._remoteness: Counter[int] = Counter()
        self._callers: set[int] = set()
        #: The CPUs that each type of PMU is used on. None stands for a CPU's own files.
        self._cpus_of: defaultdict[int | None, set[int]] = defaultdict(set)
        pmus = {pmu["name"]: pmu for pmu in self.pmus.values()}
        self._masks = {number: pmus[name]["cpumask"] for number, name in options.pmu_types.items()}
        self._calls: Counter[int] = Counter()
        self._open_now: Counter[int] = Counter()
        self._open_at_most: Counter[int] = Counter()
        #: For each kind that may patch: how many are open on each CPU that has ever had one.
        self._patching: defaultdict[Kind, Counter[int]] = defaultdict(Counter)
        self._together: set[Kind] = set()

    def call(self, method: str, /, **arguments: object) -> Mapping[str, Any]:
        return NO_READING

    def move(self, thread: Thread, cpu: int) -> None:
        self._calls[cpu] += 1

    def open(self, event: OpenEvent, thread: Thread) -> None:
        self.use(event, thread, "event.open")

    def use(self, event: OpenEvent, thread: Thread, method: str, **more: int) -> Mapping[str, Any]:
        if (cpu := event.cpu) is not None:
            self._opens[cpu] += method == "event.open"
            self._note_call(thread, cpu, event.attr.type)
            self._open_now[cpu] += (method == "event.open") - (method == "event.close")
            self._open_at_most[cpu] = max(self._open_at_most[cpu], self._open_now[cpu])
            if method in ("event.open", "event.close"):
                self._note_patching(event, cpu, 1 if method == "event.open" else -1)
        return NO_READING

    def use_cpu(self, thread: Thread, cpu: int, method: str, **more: object) -> Mapping[str, Any]:
        if _scope(more) == "cpu":
            self._note_call(thread, cpu, None)
        return NO_READING

    def _note_call(self, thread: Thread, cpu: int, pmu_type: int | None) -> None:
        self._cpus_of[pmu_type].add(cpu)
        self._remoteness[cpu] += -1 if thread.cpu == cpu else 1
        self._callers.add(thread.cpu)
        self._calls[cpu] += 1

    def _note_patching(self, event: OpenEvent, cpu: int, change: int) -> None:
        if event.leader is not None:
            # A group's copies stay with their leader's.
            self._together.update(filter(_may_patch, (_kind(event), _kind(event.leader))))
        if _may_patch(kind := _kind(event)) and kind not in self._together:
            open_on = self._patching[kind]
            open_on[cpu] += change
            if open_on.total() > open_on[cpu]:
                self._together.add(kind)

    def pattern(self) -> Pattern:
        if not self._cpus_of:
            raise BadInput(
                "the log opens no event on a CPU, so --scale-to has nothing to repeat;"
                " use --machine"
            )
        # A reader's own CPU is not typical, and nor is one that also has its package's events.
        shared = self._shared()
        own = {number: cpus for number, cpus in self._cpus_of.items() if number not in shared}
        used = set[int]().union(*own.values())
        cpu = max(
            used or self._remoteness,
            key=lambda cpu: (self._remoteness[cpu] > 0, -self._opens[cpu], cpu),
        )
        copies = sorted(self.online - used - self._callers) if used else []
        left_alone = [n for n, cpus in own.items() if n and n > max(Type) and cpu not in cpus]
        times = len(copies)
        on_several = frozenset(kind for kind, cpus in self._patching.items() if len(cpus) > 1)
        events, calls = self._open_at_most[cpu] * times, self._calls[cpu] * times
        return Pattern(cpu, copies, events, calls, on_several - self._together, shared, left_alone)

    def _shared(self) -> dict[int, dict[int, Sequence[int]]]:
        """The log's nth package, say, is this machine's nth, and its last stands for the rest."""
        shared: dict[int, dict[int, Sequence[int]]] = {}
        for number, mask in self._masks.items():
            cpus = sorted(self._cpus_of.get(number, ()))
            # A program that ignores the cpumask opens it on every CPU, here as there.
            is_everywhere = 1 < len(cpus) == len(self._remoteness) == cpus[-1] + 1
            if cpus and mask and len(mask) < len(self.online) and not is_everywhere:
                shared[number] = {cpu: mask[n : n + 1] or [cpu] for n, cpu in enumerate(cpus)}
                shared[number][cpus[-1]] = mask[len(cpus) - 1 :] or [cpus[-1]]
        return shared


class _Call(NamedTuple):
    event: OpenEvent
    thread: Thread
    method: str
    more: Mapping[str, int]


def _caller_for(copy: int, thread: Thread, logged: int | None) -> Thread:
    """A thread that had pinned itself to the logged CPU follows the call to its copy."""
    return replace(thread, cpu=copy) if thread.affinity == frozenset({logged}) else thread


class RepeatingLink(LenientLink):
    """A moving thread tours the copies at once, since each call names its own caller anyway.

    Only the first open and the last close of a kind patch code. So where the log closes one CPU's
    events before it opens the next's, the copies wait for that close, and take turns too.
    """

    def __init__(self, options: LogOptions, pattern: Pattern) -> None:
        super().__init__(options)
        self._template, self._copies = pattern.template, pattern.copies
        self._shared = pattern.shared
        self._waiting: dict[Kind, list[_Call]] = {kind: [] for kind in pattern.in_turn}
        self._open_now: Counter[Kind] = Counter()

    def move(self, thread: Thread, cpu: int) -> None:
        for each in (*self._copies, cpu) if cpu == self._template else (cpu,):
            super().move(thread, each)

    def open(self, event: OpenEvent, thread: Thread) -> None:
        if self._spread(_Call(event, thread, "event.open", {})):
            return
        super().open(event, thread)
        self._repeat(_Call(event, thread, "event.open", {}))

    def use(self, event: OpenEvent, thread: Thread, method: str, **more: int) -> Mapping[str, Any]:
        if self._spread(_Call(event, thread, method, more)):
            return NO_READING
        # The log's own close comes last, so that it is the one that patches.
        is_last = method == "event.close" and _kind(event) not in self._waiting
        if is_last:
            self._repeat(_Call(event, thread, method, more))
        reply = super().use(event, thread, method, **more)
        if not is_last:
            self._repeat(_Call(event, thread, method, more))
        return reply

    def use_cpu(self, thread: Thread, cpu: int, method: str, **more: object) -> Mapping[str, Any]:
        if _scope(more) != "cpu":
            self.notes.add("log_gap", _SENSORS_NOT_REPEATED)
        elif cpu == self._template:
            for each in self._copies:
                super().use_cpu(_caller_for(each, thread, cpu), each, method, **more)
        return super().use_cpu(thread, cpu, method, **more)

    def finish(self) -> None:
        for waiting in self._waiting.values():
            self._copy(waiting, self._copies)

    def _spread(self, call: _Call) -> bool:
        """Make a shared counter's call in each place that it has here, if it is one."""
        if call.event.cpu is None or (places := self._shared.get(call.event.attr.type)) is None:
            return False
        self._copy([call], places[call.event.cpu])
        return True

    def _repeat(self, call: _Call) -> None:
        if call.event.cpu != self._template:
            return
        # A task may have gone by the time that the copies have their turn.
        if call.event.target or (waiting := self._waiting.get(kind := _kind(call.event))) is None:
            self._copy([call], self._copies)
            return
        waiting.append(call._replace(thread=replace(call.thread)))
        self._open_now[kind] += (call.method == "event.open") - (call.method == "event.close")
        if not self._open_now[kind]:
            self._copy(waiting, self._copies)
            waiting.clear()

    def _copy(self, calls: Sequence[_Call], cpus: Sequence[int]) -> None:
        for cpu in cpus:
            for event, thread, method, more in calls:
                copy = replace(event, name=f"{event.name} on {cpu}", cpu=cpu)
                caller = _caller_for(cpu, thread, event.cpu)
                if method != "event.open":
                    super().use(copy, caller, method, **more)
                    continue
                if event.leader is not None:
                    copy.leader = replace(event.leader, name=f"{event.leader.name} on {cpu}")
                super().open(copy, caller)

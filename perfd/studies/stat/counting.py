"""What perf stat opens where, and its passes over the CPUs: open, enable, read, disable, close."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from perfd.api.client import LocalClient
from perfd.api.counters import Counter, behind_slots
from perfd.errors import BadInput, Refusal, quoted
from perfd.model.hardware.clock import SECOND, TIME_MAX_NS
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.workloads.effort import check_calls, check_events
from perfd_client import PerfdError
from perfd_client.shapes import CpuInfo, PmuInfo

DEFAULT_EVENTS = (
    "cpu-clock",
    "context-switches",
    "cpu-migrations",
    "page-faults",
    "cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "instructions",
    "branches",
    "branch-misses",
)
DEFAULT_INTERVALS = 5
# The thread's sleep, the clock's advance, and its waking.
_CALLS_TO_WAIT = 3

Group = Sequence[Counter]


def _plan_groups(
    client: LocalClient, events: Sequence[str], cpu_list: str | None, warnings: list[str]
) -> list[Group]:
    info = client.machine_info()
    cpus = _chosen_cpus(info["cpus"], cpu_list)
    groups: list[Group] = []
    for text in events or _default_events(info["pmus"]):
        for group in client.counters(text, cpus, keep_lacked=True):
            if len({counter.cpus for counter in group}) == 1:
                groups.append(group)
            else:
                groups += [[counter] for counter in group]
                warnings.append(
                    f"The group of {quoted(group[0].label)} is split up:"
                    " its events count on different CPUs."
                )
    return [*behind_slots(groups, lambda counter: (counter.pmu, counter.spec))]


def is_supported(counter: Counter) -> bool:
    return bool(counter.pmu)


def _chosen_cpus(cpus: list[CpuInfo], cpu_list: str | None) -> list[int]:
    if cpu_list is None:
        return [cpu["cpu"] for cpu in cpus if cpu["online"]]
    numbers = parse_cpu_list(cpu_list, len(cpus) - 1)
    if not numbers:
        raise BadInput("-C names no CPU")
    if offline := [number for number in numbers if not cpus[number]["online"]]:
        raise BadInput(f"-C: CPU {offline[0]} is offline")
    return numbers


def _default_events(pmus: list[PmuInfo]) -> list[str]:
    names = [name for name in DEFAULT_EVENTS if any(name in pmu["events"] for pmu in pmus)]
    if not names:
        raise BadInput("this machine has none of perf's default events; name some with -e")
    return names


class Schedule(NamedTuple):
    span_ns: int
    interval_ns: int | None


def plan_schedule(span_ns: int | None, interval_ns: int | None, count: int | None) -> Schedule:
    """Machine time is virtual, so there is always an end: the first of those given."""
    if interval_ns is None:
        if count is not None:
            raise BadInput("--interval-count needs -I")
        span_ns = span_ns or SECOND
    elif span_ns is None:
        span_ns = interval_ns * (count or DEFAULT_INTERVALS)
    elif count is not None:
        span_ns = min(span_ns, interval_ns * count)
    if span_ns > TIME_MAX_NS:
        raise BadInput(
            "the run would outlast the machine's clock, which ends after 292 years;"
            " lower -I or --interval-count"
        )
    return Schedule(span_ns, interval_ns)


_THREAD = "perf stat"
_WRAP = 2**64
#: perf goes on after these, unless the event leads a group.
_NOT_SUPPORTED = ("EINVAL", "ENOSYS", "ENOENT", "ENXIO", "EOPNOTSUPP")


class Reading(NamedTuple):
    value: int = 0
    enabled: int = 0
    running: int = 0


Readings = dict[Counter, dict[int, Reading]]


class Interval(NamedTuple):
    end_ns: int
    length_ns: int
    #: What each counter gained on each of its CPUs.
    gains: Readings


class _OpenGroup(NamedTuple):
    #: Both have the leader first.
    names: list[str]
    counters: Group
    #: perf discards what it reads from a group that lost a member.
    is_whole: bool


class PerfStat:
    """One run. Making it opens the events, so a refusal comes before any output."""

    def __init__(
        self, client: LocalClient, events: Sequence[str], cpu_list: str | None, schedule: Schedule
    ) -> None:
        self._client, self._schedule = client, schedule
        self.warnings: list[str] = []
        groups = _plan_groups(client, events, cpu_list, self.warnings)
        self.counters = [counter for group in groups for counter in group]
        cpus = sorted({cpu for counter in self.counters for cpu in counter.cpus})
        opens = sum(len(counter.cpus) for counter in self.counters)
        check_events(opens, "give fewer events (-e) or CPUs (-C)")
        intervals = -(-schedule.span_ns // (schedule.interval_ns or schedule.span_ns))
        check_calls(
            intervals * (opens + len(cpus) + _CALLS_TO_WAIT),
            f"there are {intervals:,} intervals, so lengthen -I, or lower --interval-count,"
            " --duration or sleep",
        )
        client.task_create(_THREAD)
        self._serials = count()
        #: Why each event that is shown as not supported did not open.
        self.refused: dict[Counter, str] = {}
        self._last = self._zeros()
        self._last_read_ns = self._now_ns = 0
        self._open: dict[int, list[_OpenGroup]] = {}
        for cpu in cpus:
            self._move_to(cpu)
            here = (group for group in groups if cpu in group[0].cpus and is_supported(group[0]))
            self._open[cpu] = [each for group in here for each in self._open_group(group)]

    def run(self) -> Iterator[Interval]:
        """Yield each interval as it ends; with no intervals, the whole span as one."""
        span_ns, interval_ns = self._schedule
        for group in self._visit():
            self._call("event.enable", name=group.names[0])
        # As in perf, the last interval is short if the span ends within it.
        while interval_ns and self._now_ns < span_ns:
            self._wait_until(min(self._now_ns + interval_ns, span_ns))
            yield self._read_all()
        self._wait_until(span_ns)
        for group in self._visit():
            self._call("event.disable", name=group.names[0])
        # perf makes this last read under -I too, and does not print it.
        rest = self._read_all()
        for group in self._visit():
            self._close(group.names)
        if interval_ns is None:
            yield rest

    def _move_to(self, cpu: int) -> None:
        """`sched_setaffinity` to one CPU."""
        self._client.task_visit(_THREAD, cpu)
        self._cpu = cpu

    def _call(self, method: str, **arguments: object) -> dict[str, Any]:
        return self._client.call(method, caller=self._cpu, **arguments)

    def _visit(self) -> Iterator[_OpenGroup]:
        for cpu, groups in self._open.items():
            self._move_to(cpu)
            yield from groups

    def _wait_until(self, ns: int) -> None:
        if ns > self._now_ns:
            self._client.task_sleep(_THREAD)
            self._client.clock_advance(ns - self._now_ns)
            self._now_ns = ns
            self._move_to(self._cpu)

    def _open_group(self, group: Group) -> list[_OpenGroup]:
        names: list[str] = []
        for counter in group:
            if counter in self.refused:
                if not names:
                    return []
                continue
            name = f"stat{next(self._serials)}"
            role = {"group": names[0]} if names else {"disabled": True}
            try:
                self._call(
                    "event.open", name=name, event=counter.for_counting, cpu=self._cpu, **role
                )
            except PerfdError as refusal:
                if names and "W" in counter.spec.modifiers:
                    self._close(names)
                    return [each for member in group for each in self._open_group([member])]
                problem = f"cannot open {quoted(counter.label)} on CPU {self._cpu}"
                if refusal.code not in _NOT_SUPPORTED or (not names and len(group) > 1):
                    raise Refusal(refusal.code, f"{problem}: {refusal.message}") from None
                self.refused[counter] = f"{refusal.code}: {problem}: {refusal.message}."
            else:
                names.append(name)
        opened = [counter for counter in group if counter not in self.refused]
        return [_OpenGroup(names, opened, len(opened) == len(group))] if names else []

    def _close(self, names: list[str]) -> None:
        for name in names:
            self._call("event.close", name=name)

    def _zeros(self) -> Readings:
        return {each: dict.fromkeys(sorted(each.cpus), Reading()) for each in self.counters}

    def _read_all(self) -> Interval:
        gains = self._zeros()
        for group in self._visit():
            for counter, now in zip(group.counters, self._read(group), strict=True):
                if now and group.is_whole and counter not in self.refused:
                    before, self._last[counter][self._cpu] = self._last[counter][self._cpu], now
                    gains[counter][self._cpu] = Reading(
                        *((new - old) % _WRAP for new, old in zip(now, before, strict=True))
                    )
        length_ns, self._last_read_ns = self._now_ns - self._last_read_ns, self._now_ns
        shown = {replace(c, pmu="") if c in self.refused else c: g for c, g in gains.items()}
        return Interval(self._now_ns, length_ns, shown)

    def _read(self, group: _OpenGroup) -> list[Reading | None]:
        """None for each member of a pinned group that found no room."""
        alone = len(group.names) == 1
        try:
            reply = self._call("event.read" if alone else "event.read_group", name=group.names[0])
        except PerfdError as refusal:
            if refusal.code != "ENODATA":
                raise
            return [None] * len(group.names)
        values = [reply["value"]] if alone else reply["values"]
        return [Reading(value, reply["enabled"], reply["running"]) for value in values]

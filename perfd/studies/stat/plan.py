"""What to open where, and when to read it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from perfd.api.client import LocalClient
from perfd.api.counters import Counter, assumptions_of, behind_slots
from perfd.errors import BadInput, quoted
from perfd.model.hardware.clock import SECOND, TIME_MAX_NS
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.workloads.effort import check_calls, check_events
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


@dataclass(frozen=True)
class Plan:
    groups: Sequence[Group]
    warnings: Sequence[str]

    @property
    def counters(self) -> list[Counter]:
        return [counter for group in self.groups for counter in group]

    @property
    def events(self) -> int:
        return sum(len(counter.cpus) for counter in self.counters)


def plan_counters(client: LocalClient, events: Sequence[str], cpu_list: str | None) -> Plan:
    info = client.machine_info()
    cpus = _chosen_cpus(info["cpus"], cpu_list)
    groups: list[Group] = []
    warnings = []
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
    groups = [*behind_slots(groups, lambda counter: (counter.pmu, counter.spec))]
    plan = Plan(groups, [*assumptions_of(chain(*groups)), *dict.fromkeys(warnings)])
    check_events(plan.events, "give fewer events (-e) or CPUs (-C)")
    return plan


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


@dataclass(frozen=True)
class Schedule:
    span_ns: int
    interval_ns: int | None

    def interval_ends(self) -> Iterator[int]:
        """As in perf, the last interval is short if the span ends within it."""
        if self.interval_ns is not None:
            yield from range(self.interval_ns, self.span_ns, self.interval_ns)
            yield self.span_ns


def check_length(plan: Plan, schedule: Schedule) -> None:
    if schedule.interval_ns is not None:
        intervals = -(-schedule.span_ns // schedule.interval_ns)
        moves = len({cpu for counter in plan.counters for cpu in counter.cpus})
        check_calls(
            intervals * (plan.events + moves + _CALLS_TO_WAIT),
            f"there are {intervals:,} intervals, so lengthen -I, or lower --interval-count,"
            " --duration or sleep",
        )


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

"""What a program has open in its steady state and does with it, and what it never got to do."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from perfd.api.client import LocalClient
from perfd.cost.history import Rhythm
from perfd.cost.result import Collected
from perfd.cost.setting import Setting
from perfd.model.hardware.clock import MILLISECOND
from perfd.model.hardware.cpulist import name_cpus
from perfd.notes import READ_LATER, Note
from perfd.programs.link import TARGETS_PREFIX
from perfd.workloads.program.events import Opened, OpenEvents
from perfd.workloads.program.phases import steady_state
from perfd.workloads.program.tape import READS, Run, one_by_one
from perfd_client import Client, PerfdError

#: An event that has waited this long for its first turn will not get one.
_STARVED_NS = 100 * MILLISECOND
_SAMPLER_KEYS = ("type", "config", "config1", "event", "period", "exclude_user", "cpu", "task")


@dataclass
class Habits:
    """They are the same in every setting."""

    #: When the steady state begins and ends, if there is one.
    steady: tuple[int, int] | None
    has_counted: bool = False
    #: Those in use as it ends.
    events: list[Opened] = field(default_factory=list)
    #: Where each task runs in it, and where those do that were forked with events.
    places: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    heirs_places: set[int] = field(default_factory=set)
    #: Those that are open as it ends, and have yet to be enabled.
    dormant: list[Opened] = field(default_factory=list)
    #: One of each kind that sampled by period in it, and was closed before it ended.
    past_samplers: dict[object, Opened] = field(default_factory=dict)
    #: `reads`, the `values` that they give, `opens` and `enables`, for those that it makes.
    per_second: dict[str, float] = field(default_factory=dict)
    uses: set[str] = field(default_factory=set)

    def window(self, end_ns: int) -> tuple[int, int]:
        """The steady state, or with none, the instant at which the run ends."""
        return self.steady or (end_ns, end_ns + 1)

    def cpus_of(self, events: Iterable[Opened], setting: Setting) -> set[int]:
        """Where any of them may count."""
        cpus: set[int | None] = set()
        for event in events:
            task, cpu = event.arguments.get("task"), event.arguments.get("cpu")
            if task is None:
                cpus.add(cpu)
                continue
            places = {place_of(task, each, setting) for each in self.places.get(task) or [None]}
            if event.arguments.get("inherit"):
                places |= self.heirs_places
            cpus |= places if cpu is None else places & {cpu}
        return {cpu for cpu in cpus if cpu is not None}

    def unseen(self, setting: Setting, *, was_stopped: bool) -> Iterator[Note]:
        """What its reading would cost, if it did not read."""
        counting = [each for each in self.events if each.is_for_reading]
        waiting = (*counting, *self.dormant * self.has_counted)
        unread = self.cpus_of((each for each in waiting if not each.is_read), setting)
        if cpus := [cpu for cpu in setting.isolated if cpu in unread]:
            said = f"It has counters on isolated {name_cpus(cpus)} that it never read."
            yield Note("never_read", f"{said} {READ_LATER}")
        elif was_stopped and counting and not any(each.is_read for each in counting):
            yield Note("too_short", f"It was stopped before its first reading. {READ_LATER}")


def place_of(task: str, recorded: int | None, setting: Setting) -> int | None:
    """Another program's task runs where the setting says."""
    is_elsewhere = TARGETS_PREFIX in task and setting.targets and recorded not in setting.targets
    return setting.targets[0] if is_elsewhere else recorded


def habits_of(run: Run, setting: Setting) -> Habits:
    habits, events = Habits(steady_state(run)), OpenEvents()
    start_ns, stop_ns = habits.window(run.end_ns)
    counts: Counter[str] = Counter()
    rhythms: dict[str, Rhythm] = {}
    heirs: set[str] = set()
    is_steady = True

    def happens(what: str, ns: int) -> None:
        if start_ns < ns < stop_ns:
            counts[what] += 1
            if what not in rhythms:
                rhythms[what] = Rhythm(ns, ns)
            rhythms[what].add(ns, ns, 0)

    for ns, method, arguments, was_refused in one_by_one(run.calls):
        if is_steady and ns >= stop_ns:
            habits.events, habits.dormant, is_steady = events.in_use(), events.dormant(), False
        if method in READS:
            # A last reading, once it is told to stop, says nothing of those that it had in mind.
            if ns > start_ns and (is_steady or run.stopped_ns is None):
                event = events.open[arguments["name"]]
                event.read_by = method
                happens("reads", ns)
                if is_steady:
                    is_group = method == "event.read_group"
                    counts["values"] += 1 + is_group * len((event.leader or event).members)
        elif not was_refused:
            if method == "event.close" and start_ns < ns < stop_ns:
                event = events.open[arguments["name"]]
                if event.arguments.get("period") and (event.leader or event).was_enabled:
                    habits.past_samplers[tuple(map(event.arguments.get, _SAMPLER_KEYS))] = event
            events.note(method, arguments)
            if method == "event.open":
                habits.uses.update(_uses(arguments, setting))
                happens("opens", ns)
            elif method == "event.enable":
                happens("enables", ns)
            elif method.startswith("cpu.read"):
                happens("registers", ns)
            elif method == "task.create" and arguments.get("parent"):
                heirs.add(arguments["name"])
            elif is_steady and method in ("task.run", "task.visit"):
                if ns <= start_ns:
                    habits.places[arguments["name"]].clear()
                habits.places[arguments["name"]].add(arguments["cpu"])
    if is_steady:
        habits.events, habits.dormant = events.in_use(), events.dormant()
    habits.heirs_places = {cpu for name in heirs for cpu in habits.places[name]}
    habits.has_counted = events.has_counted
    rates = {key: each.rate(counts[key], start_ns, stop_ns) for key, each in rhythms.items()}
    values = rates.get("reads", 0) * counts["values"] / (counts["reads"] or 1)
    habits.per_second = rates | {"values": values + rates.get("registers", 0)}
    return habits


def _uses(opened: Mapping[str, Any], setting: Setting) -> Iterator[str]:
    if TARGETS_PREFIX in (opened.get("task") or ""):
        yield "target"
    yield from pmu_of(opened, setting)


def pmu_of(opened: Mapping[str, Any], setting: Setting) -> tuple[str, str]:
    """Its name and context. A generic event is a core's."""
    name, number = opened.get("event", "").partition("/")[0], opened.get("type")
    found = (pmu for pmu in setting.info["pmus"] if pmu["name"] == name or pmu["type"] == number)
    return next(((pmu["name"], pmu["context"]) for pmu in found), ("cpu", "hardware"))


class Turns:
    """How much of its time each event had a counter. It sees each call just before it is made."""

    def __init__(self, machine: LocalClient | Client, setting: Setting) -> None:
        self._machine, self._setting = machine, setting
        self._open: dict[str, Mapping[str, Any]] = {}
        #: For each kind of event in each place: one's arguments, enabled and running time, errors.
        self._seen: dict[object, list[Any]] = {}

    def hear(self, method: str, arguments: Mapping[str, Any]) -> None:
        if method == "event.open":
            self._open[arguments["name"]] = arguments
        elif method == "event.close":
            self._look_at(arguments["name"])

    def collected(self, habits: Habits) -> Collected:
        """Call it at the end."""
        for name in list(self._open):
            self._look_at(name)
        # A task has events for each kind of core, and runs on one.
        is_hybrid = any(pmu["cpus"] for pmu in self._setting.info["pmus"])
        starved = (
            spelling(opened, self._setting)
            for opened, enabled_ns, running_ns, is_in_error in self._seen.values()
            if is_in_error
            or (enabled_ns >= _STARVED_NS and not running_ns and not (is_hybrid and opened["task"]))
        )
        shares = [running / enabled for _, enabled, running, _ in self._seen.values() if running]
        return Collected(
            len(habits.events) if habits.steady else None,
            fmean(shares) if shares and habits.steady else None,
            habits.per_second["values"] if habits.steady else None,
            tuple(dict.fromkeys(starved)),
        )

    def _look_at(self, name: str) -> None:
        # Its open may have been refused.
        with suppress(PerfdError, KeyError):
            opened = self._open.pop(name)
            info = self._machine.call("event.info", name=name, times=True)
            # A task that has an event for each CPU runs on one at a time.
            place = opened.get("task") or (opened.get("cpu"), opened.get("cgroup"))
            kind = *map(opened.get, ("type", "config", "config1", "event")), place
            seen = self._seen.setdefault(kind, [opened, 0, 0, False])
            seen[1] += info["enabled"]
            seen[2] += info["running"]
            seen[3] |= info["state"] == "error"


def spelling(opened: Mapping[str, Any], setting: Setting) -> str:
    """The event string that these arguments of `event.open` mean."""
    if setting.description is not None:
        return setting.spare.spelling(opened)
    sampling = "".join(f",{key}={opened[key]}" for key in ("freq", "period") if opened.get(key))
    head = "cycles" if (opened["type"], opened["config"]) == (0, 0) else pmu_of(opened, setting)[0]
    return f"{head}/config={opened['config']:#x}{sampling}/"

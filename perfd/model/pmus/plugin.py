"""Other people's drivers: what they subclass, and the PMU that stands for one in the core.

`core/driver.py` changes whenever the core does, so it cannot be promised. A `Driver` sees only
values, and keeps no state. That is what lets the core skip a day in one step for it too.

They are found by entry points and loaded together, once. A daemon does that before it listens.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from traceback import extract_tb
from typing import ClassVar, Literal, NamedTuple, TypeVar

from msgspec import ValidationError, convert, to_builtins

from perfd.errors import BadInput, Refusal, described, no_such, quoted
from perfd.model.core import driver as core
from perfd.model.core.context import CpuContext
from perfd.model.core.event import Event as CoreEvent
from perfd.model.hardware.sysfs import PmuSpec, fault_in_name

T = TypeVar("T")


class Event(NamedTuple):
    """What was asked for when an event was opened."""

    #: Its name in `events`; None if it was opened by terms that no name has.
    name: str | None
    #: The value of every term in `formats`.
    terms: Mapping[str, int]
    #: Any of `user`, `kernel`, `host` and `guest`. Empty unless the driver `can_exclude`.
    excludes: frozenset[str]


class Cpu(NamedTuple):
    """The CPU that an event counts on, and what it is doing."""

    number: int
    package: int
    in_guest: bool
    #: How many of the CPUs that share the PMU run a task. If it is not shared, 0 or 1.
    busy: int
    #: What the task on this CPU does in a millisecond: `instructions`, `cache-misses` and so on.
    workload: Mapping[str, int]


class Driver:
    """A PMU. Each method must answer from its arguments alone."""

    #: As in sysfs's `format/`: `umask` → `config:8-15`.
    formats: ClassVar[Mapping[str, str]] = {"event": "config:0-63"}
    #: As in sysfs's `events/`: `reads` → `event=1`, with `NAME.scale` and `NAME.unit` beside them.
    events: ClassVar[Mapping[str, str]] = {}
    #: How many events count at once; more take turns. None for no limit.
    counters: ClassVar[int | None] = None
    #: A shared PMU has no task events, and moves each event to one CPU of those that share it.
    shared_by: ClassVar[Literal["core", "cluster", "die", "package", "system"] | None] = None
    #: Who reads a counting event without a cross-call: its own `cpu`, its `package`, or `any`.
    read_from: ClassVar[Literal["cpu", "package", "any"]] = "cpu"
    #: Whether it takes a period, and interrupts when that runs out.
    can_sample: ClassVar[bool] = False
    #: Whether it takes `exclude_user` and the like. `rate` must then honour them.
    can_exclude: ClassVar[bool] = False

    def check(self, event: Event) -> None:
        """Raise `Refusal` for an event that could never count. By default, one with no name."""
        if event.name is None:
            raise Refusal("EINVAL", f"no event has the terms {dict(event.terms)}")

    def fits(self, events: Sequence[Event]) -> bool:
        """Whether these, which are no more than `counters`, can count together."""
        return True

    def rate(self, event: Event, cpu: Cpu) -> int:
        """How much it counts in a millisecond."""
        raise NotImplementedError


def spec_of(name: str, driver: type[Driver]) -> PmuSpec:
    return PmuSpec(
        name=name,
        driver="plugin",
        module=name,
        formats=dict(driver.formats),
        events=dict(driver.events),
        context="hardware" if driver.shared_by is None else "none",
        counters=driver.counters,
        programmable=True,
        read=driver.read_from,
        moves_to_reader_of=driver.shared_by,
        no_exclude=not driver.can_exclude,
        no_interrupt=not driver.can_sample,
    )


class PluginPmu(core.Pmu):
    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        self._driver = self._ask(installed_driver(spec.name))
        self.follows_sharers = self._driver.shared_by is not None

    def _view(self, event: CoreEvent) -> Event:
        attr = event.attr
        terms = {
            term: sum((attr.config >> position & 1) << index for index, position in enumerate(bits))
            for term, bits in self.formats.items()
        }
        modes = ("user", "kernel", "host", "guest")
        excludes = frozenset(mode for mode in modes if getattr(attr, f"exclude_{mode}"))
        return Event(self.signals.get(attr.config), terms, excludes)

    def _ask(self, method: Callable[..., T], *arguments: object) -> T:
        """A fault in the driver is its author's, who needs its own line and not our traceback."""
        try:
            return method(*arguments)
        except (Refusal, AssertionError):  # The second is how the conformance test fails.
            raise
        except (Exception, SystemExit) as fault:
            place = extract_tb(fault.__traceback__)[-1]
            problem = f"{self.name}'s {method.__name__}() raised {fault!r}"
            raise BadInput.at(place.filename, place.lineno, problem) from fault

    def event_init(self, event: CoreEvent) -> None:
        try:
            self._ask(self._driver.check, self._view(event))
        except Refusal as refusal:
            raise Refusal(refusal.errno, f"{self.name}: {refusal.message}") from None
        super().event_init(event)
        if not self._ask(self._driver.fits, [self._view(each) for each in self.group_with(event)]):
            raise Refusal("EINVAL", f"{self.name} could never count the group's events together")

    def place(self, arriving: Sequence[CoreEvent], present: Collection[CoreEvent]) -> bool:
        return super().place(arriving, present) and self._ask(
            self._driver.fits, [self._view(each) for each in (*present, *arriving)]
        )

    def signal(self, event: CoreEvent) -> None:
        return None

    def modes(self, event: CoreEvent, cpu: CpuContext) -> tuple[bool, bool]:
        return True, True

    def rates(self, event: CoreEvent, cpu: CpuContext) -> tuple[int, int]:
        busy = cpu.domains[self.shared_within].busy if self.shared_within else int(cpu.busy)
        workload = {signal: sum(modes) for signal, modes in cpu.rates.items()}
        rate = self._ask(
            self._driver.rate,
            self._view(event),
            Cpu(cpu.number, cpu.package, cpu.in_guest, busy, workload),
        )
        if not isinstance(rate, int) or rate < 0:
            raise BadInput(f"{self.name}'s rate() gave {rate!r}, not a whole number from 0 up")
        return rate, 0


_ATTRIBUTES = {"moves_to_reader_of": "shared_by", "read": "read_from"}


def load_entry_points(
    kind: str, fault_in: Callable[[str, T], str | None], spelt: Callable[[str], str] = str
) -> dict[str, T | str]:
    """Each installed driver or change, or why it cannot be used. A broken one harms no other."""
    # It takes as long to import as a small scenario takes to run.
    from importlib.metadata import entry_points

    found: dict[str, T | str] = {}
    for entry in entry_points(group=f"perfd.{kind}s"):
        name = spelt(entry.name)
        try:
            problem = fault_in(name, loaded := entry.load())
        except (Exception, SystemExit) as error:
            problem = f"loading {entry.value} raised {described(error)}"
        if name in found:
            problem = f"two installed packages have a {kind} of that name"
        found[name] = problem or loaded
    return found


@cache
def installed() -> dict[str, type[Driver] | str]:
    return load_entry_points("driver", fault_in)


def installed_driver(name: str) -> type[Driver]:
    if (found := installed().get(name)) is None:
        raise Refusal("ENODEV", "plugins: " + no_such("installed driver", name, installed()))
    if isinstance(found, str):
        raise Refusal("ENODEV", f"plugins: {quoted(name)} cannot be used: {found}")
    return found


def fault_in(name: str, driver: object) -> str | None:
    """What is wrong with a driver's description of itself, if anything."""
    if not (isinstance(driver, type) and issubclass(driver, Driver)):
        return "it is not a subclass of perfd.drivers.Driver"
    if driver.rate is Driver.rate:
        return "it has no rate()"
    try:
        spec = convert(to_builtins(spec_of(name, driver)), PmuSpec)
        _, configs = spec.decode()
        for event in configs:
            spec.unit_of(event)
    except (ValidationError, Refusal, TypeError, ValueError) as error:
        return re.sub(r"`\$\.(\w+)", lambda at: f"`{_ATTRIBUTES.get(at[1], at[1])}", str(error))
    for each in (name, *spec.formats, *spec.events):
        if fault := fault_in_name(each):
            return fault
    for event in configs:
        for term in (each.partition("=")[0].strip() for each in spec.events[event].split(",")):
            if term not in spec.formats:
                return f"event {quoted(event)}: " + no_such("term", term, spec.formats)
    if spec.counters is not None and spec.counters < 1:
        return "counters must be at least 1, or None"
    if spec.counters is None and driver.fits is not Driver.fits:
        return "it has fits(), so it needs a number of counters"
    if driver.read_from != "cpu" and driver.shared_by is None:
        return "only a PMU that is shared_by some CPUs can be read from others"
    return None

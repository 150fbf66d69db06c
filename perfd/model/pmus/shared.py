"""Counters that CPUs share: RAPL, C-states, and the boxes of an uncore. Their rates are assumed."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct, convert

from perfd.errors import Refusal
from perfd.model.core.context import CpuContext
from perfd.model.core.driver import Pmu
from perfd.model.core.event import OFF, Event
from perfd.model.hardware.sysfs import PmuSpec


class _Rate(Struct, forbid_unknown_fields=True):
    """Occurrences per millisecond, in `units`, from how many CPUs of the domain are busy."""

    base: int = 0
    #: Added for each `per_cpus` that are busy.
    busy: int = 0
    per_cpus: int = 1
    #: Added while none is.
    idle: int = 0
    units: int = 1


class SharedPmu(Pmu):
    """An event without an entry in the option `rates` counts at its `other_rate`, or not at all."""

    follows_sharers = True

    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        rates = convert(spec.options.get("rates", {}), dict[str, _Rate])
        self._rates = {self.events[name]: rates[name] for name in rates if name in self.events}
        self._other_rate = convert(spec.options.get("other_rate", {}), _Rate)

    def signal(self, event: Event) -> None:
        return None

    def rates(self, event: Event, cpu: CpuContext) -> tuple[int, int]:
        rate = self._rates.get(event.attr.config, self._other_rate)
        busy = cpu.domains[self.shared_within or "package"].busy
        extra = rate.busy * (busy // rate.per_cpus) if busy else rate.idle
        return (rate.base + extra) * rate.units, 0


_FIXED = frozenset({-1})


class BoxPmu(SharedPmu):
    """Its spec's `counters` are the general ones. Its options are:

    - `fixed`: the config of the event that has a counter to itself, and can use no other;
    - `single_fixed`: only box 0 has that counter;
    - `constraints`: an event code (a config's low byte) → the counters that can count it;
    - `filters`: events whose config, under a `mask`, is one of `codes` share the register that
      holds `terms`, and count together only if they agree on those;
    - `validates_disabled`: whether a group must have room for its disabled members too.
    """

    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        assert spec.counters is not None
        options = spec.options
        lacks_fixed = options.get("single_fixed") and re.search(r"_[1-9]\d*$", spec.name)
        self._fixed: int | None = None if lacks_fixed else options.get("fixed")
        self._general = frozenset(range(spec.counters))
        self._constraints: dict[int, frozenset[int]] = {
            int(code, 16): frozenset(counters)
            for code, counters in options.get("constraints", {}).items()
        }
        self._filters = [
            (each["mask"], each["codes"], self._bits_of(each["terms"]))
            for each in options.get("filters", ())
        ]
        self.counters = spec.counters + (self._fixed is not None)

    def _bits_of(self, terms: Iterable[str]) -> int:
        return sum(1 << bit for term in terms for bit in self.formats.get(term, ()))

    def _filters_agree(self, events: Sequence[Event]) -> bool:
        wanted = {
            (bits, event.attr.config & bits)
            for mask, codes, bits in self._filters
            for event in events
            if event.attr.config & mask in codes
        }
        return len(wanted) == len(dict(wanted))

    def _usable_by(self, event: Event) -> frozenset[int]:
        config = event.attr.config
        if config == self._fixed:
            return _FIXED
        return self._constraints.get(config & 0xFF, self._general)

    def _fit(self, events: Iterable[Event]) -> bool:
        """A box's sets of counters nest or are disjoint, so events fit unless one is overbooked."""
        wanted = Counter(map(self._usable_by, events))
        return all(
            sum(count for inner, count in wanted.items() if inner <= outer) <= len(outer)
            for outer in wanted
        )

    def validate_group(self, event: Event) -> None:
        if not self._usable_by(event):
            raise Refusal("EINVAL", f"{self.name} has no counter for {event.attr.config:#x}")
        members = self.group_with(event)
        if not self.spec.options.get("validates_disabled"):
            members = [m for m in members if m.state > OFF or m in (event, event.leader)]
        if not self._filters_agree(members):
            raise Refusal(
                "EINVAL", f"the group's events disagree on a filter that {self.name} shares"
            )
        if not self._fit(members):
            raise Refusal(
                "EINVAL",
                f"the group could never fit on {self.name}'s {len(self._general)} general "
                "counters, or on the few that can count these events",
            )

    def place(self, arriving: Sequence[Event], present: Collection[Event]) -> bool:
        events = (*present, *arriving)
        return self._fit(events) and self._filters_agree(events)

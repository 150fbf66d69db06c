"""The events that a program has open."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from perfd.programs.abi import SILENT, Type


class Opened(Struct, eq=False):
    #: Those of `event.open`.
    arguments: Mapping[str, Any]
    leader: "Opened | None"
    was_enabled: bool = False
    #: The method that last read it.
    read_by: str | None = None
    #: Its own switch, whatever its leader's is.
    is_on: bool = False
    is_closed: bool = False
    members: "set[Opened]" = set()

    @property
    def leads(self) -> bool:
        """When a leader closes, each of its members goes on by itself."""
        return self.leader is None or self.leader.is_closed

    @property
    def samples(self) -> bool:
        return bool(self.arguments.get("freq") or self.arguments.get("period"))

    @property
    def is_for_reading(self) -> bool:
        """A sampler is not, and nor is an event that is there only for its ring's records."""
        return self.counts and not self.samples

    @property
    def counts(self) -> bool:
        kind, config = self.arguments.get("type"), self.arguments.get("config")
        return not (kind == Type.SOFTWARE and config in SILENT)

    @property
    def is_read(self) -> bool:
        """Or some event of its group is."""
        leader = self if self.leads else self.leader or self
        return any(each.read_by for each in (leader, *leader.members))

    @property
    def owner(self) -> str | None:
        return self.arguments.get("task") or self.arguments.get("cgroup")


class OpenEvents:
    def __init__(self) -> None:
        self.open: dict[str, Opened] = {}
        self._enabled_leaders: set[Opened] = set()
        self._groups_enabled: set[Opened] = set()
        self.has_counted = self._reads_registers = False

    @property
    def is_counting(self) -> bool:
        return bool(self._enabled_leaders) or self._reads_registers

    def note(self, method: str, arguments: Mapping[str, Any]) -> None:
        """A call that succeeded, other than an event's read."""
        if method.startswith("cpu."):
            self.has_counted = self._reads_registers = True
        elif method == "event.open":
            leader = self.open.get(arguments.get("group") or "")
            event = self.open[arguments["name"]] = Opened(arguments, leader)
            if leader is not None:
                leader.members.add(event)
            if arguments.get("enable_on_exec") or not arguments.get("disabled"):
                self._enable(event)
        elif method in ("event.enable", "event.disable"):
            event, members = self.open[arguments["name"]], set()
            if arguments.get("group"):
                event = event if event.leads else event.leader or event
                members = event.members
            for member in members:
                member.is_on = method == "event.enable"
            if method == "event.disable":
                self._disable(event)
            else:
                self._enable(event)
                if arguments.get("group"):
                    self._groups_enabled.add(event)
        elif method == "event.period":
            event = self.open[arguments["name"]]
            key = "freq" if event.arguments.get("freq") else "period"
            event.arguments = {**event.arguments, key: arguments["period"]}
        elif method == "event.close":
            self._close(self.open.pop(arguments["name"]))

    def in_use(self) -> list[Opened]:
        """Those that have been enabled, with their leaders, in the order of opening."""
        return [
            each
            for each in self.open.values()
            if (each.leads or (each.leader or each).was_enabled)
            and (each.was_enabled or each.leader in self._groups_enabled)
        ]

    def dormant(self) -> list[Opened]:
        """The leaders that would count, and have never been enabled."""
        waiting = (each for each in self.open.values() if each.leads and not each.was_enabled)
        return [each for each in waiting if each.counts or each.members]

    def _enable(self, event: Opened) -> None:
        event.was_enabled = event.is_on = True
        if event.leads:
            self._enabled_leaders.add(event)
            self.has_counted = True

    def _disable(self, event: Opened) -> None:
        event.is_on = False
        self._enabled_leaders.discard(event)

    def _close(self, event: Opened) -> None:
        self._disable(event)
        event.is_closed = True
        self._groups_enabled.discard(event)
        if event.leader is not None:
            event.leader.members.discard(event)
        for member in event.members:
            if member.is_on:
                member.was_enabled = True
                self._enabled_leaders.add(member)

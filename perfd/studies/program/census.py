"""The events that a program has open."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

_DISABLES_IN_SET_UP_MAX = 2


class Opened(Struct, eq=False):
    #: Those of `event.open`.
    arguments: Mapping[str, Any]
    leader: "Opened | None"
    was_enabled: bool = False
    #: The method that last read it.
    read_by: str | None = None
    times_disabled: int = 0
    #: Its own switch, whatever its leader's is.
    is_on: bool = False
    is_closed: bool = False
    members: "set[Opened]" = set()

    @property
    def leads(self) -> bool:
        """When a leader closes, each of its members goes on by itself."""
        return self.leader is None or self.leader.is_closed


class Census:
    def __init__(self) -> None:
        self.open: dict[str, Opened] = {}
        self._enabled_leaders: set[Opened] = set()
        self._groups_enabled: set[Opened] = set()
        self.has_counted = self._reads_registers = False
        #: Whether it has switched one event off more often than setting up could need.
        self.toggles = False

    @property
    def is_counting(self) -> bool:
        return bool(self._enabled_leaders) or self._reads_registers

    def note(self, method: str, arguments: Mapping[str, Any]) -> None:
        """A call that succeeded, other than an event's read."""
        if method == "cpu.read_msr":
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

    def _enable(self, event: Opened) -> None:
        event.was_enabled = event.is_on = True
        if event.leads:
            self._enabled_leaders.add(event)
            self.has_counted = True

    def _disable(self, event: Opened) -> None:
        event.is_on = False
        if event in self._enabled_leaders or event.leader is not None:
            self._enabled_leaders.discard(event)
            event.times_disabled += 1
            self.toggles |= event.times_disabled > _DISABLES_IN_SET_UP_MAX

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

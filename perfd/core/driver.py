"""The interface between the core and a PMU driver (`struct pmu`)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from perfd.hardware.cpu import Scope

if TYPE_CHECKING:
    from perfd.core.context import CpuContext
    from perfd.core.event import Event

#: `task_ctx_nr`. A PMU with `none` has no per-task events.
ContextKind = Literal["hardware", "software", "none"]


class Pmu(ABC):
    name: str
    context: ContextKind = "hardware"
    #: How many events fit on one CPU at once; None for no limit.
    counters: int | None = None
    scope: Scope | None = None
    #: Capabilities that each of its events gets, from `perfd.core.event`.
    event_caps = 0
    #: Its position among the machine's PMUs, set when it is registered.
    type = 0

    @abstractmethod
    def event_names(self) -> Collection[str]: ...

    @abstractmethod
    def lookup(self, name: str) -> int:
        """The config of a named event."""

    @abstractmethod
    def event_init(self, event: Event) -> None:
        """Raise `Refusal` for an event that this PMU could never count."""

    @abstractmethod
    def add(self, event: Event, cpu: CpuContext) -> bool:
        """Put the event on a counter and start it; False if there is no room."""

    @abstractmethod
    def remove(self, event: Event, cpu: CpuContext) -> None:
        """Stop the event, fold its count in, and free its counter (`del`)."""

    @abstractmethod
    def read(self, event: Event, cpu: CpuContext) -> None:
        """Fold into `event.count` what it has counted on `cpu`, where it is active."""

"""The shapes of replies and of nested arguments.

Generated from perfd/api by `make proto`. Do not edit.
"""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict


class Called(TypedDict):
    xcalls: list[int]


class Counts(TypedDict):
    xcalls: int
    ipis: int
    wakeups: int
    avoided: int
    locks: int


class CpuInfo(TypedDict):
    cpu: int
    package: int
    core: int
    online: bool
    busy: bool


class Created(TypedDict):
    cpus: int


class Done(TypedDict):
    pass


class Entry(TypedDict):
    cpu: int
    cause: str
    figures: Figures


class EventInfo(TypedDict):
    state: Literal["active", "error", "exit", "inactive", "off"]
    oncpu: int | None
    xcalls: list[int]


class Figures(TypedDict):
    xcalls: int
    ipis: int
    wakeups: int
    avoided: int
    locks: int
    timers: int


class GroupReading(TypedDict):
    values: list[int]
    enabled: int
    running: int
    xcalls: list[int]


class LedgerView(TypedDict):
    entries: list[Entry]
    total: Figures
    now: int


class MachineInfo(TypedDict):
    cpus: list[CpuInfo]
    pmus: list[PmuInfo]
    events: int
    tasks: int
    now: int


class MachineNames(TypedDict):
    machines: list[str]


class Opened(TypedDict):
    name: str
    xcalls: list[int]


class Paused(TypedDict):
    value: int
    xcalls: list[int]


class PmuDescription(TypedDict):
    name: str
    events: dict[str, int]
    context: NotRequired[Literal["hardware", "none", "software"]]
    counters: NotRequired[int | None]
    read: NotRequired[Literal["any", "cpu", "package"]]
    scope: NotRequired[Literal["core", "die", "package", "system"] | None]


class PmuInfo(TypedDict):
    name: str
    context: Literal["hardware", "none", "software"]
    counters: int | None
    reach: str
    events: list[str]


class Reading(TypedDict):
    value: int
    enabled: int
    running: int
    xcalls: list[int]


class Stats(TypedDict):
    cpus: list[Counts]
    total: Counts


class Time(TypedDict):
    now: int

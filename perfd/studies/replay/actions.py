"""What a program did, with its pids and descriptors resolved. Tasks are numbered as they appear."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from perfd.studies.replay.arguments import Attr


class Caller(NamedTuple):
    cpu: int
    #: The log ties the thread to this CPU alone.
    pinned: bool


class Tick(NamedTuple):
    time_ns: int


class Run(NamedTuple):
    """The task is on this CPU. How it got there is not a cost of the program's."""

    task: int
    cpu: int


class Move(NamedTuple):
    """The program moves a running task."""

    task: int
    cpu: int


class Fork(NamedTuple):
    parent: int
    child: int


class Exit(NamedTuple):
    task: int


class Open(NamedTuple):
    event: str
    attr: Attr
    cpu: int | None
    task: int | None
    leader: str | None
    caller: Caller


class Use(NamedTuple):
    event: str
    #: As the event was opened.
    cpu: int | None
    method: str
    arguments: Mapping[str, object]
    caller: Caller


Action = Tick | Run | Move | Fork | Exit | Open | Use
Sink = Callable[[Action], None]

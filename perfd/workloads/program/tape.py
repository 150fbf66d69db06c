"""A program's calls, kept on disk, so that one run can be judged in any number of settings."""

import marshal
import tempfile
import weakref
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from perfd.api.client import LocalClient
from perfd.cost.history import PAUSE_NS
from perfd.notes import Note
from perfd_client import Client, PerfdError

#: Its time, its method and arguments, and whether the machine refused it.
Call = tuple[int, str, dict[str, Any], bool]
READS = frozenset({"event.read", "event.read_group", "event.read_local"})
_ONLY_LOOKS = frozenset({"machine.info", "machine.sysfs", "event.info"})
_NO_READING = {"value": 0, "values": [], "enabled": 0, "running": 0}
_BLOCK = 4096
#: A daemon does not say how long a call took, so each takes about as long as a remote read.
_ON_A_DAEMON_NS = 2000
_Item = TypeVar("_Item")


class Tape(Generic[_Item]):
    """A list of plain data that only grows, and takes no memory. It can be read many times."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._sizes: list[int] = []
        self._latest: list[Any] = []

    def append(self, item: _Item) -> None:
        self._latest.append(item)
        if len(self._latest) == _BLOCK:
            self._file.seek(0, 2)
            self._sizes.append(self._file.write(zlib.compress(marshal.dumps(self._latest), 1)))
            self._latest = []

    def __iter__(self) -> Iterator[_Item]:
        offset = 0
        for size in self._sizes:
            self._file.seek(offset)
            yield from marshal.loads(zlib.decompress(self._file.read(size)))
            offset += size
        yield from self._latest


def one_by_one(calls: Iterable[Call]) -> Iterator[Call]:
    """With a call on several events, which is what a `prctl` makes, as a call on each."""
    for call in calls:
        if "also" not in call[2]:
            yield call
            continue
        ns, method, arguments, was_refused = call
        for name in (arguments["name"], *arguments["also"]):
            yield ns, method, {"name": name, "caller": arguments["caller"]}, was_refused


@dataclass
class Run:
    """What a program did. Its front end adds the notes, and its status."""

    name: str
    calls: Tape[Call] = field(default_factory=Tape)
    end_ns: int = 0
    #: When it was told to stop, if it did not end by itself.
    stopped_ns: int | None = None
    #: How many of each perf call it made.
    counts: Counter[str] = field(default_factory=Counter)
    notes: list[Note] = field(default_factory=list)
    #: How far its clock had been kept by each heartbeat: the fields of a `Mark`.
    marks: Tape[tuple[int, ...]] = field(default_factory=Tape)
    #: As a shell gives it.
    status: int = 0


class Recorder:
    """The client that a program's calls go through."""

    def __init__(self, name: str, machine: LocalClient | Client) -> None:
        self.run, self.machine = Run(name), machine
        self.moves_clock = True
        self._called_ns, self._spent_ns = -PAUSE_NS, 0

    def call(self, method: str, /, **arguments: Any) -> dict[str, Any]:
        run = self.run
        if method == "clock.advance":
            self._pass_time(arguments["ns"])
            return {"now": run.end_ns}
        if method in _ONLY_LOOKS:
            return self.machine.call(method, **arguments)
        try:
            reply = self._call(method, arguments)
        except PerfdError:
            run.calls.append((run.end_ns, method, arguments, True))
            raise
        run.calls.append((run.end_ns, method, arguments, False))
        if not method.startswith(("task.", "cgroup.", "vcpu.")):
            run.counts[method] += 1 + len(arguments.get("also", ()))
            self._called_ns = run.end_ns
            self._spent_ns += getattr(self.machine, "elapsed_ns", _ON_A_DAEMON_NS)
        elif method == "task.visit":
            # Its wait behind the CPU's own task is a guess, which would make it look gentle.
            self._spent_ns += getattr(self.machine, "migration_ns", _ON_A_DAEMON_NS)
        return reply

    def take_spent_ns(self) -> int:
        """The modelled time of the program's calls and moves since this was last asked."""
        spent_ns, self._spent_ns = self._spent_ns, 0
        return spent_ns

    def stop(self, *, only_in_a_pause: bool) -> bool:
        """The program is about to be told to stop, unless this returns False."""
        if only_in_a_pause and self.run.end_ns - self._called_ns < PAUSE_NS:
            return False
        self.run.stopped_ns = self.run.end_ns
        return True

    def _call(self, method: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.machine.call(method, **arguments)

    def _pass_time(self, ns: int) -> None:
        assert isinstance(self.machine, LocalClient)
        self.run.end_ns = self.machine.pass_time(ns)


class LogRecorder(Recorder):
    """A log needs no values, only to know what opens. So its machine neither reads nor runs."""

    def _call(self, method: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return _NO_READING if method in READS else self.machine.call(method, **arguments)

    def _pass_time(self, ns: int) -> None:
        self.run.end_ns += ns

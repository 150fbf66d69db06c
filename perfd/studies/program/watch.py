"""The client that a program's calls go through, which notes what they do."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from time import monotonic_ns
from typing import Any

from perfd.api.client import LocalClient
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.span import OnSpan
from perfd.studies.program.census import Census
from perfd.studies.program.phases import PhaseFinder, Phases
from perfd.studies.program.presence import Presence
from perfd.studies.program.stretches import PAUSE_NS
from perfd.studies.tracing import hand_on
from perfd_client import Client, PerfdError

_READS = frozenset({"event.read", "event.read_group", "event.read_local"})
_CONTROLS = frozenset({"event.enable", "event.disable", "event.reset", "event.period"})


class Watcher:
    """A blocking client of a machine whose time passes by `clock.advance`."""

    def __init__(self, client: LocalClient | Client, cpu_count: int) -> None:
        self._client = client
        #: Each of a program's calls begins with this.
        self._pass_time: Callable[[int], int] = (
            client.pass_time
            if isinstance(client, LocalClient)
            else lambda ns: client.clock_advance(ns)["now"]
        )
        self._census = Census()
        self.open = self._census.open
        self._finder = PhaseFinder(client.stats_ledger, self._census, cpu_count)
        #: How many of each perf call the machine took.
        self.calls: Counter[str] = Counter()
        self.presence = Presence()
        self._on_span: OnSpan | None = None

    @property
    def has_counted(self) -> bool:
        return self._census.has_counted

    def trace(self, on_span: OnSpan) -> None:
        self._client.machine_subscribe(topics=["timeline"])
        self._on_span = on_span

    def call(self, method: str, /, **arguments: Any) -> dict[str, Any]:
        if method in _READS:
            self._finder.uses(arguments["name"], method)
            self._finder.reads()
            self.open[arguments["name"]].read_by = method
            reply = self._client.call(method, **arguments)
            self.calls[method] += 1
            self.presence.calls(arguments.get("caller", 0), self._finder.now)
        elif method == "clock.advance":
            self._finder.time_passes(self._finder.now + arguments["ns"])
            # Others may move a daemon's clock too.
            self._finder.now = self._pass_time(arguments["ns"])
            reply = {"now": self._finder.now}
        else:
            reply = self._change(method, arguments)
        if self._on_span is not None:
            hand_on(self._client.take_notifications(), self._on_span)
        return reply

    def stop(self, *, only_in_a_pause: bool) -> bool:
        """The program is about to be told to stop, unless this returns False."""
        if only_in_a_pause and self._finder.is_in_a_burst:
            return False
        self._finder.gets_told_to_stop()
        return True

    def finish(self) -> Phases:
        phases = self._finder.finish(self._client.stats_ledger())
        self.presence.all_leave(self._finder.now)
        if self._on_span is not None:
            hand_on(self._client.take_notifications(), self._on_span)
        return phases

    def _change(self, method: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if method in _CONTROLS:
            self._finder.uses(arguments["name"], method)
        if method in ("event.open", "event.enable"):
            self._finder.sets_up(opens=method == "event.open")
        elif method in ("event.disable", "event.close"):
            self._finder.tears_down(closes=method == "event.close")
        elif method == "cpu.read_msr":
            self._finder.reads_register()
        elif method == "task.visit":
            self._finder.moves()
            self.presence.visits(arguments["name"], arguments["cpu"], self._finder.now)
        elif method == "task.exit":
            self.presence.leaves(arguments["name"], self._finder.now)
        reply = self._client.call(method, **arguments)
        if method.startswith("event.") or method == "cpu.read_msr":
            self.calls[method] += 1
            self._census.note(method, arguments)
            self.presence.calls(arguments.get("caller", 0), self._finder.now)
        return reply


class RealTimeWatcher(Watcher):
    """For a daemon's real clock, which runs while the program is silent.

    A thread looks in, since by the next call it would be too late to see where a pause began.
    """

    def __init__(self, client: Client, cpu_count: int) -> None:
        super().__init__(client, cpu_count)
        self._offset_ns = monotonic_ns() - self._finder.now
        self._lock, self._done = threading.Lock(), threading.Event()
        self._looker = threading.Thread(target=self._look_in, daemon=True)

    def call(self, method: str, /, **arguments: Any) -> dict[str, Any]:
        with self._lock:
            self._finder.time_passes(monotonic_ns() - self._offset_ns)
            reply = super().call(method, **arguments)
        # Not before the first perf call, since the front end has still to fork.
        if self._looker.ident is None and self.calls:
            self._looker.start()
        return reply

    def stop(self, *, only_in_a_pause: bool) -> bool:
        with self._lock:
            return super().stop(only_in_a_pause=only_in_a_pause)

    def finish(self) -> Phases:
        self._done.set()
        with self._lock:
            return super().finish()

    def _look_in(self) -> None:
        # If the daemon has gone, the program's next call or `finish` says so.
        with suppress(OSError, PerfdError):
            while not self._done.wait(PAUSE_NS / SECOND / 2):
                with self._lock:
                    if not self._done.is_set():
                        self._finder.time_passes(monotonic_ns() - self._offset_ns)


def watch(client: LocalClient | Client, cpu_count: int) -> Watcher:
    if isinstance(client, Client) and client.clock_advance(0) != client.clock_advance(0):
        return RealTimeWatcher(client, cpu_count)
    return Watcher(client, cpu_count)

"""A sweep: which points the file already has, and running the rest."""

import shlex
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing

from msgspec.structs import replace

from perfd.errors import BadInput
from perfd.studies.sweep.points import Point, Row
from perfd.studies.sweep.store import Store

Runner = Callable[[Sequence[Point]], Generator[Row, None, None]]
_LABELS = ("kind", "machine", "agent", "interval", "policy")


class Sweep:
    def __init__(
        self,
        points: Iterable[Point],
        store: Store,
        *,
        prune: bool = False,
        retry: bool = False,
        names_machines: bool = True,
    ) -> None:
        """A machine's rows are never pruned just because another machine is the default."""
        self._store = store
        self._points = {point.key: point for point in points}
        stored = {row.key: row for row in store.read()}
        changed = self._rekey(stored)
        self.pruned = len(stored.keys() - self._points.keys())
        machines = dict.fromkeys(row.machine for row in stored.values() if row.machine)
        asked = {p.labels["machine"] for p in self._points.values() if "machine" in p.labels}
        if asked and machines.keys() - asked and not (prune and names_machines):
            options = shlex.join(word for name in machines for word in ("--machine", name))
            raise BadInput(
                f"{store.name} has rows from another grid: resume it with {options}, name another"
                " file with --out, or give --machine and drop the other machines' rows with --prune"
            )
        if self.pruned and not prune:
            raise BadInput(
                f"{store.name}: {self.pruned:,} of its {len(stored):,} rows are from another grid, "
                "or from files or options that have changed; "
                "name another file with --out, or drop those rows with --prune"
            )
        # Labels come from the point, since an editor may have changed a line break within one.
        self._done = {
            key: replace(row, **self._points[key].labels)
            for key, row in stored.items()
            if key in self._points and not (retry and row.failed)
        }
        self.reused = self.rows
        #: Rows that were kept, though their shipped agent has changed since.
        self.outdated = [row for key, row in self._done.items() if "agent" in changed.get(key, ())]
        #: Rows that were kept, though their machine's file is read otherwise now.
        self.reread = [
            row for key, row in self._done.items() if "description" in changed.get(key, ())
        ]

    def _rekey(self, stored: dict[str, Row]) -> dict[str, set[str]]:
        """File older releases' rows under today's keys, and say what has changed for each."""
        changed: dict[str, set[str]] = {}
        if not (strangers := stored.keys() - self._points.keys()):
            return changed
        for key, point in self._points.items():
            for old, version in point.stored_keys().items():
                if old in strangers and old in stored and key not in stored:
                    stored[key] = stored.pop(old)
                    changed[key] = point.changed_since(version)
        labelled = {
            tuple(getattr(stored[old], name) for name in _LABELS): old
            for old in sorted(strangers & stored.keys())
        }
        for key, point in self._points.items():
            old = labelled.get(tuple(map(point.labels.get, _LABELS)), "")
            if old in stored and key not in stored and point.may_have_given(stored[old]):
                stored[key] = stored.pop(old)
                changed[key] = {"description"}
        return changed

    @property
    def rows(self) -> list[Row]:
        """In grid order."""
        return [self._done[key] for key in self._points if key in self._done]

    @property
    def remaining(self) -> list[Point]:
        return [point for key, point in self._points.items() if key not in self._done]

    def run(self, runner: Runner, on_row: Callable[[], None] = lambda: None) -> None:
        # This drops a torn line, and whatever a spreadsheet did, before anything is appended.
        self._store.replace(self.rows)
        if not (remaining := self.remaining):
            return
        with closing(runner(remaining)) as rows:
            for row in rows:
                assert row.key in self._points, "a point's key changed on its way to a worker"
                self._store.append(row)
                self._done[row.key] = row
                on_row()
        self._store.replace(self.rows)

"""Users' own changes. A description only picks among those that this process has loaded."""

from collections.abc import Collection, Sequence
from functools import cache

from perfd.model.core.change import ACTIONS, Change
from perfd.model.pmus.plugin import load_entry_points

#: Those that a command has taken from files, by the path that it was given.
from_files: dict[str, Sequence[type[Change]]] = {}


@cache
def installed() -> dict[str, type[Change] | str]:
    return load_entry_points(
        "change", lambda _, change: fault_in(change), lambda name: name.replace("-", "_")
    )


def is_change(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, Change)


def fault_in(change: type[Change]) -> str | None:
    if not is_change(change):
        return "it is not a subclass of perfd.changes.Change"
    if change.route is Change.route and not change.whole_groups:
        return "it has no route()"
    if not isinstance(change.actions, Collection) or any(a not in ACTIONS for a in change.actions):
        return f"its actions must be a list of some of {', '.join(ACTIONS)}"
    return None

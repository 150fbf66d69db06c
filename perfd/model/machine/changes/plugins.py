"""Users' own changes. A description only picks among those that this process has loaded."""

from collections.abc import Collection, Sequence
from functools import cache

from perfd.errors import described
from perfd.model.core.change import ACTIONS, Change

ENTRY_POINT_GROUP = "perfd.changes"
#: Those that a command has taken from files, by the path that it was given.
from_files: dict[str, Sequence[type[Change]]] = {}


@cache
def installed() -> dict[str, type[Change] | str]:
    """Each name's change, or why it cannot be used. One that is broken harms no other."""
    # It takes as long to import as a small scenario takes to run.
    from importlib.metadata import entry_points

    found: dict[str, type[Change] | str] = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            problem = fault_in(loaded := entry.load())
        except (Exception, SystemExit) as error:
            problem = f"loading {entry.value} raised {described(error)}"
        if (name := entry.name.replace("-", "_")) in found:
            problem = "two installed packages have a change of that name"
        found[name] = problem or loaded
    return found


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

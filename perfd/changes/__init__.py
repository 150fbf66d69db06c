"""Change how calls are dispatched: subclass `Change`, and give its file to `--change`.

`check_change` is a conformance test for it, and a `History` is what `perfd explore` shows to an
invariant. docs/guides/own-change.md builds one of each.
"""

from perfd.api.history import History
from perfd.changes.conformance import check_change
from perfd.model.core.change import Call, Change, Cpu, Event, Route

__all__ = ["Call", "Change", "Cpu", "Event", "History", "Route", "check_change"]

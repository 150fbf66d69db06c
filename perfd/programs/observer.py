"""What `SystemCalls` tells a front end that has the real tasks at hand."""

from collections.abc import Mapping
from typing import Any

from perfd.programs.abi import EventAttr
from perfd.programs.process import OpenEvent, Thread


class Observer:
    """This one does nothing. Any other may change what the program reads, but no cost."""

    def opened(self, event: OpenEvent) -> None:
        pass

    def redirected(self, event: OpenEvent) -> None:
        """It has a new ring, or none."""

    def reading(self, event: OpenEvent, modelled: Mapping[str, Any]) -> Mapping[str, Any]:
        """What the program reads, given the reply to `event.read` or `event.read_group`."""
        return modelled

    def controlled(self, event: OpenEvent, request: int, argument: int) -> None:
        """As for `SystemCalls.control`."""

    def modified(self, event: OpenEvent, wanted: EventAttr) -> None:
        """A breakpoint has been moved."""

    def closing(self, event: OpenEvent) -> None:
        pass

    def cloned(self, parent: Thread, child: Thread, *, is_thread: bool) -> None:
        pass

    def moving(self, thread: Thread) -> None:
        pass

    def execing(self, thread: Thread) -> None:
        pass

    def exiting(self, thread: Thread) -> None:
        pass

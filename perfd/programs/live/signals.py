"""The signals that events send: by `O_ASYNC`, and by `sigtrap`.

A task's sample's signal comes straight from its probe, since a breakpoint's must come before the
next instruction. Any other record's comes from a pipe of ours, the event's bell. The event's own
pipe would send them at the wrong times. A probe outlives its event by a moment, so the keeper asks
before it lets such a signal through.
"""

import fcntl
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from perfd.programs.live import procfs
from perfd.programs.live.tracer import BY_SIGTRAP
from perfd.programs.process import OpenEvent


class Signals:
    def __init__(self) -> None:
        self._bells: dict[OpenEvent, tuple[int, int]] = {}
        #: The `fcntl`s that said who gets which of each event's signals, in order.
        self._settings: dict[OpenEvent, dict[int, int | bytes]] = {}
        #: The open events that send as each `si_fd`, or as `BY_SIGTRAP`.
        self.senders: defaultdict[int, set[OpenEvent]] = defaultdict(set)
        #: For each event that has `O_ASYNC`, the descriptor by which that was set.
        self.numbers: dict[OpenEvent, int] = {}

    def close(self) -> None:
        for event in list(self._bells):
            self.closing(event)

    def closing(self, event: OpenEvent) -> None:
        for fd in self._bells.pop(event, ()):
            os.close(fd)
        for events in self.senders.values():
            events.discard(event)
        self.numbers.pop(event, None)
        self._settings.pop(event, None)

    def bell(self, event: OpenEvent) -> int:
        if event not in self._bells:
            self._bells[event] = os.pipe()
        return self._bells[event][0]

    def direct(self, event: OpenEvent, command: int, argument: int | bytes) -> None:
        """Say who gets its signals, or which. Raises the `OSError` that the program is due."""
        fcntl.fcntl(self.bell(event), command, argument)
        settings = self._settings.setdefault(event, {})
        settings.pop(command, None)
        settings[command] = argument

    def send_as(self, event: OpenEvent, number: int | None) -> None:
        """Start or stop them."""
        if number is None:
            del self.numbers[event]
        else:
            self.numbers[event] = number
            self.senders[number].add(event)
        self.aim([self.bell(event)], event)

    def aim(self, fds: Sequence[int], event: OpenEvent) -> None:
        """Make descriptors of ours signal as the event does. `si_fd` is the number by which
        `O_ASYNC` was set: a child can use any, and we cannot."""
        for fd in fds:
            fcntl.fcntl(fd, fcntl.F_SETFL, 0)
            for command, argument in self._settings.get(event, {}).items():
                with suppress(OSError):  # Its owner has ended.
                    fcntl.fcntl(fd, command, argument)
        if not fds or (number := self.numbers.get(event)) is None:
            return
        if not (child := os.fork()):
            try:
                for fd in [fcntl.fcntl(each, fcntl.F_DUPFD, number + 1) for each in fds]:
                    fcntl.fcntl(os.dup2(fd, number), fcntl.F_SETFL, os.O_ASYNC)
            finally:
                os._exit(0)
        os.waitpid(child, 0)

    def ring(self, event: OpenEvent) -> None:
        if event in self.numbers:
            reader, writer = self._bells[event]
            os.read(reader, os.write(writer, b"."))

    def is_stale(self, tid: int, source: int) -> bool:
        """Whether a signal from there can only be that of an event which has closed."""
        if self.senders.get(source, True):
            return False
        with suppress(OSError):  # Unless a socket, say, has the number now.
            return source == BY_SIGTRAP or not procfs.flags(tid, source) & os.O_ASYNC
        return True

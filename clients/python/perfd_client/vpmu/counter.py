"""One guest counter (`struct kvm_pmc`): a stored value, plus what its host event has counted."""

from perfd_client.vpmu.host import HostEvent, Thread
from perfd_client.vpmu.msrs import COUNTER_RANGE, EN, EVENT_BITS, OS, USR
from perfd_client.wire import PerfdError


class Counter:
    def __init__(self, thread: Thread, bit: int, selector: int = 0) -> None:
        #: Its place in GLOBAL_CTRL and GLOBAL_STATUS, as a mask.
        self.mask = 1 << bit
        #: Its EVENTSEL. A fixed counter's control field is kept in the same form.
        self.selector = selector
        self.event: HostEvent | None = None
        self.event_name = f"{thread.name}/pmc{bit}"
        #: Its MSRs have been written since the last cleanup.
        self.in_use = False
        self.needs_reprogram = False
        self._thread = thread
        self._stored = 0

    @property
    def enabled(self) -> bool:
        """By its own control, whatever GLOBAL_CTRL says."""
        return bool(self.selector & EN)

    def select(self, selector: int) -> None:
        self.in_use = True
        self.needs_reprogram |= selector != self.selector
        self.selector = selector

    def counts(self, event_code: int, *, kernel: bool) -> bool:
        mode = OS if kernel else USR
        return self.selector & (EVENT_BITS | mode) == event_code | mode

    def read(self, caller: int) -> int:
        event = self._unpaused_event
        return (self._stored + (event.read(caller) if event else 0)) % COUNTER_RANGE

    def write(self, value: int, caller: int) -> None:
        """A running event is not reset: the stored value makes up for what it has counted.

        As in KVM, the period follows from that stored value, so it is off by the same amount.
        """
        event = self._unpaused_event
        self._stored = (value - (event.read(caller) if event else 0)) % COUNTER_RANGE
        if event:
            event.set_period(self._period, caller)

    def pause(self) -> None:
        if event := self._unpaused_event:
            self._stored = (self._stored + event.pause(self._thread.cpu)) % COUNTER_RANGE

    def stop(self, caller: int) -> None:
        """Release the event, and keep its count."""
        if self.event:
            self._stored = self.read(caller)
            self.event.release(caller)
            self.event = None

    def increment(self) -> bool:
        """Add one to a paused or stopped counter, and say whether it wrapped."""
        self._stored = (self._stored + 1) % COUNTER_RANGE
        return self._stored == 0

    def start(self) -> bool:
        """Resume the paused event if it still fits, or else make one. False if perf refuses."""
        if self.event and self.event.selector == self.selector:
            self.event.resume(self._period, self._thread.cpu)
            return True
        self.stop(self._thread.cpu)
        try:
            self.event = HostEvent(self._thread, self.event_name, self.selector, self._period)
        except PerfdError as error:
            if error.code != "EINVAL":
                raise
        return self.event is not None

    @property
    def _unpaused_event(self) -> HostEvent | None:
        return self.event if self.event and not self.event.paused else None

    @property
    def _period(self) -> int:
        """The distance to the next wrap."""
        return COUNTER_RANGE - self._stored

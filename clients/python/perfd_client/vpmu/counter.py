"""One guest counter (`struct kvm_pmc`): a stored value, plus what its host event has counted.

A mediated counter never has an event, so its stored value is all of it.
"""

from perfd_client.vpmu.host import HostEvent, Thread
from perfd_client.vpmu.msrs import COUNTER_RANGE, EN, INT, OS, RAW_EVENT_BITS, USR
from perfd_client.vpmu.steps import Steps
from perfd_client.wire import PerfdError

#: What perf says of an event that the host's PMU cannot count.
_UNCOUNTABLE = ("EINVAL", "ENXIO")


class Counter:
    def __init__(self, thread: Thread, bit: int, selector: int = 0) -> None:
        #: Its place in GLOBAL_CTRL and GLOBAL_STATUS, as a mask.
        self.mask = 1 << bit
        #: Its EVENTSEL. A fixed counter's control field is kept in the same form.
        self.selector = selector
        self.last_started = 0
        self.event: HostEvent | None = None
        self.event_name = f"{thread.name}/pmc{bit}"
        #: Its MSRs have been written since the last cleanup.
        self.in_use = False
        self.needs_reprogram = False
        #: perf has refused its event, which is tried again whenever KVM attends to the vPMU.
        self.was_refused = False
        #: Instructions that KVM ran for the guest, to add when it is next reprogrammed.
        self.emulated = 0
        #: How much of its value is the guest's own accesses and exits.
        self.overhead = 0
        self._thread = thread
        self._stored = 0

    @property
    def enabled(self) -> bool:
        """By its own control, whatever GLOBAL_CTRL says."""
        return bool(self.selector & EN)

    @property
    def period(self) -> int:
        """The distance from its stored value to the next wrap."""
        return COUNTER_RANGE - self._stored

    def select(self, selector: int) -> None:
        self.in_use = True
        self.needs_reprogram |= selector != self.selector
        self.selector = selector

    def counts_in(self, *, kernel: bool) -> bool:
        return bool(self.selector & (OS if kernel else USR))

    def describe(self) -> dict[str, object]:
        """For the machine, which counts for a mediated guest."""
        left = self.period if self.selector & INT else None
        return {"config": self.selector & RAW_EVENT_BITS, "left": left}

    def read(self, caller: int) -> Steps[int]:
        return (self._stored + (yield from self._unfolded(caller))) % COUNTER_RANGE

    def write(self, value: int, caller: int) -> Steps[None]:
        """A running event is not reset: the stored value makes up for what it has counted.

        As in KVM, the period follows from that stored value, so it is off by the same amount.
        """
        self.overhead = 0
        self._stored = (value - (yield from self._unfolded(caller))) % COUNTER_RANGE
        if self.event and not self.event.paused:
            yield from self.event.set_period(self.period, caller)

    def pause(self) -> Steps[None]:
        if event := self._event_to_ask:
            self.add((yield from event.pause(self._thread.cpu)))

    def stop(self, caller: int) -> Steps[None]:
        """Release the event, and keep its count."""
        if self.event:
            self._stored = yield from self.read(caller)
            yield from self.event.release(caller)
            self.event = None

    def add(self, count: int) -> bool:
        """Add to a counter that has no running event, and say whether it wrapped."""
        wraps, self._stored = divmod(self._stored + count, COUNTER_RANGE)
        return bool(wraps)

    def start(self) -> Steps[bool]:
        """Resume the paused event if it still fits, or else make one. False if perf refuses."""
        if self.event and self.event.selector == self.selector:
            yield from self.event.resume(self.period, self._thread.cpu)
            return True
        yield from self.stop(self._thread.cpu)
        event = HostEvent(self._thread, self.event_name, self.selector)
        try:
            yield from event.open(self.period)
        except PerfdError as error:
            # Intel's driver takes a period of 1 for a request to trace branches.
            if error.code not in _UNCOUNTABLE and (error.code, self.period) != ("EOPNOTSUPP", 1):
                raise
            return False
        self.event, self.last_started = event, self.selector
        return True

    @property
    def _event_to_ask(self) -> HostEvent | None:
        """A paused event has nothing to add. A kernel without `skip_paused` asks it even so."""
        if self.event and self.event.paused and self._thread.host.skips_paused:
            return None
        return self.event

    def _unfolded(self, caller: int) -> Steps[int]:
        """What its event has counted since it was last paused."""
        return (yield from event.read(caller)) if (event := self._event_to_ask) else 0

"""Writing to a program's ring, as `perf_event_open(2)` describes it."""

from mmap import mmap

from perfd.programs.abi import PAGE_SIZE, EventAttr
from perfd.programs.live import records
from perfd.programs.process import OpenEvent, Ring

#: Slices are copied whole. `pack_into` would let the reader see zeros first.
HEAD, TAIL = slice(1024, 1032), slice(1032, 1040)


class Buffer:
    """A ring that was first mapped read-only has no tail, and overwrites its oldest records."""

    def __init__(self, ring: Ring, *, overwrites: bool) -> None:
        self._ring, self._overwrites = ring, overwrites
        self._size = ring.pages * PAGE_SIZE
        self._watermark = min(ring.watermark, self._size) or self._size // 2
        #: Each of the program's mappings is a file of its own.
        self._copies: list[mmap] = []
        #: The bytes written in all, and the bytes and samples towards the next wakeup.
        self._written = self._unannounced = self._samples = 0
        self._lost = 0

    def add(self, memory: mmap) -> None:
        if self._written and (others := self._open_copies()):
            memory[:] = others[0][:]
        self._copies.append(memory)

    def lose(self, event: OpenEvent, count: int) -> None:
        self._lost += count
        event.lost += count

    def write(self, record: bytes, event: OpenEvent, origin: records.Origin) -> bool:
        """Returns whether that wakes its reader."""
        if not (size := self.put(record, 1, event, origin)):
            return False
        return self._wakes(event.attr, size, is_sample=records.kind_of(record) == records.SAMPLE)

    def put(self, record: bytes, times: int, event: OpenEvent, origin: records.Origin) -> int:
        """As many as fit, with no wakeup. Returns their size."""
        is_backward, copies = event.attr.write_backward, self._open_copies()
        step = -1 if is_backward else 1
        data = records.lost(self._lost, event, origin) if self._lost else b""
        unread = 0 if self._overwrites else self._unread(copies)
        room = 0 if self._ring.is_paused or not record else self._size - 1 - unread - len(data)
        if not (fit := room > 0 and min(room // len(record), times)):
            self.lose(event, times)
            return 0
        data += record * fit
        start = (-self._written - len(data) if is_backward else self._written) % self._size
        first, second = data[: self._size - start], data[self._size - start :]
        self._written, self._lost = self._written + len(data), 0
        self.lose(event, 0 if self._overwrites else times - fit)
        for memory in copies:
            memory[PAGE_SIZE + start : PAGE_SIZE + start + len(first)] = first
            memory[PAGE_SIZE : PAGE_SIZE + len(second)] = second
            memory[HEAD] = (step * self._written).to_bytes(8, "little", signed=True)
        return len(data)

    def has_unread(self) -> bool:
        return bool(copies := self._open_copies()) and self._unread(copies) > 0

    def _unread(self, copies: list[mmap]) -> int:
        """A backward ring's tail is negative."""
        tails = (abs(int.from_bytes(each[TAIL], "little", signed=True)) for each in copies)
        return max(self._written - max(tails, default=0), 0)

    def _wakes(self, attr: EventAttr, size: int, *, is_sample: bool) -> bool:
        """Count a record towards the next wakeup, and say whether that has come."""
        self._unannounced += size
        if wakes := self._unannounced > self._watermark:
            self._unannounced %= self._watermark
        if attr.wakeup_events and not attr.watermark and is_sample:
            self._samples = (self._samples + 1) % attr.wakeup_events
            wakes |= not self._samples
        return wakes

    def _open_copies(self) -> list[mmap]:
        self._copies = [each for each in self._copies if not each.closed]
        return self._copies

"""What a `poll`, a `select` or an `epoll_wait` waits for."""

import re
import select
import struct
from collections.abc import Iterable
from typing import NamedTuple

from perfd.programs.live import procfs
from perfd.programs.live.seccomp import Trap

POLLS = ("poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait", "epoll_pwait2")
_POLLFD, _REVENTS_AT = struct.Struct("iHH"), 6
_SELECTED = (select.POLLIN, select.POLLOUT, select.POLLPRI)
#: Linux refuses more descriptors than this, unless told otherwise.
_COUNT_MAX = 0xFFFFF


class Awaited(NamedTuple):
    #: Each descriptor and its events. An epoll stands for its members.
    fds: list[tuple[int, int]]
    #: The memory that is cleared if none becomes ready.
    clears: dict[int, bytes]


def awaited(call: Trap) -> Awaited:
    """Raises `OSError` if its arguments cannot be read."""
    found = Awaited([], {})
    if "epoll" in call.name:
        found.fds.append((call.integer(0), select.POLLIN))
    elif "select" in call.name:
        count = call.arguments[0] & _COUNT_MAX
        for address, events in zip(call.arguments[1:4], _SELECTED, strict=True):
            if address:
                bits = int.from_bytes(words := call.read(address, 8 * -(-count // 64)), "little")
                highest = min(count, bits.bit_length())
                found.fds.extend((fd, events) for fd in range(highest) if bits >> fd & 1)
                found.clears[address] = bytes(len(words))
    else:
        address, count = call.arguments[0], call.arguments[1] & _COUNT_MAX
        entries = _POLLFD.iter_unpack(call.read(address, count * _POLLFD.size))
        for place, (fd, events, returned) in enumerate(entries):
            if fd >= 0:
                found.fds.append((fd, events))
            if returned:
                found.clears[address + place * _POLLFD.size + _REVENTS_AT] = bytes(2)
    return found


def members(call: Trap) -> Iterable[int]:
    """The descriptors that can wake it, with an epoll's members in its place."""
    if "epoll" not in call.name:
        return (fd for fd, _ in awaited(call).fds)
    listed = procfs.read(f"{call.tid}/fdinfo/{call.integer(0)}")
    return map(int, re.findall(rb"tfd: *(\d+)", listed))

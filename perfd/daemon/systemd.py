"""systemd's two protocols: `sd_listen_fds(3)` and `sd_notify(3)`."""

import os
import socket
from itertools import chain, repeat

from structlog.typing import FilteringBoundLogger

from perfd.errors import BadInput

_FIRST_DESCRIPTOR = 3


def activated_sockets() -> list[tuple[str, socket.socket]]:
    """The sockets that were opened for this process, each with its `FileDescriptorName`."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    count = os.environ.get("LISTEN_FDS", "")
    if not count.isdecimal():
        raise BadInput(f"$LISTEN_FDS is {count!r}, which is not a number")
    names = chain(os.environ.get("LISTEN_FDNAMES", "").split(":"), repeat(""))
    descriptors = range(_FIRST_DESCRIPTOR, _FIRST_DESCRIPTOR + int(count))
    return [(name, _adopt(each)) for each, name in zip(descriptors, names, strict=False)]


def _adopt(descriptor: int) -> socket.socket:
    problem = f"cannot serve on activated descriptor {descriptor}"
    try:
        sock = socket.socket(fileno=descriptor)
    except OSError as error:
        raise BadInput(f"{problem}: {error.strerror}") from None
    if (
        sock.family not in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6)
        or sock.type != socket.SOCK_STREAM
        or not sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    ):
        raise BadInput(f"{problem}: it must be a Unix or TCP ListenStream, with Accept=no")
    if isinstance(sock.getsockname(), bytes):
        raise BadInput(f"{problem}: an abstract socket has no permissions to say who gets in")
    return sock


def notify(state: str, log: FilteringBoundLogger) -> None:
    if not (path := os.environ.get("NOTIFY_SOCKET")):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.setblocking(False)
            sock.sendto(state.encode(), "\0" + path[1:] if path.startswith("@") else path)
    except OSError as error:
        log.warning("notify_failed", state=state, reason=str(error))

"""The sockets that the daemon listens on, and who gets in."""

import errno
import fcntl
import hashlib
import hmac
import os
import re
import socket
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import IPv6Address, ip_address
from pathlib import Path

import trio
from structlog.typing import FilteringBoundLogger

from perfd.errors import BadInput
from perfd.formats.text import read_text
from perfd_client.address import Address, TcpAddress, UnixAddress, private_directory

_BACKLOG = 4096
_ACCEPT_RETRY_SECONDS = 0.1


def resolve(address: Address) -> Address:
    """Make the host numeric, so that the address which is judged is the one which is bound."""
    if isinstance(address, UnixAddress):
        return address
    try:
        *_, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        host, _ = socket.getnameinfo(where, socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "that is not a host's name"
        raise BadInput(f"cannot listen on {address}: {reason}") from None
    return TcpAddress(host, address.port)


@contextmanager
def listen(address: Address) -> Iterator[socket.socket]:
    with ExitStack() as stack:
        try:
            if isinstance(address, UnixAddress):
                sock = stack.enter_context(_bind_unix(Path(address.path)))
            else:
                sock = stack.enter_context(_bind_tcp(address))
            sock.listen(_BACKLOG)
        except OSError as error:
            raise BadInput(f"cannot listen on {address}: {error.strerror or error}") from None
        yield sock


async def accept(listener: socket.socket, log: FilteringBoundLogger) -> socket.socket:
    """The next client, non-blocking. A shortage of descriptors is waited out."""
    listener.setblocking(False)
    while True:
        await trio.lowlevel.wait_readable(listener)
        try:
            sock, _ = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            continue
        except OSError as error:
            log.warning("accept_failed", reason=error.strerror)
            await trio.sleep(_ACCEPT_RETRY_SECONDS)
            continue
        sock.setblocking(False)
        return sock


def address_of(sock: socket.socket) -> Address:
    name = sock.getsockname()
    return (
        UnixAddress(os.fsdecode(name)) if sock.family == socket.AF_UNIX else TcpAddress(*name[:2])
    )


def _bind_tcp(address: TcpAddress) -> socket.socket:
    family, *_, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
    return socket.create_server(where, family=family)


@contextmanager
def _bind_unix(path: Path) -> Iterator[socket.socket]:
    if path.parent == private_directory():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        found = path.parent.lstat()
        if found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise OSError(errno.EACCES, f"{path.parent} is not private to this user")
    with _sole_owner(path), socket.socket(socket.AF_UNIX) as sock:
        _remove_if_stale(path)
        sock.bind(str(path))
        try:
            # Nobody can connect before listen(), so there is no window.
            path.chmod(0o600)
            yield sock
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def _sole_owner(path: Path) -> Iterator[None]:
    """Without a lock, two daemons that start together could each find the socket stale."""
    lock_path = path.with_name(path.name + ".lock")
    descriptor = os.open(lock_path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    with os.fdopen(descriptor) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A daemon that was just leaving has unlinked the file that we locked.
            held = os.path.samestat(os.fstat(descriptor), lock_path.stat())
        except (BlockingIOError, FileNotFoundError):
            held = False
        if not held:
            raise OSError(errno.EADDRINUSE, "another daemon is serving there")
        try:
            yield
        finally:
            lock_path.unlink(missing_ok=True)


def _remove_if_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise OSError(errno.EEXIST, "a file that is not a socket is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "another daemon is serving there")
    path.unlink()


#: Nothing slows a client that guesses, so the length has to.
TOKEN_LENGTH_MIN = 16
TOKEN_LENGTH_MAX = 1024
_TOKEN = re.compile(rf"[!-~]{{{TOKEN_LENGTH_MIN},{TOKEN_LENGTH_MAX}}}")


def find_token(file: str | None) -> str | None:
    """From `file`, or else the systemd credential named `token`, or else `$PERFD_TOKEN`."""
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    if file is None and credentials and Path(credentials, "token").exists():
        file = str(Path(credentials, "token"))
    if file is not None:
        return _checked(read_text(file), file)
    if text := os.environ.get("PERFD_TOKEN"):
        return _checked(text, "$PERFD_TOKEN")
    return None


def _checked(text: str, source: str) -> str:
    token = text.strip()
    if not _TOKEN.fullmatch(token):
        lengths = f"{TOKEN_LENGTH_MIN} to {TOKEN_LENGTH_MAX}"
        raise BadInput.at(source, None, f"a token is {lengths} ASCII characters, with no spaces")
    return token


def is_token(shown: bytes, token: str) -> bool:
    # Digests, so that the time taken does not tell the token's length either.
    return hmac.compare_digest(
        hashlib.sha256(shown).digest(), hashlib.sha256(token.encode()).digest()
    )


def insist_on_loopback(addresses: Iterable[Address]) -> None:
    """Refuse any address off loopback, for a daemon with no token. Hosts must be numeric."""
    for address in addresses:
        if isinstance(address, TcpAddress) and not _is_loopback(address.host):
            raise BadInput(
                f"{address} is off loopback, so it needs a token: "
                "give --token-file, or set $PERFD_TOKEN"
            )


def _is_loopback(host: str) -> bool:
    ip = ip_address(host)
    return ((isinstance(ip, IPv6Address) and ip.ipv4_mapped) or ip).is_loopback

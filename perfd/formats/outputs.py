"""Writing a user's files: each whole or not at all, and never over an input or another output.

A command claims its outputs while its options are parsed. Whatever reads a file then asks
`check_input`, which also covers the files that only another file names.
"""

import errno
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import IO, Any

from perfd.errors import BadInput

_CHUNK_BYTES = 1024 * 1024
_STANDARD_DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}

#: What the running command writes: the words that name each file, by the file's identity.
_claimed: ContextVar[dict[Hashable, str]] = ContextVar("claimed")


@contextmanager
def claims() -> Iterator[None]:
    """Keep track of one command's output files, for as long as the block lasts."""
    token = _claimed.set({})
    try:
        yield
    finally:
        _claimed.reset(token)


def claim(option: str, path: str) -> None:
    """Refuse now, rather than after a long run, a file that cannot or must not be written."""
    with naming(path):
        if not os.path.basename(path):  # noqa: PTH119 - pathlib drops a final slash
            raise OSError(errno.EISDIR, "it needs a file's name")
        if (directory := _directory_of(path)) is not None:
            tempfile.TemporaryFile(dir=directory).close()
        elif (descriptor := _descriptor(path)) is not None:
            os.write(descriptor, b"")
    identity, claimed = _identity(path), _claimed.get({})
    if identity is None:
        return
    # To ask for /dev/stdout is to ask for the two to share it.
    others = claimed if _descriptor(path) is not None else _standard_outputs() | claimed
    if identity in others:
        raise BadInput(f"{option} {path} and {others[identity]} are the same file; name another")
    claimed[identity] = f"{option} {path}"


def check_input(source: str) -> None:
    """Refuse to read a file, or standard input for `-`, that the running command also writes."""
    if (claimed := _claimed.get(None)) is None:
        return
    identity = _stream_identity(sys.stdin) if source == "-" else _identity(source)
    if output := (_standard_outputs() | claimed).get(identity):
        name = "standard input" if source == "-" else f"the input {source}"
        raise BadInput(f"{output} and {name} are the same file; write to another")


@contextmanager
def naming(path: str) -> Iterator[None]:
    """The system's errors name a draft, or no file at all."""
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None


def write_whole(
    path: str, chunks: Iterable[bytes], on_draft: Callable[[int], None] = lambda _: None
) -> None:
    """`on_draft` gets the new file's descriptor just before it takes the old one's place."""
    with naming(path):
        if _directory_of(path) is None:
            _write_stream(path, chunks)
        else:
            _replace(Path(os.path.realpath(path)), chunks, on_draft)


@contextmanager
def writing_whole(path: str) -> Iterator[Callable[[bytes], None]]:
    """For what is made over a long run. It gathers in a nameless file, which no kill can leave."""
    with naming(path):
        gathered = tempfile.TemporaryFile(dir=_directory_of(path))  # noqa: SIM115

    def write(data: bytes) -> None:
        with naming(path):
            gathered.write(data)

    try:
        yield write
        with naming(path):
            gathered.seek(0)
        write_whole(path, iter(partial(gathered.read, _CHUNK_BYTES), b""))
    finally:
        # On a full disk, closing fails again.
        with suppress(OSError):
            gathered.close()


def _replace(target: Path, chunks: Iterable[bytes], on_draft: Callable[[int], None]) -> None:
    draft = target.with_name(f".perfd-draft-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                old = target.stat()
                # Only root may give a file away, and some file systems have no owners or modes.
                for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError):
                        os.fchown(file.fileno(), *owner)
                with suppress(PermissionError):
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
            on_draft(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write_stream(path: str, chunks: Iterable[bytes]) -> None:
    # Opening /dev/stdout anew would empty the file that it was redirected to.
    descriptor = _descriptor(path)
    try:
        with open(path if descriptor is None else os.dup(descriptor), "wb") as file:  # noqa: PTH123
            file.writelines(chunks)
    except BrokenPipeError:
        if descriptor != 1:
            raise


def _descriptor(path: str) -> int | None:
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", path)
    return int(match[1]) if match else _STANDARD_DESCRIPTORS.get(path)


def _directory_of(path: str) -> Path | None:
    """Where its draft goes. None for a device, pipe or descriptor, which cannot be replaced."""
    if _descriptor(path) is not None:
        return None
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(Path(path).stat().st_mode):
            return None
    return Path(os.path.realpath(path)).parent


def _identity(file: str | int) -> Hashable:
    """Equal for all of a file's names. None for what may be shared, such as /dev/null."""
    try:
        status = os.stat(file)  # noqa: PTH116 - it may be a descriptor
    except FileNotFoundError:
        target = Path(os.path.realpath(str(file)))
        return _identity(str(target.parent)), target.name
    except (OSError, ValueError):
        return None
    is_shared = stat.S_ISCHR(status.st_mode) or stat.S_ISSOCK(status.st_mode)
    return None if is_shared else (status.st_dev, status.st_ino)


def _stream_identity(stream: IO[Any]) -> Hashable:
    try:
        return _identity(stream.fileno())
    except ValueError:
        return None


def _standard_outputs() -> dict[Hashable, str]:
    streams = {"standard error": sys.stderr, "standard output": sys.stdout}
    return {key: name for name, each in streams.items() if (key := _stream_identity(each))}

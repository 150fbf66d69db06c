"""MessagePack-RPC with no I/O: bytes in, requests out."""

from collections import deque
from collections.abc import Callable, Sized
from contextlib import suppress
from typing import Any, Literal

import msgpack
import msgspec
from msgspec import Raw, Struct

from perfd.api import METHODS, Method, find_method
from perfd.errors import Refusal
from perfd.model.core.operation import Operation
from perfd.model.machine.checking import DEPTH_MAX, check

MESSAGE_BYTES_MAX = 512 * 1024
#: In all of its lists and maps. An item can take one byte to send, and a hundred to hold.
MESSAGE_ITEMS_MAX = 65_536

REQUEST, REPLY, NOTIFICATION = 0, 1, 2

#: What a decoder raises. msgspec's own errors are `ValueError`s only from its 0.21.
UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError)

#: A request's type, id, method and parameters.
open_envelope = msgspec.msgpack.Decoder(tuple[Literal[0], int, str, Raw]).decode
_decode_bytes_envelope = msgspec.msgpack.Decoder(tuple[Literal[0], int, bytes, Raw]).decode
_decode_notification = msgspec.msgpack.Decoder(tuple[Literal[2], Raw, Raw]).decode
_decode_anything = msgspec.msgpack.Decoder(Raw).decode
_encode = msgspec.msgpack.Encoder().encode


class Hangup(Exception):
    """A refusal after which the connection is closed."""

    def __init__(self, refusal: Refusal, head: bytes | bytearray) -> None:
        self.refusal = refusal
        self.request_id = _request_id(head)


def _request_id(head: bytes | bytearray) -> int | None:
    """The id in the first bytes of a message, if they begin like a request."""
    unpacker = msgpack.Unpacker(max_buffer_size=32)
    unpacker.feed(bytes(head[:32]))
    try:
        unpacker.read_array_header()
        kind, request_id = unpacker.unpack(), unpacker.unpack()
    except (ValueError, TypeError, msgpack.UnpackException):
        return None
    return request_id if kind == REQUEST and type(request_id) is int else None


# A scanner takes 40 KiB, so a connection has one only while it has a backlog.
_idle_scanners: deque[msgpack.Unpacker] = deque(maxlen=4)


def _borrow_scanner() -> msgpack.Unpacker:
    try:
        return _idle_scanners.pop()
    except IndexError:
        return msgpack.Unpacker(read_size=4096, max_buffer_size=4 * MESSAGE_BYTES_MAX)


class Framer:
    """Cuts a stream into messages without decoding them, so a claimed size allocates nothing."""

    def __init__(self) -> None:
        self._scanner: msgpack.Unpacker | None = None
        self._offset = 0
        #: Received, and not yet handed out.
        self.backlog = bytearray()

    def feed(self, data: bytes) -> None:
        if self._scanner is None:
            self._scanner = _borrow_scanner()
            self._offset = self._scanner.tell()
        self._scanner.feed(data)
        self.backlog += data

    def next_frame(self) -> bytearray | None:
        backlog, scanner = self.backlog, self._scanner
        if scanner is None or not backlog:
            return None
        try:
            scanner.skip()
        except msgpack.OutOfData:
            if len(backlog) > MESSAGE_BYTES_MAX:
                raise self._too_large() from None
            if backlog[0] & 0xF0 != 0x90 and backlog[0] not in (0xDC, 0xDD):
                raise _not_rpc(backlog) from None
            return None
        except msgpack.StackError:
            raise _too_deep(backlog) from None
        except ValueError:
            raise _not_rpc(backlog) from None
        size = scanner.tell() - self._offset
        if size > MESSAGE_BYTES_MAX:
            raise self._too_large()
        self._offset += size
        frame = backlog[:size]
        del backlog[:size]
        if not backlog:
            _idle_scanners.append(scanner)
            self._scanner = None
        return frame

    def _too_large(self) -> Hangup:
        problem = f"the message is over the limit of {MESSAGE_BYTES_MAX} bytes"
        return Hangup(Refusal("EMSGSIZE", problem), self.backlog)


def _too_deep(head: bytearray) -> Hangup:
    problem = f"the message is nested past the limit of {DEPTH_MAX} levels"
    return Hangup(Refusal("EINVAL", problem), head)


def _not_rpc(head: bytearray) -> Hangup:
    problem = "this is not MessagePack-RPC: a request is [0, id, method, [arguments]]"
    return Hangup(Refusal("EPROTO", problem), head)


def open_odd_envelope(frame: bytearray) -> tuple[int, str, Raw] | None:
    """For what `open_envelope` rejects: a method's name as bytes, or None for a notification."""
    with suppress(*UNDECODABLE):
        _, request_id, name, params = _decode_bytes_envelope(frame)
        return request_id, name.decode(errors="replace"), params
    with suppress(*UNDECODABLE):
        _decode_notification(frame)
        return None
    try:
        _decode_anything(frame)
    except RecursionError:
        raise _too_deep(frame) from None
    except UNDECODABLE:
        pass
    raise _not_rpc(frame)


# Its lanes' arguments can be anything, which must be checked before a journal gets it.
_UNTYPED = "machine.parallel"
_strict_decoders: dict[str, tuple[Method, Callable[[Raw], Any]]] = {
    name: (method, msgspec.msgpack.Decoder(tuple[method.arguments]).decode)  # type: ignore[name-defined]
    for name, method in METHODS.items()
    if name != _UNTYPED
}


def decode_call(name: str, params: Raw) -> tuple[Method, Struct]:
    if len(params) > MESSAGE_ITEMS_MAX:
        _count_items(params)
    try:
        method, decode = _strict_decoders[name]
        return method, decode(params)[0]
    except (KeyError, msgspec.DecodeError, ValueError, RecursionError):
        pass
    method = find_method(name)
    args = check(_lenient_arguments(params), method.arguments)
    if name == _UNTYPED:
        try:
            msgspec.json.encode(args)
        except TypeError:
            raise Refusal("EINVAL", "lanes: arguments must be data that JSON can hold") from None
    return method, args


def _too_many_items() -> Refusal:
    return Refusal("ENOSPC", f"the limit is {MESSAGE_ITEMS_MAX} items in a message")


def _count_items(params: Raw) -> None:
    """Refuse parameters with too many items. Each container is dropped once it is counted."""
    items = 0

    def count(container: Sized) -> None:
        nonlocal items
        items += len(container)
        if items > MESSAGE_ITEMS_MAX:
            raise _too_many_items()

    try:
        msgpack.unpackb(
            params,
            raw=True,
            strict_map_key=False,
            list_hook=count,
            object_pairs_hook=count,
            max_array_len=MESSAGE_ITEMS_MAX,
            max_map_len=MESSAGE_ITEMS_MAX,
        )
    except ValueError as error:
        if "exceeds max_" in str(error):
            raise _too_many_items() from None
        raise Refusal("EINVAL", f"params cannot be decoded: {error}") from None


def _lenient_arguments(params: Raw) -> object:
    """Stock clients spell "no arguments" as `[]`, `[{}]`, `[[]]` or `[nil]`."""
    try:
        decoded = msgspec.msgpack.decode(params)
    except RecursionError:
        raise Refusal("EINVAL", f"params is nested past the limit of {DEPTH_MAX} levels") from None
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
        raise Refusal("EINVAL", f"params cannot be decoded: {error}") from None
    match decoded:
        case [] | [[]] | [None]:
            return {}
        case [dict() as arguments]:
            return arguments
    raise Refusal("EINVAL", "params must be [{argument: value, …}], or [] for no arguments")


def encode_reply(request_id: int, result: Struct) -> bytes:
    return _encode((REPLY, request_id, None, result))


def encode_outcome(request_id: int, op: Operation) -> bytes:
    if op.refusal is not None:
        return encode_failure(request_id, op.refusal)
    return _encode((REPLY, request_id, None, op.result))


def encode_notification(topic: str, notice: object) -> bytes:
    return _encode((NOTIFICATION, topic, (notice,)))


def encode_failure(request_id: int | None, refusal: Refusal) -> bytes:
    return _encode((REPLY, request_id, str(refusal), None))

"""Arguments as they are typed on a command line."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from perfd.api import METHODS
from perfd.errors import BadInput, quoted


def arguments_from_words(method: str, words: Iterable[str]) -> dict[str, Any]:
    """Read `key=value` words. Whatever else is wrong with them is the daemon's to say."""
    known = msgspec.structs.fields(METHODS[method].arguments) if method in METHODS else ()
    types = {field.name: field.type for field in known}
    # The connection ends with the command, and would take what it made with it.
    arguments: dict[str, Any] = {"keep": True} if "keep" in types else {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise BadInput(f"{quoted(word)} is not of the form key=value")
        arguments[key] = _value(text, types.get(key, Any))
    return arguments


def _value(text: str, kind: Any) -> Any:
    """`name=5` is text, and `cpu=5` a number."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(text, kind)
    with suppress(msgspec.DecodeError, OverflowError):
        value = msgspec.json.decode(text)
        msgspec.msgpack.encode(value)
        return value
    return text

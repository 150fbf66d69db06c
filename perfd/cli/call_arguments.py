"""Arguments as they are typed on a command line."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from perfd.api import METHODS
from perfd.errors import BadInput, quoted
from perfd.model.hardware.clock import parse_duration

_INTEGER = re.compile(r"-?(0x[0-9a-f]+|0o[0-7]+|0b[01]+|[1-9][0-9]{0,999})", re.IGNORECASE)
_WITH_UNIT = re.compile(r"[0-9.]+ ?[a-zµμ]+", re.IGNORECASE)
_CLOCK_EVENT = re.compile(r"(cpu|task)-clock(:\w+)?")


def arguments_from_words(method: str, words: Iterable[str]) -> dict[str, Any]:
    """Read `key=value` words. Whatever else is wrong with them is the daemon's to say."""
    known = msgspec.structs.fields(METHODS[method].arguments) if method in METHODS else ()
    types = {field.name: field.type for field in known}
    texts = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise BadInput(f"{quoted(word)} is not of the form key=value")
        texts[key] = text
    times = {key for key in types if key == "ns" or key.endswith("_ns")}
    # Any other event's period is a count, and `1ms` would pass for a million of them.
    if _CLOCK_EVENT.fullmatch(texts.get("event", "")):
        times.add("period")
    # The connection ends with the command, and would take what it made with it.
    arguments: dict[str, Any] = {"keep": True} if "keep" in types else {}
    for key, text in texts.items():
        if key in times and _WITH_UNIT.fullmatch(text) and not _INTEGER.fullmatch(text):
            arguments[key] = parse_duration(text, option=key, least_ns=0)
        else:
            arguments[key] = _value(key, text, types.get(key, Any))
    return arguments


def _value(key: str, text: str, kind: Any) -> Any:
    """`name=5` is text, and `cpu=5` a number."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(text, kind)
    try:
        value = int(text, 0) if _INTEGER.fullmatch(text) else msgspec.json.decode(text)
        msgspec.msgpack.encode(value)
    except msgspec.DecodeError:
        return text
    except OverflowError:
        raise BadInput(f"{key}: {quoted(text)} does not fit in 64 bits") from None
    return value

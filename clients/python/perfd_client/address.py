"""Addresses: `unix:PATH` and `tcp:HOST:PORT`."""

import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple


class UnixAddress(NamedTuple):
    path: str

    def __str__(self) -> str:
        return f"unix:{self.path}"


class TcpAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return (
            f"tcp:[{self.host}]:{self.port}" if ":" in self.host else f"tcp:{self.host}:{self.port}"
        )


Address = UnixAddress | TcpAddress


def private_directory() -> Path:
    """Where the default socket lives."""
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(runtime, "perfd")
    return Path(tempfile.gettempdir(), f"perfd-{os.getuid()}")


def parse_address(text: str | None) -> Address:
    """With no text, `$PERFD_ADDRESS`, or else the socket that a plain `perfd serve` listens on."""
    if text is None:
        text = os.environ.get("PERFD_ADDRESS") or f"unix:{private_directory() / 'perfd.sock'}"
    if match := re.fullmatch(r"unix:(.+)", text):
        return UnixAddress(match[1])
    match = re.fullmatch(r"tcp:\[?([^\[\]]+?)\]?:([0-9]{1,5})", text)
    if match and int(match[2]) < 2**16:
        return TcpAddress(match[1], int(match[2]))
    raise ValueError(f"{text!r} is not an address: write unix:PATH or tcp:HOST:PORT")

"""Telling a guest's program from a trace, whatever the file is called and even in a pipe."""

import io
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from perfd.errors import BadInput
from perfd.formats.examples import find_file
from perfd.formats.guest.model import Guest
from perfd.formats.guest.program import ProgramReader
from perfd.formats.guest.trace import read_trace
from perfd.formats.guest.trace_lines import BINARY_FORMS, is_trace
from perfd.formats.machine import LoadedMachine
from perfd.formats.text import open_input, open_text, whole_text

_HEAD_BYTES = 256 * 1024


def load_guests(
    source: str, machine: LoadedMachine | None = None, advance: Callable[[int], object] = int
) -> list[Guest]:
    """`machine` replaces the file's own. `advance` is told how many bytes of a trace are read."""
    given: dict[str, Any] | None = machine and msgspec.to_builtins(machine.description)
    with io.BufferedReader(open_input(find_file(source, "guest")), _HEAD_BYTES) as file:  # type: ignore[type-var]
        head = file.peek()
        for magic, command in BINARY_FORMS.items():
            if head.startswith(magic):
                raise BadInput.at(source, None, f"it is binary; give perfd what `{command}` prints")
        if is_trace(_first_lines(head)):
            guests = [read_trace(source, file, given, advance)]
        else:
            guests = ProgramReader.parse(source, whole_text(source, file), machine=given)
    assumed = machine.assumptions if machine else []
    return [guest._replace(caveats=[*guest.caveats, *assumed]) for guest in guests]


def _first_lines(head: bytes) -> list[str]:
    """Decode a file's first lines. Whatever is wrong with it is left for its reader to say."""
    lines: list[str] = []
    with suppress(OSError, EOFError, zlib.error, UnicodeError):
        text, left = open_text(io.BytesIO(head), "replace"), _HEAD_BYTES
        while left and (line := text.readline(left)):
            lines.append(line)
            left -= len(line)
    return lines

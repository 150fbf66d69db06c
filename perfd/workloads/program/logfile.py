"""A log's lines, one at a time: from files or standard input, gzipped or not."""

import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO

from perfd.errors import BadInput
from perfd.formats.text import open_input, open_text
from perfd.programs.noting import Notes
from perfd.programs.strace.merging import LogFile

#: A longer line keeps its two ends, which hold the call and its result.
LINE_LENGTH_MAX = 64 * 1024
# Colours, and the byte-order marks of files that were joined.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*[mK]|\ufeff")


@contextmanager
def open_logs(
    sources: Sequence[str], advance: Callable[[int], object], *, rereadable: bool
) -> Iterator[list[LogFile]]:
    """`advance` is told how many bytes each read took. A pipe is copied if it is read twice."""

    def lines(source: str, copy: IO[bytes] | None, notes: Notes) -> Generator[str, None, None]:
        with open_input(source) if copy is None else nullcontext(copy) as file:
            if copy is not None:
                copy.seek(0)
            yield from read_lines(file, notes, advance)

    with ExitStack() as copies:
        files: dict[Path, LogFile] = {}
        for source in sources:
            if (path := Path(source).resolve()) in files:
                raise BadInput.at(source, None, "this log is given twice")
            copy = None
            if (rereadable or len(sources) > 1) and (source == "-" or not path.is_file()):
                copy = copies.enter_context(tempfile.TemporaryFile())
                with open_input(source) as file:
                    shutil.copyfileobj(file, copy)
            files[path] = LogFile(source, partial(lines, source, copy))
        yield list(files.values())


def read_lines(file: IO[bytes], notes: Notes, advance: Callable[[int], object]) -> Iterator[str]:
    try:
        readline = open_text(file, "replace", advance=advance).readline
        while line := readline(LINE_LENGTH_MAX):
            if len(line) == LINE_LENGTH_MAX:
                piece, tail = line, ""
                while not piece.endswith("\n") and (piece := readline(LINE_LENGTH_MAX)):
                    tail = (tail + piece)[-LINE_LENGTH_MAX:]
                line += tail
            if "\x1b" in line or not line.isascii():
                line = _INVISIBLE.sub("", line).replace("\xa0", " ")
            yield line
    except EOFError:
        notes.add("log_gap", "The end of the log: its gzip data is cut short. Copy it again.")
    except (gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"its gzip data is damaged: {error}") from None

"""A log's text, in blocks of whole lines: from files or standard input, gzipped or not."""

import codecs
import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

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

    def blocks(source: str, copy: IO[bytes] | None, notes: Notes) -> Generator[str, None, None]:
        with open_input(source) if copy is None else nullcontext(copy) as file:
            if copy is not None:
                copy.seek(0)
            yield from read_blocks(file, notes, advance)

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
            files[path] = LogFile(source, partial(blocks, source, copy))
        yield list(files.values())


def read_blocks(file: IO[bytes], notes: Notes, advance: Callable[[int], object]) -> Iterator[str]:
    try:
        # The stream's own `read` would lose the last block of gzip data that is cut short.
        stream: Any = open_text(file, "replace", advance=advance)
        characters = codecs.getincrementaldecoder(stream.encoding)("replace")
        decode, rest = io.IncrementalNewlineDecoder(characters, translate=True).decode, ""
        while data := stream.buffer.read1(LINE_LENGTH_MAX):
            whole, newline, rest = (rest + decode(data)).rpartition("\n")
            yield _visible(whole + newline)
            if len(rest) > 2 * LINE_LENGTH_MAX:
                rest = rest[:LINE_LENGTH_MAX] + rest[-LINE_LENGTH_MAX:]
        yield _visible(rest + decode(b"", final=True))
    except EOFError:
        notes.add("log_gap", "The end of the log: its gzip data is cut short. Copy it again.")
    except (gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"its gzip data is damaged: {error}") from None


def _visible(text: str) -> str:
    if text.isascii() and "\x1b" not in text:
        return text
    return _INVISIBLE.sub("", text).replace("\xa0", " ")

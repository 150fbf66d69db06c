"""The file of rows. It is only appended to, or replaced whole, so a kill cannot spoil it."""

import codecs
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from perfd.errors import BadInput
from perfd.studies.sweep.formats import BY_SUFFIX
from perfd.studies.sweep.row import Row


class Store:
    def __init__(self, name: str) -> None:
        self.name = name
        suffix = Path(name).suffix.lower()
        if suffix not in BY_SUFFIX:
            raise BadInput.at(name, None, "the name must end in .csv or .jsonl")
        self._format = BY_SUFFIX[suffix]
        self._path = Path(name).resolve()

    def read(self) -> list[Row]:
        data = self._path.read_bytes() if self._path.exists() else b""
        try:
            # Incrementally, since a kill can cut the last character in two.
            text = codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
        except UnicodeDecodeError:
            raise BadInput.at(self.name, None, "this is not UTF-8; save it as UTF-8") from None
        return list(self._format.rows(self.name, text)) if text.strip() else []

    def append(self, row: Row) -> None:
        with self._path.open("ab") as file:
            file.write(self._format.line(row).encode())

    def replace(self, rows: Iterable[Row]) -> None:
        draft = self._path.with_name(f".perfd-sweep-{os.getpid()}")
        try:
            with draft.open("wb") as file:
                file.write((self._format.header + "".join(map(self._format.line, rows))).encode())
                file.flush()
                os.fsync(file.fileno())
            if self._path.exists():
                shutil.copymode(self._path, draft)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)

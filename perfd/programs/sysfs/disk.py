"""A temporary folder that holds those of the machine's files that a program has asked for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from perfd.programs.sysfs.tree import DriverFile, Folder, Link, ListedOverlay, Node
from perfd_client.tether import tether


class Disk:
    def __init__(self, root: str) -> None:
        self.root = root
        self._made = {""}
        self._listed: set[str] = set()

    def place(self, path: str, node: Node) -> str:
        """Where the file at this path of the machine's really is. A folder may still be empty."""
        if path not in self._made:
            self.place(path.rpartition("/")[0], Folder())
            real = Path(self.root + path)
            if isinstance(node, Folder):
                real.mkdir()
            elif isinstance(node, Link):
                real.symlink_to(node.target)
            elif isinstance(node, DriverFile):
                real.touch(0o644)
                if not node.row.word_bytes:
                    real.write_text(f"{node.text or node.row.text}\n")
            else:
                with os.fdopen(os.open(real, os.O_WRONLY | os.O_CREAT, 0o444), "wb", 0) as file:
                    file.write(f"{node}\n".encode())
            self._made.add(path)
        return self.root + path

    def fill(self, path: str, folder: Folder) -> None:
        """Make a folder's entries, so that the host's kernel can list it."""
        if path in self._listed:
            return
        if isinstance(folder, ListedOverlay):
            for entry in Path(path).glob("*"):
                if entry.name not in folder:
                    self.place(str(entry), Folder() if entry.is_dir() else "")
        for name in folder:
            # A description may name a PMU `..`.
            if name == Path(name).name != ".." and (node := folder.entry(name)) is not None:
                self.place(f"{path}/{name}", node)
        self._listed.add(path)


@contextmanager
def temporary_disk() -> Iterator[Disk]:
    """Its folder is removed even if this process is killed."""
    with TemporaryDirectory(prefix="perfd-") as folder, tether(folder):
        yield Disk(os.path.realpath(folder))

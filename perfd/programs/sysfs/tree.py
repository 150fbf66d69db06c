"""Files that lie over the host's, and how a path is followed through both.

A machine of 256 CPUs has some 20,000 files, of which a program reads a few. So a folder may be a
function that is called when a path first enters it, and nothing is written to disk until a program
needs a descriptor for it.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from perfd.model.hardware.files import FILES, File

_LINKS_MAX = 40


class Link(NamedTuple):
    target: str


class DriverFile(NamedTuple):
    """One of `FILES`, whose reads and writes go to the model."""

    name: str
    #: Any CPU of what it is about, or the PMU.
    cpu: int = 0
    pmu: str | None = None
    #: What it holds at first, where that depends on the machine.
    text: str | None = None

    @property
    def row(self) -> File:
        return FILES[self.name]


class Folder(dict[str, "Node | Callable[[], Node] | None"]):
    """It has these entries and no others."""

    def entry(self, name: str) -> Node | None:
        if callable(node := self.get(name)):
            node = self[name] = node()
        return node


class Overlay(Folder):
    """A folder of the host's, in which these entries replace the host's. None hides one."""


class ListedOverlay(Overlay):
    """One whose list of entries differs from the host's in a way that matters."""


#: A file is its content, without the last newline.
Node: TypeAlias = str | int | Link | DriverFile | Folder


def nested(files: Mapping[str, Node]) -> Folder:
    """From paths such as `format/umask`."""
    root = Folder()
    for path, node in files.items():
        *parents, name = path.split("/")
        folder = root
        for parent in parents:
            inner = folder.setdefault(parent, Folder())
            assert isinstance(inner, Folder)
            folder = inner
        folder[name] = node
    return root


class Found(NamedTuple):
    #: Absolute, and with no link or `..` in it, unless it is the host's.
    path: str
    #: None if it is the host's.
    node: Node | None
    #: Whether the way led through our files, so that the host alone would not find it.
    diverted: bool


def error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def find(root: Overlay, path: str, *, follow: bool) -> Found:
    """Raises the `OSError` that Linux would, if the path fails among our files."""
    ahead, links, diverted = path.split("/")[::-1], 0, False
    names: list[str] = []
    nodes: list[Node | None] = [root]
    while ahead:
        name, folder = ahead.pop(), nodes[-1]
        if not isinstance(folder, Folder | None):
            raise error(errno.ENOTDIR)
        if name == "..":
            del names[-1:], nodes[max(1, len(nodes) - 1) :]
        if name in ("", ".", ".."):
            continue
        node = target = None
        if folder is not None and (name in folder or not isinstance(folder, Overlay)):
            if (node := folder.entry(name)) is None:
                raise error(errno.ENOENT)
            diverted |= not isinstance(node, Overlay)
            target = node.target if isinstance(node, Link) else None
        else:
            target = _hosts_link([*names, name], ahead)
        if target is None or not (ahead or follow):
            names.append(name)
            nodes.append(node)
        elif (links := links + 1) > _LINKS_MAX:
            raise error(errno.ELOOP)
        else:
            ahead += target.split("/")[::-1]
            if target.startswith("/"):
                del names[:], nodes[1:]
    last = None if type(nodes[-1]) is Overlay else nodes[-1]
    return Found("/" + "/".join(names), last, diverted or last is not None)


def _hosts_link(names: list[str], ahead: list[str]) -> str | None:
    """Only those that may well lead to our files. The links in /proc depend on who reads them."""
    if names[0] == "proc" or (names[0] != "sys" and ".." not in ahead):
        return None
    try:
        return os.readlink("/" + "/".join(names))  # noqa: PTH115
    except OSError:
        return None

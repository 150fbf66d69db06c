"""Machines as users name them on a command line."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from perfd.errors import BadInput, no_such
from perfd.formats.capture import describe_capture
from perfd.formats.capture.files import host_files, saved_files
from perfd.formats.describe import about_unknown_pmus, describe
from perfd.formats.documents import load_document
from perfd.formats.lscpu import survey_lscpu
from perfd.formats.migrations import migrate_machine
from perfd.formats.text import read_text
from perfd.model.machine.checking import check
from perfd.model.machine.costs import complete_profile, profiles
from perfd.model.machine.description import CorePmuDescription, Description, Kernel, Profile
from perfd.model.machine.machine import Machine
from perfd.model.machine.overview import overview_of
from perfd.model.machine.presets import PRESETS, with_preset
from perfd.notes import Note, texts

HOST = "host"
STDIN = "-"
_DESCRIPTION_KEY = re.compile(rf"^({'|'.join(Description.__struct_fields__)}):\s", re.MULTILINE)


class LoadedMachine(NamedTuple):
    description: Description
    #: What the source left open, and what was taken for it.
    notes: list[Note]

    @property
    def assumptions(self) -> list[str]:
        return texts(self.notes)


def load_machine(
    source: str | None, costs: str | None = None, kernel: Mapping[str, Any] | None = None
) -> LoadedMachine:
    """`costs` is a built-in profile's name or a file, and replaces the machine's own.

    `kernel` has the options of `with_options`.
    """
    kernel = kernel or {}
    description, notes = _load(source, with_options(Description(), kernel).kernel or Kernel())
    if "counters" in kernel:
        notes = [note for note in notes if note.about != ("counters",)]
    if costs is not None:
        description = replace(description, costs=load_profile(costs))
    return LoadedMachine(with_options(description, kernel), notes)


def with_options(description: Description, options: Mapping[str, Any]) -> Description:
    """Override a machine's `changes`, its general `counters`, and keys of its kernel."""
    kernel = dict(options)
    if changes := kernel.pop("changes", None):
        description = replace(description, changes={**(description.changes or {}), **changes})
    if counters := kernel.pop("counters", None):
        description = with_counters(description, counters)
    check(kernel, Kernel)
    return with_kernel(description, **kernel) if kernel else description


def with_kernel(description: Description, **settings: Any) -> Description:
    return replace(description, kernel=replace(description.kernel or Kernel(), **settings))


def with_counters(description: Description, general: int) -> Description:
    core_pmu = with_preset(description).core_pmu or CorePmuDescription()
    return replace(description, core_pmu=replace(core_pmu, general=general, fewest=None))


def load_profile(source: str) -> Profile:
    if source in profiles():
        return complete_profile(source)
    if not Path(source).exists():
        raise BadInput(
            f"there is no such file, and it is an {no_such('profile', source, profiles())}"
        )
    return load_document(
        source,
        read_text(source),
        "cost profile",
        lambda data: complete_profile(check(data, Profile, "key")),
    )


def relative_to(directory: Path, source: str) -> str:
    """A source that was written in a file in `directory`, as `load_machine` takes it."""
    if source in (*PRESETS, HOST, STDIN) or directory == Path():
        return source
    return str(directory / source)


def _load(source: str | None, kernel: Kernel) -> tuple[Description, list[Note]]:
    if source is None:
        return Description(), []
    if source in PRESETS:
        return Description(preset=source), []
    if source == HOST:
        return describe_capture(host_files(), kernel)
    text = _read(source)
    if not _DESCRIPTION_KEY.search(text):
        if files := saved_files(source, text):
            return describe_capture(files, kernel)
        if survey := survey_lscpu(source, text):
            return describe(survey._replace(kernel=kernel))
    description = load_document(
        source, text, "machine description, capture or lscpu output", _described
    )
    return description, about_unknown_pmus(overview_of(description)) if description.captured else []


def _described(data: object) -> Description:
    if not isinstance(data, dict):
        raise BadInput("this is neither a machine description, a capture nor lscpu output")
    description = check(migrate_machine(data), Description, "key")
    Machine(description)
    return description


def _read(source: str) -> str:
    if source == STDIN and sys.stdin.closed:
        raise BadInput("standard input has been read already; save the machine in a file")
    if source != STDIN and not Path(source).exists():
        unknown = no_such("preset", Path(source).name, [*PRESETS, HOST])
        raise BadInput.at(source, None, f"there is no such file, and it is an {unknown}")
    return read_text(source)

"""Machines as users name them on a command line."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfd.errors import BadInput, no_such
from perfd.files import read_text
from perfd.machine.checking import check, one_document
from perfd.machine.costs import complete_profile, profiles
from perfd.machine.description import Description, Profile
from perfd.machine.machine import Machine
from perfd.machine.presets import PRESETS


class LoadedMachine(NamedTuple):
    description: Description
    #: Sentences that say what the source left open, and what was taken for it.
    assumptions: list[str]


def load_machine(source: str | None, costs: str | None = None) -> LoadedMachine:
    """`costs` is a built-in profile's name or a file, and replaces the machine's own."""
    description = load_description(source)
    if costs is not None:
        description = replace(description, costs=load_profile(costs))
    return LoadedMachine(description, [])


def load_profile(source: str) -> Profile:
    if source in profiles():
        return complete_profile(source)
    if not Path(source).exists():
        raise BadInput(
            f"there is no such file, and it is an {no_such('profile', source, profiles())}"
        )
    with one_document(source, read_text(source), "cost profile") as data:
        return complete_profile(check(data, Profile, "key"))


def load_description(source: str | None) -> Description:
    if source is None:
        return Description()
    if source in PRESETS:
        return Description(preset=source)
    if source != "-" and not Path(source).exists():
        raise BadInput(f"there is no such file, and it is an {no_such('preset', source, PRESETS)}")
    with one_document(source, read_text(source), "machine description") as data:
        description = check(data, Description, "key")
        Machine(description)
    return description

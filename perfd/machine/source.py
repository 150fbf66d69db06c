"""Machines as users name them on a command line."""

from pathlib import Path

from perfd.errors import BadInput, Refusal, no_such
from perfd.files import line_of, parse_documents, read_text
from perfd.machine.checking import Invalid, check
from perfd.machine.description import Description
from perfd.machine.machine import Machine
from perfd.machine.presets import PRESETS


def load_description(source: str | None) -> Description:
    if source is None:
        return Description()
    if source in PRESETS:
        return Description(preset=source)
    if source != "-" and not Path(source).exists():
        raise BadInput(f"there is no such file, and it is an {no_such('preset', source, PRESETS)}")
    documents = parse_documents(source, read_text(source))
    if len(documents) != 1:
        raise BadInput.at(source, None, f"expected one machine description, found {len(documents)}")
    line, data = documents[0]
    try:
        description = check(data, Description, "key")
        Machine(description)
    except Refusal as refusal:
        path = refusal.path if isinstance(refusal, Invalid) else []
        raise BadInput.at(source, line_of(data, path, line), refusal.message) from None
    return description

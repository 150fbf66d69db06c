"""Machines as users name them on a command line."""

from perfd.errors import BadInput, Refusal
from perfd.files import line_of, parse_documents, read_text
from perfd.machine.build import build_system
from perfd.machine.checking import Invalid, check
from perfd.machine.description import Description


def load_description(source: str | None) -> Description:
    if source is None:
        return Description()
    documents = parse_documents(source, read_text(source))
    if len(documents) != 1:
        raise BadInput.at(source, None, f"expected one machine description, found {len(documents)}")
    line, data = documents[0]
    try:
        description = check(data, Description, "key")
        build_system(description)
    except Refusal as refusal:
        path = refusal.path if isinstance(refusal, Invalid) else []
        raise BadInput.at(source, line_of(data, path, line), refusal.message) from None
    return description

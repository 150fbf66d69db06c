"""perf's event syntax, as `perf stat -e` takes it. This knows no PMU: it only reads the text."""

import re
from typing import NamedTuple

from perfd.errors import Refusal, quoted

MODIFIERS = "ukhIGHpPSDWebR"

_NAME = re.compile(r"[\w.\-*?]+")
_GROUP_START = re.compile(r"\s*(?:[\w.\-]+\s*)?\{")
_MODIFIERS = re.compile(r"[A-Za-z]*")
_TERM = re.compile(r"""\s*([\w.\-:]+)(?:\s*=\s*(?:'([^']*)'|"([^"]*)"|([^,/\s]+)))?\s*""")
_NUMBER = re.compile(r"0[xX][0-9a-fA-F]{1,32}|[0-9]{1,32}")
_QUALIFIER = re.compile(r"[\w.\-*?]+(?:=\w+)?")

Term = tuple[str, int | str | None]


class EventSpec(NamedTuple):
    #: As written, with its group's modifiers left out.
    text: str
    #: What stands before any slash or modifiers: a PMU, an event, a raw code; or, with its
    #: colons, a tracepoint or an event as libpfm writes it.
    head: str
    #: What stands between slashes; None if there are none. A term without a value has None.
    terms: tuple[Term, ...] | None
    modifiers: str


def parse_events(text: str) -> list[list[EventSpec]]:
    """The groups in a comma-separated list. An event outside braces is a group of one."""
    return _Parser(text).groups()


def spelt(pmu: str, terms: tuple[Term, ...], modifiers: str) -> EventSpec:
    """Build the event that is written `pmu/terms/modifiers`."""

    def written(name: str, value: int | str | None) -> str:
        if isinstance(value, str):
            return f'{name}="{value}"' if "'" in value else f"{name}='{value}'"
        return name if value is None else f"{name}={value:#x}"

    text = f"{pmu}/{','.join(written(*term) for term in terms)}/{modifiers}"
    return EventSpec(text, pmu, terms, modifiers)


def _are_modifiers(word: str, head: str) -> bool:
    """Or else a tracepoint's name, or a unit mask. A short word is taken for mistyped modifiers."""
    if "_" in head and not set(head) & set(".:") and len(word) > 1 and word.isupper():
        return set(word) <= set("GHD")
    is_mistyped = word.isalpha() and len(word) < 4 and ("_" not in head or "." in head)
    return is_mistyped or set(word) <= set(MODIFIERS)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def groups(self) -> list[list[EventSpec]]:
        groups = [self._group()]
        while self._take(","):
            groups.append(self._group())
        if self._text[self._at :].strip():
            raise self._expected("a comma or the end")
        return groups

    def _group(self) -> list[EventSpec]:
        # A group may have a name, which perf stat does not print.
        if (start := _GROUP_START.match(self._text, self._at)) is None:
            return [self._event()]
        self._at = start.end()
        members = [self._event()]
        while self._take(","):
            members.append(self._event())
        if not self._take("}"):
            raise self._expected("a comma or }")
        shared = self._modifiers() if self._take(":") else ""
        # Only a leader can be pinned or exclusive.
        for_members = shared.replace("D", "").replace("e", "")
        return [
            member._replace(modifiers=member.modifiers + (for_members if position else shared))
            for position, member in enumerate(members)
        ]

    def _event(self) -> EventSpec:
        self._take("")
        start = self._at
        head = self._match(_NAME, "an event")[0]
        terms, modifiers = None, ""
        if self._take("/"):
            terms = self._terms()
            self._take(":")
            modifiers = self._modifiers()
        # libpfm's events may have several colons, with modifiers among them.
        while terms is None and (not modifiers or "_" in head) and self._take(":"):
            word = _QUALIFIER.match(self._text, self._at)
            if word is None:
                raise self._expected("modifiers")
            if _are_modifiers(word[0], head):
                modifiers += self._modifiers()
            else:
                head, self._at = f"{head}:{word[0]}", word.end()
        return EventSpec(self._text[start : self._at].strip(), head, terms, modifiers)

    def _terms(self) -> tuple[Term, ...]:
        terms: list[Term] = []
        while not self._take("/"):
            if terms and not self._take(","):
                raise self._expected("a comma or the closing /")
            name, single, double, bare = self._match(_TERM, "a term or the closing /").groups()
            value: int | str | None = next(
                (v for v in (single, double, bare) if v is not None), None
            )
            if bare is not None and name != "name" and _NUMBER.fullmatch(bare):
                value = int(bare, 16 if bare[:2].lower() == "0x" else 10)
            terms.append((name, value))
        return tuple(terms)

    def _modifiers(self) -> str:
        modifiers = self._match(_MODIFIERS, "modifiers")[0]
        for letter in modifiers:
            if letter not in MODIFIERS:
                problem = f"unknown modifier {letter!r} (choices: {', '.join(MODIFIERS)})"
                raise Refusal("EINVAL", f"{quoted(self._text)}: {problem}")
        return modifiers

    def _take(self, symbol: str) -> bool:
        while self._text[self._at : self._at + 1].isspace():
            self._at += 1
        found = self._text.startswith(symbol, self._at)
        self._at += len(symbol) * found
        return found

    def _match(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        match = pattern.match(self._text, self._at)
        if match is None:
            raise self._expected(what)
        self._at = match.end()
        return match

    def _expected(self, what: str) -> Refusal:
        return Refusal("EINVAL", f"{quoted(self._text)}: expected {what} at column {self._at + 1}")

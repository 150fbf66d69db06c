"""What a command printed with `--json`, in this release or an earlier one, in one shape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from perfd.errors import BadInput
from perfd.formats.documents import json_documents
from perfd.formats.text import read_text
from perfd.model.hardware.clock import SECOND, TIME_MAX_NS
from perfd.model.hardware.cpulist import CPUS_MAX

PROGRAM = "the program"
_Amount = Annotated[float, Meta(ge=0, le=1e30)]
_Span = Annotated[int, Meta(ge=0, le=TIME_MAX_NS)]
_PositiveSpan = Annotated[int, Meta(gt=0, le=TIME_MAX_NS)]
_Cpu = Annotated[int, Meta(ge=0, lt=CPUS_MAX)]
_READS = ("event.read", "event.read_group", "event.read_local", "cpu.read_msr")


class Cell(NamedTuple):
    cpu: int
    cause: str
    #: The ledger's figures and its estimated times.
    figures: Mapping[str, float]


@dataclass(frozen=True)
class Part:
    """One program, policy, scenario or guest."""

    #: The whole run, and its length. `compare` gives none.
    whole: list[Cell] | None = None
    span_ns: int = 0
    #: The steady state, in a second.
    steady: list[Cell] | None = None
    #: How long a program's steady state lasted.
    steady_ns: int | None = None
    #: What else may differ, by its name in words.
    facts: Mapping[str, float | str] = field(default_factory=dict)
    collects: bool = True
    #: How many counters it has, if that is known.
    counters: float | None = None
    failed_steps: int = 0
    #: The events that never got a counter.
    never_counted: frozenset[str] = frozenset()
    #: A guest could not start, so its figures mean nothing.
    is_refused: bool = False


@dataclass(frozen=True)
class Result:
    name: str
    #: The command that made it. `replay` and `exec` are both "program".
    kind: str
    parts: Mapping[str, Part]
    machine: str | None = None
    isolated: list[int] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    #: What else was on the machine, by the name of the option that says so.
    options: Mapping[str, str | None] = field(default_factory=dict)
    cpu_count: int | None = None
    lower_bound: bool = False
    #: The policy that the agent itself uses.
    own: str | None = None
    #: A program's exit status, if it was seen.
    status: int = 0
    #: Why there are no parts.
    failure: str | None = None


class _Entry(Struct):
    cpu: _Cpu
    cause: str
    figures: dict[str, _Amount]
    estimates: dict[str, _Amount] = {}
    per_second: _Amount | None = None

    def __post_init__(self) -> None:
        if "disturbances" not in self.figures:
            raise ValueError("Object missing required field `disturbances`")


class _Ledger(Struct):
    entries: list[_Entry]
    now: _Span


class _Phase(Struct):
    entries: list[_Entry]
    span_ns: _PositiveSpan


class _Note(Struct):
    reason: str
    count: _Amount


class _Machine(Struct):
    summary: str | None = None
    options: dict[str, str | None] = {}


class _Saved(Struct, kw_only=True):
    machine: _Machine = msgspec.field(default_factory=_Machine)
    isolated: list[_Cpu] = []
    caveats: list[str] = []

    def result(self, name: str) -> Result:
        raise NotImplementedError

    def _result(self, name: str, kind: str, parts: Mapping[str, Part], **more: Any) -> Result:
        summary, options = self.machine.summary, self.machine.options
        return Result(name, kind, parts, summary, self.isolated, self.caveats, options, **more)


class _Program(_Saved, kw_only=True):
    ledger: _Ledger
    calls: dict[str, _Amount]
    cpus: list[Any]
    skipped: list[_Note] = []
    not_served: list[_Note] = []
    steady: _Phase | None = None
    lower_bound: bool | None = None

    def result(self, name: str) -> Result:
        whole = _cells(self.ledger.entries)
        facts: dict[str, float | str] = {f"{call} calls": n for call, n in self.calls.items()}
        facts |= {note.reason: note.count for note in (*self.skipped, *self.not_served)}
        samples = any(cell.cause == "overflow" for cell in whole)
        part = Part(
            whole,
            self.ledger.now,
            _cells(self.steady.entries, self.steady.span_ns) if self.steady else None,
            self.steady.span_ns if self.steady else None,
            facts,
            collects=samples or any(map(self.calls.get, _READS)),
            counters=self.calls.get("event.open", 0),
        )
        if (is_low := self.lower_bound) is None:
            # Release 0.1.0 did not say so, but it listed the opens that the host had refused.
            is_low = any("perf_event_open that failed" in note.reason for note in self.skipped)
        parts = {PROGRAM: part}
        return self._result(name, "program", parts, cpu_count=len(self.cpus), lower_bound=is_low)


class _Data(Struct):
    counters: _Amount
    counted_share: _Amount
    never_counted: dict[str, list[int]] = {}


class _Policy(Struct):
    entries: list[_Entry]
    data: _Data


class _Compare(_Saved, kw_only=True):
    policies: dict[str, _Policy]
    span_ns: _PositiveSpan
    own_policy: str | None = None

    def result(self, name: str) -> Result:
        parts = {
            policy: Part(
                steady=_cells(each.entries, self.span_ns),
                facts={
                    "counters": each.data.counters,
                    "time on a counter": f"{each.data.counted_share:.1%}",
                    "never counted": ", ".join(each.data.never_counted) or "none",
                },
                collects=bool(each.data.counters and each.data.counted_share),
                counters=each.data.counters,
                never_counted=frozenset(each.data.never_counted),
            )
            for policy, each in self.policies.items()
        }
        return self._result(name, "compare", parts, own=self.own_policy)


class _Outcome(Struct):
    ledger: _Ledger | None
    failed_steps: _Span
    name: str = ""
    figures: dict[str, _Amount] = {}
    refused: str | None = None

    def part(self) -> Part:
        entries, span_ns = (self.ledger.entries, self.ledger.now) if self.ledger else ([], 0)
        cells = _cells(entries)
        own = {
            key: n for key, n in self.figures.items() if not cells or key not in cells[0].figures
        }
        facts = {"failed steps": self.failed_steps, **own}
        return Part(
            cells,
            span_ns,
            facts=facts,
            failed_steps=self.failed_steps,
            is_refused=bool(self.refused),
        )


class _Run(_Saved, kw_only=True):
    scenarios: list[_Outcome]

    def result(self, name: str) -> Result:
        return self._result(name, "run", _named((each.name, each) for each in self.scenarios))


class _Guest(Struct):
    name: str
    policies: dict[str, _Outcome]
    assumptions: list[str] = []
    machine: str = ""
    cpu_count: Annotated[int, Meta(ge=0, le=CPUS_MAX)] = 0


class _Vpmu(_Saved, kw_only=True):
    guests: list[_Guest]

    def result(self, name: str) -> Result:
        runs = ((f"{g.name}, {key}", each) for g in self.guests for key, each in g.policies.items())
        said = dict.fromkeys(each for guest in self.guests for each in guest.assumptions)
        return replace(
            self._result(name, "vpmu", _named(runs)),
            caveats=list(said),
            machine=" ".join(dict.fromkeys(guest.machine for guest in self.guests)) or None,
            cpu_count=min((guest.cpu_count for guest in self.guests), default=0) or None,
        )


_BY_KEY: dict[str, type[_Saved]] = {
    "policies": _Compare,
    "calls": _Program,
    "scenarios": _Run,
    "guests": _Vpmu,
}


def _named(outcomes: Iterable[tuple[str, _Outcome]]) -> dict[str, Part]:
    parts: dict[str, Part] = {}
    for name, outcome in outcomes:
        parts[f"{name} ({len(parts) + 1})" if name in parts else name] = outcome.part()
    return parts


def _cells(entries: Iterable[_Entry], span_ns: int = SECOND) -> list[Cell]:
    """With a span, as rates."""
    cells = []
    for entry in entries:
        scale, count = SECOND / span_ns, entry.figures["disturbances"]
        if entry.per_second is not None and count:
            scale = entry.per_second / count
        figures = {name: n * scale for name, n in (entry.figures | entry.estimates).items()}
        cells.append(Cell(entry.cpu, entry.cause, figures))
    return cells


def load_result(source: str) -> Result:
    return parse_result("standard input" if source == "-" else source, read_text(source))


def parse_result(name: str, text: str) -> Result:
    try:
        documents = [value for _, value in json_documents(name, text)]
    except RecursionError:
        raise BadInput.at(name, None, "bad JSON: it is nested too deeply") from None
    if len(documents) != 1:
        problem = f"it holds {len(documents):,} results" if documents else "it is empty"
        raise BadInput.at(name, None, f"{problem}; save one result with --json")
    keys = documents[0] if isinstance(documents[0], dict) else ()
    if (kind := next((kind for key, kind in _BY_KEY.items() if key in keys), None)) is None:
        raise BadInput.at(name, None, "this is not the --json of compare, replay or exec")
    try:
        return msgspec.convert(documents[0], kind).result(name)
    except msgspec.ValidationError as error:
        raise BadInput.at(name, None, f"this is not a result as perfd saves it: {error}") from None

"""What a command wrote with `--json`, in this release or an earlier one, as results."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from perfd.cost.diff import FAILED_STEPS, PROGRAM, READINGS, Kind, Side
from perfd.cost.result import Collected, Rates, Result, as_rates, is_own
from perfd.errors import BadInput
from perfd.formats.documents import json_documents
from perfd.formats.text import read_text
from perfd.model.hardware.clock import SECOND, TIME_MAX_NS
from perfd.model.hardware.cpulist import CPUS_MAX
from perfd.notes import CODES, Note

_Amount = Annotated[float, Meta(ge=0, le=1e30)]
_Span = Annotated[int, Meta(ge=0, le=TIME_MAX_NS)]
_Cpu = Annotated[int, Meta(ge=0, lt=CPUS_MAX)]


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
    now: _Span = field(name="span_ns")


class _Rate(Struct):
    cpu: _Cpu
    cause: str
    per_second: _Amount


def _as_rates(listed: list[_Rate]) -> Rates:
    return as_rates({(each.cpu, each.cause): each.per_second for each in listed})


class _Note(Struct):
    code: str
    effect: str
    text: str

    def note(self) -> Note:
        """A later release's code is taken at its worst."""
        unknown = "statement" if self.effect == "harmless" else "unserved"
        return Note(self.code if self.code in CODES else unknown, self.text)


class _Listed(Struct):
    reason: str
    count: _Amount


class _Collected(Struct):
    counters: _Amount | None = None
    counted_share: _Amount | None = None
    values_per_second: _Amount | None = None
    never_counted: list[str] | dict[str, Any] = []


class _Measured(Struct, kw_only=True):
    """A program or a policy. Releases up to 0.2.0 have none of these."""

    notes: list[_Note] | None = None
    rates: list[_Rate] | None = None
    collected: _Collected = field(default_factory=_Collected)

    def rates_in(self, steady: _Phase) -> Rates:
        if self.rates is not None:
            return _as_rates(self.rates)
        scale = SECOND / (steady.now or SECOND)
        return as_rates(
            {
                (each.cpu, each.cause): each.per_second or each.figures["disturbances"] * scale
                for each in steady.entries
                if is_own(each.cause)
            }
        )


class _Machine(Struct):
    summary: str | None = None
    options: dict[str, str | None] = {}


class _Answer(_Measured, kw_only=True):
    machine: _Machine = field(default_factory=_Machine)
    isolated: list[_Cpu] = []
    accept: list[str] = []
    caveats: list[str] = []
    assumptions: list[str] = []

    def notes_of(self, measured: _Measured) -> Iterator[Note]:
        if measured.notes is not None:
            yield from (each.note() for each in measured.notes)
            return
        # 0.1.0 named no machine, and had only core-only ones, which 0.2.0 called plain.
        if self.machine.summary is None or "a plain machine" in self.machine.summary:
            from perfd.cost.caveats import core_only  # It loads the whole model.

            yield core_only()
        yield from (Note("caution", each) for each in self.caveats if "plain machine" not in each)
        yield from (Note("statement", each) for each in self.assumptions)

    def side_of(self, kind: Kind, results: list[Result], **more: Any) -> Side:
        summary, options = self.machine.summary, self.machine.options
        return Side(
            kind, results, self.isolated, summary, options=options, accept=self.accept, **more
        )


class _Program(_Answer, kw_only=True):
    ledger: _Ledger
    calls: dict[str, _Amount]
    cpus: list[Any]
    skipped: list[_Listed] = []
    not_served: list[_Listed] = []
    assumed: list[_Listed] = []
    steady: _Phase | None = None
    lower_bound: bool | None = None
    pace: tuple[_Amount, _Amount] = (1, 1)
    harshest_rates: list[_Rate] | None = None
    verdict: _Collected = field(default_factory=_Collected)

    def side(self) -> Side:
        own = self.collected
        starved = tuple(dict.fromkeys([*own.never_counted, *self.verdict.never_counted]))
        facts = {f"{call} calls": n for call, n in self.calls.items()}
        result = Result(
            PROGRAM,
            [*self.notes_of(self), *(self._shown_by_keys(starved) if self.notes is None else ())],
            _as_ledger(self.ledger),
            steady=_as_ledger(self.steady) if self.steady else None,
            rates=self.rates_in(self.steady) if self.steady else {},
            collected=Collected(own.counters, own.counted_share, own.values_per_second, starved),
            facts=facts | {each.reason: each.count for each in (*self.skipped, *self.not_served)},
            pace=self.pace,
            harshest_rates=None if self.harshest_rates is None else _as_rates(self.harshest_rates),
        )
        return self.side_of("replay or exec", [result], cpu_count=len(self.cpus))

    def _shown_by_keys(self, starved: tuple[str, ...]) -> Iterator[Note]:
        """The notes of a release that had none."""
        yield from _about_starved(starved)
        yield from (Note("assumed", each.reason) for each in self.assumed)
        # 0.1.0 had no steady state, and no `lower_bound`, but listed the opens that a host refused.
        is_first = self.lower_bound is None
        failed = any("perf_event_open that failed" in each.reason for each in self.skipped)
        if self.lower_bound or (is_first and failed):
            code = "log_gap" if self.skipped else "unserved"
            yield Note(code, "It is a lower bound, so the real cost may be far higher.")
        rated = self.steady or (self.ledger if is_first else None)
        if not self.calls:
            yield Note("nothing_counted", "It made no perf call.")
        elif rated is None or rated.now < SECOND // 2:
            yield Note("too_short", "The run is too short to rate.")


class _Policy(_Measured, kw_only=True):
    entries: list[_Entry]
    data: _Collected


class _Compare(_Answer, kw_only=True):
    policies: dict[str, _Policy]
    span_ns: _Span
    interval_ns: _Span = 0
    own_policy: str | None = None
    harshest_rates: dict[str, list[_Rate] | None] = {}

    def side(self) -> Side:
        results = [self._result(*each) for each in self.policies.items()]
        return self.side_of("compare", results, own=self.own_policy)

    def _result(self, name: str, policy: _Policy) -> Result:
        steady, data = _Phase(policy.entries, self.span_ns), policy.data
        values, starved = policy.collected.values_per_second, tuple(data.never_counted)
        harshest = self.harshest_rates.get(name)
        return Result(
            name,
            [*self.notes_of(policy), *(_about_starved(starved) if policy.notes is None else ())],
            steady=_as_ledger(steady),
            rates=policy.rates_in(steady),
            collected=Collected(data.counters, data.counted_share, values, starved),
            facts={READINGS: (data.counters or 0) * SECOND / (self.interval_ns or SECOND)},
            harshest_rates=None if harshest is None else _as_rates(harshest),
        )


class _Steps(Struct):
    """A scenario, or a guest under one policy. One that ended its own machine has no ledger."""

    ledger: _Ledger | None
    failed_steps: _Span
    name: str = ""
    assumptions: list[str] = []
    figures: dict[str, _Amount] = {}
    refused: str | None = None

    def result(self, name: str, said: list[str]) -> Result:
        ledger = self.ledger or _Ledger([], 0)
        in_ledger = {key for entry in ledger.entries[:1] for key in entry.figures}
        facts = {key: n for key, n in self.figures.items() if key not in in_ledger}
        facts[FAILED_STEPS] = self.failed_steps
        notes = [Note("caution", each) for each in (*said, *self.assumptions)]
        notes += [Note("refused", f"The guest was refused: {self.refused}.")] * bool(self.refused)
        return Result(name, notes, _as_ledger(ledger), facts=facts)


class _Run(Struct):
    scenarios: list[_Steps]
    caveats: list[str] = []

    def side(self) -> Side:
        return Side("run", [each.result(each.name, self.caveats) for each in self.scenarios])


class _Guest(Struct):
    name: str
    policies: dict[str, _Steps]
    assumptions: list[str] = []
    machine: str = ""
    cpu_count: Annotated[int, Meta(ge=0, le=CPUS_MAX)] = 0


class _Vpmu(Struct):
    guests: list[_Guest]

    def side(self) -> Side:
        results = [
            each.result(f"{guest.name}, {policy}", guest.assumptions)
            for guest in self.guests
            for policy, each in guest.policies.items()
        ]
        machine = " ".join(dict.fromkeys(guest.machine for guest in self.guests)) or None
        cpu_count = min((guest.cpu_count for guest in self.guests), default=0) or None
        return Side("vpmu", results, (), machine, cpu_count)


_BY_KEY: dict[str, type[_Compare | _Program | _Run | _Vpmu]] = {
    "policies": _Compare,
    "calls": _Program,
    "scenarios": _Run,
    "guests": _Vpmu,
}


def _as_ledger(phase: _Phase | _Ledger) -> Any:
    return {"entries": msgspec.to_builtins(phase.entries), "now": phase.now}


def _about_starved(events: tuple[str, ...]) -> list[Note]:
    return [Note("no_counter", f"{', '.join(events)} never got a counter.")] if events else []


def load_side(source: str) -> Side:
    try:
        documents = [value for _, value in json_documents(source, read_text(source))]
    except RecursionError:
        raise BadInput.at(source, None, "bad JSON: it is nested too deeply") from None
    if len(documents) != 1:
        problem = f"it holds {len(documents):,} results" if documents else "it is empty"
        raise BadInput.at(source, None, f"{problem}; save one result with --json")
    if not isinstance(saved := documents[0], dict) or not saved.keys() & _BY_KEY.keys():
        raise BadInput.at(source, None, "this is not the --json of compare, replay or exec")
    try:
        return side_of(saved)
    except msgspec.ValidationError as error:
        problem = f"this is not a result as perfd saves it: {error}"
        raise BadInput.at(source, None, problem) from None


def side_of(saved: dict[str, Any]) -> Side:
    """Scenarios and guests that have just run will do too, since they are saved as they are."""
    kind = next(kind for key, kind in _BY_KEY.items() if key in saved)
    return msgspec.convert(saved, kind, from_attributes=True).side()

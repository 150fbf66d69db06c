"""An agent: what it counts, how often it reads, and how."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from perfd.api.counters import written_groups
from perfd.errors import BadInput, Refusal
from perfd.formats.documents import load_document
from perfd.formats.examples import find_file, shipped
from perfd.formats.text import read_text
from perfd.model.hardware.clock import parse_duration
from perfd.model.machine.checking import Invalid, check
from perfd.model.machine.description import INT64_MAX, Name, Natural, Strict

PolicyName = Literal[
    "remote",
    "grouped",
    "move",
    "pinned",
    "package",
    "mask",
    "scope",
    "concurrent",
    "bpf",
    "switch",
    "rdpmc",
    "msr",
]
#: A group in one call, each member by itself, or the registers themselves with no event open.
Reading = Literal["group", "each", "msr"]

_Events = Annotated[list[str], Meta(min_length=1)] | str
_Positive = Annotated[int, Meta(ge=1, le=INT64_MAX)]
#: The keys that an option of the same name overrides.
OVERRIDES = ("freq", "period", "reopen", "jitter", "seed", "ancestors", "readers")


class Sampler(Strict):
    """A part of an agent that has threads of its own. What it leaves out is the agent's."""

    events: _Events
    name: Name | None = None
    interval: str | None = None
    pinned: bool | None = None
    read: Reading | None = None
    freq: _Positive | None = None
    period: _Positive | None = None

    @property
    def event_list(self) -> list[str]:
        return [self.events] if isinstance(self.events, str) else self.events


class Agent(Strict):
    events: _Events | None = None
    version: Literal[1] = 1
    name: Name = "the agent"
    description: str = ""
    interval: str = "1s"
    #: The one that it uses today.
    policy: PolicyName = "remote"
    policy_in_vm: PolicyName | None = None
    per: Literal["cpu", "container"] = "cpu"
    pinned: bool = False
    read: Reading = "group"
    #: Go on without the events that a machine lacks.
    skip_missing: bool = False
    samplers: Annotated[list[Sampler], Meta(min_length=1, max_length=16)] | None = None
    #: With either, its events are sampled and never read.
    freq: _Positive | None = None
    period: _Positive | None = None
    reopen: str | None = None
    jitter: str | None = None
    seed: Natural = 1
    #: How many cgroups above the containers it counts on too, the root included.
    ancestors: Annotated[int, Meta(ge=0, le=32)] = 0
    readers: Literal["together", "in_turn"] = "together"

    @property
    def all_samplers(self) -> list[Sampler]:
        """Its own events are the first, and the agent's keys fill in each."""
        own = [] if self.events is None else [Sampler(self.events)]
        return [self._filled_in(each) for each in (*own, *(self.samplers or ()))]

    def _filled_in(self, sampler: Sampler) -> Sampler:
        sampling = sampler if sampler.freq or sampler.period else self
        return replace(
            sampler,
            interval=sampler.interval or self.interval,
            pinned=self.pinned if sampler.pinned is None else sampler.pinned,
            read=sampler.read or self.read,
            freq=sampling.freq,
            period=sampling.period,
        )

    def every(self, interval: str | None) -> "Agent":
        """Return this agent with one interval for all of its samplers, if one is given."""
        if not interval:
            return self
        samplers = self.samplers and [replace(each, interval=None) for each in self.samplers]
        return replace(self, interval=interval, samplers=samplers)


def load_agent(source: str) -> Agent:
    path = find_file(source, "agent")
    return load_document(path, read_text(path), "agent", _checked)


def _checked(data: object) -> Agent:
    agent = check(data, Agent, "key")
    if agent.events is None and agent.samplers is None:
        raise Invalid(["events"], "missing; an agent needs events, or samplers that have them")
    _check_part(agent, [])
    for index, sampler in enumerate(agent.samplers or ()):
        _check_part(sampler, ["samplers", index])
    return agent


def _check_part(part: Agent | Sampler, path: list[str | int]) -> None:
    for key in ("interval", "reopen", "jitter"):
        try:
            if (duration := getattr(part, key, None)) is not None:
                parse_duration(duration)
        except BadInput as error:
            raise Invalid([*path, key], str(error)) from None
    if part.freq and part.period:
        raise Invalid([*path, "period"], "give either freq or period")
    for text in () if part.events is None else Sampler(part.events).event_list:
        try:
            written_groups(text)
        except Refusal as refusal:
            raise Invalid([*path, "events"], refusal.message) from None


def choose_agent(
    source: str | None,
    events: Sequence[str],
    interval: str | None,
    options: Mapping[str, Any] | None = None,
) -> Agent:
    """An agent from a file or from events alone, with what the command line overrides."""
    if source is None and not events:
        raise BadInput(f"name an agent ({', '.join(shipped('agent'))}), a file, or events with -e")
    agent = Agent() if source is None else load_agent(source)
    if events:
        agent = replace(agent, events=list(events), samplers=None, skip_missing=False)
    given = {key: value for key in OVERRIDES if (value := (options or {}).get(key)) is not None}
    if "freq" in given and "period" in given:
        raise BadInput("give either --freq or --period")
    if "freq" in given or "period" in given:
        samplers = agent.samplers and [replace(s, freq=None, period=None) for s in agent.samplers]
        agent = replace(agent, freq=None, period=None, samplers=samplers)
    return replace(agent, **given).every(interval)

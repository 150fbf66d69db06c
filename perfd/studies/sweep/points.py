"""The kinds of point, and the row that each gives.

A point carries all its input, so a worker opens none of the user's files.
"""

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from perfd import __version__
from perfd.cost.setting import Options, options_in, setting_of
from perfd.errors import BadInput, Refusal
from perfd.formats.agent import Agent, PolicyName, Sampler
from perfd.formats.describe import ARM_GUESTS_FEWEST
from perfd.formats.machine import LoadedMachine
from perfd.formats.migrations import before_migration
from perfd.formats.scenario.model import Scenario
from perfd.model.hardware.clock import SECOND
from perfd.model.machine.description import Cost, Description, IdleStateDescription, Profile
from perfd.notes import Note, texts
from perfd.studies.explore import explore
from perfd.workloads.agent.outcome import evaluate
from perfd.workloads.agent.policies import POLICIES, DoesNotApply
from perfd.workloads.agent.question import AgentOptions, Question, pose
from perfd.workloads.agent.set_up import SetUp
from perfd.workloads.agent.timetable import check_size

FORMAT = "perfd-sweep"
FORMAT_VERSION = 1
RELEASE = f"perfd {__version__}"
#: In a row's detail, what its policy assumed follows this.
ASSUMED = "Assumed: "
KEY_DIGITS = 24
# The letter keeps a spreadsheet from taking a key for a number.
KEY_PATTERN = f"p[0-9a-f]{{{KEY_DIGITS}}}"

Status = Literal["ok", "inapplicable", "failed", "error"]


class Row(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """Every figure is an integer, which any locale's spreadsheet saves alike."""

    format: Literal["perfd-sweep"]
    version: Literal[1]
    kind: Literal["compare", "explore", "soak"]
    machine: str = ""
    agent: str = ""
    #: As given; empty for the agent's own.
    interval: str = ""
    policy: str = ""
    scenario: str = ""
    seed: int | None = None
    status: Status
    detail: str = ""
    cpus: int | None = None
    interval_ns: int | None = None
    span_ns: int | None = None
    disturbances: int | None = None
    isolated_disturbances: int | None = None
    xcalls: int | None = None
    ipis: int | None = None
    wakeups: int | None = None
    migrations: int | None = None
    thread_wakeups: int | None = None
    exits: int | None = None
    taken_ns: int | None = None
    sweep_ns: int | None = None
    skew_ns: int | None = None
    counters: int | None = None
    counted_ppm: int | None = None
    orders: int | None = None
    failing_orders: int | None = None
    release: str
    #: Last, so that a line with a whole key is a whole line.
    key: Annotated[str, Meta(pattern=f"^{KEY_PATTERN}$")]

    @property
    def failed(self) -> bool:
        return self.status in ("failed", "error")


_DETAIL_LENGTH_MAX = 2000
_COUNTS = ("disturbances", "xcalls", "ipis", "wakeups", "migrations", "thread_wakeups", "exits")
_fields = cache(msgspec.structs.fields)


#: Words for people, which change no figure.
_PROSE: dict[type, tuple[str, ...]] = {
    Agent: ("name", "description"),
    Sampler: ("name",),
    Profile: ("name",),
    Cost: ("source",),
    IdleStateDescription: ("source",),
}


def _content(value: Any, *, with_prose: bool) -> Any:
    """Without defaults, so that a new field does not change the keys of stored rows.

    msgspec's `omit_defaults` compares by identity, which does not survive a pickle.
    """
    if isinstance(value, list):
        return [_content(each, with_prose=with_prose) for each in value]
    if not isinstance(value, msgspec.Struct):
        return value
    left_out = ("former_agents", *(() if with_prose else _PROSE.get(type(value), ())))
    return {
        field.name: _content(getattr(value, field.name), with_prose=with_prose)
        for field in _fields(type(value))
        if field.name not in left_out and getattr(value, field.name) != field.default
    }


def _unmigrated(content: dict[str, Any]) -> dict[str, Any]:
    if scenario := content.get("scenario"):
        return content | {"scenario": scenario._replace(machine=before_migration(scenario.machine))}
    machine = content.get("description")
    return content | {"description": before_migration(machine)} if machine else content


def _hash(content: dict[str, Any]) -> str:
    return "p" + hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:KEY_DIGITS]


class Point(msgspec.Struct):
    #: The columns that name it.
    labels: dict[str, Any]

    @property
    def key(self) -> str:
        return _hash(_content(self, with_prose=False))

    def stored_keys(self) -> dict[str, "Point"]:
        """Each key that some release gave it, and what its input was then.

        Up to 0.2.0, a key covered prose too, and a machine could have `as_posted`.
        """
        return {
            _hash(content): version
            for version in self.versions()
            for now in (_content(version, with_prose=each) for each in (False, True))
            for content in (now, _unmigrated(now))
        }

    def changed_since(self, version: "Point") -> set[str]:
        """The fields that differ in more than prose."""
        now, then = (_content(each, with_prose=False) for each in (self, version))
        return {name for name in now if now[name] != then.get(name)}

    def versions(self) -> Sequence["Point"]:
        return [self]

    def may_have_given(self, row: Row) -> bool:
        """Whether a row with its labels may be its own, under a key that cannot be rebuilt."""
        return False

    def row(self, status: Status, detail: str = "", **figures: Any) -> Row:
        detail = " ".join(detail.split())[:_DETAIL_LENGTH_MAX]
        cells = {"format": FORMAT, "version": FORMAT_VERSION, **self.labels, **figures}
        return Row(status=status, detail=detail, release=RELEASE, key=self.key, **cells)

    def run(self) -> Row:
        try:
            return self.measure()
        except (BadInput, Refusal) as error:
            return self.row("error", str(error))
        except Exception as error:
            return self.row("error", f"{type(error).__name__}: {error}")

    def measure(self) -> Row:
        raise NotImplementedError


class ComparePoint(Point):
    description: Description
    agent: Agent
    policy: PolicyName
    #: Those of compare's options that were given, and have no field here.
    options: dict[str, Any]
    busy: str | None = None
    guest: str | None = None
    idle: str | None = None
    full: bool = False
    #: A shipped agent, as earlier releases had it.
    former_agents: tuple[Agent, ...] = ()

    def versions(self) -> Sequence[Point]:
        machines = [self.description]
        if (pmu := self.description.core_pmu) and (pmu.fewest or pmu.extra_registers is False):
            # Up to 0.2.0, lscpu's output and captures gave no `core_pmu`.
            machines.append(replace(self.description, core_pmu=None))
        if (kernel := self.description.kernel) and kernel.isolcpus:
            # Nor did they give `isolcpus`, which changes no agent's cost.
            kernel = replace(kernel, isolcpus=None)
            machines += [replace(machine, kernel=kernel) for machine in machines]
        return [
            replace(self, description=machine, agent=agent)
            for machine in machines
            for agent in (self.agent, *self.former_agents)
        ]

    def may_have_given(self, row: Row) -> bool:
        """Only where the row's release read such a machine's file otherwise, and all that the row
        records of its input agrees."""
        machine = self.description
        is_arm_guest = machine.core_pmu and machine.core_pmu.fewest == ARM_GUESTS_FEWEST
        read_otherwise = {
            "perfd 0.1.0": True,
            "perfd 0.2.0": is_arm_guest or (machine.kernel and machine.kernel.nohz_full),
        }
        if row.release == RELEASE or not (machine.cpus and read_otherwise.get(row.release)):
            return False
        try:
            question = self.question()
        except (BadInput, Refusal):
            return False
        asked = len(question.setting.online), question.interval_ns, question.span_ns
        return asked == (row.cpus, row.interval_ns, row.span_ns)

    def question(self, notes: Sequence[Note] = ()) -> Question:
        given = self.options | {"busy": self.busy, "guest": self.guest, "idle": self.idle}
        machine = LoadedMachine(self.description, list(notes))
        setting = setting_of(self.labels["machine"], machine, options_in(given, Options))
        return pose(self.agent, setting, options_in(given, AgentOptions))

    def measure(self) -> Row:
        question = self.question()
        setting = {
            "cpus": len(question.setting.online),
            "interval_ns": question.interval_ns,
            "span_ns": question.span_ns,
        }
        try:
            plan = POLICIES[self.policy].plan(question)
        except DoesNotApply as reason:
            return self.row("inapplicable", str(reason), **setting)
        check_size(question, [plan], in_full=self.full, emit=False)
        set_up = SetUp(question, plan, keep_steps=False)
        outcome = evaluate(question, self.policy, plan, set_up, in_full=self.full)
        isolated, collected = set(question.setting.isolated), outcome.result.collected
        entries = (each for each in outcome.ledger["entries"] if each["cpu"] in isolated)
        on_isolated = sum(each["figures"]["disturbances"] for each in entries)
        stand_ins = texts(note for note in question.notes if note.code == "stand_in")
        own = texts(note for note in outcome.result.notes if note not in question.notes)
        assumed = [ASSUMED + " ".join(own)] if own and not outcome.never_counted else []
        return self.row(
            "ok",
            "; ".join([*outcome.given_up(), *stand_ins, *assumed]),
            **setting,
            **{name: n for name, n in outcome.ledger["total"].items() if name in _COUNTS},
            isolated_disturbances=on_isolated if isolated else None,
            taken_ns=outcome.taken_ns,
            sweep_ns=outcome.sweep_ns,
            skew_ns=outcome.skew_ns,
            counters=collected.counters,
            counted_ppm=round((collected.counted_share or 0) * 1_000_000),
        )


class ExplorePoint(Point):
    scenario: Scenario
    bound: int
    seed: int

    def measure(self) -> Row:
        found = explore(self.scenario, self.bound, self.seed)
        figures = {"orders": found.orders, "failing_orders": found.failing}
        if found.shortest is None:
            return self.row("ok", "every order" if found.exhaustive else "a sample", **figures)
        order, problems = ",".join(found.shortest.order), "; ".join(found.shortest.problems)
        return self.row("failed", f"order {order}: {problems}", **figures)


class SoakPoint(Point):
    """Its traffic differs from run to run, so its row holds only the verdict."""

    duration_ns: int
    seed: int

    def measure(self) -> Row:
        # It brings in trio, which no other point needs.
        from perfd.studies.soak import run_soak
        from perfd_client.soak.driver import Plan

        failure = run_soak(Plan(self.seed, self.duration_ns / SECOND)).failure
        if failure is None:
            return self.row("ok", span_ns=self.duration_ns)
        evidence = f"see perfd-soak-{self.seed}-* in the worker's temporary directory"
        detail = f"{failure.check} ({evidence}): {failure.detail}"
        return self.row("failed", detail, span_ns=self.duration_ns)

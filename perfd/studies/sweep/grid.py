"""From what the user named to a list of points. Every file is read here."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from perfd.cost.caveats import about_machine
from perfd.errors import BadInput, Refusal, quoted
from perfd.formats.agent import PolicyName, choose_agent
from perfd.formats.examples import find_file, shipped
from perfd.formats.machine import load_machine
from perfd.formats.scenario.load import load_scenarios
from perfd.formats.scenario.model import unfold
from perfd.model.hardware.clock import parse_duration
from perfd.studies.sweep.points import ComparePoint, ExplorePoint, Point, SoakPoint
from perfd.workloads.agent.policies import POLICIES
from perfd.workloads.agent.question import AgentOptions

POINTS_MAX = 100_000


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        # A spreadsheet keeps 15 digits.
        match = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15}))?", part.strip())
        if match is None or not (run := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise BadInput(f"{quoted(text)} is not a list of seeds; write one like 1-20,99")
        _check_size(len(seeds) + len(run))
        seeds += run
    return seeds


def compare_points(
    machines: Sequence[str],
    agents: Sequence[str],
    intervals: Sequence[str],
    policies: Sequence[PolicyName],
    situation: Mapping[str, Any],
    tell: Callable[[str], object],
) -> list[Point]:
    """`situation` holds the options that are passed through from `perfd compare`. `tell` gets
    what was assumed about each machine."""
    events = situation["events"]
    for interval in intervals:
        parse_duration(interval, option="--interval")
    if situation["span"] is not None:
        parse_duration(situation["span"], option="--span")
    described = {
        name: load_machine(name, situation["costs"], situation.get("kernel")) for name in machines
    }
    loaded = {name: choose_agent(name, events, None, situation) for name in agents} or {
        ",".join(events): choose_agent(None, events, None, situation)
    }
    former = {
        name: [choose_agent(str(file), events, None, situation) for file in _former_files(name)]
        for name in agents
    }
    options = {
        name: situation[name]
        for name in sorted(["already", "caller", "isolated", *AgentOptions.__annotations__])
        if situation.get(name) not in (None, ())
    }
    intervals = intervals or [""]
    grid = list(product(described, loaded))
    each_pair = list(product(intervals, policies or POLICIES))
    _check_size(len(grid) * len(each_pair))
    points = [
        ComparePoint(
            {
                "kind": "compare",
                "machine": _label(machine),
                "agent": _label(name),
                "interval": interval,
                "policy": policy,
            },
            described[machine].description,
            loaded[name].every(interval),
            policy,
            options,
            **{option: situation[option] for option in ("busy", "guest", "idle", "full")},
            former_agents=tuple(agent.every(interval) for agent in former.get(name, ())),
        )
        for (machine, name), (interval, policy) in product(grid, each_pair)
    ]
    said = []
    for (machine, _), point in zip(grid, points[:: len(each_pair)], strict=True):
        notes = about_machine(described[machine])
        # If it cannot be posed, its rows will say why.
        with suppress(BadInput, Refusal):
            posed = point.question(described[machine].notes)
            notes = [*(note for note in posed.notes if note.is_caveat), *notes]
        said += [f"{machine}: {note.text}" for note in notes]
    for sentence in dict.fromkeys(said):
        tell(sentence)
    return list(points)


def _former_files(agent: str) -> list[Path]:
    """A shipped agent's files as earlier releases had them, by which its stored rows are known."""
    path = Path(find_file(agent, "agent"))
    if path not in shipped("agent").values():
        return []
    return sorted(Path(__file__).with_name("former_agents").glob(f"{path.stem}-*.yaml"))


def explore_points(
    file: str, seeds: Sequence[int], bound: int, changes: Mapping[str, str] | None = None
) -> list[Point]:
    scenarios = load_scenarios(file, changes, races_first=True)
    _check_size(len(scenarios) * len(seeds))
    points: list[Point] = []
    for number, scenario in enumerate(scenarios, start=1):
        plain = scenario._replace(
            name=_label(scenario.name),
            source=_label(scenario.source),
            steps=list(unfold(scenario.steps, {})),
        )
        name = f"{plain.source} #{number}: {plain.name}"
        points += [
            ExplorePoint({"kind": "explore", "scenario": name, "seed": seed}, plain, bound, seed)
            for seed in seeds
        ]
    return points


def soak_points(seeds: Sequence[int], duration: str) -> list[Point]:
    duration_ns = parse_duration(duration, option="--duration")
    return [SoakPoint({"kind": "soak", "seed": seed}, duration_ns, seed) for seed in seeds]


def _label(name: str) -> str:
    """A file's name need not be UTF-8, but a row must be."""
    return name.encode(errors="backslashreplace").decode()


def _check_size(count: int) -> None:
    if count > POINTS_MAX:
        raise BadInput(f"{count:,} points are over the limit of {POINTS_MAX:,}")

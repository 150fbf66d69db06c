"""A running machine's CPUs, from the difference between two looks at its ledger."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from perfd.cost.causes import cause_name
from perfd.cost.ledgers import cells_of
from perfd.model.hardware.ledger import FIGURES
from perfd.report.terminal import cell_text, console, printable, table
from perfd_client import Client, PerfdError
from perfd_client.shapes import CpuInfo, LedgerView, MachineInfo

_ALWAYS_SHOWN = ("disturbances", "xcalls", "ipis", "wakeups", "avoided")
# These say least about who is disturbed, and a row has to fit 80 columns.
_NEVER_SHOWN = ("locks", "opens")
_LEVELS = "▁▂▃▄▅▆▇█"
_PIPE_HEIGHT = 40
_ROWS_MIN = 3
_GRID_LABEL_WIDTH = 7


class Sample(NamedTuple):
    seconds: float
    info: MachineInfo
    ledger: LedgerView


class Frame(NamedTuple):
    """What happened between two samples."""

    info: MachineInfo
    seconds: float
    was_reset: bool
    figures: defaultdict[int, Counter[str]]
    causes: defaultdict[int, Counter[str]]


def difference(before: Sample, after: Sample) -> Frame:
    """Totals only grow, so one that fell means a `stats.reset`, and all that is there is new."""
    old, new = cells_of(before.ledger), cells_of(after.ledger)
    was_reset = any(new[key] < count for key, count in old.items())
    frame = Frame(
        after.info,
        after.seconds - before.seconds,
        was_reset,
        defaultdict(Counter),
        defaultdict(Counter),
    )
    for (cpu, cause, figure), count in (new if was_reset else new - old).items():
        frame.figures[cpu][figure] += count
        if figure == "disturbances":
            frame.causes[cpu][cause] += count
    return frame


def watch(client: Client, use: str | None, interval_seconds: float) -> Iterator[tuple[str, Frame]]:
    """Frames of the machine `use`. With None, of whichever is in use, as machines come and go."""

    def sample(machine: str) -> Sample:
        client.machine_use(machine)
        ledger = client.stats_ledger()
        return Sample(time.monotonic(), client.machine_info(), ledger)

    while True:
        try:
            machine = use or _fullest(client)
            before = sample(machine)
            while True:
                time.sleep(interval_seconds)
                after = sample(machine)
                yield machine, difference(before, after)
                before = after
                if not (use or after.info["events"]) and _fullest(client) != machine:
                    break
        except PerfdError as error:
            has_gone = error.code in ("ENOENT", "ENODEV")
            if use or not has_gone or not client.machine_list()["machines"]:
                raise


def _fullest(client: Client) -> str:
    """Name the machine to watch: `default`, unless it has no events and another has."""
    events = {}
    for name in client.machine_list()["machines"]:
        client.machine_use(name)
        events[name] = client.machine_info()["events"]
    return max(
        events,
        key=lambda name: (bool(events[name]), name == "default", events[name]),
        default="default",
    )


def show_frames(frames: Iterator[tuple[str, Frame]]) -> None:
    out = console()
    if not out.is_terminal or out.is_dumb_terminal:
        for machine, frame in frames:
            out.print(draw(machine, frame, out.width, _PIPE_HEIGHT), "")
        return
    with Live(Text("measuring…"), console=out, auto_refresh=False) as live:
        for machine, frame in frames:
            live.update(draw(machine, frame, out.width, out.height - 1), refresh=True)


def draw(machine: str, frame: Frame, width: int, height: int) -> RenderableType:
    """A row for each CPU if they fit; if not, a grid of them all, and rows for the busiest."""
    cpus = frame.info["cpus"]
    lines = _heading(machine, frame)
    # The table's heading, rule and total.
    room = height - len(lines) - 3
    if len(cpus) > room:
        grid = _grid(frame, width, room - _ROWS_MIN)
        lines += grid
        room -= len(grid)
    busiest = sorted(cpus, key=lambda cpu: -frame.figures[cpu["cpu"]]["disturbances"])
    return Group(*lines, _table(frame, busiest[: max(room, _ROWS_MIN)], width))


def _state(cpu: CpuInfo) -> str:
    if not cpu["online"]:
        return "offline"
    return "guest" if cpu["in_guest"] else "busy" if cpu["busy"] else "idle"


def _heading(machine: str, frame: Frame) -> list[Text]:
    info = frame.info
    states = Counter(map(_state, info["cpus"]))
    by_state = ", ".join(f"{count:,} {state}" for state, count in sorted(states.items()))
    reset = "; the ledger was reset" if frame.was_reset else ""
    return [
        Text(
            f"{printable(machine)}: CPUs {by_state}; events {info['events']:,}; "
            f"tasks {info['tasks']:,}; clock {info['now'] / 1e9:,.3f} s",
            "bold",
            no_wrap=True,
        ),
        Text(f"Rates are per real second, over the last {frame.seconds:.2f} s{reset}", "dim"),
    ]


def _table(frame: Frame, cpus: list[CpuInfo], width: int) -> RenderableType:
    total: Counter[str] = Counter()
    for figures in frame.figures.values():
        total.update(figures)
    others = (name for name in FIGURES if total[name] and name not in _ALWAYS_SHOWN + _NEVER_SHOWN)
    columns = [*_ALWAYS_SHOWN, *sorted(others, key=lambda name: -total[name])]

    def rates(figures: Counter[str]) -> list[float]:
        return [figures[name] / frame.seconds for name in columns]

    def row(cpu: CpuInfo) -> list[object]:
        number, causes = cpu["cpu"], frame.causes[cpu["cpu"]]
        main_cause = cause_name(max(causes, key=causes.__getitem__, default=""))
        return [str(number), _state(cpu), *rates(frame.figures[number]), main_cause]

    # The rarest figures go if there is no room. They are still among the disturbances.
    while True:
        headings = ["cpu", "state", *columns, "mostly"]
        rows = [["all", "", *rates(total), ""], *map(row, cpus)]
        widths = [max(map(len, map(cell_text, each))) for each in zip(headings, *rows, strict=True)]
        if sum(widths) + 2 * (len(widths) - 1) <= width or len(columns) == len(_ALWAYS_SHOWN):
            break
        columns.pop()
    result = table(headings, rows)
    # A folded cell would push the last rows off the screen.
    for column in result.columns:
        column.overflow, column.no_wrap = "ellipsis", column.justify == "right"
    return result


def _grid(frame: Frame, width: int, height: int) -> list[Text]:
    """A mark for each CPU, in order of number. If they cannot fit, a mark takes several's worst."""
    cpus = frame.info["cpus"]
    # A power of two keeps packages and sibling threads in line.
    across = 1 << max(3, (width - _GRID_LABEL_WIDTH).bit_length() - 1)
    per_mark = 1
    while len(cpus) > per_mark * across * max(1, height - 1):
        per_mark *= 2
    counts = [frame.figures[cpu["cpu"]]["disturbances"] for cpu in cpus]
    most = max(counts)

    def mark(first: int) -> str:
        if count := max(counts[first : first + per_mark]):
            return _LEVELS[(count * len(_LEVELS) - 1) // most]
        return "·" if any(cpu["online"] for cpu in cpus[first : first + per_mark]) else "x"

    lines = []
    for _, group in groupby(range(0, len(cpus), per_mark), lambda cpu: cpu // (per_mark * across)):
        firsts = list(group)
        lines.append(Text(f"{firsts[0]:>{_GRID_LABEL_WIDTH - 2}}  {''.join(map(mark, firsts))}"))
    each = "each CPU" if per_mark == 1 else f"the worst of each {per_mark} CPUs"
    peak = f", █ {most / frame.seconds:,.1f} a second" if most else ""
    key = f"Disturbances of {each}: · none{peak}, x offline"
    return [Text(key, "dim", no_wrap=True), *lines]

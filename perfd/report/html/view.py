"""The sums, maps and choices behind a page, so that its template only has to place them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from perfd.model.hardware.ledger import FIGURES
from perfd.report.document import Document, Panel
from perfd.report.ledger import columns_for, disturbances, summed
from perfd_client.shapes import CpuInfo

#: page.css has a colour for each, and for 0.
SHADES = 6
_LINEAR_RATIO_MAX = 10


class Band(NamedTuple):
    shade: int
    least: int
    most: int


class Scale:
    """Bands of equal width from zero, or of equal ratio if counts differ by over tenfold."""

    def __init__(self, counts: Iterable[int]) -> None:
        positive = [count for count in counts if count]
        self.bands = [Band(0, 0, 0)]
        if not positive:
            return
        bottom, top = min(positive), max(positive)
        linear = top <= bottom * _LINEAR_RATIO_MAX
        for shade in range(1, SHADES):
            along = shade / SHADES
            edge = top * along if linear else bottom * (top / bottom) ** along
            most = int(float(f"{edge:.2g}"))
            if self.bands[-1].most < most < top:
                self.bands.append(Band(shade, self.bands[-1].most + 1, most))
        self.bands.append(Band(SHADES, self.bands[-1].most + 1, top))

    def shade(self, count: int) -> int:
        return self.bands[bisect_left(self.bands, count, key=lambda band: band.most)].shade


#: Each package's number, and its cores' CPUs. One below 0 has the CPUs whose place is unknown.
Map = list[tuple[int, list[list[CpuInfo]]]]


def _map_of(cpus: Sequence[CpuInfo]) -> Map:
    places: defaultdict[int, dict[int, list[CpuInfo]]] = defaultdict(dict)
    for cpu in cpus:
        core = cpu["cpu"] if cpu["package"] < 0 else cpu["core"]
        places[cpu["package"]].setdefault(core, []).append(cpu)
    return [
        (package, [members for _, members in sorted(places[package].items())])
        for package in sorted(places, key=lambda number: (number < 0, number))
    ]


#: Past this many panels, the rest are folded away.
PANELS_OPEN_MAX = 12
#: Past this many CPUs in all, a browser labours, so further panels get no map.
CELLS_MAX = 50_000
_NUMBERED_CPUS_MAX = 16


class Cause(NamedTuple):
    name: str
    #: With its estimates.
    figures: Counter[str]
    disturbed: list[int]


class PanelView(NamedTuple):
    panel: Panel
    by_cpu: Counter[int]
    on_isolated: int
    times_ns: Mapping[str, float]
    #: None if the page has no room for its map.
    packages: Map | None
    #: The panels that its map stands for, itself first. Empty if an earlier one has the same map.
    mapped: list[Panel]
    causes: list[Cause]


class View(NamedTuple):
    open: list[PanelView]
    folded: list[PanelView]
    scale: Scale
    isolated: set[int]
    #: The figures that the table of causes shows.
    columns: list[str]
    #: What a full bar stands for.
    disturbances_max: int
    times_ns_max: dict[str, float]
    any_offline: bool


def view_of(page: Document) -> View:
    panels = list(page.panels)
    if len(panels) > PANELS_OPEN_MAX:
        panels.sort(key=lambda each: (not each.warnings, -each.ledger["total"]["disturbances"]))
    counts = [disturbances(panel.ledger, "cpu") for panel in panels]
    scale = Scale(count for by_cpu in counts for count in by_cpu.values())
    isolated = set(page.isolated)

    views, cells = [], 0
    alike: dict[object, list[Panel]] = {}
    for number, (panel, by_cpu) in enumerate(zip(panels, counts, strict=True)):
        places = tuple((cpu["package"], cpu["core"], cpu["online"]) for cpu in panel.cpus)
        looks = (number < PANELS_OPEN_MAX, places, _look(panel, by_cpu, scale))
        mapped = alike.setdefault(looks, [])
        mapped.append(panel)
        packages: Map | None = []
        if len(mapped) > 1:
            mapped = []
        elif (cells := cells + len(panel.cpus)) <= CELLS_MAX:
            packages = _map_of(panel.cpus)
        else:
            packages = None
            del alike[looks]
        on_isolated = sum(by_cpu[cpu] for cpu in isolated)
        times = {"on disturbances": panel.ledger["estimates"]["taken_ns"], **panel.times_ns}
        views.append(PanelView(panel, by_cpu, on_isolated, times, packages, mapped, _causes(panel)))

    times_ns_max: dict[str, float] = {}
    for view in views:
        for label, ns in view.times_ns.items():
            times_ns_max[label] = max(ns, times_ns_max.get(label, 0))
    return View(
        open=views[:PANELS_OPEN_MAX],
        folded=views[PANELS_OPEN_MAX:],
        scale=scale,
        isolated=isolated,
        columns=columns_for([panel.ledger["total"] for panel in panels], own_work=True),
        disturbances_max=max((by_cpu.total() for by_cpu in counts), default=0),
        times_ns_max=times_ns_max,
        any_offline=any(not cpu["online"] for panel in panels for cpu in panel.cpus),
    )


def _look(panel: Panel, by_cpu: Counter[int], scale: Scale) -> tuple[int, ...]:
    """What a map shows of each CPU: a small machine's has counts, and a larger one's shades."""
    counts = (by_cpu[cpu["cpu"]] for cpu in panel.cpus)
    return tuple(counts if len(panel.cpus) <= _NUMBERED_CPUS_MAX else map(scale.shade, counts))


def _causes(panel: Panel) -> list[Cause]:
    disturbing = [each for each in panel.ledger["entries"] if each["figures"]["disturbances"]]
    causes = (
        Cause(name, sums, [each["cpu"] for each in disturbing if each["cause"] == name])
        for name, sums in summed(panel.ledger, "cause").items()
        # A method that touched no CPU and took no lock would be a row of zeros.
        if any(sums[figure] for figure in FIGURES)
    )
    return sorted(causes, key=lambda cause: (-cause.figures["disturbances"], cause.name))


def abbreviated(count: int) -> str:
    """At most four characters, to fit a cell."""
    if count < 1000:
        return str(count)
    rounded = float(f"{count:.2g}")
    for suffix, size in (("E", 1e18), ("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6)):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded / 1e3:g}k"


def share(part: float, whole: float) -> str:
    """A CSS width."""
    return f"{100 * part / whole if whole else 0:.2f}%"

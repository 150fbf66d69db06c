"""The sums and choices behind a page, so that its template only has to place them."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from perfd.report.document import Document, Panel
from perfd.report.html.heat import Package, Scale, lay_out
from perfd.report.ledger import as_counts, columns_for

#: Past this many panels, the rest are folded away.
PANELS_OPEN_MAX = 12
#: Past this many CPUs in all, a browser labours, so further panels get no map.
CELLS_MAX = 50_000
_NUMBERED_CPUS_MAX = 16

TAKEN = "on disturbances"


@dataclass
class Cause:
    name: str
    figures: Counter[str] = field(default_factory=Counter)
    disturbed: list[int] = field(default_factory=list)
    taken_ns: int = 0
    calling_ns: int = 0


class PanelView(NamedTuple):
    panel: Panel
    disturbances: int
    on_isolated: int
    times_ns: Mapping[str, float]
    #: None if the page has no room for its map.
    packages: list[Package] | None
    #: The panels that its map stands for, itself first. Empty if an earlier one has the same map.
    mapped: list[Panel]
    causes: list[Cause]


class View(NamedTuple):
    open: list[PanelView]
    folded: list[PanelView]
    scale: Scale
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
    counts = [_disturbances_by_cpu(panel) for panel in panels]
    scale = Scale(count for by_cpu in counts for count in by_cpu.values())
    isolated = set(page.isolated)

    views, cells = [], 0
    alike: dict[object, list[Panel]] = {}
    for number, (panel, by_cpu) in enumerate(zip(panels, counts, strict=True)):
        places = tuple((cpu["package"], cpu["core"], cpu["online"]) for cpu in panel.cpus)
        looks = (number < PANELS_OPEN_MAX, places, _look(panel, by_cpu, scale))
        mapped = alike.setdefault(looks, [])
        mapped.append(panel)
        if len(mapped) > 1:
            views.append(_panel_view(panel, by_cpu, isolated, [], []))
            continue
        cells += len(panel.cpus)
        packages = lay_out(panel.cpus, by_cpu, isolated, scale) if cells <= CELLS_MAX else None
        if packages is None:
            del alike[looks]
        views.append(_panel_view(panel, by_cpu, isolated, packages, mapped))

    times_ns_max: dict[str, float] = {}
    for view in views:
        for label, ns in view.times_ns.items():
            times_ns_max[label] = max(ns, times_ns_max.get(label, 0))
    return View(
        open=views[:PANELS_OPEN_MAX],
        folded=views[PANELS_OPEN_MAX:],
        scale=scale,
        columns=columns_for([panel.ledger["total"] for panel in panels], own_work=True)
        if panels
        else [],
        disturbances_max=max((view.disturbances for view in views), default=0),
        times_ns_max=times_ns_max,
        any_offline=any(not cpu["online"] for panel in panels for cpu in panel.cpus),
    )


def _look(panel: Panel, by_cpu: Counter[int], scale: Scale) -> tuple[int, ...]:
    """What a map shows of each CPU: a small machine's has counts, and a larger one's shades."""
    counts = (by_cpu[cpu["cpu"]] for cpu in panel.cpus)
    return tuple(counts if len(panel.cpus) <= _NUMBERED_CPUS_MAX else map(scale.shade, counts))


def _panel_view(
    panel: Panel,
    by_cpu: Counter[int],
    isolated: Collection[int],
    packages: list[Package] | None,
    mapped: list[Panel],
) -> PanelView:
    return PanelView(
        panel,
        disturbances=panel.ledger["total"]["disturbances"],
        on_isolated=sum(count for cpu, count in by_cpu.items() if cpu in isolated),
        times_ns={TAKEN: panel.ledger["estimates"]["taken_ns"], **panel.times_ns},
        packages=packages,
        mapped=mapped,
        causes=_causes(panel),
    )


def _disturbances_by_cpu(panel: Panel) -> Counter[int]:
    counts: Counter[int] = Counter()
    for entry in panel.ledger["entries"]:
        counts[entry["cpu"]] += entry["figures"]["disturbances"]
    return counts


def _causes(panel: Panel) -> list[Cause]:
    causes: dict[str, Cause] = {}
    for entry in panel.ledger["entries"]:
        cause = causes.setdefault(entry["cause"], Cause(entry["cause"]))
        cause.figures.update(as_counts(entry["figures"]))
        cause.taken_ns += entry["estimates"]["taken_ns"]
        cause.calling_ns += entry["estimates"]["calling_ns"]
        if entry["figures"]["disturbances"]:
            cause.disturbed.append(entry["cpu"])
    # A method that touched no CPU and took no lock would be a row of zeros.
    telling = (cause for cause in causes.values() if cause.figures.total())
    return sorted(telling, key=lambda cause: (-cause.figures["disturbances"], cause.name))

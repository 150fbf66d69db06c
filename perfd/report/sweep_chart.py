"""A sweep's curves as a picture."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from perfd.formats.outputs import write_whole
from perfd.report.terminal import printable
from perfd.studies.sweep.curves import COST_NAMES, Cost, Crossover, Curves
from perfd.workloads.agent.policies import POLICIES

PANELS_MAX = 24
_SETTINGS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "perfd",
}
# Okabe and Ito's colours, which most colour-blind people can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#666666")
_MARKERS = "osD^vph<>PX*"
_AXIS_NAMES = {"machine": "machine, by CPUs", "interval": "interval", "agent": "agent"}
_CROSS: dict[str, Any] = {"marker": "x", "color": "black", "markersize": 9, "linestyle": ""}
_LOG_SCALE_RATIO = 50


def write_chart(path: str, panels: Sequence[Curves], cost: Cost) -> None:
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    with rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(7 * columns + 2, 4.8 * rows), layout="constrained")
        for number, curves in enumerate(panels, start=1):
            _draw(figure.add_subplot(rows, columns, number), curves, cost)
        figure.legend(handles=_legend(panels), loc="outside right upper", frameon=False)
        picture = BytesIO()
        figure.savefig(picture, format=path.rpartition(".")[2], dpi=120, metadata={"Date": None})
    write_whole(path, [picture.getvalue()])


def _style(policy: str) -> dict[str, Any]:
    """Policies often tie, so each is drawn thinner than those beneath it."""
    number = [*map(str, POLICIES)].index(policy)
    index = number % len(_COLOURS)
    return {
        "color": _COLOURS[index],
        "marker": _MARKERS[number],
        "markersize": 11 - index,
        "linewidth": 3.4 - 0.4 * index,
        "zorder": 2 + index,
    }


def _legend(panels: Sequence[Curves]) -> list[Line2D]:
    policies = dict.fromkeys(policy for curves in panels for policy in curves.samples)
    return [
        *(Line2D([], [], label=policy, **_style(policy)) for policy in policies),
        Line2D([], [], label="collects less", marker="o", color="black", mfc="white", ls=""),
        Line2D([], [], label="one overtakes another", **_CROSS),
    ]


def _draw(axes: Axes, curves: Curves, cost: Cost) -> None:
    places = range(len(curves.places))
    for policy, samples in curves.samples.items():
        style = _style(policy)
        axes.plot(places, [samples[x].cost if x in samples else math.nan for x in places], **style)
        less = {x: sample.cost for x, sample in samples.items() if sample.collects_less}
        axes.plot(list(less), list(less.values()), **style, linestyle="", markerfacecolor="white")
    costs = [s.cost for samples in curves.samples.values() for s in samples.values()]
    least = min(filter(None, costs), default=1)
    if max(costs) > _LOG_SCALE_RATIO * least:
        if all(costs):
            axes.set_yscale("log")
        else:
            axes.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(least)))
    # The default labels of a log scale are mathtext, which is off.
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.yaxis.set_minor_formatter("")

    meetings: dict[tuple[float, float], list[str]] = {}
    for crossover in curves.crossovers():
        saying = f"{crossover.winner} overtakes {crossover.loser}"
        meetings.setdefault(_meeting(axes, curves, crossover), []).append(saying)
    for number, (where, sayings) in enumerate(sorted(meetings.items())):
        axes.plot(*where, **_CROSS, markeredgewidth=2, zorder=20)
        axes.annotate(
            "\n".join(sayings),
            where,
            xytext=(0, -24 if number % 2 else 24),
            textcoords="offset points",
            ha="center",
            va="top" if number % 2 else "bottom",
            fontsize=8,
            zorder=19,
            arrowprops={"arrowstyle": "-", "linewidth": 0.5},
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1},
        )
    width = max(80 // len(places), 10)
    axes.set_xticks(places, [_wrapped(place, width) for place in curves.places], fontsize=9)
    axes.set(title=_wrapped(curves.title, 70), xlabel=_AXIS_NAMES[curves.axis])
    axes.set_ylabel(COST_NAMES[cost])
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _meeting(axes: Axes, curves: Curves, crossover: Crossover) -> tuple[float, float]:
    """Where the two lines cross as drawn, which depends on the scale."""
    winner, loser = curves.samples[crossover.winner], curves.samples[crossover.loser]
    start = crossover.before
    end = min(x for x in winner.keys() & loser.keys() if x > start)
    scale = axes.yaxis.get_transform()
    winner_start, winner_end, loser_start, loser_end = scale.transform(
        [samples[x].cost for samples in (winner, loser) for x in (start, end)]
    )
    gap = winner_start - loser_start
    share = gap / (gap + loser_end - winner_end)
    (height,) = scale.inverted().transform([winner_start + share * (winner_end - winner_start)])
    return float(start + share * (end - start)), float(height)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=4, placeholder="…")

"""A machine's CPUs laid out by package and core, and the scale that shades them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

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


class Cell(NamedTuple):
    cpu: int
    core: int
    disturbances: int
    shade: int
    online: bool
    isolated: bool


class Package(NamedTuple):
    #: None holds the CPUs whose place is unknown.
    number: int | None
    cores: list[list[Cell]]


def lay_out(
    cpus: Sequence[CpuInfo], counts: Mapping[int, int], isolated: Collection[int], scale: Scale
) -> list[Package]:
    places: defaultdict[int, defaultdict[int, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for info in cpus:
        cpu, package, count = info["cpu"], info["package"], counts.get(info["cpu"], 0)
        cell = Cell(cpu, info["core"], count, scale.shade(count), info["online"], cpu in isolated)
        places[package][cpu if package < 0 else info["core"]].append(cell)
    return [
        Package(None if number < 0 else number, [cells for _, cells in sorted(cores.items())])
        for number, cores in sorted(places.items(), key=lambda place: (place[0] < 0, place[0]))
    ]

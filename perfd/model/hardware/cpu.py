"""A CPU's place in the machine, and what it is doing."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from perfd.model.hardware.workload import IDLE

Scope = Literal["core", "cluster", "die", "package", "system"]
#: The package and core of an offline CPU that the description leaves out.
UNKNOWN = -1


class Place(NamedTuple):
    """Where a CPU sits. Core numbers need only be unique within a package."""

    cpu: int
    package: int
    core: int
    online: bool = True
    die: int = 0
    #: None if each core is a cluster by itself. Like a core's, its number is within the package.
    cluster: int | None = None
    #: On a hybrid processor, whether it is the smaller kind of core.
    efficient: bool = False

    def domain(self, scope: Scope) -> tuple[int | None, ...]:
        """A key that CPUs share when they share a core, cluster, die, package or system."""
        if scope == "system":
            return ()
        if scope == "package":
            return (self.package,)
        if scope == "die":
            return (self.package, self.die)
        own_core = scope == "core" or self.cluster is None
        return (self.package, self.die, *((None, self.core) if own_core else (self.cluster,)))


class Cpu:
    __slots__ = (
        "busy",
        "core",
        "entries",
        "idle_since",
        "in_guest",
        "msr_list",
        "now",
        "number",
        "online",
        "package",
        "place",
        "rates",
        "released_ns",
        "serving_until_ns",
        "slice_ends_ns",
        "working_until_ns",
    )

    def __init__(self, place: Place) -> None:
        self.place = place
        self.number, self.package, self.core, self.online = place[:4]
        #: The time that it has caught up to. The machine's clock may be further on.
        self.now = 0
        self.busy = False
        #: When it last went idle, or was last woken.
        self.idle_since = 0
        #: When the task that a visitor last gave way to will have had its slice.
        self.slice_ends_ns = 0
        self.in_guest = False
        #: How often its drivers have seen a VM entry.
        self.entries = 0
        #: What perf offered at the last that was counted: each MSR, for the host and for the guest.
        self.msr_list: Sequence[tuple[int, int, int]] = ()
        self.rates = IDLE
        #: On the timeline of estimates: when its own work, its serving and its last hold end.
        self.working_until_ns = self.serving_until_ns = self.released_ns = 0

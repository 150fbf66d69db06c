"""The event of this machine that a logged `perf_event_attr` means, or the nearest to it."""

from collections.abc import Mapping, Sequence

from perfd.errors import BadInput, no_such
from perfd.model.hardware.generic import GENERIC_NAMES
from perfd.programs.abi import EventAttr, Type
from perfd.programs.strace.arguments import UNDECODED
from perfd_client.shapes import PmuInfo

# The upper half of a generic config names a core type, by the logged host's number.
_GENERIC_TYPES, _LOW_HALF = (Type.HARDWARE, Type.HW_CACHE), 0xFFFFFFFF
_KINDS = {
    UNDECODED: "an event that strace did not decode",
    Type.HARDWARE: "an unknown hardware event",
    Type.SOFTWARE: "a software event",
    Type.TRACEPOINT: "a tracepoint",
    Type.HW_CACHE: "an unknown cache event",
    Type.RAW: "a raw event",
    Type.BREAKPOINT: "a breakpoint",
}


class Substitutes:
    """`pmu_types` names the PMUs that Linux numbers at boot, which a log gives only by number."""

    def __init__(self, pmus: Sequence[PmuInfo], pmu_types: Mapping[int, str]) -> None:
        by_name = {pmu["name"]: pmu for pmu in pmus}
        for name in pmu_types.values():
            if name not in by_name:
                raise BadInput(f"--pmu: {no_such('PMU', name, by_name)}")
        self.named = {number: by_name[name] for number, name in pmu_types.items()}
        self._atom = by_name.get("cpu_atom")
        #: For each kind of context, an event of its first PMU.
        self._plain: dict[str, str] = {}
        # Other PMUs share the software one's context, and may not sample.
        offering = (pmu for pmu in pmus if pmu["events"])
        for pmu in sorted(offering, key=lambda pmu: pmu["type"] != Type.SOFTWARE):
            # One takes a general counter and no fixed one; the other counts nothing.
            names = [each for each in ("branches", "dummy") if each in pmu["events"]]
            self._plain.setdefault(pmu["context"], f"{pmu['name']}/{(names or pmu['events'])[0]}/")

    def exact(self, attr: EventAttr) -> Mapping[str, object] | None:
        """The arguments that select the event itself, if the log says enough."""
        if pmu := self.named.get(attr.type):
            return {"event": f"{pmu['name']}/config={attr.config:#x}/"}
        config = self._generic(attr.config) if attr.type in _GENERIC_TYPES else attr.config
        return {"type": attr.type, "config": config} if attr.type <= Type.RAW else None

    def refinements(self, attr: EventAttr) -> Mapping[str, object]:
        """What to lay over `exact`, as it decides which counters and extra registers are needed."""
        refined: dict[str, object] = {"precise_ip": attr.precise_ip} if attr.precise_ip else {}
        words = {name: n for name in ("config1", "config2") if (n := getattr(attr, name))}
        if pmu := self.named.get(attr.type):
            terms = (f"{name}={n:#x}" for name, n in {"config": attr.config, **words}.items())
            refined["event"] = f"{pmu['name']}/{','.join(terms)}/"
        elif attr.type == Type.RAW:
            refined.update(words)
        return refined

    def _generic(self, config: int) -> int:
        """On every hybrid x86 host, `cpu_core` has the raw type, and `cpu_atom` some other."""
        logged = config >> 32
        pmu = self.named.get(logged) or (self._atom if logged not in (0, Type.RAW) else None)
        here = pmu["type"] if pmu else logged if self._atom else 0
        return here << 32 | config & _LOW_HALF

    def nearest(self, attr: EventAttr, *, exists: bool) -> dict[str, str]:
        """Events to open instead, best first, each with what to report if it is used."""
        wanted = GENERIC_NAMES.get((attr.type, attr.config & _LOW_HALF)) or _KINDS.get(attr.type)
        advice = ""
        if wanted is None:
            wanted, advice = f"an event of PMU type {attr.type}", " Name its PMU with --pmu."
        elif exists:
            wanted += ", which the model refuses there"
        is_core = attr.type in (*_GENERIC_TYPES, Type.RAW)
        order = ("hardware", "software", "none") if is_core else ("software", "hardware", "none")
        events = [self._plain[context] for context in order if context in self._plain]
        if is_core and attr.freq and "hardware" not in self._plain:
            # It interrupts as often, and is what perf falls back to.
            events.insert(0, "cpu-clock")
        if (pmu := self.named.get(attr.type)) and pmu["events"]:
            events.insert(0, f"{pmu['name']}/{pmu['events'][0]}/")
            advice = ""
        return {event: f"{event} stands in for {wanted}.{advice}" for event in events}

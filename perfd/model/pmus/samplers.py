"""PMUs that only sample: AMD's IBS, and those that write a trace to a buffer, such as Arm's SPE."""

from perfd.errors import Refusal
from perfd.model.core.driver import Pmu
from perfd.model.core.event import Attr, Event
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.hardware.sysfs import PmuSpec

IBS_PERIOD_STEP = 16
_COUNT_OPS = 1 << 19
#: The bits of a config that can hold the period, in steps.
_STEPS = 0xFFFF


class IbsPmu(Pmu):
    """It interrupts once a period: of cycles if the option `cycles` is set, unless told not to."""

    def _counts_cycles(self, attr: Attr) -> bool:
        return bool(self.spec.options.get("cycles")) and not attr.config & _COUNT_OPS

    def signal(self, event: Event) -> str:
        return "cycles" if self._counts_cycles(event.attr) else "instructions"

    def caveat(self, attr: Attr) -> str:
        if self._counts_cycles(attr):
            return ""
        return f"{self.name} is taken to count one for each instruction."

    def event_init(self, event: Event) -> None:
        attr, steps = event.attr, event.attr.config & _STEPS
        known = sum({1 << bit for bits in self.formats.values() for bit in bits}) | _STEPS
        if stray := attr.config & ~known & 2**64 - 1:
            raise Refusal("EINVAL", f"config: {self.name} has no bits {stray:#x}")
        if attr.branch_stack:
            raise Refusal("EOPNOTSUPP", f"{self.name} records no branch stack")
        self.validate_group(event)
        if bool(attr.period) == bool(steps) or attr.period % IBS_PERIOD_STEP:
            problem = f"{self.name} only samples: give it one period, a multiple of"
            raise Refusal("EINVAL", f"{problem} {IBS_PERIOD_STEP}")
        if steps:
            event.period = event.next_overflow = steps * IBS_PERIOD_STEP
            event.attr = attr._replace(period=event.period, config=attr.config & ~_STEPS)


class TracePmu(Pmu):
    """Its samples go to a buffer, with no interrupt for each. `cpumask` is where it exists."""

    def __init__(self, spec: PmuSpec) -> None:
        super().__init__(spec)
        self.shared_within = None
        self._supported = frozenset(parse_cpu_list(spec.cpumask or ""))

    def signal(self, event: Event) -> None:
        return None

    def caveat(self, attr: Attr) -> str:
        return f"{self.name}'s trace, and the interrupt when its buffer fills, are not modelled."

    def event_init(self, event: Event) -> None:
        if event.cpu and self._supported and event.cpu.number not in self._supported:
            raise Refusal("ENOENT", f"PMU {self.name!r} is on CPUs {self.spec.cpumask} only")
        if self.spec.options.get("statistical"):
            if event.attr.exclude_idle:
                raise Refusal("EOPNOTSUPP", f"{self.name} cannot exclude idle time")
            if event.attr.freq:
                raise Refusal("EINVAL", f"{self.name} takes a period, and no frequency")

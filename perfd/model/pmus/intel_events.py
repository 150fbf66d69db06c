"""What Intel's driver makes of an event: its refusals (V1), and the counters that it may use."""

from collections.abc import Iterable

from perfd.errors import Refusal
from perfd.model.core.event import Attr, Event
from perfd.model.hardware.sysfs import PmuSpec
from perfd.model.pmus.placement import FIXED, METRICS, Need
from perfd.model.pmus.x86 import (
    CODE,
    FILTERS,
    NO_COUNTER,
    WORD,
    Constraint,
    ExtraRegister,
    Facts,
    X86Pmu,
)

ANY, IN_TX, IN_TX_CP = 1 << 21, 1 << 32, 1 << 33
#: The fixed counter that the topdown metrics are shares of.
SLOTS_COUNTER = 3
_CYCLES, _BRANCHES, _SLOTS = 0x003C, 0x00C4, 0x0400
_METRIC_CODES = range(0x8000, 0x8800, 0x100)
#: `eq` and the second umask.
_SINCE_VERSION_6 = 1 << 36 | 0xFF << 40


def _first(constraints: Iterable[Constraint], selector: int) -> Constraint | None:
    return next((each for each in constraints if each.matches(selector)), None)


class IntelEvents(X86Pmu):
    # With ANY, and config1, which holds the off-core response mask.
    code_mask = X86Pmu.code_mask | ANY | WORD << 64

    def __init__(self, spec: PmuSpec, facts: Facts) -> None:
        self.fixed_counters = sorted(map(int, facts.fixed_codes))[: facts.fixed]
        super().__init__(spec, facts, len(self.fixed_counters))
        self.code_mask |= IN_TX | IN_TX_CP if "in_tx" in self.formats else 0
        self.code_mask |= _SINCE_VERSION_6 if facts.version >= 6 else 0
        #: Every counter that it has.
        self.all_counters = (1 << self.general) - 1
        self.all_counters |= sum(1 << FIXED + each for each in self.fixed_counters)
        has_slots = SLOTS_COUNTER in self.fixed_counters
        self.metric_codes = _METRIC_CODES[: facts.topdown_metrics if has_slots else 0]
        self._fixed_for = {
            code: FIXED + int(counter)
            for counter, codes in facts.fixed_codes.items()
            for code in codes
        }
        for codes in (*facts.fixed_codes.values(), *facts.same_codes):
            named = next((code for code in codes if code in self.signals), codes[0])
            self.signals |= dict.fromkeys(codes, self._signal_of(named))

    def _signal_of(self, config: int) -> str:
        """The two off-core codes differ only in which register they read. No transaction aborts."""
        config &= ~IN_TX_CP
        for register in self.facts.offcore[1:]:
            if config & CODE == register.code:
                config = config & ~CODE | self.facts.offcore[0].code
        return super()._signal_of(config)

    def is_pebs(self, attr: Attr) -> bool:
        return bool(attr.precise and self.facts.precise_max)

    def programmed(self, attr: Attr) -> int:
        """The bits of its selector that choose what is counted."""
        code = attr.config & self.code_mask & WORD
        if self.is_pebs(attr) and self.facts.precise_cycles and code & ~ANY == _CYCLES:
            return self.facts.precise_cycles[attr.precise - 1] | code & ANY
        return code

    def extra_registers(self, attr: Attr) -> list[ExtraRegister]:
        """The one that its code names, and then any other that would do."""
        facts, code = self.facts, attr.config & CODE
        if own := [each for each in facts.offcore if each.code == code]:
            others = (each for each in facts.offcore if each.code != code)
            return own + [each for each in others if not attr.config >> 64 & WORD & ~each.bits]
        return [each for each in facts.extra_registers if each.code == code]

    def _uses_branch_trace(self, attr: Attr) -> bool:
        is_every_branch = attr.period == 1 and attr.config & CODE == _BRANCHES
        return is_every_branch and self.facts.validates_as_linux

    def needs_its_leader(self, event: Event) -> bool:
        return event.attr.config in self.metric_codes

    def need(self, attr: Attr) -> Need:
        if self._uses_branch_trace(attr):
            return Need(1 << NO_COUNTER)
        if attr.config in self.metric_codes:
            return Need(1 << METRICS + self.metric_codes.index(attr.config))
        facts, selector = self.facts, self.programmed(attr)
        if attr.precise and (rule := _first(facts.precise_constraints, selector)):
            counters = rule.counters
        else:
            counters = self._ordinary_counters(attr, selector)
        insists = True
        if attr.precise == 3 and (rule := _first(facts.ppp_constraints, selector & ~ANY)):
            counters = counters & rule.counters if rule.narrows else rule.counters
            insists = rule.narrows
        if selector & IN_TX_CP:
            counters &= 1 << 2
        registers = tuple(each.msr for each in self.extra_registers(attr))
        value = attr.config >> 64 & WORD if registers else 0
        return Need(counters & self.all_counters, 1, registers, value, insists)

    def _ordinary_counters(self, attr: Attr, selector: int) -> int:
        general = (1 << self.general) - 1
        code = selector & ~(ANY | _SINCE_VERSION_6)
        if self.facts.fixed_needs_bare_code:
            code = attr.config & self.code_mask
        if code in self._fixed_for:
            # Event 0 is no real event, so no general counter has it.
            return 1 << self._fixed_for[code] | (general if code & 0xFF else 0)
        rule = _first(self.facts.constraints, selector)
        return rule.counters if rule else general

    def check_attr(self, event: Event) -> None:
        super().check_attr(event)
        attr, facts = event.attr, self.facts
        if attr.precise == 3 and attr.period < facts.ppp_period_min:
            raise Refusal("EINVAL", f"a ppp event's period is at least {facts.ppp_period_min}")
        for register in self.extra_registers(attr)[:1]:
            if stray := attr.config >> 64 & WORD & ~register.bits:
                raise Refusal("EINVAL", f"config1: MSR {register.msr:#x} has no bits {stray:#x}")
            if not facts.extra_registers_reachable:
                raise Refusal("ENXIO", f"a guest lacks MSR {register.msr:#x}, which it needs")
        if self._uses_branch_trace(attr) and (
            attr.precise or not attr.exclude_kernel or not facts.precise_max
        ):
            raise Refusal(
                "EOPNOTSUPP",
                "branches with a period of 1 need the branch trace store, "
                "which is for user mode only, is not precise, and is not in a guest",
            )
        if self.metric_codes and attr.config & CODE in (_SLOTS, *_METRIC_CODES):
            self._check_topdown(event)
        if attr.config & ANY and facts.version < 3:
            raise Refusal("EINVAL", f"any=1 needs version 3, and {self.name} is {facts.version}")
        if attr.config & self.code_mask & (IN_TX | IN_TX_CP):
            is_too_short = attr.config & IN_TX_CP and 0 < attr.period < 2**31 - 1
            if attr.precise or attr.config & ANY or is_too_short:
                raise Refusal(
                    "EOPNOTSUPP", "in_tx and in_tx_cp do not go with p, any=1 or a short period"
                )

    def caveat(self, attr: Attr) -> str:
        need = self.need(attr)
        if need.registers and not need.insists:
            return (
                f"If a ppp event on {self.name} gets no extra register, Linux overwrites one that "
                "is in use. Here the other events' counts are unharmed."
            )
        return ""

    def _check_topdown(self, event: Event) -> None:
        attr, leader = event.attr, event.leader.attr
        if attr.config >> 64 or attr.config & FILTERS:
            raise Refusal("EINVAL", "slots and the topdown metrics take no other terms")
        if attr.config not in self.metric_codes:
            return
        if leader.config & CODE != _SLOTS:
            raise Refusal("EINVAL", "a topdown metric must be in a group that slots leads")
        if attr.period or leader.period:
            raise Refusal("EINVAL", "neither a topdown metric nor its leader can sample")

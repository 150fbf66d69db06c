"""Which of a machine's PMUs have an event of some name, and with what code."""

import re
from collections.abc import Mapping

from perfd.errors import Refusal, no_such, quoted
from perfd.model.core.driver import Pmu
from perfd.model.hardware.generic import SPELLINGS
from perfd.model.pmus import vendor
from perfd.model.pmus.software import TRACEPOINT_NAME, TracepointPmu
from perfd.model.pmus.vendor import Code

_RAW = re.compile(r"r(?:0x)?([0-9a-fA-F]{1,16})")
_USE_A_REAL_PRESET = "need a real preset, such as skylake-x"
_NO_CORE_PMU = "this machine has no core PMU"
_USE_A_PRESET = "a preset has one, and so has a machine from its lscpu output"


class EventNames:
    """A core-only machine has only the names that its PMUs list, in perf's spellings."""

    def __init__(self, pmus: Mapping[str, Pmu], *, real: bool) -> None:
        self.pmus = pmus
        self.real = real
        self.cores = [pmu for pmu in pmus.values() if pmu.spec.is_core]

    def listed(self, name: str, pmu: Pmu) -> str | None:
        """What a PMU calls this event. perf ignores the case of those that sysfs shows."""
        for each in (name, SPELLINGS.get(name)):
            if each in pmu.events:
                return each
        if self.real:
            shown = (each for each in pmu.spec.events if each in pmu.events)
            return next((each for each in shown if each.lower() == name.lower()), None)
        return None

    def code_on(self, name: str, pmu: Pmu) -> Code:
        """Find the code that `pmu/name/` means."""
        if listed := self.listed(name, pmu):
            return Code(pmu.events[listed])
        if raw := _RAW.fullmatch(name):
            return Code(int(raw[1], 16))
        if isinstance(pmu, TracepointPmu) and TRACEPOINT_NAME.fullmatch(name):
            return self._tracepoint(name)[pmu]
        if name in SPELLINGS and pmu.spec.is_core:
            raise self._lacking(name, pmu, f"PMU {pmu.name}")
        if self.real and (code := vendor.with_stand_ins(name, self.pmus.values()).get(pmu)):
            return code
        raise self._unknown(f"{pmu.name} event", name, [pmu])

    def codes(self, name: str) -> dict[Pmu, Code]:
        """Find the PMUs that a name with no PMU means, and its code on each."""
        # A shared cache may have `cycles` too, but perf's generic names mean the cores'.
        only_cores = self.real and self.cores and name in SPELLINGS
        pmus = self.cores if only_cores else list(self.pmus.values())
        owners = [pmu for pmu in pmus if self.listed(name, pmu)]
        if len(owners) > 1 and not self.real:
            spellings = ", ".join(f"{pmu.name}/{name}/" for pmu in owners)
            raise Refusal("EINVAL", f"{quoted(name)} is ambiguous (choices: {spellings})")
        if owners := owners or (self.cores if _RAW.fullmatch(name) else []):
            return {pmu: self.code_on(name, pmu) for pmu in owners}
        if name in SPELLINGS and self.cores:
            raise self._lacking(name, self.cores[0], "this processor")
        if self.real and not self.cores and (name in SPELLINGS or _RAW.fullmatch(name)):
            raise Refusal("ENOENT", f"{_NO_CORE_PMU} to count {quoted(name)}; {_USE_A_PRESET}")
        if TRACEPOINT_NAME.fullmatch(name):
            known = vendor.vendor_codes(name, pmus) if self.real else {}
            if not known:
                return self._tracepoint(name)
        if self.real and (codes := vendor.with_stand_ins(name, pmus)):
            return codes
        raise self._unknown("event", name, pmus)

    def _tracepoint(self, name: str) -> dict[Pmu, Code]:
        pmu = next((each for each in self.pmus.values() if isinstance(each, TracepointPmu)), None)
        if pmu is None:
            problem = f"{quoted(name)} is a tracepoint, and this machine has none to count"
            raise Refusal(
                "ENOENT", problem if self.real else f"{problem}; they {_USE_A_REAL_PRESET}"
            )
        if "*" in name or "?" in name:
            problem = "a wildcard works only in a program under `perfd exec`; name each one"
            raise Refusal("EINVAL", f"{quoted(name)}: {problem}")
        names, system = vendor.known_names(self.pmus.values()), name.partition(":")[0]
        vendor.refuse_typo(name, names)
        events = {each.lower().partition(".")[0] for each in names}
        if system in events and ("_" in system or system in SPELLINGS):
            # It is an event, with a unit mask or modifiers that it does not have.
            raise self._unknown("event", name, list(self.pmus.values()))
        config = pmu.config_of(name)
        return {pmu: Code(config, pmu.assumption(config, quoted(name)))}

    def _lacking(self, name: str, core: Pmu, who: str) -> Refusal:
        known = "" if SPELLINGS[name] == name else f", which is {SPELLINGS[name]}"
        errno = core.spec.errno_for_lacking(SPELLINGS[name])
        return Refusal(errno, f"{who} lacks the generic event {quoted(name)}{known}")

    def _unknown(self, kind: str, name: str, pmus: list[Pmu]) -> Refusal:
        names = dict.fromkeys(each for pmu in pmus for each in pmu.events)
        if self.real:
            for near in vendor.nearest(name, vendor.known_names(pmus), cutoff=0.75):
                problem = f"unknown {kind} {quoted(name)}; did you mean {quoted(near)}?"
                if near in names:
                    return Refusal("ENOENT", problem)
                return Refusal("ENOENT", f"{problem} If not, give its code as PMU/event=…,umask=…/")
        message = no_such(kind, name, names)
        if re.search(r"[_.]", name) and self.cores:
            advice = "that libpfm4 lacks are given as PMU/event=…,umask=…/"
            message += f"; vendors' events {advice if self.real else _USE_A_REAL_PRESET}"
        elif self.real and not self.cores:
            message += f"; {_NO_CORE_PMU}"
        return Refusal("ENOENT", message)

"""A guest, what each of its steps may say, and how it spells numbers and MSRs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import UNSET, Meta, UnsetType, field, to_builtins

from perfd.errors import no_such, quoted
from perfd.formats.machine import with_options
from perfd.model.hardware.cpulist import CPUS_MAX
from perfd.model.machine.checking import Invalid, check
from perfd.model.machine.description import Description, Name, Natural, Strict
from perfd_client.vpmu import Msr
from perfd_client.vpmu.msrs import Shape, Vendor, numbered

STEPS_MAX = 10_000_000
VCPUS_MAX = 1024
#: EEVDF's, on a host of 8 CPUs or more.
TIME_SLICE_NS = 3_000_000

#: JSON has no hexadecimal, so a number may be written as text.
Number = int | str
Cpu = Annotated[int, Meta(ge=0, lt=CPUS_MAX)]


class Vcpu(Strict):
    cpu: Cpu | None = None
    version: int | None = None
    general: int | None = None
    fixed: int | None = None
    full_width_writes: bool = True
    cr4_pce: bool = False


class Rdmsr(Strict):
    msr: Number
    caller: Cpu | None = None


class Wrmsr(Strict):
    msr: Number
    value: Number
    caller: Cpu | None = None


class Rdpmc(Strict):
    index: Number
    kernel: bool = True


class Work(Strict):
    counts: dict[Name, Natural]
    kernel: bool = False


_Rates = dict[Name, Annotated[float, Meta(ge=0, le=1000)]]


class Workload(Strict):
    user: _Rates = field(default_factory=dict)
    kernel: _Rates = field(default_factory=dict)


class Agent(Strict):
    """It has these events on every CPU, and reads them all from `cpu` at each interval."""

    events: Annotated[list[Name], Meta(min_length=1, max_length=64)]
    interval_ns: Annotated[int, Meta(ge=100_000, le=10**18)] = 100_000_000
    cpu: Cpu = 0


class Exit(Strict):
    instruction: bool = True
    fast: bool = False


class Sleep(Strict):
    user_space: bool = False


class Emulate(Strict):
    branch: bool = False
    kernel: bool = False


class Migrate(Strict):
    cpu: Cpu


class HostOpen(Strict):
    name: Name
    event: Name
    cpu: Cpu | None = None
    pinned: bool = False
    caller: Cpu | None = None


class HostCall(Strict):
    name: Name
    caller: Cpu | None = None


class Advance(Strict):
    ns: Natural


class Nothing(Strict):
    pass


class ExpectFault(Strict):
    error: Literal["GP", "#GP"] | UnsetType = UNSET


class ExpectValue(Strict):
    value: Number | UnsetType = UNSET


class ExpectEither(ExpectFault):
    value: Number | UnsetType = UNSET


#: Each action's arguments, and what may be expected of it.
ACTIONS: dict[str, tuple[type[Strict], type[Strict]]] = {
    "wrmsr": (Wrmsr, ExpectFault),
    "rdmsr": (Rdmsr, ExpectEither),
    "rdpmc": (Rdpmc, ExpectEither),
    "work": (Work, Nothing),
    "emulate": (Emulate, Nothing),
    "run": (Advance, Nothing),
    "exit": (Exit, Nothing),
    "sleep": (Sleep, Nothing),
    "migrate": (Migrate, Nothing),
    "pmis": (Nothing, ExpectValue),
    "host.open": (HostOpen, Nothing),
    "host.read": (HostCall, ExpectValue),
    "host.close": (HostCall, Nothing),
    "clock.advance": (Advance, Nothing),
}
#: Those that need no vCPU.
HOST_ACTIONS = ("host.open", "host.read", "host.close", "clock.advance")


class Expected(NamedTuple):
    value: int | None = None
    fault: bool = False


class Step(NamedTuple):
    action: str
    arguments: dict[str, Any]
    line: int | None
    expected: Expected = Expected()
    #: Under the mediated policy, if the file says.
    expected_mediated: Expected | None = None


class Loop(NamedTuple):
    times: int
    body: Sequence[Step | Loop]
    #: In each turn these run the body, one after another. By default, whichever came to the loop.
    vcpus: Sequence[int] | None = None
    #: It has a `run`, so each of its vCPUs goes through it by itself, side by side with the others.
    is_timed: bool = False


class Guest(NamedTuple):
    name: str
    source: str
    #: The arguments of `machine.create`, and of each `Vpmu`, with the lines that they come from.
    machine: dict[str, Any]
    vcpus: list[dict[str, Any]]
    steps: Iterable[Step | Loop]
    #: How many steps that makes.
    length: int
    #: Those whose counter MSRs it uses.
    vendors: set[Vendor]
    caveats: Sequence[str]
    machine_line: int | None = None
    vcpu_line: int | None = None
    agent_line: int | None = None
    #: Steps before any vCPU starts, and at each PMI.
    host: Sequence[Step | Loop] = ()
    on_pmi: Sequence[Step | Loop] = ()
    #: For a trace, the least PMU that it can have been taken on.
    traced_on: Shape | None = None
    #: For `run`. An empty workload stands for a typical one.
    workload: Mapping[str, Any] = {}
    agent: Agent | None = None
    time_slice_ns: int = TIME_SLICE_NS

    def with_options(self, options: Mapping[str, Any]) -> Guest:
        """Return it on a host with these of the command line's kernel options."""
        host = with_options(check(self.machine, Description), options)
        return self._replace(machine=to_builtins(host))


def unfold(steps: Iterable[Step | Loop], vcpu: int) -> Iterator[tuple[int, Step | Loop]]:
    """Each step, after the number of its vCPU. A timed block stays whole."""
    for step in steps:
        if isinstance(step, Step) or step.is_timed:
            yield vcpu, step
        else:
            for _ in range(step.times):
                for each in step.vcpus or (vcpu,):
                    yield from unfold(step.body, each)


def walk(steps: Iterable[Step | Loop]) -> Iterator[Step | Loop]:
    """Each step and block as written, once."""
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from walk(step.body)


def takes_time(steps: Iterable[Step | Loop]) -> bool:
    return any(isinstance(each, Step) and each.action == "run" for each in walk(steps))


def time_asked(steps: Iterable[Step | Loop], *, alone_too: bool = True) -> int:
    """How long they run if no vCPU has to wait. Without `alone_too`, only side by side."""
    ns = 0
    for step in steps:
        if isinstance(step, Step):
            ns += step.arguments["ns"] if alone_too and step.action == "run" else 0
        elif step.is_timed:
            ns += step.times * time_asked(step.body)
        else:
            ns += step.times * len(step.vcpus or (0,)) * time_asked(step.body, alone_too=alone_too)
    return ns


def count_steps(steps: Iterable[Step | Loop]) -> int:
    """A turn of an empty loop counts too, since it takes time."""
    return sum(
        1
        if isinstance(step, Step)
        else step.times * len(step.vcpus or (0,)) * max(count_steps(step.body), 1)
        for step in steps
    )


def _msr_names() -> dict[str, int]:
    names: dict[str, int] = {}
    for msr in Msr:
        if msr.name.endswith("0"):
            names |= {f"{msr.name[:-1]}{n}": number for n, number in enumerate(numbered(msr))}
        else:
            names[msr.name] = msr.value
    return names


_MSRS = _msr_names()
_AMD_FROM = 0xC000_0000
_VENDORS: dict[int, Vendor] = {
    number: "amd" if number >= _AMD_FROM else "intel"
    for number in _MSRS.values()
    if number not in (Msr.LVTPC, Msr.DEBUGCTL, Msr.MISC_ENABLE)
}


def vendor_of(msr: int) -> Vendor | None:
    """Whose PMU has this register, if only one's does."""
    return _VENDORS.get(msr)


def parse_number(key: str, written: int | str, *, bits: int, signed: bool = False) -> int:
    try:
        number = written if isinstance(written, int) else int(written, 0)
    except ValueError:
        problem = f"expected a number such as 35 or 0xc1, got {quoted(str(written))}"
        raise Invalid([key], problem) from None
    if not (-(2 ** (bits - 1)) if signed else 0) <= number < 2**bits:
        raise Invalid([key], f"it does not fit in {bits} {'' if signed else 'unsigned '}bits")
    return number


def parse_msr(written: int | str) -> int:
    """A number or a name, in any case, and with or without the prefixes of the SDM and of Linux."""
    if isinstance(written, int) or written.strip()[:1].isdigit():
        return parse_number("msr", written, bits=32)
    name = written.strip().upper().removeprefix("MSR_").removeprefix("IA32_")
    name = name.replace("PERF_GLOBAL", "GLOBAL")
    if name not in _MSRS:
        raise Invalid(["msr"], no_such("MSR", name, _MSRS))
    return _MSRS[name]

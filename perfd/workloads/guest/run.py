"""Running a guest under each policy, on a fresh machine each time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import InitVar, asdict, dataclass
from typing import Any

from perfd.api.client import LocalClient
from perfd.cost.caveats import about_machine, described_by, keys_in_words
from perfd.cost.transcript import Listener
from perfd.errors import BadInput
from perfd.formats.guest.model import Expected, Guest, Loop, Step, unfold
from perfd.formats.machine import LoadedMachine
from perfd.model.machine.presets import with_preset
from perfd.workloads.guest.outcome import Failure, GuestRun, HostCount, PolicyRun
from perfd.workloads.tracing import Tracer, follow
from perfd_client import Client, PerfdError
from perfd_client.vpmu import GeneralProtection, Msr, PmiStorm, Vpmu, VpmuStats, msrs
from perfd_client.vpmu.counter import Counter as GuestCounter
from perfd_client.vpmu.msrs import Shape, numbered
from perfd_client.vpmu.vcpu import Policy

_CYCLES = {"intel": 0x3C, "amd": 0x76}
_SAMPLING = msrs.USR | msrs.OS | msrs.INT | msrs.EN


class ReplayedVpmu(Vpmu):
    """It can also do what only a trace asks for."""

    #: Overflows of a trace that no running counter could account for.
    overflows_missed = 0

    @property
    def shape(self) -> Shape:
        return self._vcpu.shape

    @property
    def has_every_counter(self) -> bool:
        return self._vcpu.registers.has_every_counter

    def trap(self) -> None:
        """Access an MSR, to no effect on any counter."""
        self._run(self._vcpu.exit(msr_trap=True))

    def overflow(self, counters: int, unseen: int) -> None:
        """Work until each of these has overflowed. `unseen` ones were set up before the trace."""
        registers = self._vcpu.registers
        # The real guest had its PMI, but an unmasking that the APIC handled alone is not traced.
        self.wrmsr(Msr.LVTPC, msrs.LVT_NMI, caller=self.cpu)
        for counter in registers.counters:
            if counter.mask & unseen:
                self._assume_sampling(counter)
            if counter.mask & counters:
                kernel = not counter.counts_in(kernel=False)
                code = counter.selector & msrs.RAW_EVENT_BITS
                is_counting = registers.allows(counter) and counter.counts_in(kernel=kernel)
                left = {f"r{code:x}": msrs.COUNTER_RANGE} if is_counting else {}
                while left and not registers.has_status(counter):
                    left = dict(self._run(self._vcpu.work_until_overflow(left, kernel=kernel)))
                self.overflows_missed += not registers.has_status(counter)

    def _assume_sampling(self, counter: GuestCounter) -> None:
        def set_bits(msr: int, bits: int) -> None:
            self.wrmsr(msr, self.rdmsr(msr, caller=self.cpu) | bits, caller=self.cpu)

        number, vendor = counter.mask.bit_length() - 1, self.shape.vendor
        if (fixed := number - msrs.FIXED_BIT) >= 0:
            set_bits(Msr.FIXED_CTR_CTRL, sum(msrs.FIXED_FIELD) << 4 * fixed)
        else:
            selectors = numbered(Msr.PERF_CTL0 if vendor == "amd" else Msr.PERFEVTSEL0)
            set_bits(selectors[number], _CYCLES[vendor] | _SAMPLING)
        set_bits(Msr.PERF_CNTR_GLOBAL_CTL if vendor == "amd" else Msr.GLOBAL_CTRL, counter.mask)
        self._run(counter.write(-1, self.cpu))


POLICIES: tuple[Policy, ...] = ("recreate", "reuse", "mediated")
FAILURES_KEPT_MAX = 20
OVERFLOWS_IN_A_STEP_MAX = 1_000_000
_LEDGER_FIGURES = (
    *("locks", "xcalls", "ipis", "wakeups", "exits"),
    *("local_calls", "opens", "vm_entries", "switched_msrs", "msr_traps"),
)
_VENDOR_NAMES = {"intel": "Intel", "amd": "AMD"}


def compare_policies(
    client: Client | LocalClient,
    guest: Guest,
    advance: Callable[[int], object] = int,
    tracer: Tracer | None = None,
    hear: Listener | None = None,
) -> GuestRun:
    """`advance` is told of each step, of which there are `guest.length` for each policy."""
    outcomes, assumptions = {}, list(guest.caveats)
    for policy in POLICIES:
        run = _Run(client, guest, policy, advance, tracer, hear)
        outcomes[policy] = run.outcome()
        assumptions += run.assumptions
    assumptions += _about_the_host(guest, outcomes.values())
    assumptions.append("Times are estimates from the cost profile, in which an exit is assumed.")
    return GuestRun(
        guest.name,
        guest.source,
        len(guest.vcpus),
        outcomes,
        list(dict.fromkeys(assumptions)),
        keys_in_words(guest.machine),
        len(client.machine_info()["cpus"]),
    )


def _about_the_host(guest: Guest, outcomes: Iterable[PolicyRun]) -> Iterator[str]:
    description = described_by(guest.machine)
    yield from (note.text for note in about_machine(LoadedMachine(description, [])))
    if not with_preset(description).running and any(each.figures["wakeups"] for each in outcomes):
        yield (
            "The host's other CPUs are taken to be idle, so a cross-call or the patching of the "
            "kernel's code wakes them. Say otherwise with the machine's `running`."
        )


def _spelled(value: int | None) -> str:
    return "no fault" if value is None else f"{value} ({value:#x})"


def _described(shape: Shape) -> str:
    counters = f"{shape.general} general and {shape.fixed} fixed counters"
    return f"an {_VENDOR_NAMES[shape.vendor]} PMU of version {shape.version} with {counters}"


@dataclass
class _Run:
    _client: Client | LocalClient
    _guest: Guest
    _policy: Policy
    _advance: Callable[[int], object]
    tracer: InitVar[Tracer | None]
    _hear: Listener | None

    def __post_init__(self, tracer: Tracer | None) -> None:
        client, guest, policy = self._client, self._guest, self._policy
        self.assumptions: list[str] = []
        self._vpmus: list[ReplayedVpmu] = []
        self._open: set[str] = set()
        try:
            client.call("machine.create", **self._machine())
        except PerfdError as error:
            raise self._bad(guest.machine_line, "machine", error) from None
        self._outcome = PolicyRun({}, client.stats_ledger())
        self._draw, self._undrawn = follow(client, tracer, f"{guest.name}: {policy}"), 0

    def outcome(self) -> PolicyRun:
        outcome, guest = self._outcome, self._guest
        self._run(guest.host, 0)
        if self._start_vcpus():
            self.assumptions += self._assumed_of_the_pmu()
            for step in guest.steps:
                self._run([step], 0, is_counted=guest.traced_on is None)
                self._advance(guest.traced_on is not None)
        outcome.ledger = self._client.stats_ledger()
        if undrawn := self._undrawn + self._draw():
            self.assumptions.append(f"The trace of {self._policy} lacks {undrawn:,} slices.")
        own = Counter(asdict(VpmuStats()))
        for vpmu in self._vpmus:
            own.update(asdict(vpmu.stats()))
        total: Any = outcome.ledger["total"]
        outcome.figures = {**own, **{name: total[name] for name in _LEDGER_FIGURES}}
        for vpmu in self._vpmus:
            vpmu.close()
        for name in self._open:
            outcome.host_events[name] = self._host_count(name)
        if missed := sum(vpmu.overflows_missed for vpmu in self._vpmus):
            self.assumptions.append(
                f"Overflows left out, as their counter was not running in the replay: {missed:,}."
            )
        return outcome

    def _machine(self) -> dict[str, Any]:
        machine = self._guest.machine
        if self._policy != "mediated":
            return machine
        kernel = with_preset(described_by(machine)).kernel
        if kernel is None or kernel.nmi_watchdog is False:
            return machine
        self.assumptions.append(
            "The mediated run has the host's NMI watchdog off. It counts in guests, so it is "
            "taken to keep a mediated guest from starting."
        )
        return {**machine, "kernel": {**(machine.get("kernel") or {}), "nmi_watchdog": False}}

    def _start_vcpus(self) -> bool:
        guest = self._guest
        for number, options in enumerate(guest.vcpus):

            def handler(_: object, number: int = number) -> None:
                self._run(guest.on_pmi, number)

            name = f"vcpu/{number}"
            try:
                self._vpmus.append(
                    ReplayedVpmu(
                        self._client, policy=self._policy, on_pmi=handler, name=name, **options
                    )
                )
            except (PerfdError, ValueError) as error:
                # The other policies have run, so it is only mediation that can be refused.
                if self._policy == "mediated" and isinstance(error, PerfdError):
                    self._outcome.refused = str(error)
                    return False
                raise self._bad(guest.vcpu_line, "vcpu", error) from None
        return True

    def _assumed_of_the_pmu(self) -> Iterator[str]:
        guest, shape = self._guest, self._vpmus[0].shape
        if (needed := guest.traced_on) and (
            needed.vendor != shape.vendor or min(map(int.__sub__, shape[1:], needed[1:])) < 0
        ):
            problem = f"it needs {_described(needed)}, but the machine offers {_described(shape)}"
            raise BadInput.at(guest.source, None, problem)
        for vendor in guest.vendors - {shape.vendor}:
            yield (
                f"The guest uses {_VENDOR_NAMES[vendor]}'s MSRs, which count nothing on this "
                f"{_VENDOR_NAMES[shape.vendor]} machine."
            )
        if self._policy == "mediated":
            has_all = all(vpmu.has_every_counter for vpmu in self._vpmus)
            yield (
                "The mediated vPMU follows the 2025 patches, and is checked against no kernel. "
                + (
                    "Of its counters' registers, only the event selectors trap."
                    if has_all
                    else "As this guest lacks some of the host's counters, RDPMC and the global "
                    "registers trap, besides the event selectors."
                )
            )
        elif (
            self._policy == "reuse" and self._client.machine_info()["changes"]["pause"] == "absent"
        ):
            yield "This kernel cannot pause an event, so `reuse` has to recreate each one."

    def _run(self, steps: Iterable[Step | Loop], vcpu: int, *, is_counted: bool = False) -> None:
        for number, step in unfold(steps, vcpu):
            self._advance(is_counted)
            self._undrawn += self._draw()
            name = step.arguments.get("name")
            if name in self._outcome.host_events and self._is_refused(name, step):
                continue
            try:
                value = self._perform(number, step.action, step.arguments)
            except GeneralProtection as fault:
                self._judge(number, step, None, f"#GP: {fault}")
            except (PerfdError, PmiStorm) as error:
                raise self._bad(step.line, step.action, error) from None
            else:
                self._judge(number, step, value, None)

    def _is_refused(self, name: str, step: Step) -> bool:
        return step.action != "host.open" and self._outcome.host_events[name].refused is not None

    def _perform(self, vcpu: int, action: str, arguments: dict[str, Any]) -> int | None:
        match action:
            case "pmis":
                return self._vpmus[vcpu].stats().pmis
            case "work":
                self._vpmus[vcpu].work(**arguments, overflows_max=OVERFLOWS_IN_A_STEP_MAX)
            case "host.open":
                home = self._vpmus[vcpu].cpu if self._vpmus else self._guest.vcpus[vcpu]["cpu"]
                self._open_host_event(
                    {**arguments, "cpu": home} if arguments["cpu"] is None else arguments
                )
            case "host.read":
                return self._client.event_read(**arguments)["value"]
            case "host.close":
                self._client.event_close(**arguments)
                self._open.discard(arguments["name"])
            case "clock.advance":
                self._client.clock_advance(**arguments)
            case _:
                value: int | None = getattr(self._vpmus[vcpu], action)(**arguments)
                return value
        return None

    def _open_host_event(self, arguments: dict[str, Any]) -> None:
        name, refused = arguments["name"], None
        try:
            self.assumptions += self._client.event_open(**arguments).get("assumptions", ())
            self._open.add(name)
        except PerfdError as error:
            if self._policy != "mediated" or error.code != "EOPNOTSUPP":
                raise
            refused = error.code
        self._outcome.host_events[name] = HostCount(arguments["event"], refused)

    def _host_count(self, name: str) -> HostCount:
        event = self._outcome.host_events[name].event
        try:
            reading = self._client.event_read(name)
        except PerfdError as error:
            return HostCount(event, error.code)
        return HostCount(event, None, reading["value"], reading["running"])

    def _judge(self, vcpu: int, step: Step, value: int | None, fault: str | None) -> None:
        expected, is_binding = step.expected, self._guest.traced_on is None
        if self._policy == "mediated":
            is_binding = step.expected_mediated is not None
            expected = step.expected_mediated or expected
        is_met = expected in (Expected(value, bool(fault)), Expected(None, bool(fault)))
        if self._hear is not None:
            answer = {"error": fault} if fault else {"value": value}
            what = f"{step.action} ({self._policy})"
            self._hear(f"{self._guest.source}:{step.line}", what, answer, is_met or not is_binding)
        if is_met:
            return
        outcome, wanted = self._outcome, "#GP" if expected.fault else _spelled(expected.value)
        outcome.failed_steps += is_binding
        outcome.differing_steps += not is_binding
        kept = outcome.failures if is_binding else outcome.differences
        if len(kept) < FAILURES_KEPT_MAX:
            kept.append(Failure(step.line, step.action, wanted, fault or _spelled(value), vcpu))

    def _bad(self, line: int | None, subject: str, error: Exception) -> BadInput:
        problem = error.message if isinstance(error, PerfdError) else str(error)
        return BadInput.at(self._guest.source, line, f"{subject}: {problem}")

"""Running a guest under each policy, on a fresh machine each time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import InitVar, asdict, dataclass
from typing import Any

from perfd.api.client import LocalClient
from perfd.cost.caveats import about_machine, described_by, keys_in_words
from perfd.cost.transcript import Listener
from perfd.errors import BadInput
from perfd.formats.guest.model import Expected, Guest, Loop, Step, takes_time, unfold
from perfd.formats.machine import LoadedMachine
from perfd.model.machine.presets import with_preset
from perfd.workloads.guest.agent import RunningAgent
from perfd.workloads.guest.outcome import Failure, GuestRun, HostCount, PolicyRun
from perfd.workloads.guest.sharing import OVERFLOWS_IN_A_STEP_MAX, Sharing
from perfd.workloads.guest.twins import find_twins, with_twins
from perfd.workloads.guest.vcpu import ReplayedVpmu
from perfd.workloads.tracing import Tracer, follow
from perfd_client import Client, PerfdError
from perfd_client.vpmu import GeneralProtection, PmiStorm, VpmuStats
from perfd_client.vpmu.msrs import COUNTER_RANGE, Shape
from perfd_client.vpmu.vcpu import Policy

POLICIES: tuple[Policy, ...] = ("recreate", "reuse", "mediated")
FAILURES_KEPT_MAX = 20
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
        self._twins: dict[int, int] = {}
        #: How many vCPUs each one stands for.
        self._weights = [1] * len(guest.vcpus)
        self._is_followed = tracer is not None or self._hear is not None
        self._agent = guest.agent and RunningAgent(client, guest.agent)
        self._sharing = Sharing(client, guest, self._agent.read if self._agent else dict)
        self._line_of_run: int | None = None

    def outcome(self) -> PolicyRun:
        outcome, guest = self._outcome, self._guest
        self._run(guest.host, 0)
        if self._start_vcpus():
            self.assumptions += self._assumed_of_the_pmu()
            self._start_agent()
            self._leave_out_twins()
            for step in guest.steps:
                self._run([step], 0, is_counted=guest.traced_on is None)
                self._advance(guest.traced_on is not None)
        outcome.ledger, outcome.elapsed_ns = self._client.stats_ledger(), self._sharing.elapsed_ns
        if self._twins:
            outcome.ledger = with_twins(outcome.ledger, self._twins)
            if self._agent:
                self._agent.for_twins.pay(outcome.ledger)
        if outcome.elapsed_ns:
            self.assumptions += self._assumed_of_time()
        if undrawn := self._undrawn + self._draw():
            self.assumptions.append(f"The trace of {self._policy} lacks {undrawn:,} slices.")
        own = Counter(asdict(VpmuStats()))
        for vpmu, weight in zip(self._vpmus, self._weights, strict=False):
            own.update({name: weight * each for name, each in asdict(vpmu.stats()).items()})
        total: Any = outcome.ledger["total"]
        outcome.figures = {**own, **{name: total[name] for name in _LEDGER_FIGURES}}
        for vpmu in self._vpmus:
            vpmu.close()
        for name in self._open:
            outcome.host_events[name] = self._host_count(name)
        if self._agent and not outcome.refused:
            outcome.host_events |= self._agent.read()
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

    def _start_agent(self) -> None:
        try:
            if self._agent:
                self.assumptions += self._agent.open(is_mediated=self._policy == "mediated")
        except PerfdError as error:
            raise self._bad(self._guest.agent_line, "agent", error) from None

    def _leave_out_twins(self) -> None:
        """Run only one of the CPUs that are alike, unless a trace or `versus` follows each step."""
        if self._is_followed or (self._agent and self._agent.has_shared_event):
            return
        self._twins = twins = find_twins(self._guest, self._client.machine_info()["cpus"])
        models = Counter(twins.values())
        self._weights = [(v["cpu"] not in twins) + models[v["cpu"]] for v in self._guest.vcpus]
        if self._agent:
            self._agent.skip(twins)

    def _assumed_of_time(self) -> Iterator[str]:
        yield "Time passes only in `run`: exits and handlers cost time, but delay nothing."
        if not self._guest.workload:
            yield "The guest is taken to run a typical workload. Give yours as `workload`."
        if self._twins:
            yield f"CPUs that do what another does, and so have its figures: {len(self._twins):,}."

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
            if isinstance(step, Loop):
                body = [Loop(step.times, step.body)]
                self._run_side_by_side(body, step.vcpus or (), is_counted=is_counted)
            elif step.action == "run":
                self._run_side_by_side([step], [number], is_counted=is_counted)
            elif self._weights[number]:
                self._step(number, step, is_counted=is_counted)

    def _run_side_by_side(
        self, steps: Iterable[Step | Loop], vcpus: Iterable[int], *, is_counted: bool
    ) -> None:
        def program(vcpu: int) -> Iterator[int]:
            for _, step in unfold(steps, vcpu):
                assert isinstance(step, Step)
                if step.action == "run":
                    self._advance(is_counted * self._weights[vcpu])
                    self._line_of_run = step.line
                    yield step.arguments["ns"]
                else:
                    self._step(vcpu, step, is_counted=is_counted)

        try:
            self._sharing.run({self._vpmus[n]: program(n) for n in vcpus if self._weights[n]})
        except (PerfdError, PmiStorm) as error:
            raise self._bad(self._line_of_run, "run", error) from None

    def _step(self, vcpu: int, step: Step, *, is_counted: bool) -> None:
        self._advance(is_counted * self._weights[vcpu])
        self._undrawn += self._draw()
        name = step.arguments.get("name")
        if name in self._outcome.host_events and self._is_refused(name, step):
            return
        is_read = step.action in ("rdmsr", "rdpmc")
        overhead = self._vpmus[vcpu].overhead_in(step.arguments) if is_read else 0
        try:
            value = self._perform(vcpu, step.action, step.arguments)
        except GeneralProtection as fault:
            self._judge(vcpu, step, None, f"#GP: {fault}")
        except (PerfdError, PmiStorm) as error:
            raise self._bad(step.line, step.action, error) from None
        else:
            self._judge(vcpu, step, value, None, overhead)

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

    def _judge(
        self, vcpu: int, step: Step, value: int | None, fault: str | None, overhead: int = 0
    ) -> None:
        expected, is_binding = step.expected, self._guest.traced_on is None
        if self._policy == "mediated":
            is_binding = step.expected_mediated is not None
            expected = step.expected_mediated or expected
        is_met = expected in (Expected(value, bool(fault)), Expected(None, bool(fault)))
        actual = fault
        if overhead and value is not None and expected.value == (value - overhead) % COUNTER_RANGE:
            # Stored files expect the count of their `work` alone, and none of them has a `run`.
            is_binding = is_binding and takes_time(self._guest.steps)
            actual = f"{_spelled(value)}, with {overhead:,} for its own accesses and exits"
        if self._hear is not None:
            answer = {"error": fault} if fault else {"value": value}
            what = f"{step.action} ({self._policy})"
            self._hear(f"{self._guest.source}:{step.line}", what, answer, is_met or not is_binding)
        if is_met:
            return
        outcome, wanted = self._outcome, "#GP" if expected.fault else _spelled(expected.value)
        outcome.failed_steps += is_binding * self._weights[vcpu]
        outcome.differing_steps += (not is_binding) * self._weights[vcpu]
        kept = outcome.failures if is_binding else outcome.differences
        if len(kept) < FAILURES_KEPT_MAX:
            kept.append(Failure(step.line, step.action, wanted, actual or _spelled(value), vcpu))

    def _bad(self, line: int | None, subject: str, error: Exception) -> BadInput:
        problem = error.message if isinstance(error, PerfdError) else str(error)
        return BadInput.at(self._guest.source, line, f"{subject}: {problem}")

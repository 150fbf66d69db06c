"""Reading a guest's program, in YAML or JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import asdict

from perfd.errors import Refusal, no_such
from perfd.formats.guest.model import (
    ACTIONS,
    HOST_ACTIONS,
    STEPS_MAX,
    TIME_SLICE_NS,
    VCPUS_MAX,
    Agent,
    Expected,
    Guest,
    Loop,
    Step,
    Vcpu,
    Workload,
    count_steps,
    parse_msr,
    parse_number,
    takes_time,
    time_asked,
    vendor_of,
    walk,
)
from perfd.formats.migrations import migrate_machine
from perfd.formats.steps import Header, StepReader, check_keys
from perfd.model.machine.checking import DEPTH_MAX, Invalid, check
from perfd.model.machine.description import Description, Natural, Strict
from perfd.model.machine.machine import Machine
from perfd_client.vpmu.msrs import COUNTER_RANGE, Vendor

_DEFAULT_PRESET = "intel-server"


class _Header(Header):
    vcpu: Vcpu | None = None
    vcpus: (
        Annotated[int, Meta(ge=1, le=VCPUS_MAX)]
        | Annotated[list[Vcpu], Meta(min_length=1, max_length=VCPUS_MAX)]
        | None
    ) = None
    vcpus_per_cpu: Annotated[int, Meta(ge=1, le=VCPUS_MAX)] = 1
    time_slice_ns: Annotated[int, Meta(ge=10_000, le=10**18)] = TIME_SLICE_NS
    workload: Workload | None = None
    agent: Agent | None = None
    host: Any = None
    on_pmi: Any = None


class _Block(Strict):
    steps: Any = None
    repeat: Annotated[int, Meta(ge=0, le=STEPS_MAX)] = 1
    vcpu: Natural | Literal["all"] | None = None


class ProgramReader(StepReader[Guest]):
    noun, verb, sample = "guest", "action", "{rdmsr: {msr: PMC0}}"
    bare = ("sleep", "emulate", "exit")

    def __init__(self, source: str, line: int, machine: dict[str, Any] | None) -> None:
        super().__init__(source, line)
        self._given_machine = machine
        self._vendors: set[Vendor] = set()
        self._is_before_start = False
        self._counted: dict[str, None] = {}

    def read(self, data: Any) -> Guest:
        header = self.header(data, _Header)
        with self.blaming(data, "machine", label="machine: "):
            machine = self._description(migrate_machine(header.machine))
            self._machine = Machine(machine)
        with self.blaming(data):
            self._vcpus = self._vcpus_of(header)
        on_pmi = [] if data.get("on_pmi") is None else self._steps(data, "on_pmi", 0)
        with self.blaming(data):
            if takes_time(on_pmi):
                raise Invalid(["on_pmi"], "a handler takes no time; use `work` in place of `run`")
        workload = {k: rates for k, rates in asdict(header.workload or Workload()).items() if rates}
        with self.blaming(data, "workload", label="workload: "):
            for mode, rates in workload.items():
                self._machine.signals(rates, mode)
                self._counted |= dict.fromkeys(rates)
        if header.agent is not None:
            with self.blaming(data, "agent", label="agent: "):
                self._machine.online_cpu(header.agent.cpu, "cpu")
        steps = self._steps(data, "steps", 0)
        with self.blaming(data):
            self._check_time(header, steps, on_pmi)
        self._is_before_start = True
        host = [] if data.get("host") is None else self._steps(data, "host", 0)
        return Guest(
            name=self.name(header),
            source=self.source,
            machine=msgspec.to_builtins(machine),
            machine_line=self.line_of(data, "machine"),
            vcpus=self._vcpus,
            vcpu_line=self.line_of(data, next((k for k in data if "vcpu" in k), "machine")),
            host=host,
            on_pmi=on_pmi,
            steps=steps,
            length=count_steps(host + steps),
            vendors=self._vendors,
            workload=workload,
            agent=header.agent,
            agent_line=self.line_of(data, "agent", "events"),
            time_slice_ns=header.time_slice_ns,
            caveats=list(self._stand_ins()),
        )

    def _check_time(
        self, header: _Header, steps: list[Step | Loop], on_pmi: list[Step | Loop]
    ) -> None:
        """Each time slice, and each of an agent's reads, is as much work as a step."""
        moves = any(isinstance(s, Step) and s.action == "migrate" for s in walk(steps + on_pmi))
        crowds = Counter(None if moves else each["cpu"] for each in self._vcpus).values()
        shared_ns = time_asked(steps, alone_too=False) * sum(each for each in crowds if each > 1)
        counts = {"time slices": shared_ns // header.time_slice_ns}
        if agent := header.agent:
            events = len(agent.events) * len(self._machine.system.cpus)
            counts["reads by the agent"] = time_asked(steps) // agent.interval_ns * events
        for what, count in counts.items():
            if count > STEPS_MAX:
                problem = f"its runs take {count:,} {what}, past the limit of {STEPS_MAX:,}"
                raise Invalid(["steps"], problem)

    def _stand_ins(self) -> Iterator[str]:
        for name in self._counted:
            with suppress(Refusal):  # Work can be of a kind that no event counts.
                yield from filter(None, [self._machine.resolve(name)[0][0].assumption])

    def _description(self, written: Any) -> Description:
        if self._given_machine is not None:
            return check(self._given_machine, Description)
        written = {"preset": written} if isinstance(written, str) else written
        machine = check({} if written is None else written, Description, "key")
        machine.preset = machine.preset or _DEFAULT_PRESET
        return machine

    def _vcpus_of(self, header: _Header) -> list[dict[str, Any]]:
        """One that names no CPU follows the vCPU before it, and the first has CPU 1.

        After the machine's last CPU they begin again at the first vCPU's.
        """
        if isinstance(header.vcpus, list):
            if header.vcpu is not None:
                raise Invalid(["vcpu"], "with a list of `vcpus`, put these keys in each of them")
            vcpus = [asdict(each) for each in header.vcpus]
        else:
            first = asdict(header.vcpu or Vcpu())
            vcpus = [first, *({**first, "cpu": None} for _ in range((header.vcpus or 1) - 1))]
        online = [each.number for each in self._machine.system.cpus if each.online]
        cpu, sharing = 0, header.vcpus_per_cpu
        for number, vcpu in enumerate(vcpus):
            if vcpu["cpu"] is not None:
                cpu, sharing = vcpu["cpu"], 0
            elif sharing == header.vcpus_per_cpu:
                again = vcpus[0]["cpu"] if number else online[0]
                cpu, sharing = next((each for each in online if each > cpu), again), 0
            vcpu["cpu"], sharing = cpu, sharing + 1
        return vcpus

    def _steps(self, parent: dict[str, Any], key: str, depth: int) -> list[Step | Loop]:
        with self.blaming(parent):
            if depth > DEPTH_MAX:
                raise Invalid([key], f"loops are nested past the limit of {DEPTH_MAX}")
        steps = [self._item(data, depth) for _, data in self.steps(parent, key)]
        with self.blaming(parent):
            if count_steps(steps) > STEPS_MAX:
                raise Invalid([key], f"its loops pass the limit of {STEPS_MAX} steps")
        return steps

    def _item(self, data: dict[str, Any], depth: int) -> Step | Loop:
        if "repeat" in data or "steps" in data:
            with self.blaming(data):
                block = check_keys(data, _Block)
                vcpus = self._chosen(block.vcpu)
            return self._block(data, block.repeat, self._steps(data, "steps", depth + 1), vcpus)
        with self.blaming(data):
            vcpus = self._chosen(check({"vcpu": data.get("vcpu")}, _Block).vcpu)
        return (
            self._step(data) if vcpus is None else self._block(data, 1, [self._step(data)], vcpus)
        )

    def _block(
        self, data: dict[str, Any], times: int, body: list[Step | Loop], vcpus: Sequence[int] | None
    ) -> Loop:
        is_timed = len(vcpus or ()) > 1 and takes_time(body)
        with self.blaming(data):
            if is_timed and any(isinstance(each, Loop) and each.vcpus for each in walk(body)):
                raise Invalid(["vcpu"], "its vCPUs run side by side, so no step in it can name one")
        return Loop(times, body, vcpus, is_timed)

    def _chosen(self, vcpu: int | str | None) -> Sequence[int] | None:
        count = len(self._vcpus)
        if not isinstance(vcpu, int):
            return None if vcpu is None else range(count)
        if vcpu >= count:
            raise Invalid(["vcpu"], f"there is no vCPU {vcpu}: `vcpus` gives {count}, from 0")
        return (vcpu,)

    def _step(self, data: dict[str, Any]) -> Step:
        with self.blaming(data):
            action, written = self.action({key: data[key] for key in data if key != "vcpu"})
            if action not in ACTIONS:
                raise Invalid([], no_such("action", action, [*ACTIONS, "repeat"]))
            if self._is_before_start and action not in HOST_ACTIONS:
                raise Invalid([], f"no vCPU has started in `host`; move {action} to `steps`")
        takes, gives = ACTIONS[action]
        with self.blaming(data, action, label=f"{action}: "):
            arguments = asdict(check(written, takes))
            arguments = {key: self._argument(key, value) for key, value in arguments.items()}
        expect, mediated = data.get("expect", {}), None
        if isinstance(expect, dict) and "mediated" in expect:
            with self.blaming(expect, "mediated", label="expect: mediated: "):
                mediated = _expected(expect["mediated"], gives)
            expect = {key: expect[key] for key in expect if key != "mediated"}
        with self.blaming(data, "expect", label="expect: "):
            return Step(action, arguments, self.line_of(data), _expected(expect, gives), mediated)

    def _argument(self, key: str, written: Any) -> Any:
        match key:
            case "msr":
                if vendor := vendor_of(msr := parse_msr(written)):
                    self._vendors.add(vendor)
                return msr
            case "index":
                return parse_number(key, written, bits=32)
            case "value":
                return parse_number(key, written, bits=64, signed=True)
            case "cpu" | "caller" if written is not None:
                self._machine.online_cpu(written, key)
            case "counts":
                self._machine.signals(written, key)
                self._counted |= dict.fromkeys(written)
        return written


def _expected(written: Any, gives: type[Strict]) -> Expected:
    # Nil is refused, since it is what YAML makes of `expect: #GP`.
    expect = msgspec.to_builtins(check(written, gives, "key"))
    if len(expect) > 1:
        raise Invalid([], "give `value` or `error`, not both")
    value = expect.get("value")
    if value is not None:
        value = parse_number("value", value, bits=64, signed=True)
        value += COUNTER_RANGE if value < 0 else 0
    return Expected(value, "error" in expect)

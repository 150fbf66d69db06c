"""The host's side: the vCPU's thread and its events, as calls to the daemon."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import NamedTuple

from perfd_client.vpmu.msrs import IN_TX_CP, OS, RAW_EVENT_BITS, USR, Msr, Shape
from perfd_client.vpmu.stats import VpmuStats
from perfd_client.vpmu.steps import Steps, call, call_all
from perfd_client.wire import Call, PerfdError, Reply, unwrap

_REPROGRAMMING = ("event.pause", "event.period", "event.enable")


class Host(NamedTuple):
    """Its PMU, and which of two kernel changes it has."""

    shape: Shape
    can_pause: bool
    skips_paused: bool
    has_tsx: bool
    #: Whether its daemon takes `msr_trap`, which came with the list of changes.
    times_traps: bool
    #: Whether it takes `counted`, which came with `core_only`.
    counts_entries_once: bool


def look_at_host(cpu: int) -> Steps[Host]:
    registers, info = yield from call_all(("cpu.msrs", {"cpu": cpu}), ("machine.info", {}))
    present = {each["msr"] for each in registers["msrs"]}

    def how_many(first: Msr, stride: int = 1) -> int:
        return len(list(takewhile(present.__contains__, count(first, stride))))

    if {"cpu_core", "cpu_atom"} <= {pmu["name"] for pmu in info["pmus"]}:
        raise ValueError("KVM gives guests no PMU on a machine with two kinds of core")
    if general := how_many(Msr.PERFEVTSEL0):
        shape = Shape("intel", 1 + (Msr.GLOBAL_CTRL in present), general, how_many(Msr.FIXED_CTR0))
    elif general := how_many(Msr.PERF_CTL0, 2):
        shape = Shape("amd", 1 + (Msr.PERF_CNTR_GLOBAL_CTL in present), general, 0)
    else:
        raise ValueError(
            "a vPMU needs a machine with an AMD or Intel core PMU, such as intel-server"
        )
    # A daemon of 0.1.0 lists no changes, and has both.
    changes = info.get("changes", {})
    return Host(
        shape,
        changes.get("pause") != "absent",
        changes.get("skip_paused") != "absent",
        any("in_tx" in pmu.get("formats", ()) for pmu in info["pmus"]),
        bool(changes),
        bool(changes) and "core_only" in info,
    )


def _is_displaced(outcome: Reply | PerfdError) -> bool:
    """A refusal begins with the argument at fault: here the task, which has lost its CPU."""
    return (
        isinstance(outcome, PerfdError)
        and outcome.code == "EINVAL"
        and outcome.message.startswith("name:")
    )


class Thread:
    """The task that runs the vCPU, and that its events follow.

    Another task may take its CPU at any time. It finds that out when a call is refused.
    """

    def __init__(self, host: Host, name: str, cpu: int) -> None:
        self.host = host
        self.name = name
        self.cpu = cpu
        self.running = self.in_guest = False
        #: Whether it is inside KVM_RUN, even if asleep, and so holds the vCPU's mutex.
        self.in_kvm = False
        self.stats = VpmuStats()
        #: A machine without virtualization still lets its registers be tried. Only work fails.
        self._cannot_enter: PerfdError | None = None

    def start(self, *, mediated: bool) -> Steps[None]:
        yield from call("task.create", name=self.name)
        try:
            # With no rates, the guest counts nothing when somebody else moves the clock.
            yield from call("task.workload", name=self.name)
            if mediated:
                yield from call("vcpu.mediate", name=self.name)
            yield from self.run_on(self.cpu)
        except PerfdError:
            yield from self.end()
            raise

    def run_on(self, cpu: int) -> Steps[None]:
        yield from call("task.run", name=self.name, cpu=cpu)
        self.cpu, self.running, self.in_guest = cpu, True, False

    def sleep(self) -> Steps[None]:
        yield from call("task.sleep", name=self.name)
        self.running = self.in_guest = False

    def end(self) -> Steps[None]:
        yield from call("task.exit", name=self.name)

    def enter(self, *, after_overflow: bool = False) -> Steps[None]:
        counted = {"counted": True} if after_overflow and self.host.counts_entries_once else {}
        try:
            yield from call("vcpu.enter", name=self.name, **counted)
        except PerfdError as error:
            if error.code == "ENODEV":
                self._cannot_enter = error
            elif not _is_displaced(error):
                raise
        self.in_guest = self.in_kvm = True

    def exit(self, *, msr_trap: bool = False) -> Steps[bool]:
        """Leave the guest. False if it had lost its CPU."""
        if self.in_guest and not self._cannot_enter:
            cause = {"msr_trap": msr_trap} if self.host.times_traps else {}
            yield from self._call_in_guest("vcpu.exit", **cause)
        self.in_guest = False
        return self.running

    def exit_and_enter_fast(self, *, msr_trap: bool) -> Steps[Reply | None]:
        """None if it had lost its CPU."""
        if self._cannot_enter:
            return {}
        return (yield from self._call_in_guest("vcpu.exit", msr_trap=msr_trap, fast=True))

    def work(
        self, counts: Mapping[str, int], counters: Sequence[object], *, kernel: bool
    ) -> Steps[Reply | None]:
        """Work up to the first overflow. None if it had lost its CPU."""
        if self._cannot_enter:
            raise self._cannot_enter
        work: dict[str, object] = {"counts": dict(counts), "kernel": kernel}
        if counters:
            work["counters"] = counters
        return (yield from self._call_in_guest("vcpu.work", **work))

    def _call_in_guest(self, method: str, **arguments: object) -> Steps[Reply | None]:
        (outcome,) = yield [(method, {"name": self.name, **arguments})]
        if _is_displaced(outcome):
            self.running = self.in_guest = False
            return None
        return unwrap(outcome)


class HostEvent:
    """The perf event behind one guest counter. `caller` is always the CPU that does the call."""

    def __init__(self, thread: Thread, name: str, selector: int) -> None:
        self.selector = selector
        self.paused = False
        self._thread = thread
        self._name = name
        self._lost = False

    @property
    def samples(self) -> bool:
        """An interrupt would abort the transaction, and undo the count that caused it."""
        return not (self._thread.host.has_tsx and self.selector & IN_TX_CP)

    def open(self, period: int) -> Steps[None]:
        self._thread.stats.perf_calls += 1
        yield from call(
            "event.open",
            name=self._name,
            event=f"r{self.selector & RAW_EVENT_BITS:x}",
            task=self._thread.name,
            pinned=True,
            period=period if self.samples else 0,
            exclude_host=True,
            exclude_user=not self.selector & USR,
            exclude_kernel=not self.selector & OS,
            **self._context(self._thread.cpu),
        )
        self._thread.stats.creations += 1

    def check_lost(self) -> Steps[bool]:
        """Whether it is in error, for want of a counter. Looking disturbs nothing."""
        if not self._lost:
            self._note((yield from call("event.info", name=self._name)))
        return self._lost

    def read(self, caller: int) -> Steps[int]:
        """`perf_event_read_value`, which unlike `event.read` also serves an event in error."""
        self._thread.stats.perf_calls += 1
        if not (yield from self.check_lost()):
            try:
                return int((yield from call("event.read", name=self._name, caller=caller))["value"])
            except PerfdError as error:
                if error.code != "ENODATA":
                    raise
        # Disabling an event in error changes nothing, and costs what the read would: a lock round.
        _, info = yield from call_all(
            self._call("event.disable", caller), self._call("event.info", caller, count=True)
        )
        return int(info["count"])

    def pause(self, caller: int) -> Steps[int]:
        """Stop it, and take its count."""
        self._thread.stats.perf_calls += 1
        info, paused = yield from call_all(
            self._call("event.info", caller), self._call("event.pause", caller, reset=True)
        )
        self._note(info)
        self.paused = True
        return int(paused["value"])

    def set_period(self, period: int, caller: int) -> Steps[None]:
        yield from call_all(*self._new_period(period, caller))

    def _new_period(self, period: int, caller: int) -> list[Call]:
        self._thread.stats.perf_calls += self.samples
        return [self._call("event.period", caller, period=period)] * self.samples

    def resume(self, period: int, caller: int) -> Steps[None]:
        yield from call_all(*self._new_period(period, caller), self._call("event.enable", caller))
        self.paused = self._lost = False
        self._thread.stats.reuses += 1
        self._thread.stats.perf_calls += 1

    def release(self, caller: int) -> Steps[None]:
        yield from call_all(self._call("event.close", caller))
        self._thread.stats.releases += 1
        self._thread.stats.perf_calls += 1

    def _note(self, info: Reply) -> None:
        if info["state"] == "error" and not self._lost:
            self._lost = True
            self._thread.stats.losses += 1

    def _call(self, method: str, caller: int, **arguments: object) -> Call:
        context = self._context(caller) if method in _REPROGRAMMING else {"caller": caller}
        return method, {"name": self._name, **context, **arguments}

    def _context(self, caller: int) -> dict[str, object]:
        """From VM entry until a full exit, the fast path included, its CPU has interrupts off."""
        irqs_off = self._thread.in_guest and caller == self._thread.cpu
        return {"caller": caller, "irqs_off": True} if irqs_off else {"caller": caller}

"""The operations' system calls on the model, and what it predicts beside what was measured."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from perfd.api.client import LocalClient
from perfd.model.machine.changes import MODELLED_LINUX, in_linux, version_of
from perfd.programs import abi
from perfd.programs.link import Link
from perfd.programs.process import OpenEvent
from perfd.programs.syscalls import SystemCalls
from perfd.studies.verify.linux import native_architecture
from perfd.studies.verify.measure import ROUNDS, measure
from perfd.studies.verify.operations import OPERATIONS, READ_BYTES, Counted, Kernel, Operation
from perfd.studies.verify.placement import choose_cpus

_REPEATS = 8
# Where two CPUs lie makes no difference to a software event, so any two stand for the real ones.
_CALLER, _TARGET = 0, 1
_CALLER_PID, _SLEEPER_PID, _SPINNER_PID = 1, 2, 3
_FIGURES = {
    Counted.CALLS: "ipis",
    Counted.IPIS: "ipis",
    Counted.TIMERS: "overflows",
    Counted.OVERFLOWS: "overflows",
}


def predict(operation: Operation, architecture: str = "x86_64", release: str = "") -> float:
    """What the target suffers for each repeat of the operation, by that Linux's rules."""
    kernel = _ModelKernel("neoverse-v1" if architecture == "aarch64" else "skylake-x", release)
    action = operation.prepare(kernel)
    before = kernel.count(operation.counted)
    for _ in range(_REPEATS):
        action()
    return (kernel.count(operation.counted) - before) / _REPEATS


class _ModelKernel(Kernel):
    def __init__(self, preset: str, release: str) -> None:
        super().__init__(_CALLER, _TARGET, _SLEEPER_PID)
        shape = {"packages": 1, "cores": 2, "threads": 1}
        kernel = {"nmi_watchdog": False, "changes": in_linux(release)}
        self._client = LocalClient({"preset": preset, **shape, "kernel": kernel})
        link = Link(self._client)
        self._system = SystemCalls(link, home=_TARGET)
        # The second puts the first to sleep.
        for pid in (_SLEEPER_PID, _SPINNER_PID):
            link.run(self._system.add_thread(pid))
        self._sleeper = link.tasks[self._system.threads[_SLEEPER_PID]]
        self._thread = self._system.add_thread(_CALLER_PID)
        self._thread.cpu = _CALLER
        self._events: list[OpenEvent] = []

    def count(self, counted: Counted) -> int:
        entries = [
            each for each in self._client.stats_ledger()["entries"] if each["cpu"] == _TARGET
        ]
        if counted is Counted.STOPPER_RUNS:
            entries = [each for each in entries if each["cause"] == "stopper"]
        figure = _FIGURES.get(counted, "thread_wakeups")
        return sum(cast(Mapping[str, int], each["figures"])[figure] for each in entries)

    def move(self, cpu: int) -> None:
        self._system.sched_setaffinity(self._thread, frozenset({cpu}))

    def wait(self, ns: int) -> None:
        self._client.clock_advance(ns)

    def wake_sleeper(self) -> None:
        self._client.task_visit(self._sleeper, _TARGET)
        self._client.task_sleep(self._sleeper)

    def perf_event_open(self, attr: abi.EventAttr, pid: int, cpu: int, group_fd: int) -> int:
        opened = self._system.open(
            self._thread,
            attr,
            cpu=None if cpu < 0 else cpu,
            target=self._system.threads.get(pid or _CALLER_PID),
            leader=None if group_fd < 0 else self._events[group_fd],
        )
        self._events.append(opened)
        return len(self._events) - 1

    def read(self, event: int) -> None:
        self._system.read(self._thread, self._events[event], READ_BYTES)

    def ioctl(self, event: int, request: abi.Ioctl) -> None:
        self._system.control(self._thread, self._events[event], request)

    def close(self, event: int) -> None:
        self._system.release(self._thread, self._events[event])


@dataclass(frozen=True)
class Comparison:
    """The target's interrupts, and the caller's time, for one repeat of an operation."""

    name: str
    title: str
    predicted: float
    measured: float
    time_ns: float
    #: Set if this kernel skips a call, and is between a version that does and one that does not.
    known_difference: str | None
    tolerance: float

    @property
    def agrees(self) -> bool:
        return self.predicted - self.tolerance <= self.measured <= self.predicted + self.tolerance


@dataclass(frozen=True)
class Verification:
    kernel: str
    architecture: str
    caller: int
    target: int
    count: int
    rounds: int
    operations: list[Comparison]
    #: A sentence for each operation that needs what this host lacks.
    unmeasured: list[str]
    #: The kernel changes that the model was given, because this release has them.
    changes: list[str]

    @property
    def agrees(self) -> bool:
        return all(operation.agrees for operation in self.operations)

    @property
    def explained(self) -> bool:
        return all(each.agrees or each.known_difference for each in self.operations)


def compare_with_kernel(caller: int | None, target: int | None, count: int) -> Verification:
    """Measure and predict each operation. `BadInput` gives the remedy where it cannot run."""
    numbers = native_architecture()
    caller, target = choose_cpus(caller, target)
    measurements = measure(OPERATIONS, numbers, caller, target, count)
    release = platform.release()
    changes = in_linux(release)
    is_uncertain = version_of(release) > MODELLED_LINUX and not changes
    comparisons = [
        Comparison(
            each.name,
            each.title,
            predict(each, platform.machine(), release),
            measured.interrupts,
            measured.time_ns,
            each.known_difference
            if measured.interrupts <= each.tolerance and is_uncertain
            else None,
            each.tolerance,
        )
        for each in OPERATIONS
        if (measured := measurements.get(each.name))
    ]
    unmeasured = [
        f"Not measured: {each.title}. It needs {each.needs}."
        for each in OPERATIONS
        if each.name not in measurements
    ]
    return Verification(
        release,
        platform.machine(),
        caller,
        target,
        count,
        ROUNDS,
        comparisons,
        unmeasured,
        list(changes),
    )

"""What a vPMU does, and the one that does it over a blocking client."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from perfd_client.vpmu.steps import RUN_HANDLER, Steps
from perfd_client.vpmu.vcpu import Options, Policy, Vcpu, start_vcpu
from perfd_client.wire import Call, PerfdError, Reply

P = ParamSpec("P")
T = TypeVar("T")


class Pipelining(Protocol):
    def pipeline(self, calls: Iterable[Call]) -> list[Reply | PerfdError]: ...


class Operation(Generic[P, T]):
    """A method of `Vcpu`, whose steps `Vpmu` runs and `AsyncVpmu` awaits."""

    def __init__(self, steps: Callable[Concatenate[Vcpu, P], Steps[T]]) -> None:
        self._invoke = wraps(steps)(lambda vpmu, *a, **k: vpmu._run(steps(vpmu._vcpu, *a, **k)))

    @overload
    def __get__(self, vpmu: "Vpmu", owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, vpmu: "Operations", owner: type) -> Callable[P, Awaitable[T]]: ...
    def __get__(self, vpmu: object, owner: type) -> Any:
        return self._invoke.__get__(vpmu, owner)


class Operations:
    _vcpu: Vcpu

    @property
    def name(self) -> str:
        return self._vcpu.thread.name

    @property
    def cpu(self) -> int:
        """Where the vCPU runs, or last ran."""
        return self._vcpu.thread.cpu

    rdmsr = Operation(Vcpu.rdmsr)
    wrmsr = Operation(Vcpu.wrmsr)
    rdpmc = Operation(Vcpu.rdpmc)
    work = Operation(Vcpu.work)
    emulate = Operation(Vcpu.emulate)
    run = Operation(Vcpu.run)
    exit = Operation(Vcpu.exit)
    sleep = Operation(Vcpu.sleep)
    migrate = Operation(Vcpu.migrate)
    stats = Operation(Vcpu.stats)


class Vpmu(Operations):
    """One vCPU's PMU, on the machine that `client` points at. Its guest starts running on `cpu`.

    `reuse` pauses a counter's host event and resumes it if it can; `recreate` always releases it;
    `mediated` has no events, and lends the guest the CPU's counters.
    `version`, `general` and `fixed` are by default the most that the host can offer. The thread is
    the task `name`, by default unique, and its events are `name/pmcN`.
    """

    def __init__(
        self,
        client: Pipelining,
        cpu: int,
        *,
        policy: Policy = "reuse",
        on_pmi: Callable[["Vpmu"], object] | None = None,
        name: str | None = None,
        version: int | None = None,
        general: int | None = None,
        fixed: int | None = None,
        full_width_writes: bool = True,
        cr4_pce: bool = False,
    ) -> None:
        self._client = client
        self._on_pmi = on_pmi
        options = Options(policy, name, version, general, fixed, full_width_writes, cr4_pce)
        self._vcpu = self._run(start_vcpu(cpu, options))

    def close(self, *, caller: int | None = None) -> None:
        """Release the events, from `caller` or the vCPU's own CPU, and end its thread."""
        self._run(self._vcpu.close(caller))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[T]) -> T:
        outcomes = None
        with closing(steps):
            while True:
                try:
                    wanted = steps.send(outcomes)
                except StopIteration as end:
                    result: T = end.value
                    return result
                if wanted is not RUN_HANDLER:
                    outcomes = self._client.pipeline(wanted)
                elif self._on_pmi is not None:
                    self._on_pmi(self)

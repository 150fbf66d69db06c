"""What a vPMU does, and the one that does it over a blocking client."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from perfd_client.vpmu.stats import VpmuStats
from perfd_client.vpmu.steps import RUN_HANDLER, Steps
from perfd_client.vpmu.vcpu import Options, Policy, Vcpu, start_vcpu
from perfd_client.wire import Call, PerfdError, Reply

P = ParamSpec("P")
T = TypeVar("T")


class Pipelining(Protocol):
    def pipeline(self, calls: Iterable[Call]) -> list[Reply | PerfdError]: ...


class _Operation(Generic[P, T]):
    """Steps that `Vpmu` runs, and that `AsyncVpmu` awaits."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self._invoke = wraps(steps)(lambda vpmu, *a, **k: vpmu._run(steps(vpmu, *a, **k)))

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

    @_Operation
    def rdmsr(self, msr: int, *, caller: int | None = None) -> Steps[int]:
        """The guest's RDMSR, or with `caller`, KVM_GET_MSRS by a host thread on that CPU."""
        return self._vcpu.rdmsr(msr, caller)

    @_Operation
    def wrmsr(self, msr: int, value: int, *, caller: int | None = None) -> Steps[None]:
        """The guest's WRMSR, or with `caller`, KVM_SET_MSRS by a host thread on that CPU.

        A negative value stands for its 64-bit two's complement.
        """
        return self._vcpu.wrmsr(msr, value, caller)

    @_Operation
    def rdpmc(self, index: int, *, kernel: bool = True) -> Steps[int]:
        """Read general counter n, or fixed counter n as 0x40000000 + n."""
        return self._vcpu.rdpmc(index, kernel=kernel)

    @_Operation
    def work(
        self, counts: Mapping[str, int], *, kernel: bool = False, overflows_max: int | None = None
    ) -> Steps[None]:
        """Run until these events have occurred, such as `{"instructions": 35}`, taking PMIs.

        Raises `PmiStorm` as soon as their pace shows that there would be over `overflows_max`.
        """
        return self._vcpu.work(counts, kernel=kernel, overflows_max=overflows_max)

    @_Operation
    def emulate(self, *, branch: bool = False, kernel: bool = False) -> Steps[None]:
        """Run one instruction in the hypervisor's emulator, where no hardware counter sees it."""
        return self._vcpu.emulate(branch=branch, kernel=kernel)

    @_Operation
    def run(
        self,
        ns: int,
        *,
        workload: Mapping[str, Mapping[str, float]] | None = None,
        overflows_max: int | None = None,
    ) -> Steps[None]:
        """Run the guest for this long, taking PMIs. The machine's clock moves with it.

        `workload` has occurrences per nanosecond for `user` and `kernel`; by default, typical ones.
        """
        return self._vcpu.run(ns, workload, overflows_max)

    @_Operation
    def exit(self, *, instruction: bool = True, fast: bool = False) -> Steps[None]:
        """Exit for something other than the PMU, and enter again.

        It is for an `instruction` of the guest's kernel, such as I/O, or else for an interrupt.
        A `fast` one, such as setting the timer, is of a kind that KVM's fast path can handle.
        """
        return self._vcpu.exit(instruction=instruction, fast=fast)

    @_Operation
    def sleep(self, *, user_space: bool = False) -> Steps[None]:
        """Give up the CPU, inside KVM_RUN or in `user_space`, until the guest does something."""
        return self._vcpu.sleep(user_space=user_space)

    @_Operation
    def migrate(self, cpu: int) -> Steps[None]:
        """Schedule the vCPU in on `cpu`. Its events follow it."""
        return self._vcpu.migrate(cpu)

    @_Operation
    def stats(self) -> Steps[VpmuStats]:
        """The figures so far. Asking disturbs no CPU."""
        return self._vcpu.stats()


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
        try:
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
        finally:
            steps.close()

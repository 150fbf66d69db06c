"""The vPMU under trio."""

from collections.abc import Awaitable, Callable
from contextlib import closing, nullcontext
from typing import Self, TypeVar

import trio

from perfd_client.asynchronous import AsyncClient
from perfd_client.vpmu.blocking import Operations
from perfd_client.vpmu.steps import RUN_HANDLER, Steps
from perfd_client.vpmu.vcpu import Options, Policy, start_vcpu

T = TypeVar("T")
Handler = Callable[["AsyncVpmu"], Awaitable[object]]


class AsyncVpmu(Operations):
    """`Vpmu`, with its methods awaited. Use as `async with await AsyncVpmu.start(client, cpu):`.

    Tasks that share it take turns, as threads do at KVM's vCPU mutex. A cancellation takes effect
    before a call begins, or in the PMI handler, so that it never leaves a counter half changed.
    """

    def __init__(self, client: AsyncClient, on_pmi: Handler | None) -> None:
        self._client = client
        self._on_pmi = on_pmi
        self._turn = trio.Lock()

    @classmethod
    async def start(
        cls,
        client: AsyncClient,
        cpu: int,
        *,
        policy: Policy = "reuse",
        on_pmi: Handler | None = None,
        name: str | None = None,
        version: int | None = None,
        general: int | None = None,
        fixed: int | None = None,
        full_width_writes: bool = True,
        cr4_pce: bool = False,
    ) -> Self:
        vpmu = cls(client, on_pmi)
        options = Options(policy, name, version, general, fixed, full_width_writes, cr4_pce)
        vpmu._vcpu = await vpmu._run(start_vcpu(cpu, options))
        return vpmu

    async def aclose(self, *, caller: int | None = None) -> None:
        with trio.CancelScope(shield=True):
            await self._run(self._vcpu.close(caller))
        await trio.lowlevel.checkpoint()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, steps: Steps[T]) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        is_handler = self._turn.statistics().owner is trio.lowlevel.current_task()
        async with nullcontext() if is_handler else self._turn:
            outcomes = None
            with closing(steps):
                while True:
                    try:
                        wanted = steps.send(outcomes)
                    except StopIteration as end:
                        result: T = end.value
                        return result
                    if wanted is not RUN_HANDLER:
                        with trio.CancelScope(shield=True):
                            outcomes = await self._client.pipeline(wanted)
                    elif self._on_pmi is not None:
                        await self._on_pmi(self)

"""A call of a method, as an operation on a machine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from perfd.api.explanation import CallEffect, CallEstimates, Explanation
from perfd.model.core.operation import Operation
from perfd.model.machine.description import INT64_MAX

if TYPE_CHECKING:
    from msgspec import Struct

    from perfd.api.table import Method
    from perfd.model.hardware.ledger import Effect
    from perfd.model.machine.machine import Machine, Owner


class Request(Operation):
    __slots__ = ("args", "machine", "on_done", "owner")

    def __init__(self, machine: Machine, method: Method, args: Struct, owner: Owner) -> None:
        system = machine.system
        Operation.__init__(self, system.dispatcher, system.boot_cpu, method.name)
        self.machine = machine
        self.args = args
        self.owner = owner
        self.on_done: Callable[[Request], None] | None = None
        assert method.handler is not None
        self.steps = method.handler(self, args)
        if method.explains and args.explain:  # type: ignore[attr-defined]
            self.effects = []

    def explain(self, effects: list[Effect]) -> None:
        if self.refusal is None:
            calls = [CallEffect(*each) for each in effects]
            self.result.explanation = Explanation(
                calls, CallEstimates(min(self.elapsed_ns, INT64_MAX))
            )

    def call_from(self, caller: int | None, in_host: bool = False) -> None:
        """A guest on that CPU exits for the call, unless it comes from code that is `in_host`."""
        if caller is not None and caller != self.cpu.number:
            self.cpu = self.machine.online_cpu(caller, "caller")
        if (cpu := self.cpu).in_guest and not in_host and self.dispatcher.ledger.counts_round_trips:
            self.dispatcher.ledger.exit_to_call(cpu, self.cause)
            self.left_guest = cpu, cpu.entries
        if self.dispatcher.deferred and not in_host:
            self.dispatcher.enters_kernel(cpu)

"""Methods for making calls overlap on purpose, and for checking that nothing broke."""

import sys
from itertools import chain
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from perfd.api import footprint
from perfd.api.interleaving import LANES_MAX, Interleaving, LaneCall, parse_order
from perfd.api.request import Request
from perfd.api.table import Done, Method, NoArguments, find_method, method
from perfd.api.tasks import CpuArguments
from perfd.errors import Refusal
from perfd.model.core.invariants import find_violations
from perfd.model.core.operation import MAY_PAUSE, Steps
from perfd.model.machine.checking import check
from perfd.model.machine.description import Name, Strict, doc

LANE_CALLS_MAX = 256
# Their replies grow with the machine, and a block could multiply that by thousands.
_NOT_IN_A_LANE = ("machine.", "stats.get", "stats.ledger", "event.list")


class Call(Strict):
    """One call in a lane."""

    method: Annotated[Name, doc("Not `machine.*`, `stats.get`, `stats.ledger` or `event.list`.")]
    arguments: Annotated[dict[str, Any], doc("As for that method.")] = field(default_factory=dict)


class ParallelArguments(Strict):
    lanes: Annotated[
        list[Annotated[list[Call], Meta(max_length=LANE_CALLS_MAX)]],
        Meta(max_length=LANES_MAX),
        doc("Each lane's calls are in order; lanes are named `a`, `b` and so on."),
    ]
    order: Annotated[
        str, doc("The first moves, such as `a,b,cpu3`. One that cannot be made is passed over.")
    ] = ""


class CallOutcome(Struct, omit_defaults=True):
    """How one call in a lane ended."""

    reply: Annotated[Any, doc("Its reply, if it succeeded.")] = None
    error: Annotated[str | None, doc("Its refusal, if it did not.")] = None


class Interleaved(Struct):
    outcomes: Annotated[list[list[CallOutcome]], doc("For each lane, for each call.")]
    order: Annotated[str, doc("The moves that were made.")]


class Checked(Struct):
    violations: Annotated[list[str], doc("Empty unless perfd, or a patch as posted, has a bug.")]
    calls_served: Annotated[int, doc("Cross-calls run since the machine was built.")]


def lane_method(name: str) -> Method:
    found = find_method(name)
    if found.handler is None or name.startswith(_NOT_IN_A_LANE):
        raise Refusal("EINVAL", f"{name} cannot be called in a parallel block")
    return found


def lane_call(name: str, arguments: object) -> LaneCall:
    found = lane_method(name)
    return LaneCall(found, check(arguments, found.arguments))


@method("cpu.hold", EBUSY="another connection holds it", EINVAL="the CPU is offline")
def hold(request: Request, args: CpuArguments) -> Done:
    """Keep a CPU's interrupts off, so that calls queue for it.

    The hold ends with `cpu.release`, or when this connection ends or turns to another machine.
    """
    cpu = request.machine.online_cpu(args.cpu)
    if request.dispatcher.held.get(cpu, request.owner) != request.owner:
        raise Refusal("EBUSY", f"another connection holds CPU {cpu.number}")
    request.dispatcher.hold(cpu, request.owner, request.began_ns)
    return Done()


@method("cpu.release", EPERM="another connection holds it")
def release(request: Request, args: CpuArguments) -> Done:
    """Let a CPU take its calls again. It need not be held."""
    cpu = request.machine.cpu(args.cpu)
    if request.dispatcher.held.get(cpu, request.owner) != request.owner:
        raise Refusal("EPERM", f"another connection holds CPU {cpu.number}")
    request.dispatcher.release(cpu, request.began_ns)
    return Done()


@method(
    "machine.parallel",
    EBUSY="another connection holds a CPU",
    EDEADLK="the lanes wait for a held CPU. The holds are ended, and the lanes run to their ends",
    ENOSPC="the block is too large, and no call was made. If it only grows so as it runs, its "
    "remaining calls get this instead",
)
def parallel(request: Request, args: ParallelArguments) -> Steps[Interleaved]:
    """Run lanes of calls as if from several connections, in an order that always repeats.

    By default lanes take turns until all are waiting, and then the oldest mailbox is served.
    """
    dispatcher = request.dispatcher
    lanes = []
    for lane in args.lanes:
        lanes.append([lane_call(call.method, call.arguments) for call in lane])
        yield MAY_PAUSE
    wanted = iter(parse_order(args.order))
    if set(dispatcher.held.values()) - {request.owner}:
        raise Refusal("EBUSY", "another connection holds a CPU, which could stall the lanes")

    expected = 0
    for call in chain.from_iterable(lanes):
        expected += footprint.items_expected(request.machine, call.method.name, call.args)
        if expected > footprint.BLOCK_ITEMS_MAX:
            raise footprint.block_too_large("no call was made, so split the block")
        yield MAY_PAUSE

    interleaving = Interleaving(request.machine, lanes, request.owner)
    allowance = footprint.Allowance()
    interleaving.on_start = allowance.admit

    def collect() -> None:
        for _, ended in interleaving.collect():
            allowance.settle(ended)

    made = []
    moves = interleaving.run(lambda open_: next((m for m in wanted if m in open_), open_[0]))
    for move in filter(None, moves):
        made.append(sys.intern(move))
        collect()
        yield MAY_PAUSE
        while dispatcher.runnable:
            dispatcher.run()
            collect()
            yield MAY_PAUSE
    if interleaving.deadlock is not None:
        raise interleaving.deadlock
    outcomes = [
        [
            CallOutcome(each.result, None if each.refusal is None else str(each.refusal))
            for each in lane
        ]
        for lane in interleaving.requests
    ]
    return Interleaved(outcomes, ",".join(made))


@method("machine.check")
def check_invariants(request: Request, args: NoArguments) -> Steps[Checked]:
    """Check the invariants: times, states, counters' bookings, and that no cross-call is lost."""
    machine = request.machine
    violations = yield from find_violations(machine.system, machine.events.items.values())
    if own := ", ".join(machine.system.series.plugins):
        violations = [f"with the change {own}: {each}" for each in violations]
    return Checked(violations, request.dispatcher.calls_served)

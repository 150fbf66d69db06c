"""A cost profile from the times that `perfd verify` measured."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec

from perfd.formats.documents import write_documents
from perfd.formats.machine import load_machine
from perfd.model.machine.costs import complete_profile
from perfd.model.machine.description import Cost, Profile
from perfd.model.machine.presets import with_preset
from perfd.programs import abi
from perfd.studies.verify.compare import Verification
from perfd.studies.verify.linux import LinuxKernel, native_architecture
from perfd.studies.verify.measure import busy_target
from perfd.studies.verify.operations import Subject, there_and_back

_OPENS, _ROUNDS = 2000, 300
# No multiple of any tick, so that rounds start evenly all through the time between two.
_ROUND_NS = 14_472_000
_Result = TypeVar("_Result")


def save_profile(path: str, result: Verification) -> None:
    """Write the measured times as a profile, on top of the built-in one nearest to this host."""
    times = {each.name: each.time_ns for each in result.operations} | time_the_rest(result)
    source = f"perfd verify on Linux {result.kernel}, CPU {result.caller} to CPU {result.target}"

    def cost(ns: float, how: str) -> Cost:
        return Cost(max(round(ns), 0), f"{source}: {how}")

    call_ns = times["read_local"]
    profile = Profile(
        name="measured",
        base=complete_profile(with_preset(load_machine("host").description).costs).name,
        call=cost(call_ns, "a local read, with Python's overhead"),
        round_trip=cost(times["read"] - call_ns, "a remote read, less a local one"),
        open=cost(times["open"] - call_ns, "a local open, less a local read"),
        close=cost(times["close"] - call_ns, "a local close, less a local read"),
        thread_wakeup=cost(times["wakeup"] / 2, "half of a wakeup and its answer"),
        migration=cost(times["move"] / 2, "half of a move there and back"),
        run_queue=cost(
            times["queued_move"] - times["move"], "a move's mean wait behind a spinning thread"
        ),
        revisit=cost(times["next_move"] - times["queued_move"], "the next move's extra wait"),
    )
    write_documents(path, [{"version": profile.version, **msgspec.to_builtins(profile)}])


def time_the_rest(result: Verification) -> dict[str, float]:
    """The times that no operation gives alone."""
    with busy_target(
        native_architecture(), result.caller, result.target, gives_way=False
    ) as kernel:
        kernel.open(Subject.CALLER_CPU)
        opens, closes = zip(*(_open_and_close(kernel) for _ in range(_OPENS)), strict=True)
        # Most of the waiting is in a few long waits, so a median would miss it.
        firsts, nexts = zip(*(_two_moves(kernel) for _ in range(_ROUNDS)), strict=True)
    return {
        "open": statistics.median(opens),
        "close": statistics.median(closes),
        "queued_move": statistics.mean(firsts),
        "next_move": statistics.mean(nexts),
    }


def _two_moves(kernel: LinuxKernel) -> tuple[int, int]:
    """Wake by a timer, as a reader does, and time two moves there and back.

    A visitor gets in at once if the spinner has had its slice, and otherwise at the next tick. So
    the first, which starts at any moment, seldom waits, and the second mostly does.
    """
    kernel.wait(-time.monotonic_ns() % _ROUND_NS)
    move = there_and_back(kernel)
    return _time(move)[0], _time(move)[0]


def _open_and_close(kernel: LinuxKernel) -> tuple[int, int]:
    attr = abi.EventAttr(abi.Type.SOFTWARE, abi.PERF_ATTR_SIZE_VER0, abi.Software.CPU_CLOCK)
    open_ns, event = _time(partial(kernel.perf_event_open, attr, -1, kernel.caller, -1))
    return open_ns, _time(partial(kernel.close, event))[0]


def _time(call: Callable[[], _Result]) -> tuple[int, _Result]:
    started_ns = time.perf_counter_ns()
    result = call()
    return time.perf_counter_ns() - started_ns, result

"""What a program costs, from running it."""

import os
import signal
from collections.abc import Sequence

from perfd.model.hardware.clock import SECOND
from perfd.programs.link import PROGRAMS_PREFIX, Link
from perfd.programs.live.calls import ABSENT
from perfd.programs.live.seccomp import FOREIGN
from perfd.programs.live.supervisor import (
    FEW_TRACEPOINTS,
    MSR_WRITES,
    NO_TRACEPOINT,
    OPAQUE,
    supervise,
)
from perfd.programs.strace.caveats import Caveat
from perfd.programs.syscalls import NO_BREAKPOINTS, NO_CORE_PMU, SystemCalls
from perfd.programs.sysfs import MachineFiles
from perfd.studies.program.answer import Notes
from perfd.studies.program.stage import Stage
from perfd.studies.program.watch import RealTimeWatcher
from perfd_client import Client

_PAUSE_AWAITED_MAX_S = 1
#: Dying of one of these is the usual end of an agent.
_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_HIDING_A_COST = (OPAQUE, ABSENT[FOREIGN], NO_BREAKPOINTS, NO_TRACEPOINT, MSR_WRITES)
_HOSTS_CPUID = (
    "It reads MSRs, and the CPUID instruction showed it this host's processor. If it picks its "
    "registers by that, as turbostat does, it may read more of them on the real machine."
)


def run_program(
    command: Sequence[str], stage: Stage, targets: Sequence[int], duration_s: float | None
) -> tuple[int, Notes]:
    """Returns its status as a shell gives it. `targets` are where counted tasks run."""
    doubts = []
    prefix, moves_clock = "", True
    if isinstance(machine := stage.machine, Client):
        prefix = f"{PROGRAMS_PREFIX}{os.getpid()}-{os.urandom(2).hex()} "
        moves_clock = not isinstance(stage.client, RealTimeWatcher)
        if moves_clock:
            doubts.append("The machine's clock is manual, so each program there moves it.")
    link = Link(stage.client, prefix, moves_clock=moves_clock)
    link.targets, link.isolated = frozenset(targets), frozenset(stage.isolated)
    calls = SystemCalls(link, stage.home)

    def is_time_to_stop() -> bool:
        if duration_s is None or (late_s := link.time_ns / SECOND - duration_s) < 0:
            return False
        link.catch_up()
        # Half a round of calls would give a rate that differs from run to run.
        return stage.client.stop(only_in_a_pause=late_s < _PAUSE_AWAITED_MAX_S)

    status = supervise(command, calls, link, MachineFiles(machine, stage.isolated), is_time_to_stop)
    assumed = [Caveat(reason, times, 0) for reason, times in link.assumed.items()]
    not_served = [Caveat(reason, times, 0) for reason, times in calls.unserved.items()]
    if ABSENT["bpf"] in calls.unserved:
        doubts.append("It asked for BPF, and was refused. With BPF it may cost more, or less.")
    if FEW_TRACEPOINTS in calls.unserved:
        doubts.append(FEW_TRACEPOINTS)
    if "cpu.read_msr" in stage.client.calls:
        doubts.append(_HOSTS_CPUID)
    unseen = [each for each in _HIDING_A_COST if each in calls.unserved]
    if NO_CORE_PMU in calls.unserved:
        # `host` is the default, and in CI is seldom the machine that was meant.
        (unseen if stage.source == "host" else doubts).append(NO_CORE_PMU)
    if status and status - 128 not in _STOPPING and stage.client.calls:
        unseen.append(f"It failed with status {status}, so it may not have done all of its work.")
    return status, Notes(not_served=not_served, assumed=assumed, doubts=doubts, lower_bound=unseen)

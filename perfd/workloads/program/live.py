"""Running a program, to record its calls."""

import os
import signal
from collections.abc import Sequence

from perfd.cost.setting import Setting
from perfd.model.hardware.clock import SECOND
from perfd.notes import Note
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
from perfd.programs.syscalls import NO_BREAKPOINTS, NO_CORE_PMU, SystemCalls
from perfd.programs.sysfs import MachineFiles
from perfd.workloads.program.tape import Recorder, Run

_PAUSE_AWAITED_MAX_S = 1
#: Dying of one of these is the usual end of an agent.
_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_HIDING_A_COST = (OPAQUE, ABSENT[FOREIGN], NO_BREAKPOINTS, NO_TRACEPOINT, MSR_WRITES)
_HOSTS_CPUID = Note(
    "guessed_machine",
    "It reads MSRs, and the CPUID instruction showed it this host's processor. If it picks its "
    "registers by that, as turbostat does, it may read more of them on the real machine.",
)


def run_program(
    command: Sequence[str], recorder: Recorder, setting: Setting, duration_s: float | None
) -> Run:
    run, is_shared = recorder.run, setting.description is None
    prefix = f"{PROGRAMS_PREFIX}{os.getpid()}-{os.urandom(2).hex()} " * is_shared
    link = Link(recorder, prefix)
    link.isolated = frozenset(setting.isolated)
    link.targets = frozenset(setting.places_for_targets)
    calls = SystemCalls(link, setting.home)

    def is_time_to_stop() -> bool:
        if duration_s is None or (late_s := link.time_ns / SECOND - duration_s) < 0:
            return False
        link.catch_up()
        # Half a round of calls would give a rate that differs from run to run.
        return recorder.stop(only_in_a_pause=late_s < _PAUSE_AWAITED_MAX_S)

    files = MachineFiles(recorder.machine, setting.isolated)
    run.status = status = supervise(command, calls, link, files, is_time_to_stop)
    codes = dict.fromkeys((*_HIDING_A_COST, FEW_TRACEPOINTS), "unserved") | {ABSENT["bpf"]: "bpf"}
    # `host` is the default, and in CI is seldom the machine that was meant.
    codes[NO_CORE_PMU] = "unserved" if setting.source == "host" else "driver_refusal"
    for said, times in calls.unserved.items():
        code = "driver_refusal" if said.startswith("The driver") else "not_served"
        run.notes.append(Note(codes.get(said, code), said, times))
    run.notes += [Note("assumed", said, times) for said, times in link.assumed.items()]
    run.notes += [_HOSTS_CPUID] * ("cpu.read_msr" in run.counts)
    if status and status - 128 not in _STOPPING and run.counts:
        said = f"It failed with status {status}, so it may not have done all of its work."
        run.notes.append(Note("crashed", said))
    return run

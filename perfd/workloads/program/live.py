"""Running a program, to record its calls."""

import os
from collections.abc import Sequence

from perfd.cost.setting import Setting
from perfd.model.hardware.clock import SECOND
from perfd.notes import Note
from perfd.programs.link import PROGRAMS_PREFIX, Link
from perfd.programs.live.supervisor import supervise
from perfd.programs.pace import Mark
from perfd.programs.syscalls import SystemCalls
from perfd.programs.sysfs import MachineFiles
from perfd.workloads.program.tape import Recorder, Run

_PAUSE_AWAITED_MAX_S = 1
_HOSTS_CPUID = Note(
    "guessed_machine",
    "It reads MSRs, and the CPUID instruction showed it this host's processor. If it picks its "
    "registers by that, as turbostat does, it may read more of them on the real machine. "
    "Record it there, and use perfd replay.",
)


class _Timekeeper:
    def __init__(self, recorder: Recorder, link: Link, duration_s: float | None) -> None:
        self._recorder, self._link, self._duration_s = recorder, link, duration_s
        self.moves_clock, self.take_spent_ns = recorder.moves_clock, recorder.take_spent_ns

    def is_time_to_stop(self, mark: Mark) -> bool:
        self._recorder.run.marks.append(tuple(mark))
        if self._duration_s is None or (late_s := mark.time_ns / SECOND - self._duration_s) < 0:
            return False
        self._link.catch_up()
        # Half a round of calls would give a rate that differs from run to run.
        return self._recorder.stop(only_in_a_pause=late_s < _PAUSE_AWAITED_MAX_S)


def run_program(
    command: Sequence[str],
    recorder: Recorder,
    setting: Setting,
    duration_s: float | None,
    paranoid: int | None = None,
) -> Run:
    run, is_shared = recorder.run, setting.description is None
    prefix = f"{PROGRAMS_PREFIX}{os.getpid()}-{os.urandom(2).hex()} " * is_shared
    link = Link(recorder, prefix)
    link.isolated = frozenset(setting.isolated)
    link.targets = frozenset(setting.places_for_targets)
    link.guarded = link.isolated.difference(setting.targets)
    calls = SystemCalls(link, setting.home, is_host=setting.source == "host", paranoid=paranoid)
    timekeeper = _Timekeeper(recorder, link, duration_s)
    files = MachineFiles(recorder.machine, setting.isolated, paranoid)
    run.status, interrupted_ns = supervise(command, calls, link, files, timekeeper)
    if run.stopped_ns is None and interrupted_ns is not None:
        run.stopped_ns = min(interrupted_ns, run.end_ns)
    link.notes.of_ending(run.status, used_perf=bool(run.counts))
    run.notes += [*link.notes, *[_HOSTS_CPUID] * ("cpu.read_msr" in run.counts)]
    return run

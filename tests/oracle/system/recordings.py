"""What Linux took for each command, and whether perfd agrees. This part needs no QEMU."""

import gzip
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from perfd.cost.setting import Options, Setting, setting_of
from perfd.formats.capture import describe_capture
from perfd.formats.capture.files import saved_files
from perfd.formats.machine import LoadedMachine
from perfd.model.machine.description import Kernel, Running, WorkloadDescription
from perfd.workloads.program.habits import habits_of
from perfd.workloads.program.play import play
from perfd.workloads.program.tape import Run

STORED = Path(__file__).parents[2] / "recordings/system"
ISOLATED = (2, 3)
#: The ledger's figures that add up to a CPU's column of /proc/interrupts.
FIGURES = ("ipis", "timers", "ticks", "overflows", "irq_works")
#: As in tool.c's `hold`.
_WINDOW_OPENS_NS = 200_000_000
_LEAST, _MOST, _GIVE_OR_TAKE = 0.95, 1.15, 5


class Interrupts(Struct):
    ns: int
    #: CPU → kind → how many.
    cpus: dict[int, dict[str, int]]


class Case(Struct, omit_defaults=True):
    command: str
    whole: Interrupts
    #: A steady stretch. A command that has one is judged by it, since an emulated CPU is slow to
    #: start a profiler, and timers run meanwhile.
    window: Interrupts | None = None
    #: What the command asked of the machine under `perfd exec`, and when it ended.
    calls: list[tuple[int, str, dict[str, Any], bool]] | None = None
    end_ns: int = 0

    @property
    def linux(self) -> dict[int, dict[str, int]]:
        return (self.window or self.whole).cpus


class Recording(Struct):
    """One boot."""

    capture: str
    cases: list[Case]

    def setting(self, case: Case) -> Setting:
        return _setting(self.capture, "3" if "$SPINNER" in case.command else None)


@cache
def _setting(capture: str, target: str | None) -> Setting:
    files = saved_files("guest", capture)
    assert files is not None
    description, notes = describe_capture(files, Kernel())
    # QEMU's counters follow its clock: a cycle a nanosecond, and an instruction every 8.
    rates = {"cycles": 1.0, "instructions": 1 / 8} if "armv8" in capture else {}
    spinner = Running("work", 3, workload=WorkloadDescription(host_user=rates))
    machine = LoadedMachine(replace(description, running=[spinner]), notes)
    return setting_of("guest", machine, Options(isolated="2-3", target=target))


def load(path: Path) -> Recording:
    return msgspec.json.decode(gzip.decompress(path.read_bytes()), type=Recording)


def save(path: Path, recording: Recording) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(msgspec.json.encode(recording), mtime=0))


def predicted(case: Case, setting: Setting) -> dict[int, dict[str, int]]:
    """Each isolated CPU's figures, from playing the case's calls."""
    assert case.calls is not None
    run = Run(case.command, end_ns=case.end_ns)
    for call in case.calls:
        run.calls.append(call)
    habits, scale = habits_of(run, setting), 1.0
    if is_windowed := case.window is not None and habits.steady is not None:
        start_ns = habits.steady[0] + _WINDOW_OPENS_NS
        habits.steady = start_ns, min(habits.steady[1], run.end_ns, start_ns + case.window.ns)
        scale = case.window.ns / (habits.steady[1] - start_ns)
    result = play(run, habits, setting)
    ledger = result.steady if is_windowed else result.whole
    assert ledger is not None
    sums: dict[int, Counter[str]] = {cpu: Counter() for cpu in ISOLATED}
    for entry in ledger["entries"]:
        if entry["cpu"] in sums:
            sums[entry["cpu"]].update({k: n for k, n in entry["figures"].items() if k in FIGURES})
    return {cpu: {k: round(n * scale) for k, n in sums[cpu].items() if n} for cpu in ISOLATED}


def agrees(linux: dict[int, dict[str, int]], perfd: dict[int, dict[str, int]]) -> bool:
    totals = [(sum(linux[cpu].values()), sum(perfd[cpu].values())) for cpu in ISOLATED]
    return all(
        _LEAST * real - _GIVE_OR_TAKE <= ours <= _MOST * real + _GIVE_OR_TAKE if real else not ours
        for real, ours in totals
    )

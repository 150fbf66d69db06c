"""Estimated times against the running kernel, with the profile that `perfd verify` measures.

It needs two quiet CPUs, strace, and the right to open events on a CPU. It exits 1 if an estimate is
off by more than 30%.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from perfd.daemon.process import PERFD
from perfd.programs.strace import IN_FULL, TRACED
from perfd.report.terminal import show_table
from perfd.studies.verify.placement import SPIN, choose_cpus, pinned_to, process_on

ERROR_MAX = 0.3
_TIMED = Path(__file__).parents[1] / "tests/programs/timed.py"
#: Each program, and how many runs its median is of. Those that move are slow, and give a mean.
_RUNS = {
    **dict.fromkeys(("local", "remote", "mixed", "patching", "regions", "groups"), 9),
    **dict.fromkeys(("moving", "touring", "returning", "bursts", "in_step"), 1),
}
#: Its pauses keep it in step with the tick, so that no mean wait describes it.
_ONLY_REPORTED = "in_step"


def _output(*command: object) -> bytes:
    return subprocess.check_output(list(map(str, command)))


def _estimate_us(program: tuple[object, ...], caller: int, profile: Path) -> float:
    log = profile.with_name("log")
    _output("strace", "-f", "-ttt", "-e", TRACED, "-e", IN_FULL, "-o", log, *program)
    setting = ("--costs", profile, "--caller", caller, "--idle", caller)
    ledger = json.loads(_output(*PERFD, "replay", log, *setting, "--json"))["ledger"]
    return float(ledger["estimates"]["calling_ns"]) / 1000


def main() -> int:
    caller, target = choose_cpus(None, None)
    rows, holds = [], True
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "measured.yaml")
        # Whether its counts agree is another benchmark's question.
        verify = [*PERFD, "verify", "--count", "20", "--write-profile", str(profile)]
        subprocess.run(verify, stdout=subprocess.DEVNULL, check=False)
        programs = {name: (sys.executable, _TIMED, caller, target, name) for name in _RUNS}
        times_us: dict[str, list[int]] = {name: [] for name in _RUNS}
        with process_on(target, SPIN), pinned_to(caller):
            # In turns, since the host's speed changes from second to second.
            for turn, name in product(range(max(_RUNS.values())), _RUNS):
                if turn < _RUNS[name]:
                    times_us[name].append(int(_output(*programs[name])))
        for name, program in programs.items():
            measured_us = statistics.median(times_us[name])
            estimated_us = _estimate_us(program, caller, profile)
            error = estimated_us / measured_us - 1
            verdict = "" if name == _ONLY_REPORTED else "yes" if abs(error) <= ERROR_MAX else "NO"
            holds &= verdict != "NO"
            rows.append((name, estimated_us / 1000, measured_us / 1000, f"{error:+.0%}", verdict))
    show_table(("program", "estimated ms", "measured ms", "error", "within 30%"), rows)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())

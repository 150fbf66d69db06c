"""A real program's log, against the interrupts that the running kernel counts."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from perfd.programs.strace import TRACED
from perfd.studies.verify import placement
from tests.programs.interrupts import assert_is_counted
from tests.support import host_lacks, need_to_count_interrupts, perfd, tool


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("program", "size"), [("agent.py", 300), ("churn.py", 4000)])
def test_the_running_kernel_takes_the_predicted_interrupts(tmp_path, program, size):
    caller, target = need_to_count_interrupts()
    if subprocess.run([tool("strace"), "true"], capture_output=True).returncode:
        host_lacks("the right to trace a child")
    agent = (sys.executable, Path(__file__).with_name(program), caller, target, size)
    log = tmp_path / "log"
    output_of("strace", "-f", "-ttt", "-e", TRACED, "-o", log, *agent)
    result = json.loads(
        perfd("replay", log, "--machine", "host", "--caller", caller, "--json").stdout
    )
    predicted = result["cpus"][target]["ipis"]
    assert predicted > size

    # strace adds to the count, so it comes from untraced runs.
    with placement.process_on(target, placement.SPIN):
        assert_is_counted(predicted, lambda: int(output_of(*agent)))

"""One seeded program's perf calls, on the running kernel and under `perfd exec --machine host`.

On a modelled machine every program is privileged. So the user's run asks only for what any user
may have, and events on CPUs and in the kernel are compared as root.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs.interrupts import assert_is_counted
from tests.real_programs.conftest import IS_ROOT
from tests.support import host_lacks, need_events

STEPS = 4000
SPIN = "import os; os.sched_setaffinity(0, {1}); print(flush=True)\nwhile True: pass"
PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")

pytestmark = pytest.mark.skipif(
    not (PARANOID.exists() and os.sched_getaffinity(0) >= {0, 1}), reason="it needs perf and 2 CPUs"
)


@pytest.fixture(params=["user", "root"])
def runs(request, user):
    """For a seed: a function that runs it natively, its lines under exec, and the answer."""
    as_root = request.param == "root"
    if as_root and not IS_ROOT:
        host_lacks("root, which events on a CPU need")
    if not as_root and int(PARANOID.read_text()) > 2:
        host_lacks("the right of users to open perf events")
    need_events(on_cpus=as_root)
    who = {"user": None, "group": None, "extra_groups": None} if as_root else {}
    source = shutil.copy(Path(__file__).with_name("raw_abi.py"), user.folder)

    def run(seed):
        program = (user.python, source, seed, STEPS, *[1] * as_root)
        modelled = user.exec("host", *program, flags=("--json", "answer.json"), **who)
        answer = json.loads((user.folder / "answer.json").read_text())
        return (
            lambda: user.run(*program, **who).stdout.splitlines(),
            modelled.stdout.splitlines(),
            answer,
        )

    return run


@pytest.mark.parametrize("seed", [1, 2])
def test_each_call_gets_the_kernel_s_errno_or_reply_size(runs, seed):
    natively, modelled, _ = runs(seed)
    native = natively()[:-1]

    assert len({line.rsplit(" ", 1)[1] for line in native if line.startswith("open")}) >= 8
    for step, (real, predicted) in enumerate(zip(native, modelled[:-1], strict=True)):
        assert predicted == real, f"step {step}"


def test_the_running_kernel_takes_the_predicted_interrupts(runs):
    natively, _, answer = runs(seed=3)
    predicted = answer["cpus"][1]["ipis"]
    assert predicted > STEPS / 20

    # An idle CPU may need no interrupt.
    with subprocess.Popen([sys.executable, "-c", SPIN], stdout=subprocess.PIPE) as spinner:
        try:
            spinner.stdout.readline()
            assert_is_counted(predicted, lambda: int(natively()[-1]))
        finally:
            spinner.kill()

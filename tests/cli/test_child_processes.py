"""However a command ends, it leaves no process and no temporary folder."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

PERFD = ("-m", "perfd")
LOAD = (*PERFD, "load", "-c", "2", "-p", "2", "-n", "1000000")
SOAK = (*PERFD, "soak", "--duration", "10m")
SWEEP = (*PERFD, "sweep", "--out", "rows.csv", "--soak-seeds", "1", "--duration", "10m")
RUN = (*PERFD, "run", "long.yaml")
VERIFY = """
import os, time
from perfd.studies.verify.placement import SLEEP, SPIN, process_on
cpu = min(os.sched_getaffinity(0))
with process_on(cpu, SLEEP), process_on(cpu, SPIN):
    time.sleep(600)
"""


def living(session):
    """Orphans keep their session, so this finds them too."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, its_session, *_ = stat.read_text().rpartition(")")[2].split()
            if int(its_session) == session and state != "Z":
                found.append(int(stat.parent.name))
    return found


@pytest.fixture
def temporary(tmp_path_factory):
    return tmp_path_factory.mktemp("t")


@contextmanager
def running(words, cwd, temporary):
    with subprocess.Popen(
        [sys.executable, *words],
        cwd=cwd,
        env={**os.environ, "TMPDIR": str(temporary)},
        start_new_session=True,
    ) as command:
        try:
            yield command
        finally:
            for pid in living(command.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("words", "under_way", "processes", "ending"),
    [
        (LOAD, "*/sock", 7, signal.SIGKILL),
        (LOAD, "*/sock", 7, signal.SIGINT),
        (SOAK, "*/*.journal", 3, signal.SIGKILL),
        (SWEEP, "*/*.journal", 5, signal.SIGHUP),
        (SWEEP, "*/*.journal", 5, signal.SIGINT),
        (RUN, "*/sock", 2, signal.SIGTERM),
        (("-c", VERIFY), None, 3, signal.SIGKILL),
    ],
    ids=["load-kill", "load-int", "soak-kill", "sweep-hup", "sweep-int", "run-term", "verify-kill"],
)
def test_nothing_outlives_a_command(tmp_path, temporary, words, under_way, processes, ending):
    (tmp_path / "long.yaml").write_text("steps: [{repeat: 10000000, steps: [machine.list: {}]}]")
    with running(words, tmp_path, temporary) as command:
        eventually(lambda: under_way is None or any(temporary.glob(under_way)))
        eventually(lambda: len(living(command.pid)) >= processes)

        command.send_signal(ending)

        eventually(lambda: not living(command.pid))
        assert eventually(lambda: not any(temporary.iterdir()))


def test_a_load_that_is_stopped_takes_its_machine_from_a_daemon(
    tmp_path, temporary, client, perfd_daemon
):
    with running((*LOAD, "--connect", perfd_daemon.address), tmp_path, temporary) as command:
        eventually(lambda: len(client.machine_list()["machines"]) == 2)

        command.terminate()

        assert command.wait(20) == -signal.SIGTERM
        assert client.machine_list()["machines"] == ["default"]
        eventually(lambda: not living(command.pid))

"""The documented strace line, and other ways to record, on a real program."""

import json
import shlex
import subprocess
import sys

import pytest

from perfd.programs.strace import STRACE_COMMAND, TRACED
from tests.support import missing, perfd, tool

PROGRAM = """
import ctypes, fcntl, os, struct, sys, threading
from perfd.programs.abi import ARCHITECTURES
libc, number = ctypes.CDLL(None), ARCHITECTURES[os.uname().machine].perf_event_open
attr = struct.pack("2I5Q", 1, 64, 1, 0, 0, 0, 0x60).ljust(64, b"\\0")
os.write(2, b"opening, with flags 0x8")
if (fd := libc.syscall(number, attr, 0, -1, -1, 0)) < 0:
    sys.exit(77)
reader = threading.Thread(target=lambda: os.readv(fd, [bytearray(8)]))
reader.start(), reader.join()
if not os.fork():
    os.read(fcntl.fcntl(os.dup(fd), fcntl.F_DUPFD, 20), 8)
    os._exit(0)
os.wait()
libc.prctl(31, 0, 0, 0, 0)
os.closerange(fd, fd + 9)
"""
CALLS = {"event.open": 1, "event.read": 2, "event.disable": 1, "event.close": 1}


@pytest.mark.parametrize(
    "options",
    [f"-f -ttt -e {TRACED} -o log", f"-ff -tt -e {TRACED} -o log", "-f -r -v -yy -T -X raw"],
)
def test_every_call_of_a_real_log_is_followed(tmp_path, options):
    command = (tool("strace"), *options.split(), sys.executable, "-c", PROGRAM)
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
    if done.returncode == 77:
        missing("perf_event_open")
    logs = list(tmp_path.iterdir()) or ["-"]

    result = perfd("replay", *logs, "--machine", "intel-server", "--json", stdin=done.stderr)

    assert json.loads(result.stdout)["calls"] == CALLS


OFF_CORE = """
import ctypes, struct
attr = bytearray(128)
struct.pack_into("IIQ", attr, 0, 4, 128, 0x1B7)
struct.pack_into("Q", attr, 56, 0x10001)
ctypes.CDLL(None).syscall(298, (ctypes.c_char * 128).from_buffer(attr), 0, -1, -1, 0)
"""


def test_the_recommended_line_shows_config1_and_not_the_environment(tmp_path):
    _, *options, _ = shlex.split(STRACE_COMMAND)
    command = (tool("strace"), *options, sys.executable, "-c", OFF_CORE)

    subprocess.run(command, cwd=tmp_path, env={"TOKEN": "secret"}, check=True, timeout=60)

    log = (tmp_path / "LOG").read_text()
    assert "config1=0x10001" in log
    assert "secret" not in log

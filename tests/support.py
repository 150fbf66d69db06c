"""What many tests share."""

import ctypes
import json
import os
import platform
import shutil
import socket
import struct
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import msgpack
import pytest
from click.testing import CliRunner

from perfd.api.client import LocalClient
from perfd.cli import main
from perfd.errors import Refusal
from perfd_client import PerfdError

ROOT = Path(__file__).parent.parent
RECORDINGS = ROOT / "tests" / "recordings"
MS = 1_000_000


class Sim(LocalClient):
    """With shorthands, and the model's own objects and exceptions, for tests of its insides."""

    def __init__(self, **description):
        super().__init__(description)
        self.machine = self._machine
        self.dispatcher = self.machine.system.dispatcher

    def call(self, method, /, **arguments):
        try:
            return super().call(method, **arguments)
        except PerfdError as error:
            raise Refusal(error.code, error.message) from None

    def busy(self, task, cpu, **arguments):
        self.task_create(task, **arguments)
        self.task_run(task, cpu)

    def total(self):
        return self.stats_ledger()["total"]


@contextmanager
def refused(errno, saying=""):
    with pytest.raises((Refusal, PerfdError)) as caught:
        yield
    assert str(caught.value).startswith(f"{errno}: ")
    assert saying in str(caught.value)


def perfd(*arguments, stdin=None):
    """Run the command line in this process. The result has exit_code, stdout and stderr."""
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def perfd_json(*arguments, stdin=None, status=0):
    result = perfd(*arguments, "--json", stdin=stdin)
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout)


def share(sim, name):
    reading = sim.event_read(name)
    return reading["running"] / reading["enabled"]


def missing(what):
    """Skip for want of something, unless this is CI, which must have everything."""
    if os.environ.get("PERFD_TESTS_NEED_TOOLS"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def host_lacks(what):
    """Skip for want of a right, or of something else that no package gives. CI may lack it too."""
    pytest.skip(f"this host lacks {what}")


def need_events(*, on_cpus=False):
    """Ask the kernel itself, so that a fault of perfd's cannot pass for a missing right."""
    number = {"x86_64": 298, "aarch64": 241}.get(platform.machine())
    if sys.platform != "linux" or number is None:
        host_lacks("Linux on x86-64 or arm64")
    # cpu-clock. Any user's own events must leave out the kernel and the hypervisor.
    attr = struct.pack("IIQ24xQ16x", 1, 64, 0, 0 if on_cpus else 0b110_0000)
    target = (-1, min(os.sched_getaffinity(0))) if on_cpus else (0, -1)
    descriptor = ctypes.CDLL(None).syscall(number, attr, *target, -1, 0)
    if descriptor < 0:
        host_lacks(f"the right to open perf events on {'a CPU' if on_cpus else 'a task'}")
    os.close(descriptor)


def need_to_count_interrupts():
    """Gives two CPUs: one to call from, and one to be called."""
    need_events(on_cpus=True)
    if len(cpus := sorted(os.sched_getaffinity(0))) < 2:
        host_lacks("a second CPU")
    table = Path("/proc/interrupts")
    if not (os.access(table, os.R_OK) and "Function call interrupts" in table.read_text()):
        host_lacks("the right to read /proc/interrupts")
    return cpus[:2]


def tool(name):
    return shutil.which(name) or missing(name)


def eventually(condition, seconds=20):
    """Wait for another thread or process to get there."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


class RawClient:
    """A socket that sends whatever it is given."""

    def __init__(self, address):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(20)
        self.socket.connect(address.removeprefix("unix:"))
        self._unpacker = msgpack.Unpacker()

    def send(self, *messages):
        self.socket.sendall(b"".join(map(msgpack.packb, messages)))

    def receive(self):
        """The next message, or None once the daemon has hung up."""
        while (message := next(self._unpacker, None)) is None:
            if not (data := self.socket.recv(65536)):
                return None
            self._unpacker.feed(data)
        return message

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

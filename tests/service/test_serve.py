"""`perfd serve`, as a process."""

import json
import os
import pty
import stat
import subprocess
import sys
from contextlib import contextmanager

from perfd.daemon.logs import make_logger
from perfd_client import Client


@contextmanager
def serving(*options, **environment):
    """Yields the process and the log record that says where it listens."""
    command = [sys.executable, "-m", "perfd", "serve", *options]
    inherited = {key: value for key, value in os.environ.items() if key != "PERFD_ADDRESS"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=inherited | environment) as process:
        try:
            records = map(json.loads, process.stderr)
            yield process, next(each for each in records if each["event"] == "listening")
        finally:
            process.kill()


def test_by_default_it_listens_on_a_socket_for_its_owner_alone(tmp_path):
    with serving(XDG_RUNTIME_DIR=str(tmp_path)) as (_, listening):
        path = tmp_path / "perfd" / "perfd.sock"

        assert listening["address"] == f"unix:{path}"
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_it_serves_tcp_with_the_machine_that_it_was_given(tmp_path):
    (tmp_path / "machine.yaml").write_text("cores: 3\n")
    options = ("--listen", "tcp:127.0.0.1:0", "--machine", tmp_path / "machine.yaml")

    with serving(*options) as (_, listening), Client(listening["address"], timeout=20) as client:
        assert len(client.stats_get()["cpus"]) == 3


def test_the_log_is_for_reading_on_a_terminal_and_a_clients_text_stays_text():
    ours, theirs = pty.openpty()
    with os.fdopen(theirs, "w") as terminal:
        make_logger(terminal, "info").info("machine_created", machine="\x1b]0;owned\x07")
        line = os.read(ours, 4096).decode()
    os.close(ours)

    assert "machine_created" in line
    assert not line.startswith("{")
    assert "\x1b]0;" not in line

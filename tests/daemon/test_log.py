"""A log that cannot be written costs lines, which are counted, and nothing else."""

import json
import os
import resource
import subprocess
from contextlib import contextmanager, suppress

import pytest

from perfd.daemon import logs
from perfd.daemon.logs import make_logger, sink_of
from perfd.daemon.process import wait_until_serving
from perfd_client import Client
from tests.daemon.test_metrics import scrape
from tests.daemon.test_serve import SERVE, next_record, serving
from tests.support import eventually


def fill(pipe):
    os.set_blocking(pipe, False)
    with suppress(BlockingIOError):
        while True:
            os.write(pipe, b"\n" * 4096)
    os.set_blocking(pipe, True)


@pytest.fixture
def pipe():
    ends = os.pipe()
    with os.fdopen(ends[0]) as reader, os.fdopen(ends[1], "w") as writer:
        yield reader, writer


@contextmanager
def serving_with_log(tmp_path, stderr, prefix=()):
    """The daemon must also stop cleanly, which is logged too."""
    address = f"unix:{tmp_path}/sock"
    with subprocess.Popen([*prefix, *SERVE, "--listen", address], stderr=stderr) as process:
        try:
            wait_until_serving(address, process)
            with Client(address, timeout=20) as client:
                yield process, client
            process.terminate()
            assert process.wait(20) == 0
        finally:
            process.kill()


@pytest.mark.parametrize(("redirection", "dropped"), [("2>/dev/full", 3), ("2>&-", 0)])
def test_a_log_that_never_works_does_not_stop_the_daemon(tmp_path, redirection, dropped):
    shell = ("sh", "-c", f'exec "$@" {redirection}', "sh")
    with serving_with_log(tmp_path, None, shell) as (_, client):
        client.machine_create(name="kept")

        # Two machines and one address are logged. A closed stderr is taken as /dev/null.
        assert eventually(lambda: client.daemon_info()["log_lines_dropped"] == dropped)
        assert client.machine_list()["machines"] == ["default", "kept"]


def test_a_log_that_nobody_reads_does_not_stall_the_daemon(tmp_path, pipe):
    fill(pipe[1].fileno())
    with serving_with_log(tmp_path, pipe[1]) as (_, client):
        assert client.machine_create(name="kept")["cpus"] == 8


def test_lines_lost_to_a_closed_pipe_are_in_the_metrics():
    options = ("--listen", "tcp:127.0.0.1:0", "--metrics", "tcp:127.0.0.1:0")
    with serving(*options) as (process, listening):
        metrics = next_record(process, "serving_metrics")["address"]
        process.stderr.close()
        with Client(listening["address"], timeout=20) as client:
            client.machine_create(name="kept")

        assert eventually(lambda: scrape(metrics)["perfd_log_lines_dropped_total"] == {(): 1})


def test_once_there_is_room_again_the_log_says_what_it_lost(tmp_path):
    path = tmp_path / "log"
    with path.open("wb") as file, serving_with_log(tmp_path, file) as (process, client):
        eventually(lambda: path.read_text().count("\n") == 2)
        limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 5, limits[1]))
        client.machine_create(name="cut short")
        client.machine_create(name="lost")
        eventually(lambda: client.daemon_info()["log_lines_dropped"] == 2)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
        client.machine_create(name="logged")

    torn, loss, created = path.read_text().splitlines()[2:5]
    assert len(torn) == 5
    assert json.loads(loss).items() >= {"event": "log_dropped", "lines": 2}.items()
    assert json.loads(created)["machine"] == "logged"


def test_only_so_much_waits_for_a_stalled_reader_and_every_line_is_accounted_for(pipe, monkeypatch):
    monkeypatch.setattr(logs, "BACKLOG_MAX", 1000)
    reader, writer = pipe
    fill(writer.fileno())
    log = make_logger(writer, "info")
    for _ in range(100):
        log.info("line")
    dropped = sink_of(log).dropped

    records = (json.loads(line) for line in reader if line.strip())
    written = [next(records) for _ in range(100 - dropped + 1)]

    assert 80 < dropped < 100
    assert [each["lines"] for each in written if each["event"] == "log_dropped"] == [dropped]

"""The files in deploy/, and the daemon under systemd's tools."""

import json
import re
import shlex
import socket
import subprocess
from contextlib import contextmanager

import pytest

from perfd.cli.daemon import serve
from perfd.formats.config import Config, load_config
from perfd.formats.documents import parse_documents
from perfd_client import Client
from tests.daemon.test_metrics import scrape
from tests.daemon.test_serve import SERVE, started
from tests.support import ROOT, tool

DEPLOY = ROOT / "deploy"
SERVICE = DEPLOY / "perfd.service"


def analyze(*arguments):
    command = [tool("systemd-analyze"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@contextmanager
def activating(path, *options):
    """Runs the unit's own command line, with the sample configuration, once `path` is used."""
    (arguments,) = re.findall(r"^ExecStart=.* perfd serve (.*)", SERVICE.read_text(), re.M)
    command = [*SERVE, *(each.replace("/etc/perfd", str(DEPLOY)) for each in arguments.split())]
    with started([tool("systemd-socket-activate"), "-l", path, *options, *command]) as process:
        assert b"Listening on" in process.stderr.readline()
        yield process


def test_the_units_verify_without_a_warning():
    done = analyze("verify", SERVICE, *DEPLOY.glob("*.socket"))

    assert done.returncode == 0, done.stderr
    assert "perfd" not in done.stdout + done.stderr


def test_systemd_rates_the_services_exposure_at_most_1_in_10():
    done = analyze("security", "--offline=true", "--threshold=10", SERVICE)

    assert done.returncode == 0, done.stdout + done.stderr


def test_activated_it_reports_ready_serves_and_leaves_the_sockets_to_systemd(tmp_path):
    calls, metrics, notices = (tmp_path / name for name in ("calls", "metrics", "notices"))
    options = ("-l", metrics, "--fdname=perfd.socket:metrics", f"--setenv=NOTIFY_SOCKET={notices}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(notices))
        manager.settimeout(20)
        with (
            activating(calls, *options, f"--setenv=XDG_RUNTIME_DIR={tmp_path}") as process,
            Client(f"unix:{calls}", timeout=20) as client,
        ):
            assert manager.recv(64) == b"READY=1"
            assert client.machine_list()["machines"] == ["default"]
            assert scrape(f"unix:{metrics}")["perfd_connections"] == {(): 1}

            process.terminate()

            assert manager.recv(64) == b"STOPPING=1"
            assert process.wait(20) == 0
    assert sorted(tmp_path.iterdir()) == [calls, metrics, notices]


@pytest.mark.parametrize(
    ("option", "kind", "prefix", "problem"),
    [
        ("--datagram", socket.SOCK_DGRAM, "", b"must be a Unix or TCP ListenStream"),
        ("--fdname=perfd", socket.SOCK_STREAM, "@", b"an abstract socket has no permissions"),
    ],
)
def test_an_unsuitable_activated_socket_is_refused(tmp_path, option, kind, prefix, problem):
    path = f"{prefix}{tmp_path}/sock"
    with activating(path, option) as process, socket.socket(socket.AF_UNIX, kind) as sock:
        sock.connect(path.replace("@", "\0"))
        sock.send(b"\x90")

        assert process.wait(20) == 2
        assert problem in process.stderr.read()


def test_the_sample_configuration_shows_every_key_and_loads_with_all_of_them(tmp_path):
    text = re.sub(r"^#(?=\w)", "", (DEPLOY / "perfd.yaml").read_text(), flags=re.M)
    (tmp_path / "perfd.yaml").write_text(text.replace("/var/lib/perfd", "."))

    config = load_config(str(tmp_path / "perfd.yaml"))

    assert all(getattr(config, key) for key in Config.__struct_fields__)


def test_the_scrape_example_points_at_the_metrics_socket():
    ((_, example),) = parse_documents("prometheus.yml", (DEPLOY / "prometheus.yml").read_text())
    (target,) = example["scrape_configs"][0]["static_configs"][0]["targets"]

    assert f"\nListenStream={target}\n" in (DEPLOY / "perfd-metrics.socket").read_text()


def test_the_containerfile_copies_what_exists_and_serves_as_non_root_with_a_token():
    text = (DEPLOY / "Containerfile").read_text()
    copies = re.findall(r"^COPY (?!--from)(.*)", text, re.M)
    (user,) = re.findall(r"^USER (\d+)", text, re.M)
    (arguments,) = re.findall(r"^CMD (.*)", text, re.M)

    assert all((ROOT / each).exists() for line in copies for each in shlex.split(line)[:-1])
    assert int(user) != 0
    assert serve.make_context("serve", json.loads(arguments)).params["token_file"]

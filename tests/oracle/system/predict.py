"""Runs a recording's commands under `perfd exec`, on its guest's capture."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

from perfd.cost.setting import Setting
from perfd.workloads.program.live import run_program
from perfd.workloads.program.tape import Recorder

from .recordings import Case
from .stock import PRELUDE, build_tool


@contextmanager
def like_the_guest() -> Iterator[None]:
    """What prelude.sh promises. Only the machine's CPU 3 is busy, so the spinner can sleep."""
    with (
        tempfile.TemporaryDirectory(prefix="perfd-oracle-") as folder,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as spinner,
    ):
        build_tool("gcc", Path(folder))
        path = f"{folder}:{os.environ['PATH']}"
        words = {"PATH": path, "HOME": folder, "HOLD": "sleep", "SPINNER": str(spinner.pid)}
        with patch.dict(os.environ, words), chdir(folder):
            yield


def tape(case: Case, setting: Setting) -> None:
    """Fill in the case's calls."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    script = f"PORT={port}\n{PRELUDE}{case.command}"
    run = run_program(["sh", "-c", script], Recorder("sh", setting.build()), setting, None)
    if run.status:
        raise SystemExit(f"under perfd exec, this ended with status {run.status}: {case.command}")
    case.calls, case.end_ns = list(run.calls), run.end_ns

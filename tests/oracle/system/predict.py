"""Runs a recording's commands under `perfd exec`, on its guest's capture."""

import socket
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from perfd.workloads.program.live import run_program
from perfd.workloads.program.tape import Recorder

from .recordings import Case, Recording
from .stock import PRELUDE, build_tool


def with_calls(recording: Recording) -> Recording:
    """It is the modelled CPU 3 that is busy, so here the spinner can sleep."""
    with (
        tempfile.TemporaryDirectory(prefix="perfd-oracle-") as folder,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as spinner,
        # The commands mostly sleep.
        ProcessPoolExecutor(4) as pool,
    ):
        build_tool("gcc", Path(folder))
        words = f"cd {folder}; PATH=$PWD:$PATH HOME=$PWD HOLD=sleep SPINNER={spinner.pid}"
        cases = pool.map(partial(_taped, recording, words), recording.cases)
        return Recording(recording.capture, list(cases))


def _taped(recording: Recording, words: str, case: Case) -> Case:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    script, setting = f"{words} PORT={port}\n{PRELUDE}{case.command}", recording.setting(case)
    run = run_program(["sh", "-c", script], Recorder("sh", setting.build()), setting, None)
    if run.status:
        print(f"under perfd exec, this ended with status {run.status}: {case.command}")
    return replace(case, calls=None if run.status else list(run.calls), end_ns=run.end_ns)

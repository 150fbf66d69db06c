"""Soaking a daemon process, and keeping the evidence if it fails."""

import os
import shlex
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from perfd.api.client import LocalClient
from perfd.daemon.process import PERFD, daemon_process
from perfd.daemon.release import refuse_first_release
from perfd.errors import BadInput
from perfd.model.machine.description import declared_pmus
from perfd_client import Client
from perfd_client.soak.driver import Driver, Plan
from perfd_client.soak.stage import CPUS_MIN, Subject
from perfd_client.soak.summary import Failure, Summary
from perfd_client.tether import tether

DAYS_MAX = 365
_CHANGE = str(Path(__file__).with_name("soak_change.py"))


def run_soak(
    plan: Plan,
    *,
    connect: str | None = None,
    out: Path | None = None,
    stop: threading.Event | None = None,
    advance: Callable[[float], None] = lambda seconds: None,
    program: Sequence[str] = PERFD,
) -> Summary:
    """Soak the daemon at `connect`, or one that `program` starts.

    Setting `stop` ends it at the next checkpoint. Its own daemon works in a new directory under
    `out`, which is removed unless the soak fails.
    """
    _check(plan, connect, out)
    if plan.machine is not None:
        # The soak declares PMUs of its own, which would displace any that are only implied.
        pmus = declared_pmus(LocalClient(plan.machine).description)
        plan = replace(plan, machine={**plan.machine, "pmus": msgspec.to_builtins(pmus)})
    stop = stop or threading.Event()
    if connect is not None:
        with tether() as group:
            summary = Driver(Subject(connect, PERFD, group), plan, stop, advance).run()
        summary.leave_out(
            "The daemon may have other clients, so its connections, descriptors, tasks and log"
            " are not checked."
        )
        return _with_gaps(summary, plan)
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=f"perfd-soak-{plan.seed!s:.20}-", dir=out))
    log = directory / "daemon.log"
    options = ("--journal", str(directory), "--change", _CHANGE)
    with (
        log.open("wb") as sink,
        daemon_process(*options, log=sink, program=program, folders=[directory]) as daemon,
    ):
        pid = daemon.process.pid
        subject = Subject(daemon.address, PERFD, os.getpgid(pid), pid, directory, _CHANGE)
        summary = Driver(subject, plan, stop, advance).run()
    if status := daemon.process.returncode:
        ending = f"the daemon ended with status {status}"
        if (failure := summary.failure) is None:
            summary.failure = Failure("liveness", ending, None)
        else:
            summary.failure = replace(failure, detail=f"{failure.detail}; {ending}")
    if summary.failure is None:
        shutil.rmtree(directory)
    else:
        summary.log = log
        for path, machine in subject.journals().items():
            if machine == summary.failure.machine:
                summary.journal = path
                summary.replay = shlex.join(["perfd", "journal", str(path), "--change", _CHANGE])
    return _with_gaps(summary, plan)


def _check(plan: Plan, connect: str | None, out: Path | None) -> None:
    if plan.seconds > DAYS_MAX * 86_400:
        raise BadInput(f"--duration is real time, and the limit is {DAYS_MAX}d")
    if plan.machine is not None and plan.mix is None:
        cpus = LocalClient(plan.machine).machine_info()["cpus"]
        if sum(cpu["online"] for cpu in cpus) < CPUS_MIN:
            raise BadInput(f"--machine: a soak unplugs some CPUs, so it needs {CPUS_MIN} online")
    if connect is None:
        if not Path("/proc/self/fd").exists():
            raise BadInput("a soak needs Linux's /proc, to watch the daemon's descriptors")
    elif out is not None:
        raise BadInput("--out is for the soak's own daemon; give yours `perfd serve --journal`")
    else:
        # A daemon that is not there is bad input, and no failed check.
        with Client(connect) as daemon:
            refuse_first_release(daemon)


def _with_gaps(summary: Summary, plan: Plan) -> Summary:
    """Say which checks were never made, unless a failure is the reason."""
    reasons = {"memory": "The run was too short to judge memory by its slope."}
    if plan.mix is None:
        reasons["guests"] = "No guest ran. They need an Intel machine that can run guests."
        reasons["routes"] = (
            "No plug-in routed a call. That needs the soak's own daemon and machines."
        )
    else:
        summary.leave_out("Copies of the scenario compete, so its expected values are not checked.")
    for check, reason in reasons.items():
        if check not in summary.checks and summary.failure is None:
            summary.leave_out(reason)
    return summary

"""Soaking a daemon process, and keeping the evidence if it fails."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from perfd.api.client import LocalClient
from perfd.daemon.process import PERFD, daemon_process
from perfd.daemon.release import refuse_first_release
from perfd.errors import BadInput
from perfd.model.machine.description import declared_pmus
from perfd_client import Client
from perfd_client.soak.driver import Driver, Failure, Footprint, Plan
from perfd_client.soak.stage import CPUS_MIN, Subject
from perfd_client.tether import tether

DAYS_MAX = 365


@dataclass(frozen=True)
class Soak:
    seed: int
    seconds: float
    epochs: int
    interrupted: bool
    requests: int
    #: Those that replies listed.
    xcalls: int
    faults: dict[str, int]
    checks: dict[str, int]
    start: Footprint | None
    #: After the last epoch that ran to its end.
    end: Footprint | None
    peak_rss_bytes: int
    failure: Failure | None
    #: These two are kept only after a failure.
    journal: Path | None
    log: Path | None
    #: How many epochs ran on each kind of machine.
    machines: dict[str, int]
    #: Growth in a million requests; None where the run was too short to tell.
    slopes: dict[str, float | None]
    #: Those of the user's scenario that it did not expect.
    refusals: dict[str, int]
    #: What was not run or not checked, and why.
    left_out: list[str]


def run_soak(
    plan: Plan,
    *,
    connect: str | None = None,
    out: Path | None = None,
    stop: threading.Event | None = None,
    advance: Callable[[float], None] = lambda seconds: None,
    program: Sequence[str] = PERFD,
) -> Soak:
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
            driver = Driver(Subject(connect, PERFD, group), plan, stop, advance)
            driver.tally.left_out["daemon"] = (
                "The daemon may have other clients, so its connections, descriptors, tasks and log"
                " are not checked."
            )
            return _result(plan, driver, driver.run(), stop.is_set())
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=f"perfd-soak-{plan.seed!s:.20}-", dir=out))
    log = directory / "daemon.log"
    with (
        log.open("wb") as sink,
        daemon_process(
            "--journal", str(directory), log=sink, program=program, folders=[directory]
        ) as daemon,
    ):
        pid = daemon.process.pid
        subject = Subject(daemon.address, PERFD, os.getpgid(pid), pid, directory)
        driver = Driver(subject, plan, stop, advance)
        failure = driver.run()
    if status := daemon.process.returncode:
        ending = f"the daemon ended with status {status}"
        if failure is None:
            failure = Failure("liveness", ending, None)
        else:
            failure = replace(failure, detail=f"{failure.detail}; {ending}")
    result = _result(plan, driver, failure, stop.is_set())
    if failure is None:
        shutil.rmtree(directory)
        return result
    journals = {machine: path for path, machine in subject.journals().items()}
    return replace(result, journal=journals.get(failure.machine or ""), log=log)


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


def _result(plan: Plan, driver: Driver, failure: Failure | None, interrupted: bool) -> Soak:
    tally = driver.tally
    slopes = {
        "rss_bytes": driver.rss.per_million_requests(),
        "blocks_in_an_epoch": driver.blocks_slope,
        "blocks_between_epochs": driver.idle_blocks.per_million_requests(),
    }
    left_out = list(tally.left_out.values())
    if "memory" not in tally.checks and failure is None:
        left_out.append("The run was too short to judge memory by its slope.")
    if plan.mix is None and "guests" not in tally.checks and failure is None:
        left_out.append("No guest ran. They need an Intel machine that can run guests.")
    if plan.mix is not None:
        left_out.append("Copies of the scenario compete, so its expected values are not checked.")
    return Soak(
        seed=plan.seed,
        seconds=driver.seconds,
        epochs=driver.epochs,
        interrupted=interrupted,
        requests=tally.requests,
        xcalls=tally.xcalls,
        faults=dict(sorted(tally.faults.items())),
        checks=dict(sorted(tally.checks.items())),
        start=driver.start,
        end=driver.end,
        peak_rss_bytes=driver.peak_rss_bytes,
        failure=failure,
        journal=None,
        log=None,
        machines=dict(driver.machines),
        slopes=slopes,
        refusals=dict(tally.refusals.most_common()),
        left_out=left_out,
    )

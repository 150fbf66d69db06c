"""Running points in child processes, on this machine or inside a Dask worker.

The pool is AnyIO's, where a process has one point at a time, so a death costs that point one
attempt. ProcessPoolExecutor fails every pending task when one process dies, and no pool that is
built on multiprocessing can start in a Dask worker, which is a daemonic process.
"""

import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress

from anyio import BrokenWorkerProcess, CapacityLimiter, to_process
from anyio.from_thread import start_blocking_portal

from perfd.errors import BadInput
from perfd.studies.sweep.points import Point, Row
from perfd_client.tether import tether

ATTEMPTS_MAX = 3
JOBS_MAX = max(256, os.cpu_count() or 1)
KILLED_ITS_WORKER = "its worker died every time that it was tried"


@contextmanager
def worker_group() -> Iterator[int]:
    """A process group that dies with this process, for workers that import no stray `random.py`."""
    before = os.environ.get("PYTHONSAFEPATH", "")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        with tether() as group:
            yield group
    finally:
        os.environ["PYTHONSAFEPATH"] = before


def _run_in_group(point: Point, group: int) -> Row:
    os.setpgid(0, group)
    return point.run()


async def run_in_child(point: Point, group: int) -> Row:
    """The child is killed if this is cancelled. An idle one ends with its event loop."""
    for _ in range(ATTEMPTS_MAX):
        with suppress(BrokenWorkerProcess):
            # The callers' threads are the limit, and not AnyIO's count of CPUs.
            return await to_process.run_sync(
                _run_in_group, point, group, cancellable=True, limiter=CapacityLimiter(1)
            )
    return point.row("error", KILLED_ITS_WORKER)


def run_locally(jobs: int, points: Sequence[Point]) -> Generator[Row, None, None]:
    if min(jobs, len(points)) > JOBS_MAX:
        raise BadInput(f"--jobs is over the limit of {JOBS_MAX} processes")
    with (
        worker_group() as group,
        ThreadPoolExecutor(jobs) as threads,
        start_blocking_portal("trio") as portal,
    ):
        rows = [threads.submit(portal.call, run_in_child, point, group) for point in points]
        for row in as_completed(rows):
            yield row.result()

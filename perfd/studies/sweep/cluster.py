"""Running points on a Dask cluster.

A Dask worker hands each point to a child process, as the local pool does. So a point that crashes
takes no worker from the cluster, and a worker's threads do not share one interpreter lock.
"""

import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from typing import Any

from anyio.from_thread import BlockingPortalProvider
from distributed import Client, KilledWorker, as_completed, get_worker

from perfd.errors import BadInput, quoted
from perfd.studies.sweep.points import RELEASE, Point, Row
from perfd.studies.sweep.pool import KILLED_ITS_WORKER, run_in_child, worker_group

_CONNECT_SECONDS = 10
_LINGER_SECONDS = 1
_ASK_IF_WANTED_SECONDS = 0.25
_pool = BlockingPortalProvider("trio")


def _run_on_worker(point: Point, release: str) -> Row:
    if release != RELEASE:
        raise BadInput(f"a worker has {RELEASE}, and this is {release}")
    worker = get_worker()  # type: ignore[no-untyped-call,unused-ignore]
    task = worker.state.tasks[worker.get_current_task()]
    portal = _pool.__enter__()
    try:
        with worker_group() as group:
            row = portal.start_task_soon(run_in_child, point, group)
            # Dask cancels the tasks of a client that has gone, but cannot stop one that has begun.
            while task.state != "cancelled" and not row.done():
                wait([row], _ASK_IF_WANTED_SECONDS)
            row.cancel()
            return row.result()
    finally:
        # The cluster outlasts the sweep, and nobody says which point was the last.
        timer = threading.Timer(_LINGER_SECONDS, _pool.__exit__, [None] * 3)
        timer.daemon = True
        timer.start()


def run_on_cluster(
    address: str, notify: Callable[[str], None], points: Sequence[Point]
) -> Generator[Row, None, None]:
    with _connect(address) as client:
        if not client.nthreads():
            notify("The cluster has no workers yet; waiting for one.")
        suspects = []
        for point, row in _results(client, points):
            if row is None:
                suspects.append(point)
            else:
                yield row
        # Dask blames every task that a dead worker held, so each gets another turn by itself.
        for suspect in suspects:
            for point, row in _results(client, [suspect]):
                yield row or point.row("error", KILLED_ITS_WORKER)


def _connect(address: str) -> Any:
    if not address.strip():
        raise BadInput("--scheduler needs an address, such as tcp://HOST:8786")
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise BadInput(f"cannot reach a Dask scheduler at {quoted(address)}: {error}") from None


def _results(client: Any, points: Sequence[Point]) -> Iterator[tuple[Point, Row | None]]:
    # Unique names, or Dask would answer with what another client's sweep had left.
    run = uuid.uuid4().hex
    by_task = {f"perfd-{run}-{number}": point for number, point in enumerate(points)}
    futures = [
        client.submit(_run_on_worker, point, RELEASE, key=task) for task, point in by_task.items()
    ]
    for future in as_completed(futures, loop=client.loop):
        try:
            row = future.result()
        except KilledWorker:
            row = None
        except (CancelledError, OSError) as error:
            raise ConnectionError(f"lost the cluster; run again to resume ({error})") from None
        except Exception as error:
            # A point's own errors are rows by now, so this is the cluster's.
            raise BadInput(f"the cluster cannot run perfd: {error}") from None
        yield by_task[future.key], row
        future.release()

"""Running points in child processes, on this machine or inside a Dask worker.

ProcessPoolExecutor fails every pending task when one process dies, and cannot say which was to
blame. Here a process has one point at a time, so a death costs that point one attempt.
"""

import pickle
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing, suppress

from perfd.studies.sweep.points import Point
from perfd.studies.sweep.row import Row

ATTEMPTS_MAX = 3
KILLED_ITS_WORKER = "its worker died every time that it was tried"


class _Worker:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", "perfd.studies.sweep.worker"]
        # In its own group, so that Ctrl-C is not taken for the point's fault.
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
        )

    def run(self, point: Point) -> Row | None:
        """None if the process died."""
        assert self.process.stdin is not None and self.process.stdout is not None
        try:
            pickle.dump(point, self.process.stdin)
            self.process.stdin.flush()
            row: Row = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return row

    def stop(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()
        self.process.wait()


class Pool:
    """It has as many processes as there are threads that call `run` at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._closed = False

    def run(self, point: Point) -> Row:
        for _ in range(ATTEMPTS_MAX):
            with self._lock:
                if self._closed:
                    raise CancelledError
                worker = self._idle.pop() if self._idle else _Worker()
                self._busy.add(worker)
            row = worker.run(point)
            with self._lock:
                self._busy.remove(worker)
                if row is None or self._closed:
                    worker.stop()
                else:
                    self._idle.append(worker)
                    return row
        return point.row("error", KILLED_ITS_WORKER)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._busy:
                worker.process.kill()
            while self._idle:
                self._idle.pop().stop()


def run_locally(jobs: int, points: Sequence[Point]) -> Generator[Row, None, None]:
    with ThreadPoolExecutor(jobs) as threads, closing(Pool()) as pool:
        for future in as_completed([threads.submit(pool.run, point) for point in points]):
            yield future.result()

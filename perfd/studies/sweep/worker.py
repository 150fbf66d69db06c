"""A worker process: pickled points on standard input, and their rows on standard output."""

import os
import pickle
import sys
import threading
from queue import SimpleQueue

from perfd.studies.sweep.points import Point


def _receive(points: SimpleQueue[Point]) -> None:
    try:
        with os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                points.put(pickle.load(pipe))
    finally:
        # The parent has gone, so nobody wants the rest of what may be an hour's work.
        os._exit(0)


def _serve() -> None:
    rows = os.fdopen(os.dup(1), "wb")
    # A stray print must not land among the rows.
    os.dup2(sys.stderr.fileno(), 1)
    points: SimpleQueue[Point] = SimpleQueue()
    threading.Thread(target=_receive, args=(points,), daemon=True).start()
    while True:
        pickle.dump(points.get().run(), rows)
        rows.flush()


if __name__ == "__main__":
    _serve()

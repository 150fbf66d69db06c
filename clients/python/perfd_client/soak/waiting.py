"""Waiting for the daemon to catch up, for a bounded time."""

import time
from collections.abc import Callable

_POLL_SECONDS = 0.005


def eventually(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if condition():
            return True
        time.sleep(_POLL_SECONDS)
    return condition()

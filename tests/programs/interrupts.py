"""Holds a prediction against the interrupts of a kernel that has other work too.

Other work can add any number, so on any host only the lower bound holds: each predicted call needs
an interrupt of its own. `make bench`, which is for a quiet host, holds the upper one too.
"""

import os

IS_QUIET = bool(os.environ.get("PERFD_QUIET_HOST"))
TOLERANCE, RUNS_MAX = 0.02, 40


def assert_is_counted(predicted, count_a_run):
    """A target that is kept from spinning takes calls with no interrupt, so a run is repeated."""
    most = predicted * (1 + TOLERANCE) if IS_QUIET else float("inf")
    counts = [count_a_run()]
    while not predicted * (1 - TOLERANCE) <= counts[-1] <= most:
        assert len(counts) < RUNS_MAX, f"predicted {predicted}, counted {counts}"
        counts.append(count_a_run())

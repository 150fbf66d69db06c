"""Where a program's clock was not kept, the gate doubts only what that could change."""

import pytest

from perfd.cost.gate import Budget, rule
from perfd.cost.result import Result
from perfd.programs.pace import Mark, pace_between

HALF_HELD = Mark(1000, held_ns=500)
HALF_AS_FAST = Mark(1000, lag_ns=1000, calls=10, prompted_calls=10)


class OneIsolatedCpu:
    isolated = (5,)


@pytest.mark.parametrize(
    ("mark", "cause", "budget", "verdict"),
    [
        (HALF_HELD, "event.read", Budget(9), "over"),
        (HALF_HELD, "event.read", Budget(19), "cannot_tell"),
        (HALF_HELD, "event.read", Budget(19, accept=["held_up"]), "pass"),
        (HALF_HELD, "event.read", Budget(burst=19), "cannot_tell"),
        (HALF_HELD, "event.read", Budget(20), "pass"),
        (HALF_HELD, "rotation", Budget(19), "pass"),
        (HALF_AS_FAST, "event.read", Budget(4), "over"),
        (HALF_AS_FAST, "event.read", Budget(9), "cannot_tell"),
        (HALF_AS_FAST, "event.read", Budget(10), "pass"),
        (HALF_AS_FAST._replace(prompted_calls=0), "event.read", Budget(9), "over"),
    ],
)
def test_ten_a_second_as_measured(mark, cause, budget, verdict):
    start_up, shutdown = Mark(-1, -(10**6)), Mark(2000, 10**6)
    pace = pace_between([start_up, Mark(0), mark, shutdown], 0, 1000)
    result = Result("agent", rates={5: {cause: 10}}, worst_second={5: 10}, pace=pace)

    ruling = rule(result, OneIsolatedCpu, budget)

    assert ruling.verdict == verdict
    assert [note.code for note in ruling.doubts] == ["held_up"] * (verdict == "cannot_tell")

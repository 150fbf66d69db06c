"""A sweep says what it assumed."""

import pytest

from tests.support import perfd


@pytest.fixture
def sweep(tmp_path):
    """What it says, and the file that it writes."""

    def run(arguments):
        out = tmp_path / "out.csv"
        result = perfd("sweep", *arguments.split(), "--out", out, "--jobs", 1)
        return " ".join(result.stderr.split()), out.read_text()

    return run


@pytest.mark.parametrize("intervals", [("10ms", "10s"), ("10s", "10ms")])
def test_a_bad_point_does_not_silence_its_machines_caveats(sweep, intervals):
    grid = "--machine intel-server -e cycles --policy remote --span 1s --interval {} --interval {}"

    said, _ = sweep(grid.format(*intervals))

    assert "core-only" in said


def test_what_a_policy_assumed_is_said_and_stored(sweep):
    said, stored = sweep("-e cycles/period=30000000000/ --isolated 4-5 --policy switch")

    assert "--switch-rate" in said
    assert "--switch-rate" in stored

"""Whole programs' interrupts on a stock kernel, against the calls that they made under exec."""

import pytest

from tests.oracle.system import generate
from tests.oracle.system.recordings import STORED, agrees, load, predicted

FILES = {"amd64": 40, "arm64": 12, "amd64-random": 100, "amd64-drivers": 2}
DIFFERENT = {
    # Linux took 18 here, and 17 and 9 in two more runs. perfd says 8: the rest comes and goes.
    "stat -C 2 -A -e 'task-clock,faults' -I 500 --interval-count 2",
    # The spinner never faults. perfd assumes that a task does, and says that it cannot tell.
    "record -p $SPINNER -e faults -F 4000 --no-buffering -- $HOLD 1.2",
}


@pytest.mark.parametrize(("name", "at_least"), FILES.items())
def test_each_prediction_is_near_linuxs_count(name, at_least):
    recording = load(STORED / f"{name}.json.gz")

    differing = {
        case.command: (case.linux, ours)
        for case in recording.cases
        if not agrees(case.linux, ours := predicted(case, recording.setting(case)))
    }

    assert differing.keys() == DIFFERENT & {case.command for case in recording.cases}, differing
    assert len(recording.cases) >= at_least


@pytest.mark.parametrize(
    ("linux", "perfd", "expected"),
    [
        (0, 0, True),
        (0, 1, False),
        (100, 90, True),
        (100, 89, False),
        (200, 234, True),
        (200, 236, False),
    ],
)
def test_near_is_from_95_to_115_percent_give_or_take_five(linux, perfd, expected):
    assert agrees({2: {}, 3: {"CAL": linux}}, {2: {}, 3: {"ipis": perfd}}) is expected


def test_a_seed_gives_the_same_commands_each_time():
    commands = generate.commands("arm64", 1, 20)

    assert commands == generate.commands("arm64", 1, 20) != generate.commands("arm64", 2, 20)

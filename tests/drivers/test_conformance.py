from itertools import count

import pytest

from perfd.drivers import Driver, Refusal, check_driver
from perfd.model.pmus.plugin import installed
from tests.drivers.guide import FILES


def driver(**own):
    sound = {
        "events": {"a": "event=0", "b": "event=1"},
        "counters": 3,
        "rate": lambda self, event, cpu: 7 + cpu.busy + cpu.number,
    }
    return type("Mine", (Driver,), sound | own)


def refusing(errno):
    def check(self, event):
        raise Refusal(errno, "no")

    return check


def test_the_guides_own_test_passes(memctl):
    module = {}
    exec(FILES["test_memctl.py"], module)
    module["test_it_conforms"]()

    assert list(installed()) == ["memctl"]


@pytest.mark.parametrize("shared_by", [None, "core", "cluster", "die", "package", "system"])
def test_a_sound_driver_of_any_reach_conforms(shared_by):
    assert check_driver(driver(shared_by=shared_by, can_sample=True, can_exclude=True)) is None


@pytest.mark.parametrize(
    ("own", "problem"),
    [
        ({"rate": lambda self, event, cpu, n=count(): next(n)}, "only on its arguments"),  # noqa: B008
        ({"rate": lambda self, event, cpu: 1.5}, "not a whole number"),
        ({"rate": lambda self, event, cpu: -cpu.busy}, "not a whole number"),
        ({"events": {"rd.all": "event=1"}, "rate": lambda *_: -1}, "not a whole number"),
        ({"rate": Driver.rate}, "no rate"),
        ({"fits": lambda self, events: len(events) < 2 or events[0].name == "a"}, "their order"),
        ({"fits": lambda self, events: True, "counters": None}, "needs a number of counters"),
        ({"check": refusing("ENOENT")}, "own events does not open"),
        ({"check": refusing("bad")}, "not an errno"),
        ({"events": {}}, "no events"),
        ({"events": {"a": "evnet=1"}}, "did you mean 'event'"),
        ({"events": {"a b": "event=1"}}, "only letters"),
        ({"formats": {"event": "0-7"}}, "not a format"),
        ({"shared_by": "socket"}, "'socket' - at `shared_by`"),
        ({"read_from": "any"}, "shared_by"),
        ({"counters": 0}, "at least 1"),
    ],
)
def test_each_broken_rule_is_named(own, problem):
    with pytest.raises(AssertionError, match=problem):
        check_driver(driver(**own))

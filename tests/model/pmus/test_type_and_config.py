"""An event opened by its numbers is the one that its name would open."""

import pytest

from tests.support import MS, Sim, refused


@pytest.fixture
def sim():
    sim = Sim(preset="intel-server", packages=1, cores=1, threads=1)
    sim.busy("t", 0)
    return sim


def type_of(sim, pmu):
    return next(each["type"] for each in sim.machine_info()["pmus"] if each["name"] == pmu)


@pytest.mark.parametrize(
    ("name", "type", "config"),
    [
        ("instructions", 0, 1),
        ("instructions", 0, 4 << 32 | 1),
        ("cpu-clock", 1, 0),
        ("LLC-load-misses", 3, 0x10002),
        ("branches", 4, 0xC4),
        ("uncore_imc/cas_count_read/", "uncore_imc", 0x0304),
        ("msr/aperf/", "msr", 1),
    ],
)
def test_it_counts_the_same(sim, name, type, config):
    sim.event_open("named", name, cpu=0)
    number = type if isinstance(type, int) else type_of(sim, type)
    sim.event_open("numbered", type=number, config=config, cpu=0)

    sim.clock_advance(MS)

    assert sim.event_read("numbered")["value"] == sim.event_read("named")["value"] > 0


@pytest.mark.parametrize(("type", "config"), [(0, 7), (1, 99), (99, 0), (0, 1 << 32)])
def test_what_the_machine_lacks_is_enoent(sim, type, config):
    with refused("ENOENT"):
        sim.event_open("e", type=type, config=config, cpu=0)


@pytest.mark.parametrize("arguments", [{}, {"config": 1}, {"event": "cs", "type": 1}])
def test_an_event_is_given_in_exactly_one_way(sim, arguments):
    with refused("EINVAL", "either event, or type and config"):
        sim.call("event.open", name="e", cpu=0, **arguments)


def test_declared_events_of_one_rate_have_configs_of_their_own():
    sim = Sim(pmus=[{"name": "p", "events": {"a": 3, "b": 3, "c": 7}}])
    sim.event_open("e", type=type_of(sim, "p"), config=3, cpu=0)

    sim.clock_advance(10)

    assert sim.event_read("e")["value"] == 70

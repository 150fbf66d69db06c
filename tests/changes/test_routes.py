"""Each route that a change can choose, and the calling context."""

import random

import pytest

from perfd.api import METHODS
from perfd.api.races import lane_call
from perfd.changes import Change, Route, check_change
from perfd.cost.result import by_cause
from perfd.cost.setting import Options, load_setting
from perfd.errors import ChangeFailed
from perfd.model.core.routing import Series
from perfd.model.machine.changes import built_in, plugins
from perfd.workloads.program.habits import habits_of
from perfd.workloads.program.play import play
from perfd.workloads.program.tape import Run
from tests.api.test_random_calls import interleave
from tests.support import Sim, refused

MS = 10**6


def always(route, **attributes):
    def answer(self, call):
        return call.route if route is Route.HERE and not call.within_reach else route

    return type("Always", (Change,), {"route": answer, **attributes})


def loaded(*series):
    plugins.from_files["own"] = series
    return {"own": "corrected"} if series else {}


def counting(*series, **description):
    sim = Sim(changes=loaded(*series), **description)
    sim.busy("t", 3)
    sim.event_open("e", "hw/a/", cpu=3, period=10**12)
    sim.stats_reset()
    sim.clock_advance(100)
    return sim


def test_a_read_that_does_not_wait_gives_the_count_of_the_read_before():
    sim, waiting = counting(always(Route.NO_WAIT)), counting()

    first, _ = sim.event_read("e"), waiting.event_read("e")
    assert sim.elapsed_ns < waiting.elapsed_ns
    sim.clock_advance(30)
    second = sim.event_read("e")

    assert (first["value"], first["stale_ns"], first["xcalls"]) == (0, 100, [3])
    assert (second["value"], second["stale_ns"]) == (100, 30)
    assert [sim.total()[key] for key in ("ipis", "stale_reads", "stale_ns")] == [2, 2, 130]


def test_a_csd_that_is_in_flight_is_not_sent_again_and_takes_the_newest_period():
    sim = counting(always(Route.NO_WAIT))
    sim.cpu_hold(3)

    assert [sim.event_period("e", period)["xcalls"] for period in (5000, 7000)] == [[3], []]
    sim.cpu_release(3)

    assert sim.machine.events.items["e"].period == 7000
    assert (sim.total()["xcalls"], sim.total()["late_calls"]) == (1, 2)


def test_a_call_that_is_waited_for_runs_before_an_older_one_that_is_not():
    sim = counting(always(Route.NO_WAIT, actions=["disable"]))
    sim.cpu_hold(3)
    sim.event_disable("e")
    closing = sim.start("event.close", name="e", caller=1)

    sim.cpu_release(3)

    assert closing.refusal is None and closing.waits_for is None
    assert (sim.total()["ipis"], sim.machine_check()["violations"]) == (1, [])


def test_a_call_that_is_not_waited_for_chases_a_task():
    sim = counting(always(Route.NO_WAIT))
    sim.event_open("of-task", "hw/a/", task="t")
    sim.cpu_hold(3)
    sim.event_disable("of-task")
    sim.task_run("t", 5)

    sim.cpu_release(3)

    assert sim.event_info("of-task")["state"] == "off"
    assert sim.stats_get()["cpus"][5]["xcalls"] == 1


@pytest.mark.parametrize("method", ["event.enable", "event.disable", "event.reset"])
def test_one_call_to_many_cpus_waits_once_and_interrupts_each_once(method):
    def call(*series):
        sim = Sim(changes=loaded(*series))
        for name, cpu in zip("abcde", (0, 1, 2, 3, 3), strict=True):
            sim.event_open(name, "hw/a/", cpu=cpu, disabled=method == "event.enable")
        sim.clock_advance(10)
        sent = sim.call(method, name="a", also=list("bcde"))["xcalls"]
        elapsed_ns = sim.elapsed_ns
        sim.clock_advance(1)
        return sent, elapsed_ns, [sim.event_read(name)["value"] for name in "abcde"]

    (each, slow_ns, counts), (once, quick_ns, same) = call(), call(always(Route.MANY))

    assert (each, once, same) == ([1, 2, 3, 3], [1, 2, 3], counts)
    assert quick_ns < slow_ns / 2


def test_an_inherited_event_is_read_with_one_call_that_waits_for_its_last_cpu():
    sim = Sim(changes=loaded(always(Route.MANY)))
    sim.busy("parent", 2)
    sim.event_open("e", "hw/a/", task="parent", inherit=True)
    sim.busy("child", 3, parent="parent")
    sim.clock_advance(10)

    reading = sim.start("event.read", name="e")
    sim.serve(3)
    assert reading.result is None
    sim.serve(2)

    assert (reading.result.value, reading.xcalls) == (20, [2, 3])


@pytest.mark.parametrize("whole_groups", [False, True])
def test_a_call_to_many_cpus_lets_no_other_split_a_family(whole_groups):
    def counts(seed):
        sim = Sim(changes=loaded(always(Route.MANY, whole_groups=whole_groups)))
        sim.busy("parent", 2)
        sim.event_open("e", "{hw/a/,hw/a/}", task="parent", inherit=True)
        sim.busy("child", 3, parent="parent")
        sim.event_disable("e", group=True)
        lanes = [
            [lane_call("event.enable", {"name": "e", "group": True, "caller": 0})],
            [lane_call("event.disable", {"name": "e", "group": True, "caller": 1})],
            [lane_call("task.create", {"name": "late", "parent": "parent"})],
        ]
        race = sim.interleave(lanes)
        for _ in race.run(random.Random(seed).choice):
            race.collect()
        sim.task_run("late", 4)
        sim.clock_advance(10)
        return tuple(sim.event_read_group("e")["values"])

    assert set(map(counts, range(40))) == {(0, 0), (30, 30)}


def test_a_prctl_still_reaches_the_events_that_open_where_it_is_played():
    run, setting = Run("program"), load_setting("zen3", Options())
    for name, event in (("a", "no-such-event"), ("b", "cpu-clock")):
        opening = {"name": name, "event": event, "cpu": 3, "disabled": True, "caller": 0}
        run.calls.append((0, "event.open", opening, False))
    run.calls.append((0, "event.enable", {"name": "a", "also": ["b"], "caller": 0}, False))

    assert by_cause(play(run, habits_of(run, setting), setting).whole)["event.enable"] == 1


def test_a_name_in_also_that_is_not_open_changes_nothing():
    sim = counting()
    with refused("ENOENT", "also"):
        sim.event_disable("e", also=["nothing"])
    assert sim.event_info("e")["state"] == "active"


@pytest.mark.parametrize(
    ("entry", "count"),
    [
        (lambda sim: sim.clock_advance(10 * MS), 4 * MS),
        (lambda sim: sim.task_sleep("t"), 100),
        (lambda sim: sim.event_open("other", "hw/a/", cpu=3, caller=3), 100),
        (lambda sim: sim.event_open("other", "hw/a/", cpu=3, caller=0), 100),
    ],
    ids=["tick", "switch", "own call", "cross-call"],
)
def test_a_call_that_is_put_off_is_made_at_the_next_entry(entry, count):
    sim = counting(always(Route.LATER))
    assert sim.event_disable("e")["xcalls"] == []
    assert sim.event_info("e")["state"] == "active"

    entry(sim)

    assert (sim.event_info("e")["state"], sim.event_read("e")["value"]) == ("off", count)


def test_a_tickless_cpu_leaves_it_undone():
    sim = counting(always(Route.LATER), kernel={"nohz_full": "3"})
    sim.event_disable("e")
    sim.clock_advance(1000 * MS)
    assert sim.event_info("e")["state"] == "active"


def test_each_of_a_series_sees_what_those_before_it_chose():
    class Second(Change):
        def route(self, call):
            return Route.SKIP if call.route is Route.NO_WAIT else call.route

    assert counting(always(Route.NO_WAIT), Second).event_read("e")["xcalls"] == []
    assert counting(Second, always(Route.NO_WAIT)).event_read("e")["xcalls"] == [3]


@pytest.mark.parametrize("route", Route)
def test_no_order_of_calls_breaks_a_route(route):
    for seed, kind in enumerate(["declared", "intel-server"]):
        changes = loaded(always(route, whole_groups=bool(seed)))
        assert "event.open" in interleave(kind, seed, 400, changes=changes)
    check_change(always(route))


@pytest.mark.parametrize("name", ["ReadAnyCpu", "ReadableOnCpus", "GroupIoctl", "SpareSleeping"])
def test_perfds_own_conform(name):
    check_change(getattr(built_in, name))


def forgetful(self, call):
    self.asked = not getattr(self, "asked", False)
    return Route.WAIT if self.asked else Route.SKIP


@pytest.mark.parametrize(
    ("attributes", "saying"),
    [
        ({}, "no route"),
        ({"route": forgetful, "actions": "read"}, "its actions"),
        ({"route": forgetful}, "depend only on its call"),
        ({"route": lambda self, call: None}, "no Route"),
        ({"route": lambda self, call: Route.HERE}, "not within reach"),
        ({"route": lambda self, call: 1 / 0}, "ZeroDivisionError"),
        ({"route": lambda self, call: setattr(call.event, "name", "")}, "AttributeError"),
    ],
)
def test_a_change_that_breaks_a_rule_fails_by_name(attributes, saying):
    with pytest.raises(AssertionError, match=f"Bad.*{saying}"):
        check_change(type("Bad", (Change,), attributes))


def test_a_change_that_raises_is_named():
    sim = counting(type("Bad", (Change,), {"route": lambda self, call: 1 / 0}))
    with pytest.raises(ChangeFailed, match="'own' raised ZeroDivisionError"):
        sim.event_read("e")


@pytest.mark.parametrize("method", [name for name in METHODS if name.startswith("event.")])
def test_with_interrupts_off_only_calls_that_never_wait_are_made(method):
    sim = counting()
    sim.vcpu_enter("t")
    arguments = {"name": "e", "caller": 3} | {
        "event.open": {"name": "new", "event": "hw/a/", "cpu": 3},
        "event.period": {"period": 5},
        "event.mmap": {"size": 4096, "sample_bytes": 8},
    }.get(method, {})
    before = sim.stats_ledger(), sim.event_list(irqs_off=True)

    if method.endswith(("_local", "info")):
        assert sim.call(method, irqs_off=True, **arguments)["xcalls"] == []
    elif method != "event.list":
        with refused("EDEADLK", "_local"):
            sim.call(method, irqs_off=True, **arguments)
        assert (sim.stats_ledger(), sim.event_list()) == before


@pytest.mark.parametrize("route", [Route.SKIP, Route.LATER])
def test_how_stale_a_rotating_count_is_does_not_depend_on_who_has_looked(route):
    def readings(pieces):
        pmus = [{"name": "hw", "events": {"a": 1}, "counters": 3}]
        sim = counting(always(route), pmus=pmus)
        for name in "abcd":
            sim.event_open(name, "hw/a/", cpu=3, pinned=name == "a")
        for _ in range(3):
            for _ in range(pieces):
                sim.clock_advance(7 * 143 * MS // pieces)
                sim.stats_get()
            yield [sim.event_read(name) for name in "abcde"]

    assert list(readings(1)) == list(readings(143))


def test_a_change_that_is_not_asked_about_reads_leaves_them_their_shortcut(monkeypatch):
    sim = counting(always(Route.SKIP, actions=("enable", "reset")))
    monkeypatch.setattr(Series, "route", lambda *_: pytest.fail("a route was worked out"))

    assert sim.event_read("e") == {"value": 100, "enabled": 100, "running": 100, "xcalls": [3]}

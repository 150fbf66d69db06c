"""The in-process client, held against the socket client."""

import pickle

import pytest

from perfd.api.client import LocalClient
from perfd.api.snapshot import snapshot
from perfd.model.machine.presets import PRESETS
from perfd.testing import embedded_daemon
from perfd_client import PerfdError
from tests.support import MS, refused

CALLS = [
    ("machine.create", {"preset": "intel-server"}),
    ("machine.subscribe", {"topics": ["overflow", "disturbance"]}),
    ("task.create", {"name": "t"}),
    ("task.run", {"name": "t", "cpu": 3}),
    ("event.open", {"name": "e", "event": "{cycles,instructions}", "cpu": 3, "period": 10**6}),
    ("clock.advance", {"ns": 5.0 * MS}),
    ("event.read_group", {"name": b"e"}),
    ("event.read", {"name": "absent"}),
    ("event.read", {"nome": "e"}),
    ("event.raed", {}),
    ("machine.parallel", {"lanes": [[{"method": "event.read", "arguments": {"name": "e"}}]]}),
    ("machine.info", {}),
    ("stats.ledger", {}),
]


def transcript(client):
    outcomes = client.pipeline(CALLS)
    replies = [str(each) if isinstance(each, PerfdError) else each for each in outcomes]
    return replies, client.take_notifications()


def test_replies_refusals_and_notifications_are_those_of_a_daemon():
    with embedded_daemon() as daemon, daemon.connect() as remote, LocalClient() as local:
        replies, notifications = transcript(local)
        assert (replies, notifications) == transcript(remote)
    assert {topic for topic, _ in notifications} == {"overflow", "disturbance"}


def test_a_refusal_is_the_socket_clients_exception():
    with pytest.raises(PerfdError) as caught:
        LocalClient({"cores": "many"})
    assert caught.value.code == "EINVAL"


def test_methods_about_a_daemon_are_refused():
    with refused("ENOSYS", "needs a daemon"):
        LocalClient().machine_list()


def test_a_remote_read_is_estimated_to_take_longer_than_a_local_one():
    client = LocalClient({"cores": 2})
    client.event_open("e", "hw/a/", cpu=1)
    client.event_read("e", caller=1)
    local_ns = client.elapsed_ns
    client.event_read("e", caller=0)
    assert 0 < local_ns < client.elapsed_ns


def test_a_call_that_nothing_could_end_is_refused_and_closing_ends_the_hold():
    with LocalClient({"cores": 2}) as client:
        client.event_open("e", "hw/a/", cpu=1)
        client.cpu_hold(1)
        with refused("EDEADLK"):
            client.event_read("e")
    assert client.machine_info()["events"] == 0


def test_peeking_leaves_a_call_under_way():
    client = LocalClient({"cores": 2})
    client.event_open("e", "hw/a/", cpu=1)
    read = client.start("event.read", name="e")
    assert client.peek("machine.check")["violations"] == []
    assert read.result is None
    client.serve(1)
    assert read.result.xcalls == [1]


@pytest.mark.parametrize(
    ("text", "homes"),
    [
        ("cycles", {3, 5, 40}),
        ("cstate_core/c6-residency/", {2, 4, 40}),
        ("cstate_pkg/c6-residency/", {0, 32}),
        ("uncore_imc/cas_count_read/", {0, 32}),
    ],
)
def test_a_shared_counter_opens_once_in_each_chosen_domain_on_its_cpumask(text, homes):
    [[counter]] = LocalClient({"preset": "intel-server"}).counters(text, [3, 5, 40])
    assert counter.cpus == homes


@pytest.mark.parametrize("preset", PRESETS)
def test_a_snapshot_shares_nothing_with_its_original(preset):
    original = LocalClient({"preset": preset})
    pmu = original.machine_info()["pmus"][0]
    event = f"{pmu['name']}/{pmu['events'][0]}/"
    original.event_open("before", event, cpu=1)
    copy = pickle.loads(snapshot(original))
    seen = []
    for client in (copy, original):
        client.event_open("after", event, cpu=1)
        client.clock_advance(9 * MS)
        calls = [("event.read", {"name": name}) for name in ("before", "after")]
        seen.append([*client.pipeline(calls), client.stats_ledger(), client.machine_check()])
    assert seen[0] == seen[1]
    assert seen[0][0]["enabled"] == 9 * MS


def test_a_cross_call_that_spares_the_mailbox_leaves_what_one_that_uses_it_does():
    def outcome(read):
        client = LocalClient({"preset": "kvm-guest"})
        client.event_open("e", "cycles", cpu=1)
        client.clock_advance(10**7)
        client.machine_subscribe(topics=["timeline"])
        read(client)
        looks = client.event_info("e", count=True), client.stats_ledger(), client.machine_check()
        return client.take_notifications(), looks

    def by_mailbox(client):
        assert client.start("event.read", name="e").waits_for is not None
        client.settle()

    assert outcome(lambda client: client.event_read("e")) == outcome(by_mailbox)

"""Random calls of every method, on every preset, from several connections at once."""

from contextlib import ExitStack

import pytest

from perfd.api import METHODS
from perfd.api.internal import RELEASE
from perfd.api.request import Request
from perfd.api.table import NoArguments
from perfd.model.machine.checking import check
from perfd.model.machine.presets import PRESETS
from tests.random_calls import CallMaker, small_machine
from tests.support import RawClient, Sim

MACHINES = [*PRESETS, "declared"]
CONNECTIONS = 3


def violations(sim):
    return sim.peek("machine.check")["violations"]


def interleave(kind, seed, steps, **description):
    """Calls overlap in a random order. Returns the methods that succeeded."""
    sim = Sim(**small_machine(kind) | description)
    maker, dispatcher = CallMaker(seed, sim.machine_info()), sim.dispatcher
    under_way, succeeded = {}, set()
    for step in range(steps):
        owner = maker.random.randrange(CONNECTIONS)
        servable = [cpu for cpu in dispatcher.mailboxes if cpu not in dispatcher.held]
        if servable and (owner in under_way or maker.chance(0.3)):
            dispatcher.serve(maker.random.choice(servable))
        elif owner in under_way:
            for holder in range(CONNECTIONS):
                dispatcher.release_all(holder)
        elif maker.chance(0.003):
            under_way[owner] = Request(sim.machine, RELEASE, NoArguments(), owner)
            dispatcher.start(under_way[owner])
        else:
            name, arguments = maker.machine_call()
            args = check(arguments, METHODS[name].arguments)
            under_way[owner] = Request(sim.machine, METHODS[name], args, owner)
            dispatcher.start(under_way[owner])
        assert not (found := violations(sim)), f"seed {seed}, step {step}: {found}"
        for owner, request in list(under_way.items()):
            if request in dispatcher.finished:
                del under_way[owner]
                if request.refusal is None:
                    succeeded.add(request.cause)
        dispatcher.finished.clear()
    return succeeded


@pytest.mark.parametrize("kind", MACHINES)
def test_no_order_of_calls_breaks_an_invariant(kind):
    succeeded = set().union(*(interleave(kind, seed, 400) for seed in range(12)))

    needs_hardware = ("vcpu.", "tracepoint.")
    missed = {name for name, method in METHODS.items() if method.handler} - succeeded
    assert [name for name in missed if not name.startswith(needs_hardware)] == []


@pytest.mark.parametrize("kind", MACHINES)
def test_connections_that_share_a_machine_leave_it_sound(perfd_daemon, client, kind):
    name = f"shared-{kind}"
    client.machine_create(name=name, **small_machine(kind))
    maker, called = CallMaker(1, client.machine_info()), set()
    with ExitStack() as stack:
        peers = [stack.enter_context(RawClient(perfd_daemon.address)) for _ in range(CONNECTIONS)]
        for _ in range(25):
            batches = []
            for peer in peers:
                calls = [("machine.use", {"name": name})]
                calls += [maker.machine_call() for _ in range(20)]
                # Leaving the machine ends this connection's holds, which others may wait for.
                calls += [maker.connection_call(), ("machine.create", {})]
                peer.send(*([0, 0, method, [arguments]] for method, arguments in calls))
                batches.append((peer, calls))
                called |= {method for method, _ in calls}
            for peer, calls in batches:
                replies = (message for message in iter(peer.receive, None) if message[0] == 1)
                errors = [str(next(replies)[2]) for _ in calls]
                assert [each for each in errors if "EIO" in each] == []
            assert client.machine_check()["violations"] == []
    client.machine_destroy(name)

    assert called == set(METHODS)

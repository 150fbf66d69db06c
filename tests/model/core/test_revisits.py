"""A visitor's estimated wait for a busy CPU."""

import pytest

from perfd.api.client import LocalClient


@pytest.mark.parametrize(("pause_ns", "wait_ns"), [(100_000, 4_000_000), (3_000_000, 1_000_000)])
def test_it_waits_longer_until_the_cpu_s_own_task_has_had_its_slice(pause_ns, wait_ns):
    costs = {"run_queue": 1_000_000, "revisit": 3_000_000, "migration": 0}
    profile = {key: {"ns": ns, "source": "test"} for key, ns in costs.items()}
    running = [{"name": "work", "cpus": "1"}]
    client = LocalClient({"preset": "kvm-guest", "costs": profile, "running": running})
    client.task_create("reader")
    client.task_run("reader", 0)

    def visit():
        client.task_visit("reader", 1)
        waited_ns = client.elapsed_ns
        client.task_visit("reader", 0)
        return waited_ns

    first_ns = visit()
    client.clock_advance(pause_ns)

    assert (first_ns, visit()) == (1_000_000, wait_ns)

"""Guest mode between calls, AMD's registers, DEBUGCTL, mediation and the trio form."""

import pytest
import trio

from perfd_client import AsyncClient
from perfd_client.vpmu import AsyncVpmu, Msr, Vpmu
from tests.clients.vpmu.support import COUNT_INSTRUCTIONS, CPU, INT, faults, total
from tests.support import refused

CTL0, CTR0, LEGACY_CTR0 = 0xC0010200, 0xC0010201, 0xC0010004
GLOBAL_STATUS, GLOBAL_CTL, GLOBAL_STATUS_CLR = 0xC0000300, 0xC0000301, 0xC0000302


@pytest.mark.parametrize(("sleeps", "exits"), [(False, 100), (True, 0)])
def test_a_host_reader_forces_a_running_guest_to_exit(host, reusing, sleeps, exits):
    reusing.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS)
    reusing.work({"instructions": 35})
    host.event_open("agent", "cycles", cpu=CPU)
    if sleeps:
        reusing.sleep()
    host.stats_reset()

    for _ in range(100):
        host.event_read("agent", caller=0)
        host.clock_advance(1000)

    assert (total(host, "xcalls"), total(host, "exits")) == (100, exits)
    assert reusing.rdpmc(0) == 35


def test_a_linux_guest_may_clear_debugctl_but_not_set_reserved_bits(vpmu):
    vpmu.wrmsr(0x1D9, 0)

    assert vpmu.rdmsr(0x1D9) == 0
    assert faults(vpmu.wrmsr, 0x1D9, 1 << 40)


@pytest.mark.parametrize(("policy", "traps"), [("reuse", 3), ("recreate", 3), ("mediated", 1)])
def test_only_a_selector_traps_under_mediation(host, vpmu, traps):
    host.stats_reset()

    vpmu.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS)
    vpmu.wrmsr(Msr.PMC0, 5)

    assert vpmu.rdpmc(0) == 5
    assert total(host, "msr_traps") == total(host, "vm_entries") == traps


def test_a_mediated_guest_opens_no_event_and_the_host_cannot_count_it(host):
    with Vpmu(host, CPU, policy="mediated") as vpmu:
        vpmu.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS)
        vpmu.work({"instructions": 35})

        assert (vpmu.rdpmc(0), vpmu.stats().creations) == (35, 0)
        with refused("EOPNOTSUPP"):
            host.event_open("all", "instructions", cpu=0)
        host.event_open("host", "instructions:H", cpu=0)
    host.event_open("all", "instructions", cpu=0)


@pytest.mark.parametrize("policy", ["reuse", "recreate"])
def test_an_amd_guest_has_six_counters_and_four_older_names(client, policy):
    client.machine_create(preset="amd-server", packages=1, cores=4)
    vpmu = Vpmu(client, CPU, policy=policy)
    for number in (0, 5):
        vpmu.wrmsr(CTL0 + 2 * number, COUNT_INSTRUCTIONS)

    vpmu.work({"instructions": 35})

    assert [vpmu.rdmsr(msr) for msr in (CTR0, CTR0 + 2, CTR0 + 10)] == [35, 0, 35]
    assert vpmu.rdmsr(LEGACY_CTR0) == vpmu.rdpmc(5) == 35
    assert faults(vpmu.rdmsr, CTR0 + 12) and faults(vpmu.rdmsr, GLOBAL_CTL)
    assert faults(vpmu.wrmsr, Msr.GLOBAL_CTRL, 1)


def test_a_zen4_guest_has_global_registers_and_no_pmi_masks_the_next(client, policy):
    client.machine_create(processor="zen4", cores=4, kernel={"nmi_watchdog": False})

    def handle(vpmu):
        seen.append(vpmu.rdmsr(GLOBAL_STATUS))
        vpmu.wrmsr(GLOBAL_STATUS_CLR, 1)
        vpmu.wrmsr(CTR0, -10)

    seen, vpmu = [], Vpmu(client, CPU, policy=policy, on_pmi=handle)
    vpmu.wrmsr(CTR0, -10)
    vpmu.wrmsr(CTL0, COUNT_INSTRUCTIONS | INT)
    vpmu.work({"instructions": 35})
    vpmu.wrmsr(GLOBAL_CTL, 0)
    vpmu.work({"instructions": 35})

    assert seen == [1, 1, 1]
    assert vpmu.rdmsr(CTR0) == 2**48 - 5


async def test_vcpus_run_at_once_under_trio(perfd_daemon, policy):
    counted = {}

    async def handle(vpmu):
        await vpmu.wrmsr(Msr.LVTPC, 0x400)

    async def run(cpu):
        async with await AsyncVpmu.start(client, cpu, policy=policy, on_pmi=handle) as vpmu:
            await vpmu.wrmsr(Msr.PMC0, -5)
            await vpmu.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS | INT)
            await vpmu.work({"instructions": 10 * cpu})
            counted[cpu] = await vpmu.rdpmc(0), (await vpmu.stats()).pmis

    async with await AsyncClient.connect(perfd_daemon.address) as client:
        await client.machine_create(preset="intel-server")
        async with trio.open_nursery() as nursery:
            for cpu in (1, 2, 3):
                nursery.start_soon(run, cpu)
        assert (await client.event_list())["events"] == []

    assert counted == {1: (5, 1), 2: (15, 1), 3: (25, 1)}

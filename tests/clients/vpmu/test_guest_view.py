"""What a guest sees, beyond the peer cases."""

import pytest

from perfd_client import PerfdError
from perfd_client.vpmu import Msr, PmiStorm, Vpmu
from tests.clients.vpmu.support import (
    COUNT_INSTRUCTIONS,
    CPU,
    EN,
    INSTRUCTIONS,
    INT,
    OS,
    USR,
    faults,
)


def sample_every(vpmu, period):
    vpmu.wrmsr(Msr.PMC0, -period)
    vpmu.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS | INT)


@pytest.mark.parametrize(("modes", "count"), [(0, 0), (USR, 11), (OS, 102), (USR | OS, 113)])
def test_a_counter_counts_only_in_its_modes(vpmu, modes, count):
    """The write that starts it is one of the kernel's instructions."""
    vpmu.wrmsr(Msr.PERFEVTSEL0, EN | modes | INSTRUCTIONS)
    vpmu.work({"instructions": 10})
    vpmu.work({"instructions": 100}, kernel=True)
    vpmu.emulate()
    vpmu.emulate(kernel=True)

    assert vpmu.rdpmc(0) == count


@pytest.mark.parametrize(
    ("msr", "value"),
    [
        (Msr.PERFEVTSEL0, 1 << 21),
        (Msr.PERFEVTSEL0, 1 << 32),
        (Msr.FIXED_CTR_CTRL, 0b100),
        (Msr.GLOBAL_CTRL, 1 << 4),
        (Msr.GLOBAL_STATUS, 0),
        (Msr.GLOBAL_OVF_CTRL, 1 << 61),
        (Msr.PERF_CAPABILITIES, 1 << 13),
    ],
)
def test_reserved_bits_and_read_only_registers_fault(reusing, msr, value):
    assert faults(reusing.wrmsr, msr, value)


def test_only_the_guest_sign_extends_and_only_the_host_sets_the_status(reusing):
    reusing.wrmsr(Msr.PMC0, 0x80000000)
    reusing.wrmsr(Msr.PMC0 + 1, 0x80000000, caller=0)
    reusing.wrmsr(Msr.GLOBAL_STATUS, 0b11, caller=0)
    reusing.wrmsr(Msr.GLOBAL_OVF_CTRL, 0b10, caller=0)
    reusing.wrmsr(Msr.GLOBAL_OVF_CTRL, 0b01 | 0b11 << 62)

    assert (reusing.rdpmc(0), reusing.rdpmc(1)) == (0xFFFF80000000, 0x80000000)
    assert (reusing.rdmsr(Msr.GLOBAL_STATUS), reusing.rdmsr(Msr.GLOBAL_OVF_CTRL)) == (0b10, 0)


def test_full_width_writes_and_user_rdpmc_are_options(boot):
    usual, other = boot(), boot(full_width_writes=False, cr4_pce=True)

    assert [each.rdmsr(Msr.PERF_CAPABILITIES) for each in (usual, other)] == [1 << 13, 0]
    assert faults(other.rdmsr, Msr.A_PMC0) and faults(usual.rdpmc, 0, kernel=False)
    assert other.rdpmc(0, kernel=False) == 0


def test_a_version_1_host_gives_a_guest_that_counts_without_global_registers(client):
    client.machine_create(preset="intel-server", core_pmu={"version": 1})
    vpmu = Vpmu(client, CPU)
    vpmu.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS)
    vpmu.work({"instructions": 5})

    assert vpmu.rdpmc(0) == 5
    assert all(faults(vpmu.rdmsr, msr) for msr in (Msr.GLOBAL_CTRL, Msr.FIXED_CTR0, Msr.PMC0 + 2))


@pytest.mark.parametrize(("unmasks", "pmis"), [(False, 1), (True, 10)])
def test_a_pmi_masks_the_next_until_the_guest_unmasks(boot, unmasks, pmis):
    def handler(vpmu):
        vpmu.wrmsr(Msr.PMC0, -10)
        if unmasks:
            vpmu.wrmsr(Msr.LVTPC, 0x400)

    vpmu = boot(on_pmi=handler)
    sample_every(vpmu, 10)
    vpmu.work({"instructions": 100})

    assert vpmu.stats().pmis == pmis


def test_a_handler_that_always_overflows_again_is_stopped_rather_than_nested(boot):
    def handler(vpmu):
        vpmu.wrmsr(Msr.LVTPC, 0x400)
        vpmu.wrmsr(Msr.PMC0, -1)
        vpmu.work({"instructions": 1})
        returned.append(vpmu.stats().pmis)

    returned = []
    vpmu = boot(on_pmi=handler)
    sample_every(vpmu, 1)

    with pytest.raises(PmiStorm):
        vpmu.work({"instructions": 1})
    assert returned == list(range(1, 101))


@pytest.mark.parametrize(
    ("policy", "before_it"), [("reuse", 59), ("recreate", 59), ("mediated", 9)]
)
def test_writing_a_running_counter_makes_an_emulated_overflow_late_as_in_kvm(vpmu, before_it):
    vpmu.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS)
    vpmu.work({"instructions": 50})
    vpmu.wrmsr(Msr.PMC0, -10)
    vpmu.work({"instructions": before_it})
    assert vpmu.rdmsr(Msr.GLOBAL_STATUS) == 0

    vpmu.work({"instructions": 1})

    assert vpmu.rdmsr(Msr.GLOBAL_STATUS) == 1


def test_a_counter_whose_event_perf_refuses_counts_nothing(client):
    client.machine_create(preset="intel-server", core_pmu={"fixed": 2})
    vpmu = Vpmu(client, CPU)
    vpmu.wrmsr(Msr.PERFEVTSEL0, EN | USR | 0x300)
    vpmu.work({"ref-cycles": 5})

    assert (vpmu.rdpmc(0), vpmu.stats().creations) == (0, 0)


@pytest.mark.parametrize(
    "options", [{"general": 5}, {"version": 3}, {"version": 1, "fixed": 1}, {"policy": "never"}]
)
def test_what_cannot_be_offered_is_refused_and_leaves_nothing(host, options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        Vpmu(host, CPU, **options)
    assert host.machine_info()["tasks"] == 0


def test_work_that_is_refused_leaves_the_vcpu_usable(reusing):
    reusing.wrmsr(Msr.PERFEVTSEL0, COUNT_INSTRUCTIONS)
    with pytest.raises(PerfdError, match="did you mean 'instructions'"):
        reusing.work({"instruction": 1})
    reusing.work({"instructions": 1})

    assert reusing.rdpmc(0) == 1


def test_a_branch_counter_one_short_of_wrapping_is_refused_by_perf_and_not_by_kvm(client):
    client.machine_create(preset="skylake-x")
    vpmu = Vpmu(client, CPU)
    vpmu.wrmsr(Msr.PMC0, -1)
    vpmu.wrmsr(Msr.PERFEVTSEL0, EN | OS | 0xC4)

    assert (vpmu.rdpmc(0), vpmu.stats().creations) == (2**48 - 1, 0)

"""What kvm-unit-tests' x86/pmu.c and KVM's pmu_counters_test.c expect of a vPMU.

As there, the WRMSR that starts a counter of the kernel's instructions is one of them.
"""

import pytest

from tests.clients.vpmu.support import COUNT_BRANCHES, COUNT_INSTRUCTIONS, EN, INT, OS, USR, faults

N = 1000
WIDE = 0xFF0123456789
#: A counter's MSR, its control MSR, a value for that which counts instructions, its INT bit there,
#: and its bit in the global registers.
general_and_fixed = pytest.mark.parametrize(
    ("counter", "control", "counting", "interrupt", "bit"),
    [(0xC1, 0x186, COUNT_INSTRUCTIONS, INT, 1), (0x309, 0x38D, 0b10, 0b1000, 1 << 32)],
    ids=["general", "fixed"],
)


def overflow(vpmu, counter, control, setting, bit):
    vpmu.wrmsr(counter, 1 - N)
    vpmu.wrmsr(control, setting)
    vpmu.wrmsr(0x38F, bit)
    vpmu.work({"instructions": N})


def test_01_global_ctrl_resets_to_all_general_counters(boot):
    assert boot().rdmsr(0x38F) == 0xF
    assert boot(general=0).rdmsr(0x38F) == 0


def test_02_instructions_and_branches_are_counted_exactly(vpmu):
    for selector, expected in ((0x4200C0, 1 + 35), (0x4200C4, 10)):
        vpmu.wrmsr(0x186, 0)
        vpmu.wrmsr(0xC1, 0)
        vpmu.wrmsr(0x186, selector)
        vpmu.work({"instructions": 35, "branches": 10}, kernel=True)

        assert vpmu.rdpmc(0) == expected


@pytest.mark.parametrize(("msr", "off"), [(0x38F, 0), (0x186, 0x0200C0)])
def test_03_a_disabled_counter_keeps_its_value(vpmu, msr, off):
    vpmu.wrmsr(0x186, 0x4200C0)
    vpmu.work({"instructions": 35}, kernel=True)
    vpmu.wrmsr(msr, off)
    vpmu.work({"instructions": 35}, kernel=True)

    assert vpmu.rdpmc(0) == 1 + 35


def test_04_a_stopped_counter_reads_what_was_written(vpmu):
    vpmu.wrmsr(0x186, COUNT_INSTRUCTIONS)
    vpmu.work({"instructions": 35})
    vpmu.wrmsr(0x38F, 0)
    vpmu.wrmsr(0xC1, 0xDEAD)

    assert vpmu.rdpmc(0) == 0xDEAD


def test_05_absent_counters_fault_except_the_first_two(boot):
    vpmu = boot(general=0, fixed=0)

    for msr in (0xC3, 0x188, 0x4C1, 0x309):
        assert faults(vpmu.rdmsr, msr) and faults(vpmu.wrmsr, msr, 0xFFFF)
    for msr in (0xC1, 0xC2):
        vpmu.wrmsr(msr, 0xFFFF)
        assert vpmu.rdmsr(msr) == 0


@pytest.mark.parametrize("index", [64, 1 << 31, 4, 0x40000003])
def test_06_rdpmc_of_no_counter_faults(vpmu, index):
    assert faults(vpmu.rdpmc, index)
    assert vpmu.rdpmc(3) == vpmu.rdpmc(0x40000002) == 0


def test_07_enabling_an_absent_fixed_counter_faults(boot):
    vpmu = boot(fixed=2)
    vpmu.wrmsr(0x38D, 0x10)
    vpmu.wrmsr(0x38F, 1 << 33)

    assert faults(vpmu.wrmsr, 0x38D, 0x100) and faults(vpmu.wrmsr, 0x38F, 1 << 34)
    assert (vpmu.rdmsr(0x38D), vpmu.rdmsr(0x38F)) == (0x10, 1 << 33)


def test_08_a_narrow_write_keeps_32_bits(vpmu):
    vpmu.wrmsr(0xC1, WIDE)

    assert vpmu.rdmsr(0xC1) == vpmu.rdmsr(0x4C1) == 0x23456789


@pytest.mark.parametrize("msr", [0x4C1, 0x309])
def test_09_a_full_width_write_reads_back_whole(vpmu, msr):
    vpmu.wrmsr(msr, WIDE)

    assert vpmu.rdmsr(msr) == WIDE


def test_10_a_full_width_write_beyond_the_width_faults(vpmu):
    assert faults(vpmu.wrmsr, 0x4C1, 0xFFFFFF0123456789)


@general_and_fixed
def test_11_a_counter_wraps_and_sets_its_status_bit(
    vpmu, counter, control, counting, interrupt, bit
):
    overflow(vpmu, counter, control, counting, bit)

    assert (vpmu.rdmsr(counter), vpmu.rdmsr(0x38E)) == (1, bit)


@general_and_fixed
def test_12_writing_the_status_back_clears_it(vpmu, counter, control, counting, interrupt, bit):
    overflow(vpmu, counter, control, counting, bit)
    vpmu.wrmsr(0x390, status := vpmu.rdmsr(0x38E))

    assert (status, vpmu.rdmsr(0x38E)) == (bit, 0)


@general_and_fixed
@pytest.mark.parametrize("wanted", [False, True])
def test_13_a_pmi_comes_only_with_int(boot, wanted, counter, control, counting, interrupt, bit):
    seen = []
    vpmu = boot(on_pmi=lambda vpmu: seen.append(vpmu.rdmsr(0x38E)))
    overflow(vpmu, counter, control, counting | interrupt * wanted, bit)

    assert seen == [bit] * wanted


def test_14_writing_zero_to_a_running_counter_drops_earlier_counts(vpmu):
    vpmu.wrmsr(0x186, COUNT_INSTRUCTIONS)
    vpmu.work({"instructions": N})
    vpmu.wrmsr(0xC1, 0)
    vpmu.work({"instructions": 7})

    assert vpmu.rdmsr(0xC1) == 7


def test_15_writing_minus_one_to_a_running_counter_overflows_it(vpmu):
    vpmu.wrmsr(0x186, COUNT_INSTRUCTIONS)
    vpmu.work({"instructions": N})
    vpmu.wrmsr(0xC1, -1)
    vpmu.work({"instructions": 100 * N})

    assert vpmu.rdmsr(0x38E) == 1


def test_16_all_seven_counters_count_together_as_they_do_alone(vpmu):
    work = {
        "branches": 11,
        "branch-misses": 12,
        "cache-references": 13,
        "cache-misses": 14,
        "instructions": 105,
        "cycles": 106,
        "ref-cycles": 107,
    }
    for number, code in enumerate((0xC4, 0xC5, 0x4F2E, 0x412E)):
        vpmu.wrmsr(0x186 + number, EN | USR | OS | code)
    vpmu.wrmsr(0x38D, 0x222)
    bits, counters = (0, 1, 2, 3, 32, 33, 34), (0xC1, 0xC2, 0xC3, 0xC4, 0x309, 0x30A, 0x30B)

    for bit in bits:
        vpmu.wrmsr(0x38F, 1 << bit)
        vpmu.work(work)
    alone = [vpmu.rdmsr(msr) for msr in counters]
    vpmu.wrmsr(0x38F, 0x70000000F)
    vpmu.work(work)

    assert alone == list(work.values())
    assert [vpmu.rdmsr(msr) for msr in counters] == [2 * count for count in alone]


def test_17_emulated_instructions_count_and_overflow(vpmu):
    vpmu.wrmsr(0xC1, -5)
    vpmu.wrmsr(0xC2, -22)
    vpmu.wrmsr(0x186, COUNT_BRANCHES)
    vpmu.wrmsr(0x187, COUNT_INSTRUCTIONS)
    vpmu.work({"instructions": 17})
    for _ in range(4):
        vpmu.emulate(branch=True)
    assert vpmu.rdmsr(0x38E) == 0

    vpmu.emulate(branch=True)

    assert (vpmu.rdmsr(0xC1), vpmu.rdmsr(0xC2), vpmu.rdmsr(0x38E)) == (0, 0, 0b11)

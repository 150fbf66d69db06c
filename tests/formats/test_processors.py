"""Which processor a source gets, and the kernel's settings as options."""

from pathlib import Path

import pytest

from perfd.model.machine.description import Description
from perfd.model.machine.machine import Machine
from perfd.model.machine.presets import PRESETS
from perfd.model.pmus.catalogue import processor, processor_names
from tests.formats.test_machine import PARSABLE, assumes, read, shown, summary
from tests.support import perfd

MACHINES = Path(__file__).with_name("machines")


def x86(vendor, family, model, *more, layout=(4, 1, 2, 2)):
    return summary(
        *layout, f"Vendor ID: {vendor}", f"CPU family: {family}", f"Model: {model}", *more
    )


def pmus(facts):
    return {pmu["name"]: pmu for pmu in facts["pmus"]}


@pytest.mark.parametrize("name", processor_names())
def test_every_processor_builds_with_a_core_pmu(name):
    assert Machine(Description(processor=name)).system.core_pmus


def test_no_model_is_claimed_twice():
    claims = [
        (match.vendor, match.family, model)
        for name in processor_names()
        for match in processor(name).matches
        for each in match.models
        for model in (range(each[0], each[1] + 1) if isinstance(each, tuple) else [each])
    ]
    assert len(claims) == len(set(claims))


def test_processors_are_listed_and_only_seven_are_presets():
    assert set(processor_names()) <= set(perfd("list", "processors").stdout.split())
    assert len(set(processor_names()) & set(PRESETS)) == 7


@pytest.mark.parametrize(
    ("vendor", "family", "model", "expected"),
    [
        ("GenuineIntel", 6, 85, "skylake-x"),
        ("GenuineIntel", 6, 158, "skylake"),
        ("GenuineIntel", 6, 106, "icelake-x"),
        ("GenuineIntel", 6, 207, "sapphire-rapids"),
        ("GenuineIntel", 6, 173, "granite-rapids"),
        ("GenuineIntel", 6, 175, "sierra-forest"),
        ("GenuineIntel", 6, 183, "alder-lake"),
        ("GenuineIntel", 6, 190, "gracemont"),
        ("AuthenticAMD", 23, 1, "zen1"),
        ("AuthenticAMD", 23, 49, "zen2"),
        ("AuthenticAMD", 25, 33, "zen3"),
        ("AuthenticAMD", 25, 17, "zen4"),
        ("AuthenticAMD", 26, 2, "zen5"),
        ("HygonGenuine", 24, 2, "zen1"),
    ],
)
def test_the_model_chooses_the_processor(vendor, family, model, expected):
    facts = read(x86(vendor, family, model))
    assert facts["processor"] == expected
    assert facts["kernel"]["nmi_watchdog"]
    assert not assumes(facts, "nearest")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (x86("GenuineIntel", 6, 79, "Model name: Intel Xeon E5-2680 v4"), "skylake-x"),
        (x86("GenuineIntel", 6, 60), "skylake"),
        (x86("GenuineIntel", 6, 221), "sierra-forest"),
        (x86("GenuineIntel", 19, 1), "granite-rapids"),
        (x86("AuthenticAMD", 21, 2), "zen1"),
        (x86("AuthenticAMD", 27, 0), "zen5"),
        (summary(2, 1, 2, 1, "Architecture: aarch64", "Model name: Cortex-A72"), "neoverse-v1"),
        (PARSABLE, "skylake-x"),
        ("CPU SOCKET CORE\n0 0 0\n1 0 0\n2 0 1\n3 0 2\n", "alder-lake"),
    ],
)
def test_an_unknown_processor_gets_the_nearest_and_its_counters_are_said(text, expected):
    sentence = read(text)["assumptions"][0]
    assert f"the nearest is taken, {expected}: " in sentence
    assert " general and " in sentence or " counters" in sentence


def test_a_table_without_a_processor_says_how_to_do_better():
    assert assumes(read(PARSABLE), "perfd machine --how")


@pytest.mark.parametrize(
    ("file", "name"), [("sapphire-rapids", "sapphire-rapids"), ("tiger-lake", "icelake")]
)
def test_newer_intel_cores_have_eight_and_four_counters(file, name):
    facts = shown(MACHINES / f"lscpu-{file}.txt")
    assert facts["processor"] == name
    assert facts["core_counters"] == {"cpu": "8 general and 4 fixed counters"}
    assert facts["costs"]["name"] == processor(name).costs


@pytest.mark.parametrize(("layout", "general"), [((4, 1, 2, 2), 4), ((2, 1, 2, 1), 8)])
def test_skylake_has_eight_counters_without_smt(layout, general):
    facts = read(x86("GenuineIntel", 6, 85, layout=layout))
    assert facts["core_counters"] == {"cpu": f"{general} general and 3 fixed counters"}


@pytest.mark.parametrize(
    ("text", "core", "atom"),
    [
        ((MACHINES / "lscpu-meteor-lake.txt").read_text(), "0-11", "12-21"),
        (x86("GenuineIntel", 6, 198, layout=(24, 1, 24, 1)), "0-7", "8-23"),
        (
            x86("GenuineIntel", 6, 198, layout=(4, 1, 4, 1))
            + "CPU SOCKET CORE L2\n0 0 0 0\n1 0 1 1\n2 0 2 1\n3 0 3 2\n",
            "0,3",
            "1-2",
        ),
    ],
    ids=["by threads", "by the usual share", "by caches"],
)
def test_each_kind_of_core_has_its_own_cpus(text, core, atom):
    found = pmus(read(text))
    assert (found["cpu_core"]["cpus"], found["cpu_atom"]["cpus"]) == (core, atom)
    assert "cpu" not in found


def test_arm_gets_no_intel_pmu():
    facts = shown(MACHINES / "lscpu-neoverse-v1.txt")
    assert list(facts["core_counters"]) == ["armv8_pmuv3_0"]
    assert not {"cpu", "msr", "intel_pt", "power"} & set(pmus(facts))
    assert (facts["processor"], facts["kernel"]["nmi_watchdog"]) == ("neoverse-v1", False)


def test_a_summary_in_chinese_gets_advice():
    assert "lscpu -p" in perfd("machine", MACHINES / "lscpu-chinese.txt").stderr


@pytest.mark.parametrize("model", [("GenuineIntel", 6, 143), ("AuthenticAMD", 25, 1)])
def test_a_guest_has_no_shared_counters_and_no_watchdog(model):
    facts = read(x86(*model, "Flags: fpu hypervisor"))
    assert all(pmu["context"] != "none" for pmu in facts["pmus"])
    assert "cpu" in pmus(facts)
    assert (facts["kernel"]["nmi_watchdog"], facts["costs"]["name"]) == (False, "kvm-guest")
    assert assumes(facts, "no uncore")
    assert assumes(facts, "no NMI watchdog")


@pytest.mark.parametrize("architecture", ["ppc64le", "s390x"])
def test_other_architectures_open_without_intels_shared_counters(architecture):
    facts = read(summary(2, 1, 2, 1, f"Architecture: {architecture}"))
    assert "cpu" in pmus(facts)
    assert not {"msr", "intel_pt", "power"} & set(pmus(facts))


def test_a_zens_clusters_are_its_l3_caches():
    text = x86("AuthenticAMD", 25, 1, "L3 cache: 64 MiB (2 instances)", layout=(8, 1, 4, 2))
    assert read(text)["clusters"] == ["0-1,4-5", "2-3,6-7"]


def test_options_override_the_kernel_and_are_no_longer_assumed():
    options = ["--hz", "1000", "--no-nmi-watchdog", "--nohz-full", "2-3", "--max-sample-rate", "9"]
    expected = {"hz": 1000, "nmi_watchdog": False, "nohz_full": "2-3", "max_sample_rate": 9}
    for source in ("skylake-x", "intel-server", *MACHINES.glob("*-sapphire-rapids.txt")):
        facts = shown(source, *options)
        assert facts["kernel"] == expected
        assert not assumes(facts, "The kernel is assumed")


def test_a_kernel_option_brings_the_watchdog():
    assert shown("intel-server")["kernel"] is None
    assert shown("intel-server", "--hz", "100")["kernel"]["nmi_watchdog"]


@pytest.mark.parametrize(
    "command", ["compare", "list", "machine", "replay", "serve", "stat", "sweep"]
)
def test_every_command_with_a_machine_takes_the_kernels_options(command):
    assert "--no-nmi-watchdog" in perfd(command, "--help").stdout


def test_a_bad_nohz_full_is_refused():
    result = perfd("stat", "--nohz-full", "2-999")
    assert (result.exit_code, "nohz_full: CPU 999" in result.stderr) == (2, True)


@pytest.mark.parametrize("source", ["sapphire-rapids", "neoverse-v1", "alder-lake"])
def test_the_summary_folds_boxes_and_fits_80_columns(source):
    lines = perfd("machine", source).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert sum(line.startswith(("uncore_imc_0", "uncore_imc_1", "arm_dsu")) for line in lines) == 1

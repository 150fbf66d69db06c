"""The presets, and their PMUs other than the core's."""

import pytest

from perfd.api.client import LocalClient
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.machine.presets import PRESETS
from tests.support import MS, Sim, refused


@pytest.fixture
def intel():
    """Packages of CPUs 0-3 and 4-7."""
    return Sim(preset="intel-server", cores=2)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_event_that_a_preset_lists_opens(preset):
    sim = Sim(preset=preset)

    for pmu in sim.machine_info()["pmus"]:
        cpu = parse_cpu_list(pmu["cpus"] or "1")[0]
        for event in pmu["events"]:
            if preset == "kvm-guest" and event.startswith(("LLC-", "node-")):
                # Linux maps these to off-core events, and then finds their registers missing.
                with refused("ENXIO", "a guest lacks MSR"):
                    sim.event_open("e", event, cpu=cpu)
                continue
            is_metric = event.startswith("topdown-") and "slots" in pmu["events"]
            group = ["slots", event] if is_metric else [event]
            for name in group:
                leader = {} if name == group[0] else {"group": group[0]}
                sim.event_open(name, f"{pmu['name']}/{name}/", cpu=cpu, **leader)
            assert sim.event_info(event)["state"] == "active"
            for name in reversed(group):
                sim.event_close(name)


def test_an_idle_cpu_retires_nothing_while_its_clocks_run(intel):
    intel.event_open("g", "{instructions,cpu-clock,msr/tsc/,msr/aperf/}", cpu=1)

    intel.clock_advance(MS)

    assert intel.event_read_group("g")["values"] == [0, MS, 2_100_000, 0]


def test_workloads_set_the_rate_in_each_mode(intel):
    intel.busy("t", 1)
    modes = ["host_user", "host_kernel", "guest_user", "guest_kernel"]
    intel.task_workload("t", **{mode: {"cycles": 10**n} for n, mode in enumerate(modes)})
    intel.event_open("g", "{cycles:uH,cycles:kH,cycles:uG,cpu/event=0x3c,umask=0/kG}", cpu=1)

    intel.clock_advance(1)
    intel.vcpu_enter("t")
    intel.clock_advance(2)

    assert intel.event_read_group("g")["values"] == [1, 10, 200, 2000]


@pytest.mark.parametrize("real", [{"preset": "zen3"}, {"processor": "zen3"}])
def test_a_platform_beside_a_processor_is_refused(real):
    with refused("EINVAL", "platform: the processor zen3 has its own drivers"):
        LocalClient({**real, "platform": "powervm"})


def test_a_processor_replaces_a_plain_presets_platform():
    filled = LocalClient({"preset": "powervm-lpar", "processor": "zen3"}).description

    assert LocalClient(filled).description.platform is None


def test_a_workload_that_names_no_event_of_the_machine_is_refused(intel):
    intel.task_create("t")

    with refused("ENOENT", "host_user: unknown workload event 'cycels'; did you mean 'cycles'?"):
        intel.task_workload("t", host_user={"cycels": 1})


def test_switches_and_migrations_are_counted_as_they_happen(intel):
    intel.task_create("t")
    intel.event_open("g", "{context-switches,cpu-migrations}", task="t")

    for cpu in (0, 1, 2):
        intel.task_run("t", cpu)
    intel.task_sleep("t")

    assert intel.event_read_group("g")["values"] == [3, 2]


@pytest.mark.parametrize(
    ("preset", "event", "lives_on", "free_from"),
    [
        ("intel-server", "uncore_imc/cas_count_read/", 4, {4, 5, 6, 7}),
        ("intel-server", "power/energy-pkg/", 4, {4, 5, 6, 7}),
        ("intel-server", "cstate_core/c6-residency/", 7, {6, 7}),
        ("intel-server", "cstate_pkg/c6-residency/", 7, {4, 5, 6, 7}),
        ("intel-server", "msr/tsc/", 7, {7}),
        ("amd-server", "amd_df/dram_channel_0/", 4, {4}),
    ],
)
def test_where_an_event_lives_and_who_reads_it_for_free(preset, event, lives_on, free_from):
    sim = Sim(preset=preset, cores=2)

    sim.event_open("e", event, cpu=7)

    assert sim.event_info("e")["oncpu"] == lives_on
    assert {cpu for cpu in range(8) if not sim.event_read("e", caller=cpu)["xcalls"]} == free_from


def test_an_uncore_event_follows_its_packages_reader_and_never_moves_back(intel):
    intel.event_open("e", "imc/clockticks/", cpu=6)

    intel.cpu_offline(4)
    intel.cpu_online(4)

    assert intel.event_info("e")["oncpu"] == 5


def test_a_core_rests_only_while_all_of_its_threads_do(intel):
    intel.event_open("e", "cstate_core/c6-residency/", cpu=2)

    intel.clock_advance(MS)
    intel.busy("sibling", 3)
    intel.clock_advance(MS)

    assert intel.event_read("e")["value"] == 2_100_000


@pytest.mark.parametrize(
    ("event", "errno"),
    [
        ("power/energy-pkg/u", "EINVAL"),
        ("power/event=0x77/", "EINVAL"),
        ("imc/clockticks,period=10/", "EOPNOTSUPP"),
        ("vpa_pmu/l1_to_l2_lat/", "ENOENT"),
        ("cycles,instructions", "EINVAL"),
    ],
)
def test_what_a_driver_cannot_count_is_refused(intel, event, errno):
    with refused(errno):
        intel.event_open("e", event, cpu=0)

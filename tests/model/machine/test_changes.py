"""Each kernel change, in each of its forms."""

import json
import pickle

import pytest

from perfd.api.snapshot import snapshot
from perfd.model.machine.changes import CHANGES, in_linux
from tests.api.test_random_calls import interleave
from tests.support import ROOT, Sim, perfd, refused

FORMS = ("absent", "as_posted", "corrected")
MASK, CTL, TRACING = 0x561, 0x570, 0b1101


def server(**changes):
    """CPU 2 runs a vCPU, which traces a byte and runs a cycle each nanosecond."""
    sim = Sim(preset="intel-server", cores=2, changes=changes)
    sim.busy("vcpu", 2)
    rates = {"branches": 4, "cycles": 1}
    sim.task_workload("vcpu", host_kernel=rates, guest_user=rates)
    return sim


def test_the_most_particular_way_to_give_a_form_wins():
    sim = Sim(
        kernel={"changes": {"pt_local": "absent", "pause": "absent"}},
        changes={"pause": "as_posted"},
    )

    assert sim.machine_info()["changes"] == {n: c.default for n, c in CHANGES.items()} | {
        "pt_local": "absent",
        "pause": "as_posted",
    }


def test_an_unknown_change_or_form_is_refused():
    with refused("EINVAL", "kernel.changes: unknown change 'paus'; did you mean 'pause'?"):
        Sim(kernel={"changes": {"paus": "absent"}})
    with refused("EINVAL", "gone"):
        Sim(changes={"pause": "gone"})


@pytest.mark.parametrize(
    ("text", "saying"),
    [("pause", "needs a form"), ("paws=absent", "'pause'"), ("pause=off", "unknown form")],
)
def test_a_bad_option_names_the_cause(text, saying):
    result = perfd("run", "pause", "--change", text)

    assert result.exit_code == 2
    assert saying in result.stderr


@pytest.mark.parametrize("source", ["intel-server", "skylake-x"])
def test_the_option_changes_nothing_else(source):
    before, after = (
        json.loads(perfd("machine", source, "--json", *more).stdout)
        for more in ([], ["--change", "pause=absent", "--change", "pt-local=as-posted"])
    )

    changed = {"pause": "absent", "pt_local": "as_posted"}
    assert after == before | {"changes": before["changes"] | changed}


def test_the_option_overrides_a_scenarios_own_and_is_in_the_command_that_replays():
    assert perfd("explore", "vpa", "--change", "vpa_pmu=corrected").exit_code == 0
    found = perfd("explore", "vpa", "--scenario", 2, "--change", "vpa_pmu=as_posted")
    assert "--change vpa_pmu=as_posted --order" in found.stdout


def test_a_sweep_explores_with_the_change(tmp_path):
    sweep = ("sweep", "--explore", "vpa", "-j", 1, "--out", tmp_path / "rows.csv")

    assert perfd(*sweep, "--change", "vpa_pmu=corrected").exit_code == 0
    assert "options that have changed" in perfd(*sweep).stderr


@pytest.mark.parametrize(
    ("change", "method"), [(name, each) for name, c in CHANGES.items() for each in c.methods]
)
def test_a_method_of_an_absent_change_does_not_exist(change, method):
    with refused("ENOSYS", f"{change} is absent"):
        Sim(changes={change: "absent"}).call(method, name="e")
    sim = Sim(changes={change: "as_posted"})
    sim.event_open("e", "hw/a/", cpu=0)
    assert sim.call(method, name="e")["xcalls"] == []


@pytest.mark.parametrize(
    ("form", "state", "traced", "local_calls"),
    [("absent", "active", 1100, 0), ("as_posted", "off", 100, 2), ("corrected", "off", 100, 2)],
)
def test_only_the_pt_change_tells_perf_of_an_entry(form, state, traced, local_calls):
    sim = server(pt_local=form)
    sim.event_open("trace", "intel_pt//", cpu=2)
    sim.clock_advance(100)
    sim.stats_reset()

    sim.vcpu_enter("vcpu")
    sim.clock_advance(1000)
    assert sim.event_info("trace")["state"] == state
    sim.vcpu_exit("vcpu")

    assert sim.total()["local_calls"] == local_calls
    assert sim.event_read("trace")["value"] == traced


def test_mainline_swaps_a_tracing_guests_registers_behind_perfs_back():
    sim = server(pt_local="absent")
    sim.event_open("trace", "intel_pt//", cpu=2)
    sim.clock_advance(100)
    for _ in range(2):
        sim.vcpu_enter("vcpu")
        sim.vcpu_write_msr("vcpu", MASK, 0x7_0000FFFF)
        sim.vcpu_write_msr("vcpu", CTL, TRACING)
        sim.clock_advance(1000)
        assert {"msr": MASK, "value": 1007 << 32 | 0xFFFF} in sim.cpu_msrs(2)["msrs"]
        sim.vcpu_exit("vcpu")
        sim.clock_advance(10)

    reading = sim.event_read("trace")
    assert (reading["value"], reading["running"]) == (120, 2120)


def test_mainline_cannot_enter_a_guest_that_stopped_tracing_while_the_host_traces():
    sim = server(pt_local="absent")
    sim.event_open("trace", "intel_pt//", cpu=2)
    sim.vcpu_enter("vcpu")
    sim.vcpu_write_msr("vcpu", CTL, 0)
    assert "would fail its next VM entry" in sim.machine_check()["violations"][0]
    sim.vcpu_exit("vcpu")

    with refused("EBUSY", "the host is tracing and the guest is not"):
        sim.vcpu_enter("vcpu")
    sim.event_disable("trace")
    sim.vcpu_enter("vcpu")


@pytest.mark.parametrize("preset", ["intel-server", "amd-server"])
@pytest.mark.parametrize(("form", "counts"), [("absent", [110, 110]), ("as_posted", [100, 10])])
def test_without_the_filter_a_counter_counts_guest_and_host(preset, form, counts):
    sim = Sim(preset=preset, cores=2, changes={"guest_host_filter": form})
    sim.busy("vcpu", 2)
    sim.task_workload("vcpu", host_kernel={"cycles": 1}, guest_user={"cycles": 1})
    for side in "GH":
        sim.event_open(side, f"cycles:{side}", cpu=2)
    sim.clock_advance(10)

    listed = sim.vcpu_enter("vcpu")["listed"]
    sim.clock_advance(100)

    assert [sim.event_read(side)["value"] for side in "GH"] == counts
    assert bool(listed) == (form != "absent" and preset == "intel-server")


def shared(change, form):
    reach = {"read": "any"} if change == "read_any_cpu" else {"readable_on_cpus": "4-5"}
    pmu = {"name": "l3", "context": "none", "events": {"a": 1}, **reach}
    sim = Sim(pmus=[pmu], changes={change: form})
    sim.clock_advance(7)
    sim.event_open("e", "l3/a/", cpu=3)
    sim.clock_advance(100)
    return sim


@pytest.mark.parametrize("change", ["read_any_cpu", "readable_on_cpus"])
def test_without_a_read_change_only_the_events_own_cpu_can_read(change):
    sim = shared(change, "absent")

    assert sim.event_read("e", caller=4)["xcalls"] == [3]
    with refused("EINVAL", "cannot reach"):
        sim.event_read_local("e", caller=4)


@pytest.mark.parametrize("change", ["read_any_cpu", "readable_on_cpus"])
@pytest.mark.parametrize(("form", "counts"), [("as_posted", [150, 200]), ("corrected", [100, 100])])
def test_as_posted_read_local_moves_the_count_of_an_event_that_is_off(change, form, counts):
    sim = shared(change, form)
    assert sim.event_read("e", caller=4)["xcalls"] == []
    sim.event_disable("e")

    for count in counts:
        sim.clock_advance(50)
        assert sim.event_read_local("e", caller=4)["value"] == count
    assert sim.event_read("e")["value"] == counts[-1]


def test_without_vpa_pmu_only_the_tracepoint_is_left():
    sim = Sim(preset="powervm-lpar", changes={"vpa_pmu": "absent"})
    with refused("ENOENT"):
        sim.event_open("e", "vpa_pmu/l1_to_l2_lat/", cpu=3)

    sim.tracepoint_enable("kvmppc_vcpu_stats")
    sim.vcpu_work("l2-vcpu3", {"l1_to_l2_lat": 512})
    sim.vcpu_exit("l2-vcpu3")

    assert sim.tracepoint_read("kvmppc_vcpu_stats")["l1_to_l2_lat"] == 1000


@pytest.mark.parametrize(("form", "calls"), [("absent", 3), ("corrected", 1)])
def test_a_groups_ioctl_takes_one_call_for_each_copy_and_does_the_same(form, calls):
    sim = Sim(changes={"group_ioctl": form})
    sim.busy("parent", 2)
    sim.event_open("g", "{hw/a/,hw/b/,hw/c/}", task="parent", inherit=True)
    sim.busy("child", 3, parent="parent")

    for method, values in (("reset", [0, 0, 0]), ("disable", [20, 40, 100]), ("enable", None)):
        sim.clock_advance(10)
        sent = sim.call(f"event.{method}", name="g/1", group=True)["xcalls"]
        assert sorted(sent) == [2] * calls + [3] * calls
        assert values in (None, sim.event_read_group("g")["values"])
    sim.clock_advance(10)

    assert sim.event_read_group("g")["values"] == [40, 80, 200]
    assert sim.event_enable("g", group=True)["xcalls"] == []


@pytest.mark.parametrize(("form", "sent"), [("absent", [3]), ("corrected", [])])
def test_linux_7_3_spares_a_sleeping_task_all_but_the_open(form, sent):
    sim = Sim(changes={"spare_sleeping": form})
    sim.busy("t", 3)
    sim.task_sleep("t")

    assert sim.event_open("e", "hw/a/", task="t", period=10**6)["xcalls"] == [3]
    assert sim.event_disable("e")["xcalls"] == sent
    assert sim.event_period("e", 10**7)["xcalls"] == sent
    assert sim.event_enable("e")["xcalls"] == sent
    sim.task_run("t", 3)
    sim.clock_advance(10)
    assert sim.event_pause("e") == {"value": 10, "xcalls": [3]}


@pytest.mark.parametrize(
    ("release", "spares"), [("7.3.0-x", True), ("10.0", True), ("7.2.9", False), ("", False)]
)
def test_a_release_has_the_changes_that_it_is_known_to(release, spares):
    assert in_linux(release) == ({"spare_sleeping": "corrected"} if spares else {})


@pytest.mark.parametrize(
    ("release", "more", "form", "saying"),
    [
        ("7.3.1", [], "corrected", "with the change spare_sleeping, since it runs Linux 7.3"),
        ("7.3.1", ["--change", "spare_sleeping=absent"], "absent", ""),
        ("6.8.0-45-generic", [], "absent", "the nearest known to this Linux 6.8"),
        ("", [], "absent", "does not give its version"),
    ],
)
def test_a_capture_takes_its_kernels_rules(release, more, form, saying):
    capture = f"/sys/devices/system/cpu/online:0-1\n/proc/sys/kernel/osrelease:{release}\n"

    facts = json.loads(perfd("machine", "-", "--json", *more, stdin=capture).stdout)

    assert facts["changes"]["spare_sleeping"] == form
    assert saying in " ".join(facts["assumptions"])


@pytest.mark.parametrize("form", FORMS)
def test_a_changed_machine_can_be_copied(form):
    sim = server(**dict.fromkeys(CHANGES, form))

    copy = pickle.loads(snapshot(sim))

    assert copy.machine_info() == sim.machine_info()


@pytest.mark.parametrize("kind", ["declared", "intel-server", "powervm-lpar"])
def test_no_order_of_calls_breaks_a_changed_kernel(kind):
    # The VPA flag as posted, and mainline's PT, break an invariant by design.
    names = [name for name in CHANGES if name not in ("vpa_pmu", "pt_local")]
    for seed, form in enumerate(FORMS):
        changes = dict.fromkeys(names, form) | {"pt_local": "corrected"}
        assert "event.open" in interleave(kind, seed, 400, changes=changes)


def test_the_manual_and_the_list_say_what_the_table_does():
    manual = " ".join((ROOT / "docs/guides/changes.md").read_text().split())
    listed = " ".join(perfd("list", "changes").stdout.split())

    for name, change in CHANGES.items():
        assert f"| `{name}` | `{change.default}` | {change.meaning} |" in manual
        assert not change.fault or change.fault in manual
        assert change.source in listed
        assert f"{name} ({change.default} on this machine) {change.meaning}" in listed

"""The drivers' files and perf's settings: in the model, among a program's files, and in a log."""

from pathlib import Path

import pytest

from perfd.api.client import LocalClient
from perfd.cost.causes import explained
from perfd.model.hardware.files import FILES
from perfd.programs.sysfs import MachineFiles
from perfd.programs.sysfs.tree import find
from perfd_client import PerfdError
from tests.programs.logs import caused, codes, replay

MS, SECOND = 10**6, 10**9
CPU = "/sys/devices/system/cpu"


def machine(preset="skylake-x", **kernel):
    """CPUs 0 to 7 are one package, with two to a core."""
    return LocalClient({"preset": preset, "packages": 2, "cores": 4, "kernel": kernel})


def counted(client, cause, figure="xcalls"):
    return caused({"ledger": client.stats_ledger()}, cause, figure)


def test_a_temperature_is_kept_for_a_second_but_its_limit_is_not():
    client, calls = machine(), []
    for ns in (0, SECOND, 1, 0):
        client.clock_advance(ns)
        calls.append(client.cpu_read_file(5, "core_temp_input")["xcalls"])

    assert calls == [[4, 4], [4], [4, 4], [4]]


@pytest.mark.parametrize(
    ("file", "nohz_full", "xcalls"),
    [
        ("core_temp_crit", "none", [10]),
        ("core_temp_crit", "10", [11]),
        ("core_temp_crit", "10-11", []),
        ("package_temp_max", "8-9", [10]),
        ("energy_uj", "8-15", [8]),
        ("llc_occupancy", "8-12", [13]),
        ("llc_occupancy", "8-15", [8]),
        ("cpuid", "8-15", [11]),
    ],
)
def test_which_cpu_a_read_calls(file, nohz_full, xcalls):
    assert machine(nohz_full=nohz_full).cpu_read_file(11, file)["xcalls"] == xcalls


def test_an_msr_keeps_what_was_written():
    client = machine()

    assert client.cpu_write_msr(3, 0x1A0, 77)["xcalls"] == [3]
    assert [client.cpu_read_msr(cpu, 0x1A0)["value"] for cpu in (2, 3)] == [0, 77]


def test_a_new_interval_calls_every_cpu_and_paces_rotation_from_then_on():
    client = machine(hz=250)
    for number in range(6):
        client.event_open(f"e{number}", "branches", cpu=3)
    client.clock_advance(SECOND)

    for xcalls in (list(range(1, 16)), []):
        assert (
            client.machine_set("perf_event_mux_interval_ms", "100", pmu="cpu")["xcalls"] == xcalls
        )
    client.clock_advance(SECOND)

    assert counted(client, "rotation", "timers") == {3: 250 + 10}


def test_switching_the_watchdog_off_frees_its_counter():
    client = machine(nohz_full="8-15")
    client.machine_set("nmi_watchdog", "0\n")
    for number in range(5):
        client.event_open(f"e{number}", "branches" if number else "cycles", cpu=3)
    client.clock_advance(SECOND)

    assert counted(client, "watchdog_switch") == dict.fromkeys(range(1, 8), 2)
    assert counted(client, "rotation", "timers") == {}
    client.machine_set("nmi_watchdog", "1")
    client.clock_advance(SECOND)
    assert counted(client, "rotation", "timers")[3]


def test_a_lower_sample_rate_refuses_a_higher_frequency():
    client = machine()
    client.machine_set("perf_event_max_sample_rate", "1000")

    client.event_open("slow", "cycles", cpu=1, freq=1000)
    with pytest.raises(PerfdError, match="EINVAL"):
        client.event_open("fast", "cycles", cpu=1, freq=1001)


@pytest.mark.parametrize("name", FILES)
def test_each_file_is_shown_and_is_found_in_a_log(name):
    row, preset = FILES[name], "zen3" if name == "cpuinfo_cur_freq" else "skylake-x"
    path = row.path.format(cpu=40, package=1, sensor=22, cache="01", pmu="cpu")
    file = find(MachineFiles(LocalClient({"preset": preset})).root, path, follow=True).node

    assert file.name == name
    if row.reads:
        size = row.word_bytes or 2
        log = [opening(path), f'read(4, "1\\n", {row.word_bytes or 99}) = {size}']
        assert caused(replay(log, machine=preset), row.cause) == {file.cpu: 1 + row.refreshes}
    assert not row.cause or explained(row.cause) != row.cause


def test_a_guest_has_only_the_devices():
    root = MachineFiles(LocalClient({"preset": "kvm-guest"})).root

    assert find(root, "/sys/class/hwmon", follow=True).node == {}
    assert set(find(root, "/dev/cpu/1", follow=True).node) == {"msr", "cpuid"}


def opening(path, mode="O_RDONLY"):
    return f'openat(AT_FDCWD, "{path}", {mode}) = 4'


def reading(path, text="1"):
    return [opening(path), f'read(4, "{text}\\n", 99) = {len(text) + 1}', 'read(4, "", 99) = 0']


@pytest.mark.parametrize(
    ("path", "cause", "xcalls"),
    [
        ("/sys/class/powercap/intel-rapl:1/energy_uj", "powercap", {32: 1}),
        ("/sys/class/powercap/intel-rapl:1:1/energy_uj", "powercap", {32: 1}),
        ("/sys/class/powercap/intel-rapl/intel-rapl:1/energy_uj", "powercap", {32: 1}),
        (f"{CPU}//cpu9/cpufreq/energy_performance_preference", "cpufreq", {9: 1}),
        ("/sys/fs/resctrl/mon_groups/a/mon_data/mon_L3_01/llc_occupancy", "resctrl", {32: 1}),
        ("/sys/devices/platform/coretemp.0/hwmon/hwmon7/temp4_max", "coretemp", {4: 1}),
    ],
)
def test_a_log_may_reach_a_file_by_another_path(path, cause, xcalls):
    assert caused(replay(reading(path), machine="skylake-x"), cause) == xcalls


@pytest.mark.parametrize(("chip", "xcalls"), [("coretemp", {4: 1}), ("nvme", {}), (None, {})])
def test_a_logged_sensor_counts_by_its_chips_name(chip, xcalls):
    log = reading("/sys/class/hwmon/hwmon3/temp4_max")
    log += reading("/sys/class/hwmon/hwmon3/name", chip) if chip else []

    result = replay(log, machine="skylake-x")

    assert caused(result, "coretemp") == xcalls
    assert ("log_gap" in codes(result)) == (chip is None)


def test_a_logged_write_is_counted_or_stops_a_pass():
    paths = ("/sys/devices/cpu/perf_event_mux_interval_ms", "/sys/fs/resctrl/schemata")
    log = [line for each in paths for line in (opening(each, "O_WRONLY"), 'write(4, "9", 1) = 1')]

    result = replay(log, machine="skylake-x")

    assert len(caused(result, "mux_interval")) == 63 and "unserved" in codes(result)


def test_the_manual_lists_each_file():
    rows = "".join(
        f"| `{name}` | `{row.path}` | `{'`, `'.join(row.functions.split())}` | "
        f"{row.reads}{' or 2' * row.refreshes} | {'' if row.writes is None else row.writes} | "
        f"{row.cause and f'`{row.cause}`'} |\n"
        for name, row in FILES.items()
    )
    manual = (Path(__file__).parents[2] / "docs/reference/machine-files.md").read_text("utf-8")

    assert f"---|\n{rows}\n" in manual, f"the table should be:\n{rows}"

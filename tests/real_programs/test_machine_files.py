"""Ordinary programs find the modelled machine in /sys and /proc."""

import json
import textwrap

import pytest

from perfd.api.client import LocalClient
from perfd.formats.capture.files import HOW
from perfd.formats.machine import load_machine
from perfd.formats.survey import numbered
from perfd.model.machine.presets import PRESETS
from tests.support import eventually, perfd

CPU = "/sys/devices/system/cpu"
REAL = [name for name, preset in PRESETS.items() if preset.kernel is not None]


def machine(source):
    return json.loads(perfd("machine", source, "--json").stdout)


@pytest.mark.parametrize("preset", PRESETS)
def test_lscpu_and_nproc_agree_with_perfd_machine(user, preset):
    cpus = machine(preset)["cpus"]
    cores = numbered({cpu["cpu"]: (cpu["package"], cpu["core"]) for cpu in cpus})

    *rows, nproc = user.exec(preset, "sh", "-c", "lscpu -p && nproc").stdout.splitlines()

    shown = [tuple(map(int, row.split(",")[:4])) for row in rows if not row.startswith("#")]
    assert shown == [(c["cpu"], cores[c["cpu"]], c["package"], c["package"]) for c in cpus]
    assert int(nproc) == len(cpus)


@pytest.mark.parametrize("preset", REAL)
def test_a_capture_of_the_machine_is_the_machine(user, preset):
    description = user.folder / "small.yaml"
    cores = 16 if preset == "zen3" else 8
    description.write_text(
        f"preset: {preset}\ncores: {cores}\nkernel: {{hz: 100, nohz_full: 3-5}}\n"
    )
    capture = user.folder / "capture.txt"

    capture.write_text(user.exec(description, "sh", "-c", HOW).stdout)

    before, after = machine(description), machine(capture)
    for key in ("cpus", "dies", "clusters", "kernel", "idle", "costs"):
        assert after[key] == before[key], key
    then, now = (
        LocalClient(load_machine(str(each)).description) for each in (description, capture)
    )
    assert now.machine_sysfs()["pmus"].keys() == then.machine_sysfs()["pmus"].keys()
    if preset != "kvm-guest":  # A capture does not tell what a hypervisor holds back.
        assert now.machine_sysfs() == then.machine_sysfs()
        assert after["core_counters"] == before["core_counters"]


def test_a_shell_can_wander_among_the_files(user):
    script = f"""
        cd /sys/bus/event_source/devices/cpu_atom && cat cpus && /bin/pwd
        cat ../software/type; realpath ../system//cpu/./cpu20/node0
        ls -l /sys/bus/event_source/devices/cpu_atom | sed 's/.* //'
        find {CPU}/cpu2[01] -name core_id -execdir cat {{}} +
        cd {user.folder} && echo ours > file && cat ./file
        taskset -c 3,20-21 grep Cpus_allowed /proc/self/status
        grep -c '^cpu[0-9]' /proc/stat
        echo 0 > /proc/sys/kernel/nmi_watchdog && cat /proc/sys/kernel/nmi_watchdog
    """

    result = user.exec("alder-lake", "sh", "-ec", script)

    assert result.stdout.splitlines() == [
        *("16-23", "/sys/devices/cpu_atom", "1", "/sys/devices/system/node/node0"),
        *("../../../devices/cpu_atom", "12", "13", "ours"),
        *("Cpus_allowed:\t300008", "Cpus_allowed_list:\t3,20-21", "24", "0"),
    ]
    assert (user.folder / "file").read_text() == "ours\n"


def test_paths_may_start_from_a_descriptor_and_may_lead_out_again(user):
    program = f"""
        import os
        def read(path, folder):
            return os.read(os.open(path, os.O_RDONLY, dir_fd=folder), 99)
        host, ours = os.open("/sys", os.O_RDONLY), os.open("{CPU}/cpu63", os.O_PATH)
        assert read("devices/system/cpu/online", host) == read("../online", ours) == b"0-63\\n"
        assert read("../../../../../etc/passwd", ours) == read("/etc/passwd", None)
        assert os.readlink("node1", dir_fd=ours) == "../../node/node1"
        assert os.readlink(f"/proc/self/fd/{{ours}}") == "{CPU}/cpu63"
        assert os.stat("cache/index3/id", dir_fd=ours).st_size == len("32\\n")
        assert not os.access("online", os.W_OK, dir_fd=ours) and not os.path.exists("{CPU}/cpu64")
        os.fchdir(ours)
        assert os.getcwd() == "{CPU}/cpu63" and "core_id" in os.listdir("topology")
    """

    user.exec("skylake-x", user.python, "-Sc", textwrap.dedent(program))


def test_the_hosts_pmus_do_not_show_through(user):
    hosts = user.run("ls", "/sys/bus/event_source/devices").stdout.split()
    script = "ls /sys/bus/event_source/devices; echo; ls /sys/devices"

    pmus, devices = user.exec("powervm-lpar", "sh", "-c", script).stdout.split("\n\n")

    assert pmus.split() == ["cpu", "software", "vpa_pmu"]
    assert set(devices.split()) & {*hosts, *pmus.split()} == set(pmus.split())
    assert "system" in devices.split()


def test_no_file_is_left_even_if_perfd_is_killed(user):
    script = f"cat {CPU}/online; sleep 60"
    with user.start("perfd", "exec", "--machine", "zen3", "sh", "-c", script) as process:
        try:
            assert process.stdout.readline() == "0-255\n"
            assert list(user.folder.rglob("online"))
        finally:
            process.kill()

    eventually(lambda: not list(user.folder.iterdir()))

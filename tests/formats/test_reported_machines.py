"""Machines and events in the forms that other tools' users have reported."""

import subprocess
from pathlib import Path

import msgspec
import pytest

from perfd.formats.capture.files import HOW
from perfd.formats.machine import load_machine
from tests.support import MS, Sim, perfd, perfd_json, refused

REPORTS = Path(__file__).with_name("reports")


def text_of(name):
    return (REPORTS / name).read_text()


def facts(text):
    return perfd_json("machine", "-", "--json", stdin=text)


def sim_of(name):
    return Sim(**msgspec.to_builtins(load_machine(str(REPORTS / name)).description))


@pytest.mark.parametrize("path", sorted(REPORTS.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_reported_scenario_holds(path):
    result = perfd("run", path)

    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("preset", "type", "config", "errno"),
    [
        ("zen3", 3, 3 << 8, "EINVAL"),
        ("neoverse-v1", 3, 2 << 16, "EINVAL"),
        ("neoverse-v1", 0, 10, "EINVAL"),
        ("powervm-lpar", 0, 10, "EOPNOTSUPP"),
    ],
)
def test_a_generic_number_past_its_table(preset, type, config, errno):
    with refused(errno):
        Sim(preset=preset, cores=2).event_open("e", type=type, config=config, cpu=1)


@pytest.mark.parametrize(
    ("written", "tickless"),
    [
        ("isolcpus=nohz,domain,2-7", "2-7"),
        ("isolcpus=managed_irq,nohz,1,4-N", "1,4-7"),
        ("isolcpus=domain,2-7", "none"),
        ("isolcpus=2-7 nohz_full=3", "3"),
        ("-- nohz_full=3", "none"),
    ],
)
def test_the_command_line_gives_the_tickless_cpus(written, tickless):
    text = text_of("cmdline-a.txt").replace("isolcpus=nohz,domain,2-7", written)

    assert facts(text)["kernel"]["nohz_full"] == tickless


@pytest.mark.parametrize(
    "counts", ["", "Thread(s) per core: 1\nCore(s) per socket: 4\nSocket(s): -\n", "Socket(s): 0\n"]
)
def test_a_summary_without_a_topology_has_a_core_for_each_cpu(counts):
    cpus = facts(text_of("riscv-a.txt").replace("NUMA:", f"{counts}NUMA:"))["cpus"]

    assert [(cpu["package"], cpu["core"]) for cpu in cpus] == [(0, core) for core in range(4)]


@pytest.mark.parametrize(("lost", "general"), [("nothing", 2), ("BIOS", 6)])
def test_an_arm_guests_counters_are_marked_as_assumed(lost, general):
    lines = text_of("arm-guest-counters-a.txt").splitlines(keepends=True)

    found = facts("".join(line for line in lines if lost not in line))

    assert found["core_counters"]["armv8_pmuv3_0"].startswith(f"{general} general")
    assert found["fewest_counters"] == 2


def test_a_capture_with_a_mesh_is_no_arm_guest():
    mesh = "/sys/bus/event_source/devices/arm_cmn_0/type:12\n"

    assert facts(text_of("spe-a.machine.txt"))["fewest_counters"] == 2
    assert facts(text_of("spe-a.machine.txt") + mesh)["fewest_counters"] is None


@pytest.mark.parametrize(
    ("event", "keys"),
    [("ibs_op//", {}), ("ibs_op//", {"period": 1001}), ("ibs_fetch//u", {"period": 1024})],
)
def test_ibs_refuses(event, keys):
    with refused("EINVAL"):
        sim_of("ibs-rate-a.machine.txt").event_open("e", event, cpu=1, **keys)


def test_ibs_takes_its_period_from_its_config():
    sim = sim_of("ibs-rate-a.machine.txt")
    sim.busy("t", 1)
    sim.task_workload("t", host_user={"cycles": 1})
    sim.event_open("e", "ibs_op/config=6250/", cpu=1)

    sim.clock_advance(MS)

    assert sim.total()["overflows"] == 10


def test_a_marked_capture_loads_only_whole(tmp_path):
    # Where grep finds nothing, the marks are all that it prints.
    command = ["sh", "-c", HOW.replace(" /", " ./")]
    start, end = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines(keepends=True)
    body = text_of("spe-a.machine.txt")

    assert facts(start + body + end) == facts(body)
    for text in (start, start + body, start + body[:900], body[900:] + end, start + body + end[:9]):
        result = perfd("machine", "-", stdin=text)
        assert (result.exit_code, "cut short" in result.stderr) == (2, True)

"""Captures of /sys and /proc, and this host, which is read as one."""

import gzip
import random
import subprocess
import sys
from pathlib import Path

import pytest

from perfd.errors import BadInput
from perfd.formats.capture import describe_capture
from perfd.formats.capture.files import HOW, host_files
from perfd.formats.machine import load_machine
from perfd.model.machine.description import Kernel
from perfd.model.machine.machine import Machine
from tests.formats.test_machine import assumes, places, read, shown
from tests.formats.test_processors import MACHINES, pmus
from tests.support import missing, perfd, refused

PATH = MACHINES / "capture-sapphire-rapids.txt"
CAPTURE = PATH.read_text()
LINES = CAPTURE.splitlines()
DEVICES = "/sys/bus/event_source/devices"
CPU = "/sys/devices/system/cpu"


def without(*words):
    return "".join(f"{line}\n" for line in LINES if not any(word in line for word in words))


def folder(name, **files):
    return "".join(
        f"{DEVICES}/{name}/{file.replace('__', '/')}:{text}\n" for file, text in files.items()
    )


def test_a_capture_brings_its_layout_pmus_and_kernel():
    facts = shown(PATH)
    assert places(facts) == [(0, 0), (0, 1), (1, 2), (1, 3)] * 2
    types = {name: pmu["type"] for name, pmu in pmus(facts).items()}
    assert types == {
        "cpu": 4,
        "software": 1,
        "tracepoint": 2,
        "uncore_imc_0": 40,
        "uncore_imc_1": 41,
    }
    imc = pmus(facts)["uncore_imc_1"]
    assert (imc["cpumask"], imc["reach"], imc["events"]) == ([0, 2], "package", ["cas_count_read"])
    assert facts["core_counters"] == {"cpu": "8 general and 4 fixed counters"}
    assert facts["kernel"] == {
        "hz": 250,
        "nmi_watchdog": True,
        "nohz_full": "3,7",
        "max_sample_rate": 100_000,
    }
    cpus = Machine(load_machine(str(PATH)).description).system.cpus
    assert [cpu.number for cpu in cpus if cpu.watchdog is None] == [3, 7]


SAVINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "prompts": lambda text: f"me@box:~$ {HOW}\n{text}me@box:~$ ".encode(),
    "errors": lambda text: f"grep: {DEVICES}/cpu/format: Is a directory\n{text}".encode(),
    "real paths": lambda text: text.replace(DEVICES, "/sys/devices").encode(),
    "double slashes": lambda text: text.replace("/type", "//type").encode(),
    "reversed": lambda text: "\n".join(reversed(text.splitlines())).encode(),
    "twice": lambda text: (text * 2).encode(),
    "indented": lambda text: text.replace("\n", " \n    ").encode(),
    "coloured": lambda text: text.replace(":", "\x1b[36m\x1b[K:\x1b[m\x1b[K").encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_it_is_the_same_however_it_was_saved(tmp_path, saving):
    (path := tmp_path / "capture").write_bytes(SAVINGS[saving](CAPTURE))
    assert load_machine(str(path)) == load_machine(str(PATH))


def test_its_yaml_loads_back(tmp_path):
    (path := tmp_path / "saved.yaml").write_text(perfd("machine", PATH, "--yaml").stdout)
    assert load_machine(str(path)).description == load_machine(str(PATH)).description


@pytest.mark.parametrize(
    ("lost", "saying"),
    [
        (["cpuinfo"], "by its name to be sapphire-rapids"),
        (["cpuinfo", "pmu_name"], "the nearest is taken"),
        (["cpu/online"], "taken to be 0-7"),
        (["physical_package_id"], "No package is given"),
        (["thread_siblings", "core_id"], "No core is given"),
        (["nmi_watchdog"], "the NMI watchdog on"),
        (["mux_interval"], "HZ 250"),
        (["nohz_full"], "no nohz_full"),
        (["imc_0/type"], "No type is given for uncore_imc_0"),
        (["cpumask"], "No cpumask is given for uncore_imc_0-1"),
        (["format/"], "No formats are given"),
        (["events/"], "No events are given for cpu"),
        (["event_source"], "usual PMUs"),
    ],
)
def test_what_stands_in_for_a_missing_file_is_said(lost, saying):
    assert assumes(read(without(*lost)), saying)
    assert not assumes(shown(PATH), saying)


def test_the_command_line_gives_nohz_full_where_sysfs_does_not():
    assert read(without("cpu/nohz_full"))["kernel"]["nohz_full"] == "3,7"


@pytest.mark.parametrize(
    ("line", "isolcpus"),
    [
        (f"{CPU}/isolated:2-3", "2-3"),
        (f"{CPU}/isolated:", None),
        ("/proc/cmdline:ro isolcpus=2,6", "2,6"),
        ("/proc/cmdline:ro isolcpus=nohz,domain,managed_irq,2-3 quiet", "2-3"),
        ("/proc/cmdline:ro isolcpus=nohz,2-3", None),
    ],
)
def test_isolcpus_comes_from_sysfs_or_the_command_line(line, isolcpus):
    assert read(f"{without('cmdline', 'isolated')}{line}\n")["kernel"].get("isolcpus") == isolcpus


@pytest.mark.parametrize(
    ("is_arm", "symbol", "takes_a_counter"),
    [
        (False, None, True),
        (False, "watchdog_buddy_check_hardlockup", False),
        (True, None, False),
        (True, "watchdog_overflow_callback", True),
    ],
)
def test_a_buddy_watchdog_takes_no_counter(tmp_path, is_arm, symbol, takes_a_counter):
    arm = f"{CPU}/online:0-3\n/proc/cpuinfo:CPU implementer: 0x41\n/proc/cpuinfo:CPU part: 0xd0c\n"
    text = f"{arm}/proc/sys/kernel/nmi_watchdog:1\n" if is_arm else CAPTURE
    write_tree(tmp_path, f"# A capture\n{text}" if is_arm else text)
    if symbol:
        (tmp_path / "proc/kallsyms").write_text(f"0000 T _text\n0000 t {symbol}\n")
        text += f"/proc/kallsyms:{symbol}\n"

    on_host = describe_capture(host_files(tmp_path), Kernel())[0]

    assert read(text)["kernel"]["nmi_watchdog"] is takes_a_counter
    assert Machine(on_host).system.kernel.nmi_watchdog is takes_a_counter


@pytest.mark.parametrize(("ms", "hz"), [(1, 1000), (3, 300), (10, 100), (50, 250)])
def test_the_mux_interval_gives_hz_and_is_kept(tmp_path, ms, hz):
    (path := tmp_path / "capture").write_text(CAPTURE.replace("_ms:4", f"_ms:{ms}"))
    system = Machine(load_machine(str(path)).description).system
    assert (system.kernel.hz, system.pmus["cpu"].interval_ns) == (hz, ms * 10**6)


def test_a_pmu_that_is_not_known_counts_on_its_mask(tmp_path):
    files = {"format__event": "config:0-7", "events__hits": "event=0x2"}
    (path := tmp_path / "capture").write_text(
        CAPTURE + folder("acme_l4", type=77, cpumask="1,3", **files)
    )
    assert assumes(shown(path), "no model of acme_l4")
    result = perfd("stat", "--machine", path, "-A", "-x,", "-e", "acme_l4/hits/")
    rows = [line.split(",") for line in result.output.splitlines() if "acme_l4/hits/" in line]
    assert [(row[0], row[1]) for row in rows] == [("CPU1", "1000000"), ("CPU3", "1000000")]


def test_a_hybrids_pmus_say_which_cores_are_which():
    text = without("devices/cpu/").replace(": 143", ": 151")
    text += folder("cpu_core", type=4, cpus="0,2,4,6") + folder("cpu_atom", type=10, cpus="1,3,5,7")
    atom = pmus(read(text))["cpu_atom"]
    assert (atom["type"], atom["cpus"], "cycles" in atom["events"]) == (10, "1,3,5,7", True)


def test_arm_is_known_by_its_part_whatever_its_pmu_is_called():
    text = (
        f"/proc/cpuinfo:CPU implementer\t: 0x41\n/proc/cpuinfo:CPU part\t: 0xd0c\n"
        f"{CPU}/online:0-3\n"
        f"{CPU}/cpu0/topology/cluster_cpus_list:0-1\n{CPU}/cpu2/topology/cluster_cpus_list:2-3\n"
        + folder("armv8_neoverse_n1", type=8, cpus="0-3")
        + folder("arm_dsu_0", type=9, cpumask=2, associated_cpus="2-3")
    )
    facts = read(text)
    assert (facts["processor"], facts["clusters"]) == ("neoverse-n1", ["0-1", "2-3"])
    assert list(facts["core_counters"]) == ["armv8_neoverse_n1"]
    assert pmus(facts)["arm_dsu_0"]["cpumask"] == [2]


def test_dies_are_read():
    text = CAPTURE
    for cpu in (1, 5):
        text = text.replace(f"cpu{cpu}/topology/die_id:0", f"cpu{cpu}/topology/die_id:1")
    assert read(text)["dies"] == ["0,4", "1,5", "2-3,6-7"]


@pytest.mark.parametrize(
    ("old", "new", "saying"),
    [
        ("imc_1/type:41", "imc_1/type:4x", "expected a whole number"),
        ("imc_1/type:41", "imc_1/type:40", "both have type 40"),
        ("imc_1/cpumask:0,2", "imc_1/cpumask:0,9", "CPU 9"),
        ("format/inv:config:23", "format/inv:bit 23", "is not a format"),
        ("format/inv:config:23", "format/inv:config:70", "from 0 to 63"),
        ("slots:event=0x00", "slots:event=0x100", "does not fit"),
        ("imc_1/events/cas_count_read.scale:6", "imc_1/events/cas_count_read.scale:x", "a scale"),
        ("online:0-7", "online:0-9000", "does not exist"),
        (": 143", ": many", "is not a number"),
        ("rate:100000", "rate:0", "from 1"),
        ("cpu7/topology/core_id:1", "cpu6/topology/core_id:1", "differs from line"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(old, new, saying):
    line = CAPTURE.count("\n", 0, CAPTURE.index(old)) + 1
    result = perfd("machine", "-", stdin=CAPTURE.replace(old, new))
    assert result.exit_code == 2
    assert f"-:{line}: " in result.stderr
    assert saying in result.stderr


def test_a_bad_value_in_a_description_has_its_line_too():
    text = "processor: zen3\ncaptured:\n- name: cpu\n- name: amd_df\n  cpumask: 99\n"
    assert "-:5: captured[1].cpumask: CPU 99" in perfd("machine", "-", stdin=text).stderr


def test_a_damaged_capture_gives_a_machine_or_bad_input(tmp_path):
    scraps = ["", "-1", "0", "99999999999", ":", "/", "²", "nan", "0-", ",", "=?", " ", "\n", "_1"]
    rng, path, opened = random.Random(1), tmp_path / "capture", 0
    for _ in range(200):
        lines = [line for line in LINES if rng.random() < rng.choice([0.3, 1, 1])]
        for index in rng.sample(range(len(lines)), 2):
            at = rng.randrange(len(lines[index]) * 2 // 3, len(lines[index]) + 1)
            lines[index] = lines[index][:at] + rng.choice(scraps) + lines[index][at + 2 :]
        path.write_text("\n".join(lines))
        try:
            Machine(load_machine(str(path)).description)
            opened += 1
        except BadInput as error:
            assert str(error).startswith(str(path))
    assert 20 < opened < 180


def write_tree(root, text):
    for line in text.splitlines()[1:]:
        name, _, content = line.partition(":")
        (path := root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(content + "\n")


def test_the_host_and_the_line_of_shell_read_the_same_files(tmp_path):
    write_tree(tmp_path, CAPTURE)
    expected = load_machine(str(PATH)).description
    assert describe_capture(host_files(tmp_path), Kernel())[0] == expected

    line = perfd("machine", "--how").stdout
    assert line.count("\n") == 1
    printed = subprocess.run(
        ["sh", "-c", line.replace(" /", " ./")], cwd=tmp_path, capture_output=True, check=True
    )
    assert printed.stderr == b""
    (saved := tmp_path / "saved").write_bytes((b"\n" + printed.stdout).replace(b"\n./", b"\n/"))
    assert load_machine(str(saved)).description == expected


@pytest.mark.parametrize("lost", [("devices/cpu/", "uncore"), ("event_source",)])
def test_a_host_without_a_core_pmu_has_none(tmp_path, lost):
    write_tree(tmp_path, without(*lost))
    description, notes = describe_capture(host_files(tmp_path), Kernel())
    assert list(Machine(description).system.pmus) == ["software", "tracepoint"]
    for name in ("cycles", "r01c2", "INST_RETIRED.ANY"):
        with refused("ENOENT", "this machine has no core PMU"):
            Machine(description).resolve(name)
    assert "there is no core PMU" in notes[0].text


def test_a_host_without_sysfs_is_refused(tmp_path):
    with pytest.raises(BadInput, match="give a preset"):
        host_files(tmp_path)


def test_a_capture_of_this_host_is_this_host():
    if sys.platform != "linux" or not Path(CPU, "online").exists():
        missing("sysfs")
    assert read(subprocess.check_output(["sh", "-c", HOW])) == shown("host")


def test_replay_reads_type_numbers_by_the_capture():
    log = "perf_event_open({type=0x29, config=0xcf05}, -1, 6, -1, 0) = 3\n"
    result = perfd("replay", "-", "--machine", PATH, "--json", stdin=log)
    named = perfd("replay", "-", "--machine", PATH, "--json", "--pmu", "41=uncore_imc_1", stdin=log)
    assert (result.exit_code, result.stdout) == (0, named.stdout)
    assert "stands in" not in result.stdout


def test_a_capture_past_its_limits_is_refused():
    boxes = "".join(folder(f"acme_{n}", type=100 + n) for n in range(2048))
    assert "<= 2048" in perfd("machine", "-", stdin=CAPTURE + boxes).stderr
    assert "500000 lines" in perfd("machine", "-", stdin=CAPTURE + "x\n" * 500_000).stderr


def test_six_raw_events_do_not_rotate_on_sapphire_rapids():
    events = ",".join(f"r{umask:02x}c4" for umask in (1, 2, 8, 16, 32, 64))
    result = perfd("stat", "--machine", PATH, "-C", "1", "-x,", "-e", events)
    rows = [line.split(",") for line in result.output.splitlines() if "c4," in line]
    assert [row[4] for row in rows] == ["100.00"] * 6


def test_a_captured_machine_is_created_through_the_daemon(tmp_path):
    (scenario := tmp_path / "scenario.yaml").write_text(
        f"machine: {PATH}\nsteps:\n"
        "  - event.open: {name: a, type: 41, config: 0xcf05, cpu: 7}\n"
        "  - event.open: {name: b, event: power/energy-pkg/, cpu: 0}\n"
        "    expect: {error: ENOENT}\n"
    )
    result = perfd("run", scenario)
    assert result.exit_code == 0, result.output

"""Programs that disturb a CPU through a driver's file."""

import json
import shutil
from pathlib import Path

import pytest

from tests.programs.logs import caused, codes

CPU = "/sys/devices/system/cpu"
GATE = ("--isolated", "8-15", "--budget", "0")


def result_of(user, *program, flags=(), status=0):
    ran = user.exec("skylake-x", *program, flags=(*flags, "--json", "result"), status=status)
    return json.loads((user.folder / "result").read_text()), ran.stdout.split()


@pytest.mark.parametrize(("flags", "calls"), [((), 8), (("--nohz-full", "8-15"), None)])
def test_a_temperature_calls_its_core_unless_that_is_nohz_full(user, flags, calls):
    agent = shutil.copy(Path(__file__).with_name("sysfs-ipi-a.py"), user.folder)

    result, _ = result_of(user, user.python, "-S", agent, flags=GATE + flags, status=bool(calls))

    # Unless it is told, the gate tries nohz_full too, and finds that the verdict depends on it.
    assert result["gate"]["codes"] == (["open_assumption"] if calls else [])
    assert caused(result, "coretemp").get(8) == calls


@pytest.mark.parametrize(("cpu", "status"), [(9, 1), (1, 0)])
def test_a_program_with_no_event_is_judged(user, cpu, status):
    """Into a file, `cat` first tries to copy without reading."""
    script = f"for _ in 1 2 3 4 5; do cat {CPU}/cpu{cpu}/power/*bias > copy; sleep 0.3; done"

    result, _ = result_of(user, "sh", "-ec", script, flags=GATE, status=status)

    assert result["gate"]["verdict"] != "cannot_tell"
    assert caused(result, "energy_perf_bias") == {cpu: 5}
    assert (user.folder / "copy").read_text() == "6\n"


def test_a_write_changes_the_model(user):
    script = f"""
        cd {CPU}/cpu3/power; echo power > energy_perf_bias; cat energy_perf_bias
        echo 16 2> /dev/null > energy_perf_bias || echo refused
        cd /sys/bus/event_source/devices/cpu; echo 50 > perf_event_mux_interval_ms; cat *_ms
        echo 7 > /proc/sys/kernel/perf_event_paranoid; cat /proc/sys/kernel/perf_event_paranoid
    """

    result, output = result_of(user, "sh", "-ec", script)

    assert output == ["15", "refused", "50", "7"]
    assert caused(result, "energy_perf_bias") == {3: 3}
    assert caused(result, "mux_interval") == dict.fromkeys(range(1, 64), 1)


@pytest.mark.parametrize(
    "script", [f"echo 0 > {CPU}/cpu3/online", "mkdir /sys/fs/resctrl/mon_groups/mine"]
)
def test_a_write_that_is_not_modelled_stops_a_pass(user, script):
    assert "unserved" in codes(result_of(user, "sh", "-c", f"! {script}")[0])

"""Recorded commands whose counts do not depend on time, run again under `perfd exec`."""

import json

import pytest

from tests.oracle.system.recordings import FIGURES, ISOLATED, STORED, agrees, load
from tests.support import tool


@pytest.mark.parametrize(
    ("guest", "arguments"),
    [
        ("amd64", "-C 0 -e 'sched:*' true"),
        ("amd64", "-C 0 -e kmem:kmalloc true"),
        ("amd64", "-e task-clock true"),
        ("arm64", "-C 0 -e 'sched:*' true"),
    ],
)
def test_perf_stat_patches_code_as_on_the_stock_kernel(user, guest, arguments):
    recording = load(STORED / f"{guest}.json.gz")
    (case,) = (each for each in recording.cases if each.command == f"stat {arguments}")
    (user.folder / "capture").write_text(recording.capture)
    flags = ("--busy", "3", "--isolated", "2-3", "--json", "out.json")

    user.exec("capture", "sh", "-c", f"{tool('perf')} stat {arguments}", flags=flags)

    entries = json.loads((user.folder / "out.json").read_text())["ledger"]["entries"]
    ours = {
        cpu: {key: sum(e["figures"][key] for e in entries if e["cpu"] == cpu) for key in FIGURES}
        for cpu in ISOLATED
    }
    assert agrees(case.linux, ours), ours


def test_a_program_starts_outside_isolcpus_and_may_go_there(user):
    script = "grep Cpus_allowed_list /proc/self/status; taskset -c 3 nproc"

    ran = user.exec("kvm-guest", "sh", "-c", script, flags=("--isolcpus", "2-7"))

    assert ran.stdout.split() == ["Cpus_allowed_list:", "0-1,8-31", "1"]

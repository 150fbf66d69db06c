import sys

import pytest

from perfd.api.client import LocalClient
from perfd.testing import embedded_daemon
from perfd_client import PerfdError
from tests.support import perfd

MS = 1_000_000
MACHINE = {"packages": 2, "cores": 2, "threads": 1, "plugins": ["memctl"]}
PER_CPU = """
from perfd.drivers import Driver
class Own(Driver):
    events = {"work": "event=1"}
    counters, can_sample, can_exclude = 1, True, True
    def rate(self, event, cpu):
        if ("guest" if cpu.in_guest else "host") in event.excludes:
            return 0
        return (cpu.number + 1) * cpu.workload.get("instructions", 0)
"""


def test_a_shared_driver_counts_by_its_busy_cpus_and_is_free_within_its_package(memctl):
    client = LocalClient(MACHINE)
    client.event_open("e", "memctl/reads/", cpu=3)
    for cpu in (2, 3):
        client.task_create(f"t{cpu}")
        client.task_run(f"t{cpu}", cpu)
        client.clock_advance(MS)

    near, far = (client.event_read("e", caller=cpu) for cpu in (3, 0))
    assert (near["value"], near["xcalls"], far["xcalls"]) == (3_000 + 6_000, [], [2])


def test_events_that_do_not_fit_take_turns_and_cannot_be_grouped(memctl):
    client = LocalClient(MACHINE)
    for channel in (1, 2):
        client.event_open(f"c{channel}", f"memctl/reads,channel={channel}/", cpu=0)
    client.clock_advance(86_400_000 * MS)

    assert client.event_read("c1")["running"] == 43_200_000 * MS
    with pytest.raises(PerfdError, match="EINVAL: memctl could never count the group"):
        client.event_open("member", "memctl/writes,channel=2/", cpu=0, group="c1")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"event": "memctl/event=3/"}, "ENOENT: memctl: its events are numbered"),
        ({"event": "memctl/reads/", "period": 10}, "EOPNOTSUPP"),
        ({"event": "memctl/reads/", "exclude_user": True}, "EINVAL"),
    ],
)
def test_what_a_driver_cannot_do_is_refused(memctl, arguments, error):
    with pytest.raises(PerfdError, match=error):
        LocalClient(MACHINE).event_open("e", cpu=0, **arguments)


def test_a_driver_for_each_cpu_rotates_samples_and_excludes_by_its_own_rates(install):
    install("own", PER_CPU, own="Own")
    running = [{"name": "t", "cpus": "0-1", "workload": {"host_user": {"instructions": 1}}}]
    client = LocalClient({"cores": 2, "drivers": ["cpu"], "plugins": ["own"], "running": running})
    for cpu in (0, 1):
        client.event_open(f"all{cpu}", "own/work/", cpu=cpu, period=100 * MS)
        client.event_open(f"guest{cpu}", "own/work/", cpu=cpu, exclude_host=True)
    client.clock_advance(8_000 * MS)

    values = [client.event_read(name)["value"] for name in ("all0", "all1", "guest1")]
    assert values == [4_000 * MS, 8_000 * MS, 0]
    assert [
        cpu["figures"]["overflows"]
        for cpu in client.stats_ledger()["entries"]
        if cpu["cause"] == "overflow"
    ] == [40, 80]


def test_a_plugin_is_added_to_a_presets_own_pmus(memctl):
    info = LocalClient({"preset": "kvm-guest", "plugins": ["memctl"]}).machine_info()
    assert {"cpu", "software", "memctl"} <= {pmu["name"] for pmu in info["pmus"]}


def test_a_broken_plugin_is_explained_and_harms_no_other(memctl, install):
    install("broken", "raise RuntimeError('no licence')", broken="Driver")

    assert LocalClient(MACHINE).event_open("e", "memctl/reads/", cpu=1, caller=1)["xcalls"] == [0]
    with pytest.raises(PerfdError, match=r"ENODEV.*broken:Driver raised RuntimeError: no licence"):
        LocalClient({"plugins": ["broken"]})
    with pytest.raises(PerfdError, match="did you mean 'memctl'"):
        LocalClient({"plugins": ["memctrl"]})
    listed = " ".join(perfd("list", "plugins").output.split())
    assert "clockticks reads writes" in listed
    assert "no licence" in listed


def test_a_plugin_that_exits_as_it_is_imported_harms_no_other(memctl, install):
    install("quitter", "import sys; sys.exit(0)", quitter="Driver")

    assert LocalClient(MACHINE).event_open("e", "memctl/reads/", cpu=1, caller=1)["xcalls"] == [0]
    with pytest.raises(PerfdError, match=r"ENODEV.*SystemExit"):
        LocalClient({"plugins": ["quitter"]})


@pytest.mark.parametrize("method", ["__init__", "check", "fits", "rate"])
def test_a_driver_that_exits_does_not_end_the_command_in_success(install, method):
    install("own", f"{PER_CPU}    def {method}(self, *_): raise SystemExit(0)\n", own="Own")

    result = perfd("stat", "--machine", "-", "-e", "own/work/", stdin="plugins: [own]")

    assert result.exit_code == 2 and "own.py:10" in result.stderr


def test_no_request_makes_a_daemon_load_code(memctl, install):
    with embedded_daemon() as daemon, daemon.connect() as client:
        assert "perfd_memctl" in sys.modules
        install("late", PER_CPU, late="Own")
        for name in ("late", "late:Own"):
            with pytest.raises(PerfdError, match="unknown installed driver"):
                client.machine_create(plugins=[name])

        assert "late" not in sys.modules
        assert client.machine_create(**MACHINE)["cpus"] == 4


@pytest.mark.parametrize(
    ("rate", "saying"),
    [
        ("1.5", "own's rate() gave 1.5"),
        ("1 // 0", "own.py:6: own's rate() raised ZeroDivisionError"),
    ],
)
def test_a_drivers_own_fault_is_one_line(install, rate, saying):
    head = PER_CPU[: PER_CPU.index("    def rate")]
    install("own", f"{head}    def rate(self, event, cpu): return {rate}\n", own="Own")

    result = perfd("stat", "--machine", "-", "-e", "own/work/", stdin="plugins: [own]")

    assert result.exit_code == 2 and saying in result.stderr and "Traceback" not in result.stderr

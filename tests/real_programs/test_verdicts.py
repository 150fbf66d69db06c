"""The gate's verdict on programs that disturb an isolated CPU, and on those that do not."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest

from perfd.programs.strace import TRACED
from tests.filtered import DOCKER
from tests.programs.logs import caused
from tests.support import missing, tool

SETTING = ("--machine", "m.yaml", "--isolated", "4-7")
KERNEL = ("--nohz-full", "4-7", "--hz", "250")


@pytest.fixture
def disturb(user):
    (user.folder / "m.yaml").write_text("{preset: skylake-x, packages: 1, cores: 4}")
    return user.python, "-S", shutil.copy(Path(__file__).with_name("disturb.py"), user.folder)


@pytest.fixture
def judge(user, disturb):
    def run(*program, status, flags=KERNEL, budget=10, denied=()):
        given = (*SETTING, *flags, "--budget", budget, "--json", "result")
        user.run("perfd", "exec", *given, "--", *program, status=status, denied=denied)
        result = json.loads((user.folder / "result").read_text())
        assert (result["gate"]["verdict"] == "pass") == (status == 0)
        return result

    return run


@pytest.mark.parametrize("flags", [KERNEL, ()])
def test_a_clean_program_passes(judge, disturb, flags):
    assert judge(*disturb, "clean", status=0, flags=flags)["gate"]["codes"] == []


@pytest.mark.parametrize("name", ["never_read", "bpf"])
def test_what_was_not_seen_cannot_be_told(judge, disturb, name):
    gate = judge(*disturb, name, status=1)["gate"]

    assert (gate["verdict"], gate["codes"]) == ("cannot_tell", [name])


@pytest.mark.parametrize("denied", [DOCKER, ["bpf=EPERM"], ["bpf=EPERM", "ptrace=EPERM"]])
def test_bpf_does_not_pass_because_a_container_denies_it(judge, disturb, denied):
    assert judge(*disturb, "bpf", status=1, denied=denied)["gate"]["codes"] == ["bpf"]


def test_a_clean_program_passes_in_a_container(judge, disturb):
    assert judge(*disturb, "brief", status=0, denied=DOCKER)["calls"]["event.read"] == 10


def test_a_device_that_is_only_opened_was_never_read(judge, disturb):
    assert judge(*disturb, "unread_device", status=1)["gate"]["codes"] == ["never_read"]


def test_sampling_an_event_with_no_assumed_rate_is_not_free(judge, disturb):
    assert caused(judge(*disturb, "unrated_sampling", status=1), "overflow", "overflows")[5]


def test_the_cpuid_device_calls_its_cpu(judge, disturb):
    result = judge(*disturb, "cpuid_device", status=1)

    assert caused(result, "cpuid") == {5: 150}
    assert result["steady"]["worst_cpu_per_second"] == pytest.approx(50, rel=0.1)


def test_a_late_start_has_not_settled(judge, disturb):
    flags = (*KERNEL, "--duration", "3.3")

    gate = judge(*disturb, "late_start", status=1, flags=flags, budget=30)["gate"]

    assert gate["verdict"] == "cannot_tell"
    assert {"unsettled", "never_read", "too_short"}.intersection(gate["codes"])


def test_a_spinner_takes_its_cpu(judge, disturb):
    assert caused(judge(*disturb, "spinner", status=1), "task.visit", "thread_wakeups")[5]


def test_work_counts_by_its_cpu_time_unless_it_is_the_workload(judge, disturb):
    result = judge(*disturb, "worker", status=1)

    assert "busy_thread" in result["gate"]["codes"]
    assert caused(result, "task.visit", "thread_wakeups")[5] == pytest.approx(200, rel=0.1)
    own = judge(
        *disturb, "worker", status=0, flags=(*KERNEL, "--target", "5", "--accept", "too_short")
    )
    assert caused(own, "task.visit", "thread_wakeups").get(5, 0) <= 1


def test_wakeups_count_with_no_call_to_show_them(judge, disturb):
    result = judge(*disturb, "napper", status=1, budget=1)

    assert caused(result, "task.visit", "thread_wakeups")[5] > 100


def test_a_pinned_reader_is_not_charged_for_being_trapped(judge, disturb):
    result = judge(*disturb, "pinned_reader", status=0, budget=50)

    assert caused(result, "task.visit", "thread_wakeups")[5] >= 12


@pytest.mark.parametrize(
    ("beside", "codes"),
    [
        ("sh -c 'kill -SEGV $$'", ["crashed"]),
        ('"$@" failing', ["crashed"]),
        ("false; yes | head -n 1; sh -c 'kill $$'", []),
    ],
)
def test_a_child_that_crashes_in_the_background_is_seen(judge, disturb, beside, codes):
    script = f'({beside}; true) & "$@" brief; wait'

    result = judge("sh", "-c", script, "sh", *disturb, status=1 if codes else 0)

    assert result["gate"]["codes"] == codes


def test_a_reading_made_as_a_signal_stops_it_is_no_reading(user, disturb):
    given = (*SETTING, "--budget", "10", "--json", "result", "--", *disturb, "until_stopped")
    with user.start("perfd", "exec", *given) as process:
        try:
            process.stdout.readline()
            time.sleep(0.6)  # A shorter run has no steady state.
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)
        finally:
            process.kill()

    assert process.returncode == 1
    assert "never_read" in json.loads((user.folder / "result").read_text())["gate"]["codes"]


@pytest.mark.parametrize(
    "arguments",
    ["stat", "record -o data -C 0", "record -o data -a -F 20", "stat -a -I 500 -e cycles"],
)
def test_perf_passes_where_it_costs_little(judge, arguments):
    # Sampling at a frequency brings the tick back on every nohz_full CPU.
    flags = ("--nohz-full", "none") if "record" in arguments else ()
    budget = 100 if "-a" in arguments else 10

    judge(tool("perf"), *arguments.split(), "sleep", "2", status=0, flags=flags, budget=budget)


def test_sampling_another_cpu_depends_on_nohz_full(judge):
    command = (tool("perf"), "record", "-o", "data", "-C", "0", "-F", "99", "sleep", "1")

    gate = judge(*command, status=1, flags=())["gate"]

    assert (gate["verdict"], gate["option"]) == ("cannot_tell", "--nohz-full")


@pytest.mark.parametrize("arguments", ["stat -e task-clock:u", "record -o data -e cpu-clock:u"])
def test_a_log_of_perf_passes(user, disturb, arguments):
    perf = (tool("perf"), *arguments.split())
    if user.run(*perf, "true", status=None).returncode:
        missing("perf_event_open")
    user.run(tool("strace"), "-f", "-ttt", "-e", TRACED, "-o", "log", *perf, "sleep", "1")
    # perf record probes for hardware events, which this host may refuse.
    lines = (user.folder / "log").read_text().splitlines(keepends=True)
    taken = (line for line in lines if not ("perf_event_open(" in line and " = -1 " in line))
    (user.folder / "taken").write_text("".join(taken))

    given = (*SETTING, "--budget", "10", "--json")
    result = json.loads(user.run("perfd", "replay", "taken", *given, status=None).stdout)

    assert result["gate"]["verdict"] == "pass", result["over_budget"]

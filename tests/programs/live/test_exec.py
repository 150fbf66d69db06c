import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from perfd.programs.live import procfs
from perfd.programs.live.numbers import ARCHITECTURES
from perfd.testing import embedded_daemon
from tests.programs.logs import codes
from tests.support import eventually, host_lacks, need_events, perfd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="exec needs Linux")

GUEST = (sys.executable, "-S", Path(__file__).with_name("guest.py"))
SMALL = ("--machine", "kvm-guest")
EXEC = (sys.executable, "-m", "perfd", "exec")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result_of(*program, flags=("--machine", "skylake-x")):
    ran = perfd("exec", *flags, "--json", "out.json", "--", *program)
    assert ran.exit_code == 0, ran.stderr
    assert not ran.stdout
    return json.loads(Path("out.json").read_text())


@contextmanager
def started(*arguments):
    """In a process group of its own, as a shell's job is."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*EXEC, *arguments], text=True, process_group=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_checks_of_descriptors_and_tasks_pass_on_the_real_kernel():
    need_events()
    subprocess.run([*GUEST, "as_on_linux"], check=True, timeout=60)


def test_descriptors_and_tasks_behave_as_on_linux_and_every_event_ends():
    calls = result_of(*GUEST, "as_on_linux", "modelled")["calls"]

    assert calls["event.close"] == calls["event.open"] > 20


def test_a_read_calls_another_cpu_and_not_its_own():
    entries = result_of(*GUEST, "read_three_cpus", "read_an_msr_twice")["ledger"]["entries"]

    calls = {(each["cause"], each["cpu"]): each["figures"]["xcalls"] for each in entries}
    assert [calls.get(("event.read", cpu), 0) for cpu in range(4)] == [0, 0, 1, 1]
    assert calls["cpu.read_msr", 3] == 2


def test_a_plain_write_of_an_msr_is_counted():
    assert result_of(*GUEST, "write_an_msr")["calls"] == {"cpu.write_msr": 1}


def test_each_buffer_of_a_vector_reads_an_msr():
    assert result_of(*GUEST, "read_an_msr_by_vectors")["calls"] == {"cpu.read_msr": 3}


@pytest.mark.parametrize("attempt", range(4))
def test_the_time_between_the_last_call_and_the_exit_is_counted(attempt):
    """The host tells of the exit and of the closes that it makes in either order."""
    steady = result_of(*GUEST, "sample_until_the_end")["steady"]

    assert steady["worst_cpu_per_second"] == pytest.approx(2500, rel=0.01)


@pytest.mark.parametrize(
    ("step", "saying"),
    [
        ("set_a_breakpoint", "a breakpoint's hits"),
        ("crash", "status 137"),
        ("look_for_a_tracepoint", "It looked up a tracepoint"),
        ("look_for_a_subsystem", "It looked up a tracepoint"),
    ],
)
def test_a_run_that_may_lack_some_of_its_work_is_a_lower_bound(step, saying):
    flags = ("--machine", "skylake-x", "--json", "out.json")

    ran = perfd("exec", *flags, "--", *GUEST, "read_three_cpus", step)

    assert json.loads(Path("out.json").read_text())["lower_bound"] and saying in ran.stderr


@pytest.mark.parametrize(
    ("step", "is_said"), [("list_tracepoints", True), ("look_for_tracefs_switches", False)]
)
def test_listing_tracepoints_stops_a_pass_and_other_files_do_not(step, is_said):
    result = result_of(*GUEST, "read_three_cpus", step)

    assert result["lower_bound"] == is_said
    assert ("unserved" in codes(result)) == is_said


def test_an_msr_that_is_closed_holds_none_of_perfds_descriptors():
    limited = ("prlimit", "--nofile=128", *EXEC, "--machine", "zen3", "--")

    ran = subprocess.run([*limited, *GUEST, "open_every_msr_in_turn"], capture_output=True)

    assert ran.returncode == 0, ran.stderr


def test_a_machine_without_counters_says_first_that_it_refused_them():
    Path("vm").write_text(
        "/sys/devices/system/cpu/online:0-3\n/sys/bus/event_source/devices/software/type:1\n"
    )

    result = result_of(*GUEST, "fall_back_to_a_clock", flags=("--machine", "vm"))

    assert any("no core PMU" in each for each in result["caveats"])
    assert not any(
        "no core PMU" in each for each in result_of(*GUEST, "read_three_cpus")["caveats"]
    )


def test_what_is_not_served_fails_and_is_listed():
    listed = str(result_of(*GUEST, "use_what_is_not_served")["not_served"])

    assert "BPF" in listed
    assert "io_uring" in listed
    assert "32-bit" in listed or os.uname().machine != "x86_64"


def test_garbage_arguments_neither_crash_nor_hang_it():
    calls = result_of(*GUEST, "call_with_garbage", flags=SMALL)["calls"]

    assert calls["event.close"] == calls["event.open"]


@pytest.mark.parametrize(
    ("arguments", "status", "saying"),
    [
        (["sh", "-c", "exit 7"], 7, "made no perf call"),
        (["sh", "-c", "kill -SEGV $$"], 139, "made no perf call"),
        (["no-such-program"], 127, "cannot run 'no-such-program': No such file"),
        (["/etc/passwd"], 126, "Permission denied"),
        ([], 125, "Missing argument"),
        (["--nonsense", "true"], 125, "No such option"),
        (["--caller", "99", "true"], 125, "CPU 99 is not online"),
        (["--use", "other", "true"], 125, "name a daemon's with --use"),
        (["--duration", "nan", "true"], 125, "nan is not a time"),
        (["--duration", "0.1", "sleep", "60"], 0, "made no perf call"),
        (
            ["--duration", "0.3", "sh", "-c", "trap 'exit 3' INT; sleep 60"],
            3,
            "made no perf call",
        ),
    ],
)
def test_the_exit_status_is_the_programs_or_says_whose_fault_it_was(arguments, status, saying):
    ran = perfd("exec", *SMALL, *arguments)

    assert ran.exit_code == status
    assert saying in ran.stderr


def test_an_orphan_is_still_served_and_waited_for():
    orphan = "while kill -0 $$ 2>/dev/null; do :; done; nproc > cpus"
    result_of("sh", "-c", f"({orphan}) &")

    assert Path("cpus").read_text() == "64\n"


def test_a_script_without_a_first_line_runs_and_gets_the_default_sigpipe(capfd):
    Path("script").write_text("yes | head -n 1")
    Path("script").chmod(0o755)
    result_of("./script", flags=SMALL)

    assert capfd.readouterr() == ("y\n", "")


def test_off_linux_it_points_to_replay(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    ran = perfd("exec", *SMALL, "true")

    assert ran.exit_code == 125
    assert "darwin" in ran.stderr
    assert "perfd replay" in ran.stderr


def test_inside_itself_it_says_why_it_cannot_run(capfd):
    assert perfd("exec", *SMALL, *EXEC, *SMALL, "true").exit_code == 125
    assert "an outer `perfd exec`" in capfd.readouterr().err


def test_an_interrupt_reaches_the_program_once_whoever_it_is_sent_to():
    with started(*SMALL, *GUEST, "count_signals") as process:
        assert process.stdout.readline() == "ready\n"
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "1\n"
        process.send_signal(signal.SIGUSR2)
        assert process.stdout.readline() == "1 so far\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "2\n"
        process.terminate()
        output, summary = process.communicate(timeout=20)

    assert (process.returncode, output) == (143, "")
    assert "made no perf call" in summary


def test_killing_perfd_ends_all_of_the_program():
    with started(*SMALL, "sh", "-c", "setsid sleep 60 & echo $!; wait") as process:
        grandchild = int(process.stdout.readline())
        process.kill()
        process.communicate(timeout=20)

    eventually(lambda: procfs.status(grandchild) is None)


def test_programs_on_a_daemon_compete_and_leave_nothing_and_end_with_its_machine():
    with embedded_daemon() as daemon, daemon.connect() as client:
        client.machine_create(name="shared", preset="intel-server", cores=2, clock="real")
        idle = client.machine_info()
        program = ("--connect", daemon.address, "--use", "shared", *GUEST, "hold_a_counter")
        with started(*program) as first:
            assert first.stdout.readline() == "running\n"
            with started(*program) as second:
                assert second.stdout.readline() == "shut out\n"
                first.communicate(timeout=20)
                assert first.returncode == 0
                eventually(lambda: client.machine_info()["events"] == idle["events"] + 1)

                client.machine_destroy("shared")
                assert second.wait(timeout=20) == 125
                assert "ENODEV" in second.stderr.read()


def test_a_sampler_on_a_daemon_is_told_what_its_rate_rests_on():
    with embedded_daemon() as daemon, daemon.connect() as client:
        client.machine_create(name="shared", preset="skylake-x", clock="real")
        flags = ("--connect", daemon.address, "--use", "shared", "--isolated", "9")
        with started(*flags, "--json", "out.json", *GUEST, "sample_until_the_end") as process:
            assert process.wait(timeout=20) == 0

    caveats = json.loads(Path("out.json").read_text())["caveats"]
    assert any("name them in the `running` of the daemon's" in each for each in caveats)


@pytest.mark.parametrize(
    ("machine", "header"),
    [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")],
)
def test_the_numbers_of_calls_are_those_in_the_kernels_headers(machine, header):
    if not (path := Path("/usr/include", header)).exists():
        host_lacks(path)
    defined = {}
    for line in path.read_text().replace("__NR3264_", "__NR_").splitlines():
        with suppress(ValueError):
            _, name, number = line.split()
            defined[name.removeprefix("__NR_")] = int(number)
    defined.setdefault("newfstatat", defined.get("fstatat"))

    assert ARCHITECTURES[machine].numbers.items() <= defined.items()

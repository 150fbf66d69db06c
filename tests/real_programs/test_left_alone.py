"""Under `perfd exec`, a program's calls and signals are what they would be without it."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from perfd.programs.live import procfs
from tests.support import missing, tool

EXEC = ("perfd", "exec", "--machine", "kvm-guest", "--json", "result", "--")
#: Says each signal that it takes. SIGALRM is the last that perfd passes on, and ends it.
LISTENER = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {1, 2, 10, 12, 14, 15})
if "apart" in sys.argv:
    os.setsid()
print(os.getpid(), flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGALRM:
    print(int(number), flush=True)
print(*map(int, signal.sigpending()), end="")
"""
WHERE = r"""
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <sys/auxv.h>
int main(void) {
    cpu_set_t only = {1 << 17};
    unsigned cpu, node;
    sched_setaffinity(0, sizeof only, &only);
    getcpu(&cpu, &node);
    printf("%d %u %lu\n", sched_getcpu(), cpu, getauxval(AT_SYSINFO_EHDR));
}
"""


@contextmanager
def started(user, *command):
    """In a group of its own. Yields it, and the pid that its program prints first."""
    with user.start(*command, process_group=0) as process:
        try:
            yield process, int(process.stdout.readline())
        finally:
            process.kill()


def codes(user):
    return {note["code"] for note in json.loads((user.folder / "result").read_text())["notes"]}


def has_ended(pid):
    return (status := procfs.status(pid)) is None or status.is_zombie


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_signals_break_only_the_calls_that_wait_and_no_descriptor_leaks(user):
    if os.uname().machine != "x86_64":
        missing("an x86-64 host")
    source = Path(__file__).with_name("interrupted.c")
    subprocess.run([tool("gcc"), "-w", "-o", user.folder / "hail", source], check=True)

    assert set(user.run(*EXEC, "./hail").stdout.splitlines()) == {"done"}


@pytest.mark.parametrize("place", ["in the group", "apart"])
def test_a_signal_arrives_once_whether_sent_to_the_group_or_to_perfd(user, place):
    with started(user, *EXEC, user.python, "-c", LISTENER, place) as (process, _):
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            os.killpg(process.pid, number)
            assert int(process.stdout.readline()) == number
            os.kill(process.pid, signal.SIGUSR2)
            assert int(process.stdout.readline()) == signal.SIGUSR2
        os.kill(process.pid, signal.SIGALRM)

        assert process.stdout.read() == ""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("wrapper", ["{}; true", "setsid {} & wait", "{} &"])
def test_one_sigterm_ends_everything(user, wrapper, send):
    script = wrapper.format("sh -c 'echo $$; exec sleep 1000'")
    with started(user, *EXEC, "sh", "-c", script) as (process, agent):
        send(process.pid, signal.SIGTERM)
        process.communicate(timeout=60)

    assert has_ended(agent)
    assert "crashed" not in codes(user)


def test_sigterm_ends_it_while_the_daemon_is_stalled(user):
    address = f"unix:{user.folder}/socket"
    with user.start("perfd", "serve", "--clock", "real", "--listen", address) as daemon:
        try:
            until((user.folder / "socket").exists)
            command = ("perfd", "exec", "--connect", address, "sh", "-c", "echo $$; exec sleep 99")
            with started(user, *command) as (process, agent):
                daemon.send_signal(signal.SIGSTOP)
                os.waitpid(daemon.pid, os.WUNTRACED)
                process.terminate()
                said = process.communicate(timeout=60)[1]
        finally:
            daemon.kill()

    assert process.returncode == 125
    assert "told to stop" in said
    assert has_ended(agent)


def test_a_stopped_program_stays_stopped_until_it_is_continued(user):
    script = "echo $$; kill -STOP $$; test -e continued"
    with started(user, *EXEC, "sh", "-c", script) as (process, shell):
        until(lambda: procfs.fields(f"{shell}/status")[b"State"].split()[0] in b"tT")
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
        (user.folder / "continued").touch()
        until(lambda: os.killpg(process.pid, signal.SIGCONT) or process.poll() is not None)

    assert process.returncode == 0


@pytest.mark.parametrize("linking", ["-static", "-pie"])
def test_a_descendant_has_no_vdso_and_is_on_the_modelled_cpu(user, linking):
    build = [tool("gcc"), linking, "-x", "c", "-o", user.folder / "where", "-"]
    subprocess.run(build, input=WHERE, text=True, check=True)

    assert user.run(*EXEC, "sh", "-c", "env -i ./where; true").stdout == "17 17 0\n"


def test_an_agent_that_crashes_in_the_background_is_noticed(user):
    """Go catches the signal, and exits with 2."""
    script = '"$@" 2> log & until grep -qs Listening log; do sleep 0.1; done; kill -ABRT $!; wait'
    agent = (tool("prometheus-node-exporter"), "--web.listen-address=127.0.0.1:0")
    flags = ("--collector.disable-defaults", "--collector.perf", "--collector.perf.cpus=1")
    user.run(*EXEC, "sh", "-c", script, "sh", *agent, *flags)

    assert "crashed" in codes(user)


def test_where_ptrace_is_denied_it_runs_and_says_what_it_could_not_see(user):
    script = "grep TracerPid /proc/self/status; nproc"
    ran = user.run(*EXEC, "sh", "-c", script, denied=["ptrace=EPERM"])

    assert ran.stdout.split() == ["TracerPid:", "0", "32"]
    assert "unserved" in codes(user)

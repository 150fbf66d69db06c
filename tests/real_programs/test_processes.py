"""The process side of `perfd exec`: signals, descriptors and limits, without privileges."""

import json
import os
import re
import shutil
import signal
import subprocess

from tests.support import ROOT, tool

STATIC = """
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(void) {
    struct perf_event_attr cycles = {.size = sizeof cycles};
    long count = 0;
    return read(syscall(SYS_perf_event_open, &cycles, -1, 40, -1, 0), &count, 8) != 8 || !count;
}
"""


def guest(user):
    return user.python, "-S", shutil.copy(ROOT / "tests/programs/live/guest.py", user.folder)


def test_descriptors_and_tasks_behave_without_root(user):
    user.exec("skylake-x", *guest(user), "as_on_linux", "modelled")


def test_a_process_that_hides_its_memory_goes_on_and_is_reported(user):
    assert "hid its memory" in user.exec("kvm-guest", *guest(user), "hide_its_memory").stderr


def test_a_static_program_is_served(user):
    build = [tool("gcc"), "-static", "-x", "c", "-o", user.folder / "static", "-"]
    subprocess.run(build, input=STATIC, text=True, check=True)

    user.exec("skylake-x", "./static")


def test_where_seccomp_is_denied_it_points_to_replay(user):
    said = user.exec("kvm-guest", "true", denied=["seccomp=EPERM"], status=125).stderr

    assert "this system denies it" in said
    assert "perfd replay" in said


def test_ctrl_c_ends_perf_stat_and_the_summary_follows(user):
    stat = (tool("perf"), "stat", "-a", "-e", "cycles", "-I", "100", "--summary")
    command = ("perfd", "exec", "--machine", "kvm-guest", "--", *stat)
    with user.start(*command, process_group=0) as process:
        try:
            next(line for line in process.stderr if "cycles" in line)
            os.killpg(process.pid, signal.SIGINT)
            rest = process.stderr.read()
        finally:
            process.kill()

    assert rest.index("Performance counter stats") < rest.index("kvm-guest")


def test_perf_stat_counts_a_process_outside_the_program(user):
    with user.start("sh", "-c", "while :; do :; done") as other:
        try:
            stat = (tool("perf"), "stat", "-x,", "-e", "cycles", "-p", other.pid, "sleep", "0.5")
            said = user.exec("kvm-guest", *stat).stderr
        finally:
            other.kill()

    assert int(re.search(r"^(\d+),,cycles", said, re.MULTILINE)[1]) > 0


def test_256_cpus_with_38_events_each_open_and_all_close(user):
    flags = ("--json", "out.json")
    user.exec("zen3", *guest(user), "open_38_events_on_each_cpu", flags=flags)
    calls = json.loads((user.folder / "out.json").read_text())["calls"]

    assert calls["event.open"] == calls["event.close"] == 256 * 38

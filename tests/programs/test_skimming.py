"""Passing over dull lines in bulk changes no answer."""

import random
import re

import pytest

from perfd.programs.strace.skimming import Skimmer
from tests.programs.logs import EXIT, FORK, THREAD, at, by, close, codes, opened, pin, read, replay
from tests.support import ROOT

PATHS = [
    "/proc/loadavg",
    "/home/a/.cache/b",
    "/dev/cpu/2/msr",
    "/tmp/../dev/cpu/3/msr",
    "//dev/cpu/1/msr",
    "/sys/fs/cgroup/a",
]


def opens(path, fd):
    return f'openat(AT_FDCWD, "{path}", O_RDONLY|O_CLOEXEC) = {fd}'


def random_log(seed, prefix):
    """Few descriptors, so that each is an event, an MSR device and a plain file in turn."""
    chance, pid, log = random.Random(seed), 7, []
    for number in range(500):
        fd = chance.choice([1, 3, 3, 3, 4, 30])
        if chance.random() < 0.1:
            pid = chance.choice([7, 7, 8, 9, 70])
        common = [
            opens(PATHS[0], fd),
            opens(chance.choice(PATHS), chance.choice([fd, "-1 ENOENT (No such file)"])),
            read(fd),
            close(fd),
            f'write({fd}, "a = 1", 8) = 8 <0.000010>',
            f"fstat({fd}, {{st_size=0, ...}}) = 0",
        ]
        rare = [
            opened(fd, chance.randrange(4)),
            opened(fd, chance.randrange(4)),
            f"dup2({fd}, 3) = 3",
            read(f"{fd}<anon_inode:[perf_event]>"),
            read(f"{fd}</dev/cpu/1/msr>"),
            f'write({fd}, "a = 1", 8 <unfinished ...>',
            "<... write resumed>) = 8",
            f'write({fd}, "a = 1", 8strace: Process 9 attached\n) = 8',
            f"read({fd}, 50% done\n" + '"", 8) = 8',
            chance.choice([f"{FORK} = 8", f"{THREAD} = 9", EXIT]),
        ]
        call = chance.choice(rare if chance.random() < 0.15 else common)
        log.append(prefix.format(pid=pid, n=number) + call)
    return log


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "prefix", ["{pid}  1700000000.{n:03} ", "[pid {pid:5}] 12:00:00.{n:03} ", "1700000000.{n:03} "]
)
def test_a_log_gives_the_same_answer_line_by_line(monkeypatch, seed, prefix):
    skimmed = replay(log := random_log(seed, prefix))
    monkeypatch.setattr(Skimmer, "_skip", lambda self, block, start, limit: start)

    assert skimmed == replay(log)


def test_only_the_lines_that_matter_are_left_and_they_keep_their_numbers():
    dull = [opens(PATHS[0], 3), "fstat(3, {...}) = 0", read(3), 'write(1, "a", 1) = 1', close(3)]
    log = by(7, *at(0, *dull, read(30), *dull, opens(PATHS[2], 3), *dull[1:]))
    skimmer = Skimmer(["read", "openat"], lambda prefix, pid, fds: 30 not in fds)

    assert [number for number, _ in skimmer.lines(["\n".join(log) + "\n"])] == [6, 12]


def test_a_silent_stay_on_an_isolated_cpu_lasts_through_dull_lines():
    log = [*at(0, pin(2), opened(4, 2)), *at(0.001, opens(PATHS[0], 3)), *at(1, opens(PATHS[0], 3))]

    assert "busy_thread" in codes(replay(log, "--isolated", "2"))


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, and so Debian 12's, matches those wrongly."""
    sources = (ROOT / "perfd").rglob("*.py")
    possessive = re.compile(r"\)(?:[*+?]|\{[\d,]+\})\+")

    assert [each.name for each in sources if possessive.search(each.read_text("utf-8"))] == []

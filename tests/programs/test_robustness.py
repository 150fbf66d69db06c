"""No log makes a replay crash or grow."""

import gc
import io
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfd.api.client import LocalClient
from perfd.errors import BadInput
from perfd.programs.strace import threads
from perfd.programs.strace.calls import LoggedProgram
from perfd.programs.strace.lenient import LenientLink, LogOptions
from perfd.workloads.program.logfile import read_blocks
from tests.programs import logs
from tests.programs.logs import EXEC, EXIT, FORK, THREAD, by, close, opened, pin, read


class Replayer:
    def __init__(self):
        self.client = LocalClient({"cores": 4, "drivers": ["cpu", "software"]})
        link = LenientLink(LogOptions(self.client, {n: n for n in range(4)}, 0, [1, 2, 3], {}))
        self.notes = link.notes
        self.feed = LoggedProgram(link).follow


FDS, CPUS, PIDS = st.integers(3, 5), st.integers(0, 3), st.integers(7, 10)
CALLS = st.one_of(
    st.builds(
        opened,
        FDS,
        st.integers(-1, 3),
        pid=st.sampled_from([-1, 0, 8, 9, 99]),
        group=st.sampled_from([-1, -1, 3, 4]),
        attr=st.sampled_from([logs.CLOCK, "type=0, config=0x4", "type=0x9, config=0", "size=0"]),
        more=st.sampled_from(["", "inherit=1, ", "disabled=1, enable_on_exec=1, ", "pinned=1, "]),
    ),
    st.builds(read, FDS),
    st.builds(close, FDS),
    st.builds(pin, CPUS, pid=st.sampled_from([0, 8, 99])),
    st.builds(logs.ioctl, FDS, st.sampled_from(["ENABLE", "DISABLE", "PERIOD"]), st.just("0x1")),
    st.builds("dup2({0}, {1}) = {1}".format, FDS, FDS),
    st.builds("{} = {}".format, st.sampled_from([FORK, THREAD, "<... vfork resumed>)"]), PIDS),
    st.builds("--- SIGCHLD {{si_code=CLD_EXITED, si_pid={}}} ---".format, PIDS),
    st.sampled_from([EXEC, EXIT, "vfork( <unfinished ...>", "close_range(3, 4, 0x2) = 0"]),
)
LINES = st.builds("{} 1700000000.{:03} {}".format, PIDS, st.integers(0, 999), CALLS)


@st.composite
def damaged(draw):
    line = draw(LINES | CALLS | st.builds("strace: Process {} attached".format, PIDS))
    start = draw(st.integers(0, len(line)))
    end = draw(st.integers(start, min(start + 12, len(line))))
    return line[:start] + draw(st.text(max_size=4) | st.text("-0123456789x,|<")) + line[end:]


@settings(max_examples=300)
@given(st.lists(LINES, min_size=8, max_size=40))
def test_every_event_is_closed_once_every_pid_has_exited(lines):
    replayer = Replayer()
    replayer.feed([*lines, *(f"{pid} {EXIT}" for pid in range(7, 11))])

    assert replayer.client.machine_info()["events"] == 0


@settings(max_examples=300)
@given(st.lists(LINES | CALLS | damaged(), min_size=8, max_size=40), st.binary(max_size=8))
def test_a_damaged_log_is_replayed_or_refused(lines, junk):
    replayer = Replayer()
    data = "\n".join(lines).encode() + junk
    try:
        replayer.feed(read_blocks(io.BytesIO(data), replayer.notes, lambda count: None))
    except BadInput as error:
        assert "the log uses CPU" in str(error) or "centuries" in str(error)
    else:
        assert all(1 <= note.first_line <= len(data.splitlines()) for note in replayer.notes)


@pytest.mark.parametrize(
    "life",
    [
        lambda n: [*by(1, f"{FORK} = {n}"), *by(n, opened(n, -1, pid=0), read(n), EXIT)],
        lambda n: by(n, pin(n % 4), opened(3), read(3), EXIT),
        lambda n: by(n, pin(n % 4), opened(n), close(n)),
        lambda n: by(1, opened(3, -1, pid=n), close(3)),
    ],
    ids=["children", "strangers", "no exit lines", "counted pids"],
)
def test_memory_does_not_grow_with_the_pids_and_descriptors_seen(life, monkeypatch):
    monkeypatch.setattr(threads, "THREADS_MAX", 16)
    replayer = Replayer()

    def held_after(numbers):
        replayer.feed(line for number in numbers for line in life(number))
        # The interpreter's cache of attribute names fills slowly, and would look like growth.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    replayer.feed(by(1, opened(1)))
    tracemalloc.start()
    try:
        early, late = held_after(range(1000, 1200)), held_after(range(2000, 2600))
    finally:
        tracemalloc.stop()
    assert late - early < 600 * 16

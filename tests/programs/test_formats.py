"""The same calls cost the same, however strace printed them and however the file was saved."""

import gzip

import pytest

from perfd.programs.strace import STRACE_COMMAND
from perfd.workloads.program.logfile import LINE_LENGTH_MAX
from tests.programs.logs import by, caused, close, ioctl, noted, opened, pin, read, replay
from tests.support import MS, perfd

CALLS = [pin(2), opened(3), read(3), ioctl(3, "DISABLE"), close(3)]
TEXT = "".join(f"41 1700000000.00{n}000 {call}\n" for n, call in enumerate(CALLS))


def assert_is_the_plain_result(result):
    assert result["cpus"] == replay(CALLS)["cpus"]
    assert result["cpus"][1]["xcalls"] == 4


@pytest.mark.parametrize(
    ("prefix", "span_ms"),
    [
        ("", 0),
        ("41    ", 0),
        ("[pid    41] ", 0),
        ("[pid 41<my agent>] 12:00:0{n} ", 4000),
        ("41 12:00:00.00{n}000 ", 4),
        ("1700000000,00{n}000 ", 4),
        ("41 1700000000.00{n}000000 [ 298] [00007f00aa] ", 4),
        ("41      0.001000 ", 5),
        ("12:00:00.00{n}000 (+     0.001000) ", 4),
    ],
)
def test_any_prefix_is_read(prefix, span_ms):
    result = replay([prefix.format(n=n) + call + " <0.000012>" for n, call in enumerate(CALLS)])

    assert_is_the_plain_result(result)
    assert result["ledger"]["now"] == span_ms * MS
    assert result["skipped"] == []


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.rstrip().encode(),
        TEXT.replace(" ", "\xa0").encode(),
        TEXT.replace("read", "\x1b[1;33mread\x1b[0m").encode(),
        gzip.compress(TEXT.encode()),
        b"caf\xe9$ strace -f -e trace=perf_event_open,read ./agent\n\n" + TEXT.encode(),
        TEXT.replace("\\0", "x" * 3 * LINE_LENGTH_MAX).encode(),
    ],
    ids=["crlf", "bom", "utf-16", "no newline", "nbsp", "colour", "gzip", "prompt", "long line"],
)
def test_any_way_of_saving_is_read(saved):
    assert_is_the_plain_result(replay(saved))


def test_time_goes_on_past_midnight():
    assert replay([f"23:59:59 {opened(3)}", f"00:00:01 {read(3)}"])["ledger"]["now"] == 2000 * MS


def test_raw_numbers_and_decoded_descriptors_are_read():
    attr = "type=0x1 /* PERF_TYPE_SOFTWARE */, size=0x80, config=0, read_format=0x8"
    leader = "3<anon_inode:[perf_event]>"
    result = replay(
        [
            opened(leader, attr=attr, flags="0x8"),
            opened(4, attr=attr, group=leader, flags="0x8"),
            read(leader, 24),
            read("3</etc/passwd>", 24),
            f"ioctl({leader}, 0x2403, 0x1) = 0",
        ]
    )

    assert result["calls"] == {"event.open": 2, "event.read_group": 1, "event.reset": 1}
    assert caused(result, "event.reset") == {1: 2}


def test_an_unfinished_call_is_joined_to_its_own_thread_s_end():
    start, end = opened(3).split(") = ")
    result = replay(
        [
            f"7 {start} <unfinished ...>",
            "8 read(0,  <unfinished ...>",
            f"7 <... perf_event_open resumed>) = {end}",
            "7 read(3,  <unfinished ...>",
            '8 <... read resumed>"y", 1) = 1',
            '7 <... read resumed>"\\0", 8) = 8',
        ]
    )

    assert result["calls"] == {"event.open": 1, "event.read": 1}
    assert result["skipped"] == []


def test_a_close_frees_its_number_before_it_returns():
    result = replay(
        [
            *by(7, opened(3), "clone(flags=CLONE_FILES) = 8", "close(3 <unfinished ...>"),
            *by(8, opened(3, 2)),
            *by(7, "<... close resumed>) = 0", read(3)),
        ]
    )

    assert caused(result, "event.close") == {1: 1}
    assert caused(result, "event.read") == {2: 1}


def test_on_standard_error_the_first_thread_gains_and_loses_its_pid():
    result = replay(
        [
            pin(1),
            opened(3),
            "clone(child_stack=NULL, flags=CLONE_CHILD_SETTID|SIGCHLDstrace: Process 8 attached",
            ", child_tidptr=0x7f) = 8",
            f"[pid     8] {pin(2)}",
            f"[pid     8] {read(3)}",
            f"[pid     7] {read(3)}",
            "[pid     7] read(3,  <unfinished ...>",
            "[pid     8] +++ exited with 0 +++",
            '<... read resumed>"", 8) = 8',
        ]
    )

    assert result["calls"]["event.read"] == 3
    assert result["skipped"] == []
    assert caused(result, "event.read") == {1: 1}


@pytest.mark.parametrize(
    ("start", "saying"),
    [
        (ioctl(3, "DISABLE")[:20], "A call whose line is cut short."),
        (opened(4)[:70], "perf_event_open is not whole"),
    ],
)
def test_a_last_line_that_is_cut_short_is_reported(start, saying):
    result = replay(TEXT + "41 1700000001.000000 " + start)

    assert_is_the_plain_result(result)
    [skipped] = result["skipped"]
    assert saying in skipped["reason"]
    assert (skipped["count"], skipped["first_line"]) == (1, 6)
    assert result["lower_bound"]


def test_a_gzip_file_that_is_cut_short_gives_what_it_has():
    result = replay(gzip.compress(TEXT.encode())[:-8])

    assert_is_the_plain_result(result)
    assert noted(result, "skipped", "gzip") == 1


@pytest.mark.parametrize("log", ["", "hello\n", f"{read(3)}\n{close(3)}\n", "\0\1\2\3" * 9])
def test_a_log_with_no_perf_call_gives_the_strace_command(log):
    result = perfd("replay", "-", "--machine", "intel-server", stdin=log)

    assert result.exit_code == 2
    assert STRACE_COMMAND in result.stderr

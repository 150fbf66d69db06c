"""Whatever comes in gets an answer or a refusal, and never an exception of ours."""

import json
import socket
from contextlib import suppress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from perfd.api import METHODS
from perfd.daemon.framing import Framer
from perfd.errors import BadInput
from perfd.formats.journal import replay_journal
from perfd.model.hardware.clock import TIME_MAX_NS, format_duration, parse_duration
from perfd_client import PerfdError
from tests.damage import mutated, numbers, spliced, wire_values
from tests.support import ROOT, RawClient

# Framing.

CONVERSATION = b"".join(
    msgpack.packb(each)
    for each in (
        [0, 1, "event.open", [{"name": "e", "event": "hw/a/", "cpu": 3}]],
        [2, "hello", []],
        [0, 2, b"event.read", [{"name": b"e", "caller": 1.0}]],
        [0, 3, "stats.get", []],
    )
)
streams = (
    st.binary(max_size=64)
    | spliced(CONVERSATION, st.binary(max_size=4))
    | st.tuples(numbers, wire_values, st.just("event.read") | wire_values, wire_values).map(
        msgpack.packb
    )
)


@settings(max_examples=300)
@given(stream=streams)
def test_any_bytes_get_replies_and_a_clean_end(perfd_daemon, client, capsys, stream):
    with RawClient(perfd_daemon.address) as raw:
        raw.socket.sendall(stream)
        raw.socket.shutdown(socket.SHUT_WR)
        for kind, _, error, result in iter(raw.receive, None):
            assert kind == 1
            assert (error is None) != (result is None)

    assert client.machine_check()["violations"] == []
    assert capsys.readouterr().err == ""


@given(st.lists(st.lists(wire_values, max_size=4), max_size=5), st.integers(1, 20))
def test_two_streams_in_pieces_do_not_mix(values, size):
    messages = [list(map(msgpack.packb, each)) for each in (values, values[::-1])]
    streams = [b"".join(each) for each in messages]
    framers, frames = [Framer(), Framer()], [[], []]
    for start in range(0, len(streams[0]), size):
        for stream, framer, found in zip(streams, framers, frames, strict=True):
            framer.feed(stream[start : start + size])
            found += iter(framer.next_frame, None)

    assert frames == messages


# Arguments.

EVENT_STRINGS = st.sampled_from(
    ["cycles", "cs", "{cs,cycles}", "cycles:GD", "msr/tsc/", "intel_pt//", "power/energy-pkg/"]
)
NAMES = st.sampled_from(["e", "t", "new", "g", "cycles"])


def values_of(kind):
    """Mostly of the right type, and naming things that exist, so that calls get past the checks."""
    match kind:
        case inspect.Metadata():
            return values_of(kind.type)
        case inspect.UnionType():
            return st.one_of(map(values_of, kind.types))
        case inspect.StructType():
            special = {"event": EVENT_STRINGS, "method": st.sampled_from(sorted(METHODS))}
            fields = {f.name: special.get(f.name, values_of(f.type)) for f in kind.fields}
            # A change as posted breaks the invariants on purpose.
            fields.pop("changes", None)
            required = {f.name: fields.pop(f.name) for f in kind.fields if f.required}
            return st.fixed_dictionaries(required, optional=fields)
        case inspect.ListType():
            return st.lists(values_of(kind.item_type), max_size=3)
        case inspect.DictType():
            return st.dictionaries(NAMES, values_of(kind.value_type), max_size=2)
        case inspect.LiteralType():
            return st.sampled_from(kind.values)
    plain = {
        inspect.IntType: numbers | st.sampled_from([0x570, 1e300]),
        inspect.FloatType: st.floats(0, 10),
        inspect.StrType: NAMES,
        inspect.BoolType: st.booleans(),
        inspect.NoneType: st.none(),
    }
    return plain.get(type(kind), wire_values)


def calls_of(name):
    kind = inspect.type_info(METHODS[name].arguments)
    typed = values_of(kind)
    junk = st.dictionaries(st.sampled_from(["x", *(f.name for f in kind.fields)]), wire_values)
    mixed = st.builds(dict.__or__, typed, junk)
    return st.tuples(st.just(name), typed | typed | mixed)


any_call = st.one_of([calls_of(name) for name in sorted(METHODS) if name != "machine.create"])
SMALL = {"packages": 2, "cores": 2, "threads": 2}
SET_UP = [
    ("machine.create", {"preset": "intel-server", **SMALL}),
    ("cgroup.create", {"name": "g"}),
    ("task.create", {"name": "t", "cgroup": "g"}),
    ("task.run", {"name": "t", "cpu": 1}),
    ("event.open", {"name": "e", "event": "cycles", "task": "t", "period": 1000}),
    ("event.open", {"name": "t", "event": "cs", "task": "t", "inherit": True}),
    ("event.open", {"name": "g", "event": "{cycles,instructions}", "cpu": 2}),
    ("vcpu.enter", {"name": "t"}),
]


@pytest.mark.parametrize("name", sorted(METHODS))
@settings(max_examples=15)
@given(data=st.data())
def test_any_arguments_leave_the_machine_sound(client, name, data):
    calls = [data.draw(calls_of(name)), *data.draw(st.lists(any_call, max_size=4))]
    for reply in client.pipeline(SET_UP):
        assert not isinstance(reply, PerfdError)

    for method, arguments in calls:
        try:
            client.call(method, **arguments)
        except PerfdError as error:
            assert not str(error).startswith("EIO")

    assert client.machine_check()["violations"] == []


# Journals and durations.

JOURNAL = (ROOT / "tests" / "stored" / "v1.journal").read_bytes().splitlines(keepends=True)[:40]
damaged_journals = spliced(b"".join(JOURNAL), st.binary(max_size=3)) | mutated(
    [json.loads(line) for line in JOURNAL]
).map(lambda records: "".join(json.dumps(each) + "\n" for each in records).encode())


@settings(max_examples=200)
@given(damaged_journals)
def test_a_damaged_journal_replays_or_is_refused_by_line(journal):
    lines = journal.splitlines(keepends=True)
    try:
        assert replay_journal("j", lines).records < len(lines)
    except BadInput as error:
        assert 1 <= int(str(error).split(":")[1]) <= len(lines)


@given(
    st.text(max_size=8) | st.from_regex(r"[0-9.e-]{0,35} ?(ns|us|ms|s|m|h|d|x|)", fullmatch=True)
)
def test_a_duration_is_in_range_or_refused(text):
    with suppress(BadInput):
        ns = parse_duration(text)
        assert 1 <= ns <= TIME_MAX_NS
        assert format_duration(ns)

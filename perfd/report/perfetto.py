"""A machine's timeline as a Perfetto trace."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from types import ModuleType

from perfd.errors import import_extra
from perfd.formats.outputs import writing_whole
from perfd.model.hardware.ledger import OnSpan, Span
from perfd.report.slices import Layout, Slice, Track
from perfd.report.terminal import printable

_INT64_MAX = 2**63 - 1
_TRACKS_RANKED_PER_CPU = 2**16


@contextmanager
def trace_writer(path: str | None) -> Iterator[TraceWriter | None]:
    if path is None:
        yield None
        return
    protos = import_extra("perfetto.protos.perfetto.trace.perfetto_trace_pb2", "trace", "--trace")
    with writing_whole(path) as write:
        yield (writer := TraceWriter(write, protos))
        writer.end_group()


@contextmanager
def tracing(path: str | None, name: str) -> Iterator[OnSpan | None]:
    """For a trace of just one machine."""
    with trace_writer(path) as writer:
        if writer is not None:
            writer.begin(name)
        yield None if writer is None else writer.record


class TraceWriter:
    """Serialised `Trace` messages concatenate into one, so nothing is kept once it is written."""

    def __init__(self, write: Callable[[bytes], None], protos: ModuleType) -> None:
        self._write = write
        self._protos = protos
        self._ids = count(1)
        self._root = self._group = next(self._ids)
        self._tracks: dict[Track, int] = {}
        self._layout = Layout(self._ids, self._draw)
        # Only a parent can fix the order of tracks, so the groups have one too.
        self._describe(self._root, "perfd (durations are estimates)", parent=None, rank=0)

    def begin(self, name: str, cpu_count: int = 0) -> None:
        """Start a group of tracks. A CPU beyond `cpu_count` gets one when it is first involved."""
        self.end_group()
        self._group = next(self._ids)
        self._describe(self._group, name, parent=self._root, rank=self._group)
        for cpu in range(cpu_count):
            self._track(Track(cpu, 1))

    def record(self, span: Span) -> None:
        self._layout.add(span)

    def end_group(self) -> None:
        self._layout.finish()
        self._layout = Layout(self._ids, self._draw)
        self._tracks.clear()

    def _draw(self, where: Track, drawn: Slice) -> None:
        track = self._track(where)
        facts = {"now": drawn.now, "times": drawn.times}
        opening = {
            "type": "TYPE_SLICE_BEGIN",
            "track_uuid": track,
            "name": printable(drawn.name),
            "categories": [drawn.category],
            "flow_ids": drawn.arrows_out,
            "terminating_flow_ids": drawn.arrows_in,
            "debug_annotations": [
                {"name": name, "int_value": min(n, _INT64_MAX)} for name, n in facts.items()
            ],
        }
        closing = {"type": "TYPE_SLICE_END", "track_uuid": track}
        self._packet(timestamp=min(drawn.start_ns, _INT64_MAX), track_event=opening)
        self._packet(timestamp=min(drawn.end_ns, _INT64_MAX), track_event=closing)

    def _track(self, track: Track) -> int:
        if track not in self._tracks:
            self._tracks[track] = next(self._ids)
            rank = track.cpu * _TRACKS_RANKED_PER_CPU + (track.row - 1) % _TRACKS_RANKED_PER_CPU
            self._describe(self._tracks[track], track.name, parent=self._group, rank=rank)
        return self._tracks[track]

    def _describe(self, track: int, name: str, *, parent: int | None, rank: int) -> None:
        descriptor = self._protos.TrackDescriptor(
            uuid=track,
            name=printable(name),
            parent_uuid=parent,
            sibling_order_rank=rank,
            child_ordering="EXPLICIT",
            # Or two scenarios of one name would be shown as one.
            sibling_merge_behavior="SIBLING_MERGE_BEHAVIOR_NONE",
        )
        self._packet(track_descriptor=descriptor)

    def _packet(self, **fields: object) -> None:
        trace = self._protos.Trace(packet=[{**fields, "trusted_packet_sequence_id": 1}])
        self._write(trace.SerializeToString())

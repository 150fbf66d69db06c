"""A machine's timeline as a Perfetto trace."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from types import ModuleType
from typing import Any

from perfd.errors import BadInput
from perfd.formats.outputs import writing_whole
from perfd.model.hardware.ledger import OnSpan, Span
from perfd.report.slices import Layout, Slice, Track
from perfd.report.terminal import printable

_INT64_MAX = 2**63 - 1
_SEQUENCE = 1
_TRACKS_RANKED_PER_CPU = 2**16


@contextmanager
def trace_writer(path: str | None) -> Iterator[TraceWriter | None]:
    if path is None:
        yield None
        return
    try:
        from perfetto.protos.perfetto.trace import perfetto_trace_pb2
    except ImportError:
        raise BadInput(
            "--trace needs the perfetto package: install perfd's `trace` extra, "
            "or `pip install perfetto`"
        ) from None
    with writing_whole(path) as write:
        yield (writer := TraceWriter(write, perfetto_trace_pb2))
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
        self._pending = protos.Trace()
        self._ids = count(1)
        self._root = self._group = next(self._ids)
        self._tracks: dict[Track, int] = {}
        self._layout = Layout(self._ids, self._draw)
        # Only a parent can fix the order of tracks, so the groups have one too.
        self._describe(self._root, "perfd (durations are estimates)", parent=None, rank=0)
        self._flush()

    def begin(self, name: str, cpu_count: int = 0) -> None:
        """Start a group of tracks. A CPU beyond `cpu_count` gets one when it is first involved."""
        self.end_group()
        self._group = next(self._ids)
        self._describe(self._group, name, parent=self._root, rank=self._group)
        for cpu in range(cpu_count):
            self._track(Track(cpu, 1))
        self._flush()

    def record(self, span: Span) -> None:
        self._layout.add(span)

    def end_group(self) -> None:
        self._layout.finish()
        self._layout = Layout(self._ids, self._draw)
        self._tracks.clear()

    def _draw(self, where: Track, drawn: Slice) -> None:
        track, events = self._track(where), self._protos.TrackEvent
        opening = self._event(track, drawn.start_ns, events.TYPE_SLICE_BEGIN)
        opening.name = printable(drawn.name)
        opening.categories.append(drawn.category)
        opening.flow_ids.extend(drawn.arrows_out)
        opening.terminating_flow_ids.extend(drawn.arrows_in)
        opening.debug_annotations.add(name="now", int_value=min(drawn.now, _INT64_MAX))
        opening.debug_annotations.add(name="times", int_value=min(drawn.times, _INT64_MAX))
        self._event(track, drawn.end_ns, events.TYPE_SLICE_END)
        self._flush()

    def _event(self, track: int, at_ns: int, event_type: int) -> Any:
        event = self._pending.packet.add(
            timestamp=min(at_ns, _INT64_MAX), trusted_packet_sequence_id=_SEQUENCE
        ).track_event
        event.type = event_type
        event.track_uuid = track
        return event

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
        self._pending.packet.add(track_descriptor=descriptor, trusted_packet_sequence_id=_SEQUENCE)

    def _flush(self) -> None:
        self._write(self._pending.SerializeToString())
        # Clearing a message does not free its memory; dropping it does.
        self._pending = self._protos.Trace()

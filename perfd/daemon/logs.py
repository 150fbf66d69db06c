"""The daemon's log: readable on a terminal, one JSON object a line anywhere else.

A destination that fails or stalls costs lines, never the daemon.
"""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from io import UnsupportedOperation
from typing import TextIO, cast

import structlog
import trio
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from perfd.errors import quoted

#: Past this many characters waiting for a stalled reader, further lines are dropped.
BACKLOG_MAX = 1024 * 1024
_PATIENCE_SECONDS = 0.01
_LAST_PATIENCE_SECONDS = 1


class LogSink:
    """A structlog logger that writes from a thread.

    Making the descriptor non-blocking would do so for every process that shares it.
    """

    def __init__(self, stream: TextIO | None, describe_loss: Callable[[int], str]) -> None:
        """`stream` is None when the process was started with it closed."""
        self.dropped = 0
        self._stream = stream
        self._describe_loss = describe_loss
        self._reported = 0
        self._mid_line = False
        self._lock = threading.Lock()
        self._backlog: deque[str] = deque()
        self._backlog_size = 0
        self._idle = threading.Event()
        self._idle.set()

    def msg(self, line: str) -> None:
        with self._lock:
            if self._backlog_size > BACKLOG_MAX:
                self.dropped += 1
                return
            self._backlog.append(line)
            self._backlog_size += len(line)
            if not self._idle.is_set():
                return
            self._idle.clear()
        try:
            trio.lowlevel.start_thread_soon(self._write_backlog, lambda outcome: None, "perfd log")
        except RuntimeError:
            # The process may have no more threads. The next line tries again.
            self._idle.set()
        # A healthy log has the line before the daemon goes on, so a kill loses nothing.
        self._idle.wait(_PATIENCE_SECONDS)

    debug = info = warning = error = critical = msg

    def finish(self) -> None:
        """Give a slow reader a moment, since the thread ends with the process."""
        self._idle.wait(_LAST_PATIENCE_SECONDS)

    def _write_backlog(self) -> None:
        while True:
            self._report_loss()
            with self._lock:
                if not self._backlog:
                    self._idle.set()
                    return
                line = self._backlog.popleft()
                self._backlog_size -= len(line)
            if not self._write(line):
                with self._lock:
                    self.dropped += 1

    def _report_loss(self) -> None:
        lost = self.dropped - self._reported
        if lost and self._write(self._describe_loss(lost)):
            self._reported += lost

    def _write(self, line: str) -> bool:
        if self._stream is None:
            return False
        try:
            try:
                descriptor = self._stream.fileno()
            except UnsupportedOperation:
                self._stream.write(line + "\n")
                return True
            # Not through the stream, whose buffer would keep what failed, and fail again at exit.
            data = b"\n" * self._mid_line + line.encode(errors="backslashreplace") + b"\n"
            while data:
                written = os.write(descriptor, data)
                self._mid_line = not data[:written].endswith(b"\n")
                data = data[written:]
        except (OSError, ValueError):
            return False
        return True


def make_logger(
    stream: TextIO | None, level: str, secret: str | None = None
) -> FilteringBoundLogger:
    """structlog's global configuration is left alone: an embedded daemon is a guest."""
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    if secret is not None:
        processors.append(_hiding(secret))
    if stream is not None and stream.isatty():
        # repr keeps a client's control characters off the terminal.
        processors.append(
            structlog.dev.ConsoleRenderer(
                repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
            )
        )
    else:
        processors.append(structlog.processors.JSONRenderer())
    renderer = structlog.wrap_logger(
        structlog.ReturnLogger(), processors, wrapper_class=structlog.BoundLogger
    )
    sink = LogSink(stream, lambda lines: renderer.error("log_dropped", lines=lines))
    threshold = logging.getLevelNamesMapping()[level.upper()]
    logger: FilteringBoundLogger = structlog.wrap_logger(
        sink,
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
    ).bind()
    return logger


def sink_of(log: FilteringBoundLogger) -> LogSink:
    """For a logger from `make_logger`. structlog documents `_logger`, despite its underscore."""
    return cast(LogSink, cast(structlog.BoundLoggerBase, log)._logger)


def _hiding(secret: str) -> Processor:
    """A confused client can put the token where a refusal quotes it."""

    def hide(logger: object, method: str, record: EventDict) -> EventDict:
        for key, value in record.items():
            if isinstance(value, str):
                record[key] = value.replace(quoted(secret), "[token]").replace(secret, "[token]")
        return record

    return hide

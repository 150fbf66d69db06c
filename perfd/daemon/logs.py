"""The daemon's log: readable on a terminal, one JSON object a line anywhere else."""

import logging
from typing import TextIO

import structlog
from structlog.typing import FilteringBoundLogger, Processor


def make_logger(stream: TextIO, level: str) -> FilteringBoundLogger:
    """structlog's global configuration is left alone: an embedded daemon is a guest."""
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    if stream.isatty():
        # repr keeps a client's control characters off the terminal.
        processors.append(
            structlog.dev.ConsoleRenderer(
                repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
            )
        )
    else:
        processors.append(structlog.processors.JSONRenderer())
    threshold = logging.getLevelNamesMapping()[level.upper()]
    logger: FilteringBoundLogger = structlog.wrap_logger(
        structlog.WriteLogger(stream),
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
    ).bind()
    return logger

"""Fixtures that pytest finds wherever perfd is installed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from perfd.testing import EmbeddedDaemon
    from perfd_client import Client


@pytest.fixture
def perfd_daemon() -> Iterator[EmbeddedDaemon]:
    """A daemon of this test's own. `.address` is its socket, and `.connect()` opens a client."""
    # Imported here, so that suites that do not use perfd do not load it.
    from perfd.testing import embedded_daemon

    with embedded_daemon() as daemon:
        yield daemon


@pytest.fixture
def perfd_connection(perfd_daemon: EmbeddedDaemon) -> Iterator[Client]:
    """A blocking client of `perfd_daemon`, pointed at its default machine."""
    with perfd_daemon.connect() as client:
        yield client

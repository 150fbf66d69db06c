"""Typed clients for perfd: `Client` blocks, and `AsyncClient` runs under trio."""

from typing import TYPE_CHECKING

from perfd_client.blocking import Client
from perfd_client.wire import PerfdError

if TYPE_CHECKING:
    from perfd_client.asynchronous import AsyncClient

__all__ = ["AsyncClient", "Client", "PerfdError"]


def __getattr__(name: str) -> object:
    # Importing trio takes longer than most blocking scripts run.
    if name == "AsyncClient":
        from perfd_client.asynchronous import AsyncClient

        return AsyncClient
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

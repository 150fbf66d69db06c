"""Taking a machine's timeline, through any client, to whoever draws it."""

from collections.abc import Callable, Iterable
from typing import Protocol

from perfd.api.client import LocalClient
from perfd.model.hardware.ledger import OnSpan, Span
from perfd_client import Client
from perfd_client.wire import Notification


class Tracer(Protocol):
    def begin(self, name: str, cpu_count: int = 0) -> None: ...

    def record(self, span: Span) -> None: ...


def hand_on(notifications: Iterable[Notification], on_span: OnSpan) -> int:
    """Pass each span to `on_span`, and return how many the daemon dropped on the way."""
    missed = 0
    for topic, notice in notifications:
        if topic == "timeline":
            on_span(Span._make(notice[key] for key in Span._fields))
        elif topic == "missed":
            missed += notice["notifications"]
    return missed


def follow(client: Client | LocalClient, tracer: Tracer | None, name: str) -> Callable[[], int]:
    """Draw the client's machine from now on, if there is a tracer.

    Call the result after each step, since a client keeps only so many notices. It returns how many
    were lost.
    """
    if tracer is None:
        return lambda: 0
    tracer.begin(name)
    client.machine_subscribe(topics=["timeline"])
    return lambda: hand_on(client.take_notifications(), tracer.record)

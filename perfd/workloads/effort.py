"""How much a study may ask of the model. Each works that out first, so as not to fail late."""

from perfd.errors import BadInput
from perfd.model.machine.machine import EVENTS_MAX

#: About ten minutes' work.
CALLS_MAX = 20_000_000


def check_calls(calls: int, remedy: str) -> None:
    if calls > CALLS_MAX:
        raise BadInput(
            f"this would take {calls:,} calls on the model, and the limit is {CALLS_MAX:,};"
            f" {remedy}"
        )


def check_events(events: int, remedy: str) -> None:
    if events > EVENTS_MAX:
        raise BadInput(
            f"this would open {events:,} events, and a machine holds at most {EVENTS_MAX:,};"
            f" {remedy}"
        )

"""Whether a running daemon is new enough for a command."""

from perfd.errors import BadInput
from perfd_client import Client


def refuse_first_release(daemon: Client) -> None:
    """A daemon of 0.1.0 lacks figures that programs, guests and soaks are judged by."""
    if "events" not in daemon.daemon_info():
        raise BadInput("this daemon is perfd 0.1.0, which is too old for this; restart it")

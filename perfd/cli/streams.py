"""Neither a standard stream that is closed or fails, nor a signal, may cost a command its files."""

import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any


def open_closed_streams() -> None:
    """In this order, each gets its own descriptor back, and so no other file can get it."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115


class _Forgiving(io.FileIO):
    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            return len(data)


@contextmanager
def outliving_streams() -> Iterator[None]:
    """Carry on when printing fails. A reader that left is no error; a full disk is, at the end."""
    stdout = None
    with ExitStack() as stack:
        for stream, original, redirect in (
            (sys.stdout, sys.__stdout__, redirect_stdout),
            (sys.stderr, sys.__stderr__, redirect_stderr),
        ):
            if original is not None and stream is original:
                raw = _Forgiving(stream.fileno(), "w", closefd=False)
                text = io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding, stream.errors)
                stack.enter_context(redirect(stack.enter_context(text)))
                stdout = raw if original is sys.__stdout__ else stdout
        try:
            yield
        finally:
            stack.close()
            if stdout and stdout.failure and not isinstance(stdout.failure, BrokenPipeError):
                raise OSError(f"cannot write standard output: {stdout.failure.strerror}")


@contextmanager
def on_stop_signal(handler: Callable[..., object]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # `nohup` must still work.
            if signal.getsignal(number) is not signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def unwinding_on_signal() -> Iterator[None]:
    """Leave the block as for Ctrl-C, and then end as the signal would have."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    try:
        with on_stop_signal(interrupt):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])

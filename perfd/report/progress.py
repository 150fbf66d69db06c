"""A progress bar that only a person who is kept waiting ever sees."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import RenderableType
from rich.live import Live
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from perfd.report.terminal import console, printable

PATIENCE_SECONDS = 0.5


class Advance(Protocol):
    def __call__(self, n: float = 1) -> None: ...


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Advance]:
    """Count work towards `total`. Print nothing inside the block: the bar would draw over it."""
    done = 0.0

    # Cheap enough for an inner loop: the drawing thread comes for the count.
    def advance(n: float = 1) -> None:
        nonlocal done
        done += n

    if not sys.stderr.isatty():
        yield advance
        return

    out = console(stderr=True)
    bar = Progress(*_columns(total), console=out)
    task = bar.add_task(printable(label), total=total)

    def draw() -> RenderableType:
        bar.update(task, completed=done)
        return bar.get_renderable()

    live = Live(
        console=out,
        get_renderable=draw,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    reveal = threading.Timer(PATIENCE_SECONDS, live.start, kwargs={"refresh": True})
    reveal.start()
    try:
        yield advance
    finally:
        reveal.cancel()
        reveal.join()
        live.stop()


def _columns(total: int | None) -> list[ProgressColumn]:
    label = TextColumn("{task.description}", markup=False)
    if total is None:
        return [label, BarColumn(), TextColumn("{task.completed:,.0f}"), TimeElapsedColumn()]
    share = TextColumn("{task.percentage:.0f}%")
    return [label, BarColumn(), share, TimeRemainingColumn(compact=True), TextColumn("left")]

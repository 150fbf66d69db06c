"""A progress bar that only a person who is kept waiting ever sees."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from perfd.report.terminal import console, printable

PATIENCE_SECONDS = 0.5


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Count work towards `total`, 1 by default. Print nothing meanwhile: the bar would hide it."""
    if not sys.stderr.isatty():
        yield lambda _=1: None
        return
    from rich.progress import (
        BarColumn,
        Progress,
        TextColumn,
        TimeElapsedColumn,
        TimeRemainingColumn,
    )

    counting = "{task.completed:,.0f}", TimeElapsedColumn()
    ending = "{task.percentage:.0f}%", TimeRemainingColumn(compact=True), "left"
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *(counting if total is None else ending),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(printable(label), total=total)
    reveal = threading.Timer(PATIENCE_SECONDS, bar.start)
    reveal.start()
    try:
        yield partial(bar.advance, task)
    finally:
        reveal.cancel()
        reveal.join()
        bar.live.stop()

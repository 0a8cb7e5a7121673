"""Progress bars, on standard error and only where that is a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_lock = threading.Lock()


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show one bar while the block runs, and give the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    with _lock:
        display = _display()
        bar = display.add_task(description, total=total)
        display.start()
    try:
        yield lambda amount: display.advance(bar, amount)
    finally:
        with _lock:
            display.remove_task(bar)
            if not display.tasks:
                display.stop()


@cache
def _display() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)

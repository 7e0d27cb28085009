"""Progress bars, on stderr. Silencing the notes silences them too."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from edgekit.runtime.logs import log

__all__ = ["log", "progress", "without_logs"]


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the amount done so far."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    hidden = not (console.is_terminal and log.isEnabledFor(logging.INFO))
    started = monotonic()
    with Progress(
        *columns,
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        disable=hidden,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.update(task, completed=done)
    log.info("%s: %.0f s", description, monotonic() - started)


@contextmanager
def without_logs() -> Iterator[None]:
    """Quantizers and converters log general advice through the root logger, and warn of their own insides."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)

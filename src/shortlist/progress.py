"""What a long job says on standard error: notices, and a progress bar on a terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache


@lru_cache(1024)
def notice(message: str) -> None:
    """Says it once, however many chunks give cause."""
    logging.getLogger(__name__).warning(message)


@contextmanager
def progress(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Gives a function that moves the bar on by some part of `total`."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(title), total=total)
        yield lambda amount: bar.advance(task, amount)

"""Says what a long operation is doing, on a terminal only."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from darm_pg.output import printable

if TYPE_CHECKING:
    from rich.status import Status

_listeners: list[Callable[[str], None]] = []
_lock = threading.Lock()


def step(description: str) -> None:
    with _lock:
        for listener in _listeners:
            listener(description)


@contextmanager
def shown() -> Iterator[None]:
    """Show the steps taken inside this block on a status line, which appears with the first of them."""
    if not sys.stderr.isatty():
        yield
        return
    line: Status | None = None

    def show(description: str) -> None:
        from rich.console import Console
        from rich.text import Text

        nonlocal line
        line = line or Console(stderr=True).status("")
        line.update(Text(printable(description)))
        line.start()

    _listeners.append(show)
    try:
        yield
    finally:
        with _lock:
            _listeners.remove(show)
        if line:
            line.stop()

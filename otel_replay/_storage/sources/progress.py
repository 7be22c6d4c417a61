"""What a slow source tells the user. All of it goes to stderr: stdout is the program's."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def say(message: str) -> None:
    print(f"otel-replay: {message}", file=sys.stderr)


@contextmanager
def progress(
    description: str, total: float | None, *, show: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yields a function that advances a bar, which is drawn only on a terminal."""
    if not (show and sys.stderr and sys.stderr.isatty()):
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda amount: bar.advance(task, amount)


def polls(patience: float) -> Iterator[None]:
    """Yields at once, then after longer and longer pauses until `patience` seconds have passed."""
    deadline, pause = time.monotonic() + patience, 0.1
    with progress("Waiting for spans", patience) as advance:
        yield
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            advance(pause)
            pause = min(pause * 1.5, 2)
            yield

"""What a slow source tells the user. All of it goes to stderr: stdout is the program's."""

from __future__ import annotations

import sys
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

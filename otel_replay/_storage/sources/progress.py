"""What a slow source tells the user. All of it goes to stderr: stdout is the program's."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from otel_replay._data.text import line

_TICKS = 10  # to each unit: click's bar counts whole steps, and waits are fractions of a second
_ERASE = "\r\033[K\033[?25h"  # and show the cursor again, which the bar hides


def say(message: str) -> None:
    print(f"otel-replay: {message}", file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: float, *, show: bool = True) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar. The bar is drawn only on a terminal, and erased at the end."""
    if not (show and sys.stderr and sys.stderr.isatty()):
        yield lambda amount: None
        return
    import click

    length = max(1, round(total * _TICKS))
    bar = click.progressbar(length=length, label=line(description, 60), width=0, file=sys.stderr)
    try:
        bar.render_progress()
        yield lambda amount: bar.update(round(amount * _TICKS))
    finally:
        sys.stderr.write(_ERASE)
        sys.stderr.flush()


def polls(patience: float) -> Iterator[None]:
    """Yield at once, then after longer and longer pauses until `patience` seconds have passed."""
    deadline, pause = time.monotonic() + patience, 0.1
    with progress("Waiting for spans", patience) as advance:
        yield
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            advance(pause)
            pause = min(pause * 1.5, 2)
            yield

"""What the scheduler needs of an event loop. asyncio is imported only once the program has a loop."""

from __future__ import annotations

import contextlib
import contextvars
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from otel_replay._boundary import enter

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle


@dataclass(slots=True)
class Backlog:
    """The callbacks that a replay holds for one event loop, in the place of that loop's own queue."""

    counted: deque[Handle] = field(default_factory=deque)  # those that the recording counted
    urgent: deque[Handle] = field(default_factory=deque)  # those that it ran inside its steps, uncounted
    pumping: bool = False  # the loop has been asked to work through them
    streak: int = 0  # urgent callbacks in a row


def run_handle(handle: Handle) -> None:
    """Call a callback as its loop would, which reports what it raises."""
    if not handle.cancelled():
        handle._run()


def call_on(loop: AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """Have `loop` call `callback` soon, outside every run. Any thread may ask, even of a closed loop."""
    import asyncio

    context = contextvars.Context()
    context.run(enter, None)
    schedule = loop.call_soon if asyncio._get_running_loop() is loop else loop.call_soon_threadsafe
    with contextlib.suppress(RuntimeError):  # nobody is waiting on a loop that is closed
        schedule(callback, *args, context=context)

"""Tells an exception that the program's signal handler raised, which no code of ours may swallow."""

from __future__ import annotations

import inspect
import itertools
import signal
import traceback
from types import FrameType
from typing import Any


def from_signal_handler(error: BaseException) -> bool:
    """Tell whether `error` is how the program interrupts itself, as with a time limit on SIGALRM."""
    if isinstance(error, RecursionError):  # looking into it would raise another
        return False
    handlers = _signal_handlers()
    # The first frame has caught the error. A look at its variables would tie the two in a cycle.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]
    return any(frame.f_code in handlers or _was_handed_a_signal(frame) for frame in frames)


def _signal_handlers() -> set[object]:
    """Return the code of each signal handler that is installed now."""
    codes = set()
    for number in signal.valid_signals():
        handler: Any = signal.getsignal(number)
        handler = getattr(handler, "func", handler)  # a partial
        if callable(handler):
            codes.add(getattr(handler if inspect.isroutine(handler) else handler.__call__, "__code__", None))
    return codes


def _was_handed_a_signal(frame: FrameType) -> bool:
    """Recognise a handler that has taken itself off: it got a number and the frame that it interrupted."""
    names, starred, _, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in names]
    if starred and type(rest := values.get(starred)) is tuple:
        given += rest
    return frame.f_back is not None and any(
        issubclass(type(number), int) and interrupted is frame.f_back
        for number, interrupted in itertools.pairwise(given)
    )

"""Finds the workers outside a run that take items from a queue.

What a tool gives such a worker is a side effect, so a replay must not put it on the queue again.
"""

from __future__ import annotations

import gc
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from otel_replay._boundary.scope import scope_in
from otel_replay._boundary.session import Scope, Session


def is_awaited_outside(queue: Any, session: Session) -> bool:
    """Tell whether a thread or task that is no part of the run is waiting for the queue's next item."""
    if (getters := vars(queue).get("_getters")) is not None:
        scopes = [scope_in(context) for getter in getters for _, context in getter._callbacks or ()]
        return any(scope is None or scope.session is not session for scope in scopes)
    return any(
        frame.f_code.co_qualname == "Queue.get" and frame.f_locals.get("self") is queue
        for frame in _frames_outside(session)
    )


def is_held_outside(queue: Any, session: Session) -> bool:
    """Tell whether a thread that is no part of the run has the queue at hand, as a busy worker does."""
    for frame in _frames_outside(session):
        held = [*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)]
        if any(each is queue for each in _with_attributes(held)):
            return True
    return False


def _with_attributes(values: list[Any]) -> list[Any]:
    """Return the values and their attributes, which are read without running any of their code."""
    inner = gc.get_referents(*(each for each in values if type(each).__module__ != "builtins"))
    return [*values, *inner, *(item for each in inner if type(each) is dict for item in list(each.values()))]


def _frames_outside(session: Session) -> Iterator[FrameType]:
    """Yield the frames of the other threads, but for the main one and those that work for the run."""
    skipped = threading.get_ident(), threading.main_thread().ident
    for thread, top in sys._current_frames().items():
        if thread in skipped:
            continue
        frames = [frame for frame, _ in traceback.walk_stack(top)]
        ours = [frame for frame in frames if _is_ours(frame)]
        held = _with_attributes([value for frame in ours for value in frame.f_locals.values()])
        if not any(
            each is session or (issubclass(type(each), Scope) and each.session is session) for each in held
        ):
            yield from frames


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("otel_replay.")

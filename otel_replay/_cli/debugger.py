"""Stops a replay in the user's own frame: now, or where an exception was raised."""

from __future__ import annotations

import os
import pdb
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from otel_replay._boundary import callsite, untracked
from otel_replay._boundary.callsite import Role
from otel_replay._boundary.tracebacks import started_in, tasks_user_frame, users_part


class _Pdb(pdb.Pdb):
    """Python stops in the innermost frame, which is ours, so the first stop is moved up to `frame`."""

    def __init__(self, frame: FrameType, end: Callable[[], None]) -> None:
        super().__init__()
        self._end = end
        self._first: FrameType | None = frame

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        frame, self._first = self._first or frame, None
        super().interaction(frame, traceback)

    def user_return(self, frame: FrameType, return_value: Any) -> None:
        if self._first:  # without pdb's "--Return--", which is about our frame
            self.interaction(frame, None)
        else:
            super().user_return(frame, return_value)

    def user_exception(self, frame: FrameType, exc_info: Any) -> None:
        # Stepping over an await, pdb would stop at the end of each coroutine inside the client.
        if exc_info[0] is not StopIteration:
            super().user_exception(frame, exc_info)

    def stop_here(self, frame: FrameType) -> bool:
        return super().stop_here(frame) and (self._first is not None or not _serving(frame))

    def set_quit(self) -> None:
        # BdbQuit is an Exception, which a client would catch and retry.
        sys.settrace(None)
        self._end()


def _serving(frame: FrameType | None) -> bool:
    """Whether `frame` is part of the replay's own work, which `step` passes over."""
    while frame is not None and (origin := callsite.origin(frame)).role is not Role.USER:
        if origin.package.startswith("otel_replay"):
            return True
        frame = frame.f_back
    return False


def stop(end: Callable[[], None]) -> None:
    """Break where the user's code is, in the IDE that is attached, PYTHONBREAKPOINT's debugger, or pdb.

    In a task or thread of a framework's own, that is the user's frame which led to it. `end` ends the
    process, if the user quits.
    """
    running = tasks_user_frame()
    frame = running or started_in.get() or callsite.user_frame() or sys._getframe(1)
    ide = sys.modules.get("pydevd")
    if ide is not None and ide.get_global_debugger() is not None:
        ide.settrace(suspend=True, trace_only_current_thread=True, stop_at_frame=running)
    elif os.environ.get("PYTHONBREAKPOINT", "") not in ("", "0", "pdb.set_trace"):
        breakpoint()
    else:
        _Pdb(frame, end).set_trace()


def post_mortem(error: BaseException) -> None:
    """Debug `error` from the innermost of the user's frames. A replayed one is raised in ours."""
    if traceback := users_part(error.__traceback__):
        with untracked():
            pdb.post_mortem(traceback)

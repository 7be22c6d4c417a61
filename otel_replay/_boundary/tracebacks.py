"""Tracebacks and stacks that end in the user's code, not in the client or in the replay that served it."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from types import FrameType, TracebackType

from otel_replay._boundary import callsite
from otel_replay._boundary.callsite import Role

# For a debugger, which runs in no scope: the `started_in` of the scope that last made a step here.
started_in: ContextVar[FrameType | None] = ContextVar("otel_replay.started_in", default=None)

_RUNS_LOOP = ("asyncio.events:Handle._run", "asyncio.runners:", "uvloop:")


def users_part(traceback: TracebackType | None) -> TracebackType | None:
    """Return the part from the user's first frame to their last, without ours; all if none is theirs."""
    entries = []
    while traceback is not None:
        entries.append((callsite.origin(traceback.tb_frame), traceback))
        traceback = traceback.tb_next
    users = [at for at, (origin, _) in enumerate(entries) if origin.role is Role.USER]
    if not users:
        return entries[0][1] if entries else None
    for origin, kept in reversed(entries[users[0] : users[-1] + 1]):
        if not origin.package.startswith("otel_replay"):
            traceback = TracebackType(traceback, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    return traceback


def tasks_user_frame() -> FrameType | None:
    """Return the innermost frame of the user's code in the calling task, not counting who runs its loop."""
    asyncio = sys.modules.get("asyncio")
    in_a_loop = asyncio is not None and asyncio._get_running_loop() is not None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (origin := callsite.origin(frame)).role is not Role.USER:
        if in_a_loop and origin.name.startswith(_RUNS_LOOP):
            return None
        frame = frame.f_back
    return frame

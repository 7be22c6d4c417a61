"""Tracebacks that end in the user's code, not in the client or in the replay that served it."""

from __future__ import annotations

from types import TracebackType

from otel_replay._boundary import callsite
from otel_replay._boundary.callsite import Role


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

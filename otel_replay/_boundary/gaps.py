"""Gaps: what a run does that can't be recorded. Each is warned of while recording, and kept on the tape."""

from __future__ import annotations

import logging

from otel_replay._boundary import callsite
from otel_replay._boundary.scope import current, untracked

_log = logging.getLogger("otel_replay")
_warned: set[str] = set()


def note_gap(what: str, cure: str = "") -> None:
    """Say that the calling code does something that the tape can't hold, so that no replay is exact.

    `what` is a clause, such as "a socket to db:6379 was used outside any step". `cure` is a sentence
    that says how to close the gap; by default it is to mark the calling function as a tool.
    """
    scope = current()
    if scope is None or scope.root:  # a replay skips what is inside a tool
        return
    cure = cure or "Mark the function that does this with @otel_replay.tool."
    text = f"{what} ({callsite.call_site()}). {cure}"
    scope.session.mark_inexact(text)
    if not scope.session.replaying and text not in _warned:
        _warned.add(text)
        with untracked():
            _log.warning("This run will not replay: %s", text)

"""Keeps code that an open replay can't place from making steps for real.

A stray is code in no run, or only in the process's, such as an older thread or an empty context. The
replay may have set it going in a way that we can't see, so its steps are refused, and the user's code in
it is guarded. Other live runs, and all that is `Errand.OTHER`, go on as ever.
"""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import traceback
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

from otel_replay._boundary import Call, OpenStep, Scope, Session, untracked
from otel_replay._boundary.errands import Errand, errand
from otel_replay._boundary.scope import UNPLACED, watch_for_strays
from otel_replay.errors import Abort, OtelReplayError, Refused

_log = logging.getLogger("otel_replay")
_lock = threading.RLock()
_watches: tuple[Watch, ...] = ()
# The watch under which this context was last seen on another's errand. A copy of it, in which a server
# calls a handler on some other thread, has the server on its stack no longer.
_seen_serving: ContextVar[tuple[Watch, int] | None] = ContextVar("otel_replay.serving", default=None)


class Watch:
    """Refuses strays on behalf of `replay`, from when it is made until `close`."""

    def __init__(self, replay: Session) -> None:
        global _watches
        self.replay = replay
        # What lies above these called the replay's block, and says nothing of the code beneath it.
        self.callers: set[FrameType] = {frame for frame, _ in traceback.walk_stack(sys._getframe(1))}
        self.scopes = {found: Scope(_Strays(replay, found)) for found in (Errand.PROGRAM, Errand.LIBRARY)}
        with _lock:
            _watches += (self,)
            watch_for_strays(_stray)

    def close(self) -> None:
        """Leave strays alone again, unless another replay is open."""
        global _watches
        with _lock:
            _watches = tuple(watch for watch in _watches if watch is not self)
            if not _watches:
                watch_for_strays(None)
        self.callers.clear()


def _stray() -> Scope | None:
    """Return the scope of the calling code as a stray, or None if it is to be left alone."""
    if not (watches := _watches):
        return None
    watch, thread = watches[-1], threading.get_ident()
    seen = _seen_serving.get()
    if seen and seen[0] is watch and seen[1] != thread:
        return None
    with untracked():  # telling a function's role may read the clock or a file
        found = errand(sys._getframe(2), watch.callers)
    now = (watch, thread) if found is Errand.OTHER else None
    if now != seen:
        _seen_serving.set(now)
    return watch.scopes.get(found)


class _Strays(Session):
    """The session of the strays on one sort of errand. Their clock, chance and waits are real."""

    replaying = offline = ended = True
    background = UNPLACED

    def __init__(self, replay: Session, found: Errand) -> None:
        super().__init__()
        self._replay, self._is_program = replay, found is Errand.PROGRAM
        self.trace_id, self.format = replay.trace_id, 1  # nothing of a stray's is on any tape
        self._warned = False

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        """Refuse the step. That ends the replay, unless a library may be doing it for its own sake."""
        with untracked():
            # Only a tool's name is sure to hold no secret.
            what = f"the tool {call.name}" if call.kind == "tool" else f"a step of the kind {call.kind!r}"
            error = Refused(
                f"Replay refused to run {what} in the thread {threading.current_thread().name!r}"
                f"{f'   ({site})' if site else ''}\n"
                "  That code is in no run: it is older than the replay, or has an empty context.\n"
                "Start it inside the run, or feed it through a queue.Queue, and record again, which runs "
                "the program for real. If it is no part of this run, give it a record() block of its own."
            )
            if not (self._is_program or call.kind in ("model", "tool")):
                if not self._warned:
                    self._warned = True
                    _log.warning("%s", error)
                raise error
        self.abort(error)

    def abort(self, error: OtelReplayError) -> NoReturn:
        """End every open replay, since any of them may be the cause."""
        for watch in _watches:
            with contextlib.suppress(Abort):
                watch.replay.abort(error)
        raise Abort(error)

    def guard(self, scope: Scope) -> Any:
        return self._replay.guard(scope) if self._is_program else None

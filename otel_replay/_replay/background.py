"""The threads that a replay starts for the process's sake, such as a pool's workers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from otel_replay._boundary import Call, OpenStep, Scope, Session
from otel_replay.errors import OtelReplayError
from otel_replay.tape import Input


class BackgroundSession(Session):
    """The session of threads that serve the process. They are guarded while the replay lasts, then free."""

    replaying = True

    def __init__(self, replay: Session) -> None:
        super().__init__()
        self._replay, self.folder = replay, replay.folder
        self.trace_id, self.offline, self.format = replay.trace_id, replay.offline, replay.format
        self.tape, self.surroundings = replay.tape, replay.surroundings
        self.background = Scope(self)

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        return self._replay.begin(call, Scope(self._replay, "/aside"), site)  # tapes hold this name

    def recall(self, name: str) -> bytes | None:
        return self._replay.recall(name)

    def keep_input(self, scope: Scope, found: Input) -> None:
        self._replay.keep_input(scope, found)

    def inputs(self, kind: str, name: str | None = None) -> Sequence[Input]:
        return self._replay.inputs(kind, name)

    def note_change(self, what: str) -> None:
        self._replay.note_change(what)

    def abort(self, error: OtelReplayError) -> NoReturn:
        self._replay.abort(error)

    def guard(self, scope: Scope) -> Any:
        return self._replay.guard(scope)
